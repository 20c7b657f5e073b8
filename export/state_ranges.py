"""How large a value each state can hold before it saturates.

Too narrow a range clips a state. Too wide a range is as bad: once a step's change is less than half
of the last bit, a slowly fading memory stops moving. On a stream that is never reset, a unit that
never forgets climbs into the thousands, long after its tanh has stopped caring, so the largest
value seen is only where the search starts.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from export.integer import UNIT_RANGE_OPS, UNIT_SCALE, power_of_two
from export.rollout import Streams, roll, values_at
from kgate.graph import StepGraph

# Rounding takes a value that tanh bounds a hair past 1, which should not cost a bit.
_HEADROOM = 1.998
# A state this narrow has bits enough, and is not worth a trial.
_NARROW = 4.0
# The error, as a share of the outputs' spread, that a state's rounding may cause.
_HARMLESS = 0.005


def ranged_states(
    graph: StepGraph, streams: Streams, visited: list[np.ndarray]
) -> tuple[list[float], list[np.ndarray]]:
    """Each state's range, and what becomes of `visited` when the states keep within them.

    The ranges are the widest that do no harm on the data as given, or else the least harmful.
    """
    widest = [
        1.0 if after.op in UNIT_RANGE_OPS else power_of_two(_HEADROOM * np.abs(values).max())
        for after, values in zip(graph.outputs[1:], visited[1:], strict=True)
    ]
    best, least = (widest, visited), np.inf
    if max(widest, default=0) <= _NARROW:
        return best
    exact = _outputs(graph, streams, visited)
    for limit in _limits(max(widest)):
        ranges = [min(size, limit) for size in widest]
        trial = _roll_in_integers(graph, streams, ranges)
        error = np.mean(np.square(_outputs(graph, streams, trial) - exact))
        if error < least:
            best, least = (ranges, trial), error
        if error <= _HARMLESS**2 * exact.var(axis=0).mean() or error > 4 * least:
            break
    return best


def _limits(widest: float) -> Iterator[float]:
    while widest >= _NARROW:
        yield widest
        widest /= 4 if widest > 128 else 2


def _roll_in_integers(
    graph: StepGraph, streams: Streams, ranges: Sequence[float]
) -> list[np.ndarray]:
    scales = [size * UNIT_SCALE for size in ranges]

    def store(states: list[np.ndarray]) -> list[np.ndarray]:
        pairs = zip(states, scales, strict=True)
        return [np.rint(state / scale).clip(-32768, 32767) * scale for state, scale in pairs]

    return roll(graph, streams, store)


def _outputs(graph: StepGraph, streams: Streams, visited: Sequence[np.ndarray]) -> np.ndarray:
    """y at a sample of the steps, `[steps, outputs]`."""
    inputs = [values[::5, streams.as_given] for values in visited]
    return np.concatenate([values[graph.outputs[0]] for values in values_at(graph, inputs)])
