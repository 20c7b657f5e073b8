"""Numbers that a logger writes where it has no reading."""

import numpy as np

from pipelines.data.leaks.sample import RowSample
from pipelines.data.options import DataError, DataOptions
from pipelines.data.plumbing.names import Codebook

_FEWEST_READINGS = 6  # Distinct ones. Fewer are states, which may be any distance apart.
_FAR = 5  # Times the range of the other values. Once will do for 999, or a lone negative.


def check_sentinels(sample: RowSample, options: DataOptions) -> None:
    """Stops at one whole number, other than 0, that recurs far from all of its column."""
    real = Codebook(options.real_values)
    if real.find("all") >= 0:
        return
    for column, values in (sample.labels | sample.inputs).items():
        found, counts = np.unique(values[~np.isnan(values)] + column.origin, return_counts=True)
        if column.categories is not None or len(found) <= _FEWEST_READINGS:
            continue
        low, high = found[1], found[-2]
        for end, gap in ((0, low - found[0]), (-1, found[-1] - high)):
            value = f"{found[end]:.0f}"
            odd = counts[end] > 1 and found[end] and found[end].is_integer()
            telling = found[end] < 0 <= low or (set(value.lstrip("-")) == {"9"} and len(value) > 2)
            if odd and gap > (1 if telling else _FAR) * (high - low) and real.find(value) < 0:
                raise DataError(
                    f"Column {column.name!r} is {value} again and again, far from its other values "
                    f"(about {low:g} to {high:g}). If that means no reading, pass "
                    f"--missing_values={','.join([*options.missing_values, value])}. If it is a "
                    f"reading, keep it with --real_values={','.join([*real.values, value])}."
                )
