"""The one interface through which a model is run, be it Keras, a device file or a baseline."""

import abc
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike


class Runner(abc.ABC):
    """A model with a state.

    Attributes:
        streams: if not, `run` must be given whole sequences, and may answer once, as `[outputs]`.
        hop: if it takes raw audio, the samples of a step; otherwise 0.
    """

    streams = True
    hop = 0

    @property
    @abc.abstractmethod
    def state(self) -> Any:
        """A copy of all that it remembers. Assign it back to go on from there."""

    @state.setter
    @abc.abstractmethod
    def state(self, saved: Any) -> None: ...

    @abc.abstractmethod
    def reset(self) -> None:
        """Starts a new sequence."""

    @abc.abstractmethod
    def run(self, xs: np.ndarray) -> np.ndarray:
        """From the present state: `[time, features]` or ids `[time]` to `[time, outputs]`."""

    def step(self, x: ArrayLike) -> np.ndarray:
        """Raw features `[features]`, a token id or a hop of samples, to `[outputs]`."""
        return self.run(np.reshape(x, (1, -1)))[0]

    def run_each(self, sequences: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        """The outputs for each sequence, run from the start state."""
        for xs in sequences:
            self.reset()
            yield self.run(xs)
