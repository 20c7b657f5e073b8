"""`kgate.History` in NumPy, a block of steps at a time, so that a fit needs no TensorFlow."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

_CYCLES = 12


class Past(NamedTuple):
    """The state. Each array is `[steps, columns]`."""

    seen: int
    previous: np.ndarray
    lags: np.ndarray
    level: np.ndarray
    profile: np.ndarray


@dataclass(frozen=True)
class Lookback:
    """How much of its past a column keeps. `season` is 0 if it has none."""

    lags: int
    season: int

    @property
    def spans(self) -> tuple[int, int, int]:
        """The means run over whole seasons, and no further than 16 bits can let them fade."""
        fast = int(np.clip(2 * self.season or 32, 16, 512))
        return fast, min(7 * fast, 1_024), _CYCLES

    @property
    def rows(self) -> int:
        return self.lags + 1 + self.season

    def start(self, columns: int) -> Past:
        return Past(0, *(np.zeros((steps, columns)) for steps in (1, self.lags, 1, self.season)))

    def run(self, x: np.ndarray, past: Past) -> tuple[np.ndarray, Past]:
        """From `[time, columns]` to `[time, columns, rows]`, and the next state."""
        (fast, slow, cycles), season = self.spans, self.season
        n, d = past.seen + 1 + np.arange(len(x))[:, None], np.diff(x, axis=0, prepend=past.previous)
        keeps = (1 - 1 / np.minimum(n, span) for span in (fast, slow))
        befores = past.lags[-1:], past.level
        u, v = (_faded(before, keep, keep * d) for before, keep in zip(befores, keeps, strict=True))
        news = [(past.lags, u), (past.level, v)]
        if season:
            rate = 1 / np.clip(n / season, 1, cycles)
            news.append((past.profile, _faded(past.profile, 1 - rate, rate * u)))
        lines = [np.concatenate(pair)[1:] for pair in news]
        windows = [sliding_window_view(line, len(line) - len(x) + 1, axis=0) for line in lines]
        kept = [window[-1].T.copy() for window in windows] + [past.profile] * (not season)
        return np.concatenate(windows, axis=2), Past(past.seen + len(x), x[-1:].copy(), *kept)


def _faded(before: np.ndarray, keep: np.ndarray, added: np.ndarray) -> np.ndarray:
    """`y[t] = keep[t] * y[t - len(before)] + added[t]`. Each round doubles how far y looks back."""
    shift = len(before)
    y, keep = np.concatenate([before, added]), np.concatenate([np.zeros((shift, 1)), keep])
    while shift < len(y):
        y[shift:] += keep[shift:] * y[:-shift]
        keep[shift:] *= keep[:-shift]
        shift *= 2
    return y[len(before) :]
