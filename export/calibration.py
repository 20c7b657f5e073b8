"""Choosing the int16 scale of every value of a step graph from data.

A node's *range* is the largest value it can hold, a power of two: `32768 * scale`.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from export.errors import ExportError
from export.folding import fold
from export.integer import UNIT_RANGE_OPS, UNIT_SCALE, IntegerGraph, Moments, power_of_two
from export.rollout import long_streams, roll, values_at
from export.sequences import channel_means
from export.state_ranges import ranged_states
from kgate.graph import Node, StepGraph

# How far past the largest value seen a node goes before it saturates, at least.
_HEADROOM = 4.0
# Past these inputs the int16 results no longer change.
_SATURATED = {"sigmoid": 11.0, "tanh": 6.0}


@dataclass(frozen=True)
class _Needs:
    """With headroom: the largest size of each node, and of a linear's several terms in sum."""

    values: dict[Node, float]
    terms: dict[Node, float]


def calibrate(graph: StepGraph, sequences: Sequence[np.ndarray]) -> IntegerGraph:
    """Lowers a frozen step graph to integers, given `[time, features]` sequences or `[time]` ids.

    Raises:
        UnsupportedOp: if token ids are used for anything but a look-up.
    """
    streams = long_streams(sequences)
    offset = scale = np.empty(0, np.float32)
    if streams.xs.dtype.kind == "f":
        offset, scale, extremes = _input_units(graph, sequences)
        # A random draw would miss the rare spikes of a large data set.
        kept = streams.xs[::-4, 1]
        kept[: len(extremes)] = extremes[: len(kept)]
        streams = replace(streams, xs=(streams.xs - offset) / scale)
    folded = fold(graph, offset, scale)
    with np.errstate(all="ignore"):
        visited = roll(folded.graph, streams)
    if not all(np.abs(values).max() < 1e12 for values in visited):
        raise ExportError("its state grows without bound on a long stream, which no integer holds")
    state_ranges, visited = ranged_states(folded.graph, streams, visited)
    needs = _needs(folded.graph, visited, streams.as_given)
    ranges, partial_ranges = _ranges(folded.graph, needs, state_ranges)
    # Rounding is tuned to the data as given. States that have run away would distort it.
    as_given = [values[:, streams.as_given] for values in visited]
    return IntegerGraph(
        folded.graph,
        {node: size * UNIT_SCALE for node, size in ranges.items()},
        {node: size * UNIT_SCALE for node, size in partial_ranges.items()},
        _moments(folded.graph, as_given),
        offset,
        scale,
        folded.output_offset.astype(np.float32),
        folded.output_scale.astype(np.float32),
    )


