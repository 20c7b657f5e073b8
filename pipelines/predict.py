"""Streams a file or standard input through a trained model, and writes predictions as CSV.

python -m pipelines.predict --run_dir=DIR [--data=PATH] [--target=micro]
python -m pipelines.predict --run_dir=DIR --sample=500 [--prompt=TEXT]
"""

import csv
import itertools
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from export.plumbing.console import one_line_errors
from export.plumbing.flags import NOT_NEGATIVE, POSITIVE, FlagError, flag
from pipelines.data.plumbing.textfile import is_live
from pipelines.inference.options import InferenceOptions, open_run, runnable

if TYPE_CHECKING:
    from export.runner import Runner
    from pipelines.tasks.base import Task

# Steps of a file that go through the model at once. A live stream goes step by step.
_BLOCK = 1_024
_FORMULA = re.compile(r"[\t\r]|\s*[=@]|\s*[-+](?![0-9.]*\Z)")


@dataclass(frozen=True)
class PredictOptions(InferenceOptions):
    """What to predict"""

    data: str = flag("-", "A file or folder, or - for standard input.")
    target: str = flag("keras", "The model to run.", choices=runnable)
    every_step: bool | None = flag(
        None,
        "classify, regress: answer at every step, not only at a sequence's end. Default: for a "
        "live signal, which may never end.",
    )
    sample: int = flag(0, "language_model: write so many tokens of new text.", NOT_NEGATIVE)
    prompt: str = flag("\n", "With --sample: the text to go on from.")
    temperature: float = flag(0.8, "With --sample: lower is safer, higher is bolder.", POSITIVE)
    seed: int = flag(0, "With --sample: the seed.", NOT_NEGATIVE)


def main(arguments: Sequence[str]) -> None:
    options, folder, task = open_run(arguments, __doc__, PredictOptions)
    if options.sample and (task.label_spec.kind, task.predicts_input) != ("token", True):
        raise FlagError(
            f"--sample needs a language_model; this run's task is {task.encoding.task}."
        )
    from pipelines.inference.devices import open_runner

    write = write_text if options.sample else write_predictions
    write(task, open_runner(folder, task, options.target), options)


def write_predictions(task: "Task", runner: "Runner", options: PredictOptions) -> None:
    from pipelines.data.streaming import stream
    from pipelines.inference.answers import answers, header

    live = is_live(Path(options.data))
    every_step = options.every_step
    if every_step is None:
        every_step = live and not task.encoding.vocabulary
    steps = stream(options.data, task.encoding)
    rows = answers(task, runner, steps, every_step=every_step, block=1 if live else _BLOCK)
    writer = csv.writer(sys.stdout, lineterminator="\n")
    first = list(itertools.islice(rows, 1))  # Data that cannot be read leaves no header behind.
    for row in itertools.chain([header(task)], first, rows):
        writer.writerow(map(cell, row))
        sys.stdout.flush()


def write_text(task: "Task", runner: "Runner", options: PredictOptions) -> None:
    import numpy as np

    from pipelines.data.encoding.vocabulary import decode_text, encode_text
    from pipelines.tasks.language_model import sample

    prompt = encode_text(options.prompt, task.encoding)
    if not len(prompt):
        raise FlagError("--prompt must hold at least one word or character.")
    tokens = sample(runner, prompt, options.temperature, np.random.default_rng(options.seed))
    text = [*prompt, *itertools.islice(tokens, options.sample)]
    print(decode_text(np.array(text), task.encoding))


def cell(value: Any) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) else value
    return str(value)


if __name__ == "__main__":
    with one_line_errors():
        main(sys.argv[1:])
