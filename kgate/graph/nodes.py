"""The step graph: what one time step computes, as a small dataflow graph."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from kgate.graph.curves import ScalarCurve

if TYPE_CHECKING:
    from kgate.graph.axes.windows import Window

# A NumPy array in a frozen graph. While training, a symbolic tensor where it depends on a variable.
Weight = Any


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """One value of shape `[batch, size]`, row by row if it has more axes. Compared by identity.

    `op` is a key of `kgate.graph.OPS`, whose member says what the other fields mean to it.
    """

    op: str
    size: int
    inputs: tuple["Node", ...] = ()
    weights: tuple[Weight, ...] = ()
    bias: Weight | None = None
    value: Weight | None = None
    start: int = 0
    index: np.ndarray | None = None
    rows: int = 1  # How many rows an op along the last axis takes the value as.
    window: "Window | None" = None
    shape: tuple[int, ...] = ()
    bounds: tuple[float, float] = (0.0, 0.0)
    # Whether a clip passes the gradient exactly on a bound: `maximum` does, `relu` does not.
    closed: bool = False
    curve: ScalarCurve | None = None
    epsilon: float = 0.0
    when: frozenset[int] = frozenset()  # The kinds of pass in which a choice takes its first input.
    position: int = 0  # Orders nodes as the traced code computed them.
    layer: str = ""  # The outermost name scope that it was computed in, for messages.

    def __repr__(self) -> str:
        return f"{self.op}[{self.size}]"

    def map_weights(self, change: Callable[[Weight], Weight]) -> "Node":
        """This node with `change` applied to its weights, bias and value."""
        return replace(
            self,
            weights=tuple(map(change, self.weights)),
            bias=None if self.bias is None else change(self.bias),
            value=None if self.value is None else change(self.value),
        )


def constant(value: float | np.ndarray, size: int) -> Node:
    return Node("constant", size, value=np.full(size, value, np.float32))


def apply(op: str, *inputs: Node) -> Node:
    """A node of the size of its inputs."""
    return Node(op, inputs[0].size, inputs)


def mapped(curve: ScalarCurve, node: Node) -> Node:
    return Node("function", node.size, (node,), curve=curve)


def scaled(node: Node, factor: float) -> Node:
    return apply("multiply", node, constant(factor, node.size))


@dataclass(frozen=True, eq=False)
class StepGraph:
    """Input 0 is `x` and output 0 is `y`; those from 1 on are the states and their next values."""

    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """The inputs, then every node that an output needs, each after its own inputs."""
        ordered = dict.fromkeys(self.inputs)
        pending = list(reversed(self.outputs))
        while pending:
            missing = [node for node in pending[-1].inputs if node not in ordered]
            if missing:
                pending.extend(reversed(missing))
            else:
                ordered[pending.pop()] = None
        return tuple(ordered)

    @cached_property
    def readers(self) -> dict[Node, list[Node]]:
        """The nodes that read each node, once for each time they do."""
        readers: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        for node in self.nodes:
            for source in node.inputs:
                readers[source].append(node)
        return readers

    @cached_property
    def parameters(self) -> tuple[Weight, ...]:
        """Every distinct weight, bias and constant value, in the order of the nodes."""
        found = [p for node in self.nodes for p in (*node.weights, node.bias, node.value)]
        return tuple({id(p): p for p in found if p is not None}.values())
