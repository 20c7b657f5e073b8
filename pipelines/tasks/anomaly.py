"""Anomaly detection: forecast normal data, and flag the steps that the forecast misses."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from export.metadata import Metadata
from pipelines.data import store
from pipelines.data.examples import UNLABELLED, Example, InputStep, is_label, stored
from pipelines.data.labels.anomalies import ABNORMAL, AbnormalSteps
from pipelines.data.options import DataError
from pipelines.tasks.base import Decoder, Metrics, Predictions, TrainingExample, repeat_last
from pipelines.tasks.forecasting.history import Lookback
from pipelines.tasks.forecasting.series import Series
from pipelines.tasks.numbers import Forecast

if TYPE_CHECKING:
    from pipelines.report.parts import Panel
    from pipelines.run.outcome import Outcome

# An exported file's rate of alarms may differ from Keras's by this much.
_ALARM_POINTS = 0.01


class Scorer:
    """The anomaly scores of one sequence, whether it comes whole or step by step.

    A step's error is the root mean square of (value - forecast) / unit over the targets, and its
    score is the mean of the last `window` errors. With squares, the sharp peaks of a normal signal
    would drown a long, mild departure from it. The first step, steps before it, and values that
    were filled in have no error.
    """

    def __init__(self, unit: Sequence[float], window: int) -> None:
        self._unit, self._window = unit, window
        self._forecast = np.full((1, len(unit)), np.nan, np.float32)
        self._errors = np.zeros(window)

    def push(self, values: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Scores `[time]` from values (NaN where filled in) and outputs, each `[time, targets]`."""
        forecasts = np.concatenate([self._forecast, outputs])
        squares = np.square((values - forecasts[:-1]) / self._unit)
        errors = np.append(self._errors, np.sqrt(np.nansum(squares, axis=-1) / len(self._unit)))
        self._forecast, self._errors = forecasts[-1:], errors[-self._window :]
        sums = np.cumsum(errors)
        return (sums[self._window :] - sums[: -self._window]) / self._window


class Anomaly(Forecast):
    """A step is judged by the score of the step `label_delay` after it."""

    label_spec = AbnormalSteps()
    flags = ("label_delay", "score_window", "false_alarm_rate")
    shown = ("auroc", "f1", "mean_score", "alarm_rate")
    higher_is_better = ("auroc", "f1")
    neutral = ("alarm_rate",)

    def fitted(self, train: Sequence[Example]) -> Self:
        return super().fitted(_normal_parts(train))

    def training_examples(self, train: Sequence[Example]) -> Iterable[TrainingExample]:
        return super().training_examples(_normal_parts(train))

    def calibrated(self, validation: Predictions) -> Self:
        share = 1 - self.options.false_alarm_rate
        threshold = np.quantile(_normal_scores(validation), share, overwrite_input=True)
        return dataclasses.replace(self, threshold=float(threshold))

    def judge(self, example: Example, outputs: np.ndarray) -> Predictions:
        delay, scorer = self.options.label_delay, Scorer(self.unit, self.options.score_window)
        values = repeat_last(self._readings(example)[0], delay)
        scores = store.by_blocks(scorer.push, values, outputs)[delay:]
        if (y := example.y) is None or y.max() == UNLABELLED:
            return Predictions(np.broadcast_to(UNLABELLED, len(scores)), scores)
        return Predictions(store.select(y, is_label, y), store.select(scores, is_label, y))

    def loss(self, predictions: Predictions) -> float:
        scores = _normal_scores(predictions)
        return float(np.square(scores, out=scores).mean())

    def metrics(self, predictions: Predictions) -> Metrics:
        scores, threshold = predictions.predicted, self.threshold
        normal, abnormal = split_scores(predictions)
        result = {"mean_score": float(scores.mean())}
        if len(normal) and len(abnormal):
            result["auroc"] = _share_above(abnormal, normal)
        if threshold is not None:
            alarms, found = (
                int(store.total(lambda rows: np.sum(rows > threshold), one))
                for one in (scores, abnormal)
            )
            result["alarm_rate"] = alarms / len(scores)
            if len(abnormal):
                result["f1"] = 2 * found / (alarms + len(abnormal))
        return result

    def objection(self, got: Predictions, exact: Predictions) -> str:
        ours, keras = (self.metrics(one).get("alarm_rate", 0) for one in (got, exact))
        # One alarm may be a near tie.
        if abs(ours - keras) <= max(_ALARM_POINTS, 1.5 / len(exact.predicted)):
            return ""
        return f"it raises an alarm on {ours:.1%} of the validation steps, and Keras on {keras:.1%}"

    @property
    def columns(self) -> tuple[str, ...]:
        return ("score", "anomaly")

    def decoder(self) -> Decoder:
        targets = list(self.encoding.targets)
        scorer = Scorer(self.unit, self.options.score_window)

        def read(step: InputStep, outputs: np.ndarray) -> tuple[Any, ...]:
            x = step.x if step.missing is None else np.where(step.missing, np.nan, step.x)
            score = float(scorer.push(x[None, targets], outputs[None])[0])
            return score, int(self.threshold is not None and score > self.threshold)

        return read

    def metadata(self) -> Metadata:
        known = super().metadata()
        if self.threshold is None:
            return known
        alarm = {"threshold": self.threshold, "unit": self.unit, "targets": self.encoding.targets}
        return dataclasses.replace(known, extra={**known.extra, **alarm})

    def panels(self, outcome: "Outcome") -> "Iterable[Panel]":
        from pipelines.report import predictions

        return predictions.anomalies(outcome)

    def notes(self, train: Sequence[Example]) -> list[str]:
        """Most detectors have no lags anyway."""
        return []

    def _series(self, train: Sequence[Example]) -> Series:
        return super()._series(_normal_parts(train))

    def _lookback(self, series: Series) -> Lookback:
        """A history carries an anomaly into later forecasts, which only a season is worth."""
        found = super()._lookback(series)
        return found if found.season or self.options.lags else Lookback(0, 0)


