"""How large a value each state can hold before it saturates.

Too narrow a range clips a state. Too wide a range is as bad: once a step's change is less than half
of the last bit, a slowly fading memory stops moving. On a stream that is never reset, a unit that
never forgets climbs into the thousands, long after its tanh has stopped caring, so the largest
value seen is only where the search starts.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import compress

import numpy as np

from export.quantize.integer import UNIT_SCALE, power_of_two
from export.quantize.measuring.rollout import Rows
from export.quantize.updates import choices, is_counter, lines
from kgate.graph import OPS, StepGraph

# Rounding takes a value that tanh bounds a hair past 1, which should not cost a bit.
_HEADROOM = 1.998
# A state this narrow has bits enough, and is not worth a trial.
_NARROW = 4.0
# The error, as a share of the outputs' own scales, that a state's rounding may cause.
_HARMLESS = 0.005


def widest_ranges(
    recurrence: StepGraph, peaks: Sequence[float], headroom: float, room: float = _HEADROOM
) -> list[float]:
    """The ranges that hold each state's peak, with `room` to spare.

    A line holds copies of some value, so it has that value's range, or the `headroom` of one.
    """
    (x, *states), pushes = recurrence.inputs, lines(recurrence)
    ranges = {x: 1.0}
    for state, after, peak in zip(states, recurrence.outputs, peaks, strict=True):
        values = pushes[state].inputs[1:] if state in pushes else set(choices(after)) - {state}
        if state in pushes and pushes[state].inputs[1] in ranges:
            ranges[state] = ranges[pushes[state].inputs[1]]
        elif is_counter(state, after):
            ranges[state] = 1 / UNIT_SCALE
        elif all(OPS[value.op].unit_range for value in values):
            ranges[state] = 1.0
        else:
            ranges[state] = power_of_two(peak * (headroom if state in pushes else room))
    return [ranges[state] for state in states]


def harmless_ranges(
    recurrence: StepGraph, widest: Sequence[float], harm: Callable[[Callable[[Rows], Rows]], float]
) -> list[float]:
    """The widest ranges that do no harm, or else the least harmful.

    `harm(store)` is the outputs' error if the states pass through `store` between steps.
    """
    best, least = list(widest), np.inf
    pairs, pushes = zip(recurrence.inputs[1:], recurrence.outputs, strict=True), lines(recurrence)
    free = [state not in pushes and not is_counter(state, after) for state, after in pairs]
    if (largest := max(compress(widest, free), default=0)) <= _NARROW:
        return best
    for limit in _limits(largest):
        ranges = [min(size, limit) if can else size for size, can in zip(widest, free, strict=True)]
        error = harm(partial(_in_integers, ranges))
        if error < least:
            best, least = ranges, error
        if error <= _HARMLESS or error > 2 * least:
            break
    return best


def _limits(widest: float) -> Iterator[float]:
    while widest >= _NARROW:
        yield widest
        widest /= 4 if widest > 128 else 2


def _in_integers(ranges: Sequence[float], states: Rows) -> Rows:
    pairs = zip(states, (size * UNIT_SCALE for size in ranges), strict=True)
    return [np.rint(state / scale).clip(-32768, 32767) * scale for state, scale in pairs]
