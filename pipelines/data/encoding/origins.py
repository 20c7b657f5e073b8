"""Numbers too large for float32 to hold their steps are counted from an origin near them."""

from collections.abc import Iterable

import numpy as np

_SAMPLED_ROWS, _BLOCK = 2_000, 2**16
_EXACT = 2**24  # Float32 holds every whole number up to here.


def origin_of(*parts: np.ndarray, rows: int = _SAMPLED_ROWS) -> float:
    """For a column, in parts of `[rows]`: 0, or the whole number to take off before float32.

    The first `rows` of each decide, unless they are empty or at rest, and so show no steps.
    """
    first = np.concatenate([part[:rows] for part in parts])[:_SAMPLED_ROWS].astype(float)
    first = first[np.isfinite(first)]
    moves = np.count_nonzero(np.diff(first)) > 1
    return _origin(first) or (0.0 if moves else _origin(_first_changes(parts)))


def _first_changes(parts: Iterable[np.ndarray]) -> np.ndarray:
    found = np.empty(0)
    for part in parts:
        for start in range(0, len(part), _BLOCK):
            block = part[start : start + _BLOCK]
            found = np.append(found, block[np.isfinite(block)])
            found = found[np.diff(found, prepend=np.nan) != 0]
            if len(found) >= _SAMPLED_ROWS:
                return found[:_SAMPLED_ROWS]
    return found


def _origin(values: np.ndarray) -> float:
    if not len(values) or np.ptp(values) > np.abs(values).min() / 2:
        return 0.0
    spacing, steps = np.abs(values).max() / _EXACT, np.diff(values)
    step = np.median(np.abs(steps[steps != 0])) if steps.any() else 0
    if (values % 1).any():
        coarse = 0 < step < 4 * spacing
    else:  # A counter that is halfway to the limit may pass it later in the file.
        coarse = spacing > (0.5 if (steps >= 0).all() else 1) and step < 1_000 * spacing
    return float(np.round(values[0])) if coarse else 0.0
