"""When a value of a streamed model has a new step.

Time is counted in *ticks*. Sample `t` arrives at tick `t`. A model that pads its input also has
ticks before 0, and one that looks ahead has ticks after the last sample.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

# A model without a fixed length is planned for every length up to this, and repeats from there.
OPEN_LENGTHS = np.arange(1, 2**15 + 1)


@dataclass(frozen=True)
class Ticks:
    """Many ticks side by side. `length` says, as an index into `Pace.counts`, how long the
    sequence is taken to be at each."""

    time: np.ndarray
    length: np.ndarray


Flag = Callable[[Ticks], np.ndarray]  # At which of them something holds.


@dataclass(frozen=True, eq=False)
class Pace:
    """Step `i` comes at tick `first + i * period`. There are `counts` of them, by length."""

    first: int
    period: int
    counts: np.ndarray

    @property
    def fixed(self) -> int:
        """The number of steps, if every sequence that has any has as many; otherwise 0."""
        most = int(self.counts[-1])
        return most if ((self.counts == most) | (self.counts == 0)).all() else 0

    @property
    def lasts(self) -> np.ndarray:
        """The tick of the last step, by length."""
        return self.first + (self.counts - 1) * self.period

    @property
    def final(self) -> "Pace":
        """Only the last of a fixed number of steps."""
        return Pace(int(self.lasts[-1]), 1, np.minimum(self.counts, 1))

    def index(self, ticks: Ticks) -> np.ndarray:
        """The step that comes at each tick, or -1."""
        steps, rest = np.divmod(ticks.time - self.first, self.period)
        return np.where((rest == 0) & (steps >= 0) & (steps < self.counts[ticks.length]), steps, -1)

    def due(self, ticks: Ticks) -> np.ndarray:
        return self.index(ticks) >= 0

    def starts(self, ticks: Ticks) -> np.ndarray:
        return self.index(ticks) == 0

    def equals(self, other: "Pace") -> bool:
        return (
            self.first == other.first
            and np.array_equal(self.lasts, other.lasts)
            and (np.array_equal(self.counts, other.counts))
        )

    def later(self, ticks: int) -> "Pace":
        return replace(self, first=self.first + ticks)

    def padded(self, before: int, after: int) -> "Pace":
        """With more steps at either end, or fewer."""
        counts = np.maximum(self.counts + before + after, 0)
        return Pace(self.first - before * self.period, self.period, counts)

    def every(self, stride: int) -> "Pace":
        """Steps 0, `stride`, and so on."""
        return Pace(self.first, self.period * stride, -(-self.counts // stride))
