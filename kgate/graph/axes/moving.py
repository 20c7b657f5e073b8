"""Making the nodes that move elements.

An *index* says for each element of a result where it stands in the inputs, taken end to end.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from kgate.graph.axes.blocks import LoopNest, blocks, period
from kgate.graph.nodes import Node

ZERO = -1  # In an index: the element comes from no input, and is zero.
MOVES = ("slice", "concatenate", "gather")


def gather(inputs: Sequence[Node], index: np.ndarray) -> Node:
    """The plainest node that holds `index` of `inputs`. That may be one of them."""
    index = np.ravel(index)
    if (index == ZERO).all():
        return Node("constant", len(index), value=np.zeros(len(index), np.float32))
    starts: dict[Node, int] = {}
    renumbered = np.full(len(index), ZERO)
    for source, targets, sources in by_input(inputs, index):
        renumbered[targets] = sources + starts.setdefault(source, sum(n.size for n in starts))
    inputs, index = tuple(starts), renumbered
    if index[0] != ZERO and (np.diff(index) == 1).all():
        if len(index) == sum(source.size for source in inputs):
            return inputs[0] if len(inputs) == 1 else Node("concatenate", len(index), inputs)
        if len(inputs) == 1:
            return Node("slice", len(index), inputs, start=int(index[0]))
    return Node("gather", len(index), inputs, index=index)


def side_by_side(parts: Sequence[Node], rows: int) -> Node:
    """Joins values of so many rows along their last axis."""
    ends = np.cumsum([part.size for part in parts])
    places = np.split(np.arange(ends[-1]), ends[:-1])
    return gather(parts, np.hstack([place.reshape(rows, -1) for place in places]))


def take(source: Node, index: np.ndarray) -> Node:
    """`gather` of one node, which reads past moves wherever that leaves a move no harder."""
    node = gather([source], index)
    if node is source or source.op not in MOVES or not node.inputs:
        return node
    through = gather(source.inputs, picked(index_of(source), index_of(node)))
    return through if through in source.inputs or is_no_harder(through, [node, source]) else node


def is_no_harder(joined: Node, apart: Sequence[Node]) -> bool:
    """Whether a back end does one move as easily as the several that it stands for."""
    if joined.op != "gather":
        return True
    before = sum(len(blocks_of(node)) for node in apart if node.op in MOVES)
    return len(blocks_of(joined)) <= before and _is_interleaved(joined)


def index_of(move: Node) -> np.ndarray:
    return np.arange(move.size) + move.start if move.index is None else move.index


def picked(values: np.ndarray, index: np.ndarray, zero: float = ZERO) -> np.ndarray:
    """`values[..., index]`, with `zero` where the index names no element."""
    result = values.take(index, axis=-1)
    result[..., index == ZERO] = zero
    return result


def is_one_to_one(index: np.ndarray) -> bool:
    return bool(index.min() != ZERO and np.bincount(index).max() == 1)


def owners(inputs: Sequence[Node], index: np.ndarray) -> np.ndarray:
    """The number of the input that each element comes from, or `ZERO`."""
    return np.searchsorted(np.cumsum([0, *(node.size for node in inputs)]), index, "right") - 1


def by_input(
    inputs: Sequence[Node], index: np.ndarray
) -> Iterator[tuple[Node, np.ndarray, np.ndarray]]:
    """Each input that is read, where its elements go in the result, and which they are."""
    owner, start = owners(inputs, index), 0
    for number, source in enumerate(inputs):
        if len(targets := np.flatnonzero(owner == number)):
            yield source, targets, index[targets] - start
        start += source.size


def blocks_of(move: Node) -> list[tuple[Node, LoopNest]]:
    """The copies that make up a move, each with the input that it reads."""
    parts = by_input(move.inputs, index_of(move))
    return [(source, block) for source, *places in parts for block in blocks(*places)]


def runs(index: np.ndarray) -> list[np.ndarray]:
    """`index` cut wherever an element does not come right after the one before it."""
    return np.split(index, np.flatnonzero(np.diff(index) != 1) + 1)


def _is_interleaved(move: Node) -> bool:
    """Whether a move has one input, or else joins its inputs along one axis."""
    owner = owners(move.inputs, index_of(move))
    changes = int(np.count_nonzero(np.diff(owner[: period(owner)])))
    return len(move.inputs) == 1 or (changes < len(move.inputs) and ZERO not in owner)