def split_scores(predictions: Predictions) -> tuple[np.ndarray, np.ndarray]:
    """Copies of the scores of the normal or unlabelled steps, and of the abnormal ones."""
    scores, truth = predictions.predicted, predictions.truth
    normal = store.select(scores, lambda y: y != ABNORMAL, truth)
    return normal, store.select(scores, lambda y: y == ABNORMAL, truth)


def _share_above(high: np.ndarray, low: np.ndarray) -> float:
    """Of all pairs, with ties counting half. That is the area under the ROC curve. Sorts `low`."""
    low.sort()

    def twice_below(rows: np.ndarray) -> int:
        return int((low.searchsorted(rows, "left") + low.searchsorted(rows, "right")).sum())

    return store.total(twice_below, high) / (2 * len(high) * len(low))


def _normal_scores(predictions: Predictions) -> np.ndarray:
    scores = split_scores(predictions)[0]
    if not scores.size:
        raise DataError("The validation data has no normal step. Name other --validation_data.")
    return scores


def _normal_parts(examples: Sequence[Example]) -> Sequence[Example]:
    parts = stored(example.cut(span) for example in examples for span in _normal_spans(example))
    if not parts:
        raise DataError("The training data has no normal step. Check --abnormal_labels.")
    return parts


def _normal_spans(example: Example) -> Iterator[slice]:
    """The runs of steps whose nearest label is normal: a beat's label stands for the whole beat."""
    if (y := example.y) is None or y.max() == UNLABELLED:
        yield slice(None)
        return
    marks = store.join(s.start + np.flatnonzero(is_label(y[s])) for s in store.spans(len(y), 1))
    normal = store.by_blocks(lambda steps: y[steps] != ABNORMAL, marks)
    changes = np.flatnonzero(store.by_blocks(np.not_equal, normal[1:], normal[:-1]))
    edges = [0, *((marks[changes] + marks[changes + 1]) // 2 + 1).tolist(), len(y)]
    first = 0 if normal[0] else 1
    yield from map(slice, edges[first::2], edges[first + 1 :: 2])
