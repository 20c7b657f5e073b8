"""Numbers that a logger writes where it has no reading."""

import numpy as np

from pipelines.data.leaks.sample import RowSample, is_whole
from pipelines.data.options import DataError, DataOptions
from pipelines.data.plumbing.names import Codebook

_FEWEST_READINGS = 6  # Distinct ones. Fewer are states, which may be any distance apart.
_FAR = 5  # Times the range of the other values. Once will do for 999, or a lone negative.
_MOST_CODES = 3  # At one end of a column, as in -999, -998 and -997.
_MANY_READINGS = 20
# Where converters of 8 to 14 bits saturate. The ends of 16 bits are what failed reads give.
_FULL_SCALES = [2**bits - 1 for bits in range(8, 15)] + [-(2**bits) for bits in range(9, 14)]


def check_sentinels(sample: RowSample, options: DataOptions) -> None:
    """Stops at a few numbers, other than 0, that recur far from all of their column."""
    real = Codebook(options.real_values)
    if real.find("all") >= 0:
        return
    for column, values in (sample.labels | sample.inputs).items():
        found, counts = np.unique(values[~np.isnan(values)] + column.origin, return_counts=True)
        if column.categories is not None or len(found) <= _FEWEST_READINGS:
            continue
        for way in (1, -1):
            codes, readings = _codes_at_start(found[::way], counts[::way])
            if texts := [text for text in map(_spelt, codes) if real.find(text) < 0]:
                raise DataError(
                    f"Column {column.name!r} is {' or '.join(texts)} again and again, far from its "
                    f"other values (about {readings.min():g} to {readings.max():g}). If that means "
                    f"no reading, pass --missing_values="
                    f"{','.join([*options.missing_values, *texts])}. If it is a reading, keep it "
                    f"with --real_values={','.join([*real.values, *texts])}."
                )


def _codes_at_start(found: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The codes that a column's distinct values, sorted either way, start with, and the rest."""
    most = _MOST_CODES if len(found) > _MANY_READINGS else 1
    if found[0] in _FULL_SCALES and is_whole(found):
        return found[:0], found
    for size in range(most, 0, -1):
        readings, nearest = found[size:-most], found[size - 1]
        codes = found[:size][(counts[:size] > 1) & (found[:size] != 0)]
        negative = nearest < 0 <= readings.min()
        # Levels nearer to zero than the readings are a machine at rest, but for one whole number.
        outside = abs(nearest) > np.abs(readings).max() or (negative and is_whole(codes))
        plain = size == 1 and is_whole(codes)
        if not (plain or (outside and counts[:size].sum() >= 3 * size)):
            continue
        digits = _spelt(nearest).strip("-").replace(".", "")
        telling = negative or (set(digits) == {"9"} and len(digits) > 2)
        if abs(nearest - readings[0]) > (1 if telling else _FAR) * np.ptp(readings):
            return codes, readings
    return found[:0], found


def _spelt(value: float) -> str:
    """As the file has it, without the digits that float32 adds."""
    return f"{value:.0f}" if value.is_integer() else str(np.float32(value))
