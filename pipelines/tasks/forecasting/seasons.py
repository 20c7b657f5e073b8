"""The seasons that a series may have, from its time column and from its own repeats."""

import numpy as np

from pipelines.tasks.forecasting.series import Series

_DAY = 86_400
_CALENDAR = (3_600, _DAY, 7 * _DAY, 365.25 * _DAY)
# A device keeps a value for each step of the season and each column.
_LONGEST, _MOST_KEPT = 512, 8_192
_LEAST_CORRELATION, _STANDARD_ERRORS = 0.1, 4


def candidates(series: Series) -> list[int]:
    """In steps, the shortest first. The longest piece holds each at least twice."""
    longest = max(len(x) for x, _ in series.pieces)
    most = min(_LONGEST, _MOST_KEPT // len(series.latest), longest // 2)
    found = set(_repeats(series, most))
    if (grid := series.encoding.grid) and grid.dated:
        step = grid.period * series.encoding.options.samples_per_step
        by_calendar = {round(seconds / step) for seconds in _CALENDAR}
        # The calendar knows better than a peak that is nearly the same.
        found = by_calendar | {n for n in found if all(abs(n - m) > m / 20 for m in by_calendar)}
    return sorted(steps for steps in found if 2 <= steps <= most)


def _repeats(series: Series, most: int) -> list[int]:
    """The first of the highest peaks in the autocorrelation of the changes, and of the values.

    Changes show a short season under a wandering level, and values a long one under noise.
    """
    found, values_seen = [], sum(len(x) for x, _ in series.pieces)
    least = max(_LEAST_CORRELATION, _STANDARD_ERRORS / values_seen**0.5)
    for order in (1, 0):
        sums = np.zeros((most + 2, len(series.latest)))
        for x, _ in series.pieces:
            if len(x) > 3:
                values = np.diff(x[:, series.latest], order, axis=0)
                time = np.linspace(-1, 1, len(values))[:, None]
                values = values - values.mean(axis=0) - time * (time.T @ values) / (time.T @ time)
                power = np.square(np.abs(np.fft.rfft(values, len(values) + most + 2, axis=0)))
                sums += np.fft.irfft(power, len(values) + most + 2, axis=0)[: most + 2]
        correlation = (sums / np.maximum(sums[0], 1e-12)).mean(axis=1)
        rise = correlation - np.minimum.accumulate(correlation).clip(0)
        lags = np.arange(2, most + 1)
        is_peak = (rise[lags] >= rise[lags + 1]) & (rise[lags] > rise[lags - 1])
        if len(peaks := lags[is_peak & (rise[lags] > least)]):
            first = peaks[np.argmax(rise[peaks] >= 0.9 * rise[peaks].max())]
            near = peaks[(peaks >= first) & (peaks < 1.5 * first)]  # Noise roughens a wide peak.
            found.append(int(near[rise[near].argmax()]))
    return found


def most_alike(series: Series) -> int:
    """The candidate after which values come back most nearly, or 0 if there is none."""

    def error(steps: int) -> float:
        pieces = (x[:, series.latest] for x, _ in series.pieces)
        return float(np.square(np.concatenate([x[steps:] - x[:-steps] for x in pieces])).mean())

    return min(candidates(series), key=error, default=0)
