"""Where a convolution or a pooling reads, in `[images, height, width, channels]`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kgate.graph.axes.moving import ZERO

_VALUES_AT_ONCE = 2**20


@dataclass(frozen=True)
class Sweep:
    """Along one axis, tap `t` of output `o` reads `o * stride + t * dilation - before`.

    That is padding if it lies outside `size`.
    """

    size: int
    outputs: int
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0

    @property
    def span(self) -> int:
        """From the first place that is read to the last, with any padding."""
        return (self.outputs - 1) * self.stride + (self.taps - 1) * self.dilation + 1

    @property
    def places(self) -> np.ndarray:
        """`[outputs, taps]`."""
        starts = np.arange(self.outputs) * self.stride - self.before
        return starts[:, None] + np.arange(self.taps) * self.dilation

    @property
    def inside(self) -> np.ndarray:
        return (self.places >= 0) & (self.places < self.size)

    def padded(self, same: bool) -> "Sweep":
        """With the outputs and the padding of TensorFlow's `SAME`, or of its `VALID`."""
        reach = 1 if same else (self.taps - 1) * self.dilation + 1
        sweep = replace(self, outputs=(self.size - reach) // self.stride + 1)
        return replace(sweep, before=max(sweep.span - self.size, 0) // 2)


@dataclass(frozen=True, eq=False)
class Window:
    """A position is an image, an output down and an output across. Compared by identity."""

    images: int
    down: Sweep
    across: Sweep
    channels: int

    @classmethod
    def of_rows(cls, rows: int, channels: int) -> "Window":
        """That of a matrix which multiplies each row."""
        return cls(1, Sweep(1, 1), Sweep(rows, rows), channels)

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return self.images, self.down.size, self.across.size, self.channels

    @property
    def positions(self) -> int:
        return self.images * self.down.outputs * self.across.outputs

    @property
    def taps(self) -> int:
        return self.down.taps * self.across.taps

    @property
    def is_padded(self) -> bool:
        return not (self.down.inside.all() and self.across.inside.all())

    @cached_property
    def pixels(self) -> np.ndarray:
        """Which row of channels each of `[positions, taps]` reads, or `ZERO` for padding."""
        down, across = self.down.places[:, None, :, None], self.across.places[:, None]
        inside = self.down.inside[:, None, :, None] & self.across.inside[:, None]
        images = np.arange(self.images).reshape(-1, 1, 1, 1, 1)
        pixels = (images * self.down.size + down) * self.across.size + across
        return np.where(inside, pixels, ZERO).reshape(self.positions, self.taps)

    def patches(self, x: np.ndarray, padding: float = 0) -> np.ndarray:
        """`[batch, size]` to `[batch, positions, taps, channels]`."""
        margin = np.full((len(x), self.channels), padding, x.dtype)
        return np.hstack([x, margin]).reshape(len(x), -1, self.channels).take(self.pixels, axis=1)

    def apply(
        self, x: np.ndarray, function: Callable[[np.ndarray], np.ndarray], padding: float = 0
    ) -> np.ndarray:
        """`function` of the `patches`, flat. Few are made at once, since they overlap."""
        step = max(_VALUES_AT_ONCE // (self.pixels.size * self.channels), 1)
        parts = (function(self.patches(x[i : i + step], padding)) for i in range(0, len(x), step))
        return np.concatenate(list(parts)).reshape(len(x), -1)

    def scattered(self, patches: np.ndarray) -> np.ndarray:
        """The transpose of `patches`: the sum, for each element, over the taps that read it."""
        total = np.zeros((np.prod(self.shape[:3]) + 1, len(patches), self.channels))
        np.add.at(total, self.pixels, np.moveaxis(patches, 0, 2))
        return np.moveaxis(total[:-1], 1, 0).reshape(len(patches), -1)
