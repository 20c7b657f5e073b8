"""The ops that a streamed model adds around its layers. They are stated, not traced."""

from functools import cache

import numpy as np

from kgate.graph.nodes import Node
from kgate.graph.ops.base import Interval, Op


class ChooseOp(Op):
    """Its first input in the kinds of pass that `node.when` holds, and otherwise its second."""

    name = "choose"
    reads_clock = True

    def value(self, node: Node, a: np.ndarray, b: np.ndarray, kinds: np.ndarray) -> np.ndarray:
        return np.where(among(node.when, kinds), a, b)

    def bounds(self, node: Node, a: Interval, b: Interval) -> Interval:
        return min(a[0], b[0]), max(a[1], b[1])

    def gradient(self, node: Node, g: np.ndarray, *inputs: np.ndarray) -> list[np.ndarray]:
        first = among(node.when, inputs[-1])
        return [g * first, g * ~first]


class PushOp(Op):
    """A line without its oldest step, and with the second input as its newest.

    `node.start` is 1 if the zeros that the line starts with are ever read, and otherwise 0.
    """

    name = "push"

    def value(self, node: Node, line: np.ndarray, step: np.ndarray) -> np.ndarray:
        return np.concatenate([line[:, step.shape[1] :], step], axis=1)

    def bounds(self, node: Node, line: Interval, step: Interval) -> Interval:
        return min(line[0], step[0]), max(line[1], step[1])

    def gradient(self, node: Node, g: np.ndarray, *_: np.ndarray) -> list[np.ndarray]:
        size = node.inputs[1].size
        return [np.pad(g[:, :-size], [(0, 0), (size, 0)]), g[:, -size:]]


class RotateOp(Op):
    """A line from `node.start` on, which may count from the end, and then what stood before."""

    name = "rotate"

    def value(self, node: Node, line: np.ndarray) -> np.ndarray:
        return np.roll(line, -node.start, axis=1)

    def bounds(self, node: Node, line: Interval) -> Interval:
        return line

    def gradient(self, node: Node, g: np.ndarray, *_: np.ndarray) -> list[np.ndarray]:
        return [np.roll(g, node.start, axis=1)]


class StripOp(Op):
    """Its input. In integers it sheds each element's offset and positive gain, until a `restore`.

    So what lies between them must commute with those, as a maximum or a mean over time does.
    """

    name = "strip"

    def value(self, node: Node, x: np.ndarray, *_: np.ndarray) -> np.ndarray:
        return x

    def bounds(self, node: Node, x: Interval, *_: Interval) -> Interval:
        return x

    def gradient(self, node: Node, g: np.ndarray, *_: np.ndarray) -> list[np.ndarray]:
        return [g, np.zeros_like(g)][: len(node.inputs)]


class RestoreOp(StripOp):
    """Its first input. In integers that gets back what the second, a `strip`, has shed."""

    name = "restore"


def among(when: frozenset[int], kinds: np.ndarray) -> np.ndarray:
    """Whether each of `kinds` is in `when`."""
    return _table(when).take(kinds.astype(np.intp), mode="clip")


@cache
def _table(when: frozenset[int]) -> np.ndarray:
    return np.isin(np.arange(max(when, default=0) + 2), list(when))
