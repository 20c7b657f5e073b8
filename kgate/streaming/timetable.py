"""Which passes through a model's step each sample sets off, and what holds in each.

Most samples take one pass. The first also takes those of any padding before it, and a window's last
takes those that finish the window. A model that pads the end, and answers for the sequence so far,
runs *ahead* after each sample as if that were the last, and then takes its states back.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kgate.streaming.circuit import Signal
from kgate.streaming.pace import OPEN_LENGTHS, Flag, Pace, Ticks

MOST_PASSES = 2**16 - 1
_MOST_TICKS = 2**22


class TooLong(ValueError):
    """The passes do not repeat soon enough to be written down."""


@dataclass(frozen=True)
class Passes:
    """Each array has an entry for each pass, in their order.

    Attributes:
        sample: the one that sets it off.
        answers: whether the model's output is a new answer.
        cycle: the number of samples after which the paces repeat.
    """

    ticks: Ticks
    sample: np.ndarray
    answers: np.ndarray
    cycle: int

    @property
    def ahead(self) -> np.ndarray:
        return self.ticks.time > self.sample

    @property
    def more(self) -> np.ndarray:
        """Whether the same sample sets off the next pass too."""
        return np.append(np.diff(self.sample) == 0, False)


@dataclass(frozen=True)
class Timetable:
    """Passes that are alike are of one *kind*. Each set holds the kinds for which something is so.

    Attributes:
        order: the kind of each pass.
        loop: `order[start:stop]` runs `turns` times, or for ever if that is 0.
        more, answers: as in `Passes`.
        reads: the one pass of each sample that reads it.
    """

    order: tuple[int, ...]
    loop: tuple[int, int, int]
    more: frozenset[int]
    answers: frozenset[int]
    reads: frozenset[int]

    @property
    def kinds(self) -> frozenset[int]:
        return frozenset(self.order)


def passes_of(y: Signal, paces: Sequence[Pace], writes: Sequence[Flag], window: int) -> Passes:
    """All that do something: of a window, or else until they have repeated."""
    cycle = math.lcm(*(pace.period for pace in paces))
    lead_in = np.arange(min(0, *(pace.first for pace in paces)), 0)
    if window:
        end = max(window - 1, int(y.pace.lasts[0]))
        if end > _MOST_TICKS:
            raise TooLong
        time = np.append(lead_in, np.arange(end + 1))
        sample = time.clip(0, window - 1)
        ticks = Ticks(time, np.zeros_like(time))
        answers = y.pace.due(ticks) & (time >= (0 if end < window else end))
    else:
        samples = np.arange(_settled(paces, cycle) + 2 * cycle)
        ends = y.pace.lasts[samples]
        runs_ahead = (y.pace.counts[samples] > 0) & (ends > samples) & (not y.timed)
        counts = 1 + runs_ahead * (ends - samples)
        if counts.sum() > _MOST_TICKS:
            raise TooLong
        sample = np.repeat(samples, counts)
        time = sample + np.arange(len(sample)) - np.repeat(counts.cumsum() - counts, counts)
        time, sample = np.append(lead_in, time), np.append(0 * lead_in, sample)
        ticks = Ticks(time, sample)
        answers = y.pace.due(ticks) & (y.timed | (time == y.pace.lasts[sample]))
    busy = (time == sample) | answers
    for when in writes:
        busy |= when(ticks)
    return Passes(Ticks(time[busy], ticks.length[busy]), sample[busy], answers[busy], cycle)


def _settled(paces: Sequence[Pace], cycle: int) -> int:
    """A sample from which on every pace repeats."""
    latest = max(pace.first + pace.period for pace in paces)
    for counts in (pace.counts for pace in paces if cycle < len(OPEN_LENGTHS)):
        growth = counts[cycle:] - counts[:-cycle]
        latest = max(latest, np.flatnonzero(growth != growth[-1]).max(initial=0) + 1)
    latest = max(latest, *(int(pace.lasts[-1]) + 1 for pace in paces if _ends(pace)), 0)
    if latest + 3 * cycle > len(OPEN_LENGTHS) // 2:
        raise TooLong
    return int(latest) + cycle


def _ends(pace: Pace) -> bool:
    """Whether a longer sequence gives it no more steps."""
    return bool(pace.counts[-1] == pace.counts[len(pace.counts) // 2])


def timetable_of(
    passes: Passes, flags: Sequence[Flag], window: int
) -> tuple[Timetable, list[frozenset[int]]]:
    """The timetable, and the kinds at which each flag holds."""
    columns = [passes.more, passes.answers, passes.ticks.time == passes.sample]
    columns += [flag(passes.ticks) for flag in flags]
    rows = np.packbits(np.stack(columns, axis=1), axis=1)
    _, examples, order = np.unique(rows, return_index=True, return_inverse=True, axis=0)
    sets = [frozenset(np.flatnonzero(column[examples]).tolist()) for column in columns]
    order, loop = _with_loop(order, passes.cycle) if window else _for_ever(order, passes)
    if len(order) > MOST_PASSES:
        raise TooLong
    return Timetable(tuple(order.tolist()), loop, *sets[:3]), sets[3:]


def _for_ever(order: np.ndarray, passes: Passes) -> tuple[np.ndarray, tuple[int, int, int]]:
    """`order` up to the end of its first cycle."""
    size = int(np.sum(passes.sample > passes.sample[-1] - passes.cycle))
    start = int(np.flatnonzero(order[size:] != order[:-size]).max(initial=-1)) + 1
    return order[: start + size], (start, start + size, 0)


def _with_loop(order: np.ndarray, size: int) -> tuple[np.ndarray, tuple[int, int, int]]:
    """`order`, with its longest repetition of `size` passes written once."""
    size = min(size, len(order))
    breaks = np.flatnonzero([True, *(order[size:] != order[: len(order) - size]), True])
    longest = int(np.diff(breaks).argmax())
    start, turns = int(breaks[longest]), int(np.diff(breaks)[longest] - 1) // size + 1
    stop = start + size
    return np.append(order[:stop], order[start + turns * size :]), (start, stop, turns)
