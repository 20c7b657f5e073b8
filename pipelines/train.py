"""Trains a model, tests it, and exports verified device files. With no flags: the quickstart.

python -m pipelines.train [--flagfile=models/NAME.flags] [flags]
"""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from export.plumbing.console import import_tensorflow, one_line_errors
from export.plumbing.errors import UserError
from export.plumbing.files import write_file
from export.plumbing.flags import FlagError
from export.plumbing.run_files import write_json
from pipelines.report import write_report
from pipelines.run.folder import RunFolder, claim, require_named_data
from pipelines.settings.config import Config
from pipelines.settings.flagfiles import NOT_REPEATED, completed, flagfile, training_flags

if TYPE_CHECKING:
    from pipelines.run.outcome import Outcome
    from pipelines.training.cluster import Cluster
    from pipelines.training.fit import Trained
    from pipelines.training.job import Job

_MAY_CHANGE = (*NOT_REPEATED, "epochs", "patience", "targets", "name", "emulate", "replicas")


def main(arguments: Sequence[str]) -> None:
    config = read_config(arguments)
    flagfile(config)  # Refuses at once what could not be saved.
    if config.run.emulate:
        from export import c

        c.require_emulator()
    from pipelines.training.job import load_splits, prepare

    cluster = _connect(config)
    if cluster and not cluster.is_chief:
        _follow(prepare(config, load_splits(config)), cluster)
        return
    with claim(config.run) as folder:
        splits = load_splits(config)
        print(splits.summary, flush=True)
        job = prepare(config, splits)
        import_tensorflow()
        outcome = run(job, folder, cluster, config)
    print(f"\nOn the test set, with the weights of epoch {outcome.trained.best.epoch}:")
    print(
        outcome.table(),
        f"\nThe run is in {folder.path}; open {folder.report.name} there.",
        sep="\n",
        flush=True,
    )
    if outcome.failure:
        raise UserError(f"{outcome.failure} The trained model is kept as {folder.model}.")


def read_config(arguments: Sequence[str]) -> Config:
    """A resumed run takes its flags from its folder, and refuses those that would change it."""
    given = completed(training_flags(__doc__).parse(arguments))
    config = Config().replace(**given)
    if not config.run.resume:
        return config
    folder = RunFolder(Path(config.run.run_dir))
    if not folder.flags.exists():
        require_named_data(config, "run")
        return config
    folder.check_format()
    saved = folder.load_config()
    for name, value in given.items():
        if name not in _MAY_CHANGE and value != saved.values[name]:
            raise FlagError(
                f"--{name} differs from {folder.flags}. Leave it out to resume that run, or "
                "choose another --run_dir."
            )
    return saved.replace(**given)


def run(
    job: "Job", folder: RunFolder, cluster: "Cluster | None" = None, given: Config | None = None
) -> "Outcome":
    """Trains, exports and tests, and leaves the results in `folder`.

    `given` holds the flags to save, as they were before the data filled in the rest.
    """
    from pipelines.run.outcome import deploy

    trained = _train(job, folder, cluster, flagfile(given or job.config))
    folder.discard_exports_unless_from(trained.best.epoch)
    folder.save_task(trained.task)
    outcome = deploy(job, trained, folder)
    write_json(folder.metrics, outcome.to_json())
    write_report(outcome, folder)
    return outcome


def _connect(config: Config) -> "Cluster | None":
    """None on one device, where TensorFlow can wait until the folder and the data prove usable."""
    if config.run.replicas == 1 and "TF_CONFIG" not in os.environ:
        return None
    import_tensorflow()
    from pipelines.training.cluster import connect

    return connect(config.run.replicas)


def _follow(job: "Job", cluster: "Cluster") -> None:
    from pipelines.training.fit import follow
    from pipelines.training.model import build_model

    follow(build_model(job), job, cluster)


def _train(job: "Job", folder: RunFolder, cluster: "Cluster | None", flags: str) -> "Trained":
    from pipelines.training.checkpoints import Checkpoint, Checkpoints
    from pipelines.training.fit import DivergedError, fit
    from pipelines.training.model import build_model
    from pipelines.training.model_file import ModelFile
    from pipelines.training.progress import Progress

    model = build_model(job)
    model_file = ModelFile(folder, job, model)

    def start(checkpoint: Checkpoint | None) -> None:
        model_file.check(checkpoint)
        # That was the last reason to refuse a resume. No file changes before this line.
        folder.discard_drafts()
        write_file(folder.flags, flags)
        model_file.record()
        print(f"\nTraining {model.count_params():,} parameters in {folder.path}", flush=True)

    try:
        with Progress(folder.logs, job.metric) as progress:
            trained = fit(
                model,
                job,
                cluster=cluster,
                checkpoints=Checkpoints(folder.path),
                on_start=start,
                on_epoch=progress.on_epoch,
                on_updates=progress.on_updates,
            )
    except DivergedError as error:
        model_file.save(job.task)
        raise UserError(f"{error} The weights are kept as {folder.model}.") from None
    model_file.save(trained.task)
    return trained


if __name__ == "__main__":
    with one_line_errors():
        main(sys.argv[1:])
