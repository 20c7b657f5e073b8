"""Tasks that answer with numbers in the data's own units."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from export.runner import Runner
from pipelines.data.examples import Example
from pipelines.data.labels.future import FutureValues
from pipelines.data.labels.numbers import SequenceNumbers
from pipelines.data.labels.spec import LabelSpec
from pipelines.tasks.base import (
    Metrics,
    Predictions,
    Task,
    TrainingExample,
    labels_of,
    long_memory_defaults,
)
from pipelines.tasks.baselines import Memoryless
from pipelines.tasks.heads import ChangeHead, Head, NumberHead

if TYPE_CHECKING:
    from pipelines.report.parts import Panel
    from pipelines.run.outcome import Outcome


class _Numbers(Task):
    shown: ClassVar[tuple[str, ...]] = ("rmse", "mae")

    def loss(self, predictions: Predictions) -> float:
        return float(np.nanmean(np.square((predictions.predicted - predictions.truth) / self.unit)))

    def metrics(self, predictions: Predictions) -> Metrics:
        errors = predictions.predicted.astype(np.float64) - predictions.truth
        scored = ~np.isnan(predictions.truth)
        mse = float(np.square(errors[scored]).mean())
        result = {"rmse": mse**0.5, "mae": float(np.abs(errors[scored]).mean()), "mse": mse}
        for name, column, known in zip(self.output_names, errors.T, scored.T, strict=True):
            if len(self.output_names) > 1 and known.any():
                result[f"rmse:{name}"] = float(np.sqrt(np.square(column[known]).mean()))
        return result


class Regress(_Numbers):
    """One or more numbers per sequence, read at its last step."""

    label_spec = SequenceNumbers()
    baseline_name = "mean"

    def fitted(self, train: Sequence[Example]) -> Self:
        deviation = _answers(train).std(axis=0)
        return dataclasses.replace(self, unit=tuple(np.where(deviation, deviation, 1).tolist()))

    def defaults(self, train: Sequence[Example]) -> dict[str, Any]:
        return {"dropout": 0.0} | long_memory_defaults(train, self.options.max_length)

    def head(self, train: Sequence[Example]) -> Head:
        unit = np.array(self.unit)
        return NumberHead(len(unit), _answers(train).mean(axis=0), unit, unit)

    def training_examples(self, train: Sequence[Example]) -> list[TrainingExample]:
        weight = np.ones((1, len(self.unit)), bool)
        return [TrainingExample(self.inputs(one.x), labels_of(one)[None], weight) for one in train]

    def baseline(self, train: Sequence[Example]) -> Runner:
        return Memoryless.always(_answers(train).mean(axis=0))

    def judge(self, example: Example, outputs: np.ndarray) -> Predictions:
        return Predictions(labels_of(example)[None], outputs[-1:].copy())

    def panels(self, outcome: "Outcome") -> "Iterable[Panel]":
        from pipelines.report import predictions

        return predictions.scatter(outcome)


class Forecast(_Numbers):
    """At every step, the target features of each of the next `horizon` steps, nearest first.

    The network gives the change from the latest value, so it starts out as good as the baseline.
    """

    label_spec: ClassVar[LabelSpec] = FutureValues()
    predicts_input = True
    flags: ClassVar[tuple[str, ...]] = ("horizon",)
    baseline_name = "last value"

    def fitted(self, train: Sequence[Example]) -> Self:
        squares, counts = np.zeros((2, self.options.horizon, len(self.encoding.targets)))
        for example in train:
            targets, latest = self._readings(example)
            for ahead in range(self.options.horizon):
                change = targets[ahead + 1 :] - latest[: -ahead - 1]
                squares[ahead] += np.nansum(np.square(change, dtype=np.float64), axis=0)
                counts[ahead] += np.isfinite(change).sum(axis=0)
        unit = np.sqrt(squares / np.maximum(counts, 1)).ravel()
        unit = np.where(unit, unit, np.take(self.encoding.deviation, self._base))
        return dataclasses.replace(self, unit=tuple(unit.tolist()))

    def defaults(self, train: Sequence[Example]) -> dict[str, Any]:
        return super().defaults(train) | {"dropout": 0.0}

    def head(self, train: Sequence[Example]) -> Head:
        base, encoding = self._base, self.encoding
        mean, deviation = np.take(encoding.mean, base), np.take(encoding.deviation, base)
        unit = np.array(self.unit)
        return ChangeHead(len(base), mean, deviation, unit, base, span=self.options.horizon)

    def training_examples(self, train: Sequence[Example]) -> list[TrainingExample]:
        futures = (self._future(example) for example in train)
        return [
            TrainingExample(example.x, np.nan_to_num(future), np.isfinite(future))
            for example, future in zip(train, futures, strict=True)
        ]

    def baseline(self, train: Sequence[Example]) -> Runner:
        return Memoryless(lambda x: x[:, self._base])

    def judge(self, example: Example, outputs: np.ndarray) -> Predictions:
        """A value is scored if it and the latest before it were measured, not filled in."""
        future, steps = self._future(example), len(example.x)
        stale = np.isnan(self._readings(example)[1])
        ahead = range(self.options.horizon)
        truth = np.hstack([np.where(stale, np.nan, future[h : h + steps]) for h in ahead])
        return Predictions(truth, outputs[:steps])

    def panels(self, outcome: "Outcome") -> "Iterable[Panel]":
        from pipelines.report import predictions

        return predictions.forecasts(outcome)

    @property
    def output_names(self) -> tuple[str, ...]:
        features, horizon = self.encoding.features, self.options.horizon
        return tuple(
            f"{features[target]}+{ahead + 1}"
            for ahead in range(horizon)
            for target in self.encoding.targets
        )

    @property
    def _latest(self) -> np.ndarray:
        """For each target, the feature that holds its channel's newest sample in a step."""
        features = len(self.encoding.mean)
        channels = features // self.encoding.options.samples_per_step
        return features - channels + np.array(self.encoding.targets) % channels

    @property
    def _base(self) -> np.ndarray:
        return np.tile(self._latest, self.options.horizon)

    def _readings(self, example: Example) -> tuple[np.ndarray, np.ndarray]:
        """The targets and their newest samples, each `[time, targets]`, NaN where filled in."""
        x = example.x if example.missing is None else np.where(example.missing, np.nan, example.x)
        return x[:, self.encoding.targets], x[:, self._latest]

    def _future(self, example: Example) -> np.ndarray:
        """Row t holds the targets of step t + 1; `horizon` rows of NaN follow the last."""
        rows = ((0, self.options.horizon), (0, 0))
        return np.pad(self._readings(example)[0][1:], rows, constant_values=np.nan)


def _answers(examples: Sequence[Example]) -> np.ndarray:
    return np.array([example.y for example in examples], np.float64)
