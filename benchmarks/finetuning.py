"""What fine-tuning on one recording of a person does for that person's other recordings.

    python -m benchmarks.finetuning --init_from=runs/har --data=data/har/test [flags of train]

Each file of the folder is a recording, named like exp03_user02.csv. Each person's first is learnt
with --test_fraction=0, and the others are scored in Keras, before and after.
"""

import re
import statistics
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from export.plumbing.console import import_tensorflow, one_line_errors
from export.plumbing.flags import FlagError
from export.plumbing.tables import table
from pipelines.train import read_config


def recordings_by_person(folder: Path) -> dict[str, list[Path]]:
    found = defaultdict(list)
    for path in sorted(folder.iterdir()):
        if person := re.search(r"user\d+", path.name):
            found[person[0]].append(path)
    return {person: paths for person, paths in found.items() if len(paths) > 1}


def before_and_after(arguments: Sequence[str], learnt: Path, scored: list[Path]) -> list[float]:
    """The leading metric."""
    from pipelines.data.loading import load_encoded
    from pipelines.training.fit import fit
    from pipelines.training.job import load_splits, prepare
    from pipelines.training.model import build_model
    from pipelines.training.network import KerasRunner

    config = read_config([*arguments, f"--data={learnt}", "--test_fraction=0"])
    job = prepare(config, load_splits(config))
    examples = [
        one for path in scored for one in load_encoded(str(path), job.task.encoding).examples
    ]
    runners = KerasRunner(build_model(job)), fit(build_model(job), job).runner
    return [job.task.metrics(job.task.predict(one, examples))[job.metric] for one in runners]


def main(arguments: Sequence[str]) -> None:
    config = read_config(arguments)
    folder = Path(config.data.data)
    if not (config.run.init_from and folder.is_dir() and (people := recordings_by_person(folder))):
        raise FlagError("Give --init_from, and as --data a folder of files like exp03_user02.csv.")
    import_tensorflow()
    scores = {
        person: before_and_after(arguments, first, others)
        for person, (first, *others) in people.items()
    }
    scores["mean"] = [statistics.fmean(column) for column in zip(*scores.values(), strict=True)]
    print(
        table({row: {"before": f"{a:.2%}", "after": f"{b:.2%}"} for row, (a, b) in scores.items()})
    )


if __name__ == "__main__":
    with one_line_errors():
        main(sys.argv[1:])
