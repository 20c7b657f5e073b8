"""Translators that are not device files: the baseline, and what a Keras model adds to them."""

import abc
import bisect
from collections.abc import Iterable, Sequence
from itertools import takewhile

import numpy as np
from numpy.typing import ArrayLike

from export.runner import Runner
from export.seq2seq import Translated

IdPair = tuple[np.ndarray, np.ndarray]  # The ids of a source and of a target, without END.


class WholeTranslator(Runner):
    """Takes whole sources, and keeps nothing from one to the next."""

    streams = False
    state = None

    def reset(self) -> None:
        """There is nothing to forget."""

    def run(self, xs: np.ndarray) -> np.ndarray:
        raise TypeError("An encoder and a decoder take no stream. Call `translate`.")


class TeacherForced(WholeTranslator):
    @abc.abstractmethod
    def losses(self, pairs: Sequence[IdPair]) -> np.ndarray:
        """`[pairs]`: the nats of each target and its end, when told every token before each."""


class NearestSource(WholeTranslator):
    """Answers with the target of the known source that begins most like the given one."""

    def __init__(self, sources: Iterable[ArrayLike], targets: Sequence[np.ndarray]) -> None:
        self._targets = targets
        self._sources = sorted((_text(source), place) for place, source in enumerate(sources))

    def translate(self, source: ArrayLike, limit: int | None = None) -> Translated:
        text = _text(source)
        after = bisect.bisect_left(self._sources, (text, 0))
        neighbours = self._sources[max(after - 1, 0) : after + 1]
        _, place = max(neighbours, key=lambda known: _shared(text, known[0]))
        return Translated(self._targets[place], False)


def _shared(a: str, b: str) -> int:
    return sum(takewhile(bool, map(str.__eq__, a, b)))


def _text(ids: ArrayLike) -> str:
    return "".join(map(chr, np.asarray(ids).tolist()))
