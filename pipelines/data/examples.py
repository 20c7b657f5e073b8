"""What the data stage hands on: examples, their splits, and the encoding that made them."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from export.audio import LogMel
from pipelines.data.options import DataOptions

UNLABELLED = -1


@dataclass(frozen=True, eq=False)
class Example:
    """One sequence of at least one step.

    Attributes:
        name: Where it came from, for people to read.
        x: Raw float32 `[time, features]`, all finite, or int32 token ids `[time]`.
        y: The target, in the form that the task's `LabelSpec` gives; None if there is none.
        missing: Bool `[time, features]`, true where `x` was filled in; None if nothing was.
        samples: For audio, gives back the float32 PCM `[samples]` that `x` was computed from.
    """

    name: str
    x: np.ndarray
    y: np.ndarray | None = None
    missing: np.ndarray | None = None
    samples: Callable[[], np.ndarray] | None = None

    @property
    def labelled(self) -> np.ndarray:
        """Bool `[time]`: the steps that have a label, where labels are per step."""
        return np.zeros(len(self.x), bool) if self.y is None else self.y != UNLABELLED

    def inputs(self, hop: int) -> np.ndarray:
        """`x`, or its samples `[time, hop]` for a model that takes a `hop` of them a step."""
        if not hop or self.samples is None:
            return self.x
        return self.samples()[: len(self.x) * hop].reshape(-1, hop)


@dataclass(frozen=True)
class Column:
    """One input column: a number, or a category that becomes one feature per value."""

    name: str
    categories: tuple[str, ...] | None = None
    fill: float = 0.0  # Stands in for a missing number until the first one is seen.

    @property
    def features(self) -> tuple[str, ...]:
        if self.categories is None:
            return (self.name,)
        return tuple(f"{self.name}={category}" for category in self.categories)


@dataclass(frozen=True)
class Encoding:
    """All that turns files into examples, fitted on the training part alone.

    Attributes:
        task: The name of the task that the examples were made for.
        options: How to read more such data, with the roles of columns as they were worked out.
        columns: The input columns or mel bands; empty for text.
        mean: Of each feature. `x` is not normalised: the model does that.
        deviation: Of each feature; never 0.
        labels: Class names, or the names of the numbers that are regressed or forecast.
        targets: Where inputs are forecast, the indices of those features.
        vocabulary: The token of each id. Id 0 is the unknown token; none is kept for padding.
        audio: The front end, for audio.
        normal_label: For anomalies without `abnormal_labels`, the one label that is normal.
    """

    task: str
    options: DataOptions = dataclasses.field(default_factory=DataOptions)
    columns: tuple[Column, ...] = ()
    mean: tuple[float, ...] = ()
    deviation: tuple[float, ...] = ()
    labels: tuple[str, ...] = ()
    targets: tuple[int, ...] = ()
    vocabulary: tuple[str, ...] = ()
    audio: LogMel | None = None
    normal_label: str = ""

    @property
    def features(self) -> tuple[str, ...]:
        """The name of each feature of `x`. A step holds its samples oldest first."""
        names = tuple(name for column in self.columns for name in column.features)
        samples = self.options.samples_per_step
        if samples == 1:
            return names
        return tuple(f"{name}[{sample}]" for sample in range(samples) for name in names)

    def to_json(self) -> dict[str, Any]:
        """The task's key is `need`, in the files of every release."""
        stored = dataclasses.asdict(self)
        return {"need": stored.pop("task"), **stored}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Encoding":
        fields = with_tuples(stored)
        parts: dict[str, Any] = {
            "task": fields.pop("need"),
            "options": DataOptions.restore(stored["options"]),
            "columns": tuple(Column(**with_tuples(column)) for column in stored["columns"]),
            "audio": stored["audio"] and LogMel(**stored["audio"]),
        }
        return cls(**fields | parts)


@dataclass(frozen=True)
class Splits:
    """Three disjoint, non-empty parts, and a few printable lines on what was read."""

    train: tuple[Example, ...]
    validation: tuple[Example, ...]
    test: tuple[Example, ...]
    encoding: Encoding
    summary: str = ""


@dataclass(frozen=True)
class Dataset:
    """Data read under a saved encoding, to evaluate on."""

    examples: tuple[Example, ...]
    summary: str


@dataclass(frozen=True, eq=False)
class InputStep:
    """One step of a stream.

    Attributes:
        sequence: The sequence that it belongs to. A table may interleave several.
        index: Its place in that sequence; 0 means that the state starts afresh.
        x: Float32 `[features]`, or an int32 token id `[]`.
        at: Its time or its token, as the input spells it; else empty.
        missing: Bool `[features]`, as in `Example`.
        last: True on a sequence's final step, where that is known without waiting for more input.
        samples: For audio, the hop of float32 PCM `[samples]` that this step ends with.
    """

    sequence: str
    index: int
    x: np.ndarray
    at: str = ""
    missing: np.ndarray | None = None
    last: bool = False
    samples: np.ndarray | None = None

    def inputs(self, hop: int) -> np.ndarray:
        """As `Example.inputs`."""
        return self.samples if hop and self.samples is not None else self.x


def with_tuples(stored: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(item) if isinstance(item, list) else item for key, item in stored.items()}
