"""A level that is carried outside the 16 bits, in the form that the C and C++ add it back."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from export.stream import LARGEST_INPUT


@dataclass(frozen=True)
class Level:
    """Output `i` gets `raw[channels[sources[i]]] * gains[i]`.

    Attributes:
        channels: each input channel that holds a level, once.
        fills: what a NaN in each of them counts as.
    """

    channels: np.ndarray
    fills: np.ndarray
    sources: np.ndarray
    gains: np.ndarray

    largest = np.float32(LARGEST_INPUT)

    @classmethod
    def of(cls, base: ArrayLike, gain: ArrayLike, input_offset: ArrayLike) -> "Level | None":
        """From the `output_base` and `output_base_gain` of `Metadata`, if there are any."""
        channels, sources = np.unique(base, return_inverse=True)
        if not len(channels):
            return None
        fills = np.asarray(input_offset, np.float32)[channels]
        return cls(channels, fills, sources, np.asarray(gain, np.float32))

    @property
    def largest_bits(self) -> int:
        return int(self.largest.view(np.uint32))

    @property
    def table_bytes(self) -> int:
        return 8 * (len(self.channels) + len(self.sources))

    def of_step(self, raw: np.ndarray) -> np.ndarray:
        """What each output gets from a finite float32 input `[features]`."""
        return raw[self.channels[self.sources]].clip(-self.largest, self.largest) * self.gains
