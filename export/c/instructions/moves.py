"""The instruction that moves elements along any axis, by a table of loops."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from export.c.instructions import rounding
from export.c.program import Instruction, Values, Vector

if TYPE_CHECKING:
    from kgate.graph import Node
    from kgate.graph.axes.blocks import LoopNest


@dataclass(frozen=True, eq=False)
class Move(Instruction):
    """Copies `blocks`, each from the vector beside it. What none of them fills is zero."""

    blocks: tuple[tuple[Vector, "LoopNest"], ...]

    @classmethod
    def of(cls, node: "Node", vectors: Mapping["Node", Vector]) -> "Move":
        """`vectors` hold the inputs of a gather, at one scale."""
        from kgate.graph.axes.moving import blocks_of

        inputs = tuple(vectors.values())
        blocks = tuple((vectors[source], block) for source, block in blocks_of(node))
        return cls(Vector(node.size, inputs[0].scale), inputs, blocks)

    @property
    def depth(self) -> int:
        """The most loops in a block."""
        return max(1, *(len(block.loops) for _, block in self.blocks))

    @property
    def has_zeros(self) -> bool:
        return sum(len(block.places()[0]) for _, block in self.blocks) < self.output.size

    def run(self, values: Values) -> np.ndarray:
        result = np.zeros(self.output.size, np.int64)
        for source, block in self.blocks:
            targets, sources = block.places()
            result[targets] = values[source][sources]
        return result


def repeated_constant(
    values: np.ndarray, scale: float, emit: Callable[[Instruction], Vector]
) -> Vector | None:
    """A long constant that is the same along its last axis, spread from a short table.

    This is None for any other. A sum repeats a table along the first axes by itself.
    """
    from kgate.graph.axes.blocks import blocks, unrepeated

    kept, index = unrepeated(values)
    if len(kept) == 1 or index[1]:
        return None
    short = emit(rounding.elementwise({(): kept.astype(float)}, scale))
    copies = tuple((short, block) for block in blocks(np.arange(len(index)), index))
    return emit(Move(Vector(len(index), short.scale), (short,), copies))
