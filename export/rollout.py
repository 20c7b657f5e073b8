"""Running a step graph over long streams, to see what values its states really take."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from kgate.graph import Node, StepGraph, evaluate

_STEPS = 2000
_LANES = 12


@dataclass(frozen=True)
class Streams:
    """Inputs `[time, lanes, features]`, and `[time, lanes]` flags that reset a lane's state.

    `as_given` flags the lanes whose states run no longer than the data's own sequences.
    """

    xs: np.ndarray
    resets: np.ndarray
    as_given: np.ndarray


def long_streams(sequences: Sequence[np.ndarray]) -> Streams:
    """Lanes of randomly drawn sequences back to back, half of which never reset.

    An LSTM's cell state goes on growing past the end of a clip, so single clips understate it.
    """
    random = np.random.default_rng(0)
    lengths = np.array([len(xs) for xs in sequences])
    drawn = iter(random.choice(len(sequences), _LANES * _STEPS, p=lengths / lengths.sum()))
    xs = np.empty((_STEPS, _LANES, sequences[0][0].size), sequences[0].dtype)
    resets = np.zeros((_STEPS, _LANES), bool)
    for lane in range(_LANES):
        t, never_reset = 0, lane % 2
        while t < _STEPS:
            # Short pieces of long recordings let the lanes visit more of them.
            whole, longest = sequences[next(drawn)], _STEPS if never_reset else _STEPS // 4
            start = random.integers(max(len(whole) - longest, 0) + 1)
            piece = whole[start : start + min(longest, _STEPS - t)]
            xs[t : t + len(piece), lane] = piece.reshape(len(piece), -1)
            resets[t, lane] = not never_reset
            t += len(piece)
    return Streams(xs, resets, resets.any(axis=0) | (lengths.max() > _STEPS // 4))


def roll(
    graph: StepGraph,
    streams: Streams,
    store: Callable[[list[np.ndarray]], list[np.ndarray]] = list,
) -> list[np.ndarray]:
    """Each of the graph's inputs at half of the steps, `[time, lanes, size]`.

    The states pass through `store` between steps.
    """
    recurrence = StepGraph(graph.inputs, graph.outputs[1:])
    states = [np.zeros((streams.xs.shape[1], node.size), np.float32) for node in graph.inputs[1:]]
    kept = []
    for t, (x, reset) in enumerate(zip(streams.xs, streams.resets, strict=True)):
        if reset.any():
            states = [np.where(reset[:, None], np.float32(0), state) for state in states]
        if t % 4 in (0, 3):  # Half the work for what follows, at both odd and even steps.
            kept.append([x, *states])
        values = evaluate(recurrence, [x, *states])
        states = store([values[node] for node in recurrence.outputs])
    return [np.stack(column) for column in zip(*kept, strict=True)]


def values_at(graph: StepGraph, inputs: Sequence[np.ndarray]) -> Iterator[dict[Node, np.ndarray]]:
    """Every node's values at `inputs`, each `[..., size]`, a few hundred rows at a time."""
    rows = [values.reshape(-1, values.shape[-1]) for values in inputs]
    for start in range(0, len(rows[0]), 512):
        yield evaluate(graph, [values[start : start + 512] for values in rows])
