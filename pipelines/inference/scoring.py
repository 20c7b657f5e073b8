"""Scores one model on examples, and picks the scores worth showing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from export.runner import Runner
from pipelines.data.examples import Example
from pipelines.tasks.base import Metrics, Predictions, Task


@dataclass(frozen=True)
class Score:
    metrics: Metrics
    predictions: Predictions


def score(task: Task, runner: Runner, examples: Sequence[Example]) -> Score:
    predictions = task.predict(runner, examples)
    return Score(task.metrics(predictions) | task.stress_metrics(runner, examples), predictions)


def metric_cells(task: Task, scores: Mapping[str, Score]) -> dict[str, dict[str, str]]:
    """The metrics worth showing, as text by row and column; the leading one comes first."""
    names = dict.fromkeys([task.options.metric, *task.shown])
    return {
        row: {
            name: _figure(name, one.metrics[name]) for name in names if name in one.metrics and name
        }
        for row, one in scores.items()
    }


def _figure(name: str, value: float) -> str:
    return f"{value:.2%}" if name.startswith("accuracy") else f"{value:#.4g}"
