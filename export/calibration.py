"""Choosing the int16 scale of every value of a step graph from data.

A node's *range* is the largest value it can hold, a power of two: `32768 * scale`.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from export.errors import ExportError
from export.folding import fold
from export.integer import UNIT_SCALE, IntegerGraph, Moments
from export.rollout import Streams, long_streams, roll, values_at
from export.sequences import channel_means
from kgate.graph import Node, StepGraph

# How far past the largest value seen a node goes before it saturates, at least.
_HEADROOM = 4.0
# A state's rounding errors add up over time, so it trades headroom for one more bit.
_STATE_HEADROOM = 2.0
# Past these inputs the int16 results no longer change.
_SATURATED = {"sigmoid": 16.0, "tanh": 8.0}
_UNIT_RANGE_OPS = ("sigmoid", "tanh", "softmax")


@dataclass(frozen=True)
class _Observed:
    """The largest size of each node, and that of the terms of each linear that has several."""

    peaks: dict[Node, float]
    term_peaks: dict[Node, float]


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
        streams.xs[-len(extremes) - 2 : -2, 0] = extremes[: len(streams.xs) - 2]
        streams = replace(streams, xs=(streams.xs - offset) / scale)
    folded = fold(graph, offset, scale)
    with np.errstate(all="ignore"):
        visited = roll(folded.graph, streams)
        observed = _observe(folded.graph, visited)
    if not all(peak < 1e12 for peak in observed.peaks.values()):
        raise ExportError("its state grows without bound on a long stream, which no integer holds")
    limit = _state_limit(folded.graph, streams, visited, observed)
    ranges, partial_ranges = _ranges(folded.graph, observed, limit)
    # Rounding is tuned to the data as given. States that have run away would distort it.
    as_given = [values[:, streams.resets.any(axis=0)] for values in visited]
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

    # An int8 matrix has one scale, so a channel with small weights would lose them. Giving it a
    # wider range makes its weights larger, at the cost of input bits, of which there are plenty.
    trial = fold(graph, offset, np.ones_like(offset)).graph
    x, reach = trial.inputs[0], np.zeros_like(offset)
    for reader in trial.readers[x]:
        if reader.op == "linear":
            reach = np.maximum(reach, np.abs(reader.weights[reader.inputs.index(x)]).max(axis=1))
    even = np.divide((span * reach).max() or 1.0, reach, out=np.ones_like(span), where=reach > 0)
    widest = 8 if all(reader.op == "linear" for reader in trial.readers[x]) else 1
    return offset, np.where(span > 0, np.clip(even, span, widest * span), even), extremes


def _observe(graph: StepGraph, visited: Sequence[np.ndarray]) -> _Observed:
    sums = [node for node in graph.nodes if node.op == "linear" and len(node.inputs) > 1]
    peaks, term_peaks = dict.fromkeys(graph.nodes, 0.0), dict.fromkeys(sums, 0.0)
    for values in values_at(graph, visited):
        for node in graph.nodes:
            peaks[node] = float(np.maximum(peaks[node], np.abs(values[node]).max()))
        for node in sums:
            pairs = zip(node.inputs, node.weights, strict=True)
            terms = np.abs(_bias(node)) + sum(np.abs(values[part] @ w) for part, w in pairs)
            term_peaks[node] = max(term_peaks[node], float(terms.max()))
    return _Observed(peaks, term_peaks)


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


def _state_range(graph: StepGraph, observed: _Observed, index: int) -> float:
    before, after = graph.inputs[index], graph.outputs[index]
    if after.op in _UNIT_RANGE_OPS:
        return 1.0
    # Rounding takes a value that tanh bounds a hair past 1, which should not cost a bit.
    peak = 0.999 * max(observed.peaks[before], observed.peaks[after])
    return _power_of_two(_STATE_HEADROOM * peak)


def _state_limit(
    graph: StepGraph, streams: Streams, visited: Sequence[np.ndarray], observed: _Observed
) -> float:
    """The range at which to saturate the states: whichever changes the outputs least.

    A unit that never forgets climbs into the thousands, long after its tanh has stopped caring.
    Making room for it would leave too few bits for the other units of the same state.
    """
    ranges = [_state_range(graph, observed, i) for i in range(1, len(graph.inputs))]
    widest = max(ranges, default=0.0)
    limits = [limit for limit in (widest, widest / 4, 256.0, 64.0) if 64 <= limit <= widest]
    limits = sorted(set(limits), reverse=True)
    if len(limits) < 2:
        return widest
    lanes = streams.xs.shape[1]
    by_lane = np.repeat(limits, lanes)[:, None].astype(np.float32)
    units = [np.minimum(by_lane, size) * np.float32(UNIT_SCALE) for size in ranges]

    def store(states: list[np.ndarray]) -> list[np.ndarray]:
        pairs = zip(states, units, strict=True)
        return [np.rint(state / unit).clip(-32768, 32767) * unit for state, unit in pairs]

    copies = len(limits)
    tiled = Streams(np.tile(streams.xs, (1, copies, 1)), np.tile(streams.resets, (1, copies)))
    trials = roll(graph, tiled, store)

    def error(copy: int) -> float:
        own = [values[::4, copy * lanes : (copy + 1) * lanes] for values in trials]
        exact = [values[::4] for values in visited]
        pairs = zip(values_at(graph, own), values_at(graph, exact), strict=True)
        return sum(
            float(np.square(a[graph.outputs[0]] - b[graph.outputs[0]]).sum()) for a, b in pairs
        )

    return limits[min(range(copies), key=error)]


def _ranges(
    graph: StepGraph, observed: _Observed, state_limit: float
) -> tuple[dict[Node, float], dict[Node, float]]:
    """The range of every node, and of every linear's partial sums."""
    ranges, partial_ranges = {}, {}
    if not any(node.op == "lookup" for node in graph.nodes):
        ranges[graph.inputs[0]] = 1.0
    for i in range(1, len(graph.inputs)):
        size = min(_state_range(graph, observed, i), state_limit)
        ranges[graph.inputs[i]] = ranges[graph.outputs[i]] = size
    for node in graph.nodes[len(graph.inputs) :]:
        if node in ranges:
            continue
        bound = _bound(node, ranges)
        if node.op in (*_UNIT_RANGE_OPS, "slice", "constant", "lookup"):
            ranges[node] = _power_of_two(bound)
            continue
        useful = [_SATURATED.get(reader.op, math.inf) for reader in graph.readers[node]]
        useful += [math.inf] * (node in graph.outputs)
        wanted = min(_HEADROOM * observed.peaks[node], bound, max(useful))
        # The runtimes' rescaling overflows or aborts if a result is far finer than its operands.
        ranges[node] = _power_of_two(max(wanted, bound * 2**-12))
    for node, peak in observed.term_peaks.items():
        partial_ranges[node] = max(ranges[node], _power_of_two(_STATE_HEADROOM * peak))
    return ranges, partial_ranges


def _bound(node: Node, ranges: Mapping[Node, float]) -> float:
    """The largest value that a node can take, given the ranges of its inputs."""
    if node.op in _UNIT_RANGE_OPS:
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


def _power_of_two(value: float) -> float:
    """The next power of two; 1 for a node that was never anything but zero."""
    return 2.0 ** math.ceil(math.log2(value)) if value > 0 else 1.0
