"""Finding the loops in a list of positions, so that a back end need not store the list."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_WORTH_REPEATING = 512


class Loop(NamedTuple):
    """`times` passes, each so many elements further in the result and in the source."""

    times: int
    target: int
    source: int


@dataclass(frozen=True)
class LoopNest:
    """Nested `loops`, the outermost first, that copy from `source` on to `target` on."""

    target: int
    source: int
    loops: tuple[Loop, ...]

    def places(self) -> tuple[np.ndarray, np.ndarray]:
        """Where each element goes, and where it comes from."""
        steps = np.array(self.loops, int).reshape(-1, 3)
        passes = np.indices(steps[:, 0].tolist()).reshape(len(steps), math.prod(steps[:, 0]))
        return self.target + steps[:, 1] @ passes, self.source + steps[:, 2] @ passes


def divisors(count: int) -> Iterator[int]:
    """From 2 up to `count` itself."""
    candidates = np.arange(2, count + 1)
    return iter(candidates[count % candidates == 0].tolist())


def period(values: np.ndarray) -> int:
    """The length of the shortest list that gives `values` when it is repeated."""
    lengths = (1, *divisors(len(values)))
    return next(n for n in lengths if np.array_equal(values[n:], values[:-n], equal_nan=True))


def unrepeated(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A constant as it was before a broadcast, and the index that makes `values` of that.

    One that would not be much shorter stays whole, since repeating it takes code and time.
    """
    index = np.arange(len(values))
    if len(values) > _WORTH_REPEATING:
        once = values[: period(values)]
        width = np.gcd.reduce([len(once), *(np.flatnonzero(np.diff(once)) + 1)])
        if len(values) - len(once) // width >= _WORTH_REPEATING:
            return once[::width], index % len(once) // width
    return values, index


def separate(points: np.ndarray) -> list[np.ndarray]:
    """As many axes as `points`, `[count, 2]`, can be split into, the outermost first.

    Each is a list of offsets from 0. A point is the first plus one offset from each axis.
    """
    axes: list[np.ndarray] = []
    while len(points) > 1:
        for length in divisors(len(points)):
            rows = points.reshape(-1, length, 2)
            offsets = rows - rows[:, :1]
            if (offsets == offsets[0]).all():
                axes.insert(0, offsets[0])
                points = rows[:, 0]
                break
    return axes


def even_runs(offsets: np.ndarray) -> list[slice]:
    """Cuts a list of offsets into stretches that each advance in equal steps."""
    steps, runs, start = np.diff(offsets, axis=0).tolist(), [], 0
    while start < len(offsets):
        stop = start
        while stop < len(steps) and steps[stop] == steps[start]:
            stop += 1
        runs.append(slice(start, stop + 1))
        start = stop + 1
    return runs


def blocks(targets: np.ndarray, sources: np.ndarray) -> list[LoopNest]:
    """Few blocks that together copy each of `sources` to its place in `targets`."""
    points = np.stack([targets, sources], axis=1)
    pieces = [[axis[run] for run in even_runs(axis)] for axis in separate(points)]
    found = []
    for chosen in itertools.product(*pieces):
        target, source = sum((piece[0] for piece in chosen), points[0]).tolist()
        loops = [Loop(len(p), *(p[1] - p[0]).tolist()) for p in chosen if len(p) > 1]
        found.append(LoopNest(target, source, _merged(loops)))
    return found


def _merged(loops: list[Loop]) -> tuple[Loop, ...]:
    """With each loop that only carries on the one inside it made part of that."""
    merged: list[Loop] = []
    for loop in loops:
        if merged and merged[-1][1:] == (loop.times * loop.target, loop.times * loop.source):
            loop = loop._replace(times=loop.times * merged.pop().times)
        merged.append(loop)
    return tuple(merged)
