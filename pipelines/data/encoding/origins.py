"""Numbers too large for float32 to hold their steps are counted from an origin near them."""

import numpy as np

_SAMPLED_ROWS = 2_000
_EXACT = 2**24  # Float32 holds every whole number up to here.


def origin_of(values: np.ndarray) -> float:
    """For a column's first `[rows]`: 0, or the whole number to take off before float32."""
    values = values[:_SAMPLED_ROWS].astype(float)
    values = values[np.isfinite(values)]
    if not len(values) or np.ptp(values) > np.abs(values).min() / 2:
        return 0.0
    spacing, steps = np.abs(values).max() / _EXACT, np.diff(values)
    step = np.median(np.abs(steps[steps != 0])) if steps.any() else 0
    if (values % 1).any():
        coarse = 0 < step < 4 * spacing
    else:  # A counter that is halfway to the limit may pass it later in the file.
        coarse = spacing > (0.5 if (steps >= 0).all() else 1) and step < 1_000 * spacing
    return float(np.round(values[0])) if coarse else 0.0
