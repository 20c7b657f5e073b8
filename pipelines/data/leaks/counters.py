"""Finds columns that only count rows or time, whatever they are called.

Where classes were recorded in turn, such a column gives the label away in training and means
nothing on a device.
"""

from enum import Enum, auto

import numpy as np

_SAMPLED_ROWS = 2_000
_SAMPLED_RECORDINGS = 50
_FEWEST_STEPS = 8
_UNIX_TIMES = 5e8  # 1985, in seconds.


class Climb(Enum):
    """What a column that climbs steadily is, unless it is a measurement."""

    COUNTER = auto()
    EITHER = auto()


def find_climbs(recordings: list[np.ndarray], timed: bool) -> dict[int, Climb]:
    """The columns of `[rows, columns]` arrays that may be counters. `timed`: a clock is known."""
    spread = recordings[:: len(recordings) // _SAMPLED_RECORDINGS + 1]
    # Every n-th row covers the whole recording, and evens out jitter and repeated stamps.
    samples = [values[:: len(values) // _SAMPLED_ROWS + 1].astype(float) for values in spread]
    if sum(len(values) - 1 for values in samples) < _FEWEST_STEPS:
        return {}
    joined = np.concatenate(samples)
    varied = np.flatnonzero(np.fmax.reduce(joined) > np.fmin.reduce(joined))
    steady = (int(c) for c in varied if all(_climbs(values[:, c]) for values in samples))
    found = {c: _judge([values[:_SAMPLED_ROWS, c] for values in spread], timed) for c in steady}
    return {column: climb for column, climb in found.items() if climb}


def _judge(heads: list[np.ndarray], timed: bool) -> Climb | None:
    """A counter takes exact steps. Uneven ones are a clock's jitter, or a reading's noise."""
    values, steps = np.concatenate(heads), np.concatenate([np.diff(head) for head in heads])
    if not (steps := steps[steps > 0]).size or np.nanmin(values) > _UNIX_TIMES:
        return Climb.COUNTER
    usual, rounding = np.median(steps), 2 * np.spacing(np.nanmax(np.abs(values)))
    if np.mean(np.abs(steps - usual) <= rounding) >= 0.9:
        return Climb.COUNTER
    if timed:
        return None
    # A clock starts at zero or counts whole ticks, and does so in every recording.
    signs = int(all(abs(head[0]) <= 2 * usual for head in heads if len(head)))
    signs += not (values % 1 > 0).any()
    if not signs:
        return None
    return Climb.COUNTER if signs + (len(heads) > 2) > 1 else Climb.EITHER


def _climbs(values: np.ndarray) -> bool:
    values = values[~np.isnan(values)]
    steps = np.diff(values)
    if not len(steps):
        return True
    if values.min() > _UNIX_TIMES:  # In float32, these move in jumps of minutes.
        return bool((steps >= 0).all())
    usual = np.median(steps)
    steady = np.mean(np.abs(steps - usual) <= 0.35 * usual) >= 0.9
    # A clock may pause or restart now and then; an angle that keeps wrapping is a measurement.
    return bool(usual > 0 and steady and np.mean(steps < 0) <= 0.01)
