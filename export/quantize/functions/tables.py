"""A function of one int16 as straight pieces, in windows that are finer where it bends more."""

from dataclasses import dataclass
from functools import cache, lru_cache
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from kgate.graph.curves import ScalarCurve

_COUNTS = np.arange(-32768, 32768)
# A piece of more than 2^12 inputs would be past what the rescaling of TFLite's ADD holds exactly.
_WIDEST = 12
_MOST_PIECES, _MOST_WINDOWS = 1024, 10
_MOST_GAPS = 2
# What only rare values reach before the function saturates need not be followed closely.
_RARE, _LOOSE = 30_000, 512


@dataclass(frozen=True, eq=False)
class Segments:
    """A window of a table: pieces of `2^shift` inputs from `start` on, a multiple of that width.

    A piece begins at its entry of `values`, and would have gained that of `rises` at the next.
    """

    start: int
    shift: int
    values: np.ndarray
    rises: np.ndarray

    @property
    def stop(self) -> int:
        return self.start + (len(self.values) << self.shift)

    def at(self, x: np.ndarray) -> np.ndarray:
        piece, part = np.divmod(x - self.start, 2**self.shift)
        return self.values[piece] + (self.rises[piece] * part + 2**self.shift // 2 >> self.shift)


def look_up(windows: tuple[Segments, ...], x: np.ndarray) -> np.ndarray:
    """Each input belongs to the first window that holds it. The last holds them all."""
    y = np.empty_like(x)
    for window in reversed(windows):
        inside = (window.start <= x) & (x < window.stop)
        y[inside] = window.at(x[inside])
    return y


@lru_cache(maxsize=256)
def tabulate(
    curve: "ScalarCurve", x_scale: float, y_scale: float, cost: int
) -> tuple[Segments, ...]:
    """The smallest table that is good to a count, where a window costs as much as `cost` pieces.

    A function that would need too many pieces for that gets the least error that fits.
    """
    exact = _samples(curve, x_scale) / y_scale
    target = exact.clip(-32768, 32767)
    tolerance = np.where((np.abs(exact).max() > 32769) & (np.abs(target) > _RARE), _LOOSE, 1)
    grids = [_grid(target, shift) for shift in range(_WIDEST + 1)]
    errors = [
        (np.abs(grid.at(_COUNTS).clip(-32768, 32767) - target) / tolerance)
        .reshape(len(grid.values), -1)
        .max(axis=1)
        for grid in grids
    ]
    allowed = 1.5
    while True:
        for price in (cost, cost // 4):
            windows = _cheapest(grids, [error > allowed for error in errors], price)
            pieces = sum(len(window.values) for window in windows)
            if pieces <= _MOST_PIECES and len(windows) <= _MOST_WINDOWS:
                return windows
        allowed *= 2


def _samples(curve: "ScalarCurve", scale: float) -> np.ndarray:
    """At a pole the value beside it, and outside the domain the nearest inside."""
    with np.errstate(all="ignore"):
        y = curve.value(_COUNTS * scale)
        for beside in (0.25, -0.25):
            near = curve.value((_COUNTS + beside) * scale)
            y = np.where(np.isfinite(y) | np.isnan(near), y, near)
    known = np.flatnonzero(~np.isnan(y))
    if not len(known):
        return np.zeros(len(y))
    return y[known[np.searchsorted((known[1:] + known[:-1]) / 2, np.arange(len(y)))]]


def _grid(target: np.ndarray, shift: int) -> Segments:
    """All inputs in pieces of one width. Each is a chord, moved to the middle of its errors."""
    pieces, width = target.reshape(-1, 2**shift), 2**shift
    rises = np.rint((pieces[:, -1] - pieces[:, 0]) * width / max(width - 1, 1)).clip(-32767, 32767)
    rest = pieces - rises[:, None] * np.arange(width) / width
    values = np.rint((rest.min(axis=1) + rest.max(axis=1)) / 2).clip(-32768, 32767)
    return Segments(-32768, shift, values.astype(np.int64), rises.astype(np.int64))


def _cheapest(grids: list[Segments], failing: list[np.ndarray], cost: int) -> tuple[Segments, ...]:
    """Where the pieces of a window fail, a few finer windows lie over them, and so on."""

    @cache
    def cover(start: int, stop: int, widest: int) -> tuple[int, tuple[Segments, ...]]:
        best: tuple[int, tuple[Segments, ...]] = (2**30, ())
        for shift in range(widest, -1, -1):
            place, grid = slice(start >> shift, stop >> shift), grids[shift]
            total = cost + place.stop - place.start
            if total >= best[0]:
                break
            windows: tuple[Segments, ...]
            windows = (Segments(start - 32768, shift, grid.values[place], grid.rises[place]),)
            for first, last in _spans(np.flatnonzero(failing[shift][place]), cost):
                more, finer = cover(start + (first << shift), start + (last << shift), shift - 1)
                total, windows = total + more, (*finer, *windows)
            best = min(best, (total, windows), key=lambda choice: choice[0])
        return best

    return cover(0, len(_COUNTS), _WIDEST)[1]


def _spans(places: np.ndarray, cost: int) -> list[tuple[int, int]]:
    """From and to, of a few runs that hold all of `places`. They part at the widest gaps."""
    gaps = np.diff(places)
    cuts = [cut + 1 for cut in np.argsort(gaps)[-_MOST_GAPS:] if gaps[cut] > cost // 16 + 1]
    return [(int(run[0]), int(run[-1]) + 1) for run in np.split(places, sorted(cuts)) if len(run)]
