"""What each op means, in NumPy: the reference for every back end."""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from kgate.graph.nodes import Node, StepGraph


def _linear(node: Node, *inputs: np.ndarray) -> np.ndarray:
    total = reduce(np.add, map(np.matmul, inputs, node.weights))
    return total if node.bias is None else total + node.bias


def _softmax(_: Node, x: np.ndarray) -> np.ndarray:
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


_MEANINGS: dict[str, Callable[..., np.ndarray]] = {
    "linear": _linear,
    "add": lambda _, a, b: a + b,
    "subtract": lambda _, a, b: a - b,
    "multiply": lambda _, a, b: a * b,
    "sigmoid": lambda _, x: 0.5 + 0.5 * np.tanh(0.5 * x),
    "tanh": lambda _, x: np.tanh(x),
    "clip": lambda node, x: np.clip(x, *node.bounds),
    "slice": lambda node, x: x[:, node.start : node.start + node.size],
    "concatenate": lambda _, *parts: np.concatenate(parts, axis=-1),
    "lookup": lambda node, index: node.weights[0][index[:, 0].astype(np.intp)],
    "softmax": _softmax,
}


def evaluate(
    graph: StepGraph,
    inputs: Sequence[np.ndarray],
    disturb: Callable[[Node, dict[Node, np.ndarray]], np.ndarray] | None = None,
) -> dict[Node, np.ndarray]:
    """The value `[batch, size]` of every node of a frozen graph, for one step.

    `disturb(node, values)` replaces each computed value before anything reads it.
    """
    values = dict(zip(graph.inputs, inputs, strict=True))
    for node in graph.nodes[len(inputs) :]:
        if node.op == "constant":
            values[node] = np.broadcast_to(np.asarray(node.value), (len(inputs[0]), node.size))
        else:
            values[node] = _MEANINGS[node.op](node, *(values[source] for source in node.inputs))
        if disturb:
            values[node] = disturb(node, values)
    return values
