"""The range of every node of a step graph, from the values that it takes on rows of inputs.

A node's *range* is the largest value it can hold, a power of two: `32768 * scale`.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from export.plumbing.errors import ExportError
from export.quantize.ids import id_ranges
from export.quantize.integer import UNIT_SCALE, power_of_two
from export.quantize.measuring.rollout import Rows, values_in_blocks
from export.quantize.updates import TIMING
from export.schedule import Kinds
from kgate.graph import OPS, Node, StepGraph

# The ops whose values are stored, and so rounded, as they are.
_STORED = ("constant", "lookup")


@dataclass(frozen=True)
class Needs:
    """With headroom: the largest size of each node, and of a linear's several terms in sum."""

    values: dict[Node, float]
    terms: dict[Node, float]

    @classmethod
    def of(
        cls,
        graph: StepGraph,
        groups: Sequence[tuple[Rows, float]],
        needed: Mapping[Node, Kinds] | None = None,
    ) -> "Needs":
        """Each group holds rows of the graph's inputs, and the headroom to leave above them.

        With a schedule, a node counts only in the kinds of pass in which it is `needed`.
        """
        linears = [node for node in graph.nodes if node.op == "linear"]
        needs = cls(dict.fromkeys(graph.nodes, 0.0), dict.fromkeys(linears, 0.0))
        for rows, headroom in groups:
            for values, due in values_in_blocks(graph, rows, needed):
                for node, size in needs.values.items():
                    peak = np.abs(values[node][due(node)]).max(initial=0)
                    needs.values[node] = max(size, headroom * float(peak))
                for node in (node for node in linears if len(node.inputs) > 1):
                    pairs = zip(node.inputs, node.weights, strict=True)
                    terms = np.abs(_bias(node)) + sum(np.abs(values[part] @ w) for part, w in pairs)
                    # Terms seldom all share a sign, which is worth half of the headroom.
                    size = math.sqrt(headroom) * float(terms[due(node)].max(initial=0))
                    needs.terms[node] = max(needs.terms[node], size)
        return needs


def node_ranges(
    graph: StepGraph, needs: Needs, state_ranges: Sequence[float]
) -> tuple[dict[Node, float], dict[Node, float]]:
    """The range of every node, and of every linear's partial sums."""
    ranges, partial_ranges = id_ranges(graph), {}
    if not any(node.op == "lookup" for node in graph.readers[graph.inputs[0]]):
        ranges[graph.inputs[0]] = 1.0
    for before, after, size in zip(graph.inputs[1:], graph.outputs[1:], state_ranges, strict=True):
        ranges[before] = ranges[after] = size
    for node in reversed(graph.nodes):  # What goes into a state is computed at its scale.
        if node.op in TIMING and node in ranges:
            for source in node.inputs[: 1 if node.op == "push" else None]:
                if not OPS[source.op].unit_range and source.op not in ("slice", *_STORED):
                    ranges.setdefault(source, ranges[node])
    for node in graph.nodes[len(graph.inputs) :]:
        if node in ranges:
            continue
        bound = _bound(node, ranges)
        if OPS[node.op].unit_range or OPS[node.op].keeps_scale(node) or node.op in _STORED:
            ranges[node] = power_of_two(bound)
            continue
        wanted = min(needs.values[node], bound, _useful(graph, node))
        # The runtimes' rescaling overflows or aborts if a result is far finer than its operands.
        finest = bound * 2**-12 if bound < math.inf and not OPS[node.op].any_scale else 0.0
        ranges[node] = power_of_two(max(wanted, finest))
    for node, size in needs.terms.items():
        partial_ranges[node] = max(ranges[node], power_of_two(size) if size else 0)
    return ranges, partial_ranges


def _useful(graph: StepGraph, node: Node) -> float:
    """The size past which a node's value makes no difference to anything that reads it."""
    sizes = [math.inf] if node in graph.outputs else []
    for reader in graph.readers[node]:
        shifts = [source.value for source in reader.inputs if source.op == "constant"]
        if reader.op == "add" and shifts:
            sizes.append(_useful(graph, reader) + np.abs(np.asarray(shifts)).max())
        else:
            sizes.append(OPS[reader.op].saturation)
    return max(sizes)


def _bound(node: Node, ranges: Mapping[Node, float]) -> float:
    """The largest value that a node can take, given the ranges of its inputs."""
    sizes = [ranges.get(source, math.inf) for source in node.inputs]  # A token id has none.
    low, high = OPS[node.op].bounds(node, *((-size, size) for size in sizes))
    if not low <= high:
        raise ExportError(f"the op {node.op} has no bounds for inputs as large as {sizes}")
    return max(-low, high) * (1 + 2 * UNIT_SCALE * (node.op in _STORED))


def _bias(linear: Node) -> np.ndarray:
    return np.zeros(linear.size) if linear.bias is None else linear.bias
