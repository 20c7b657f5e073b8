"""Dropout of whole time steps."""

from typing import Any

import keras
from keras import ops

from kgate.cells.base import Tensor, register
from kgate.cells.base import rate as checked_rate


@register
class TemporalDropout(keras.layers.Layer):
    """While training, drops whole time steps of `[batch, time, features]`, each with `rate`.

    Like all dropout, it sets what it drops to zero and scales the rest by `1 / (1 - rate)`. The
    mask passes through unchanged, so a dropped step still counts as time and keeps its label.
    """

    def __init__(self, rate: float, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rate = checked_rate("rate", rate)
        self.seed = seed
        self.seed_generator = keras.random.SeedGenerator(seed)
        self.supports_masking = True

    def call(self, sequences: Tensor, training: bool = False) -> Tensor:
        if not training or not self.rate:
            return sequences
        steps = ops.ones_like(sequences[..., :1])
        return sequences * keras.random.dropout(steps, self.rate, seed=self.seed_generator)

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "rate": self.rate, "seed": self.seed}
