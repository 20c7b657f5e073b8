"""What an augmentation is given, and gives back."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from pipelines.data.examples import Encoding
from pipelines.settings.config import TrainingOptions

_TABLE_SIZE = 2**14


class Draws(NamedTuple):
    """Random numbers that a row keeps from batch to batch, while one recording goes on in it."""

    seed: Any  # [batch, 2]
    speed: Any  # [batch]: as --random_speed spreads it
    distortion: Any  # [batch, 2, channels]: log gain and offset; no channels without their flags


@dataclass(frozen=True)
class Batch:
    """The padded sequences of one update.

    Attributes:
        x: Raw features `[batch, time, features]` or token ids `[batch, time]`. For an augmentation
            of samples it is `[batch, samples]`: `window - hop` that lead in, then a hop a step.
        lengths: The steps `[batch]` of each row that are not padding.
        y: The targets: `[batch, time, ...]` if `per_step`, or else `[batch, ...]`.
        weight: What each entry of `y` counts for. Padding loses its weight afterwards.
        draws: The rows' `Draws`.
        noise: The powers `[frames, bands]` of --noise_data, or None.
        strength: What a named augmentation multiplies its usual size by.
        timing: What the augmentations of time have asked for so far, or None.
        task: The job's.
    """

    x: Any
    lengths: Any
    y: Any
    weight: Any
    per_step: bool
    draws: Any
    options: TrainingOptions
    encoding: Encoding
    noise: Any = None
    strength: float = 1.0
    timing: Any = None
    task: Any = None

    @property
    def mask(self) -> Any:
        """`[batch, time]`, false on padding."""
        return tf.range(tf.reduce_max(self.lengths)) < self.lengths[:, None]

    @property
    def masked_weight(self) -> Any:
        if not self.per_step:
            return self.weight
        outputs = (None,) * (self.weight.shape.rank - 2)
        return self.weight * tf.cast(self.mask, tf.float32)[(..., *outputs)]

    def normal(self, name: str, count: int) -> Any:
        """Standard normal `[batch, count]`, which a row keeps while one recording goes on in it.

        Each `name` gives other numbers.
        """
        start, stride = self.draws.seed[:, :1] % _TABLE_SIZE, self.draws.seed[:, 1:] % _TABLE_SIZE
        places = start + (stride | 1) * np.arange(count, dtype=np.int32)
        return tf.gather(_table(name), places % _TABLE_SIZE)

    def even(self, name: str, count: int) -> Any:
        """As `normal`, but spread evenly from -1 to 1."""
        return tf.math.erf(self.normal(name, count) * 0.5**0.5)


@functools.cache
def _table(name: str) -> np.ndarray:
    """TensorFlow takes one seed for a whole tensor, and here each row has its own."""
    return np.random.default_rng(list(name.encode())).standard_normal(_TABLE_SIZE, np.float32)
