"""What `predict` prints: answers as CSV, or new text from a language model."""

import csv
import itertools
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from export.plumbing.flags import FlagError
from export.runner import Runner
from pipelines.data.encoding.vocabulary import decode_text, encode_text
from pipelines.data.plumbing.textfile import is_live
from pipelines.data.recordings import Notes
from pipelines.data.streaming import stream
from pipelines.inference.answers import Row, answers, header, window_of
from pipelines.inference.translating import HEADER, translations
from pipelines.tasks.base import Task
from pipelines.tasks.language_model import sample
from pipelines.tasks.translating.task import Translate

# Steps of a file that go through the model at once. A live stream goes step by step.
_BLOCK = 1_024
_FORMULA = re.compile(r"[\t\r]|\s*[=@]|\s*[-+](?![0-9.]*\Z)")


def print_predictions(task: Task, runner: Runner, data: str, every_step: bool | None) -> None:
    if isinstance(task, Translate):
        if every_step:
            raise FlagError("--every_step does not apply to translation: a line has one answer.")
        _print_csv(HEADER, translations(task, runner, data))
        return
    live = is_live(Path(data))
    if every_step is None:
        every_step = live and not (task.encoding.vocabulary or window_of(task))
    steps, notes = stream(data, task.encoding), Notes()
    rows = answers(
        task, runner, steps, every_step=every_step, block=1 if live else _BLOCK, notes=notes
    )
    _print_csv(header(task), rows)
    for line in notes.lines():
        print(line, file=sys.stderr)


def _print_csv(names: Row, rows: Iterator[Row]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    first = list(itertools.islice(rows, 1))  # Data that cannot be read leaves no header behind.
    for row in itertools.chain([names], first, rows):
        writer.writerow(map(cell, row))
        sys.stdout.flush()


def print_text(
    task: Task, runner: Runner, prompt: str, count: int, temperature: float, seed: int
) -> None:
    start = encode_text(prompt, task.encoding)
    if not len(start):
        raise FlagError("--prompt must hold at least one word or character.")
    tokens = sample(runner, start, temperature, np.random.default_rng(seed))
    print(decode_text(np.array([*start, *itertools.islice(tokens, count)]), task.encoding))


def cell(value: Any) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) else value
    return str(value)
