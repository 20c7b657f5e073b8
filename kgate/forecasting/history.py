"""The recent values, running levels and seasonal profile of some columns, as features."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import keras
import numpy as np
from keras import ops

from kgate.cells.base import Step, Tensor, count, register
from kgate.layers import RNN


class HistoryCell(keras.layers.Layer):
    """One step of `History`. For each column x, at step n = 1, 2, ...:

        d = gain (x - the x before)
        u = (1 - 1 / min(n, fast)) (u + d)           x less a running mean
        v = (1 - 1 / min(n, slow)) (v + d)           x less a slower one
        p = q + (u - q) / clip(n / season, 1, cycles),  where q is p one season ago

    Each mean starts as that of the steps so far, so it is of use from the first. Only changes
    enter, so the level of x does not matter, and a level past a device's range counts as still.
    """

    def __init__(
        self,
        columns: Sequence[int],
        gains: Sequence[float],
        lags: int,
        season: int,
        spans: Sequence[int],
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.columns, self.gains = [count("columns", c, 0) for c in columns], [*map(float, gains)]
        if not 0 < len(self.columns) == len(self.gains) or len(spans) != 3:
            raise ValueError(
                "`columns` and `gains` must be of one length, and `spans` three numbers. "
                f"Received: columns={columns}, gains={gains}, spans={spans}"
            )
        self.lags, self.season = count("lags", lags), count("season", season, 0)
        self.spans = [count("spans", span) for span in spans]
        self.state_names = ("previous", "count", "lags", "level", "season")[: 4 + bool(season)]
        width = len(self.columns)
        self.state_size = [1, width, lags * width, width, season * width][: len(self.state_names)]
        self.output_size = sum(self.state_size[2:])

    def build(self, input_shape: tuple[int, ...]) -> None:
        if max(self.columns) >= input_shape[-1]:
            raise ValueError(
                f"`columns` must be below the {input_shape[-1]} features of the input. "
                f"Received: columns={self.columns}"
            )
        self.state_size[0] = input_shape[-1]

    def call(self, x: Tensor, states: list[Tensor]) -> Step:
        previous, seen, lags, v, *profile = states
        width, (fast, slow, cycles) = len(self.columns), self.spans
        # The count stops, and its unit is a power of two, so that 16 bits hold it exactly.
        most = max(fast, slow, cycles * self.season)
        unit = 2.0 ** -most.bit_length()
        seen = ops.minimum(seen + unit, most * unit)
        share = unit / seen

        d = (self._picked(x) - self._picked(previous)) * np.array(self.gains, np.float32)
        u = (1 - ops.maximum(share, 1 / fast)) * (lags[:, -width:] + d)
        v = (1 - ops.maximum(share, 1 / slow)) * (v + d)
        kept = [_shifted(lags, u), v]
        for line in profile:
            q, rate = line[:, :width], ops.clip(self.season * share, 1 / cycles, 1)
            kept.append(_shifted(line, q + rate * (u - q)))
        return ops.concatenate(kept, axis=1), [x, seen, *kept]

    def _picked(self, x: Tensor) -> Tensor:
        """As slices, which the compiled scan has kernels for."""
        runs = groupby(enumerate(self.columns), lambda pair: pair[1] - pair[0])
        parts = [x[:, run[0][1] : run[-1][1] + 1] for run in (list(run) for _, run in runs)]
        return ops.concatenate(parts, axis=1) if len(parts) > 1 else parts[0]


@register
class History(RNN):
    """Maps `[batch, time, features]` to `lags + 1 + season` rows of `columns`, flattened.

    The rows are the latest `lags` values of u, then v, then the latest `season` values of p, each
    oldest first; see `HistoryCell`. Before the first step they are 0. There are no weights.

    Args:
        columns: which features to follow.
        gains: what to multiply each by. Default: 1.
        season: its length in steps, or 0.
        spans: over how many steps the fast and the slow mean run, and over how many seasons p does.
    """

    def __init__(
        self,
        columns: Sequence[int],
        lags: int,
        season: int = 0,
        gains: Sequence[float] | None = None,
        spans: Sequence[int] = (48, 336, 12),
        **kwargs: Any,
    ) -> None:
        gains = [1.0] * len(columns) if gains is None else gains
        cell = HistoryCell(columns, gains, lags, season, spans, name="cell")
        super().__init__(cell, return_sequences=True, **kwargs)

    def build(self, sequences_shape: Any, initial_state_shape: Any = None) -> None:
        super().build(sequences_shape, initial_state_shape)
        self.state_size = list(self.cell.state_size)

    def get_config(self) -> dict[str, Any]:
        own = ("columns", "lags", "season", "gains", "spans")
        return keras.layers.Layer.get_config(self) | {key: getattr(self.cell, key) for key in own}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "History":
        return cls(**config)


def _shifted(line: Tensor, newest: Tensor) -> Tensor:
    width = newest.shape[1]
    return ops.concatenate([line[:, width:], newest], axis=1) if line.shape[1] > width else newest
