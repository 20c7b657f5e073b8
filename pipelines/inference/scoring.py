"""Scores one model on examples, and lays scores side by side as a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from export.runner import Runner
from pipelines.data.examples import Example
from pipelines.data.options import Need
from pipelines.inference.baselines import NeverReset
from pipelines.tasks.base import Metrics, Predictions, Task

NEVER_RESET = "accuracy_never_reset"


@dataclass(frozen=True)
class Score:
    metrics: Metrics
    predictions: Predictions


def score(task: Task, runner: Runner, examples: Sequence[Example]) -> Score:
    """A classifier of signals is also scored on all clips back to back, with no reset between."""
    predictions = task.predict(runner, examples)
    metrics = task.metrics(predictions)
    if task.encoding.need is Need.SEQUENCE_CLASS and runner.streams and task.encoding.columns:
        # Files are often sorted by class, and then a state left over would give the answer away.
        shuffled = [examples[i] for i in np.random.default_rng(0).permutation(len(examples))]
        unbroken = task.predict(NeverReset(runner), shuffled)
        metrics[NEVER_RESET] = task.metrics(unbroken)["accuracy"]
    return Score(metrics, predictions)


def metric_cells(task: Task, scores: Mapping[str, Score]) -> dict[str, dict[str, str]]:
    """The metrics worth showing, as text by row and column; the leading one comes first."""
    names = dict.fromkeys([task.options.metric, *task.shown, NEVER_RESET])
    return {
        row: {
            name: _figure(name, one.metrics[name]) for name in names if name in one.metrics and name
        }
        for row, one in scores.items()
    }


def table(rows: Mapping[str, Mapping[str, str]]) -> str:
    """Aligned text, with the columns in the order in which they first appear."""
    columns = list(dict.fromkeys(column for cells in rows.values() for column in cells))
    lines = [["", *columns]]
    lines += [
        [name, *(cells.get(column, "") for column in columns)] for name, cells in rows.items()
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _figure(name: str, value: float) -> str:
    return f"{value:.2%}" if name.startswith("accuracy") else f"{value:#.4g}"
