"""What fine-tuning on one recording of a person does for that person's other recordings.

    python -m benchmarks.finetuning --init_from=runs/har --data=data/har/test [flags of train]

Each file of the folder is a recording, named like exp03_user02.csv. Each person's first is learnt
with --test_fraction=0, and the others are scored in the generated C, before and after. `each` is
the mean over every choice of the recording that is learnt; the later choices are scored in Keras.
"""

import contextlib
import io
import re
import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from export.plumbing.console import one_line_errors
from export.plumbing.flags import FlagError
from export.plumbing.tables import table
from pipelines import train
from pipelines.data.loading import load_encoded
from pipelines.inference.devices import open_runner
from pipelines.run.folder import RunFolder

_COLUMNS = ("first: before", "first: after", "each: before", "each: after")


def recordings_by_person(folder: Path) -> dict[str, list[Path]]:
    found = defaultdict(list)
    for path in sorted(folder.iterdir()):
        if person := re.search(r"user\d+", path.name):
            found[person[0]].append(path)
    return {person: paths for person, paths in found.items() if len(paths) > 1}


def score(run: RunFolder, target: str, recordings: list[Path]) -> float:
    """The leading metric."""
    task = run.load_task()
    examples = [
        one for path in recordings for one in load_encoded(str(path), task.encoding).examples
    ]
    metrics = task.metrics(task.predict(open_runner(run, task, target), examples))
    return metrics[task.leading_metric(metrics)]


def before_and_after(
    arguments: Sequence[str], start: RunFolder, target: str, learnt: Path, recordings: list[Path]
) -> list[float]:
    others = [path for path in recordings if path != learnt]
    exported = "" if target == "keras" else target
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        own = [f"--data={learnt}", f"--targets={exported}", f"--run_dir={folder}"]
        train.main([*arguments, *own, "--test_fraction=0"])
        return [score(run, target, others) for run in (start, RunFolder(Path(folder)))]


def of_person(arguments: Sequence[str], start: RunFolder, recordings: list[Path]) -> list[float]:
    """In the order of `_COLUMNS`."""
    first, *later = recordings
    in_c = before_and_after(arguments, start, "c", first, recordings)
    each = [before_and_after(arguments, start, "keras", one, recordings) for one in later]
    return [*in_c, *np.mean([in_c, *each], axis=0)]


def main(arguments: Sequence[str]) -> None:
    config, _ = train.read_flags(arguments)
    folder, start = Path(config.data.data), RunFolder(Path(config.run.init_from))
    if not (folder.is_dir() and (people := recordings_by_person(folder))):
        raise FlagError("Give as --data a folder of files like exp03_user02.csv.")
    if not (start.export / "c").is_dir():
        raise FlagError("Give as --init_from the folder of a run that has the target c.")
    scores = {person: of_person(arguments, start, paths) for person, paths in people.items()}
    scores["mean"] = np.mean([*scores.values()], axis=0).tolist()
    cells = {
        person: {column: f"{value:.2%}" for column, value in zip(_COLUMNS, row, strict=True)}
        for person, row in scores.items()
    }
    print(table(cells))


if __name__ == "__main__":
    with one_line_errors():
        main(sys.argv[1:])
