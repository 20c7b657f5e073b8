"""The one interface through which a model is run, be it Keras, a device file or a baseline."""

import abc
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from export.origins import Origins
from export.plumbing.errors import UserError
from export.seq2seq import Seq2Seq, Translated


class Runner(abc.ABC):
    """A model with a state.

    Attributes:
        streams: if not, `run` must be given whole sequences, and may answer once, as `[outputs]`.
        hop: if it takes raw audio, the samples of a step; otherwise 0.
        origins: what `run` takes off its inputs and adds to its outputs.
        seq2seq: if it is an encoder-decoder, what `translate` does; otherwise None.
    """

    streams = True
    hop = 0
    origins = Origins()
    seq2seq: Seq2Seq | None = None
    _has_run = False

    def without_origins(self) -> Self:
        """From now on it takes and gives what the Keras model does."""
        self.origins = Origins()
        return self

    def less_origins(self, xs: ArrayLike) -> ArrayLike:
        """The user's own inputs as the Keras model takes them."""
        if not self.origins:
            return xs
        steps = self.origins.taken_off(xs, first=not self._has_run)
        self._has_run = self._has_run or bool(steps.size)
        return steps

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

    def translate(self, source: ArrayLike, limit: int | None = None) -> Translated:
        """An encoder-decoder's likeliest token at each step, for source ids `[time]`.

        It starts afresh, and gives at most `limit` tokens, by default `seq2seq.limit`.
        """
        call = self._seq2seq()
        self.reset()
        return call.translate(self.run, source, limit)

    def translate_each(self, sources: Iterable[ArrayLike]) -> Iterator[Translated]:
        return map(self.translate, sources)

    def _seq2seq(self) -> Seq2Seq:
        if self.seq2seq is None:
            raise UserError("This model is no encoder-decoder. Call run(xs) for its outputs.")
        return self.seq2seq


def with_origins(run: Callable[[Any, Any], np.ndarray]) -> Callable[[Any, ArrayLike], np.ndarray]:
    """Makes a `Runner.run` take and give the user's own numbers, as its `origins` say."""

    @functools.wraps(run)
    def run_raw(self: Runner, xs: ArrayLike) -> np.ndarray:
        ys = run(self, self.less_origins(xs))
        return ys + np.array(self.origins.outputs) if any(self.origins.outputs) else ys

    return run_raw