def _input_units(
    graph: StepGraph, sequences: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each channel's offset and scale, and the steps at which some channel is most extreme."""
    flat = [xs.reshape(len(xs), -1) for xs in sequences]
    offset = channel_means(flat)
    extremes = np.broadcast_to(offset, (len(offset), len(offset))).copy()
    span = np.zeros_like(offset)
    for xs in flat:
        distance = np.abs(xs - offset)
        further = np.flatnonzero(distance.max(axis=0) > span)
        steps = distance[:, further].argmax(axis=0)
        extremes[further], span[further] = xs[steps], distance[steps, further]
    span *= _HEADROOM

    # An int8 matrix has one scale, so a channel with small weights would lose them. A wider range
    # makes its weights larger, as far as no matrix's largest grows, and there are bits to spare.
    trial = fold(graph, offset, np.ones_like(offset)).graph
    x, even = trial.inputs[0], np.full_like(span, np.inf)
    linears = [reader for reader in trial.readers[x] if reader.op == "linear"]
    for linear in linears:
        reach = np.abs(linear.weights[linear.inputs.index(x)]).max(axis=1)
        with np.errstate(divide="ignore"):
            even = np.minimum(even, ((span * reach).max() or 1.0) / reach)
    widest = 8 * span if len(linears) == len(trial.readers[x]) else span
    scale = np.where(span > 0, np.clip(even, span, widest), np.nan_to_num(even, posinf=1))
    return offset, scale, extremes


def _needs(graph: StepGraph, visited: Sequence[np.ndarray], as_given: np.ndarray) -> _Needs:
    sums = [node for node in graph.nodes if node.op == "linear" and len(node.inputs) > 1]
    needs = _Needs(dict.fromkeys(graph.nodes, 0.0), dict.fromkeys(sums, 0.0))
    # Streams far longer than the data's own are headroom already.
    for lanes, headroom in ((as_given, _HEADROOM), (~as_given, 1.0)):
        for values in values_at(graph, [inputs[:, lanes] for inputs in visited]):
            for node, size in needs.values.items():
                needs.values[node] = max(size, headroom * float(np.abs(values[node]).max()))
            for node, size in needs.terms.items():
                pairs = zip(node.inputs, node.weights, strict=True)
                terms = np.abs(_bias(node)) + sum(np.abs(values[part] @ w) for part, w in pairs)
                # Terms seldom all share a sign, which is worth half of the headroom.
                needs.terms[node] = max(size, math.sqrt(headroom) * float(terms.max()))
    return needs


def _bias(linear: Node) -> np.ndarray:
    return np.zeros(linear.size) if linear.bias is None else linear.bias


def _moments(graph: StepGraph, visited: Sequence[np.ndarray]) -> dict[Node, Moments]:
    """Of each node that a linear reads."""
    sources = {source: None for n in graph.nodes if n.op == "linear" for source in n.inputs}
    sums = {node: np.zeros(node.size) for node in sources}
    squares = {node: np.zeros((node.size, node.size)) for node in sources}
    for values in values_at(StepGraph(graph.inputs, tuple(sources)), visited):
        for node in sources:
            rows = values[node].astype(np.float64)
            sums[node] += rows.sum(axis=0)
            squares[node] += rows.T @ rows
    count = math.prod(visited[0].shape[:2])
    means = {node: total / count for node, total in sums.items()}
    return {
        n: Moments(mean, squares[n] / count - np.outer(mean, mean)) for n, mean in means.items()
    }


def _ranges(
    graph: StepGraph, needs: _Needs, state_ranges: Sequence[float]
) -> tuple[dict[Node, float], dict[Node, float]]:
    """The range of every node, and of every linear's partial sums."""
    ranges, partial_ranges = {}, {}
    if not any(node.op == "lookup" for node in graph.nodes):
        ranges[graph.inputs[0]] = 1.0
    for before, after, size in zip(graph.inputs[1:], graph.outputs[1:], state_ranges, strict=True):
        ranges[before] = ranges[after] = size
    for node in graph.nodes[len(graph.inputs) :]:
        if node in ranges:
            continue
        bound = _bound(node, ranges)
        if node.op in (*UNIT_RANGE_OPS, "slice", "constant", "lookup"):
            ranges[node] = power_of_two(bound)
            continue
        wanted = min(needs.values[node], bound, _useful(graph, node))
        # The runtimes' rescaling overflows or aborts if a result is far finer than its operands.
        ranges[node] = power_of_two(max(wanted, bound * 2**-12))
    for node, size in needs.terms.items():
        partial_ranges[node] = max(ranges[node], power_of_two(size))
    return ranges, partial_ranges


def _useful(graph: StepGraph, node: Node) -> float:
    """The size past which a node's value makes no difference to anything that reads it."""
    sizes = [math.inf] if node in graph.outputs else []
    for reader in graph.readers[node]:
        shifts = [source.value for source in reader.inputs if source.op == "constant"]
        if reader.op == "add" and shifts:
            sizes.append(_useful(graph, reader) + np.abs(np.asarray(shifts)).max())
        else:
            sizes.append(_SATURATED.get(reader.op, math.inf))
    return max(sizes)


def _bound(node: Node, ranges: Mapping[Node, float]) -> float:
    """The largest value that a node can take, given the ranges of its inputs."""
    if node.op in UNIT_RANGE_OPS:
        return 1.0
    if node.op in ("constant", "lookup"):
        values = node.weights[0] if node.weights else node.value
        return float(np.abs(np.asarray(values)).max()) * (1 + 2 * UNIT_SCALE)
    inputs = [ranges[source] for source in node.inputs]
    if node.op == "linear":
        pairs = zip(inputs, node.weights, strict=True)
        return float(np.max(np.abs(_bias(node)) + sum(r * np.abs(w).sum(axis=0) for r, w in pairs)))
    if node.op == "clip":
        return float(np.abs(np.clip([-inputs[0], inputs[0]], *node.bounds)).max())
    if node.op == "multiply":
        return math.prod(inputs)
    return sum(inputs) if node.op in ("add", "subtract") else max(inputs)
