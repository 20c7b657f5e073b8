"""What every task answers: what to learn from an example, and how to judge the outputs."""

import abc
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from export.runner import Runner
from pipelines.data.examples import Encoding, Example, Step
from pipelines.data.options import DataError
from pipelines.settings.config import TaskOptions

Metrics = dict[str, float]
Reader = Callable[[Step, np.ndarray], tuple[Any, ...]]


@dataclass(frozen=True, eq=False)
class Lesson:
    """One sequence to learn from.

    Attributes:
        x: The inputs, `[time, features]` or `[time]`.
        y: Class ids `[rows]` or numbers `[rows, columns]`. There is one row for a whole sequence,
            or else step t is to predict the `Head.span` rows from t on.
        weight: What each entry of `y` counts for; 0 where it is not known.
    """

    x: np.ndarray
    y: np.ndarray
    weight: np.ndarray


@dataclass(frozen=True, eq=False)
class Units:
    """How outputs that are numbers relate to the data; each array is `[outputs]`.

    Attributes:
        mean, deviation: They undo the normalisation.
        naive_error: The baseline's RMSE, by which the loss divides.
        base: The input feature that each output is predicted as a change from.
    """

    mean: np.ndarray
    deviation: np.ndarray
    naive_error: np.ndarray
    base: np.ndarray | None = None


@dataclass(frozen=True)
class Head:
    """What the model puts out: `size` classes or, given `units`, `size` numbers."""

    size: int
    units: Units | None = None
    softmax: bool = True  # Whether classes come as probabilities, or else as logits.
    span: int = 1  # The rows of `Lesson.y` that one step predicts.


@dataclass(frozen=True, eq=False)
class Predictions:
    """One row per sequence or per scored step, in the order of the data.

    Attributes:
        truth: Class or token ids `[rows]`; numbers `[rows, outputs]`, NaN where not scored; for
            anomalies `[rows]` of 0, 1 and UNLABELLED.
        predicted: Probabilities `[rows, classes]`; the probability of the true token `[rows]`;
            numbers `[rows, outputs]`; anomaly scores `[rows]`.
    """

    truth: np.ndarray
    predicted: np.ndarray

    @classmethod
    def join(cls, parts: Iterable["Predictions"]) -> "Predictions":
        truth, predicted = zip(*((part.truth, part.predicted) for part in parts), strict=True)
        if all(np.isnan(part).all() for part in truth):
            raise DataError(
                "The validation or test data has nothing to score: no label, or no value that "
                "follows a measured one. Give more data, or split it another way."
            )
        return cls(np.concatenate(truth), np.concatenate(predicted))


@dataclass(frozen=True)
class Task(abc.ABC):
    """A job on one data set. It uses NumPy only, so device files run without TensorFlow.

    Attributes:
        unit: For numbers, the error of the naive answer on the training data, per output.
        threshold: For anomalies, the score above which a step is flagged.
    """

    encoding: Encoding
    options: TaskOptions
    unit: tuple[float, ...] = ()
    threshold: float | None = None

    per_step: ClassVar[bool] = True  # Or else one answer per sequence.
    predicts_input: ClassVar[bool] = False  # The targets are later inputs.
    flags: ClassVar[tuple[str, ...]] = ()  # The fields of TaskOptions that not every task has.
    shown: ClassVar[tuple[str, ...]]  # Metrics for the table; the first that exists leads.
    higher_is_better: ClassVar[tuple[str, ...]] = ()  # How the names of such metrics start.
    baseline_name: ClassVar[str]

    def fitted(self, train: Sequence[Example]) -> Self:
        """This task, with what it takes from the training data."""
        return self

    def calibrated(self, validation: Predictions) -> Self:
        """This task, with what it takes from the trained model's validation results."""
        return self

    def defaults(self, train: Sequence[Example]) -> dict[str, Any]:
        """Values for flags that were left to the data."""
        return {"max_length": 128}

    @abc.abstractmethod
    def head(self, train: Sequence[Example]) -> Head: ...

    @abc.abstractmethod
    def lessons(self, train: Sequence[Example]) -> list[Lesson]: ...

    @abc.abstractmethod
    def baseline(self, train: Sequence[Example]) -> Runner:
        """The naive answer that a model has to beat."""

    def inputs(self, x: np.ndarray) -> np.ndarray:
        """What the model is fed. Under a label delay the last step repeats until it is answered."""
        if not self.per_step:
            return x[: self.options.max_length]
        return repeat_last(x, self.options.label_delay)

    def predict(self, runner: Runner, examples: Sequence[Example]) -> Predictions:
        """Runs each example as one unbroken stream, and pairs the outputs with the truth."""
        outputs = runner.run_each([self.inputs(one.inputs(runner.hop)) for one in examples])
        return Predictions.join(map(self.judge, examples, map(np.atleast_2d, outputs)))

    @abc.abstractmethod
    def judge(self, example: Example, outputs: np.ndarray) -> Predictions:
        """Pairs the model's `[time, outputs]` for an example with the truth."""

    @abc.abstractmethod
    def loss(self, predictions: Predictions) -> float:
        """The training loss, for the learning curves."""

    def criterion(self, predictions: Predictions) -> float:
        """The validation score by which the best epoch is chosen; lower is better."""
        return self.loss(predictions)

    @abc.abstractmethod
    def metrics(self, predictions: Predictions) -> Metrics: ...

    def leading_metric(self, metrics: Metrics) -> str:
        return next(name for name in (self.options.metric, *self.shown) if name in metrics and name)

    def differ_in_ties_only(self, a: Predictions, b: Predictions) -> bool:
        """Whether two models decide otherwise only where both are all but undecided."""
        return False

    @property
    def output_names(self) -> tuple[str, ...]:
        return self.encoding.labels

    @property
    def columns(self) -> tuple[str, ...]:
        """What `reader` gives."""
        return self.output_names

    def reader(self) -> Reader:
        """A function that turns each step of one sequence, and its outputs, into `columns`."""
        return lambda step, outputs: tuple(outputs)


def repeat_last(rows: np.ndarray, times: int) -> np.ndarray:
    return np.concatenate([rows, np.repeat(rows[-1:], times, axis=0)]) if times else rows


def labels_of(example: Example) -> np.ndarray:
    """`y` of an example of a task that has labels."""
    assert example.y is not None
    return example.y


def long_memory_defaults(train: Sequence[Example], max_length: int | None) -> dict[str, Any]:
    """Gates that start with the usual short memory pass no gradient through a long sequence."""
    usual = int(np.median([len(example.x[:max_length]) for example in train]))
    return {"chrono": usual if usual > 100 else 0}
