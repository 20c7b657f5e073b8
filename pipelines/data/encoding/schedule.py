"""Tells the gaps of a calendar, such as nights and weekends, from rows that were lost."""

from collections import defaultdict

import numpy as np

from pipelines.data.examples import Grid

_DAY, _WEEK = 86_400, 604_800
_JUDGED_ROWS = 1_000_000


def learn_pauses(clocks: list[np.ndarray], period: float) -> tuple[float, ...]:
    """The lengths of gaps that begin at the same time of most days or weeks, in seconds."""
    heads = [times[: _JUDGED_ROWS // len(clocks)] for times in clocks]
    starts = np.concatenate([times[:-1] for times in heads])
    lengths = np.concatenate([np.diff(times) for times in heads])
    span, gaps, pauses = lengths.sum(), lengths > 1.6 * period, set[float]()
    # A short take at the same hour of each day is a recording of its own.
    if len(lengths) * period < span / 10:
        return ()
    slot = max(period, 60)
    for cycle, share in ((_DAY, 0.4), (_WEEK, 0.6)):
        alike = defaultdict(list)
        chosen = gaps & (lengths < cycle) & (lengths > slot)
        for start, length in zip(starts[chosen].tolist(), lengths[chosen].tolist(), strict=True):
            alike[round(start % cycle / slot), round(length / slot)].append(length)
        fewest = max(3, share * span / cycle)
        pauses |= {min(found) for found in alike.values() if len(found) >= fewest}
    return tuple(sorted(pauses))


def without_pauses(intervals: np.ndarray, grid: Grid) -> np.ndarray:
    """Each interval, with the longest pause that it holds counted as one period."""
    if not grid.pauses:
        return intervals
    held = np.searchsorted(grid.pauses, intervals + grid.period / 2, "right")
    return intervals - (np.array([grid.period, *grid.pauses]) - grid.period)[held]
