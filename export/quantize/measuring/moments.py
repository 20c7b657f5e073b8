"""What the values that matrices read are like, by which their weights are rounded."""

from collections.abc import Mapping

import numpy as np

from export.quantize.integer import Moments
from export.quantize.measuring.rollout import Rows, values_in_blocks
from export.schedule import Kinds
from kgate.graph import Node, StepGraph

WIDEST_COVARIANCE = 2048
_ROWS_A_VALUE = 4


def moments_of(
    graph: StepGraph, rows: Rows, needed: Mapping[Node, Kinds] | None
) -> dict[Node, Moments]:
    """Of each node that a linear reads, in the passes in which one does."""
    sources: dict[Node, Kinds] = {}
    for node in (node for node in graph.nodes if node.op == "linear"):
        for source in node.inputs:
            sources[source] = sources.get(source, frozenset()).union(needed[node] if needed else ())
    counts, sums = dict.fromkeys(sources, 0), {node: np.zeros(node.size) for node in sources}
    squares = {n: np.zeros((n.size, n.size)) for n in sources if n.size <= WIDEST_COVARIANCE}
    read = StepGraph(graph.inputs, tuple(sources))
    for values, due in values_in_blocks(read, rows, needed and sources):
        for node in sources:
            block = values[node][due(node)].astype(np.float64)
            counts[node] += len(block)
            sums[node] += block.sum(axis=0)
            if node in squares:
                squares[node] += block.T @ block
    return {node: from_sums(counts[node] or 1, sums[node], squares.get(node)) for node in sources}


def from_sums(count: int, sums: np.ndarray, squares: np.ndarray | None) -> Moments:
    mean = sums / count
    if squares is None:
        return Moments(mean, None)
    covariance = squares / count - np.outer(mean, mean)
    # Few rows leave most directions unseen. Rounding would push its errors there, where they cost
    # nothing on the calibration data and much on any other.
    doubt = max(_ROWS_A_VALUE * len(mean) / count - 1, 0)
    return Moments(mean, covariance + doubt * np.trace(covariance) / len(mean) * np.eye(len(mean)))
