"""Anomaly detection: forecast normal data, and flag the steps that the forecast misses."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from pipelines.data.examples import UNLABELLED, Example, Step
from pipelines.data.options import DataError
from pipelines.tasks.base import Lesson, Metrics, Predictions, Reader, repeat_last
from pipelines.tasks.numbers import Forecast

ABNORMAL = 1


class Anomaly(Forecast):
    """A step's error is the root mean square of (value - forecast) / unit over the targets.

    Its score is the mean error of the `score_window` steps that end `label_delay` steps after it.
    With squares, the sharp peaks of a normal signal would drown a long, mild departure from it.
    Steps before the start, and values that were filled in, have no error.
    """

    flags = ("label_delay", "score_window", "false_alarm_rate")
    shown = ("auroc", "f1", "mean_score", "alarm_rate")
    higher_is_better = ("auroc", "f1")

    def fitted(self, train: Sequence[Example]) -> Self:
        return super().fitted(_normal_parts(train))

    def lessons(self, train: Sequence[Example]) -> list[Lesson]:
        return super().lessons(_normal_parts(train))

    def calibrated(self, validation: Predictions) -> Self:
        threshold = np.quantile(_normal_scores(validation), 1 - self.options.false_alarm_rate)
        return dataclasses.replace(self, threshold=float(threshold))

    def judge(self, example: Example, outputs: np.ndarray) -> Predictions:
        delay, window = self.options.label_delay, self.options.score_window
        values = repeat_last(self._readings(example)[0], delay)
        errors = np.concatenate([np.zeros(window + 1), self._errors(values[1:], outputs[:-1])])
        sums = np.cumsum(errors)
        scores = (sums[window:] - sums[:-window])[delay:] / window
        if example.y is None or not example.labelled.any():
            return Predictions(np.full(len(scores), UNLABELLED), scores)
        return Predictions(example.y[example.labelled], scores[example.labelled])

    def loss(self, predictions: Predictions) -> float:
        return float(np.square(_normal_scores(predictions)).mean())

    def metrics(self, predictions: Predictions) -> Metrics:
        from sklearn.metrics import f1_score, roc_auc_score

        scores, abnormal = predictions.predicted, predictions.truth == ABNORMAL
        result = {"mean_score": float(scores.mean())}
        if abnormal.any() and not abnormal.all():
            result["auroc"] = float(roc_auc_score(abnormal, scores))
        if self.threshold is not None:
            result["alarm_rate"] = float(np.mean(scores > self.threshold))
            if abnormal.any():
                result["f1"] = float(f1_score(abnormal, scores > self.threshold))
        return result

    @property
    def columns(self) -> tuple[str, ...]:
        return ("score", "anomaly")

    def reader(self) -> Reader:
        targets, window = list(self.encoding.targets), self.options.score_window
        recent: collections.deque[float] = collections.deque(maxlen=window)
        forecast = np.full(len(targets), np.nan)

        def read(step: Step, outputs: np.ndarray) -> tuple[Any, ...]:
            x = step.x if step.missing is None else np.where(step.missing, np.nan, step.x)
            recent.append(float(self._errors(x[targets], forecast)))
            forecast[:] = outputs
            score = sum(recent) / window
            return score, int(self.threshold is not None and score > self.threshold)

        return read

    def _errors(self, values: np.ndarray, forecasts: np.ndarray) -> np.ndarray:
        squares = np.square((values - forecasts) / self.unit)
        return np.sqrt(np.nansum(squares, axis=-1) / len(self.unit))


def _normal_scores(predictions: Predictions) -> np.ndarray:
    scores = predictions.predicted[predictions.truth != ABNORMAL]
    if not scores.size:
        raise DataError("The validation data has no normal step. Name other --validation_data.")
    return scores


def _normal_parts(examples: Sequence[Example]) -> list[Example]:
    parts = [
        Example(example.name, example.x[span], missing=_part(example.missing, span))
        for example in examples
        for span in _normal_spans(example)
    ]
    if not parts:
        raise DataError("The training data has no normal step. Check --abnormal_labels.")
    return parts


def _normal_spans(example: Example) -> Iterator[slice]:
    """The runs of steps whose nearest label is normal: a beat's label stands for the whole beat."""
    marks = np.flatnonzero(example.labelled)
    if example.y is None or not marks.size:
        yield slice(None)
        return
    nearest = np.searchsorted((marks[1:] + marks[:-1]) / 2, np.arange(len(example.x)))
    normal = example.y[marks][nearest] != ABNORMAL
    edges = np.flatnonzero(np.diff(normal, prepend=False, append=False))
    yield from map(slice, edges[::2], edges[1::2])


def _part(rows: np.ndarray | None, span: slice) -> np.ndarray | None:
    return None if rows is None else rows[span]
