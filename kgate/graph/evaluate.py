"""Running a step graph in NumPy: the reference for every back end."""

from collections.abc import Callable, Sequence

import numpy as np

from kgate.graph.nodes import Node, StepGraph
from kgate.graph.ops import OPS


def evaluate(
    graph: StepGraph,
    inputs: Sequence[np.ndarray],
    disturb: Callable[[Node, dict[Node, np.ndarray]], np.ndarray] | None = None,
) -> dict[Node, np.ndarray]:
    """The value `[batch, size]` of every node of a frozen graph, for one step.

    A graph with choices takes one more input: each row's kind of pass, `[batch, 1]`.
    `disturb(node, values)` replaces each computed value before anything reads it.
    """
    count = len(graph.inputs)
    values = dict(zip(graph.inputs, inputs[:count], strict=True))
    for node in graph.nodes[count:]:
        op, operands = OPS[node.op], [values[source] for source in node.inputs]
        value = op.value(node, *operands, *inputs[count:] if op.reads_clock else ())
        values[node] = value if node.inputs else np.broadcast_to(value, (len(inputs[0]), node.size))
        if disturb:
            values[node] = disturb(node, values)
    return values
