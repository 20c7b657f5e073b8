"""Finds columns that only count rows or time, whatever they are called.

Where classes were recorded in turn, such a column gives the label away in training and means
nothing on a device.
"""

import numpy as np

_SAMPLED_ROWS = 2_000
_SAMPLED_RECORDINGS = 50
_FEWEST_STEPS = 8
_UNIX_TIMES = 5e8  # 1985, in seconds.


def find_counters(recordings: list[np.ndarray]) -> list[int]:
    """The columns of `[rows, columns]` arrays that climb steadily in every one of them."""
    spread = recordings[:: len(recordings) // _SAMPLED_RECORDINGS + 1]
    # Every n-th row covers the whole recording, and evens out jitter and repeated stamps.
    samples = [values[:: len(values) // _SAMPLED_ROWS + 1].astype(float) for values in spread]
    if sum(len(values) - 1 for values in samples) < _FEWEST_STEPS:
        return []
    joined = np.concatenate(samples)
    varied = np.flatnonzero(np.fmax.reduce(joined) > np.fmin.reduce(joined))
    return [
        int(column) for column in varied if all(_climbs(values[:, column]) for values in samples)
    ]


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
