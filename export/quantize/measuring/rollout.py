"""Running a step graph over whole sequences, to see what values its states really take.

NumPy is quick only on many rows at once, so a long sequence is cut into chunks that run side by
side. Each starts from a guess at its state, and runs again if the chunk before it ends elsewhere.
A model that forgets needs one pass; one that never does is in effect run step by step.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count, pairwise

import numpy as np

from export.schedule import Kinds, StepSchedule
from kgate.graph import Node, StepGraph, evaluate
from kgate.graph.ops.timing import among

_CHUNK_STEPS = 512
_WARM_UP_STEPS = 96
# A guess stands if it is within this share of the unit's largest value.
_CLOSE = 0.01
# After so many passes, running all chunks that are in doubt has stopped paying.
_PARALLEL_PASSES = 3
_VALUES_AT_ONCE, _STEPS_AT_ONCE = 2**15, 64
_SAMPLE_ROWS, _SAMPLE_VALUES = 6000, 2**25
_WATCHED_UNITS = 512  # Of a wider state, such as a line, the extremes of only the last are kept.
_ENDLESS_STREAMS, _ENDLESS_STEPS = 6, 2000

Rows = list[np.ndarray]  # x, each state and, with a schedule, the kind of pass, as `[rows, size]`.


@dataclass(frozen=True)
class Visits:
    """What went into the graph at some of the steps, with x as it was given.

    Attributes:
        sample: at random steps, which are the same for the same sequences.
        extremes: for each unit of x and of the states, at the step that makes it largest.
        peaks: the largest size that each state reaches, which may not be finite.
    """

    sample: Rows
    extremes: Rows
    peaks: list[float]

    @property
    def rows(self) -> Rows:
        return [np.concatenate(pair) for pair in zip(self.sample, self.extremes, strict=True)]


def endless_streams(sequences: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Randomly drawn sequences back to back, as a device meets them that is never reset.

    An LSTM's cell state goes on growing past the end of a clip, so single clips understate it.
    """
    random = np.random.default_rng(0)
    lengths = np.array([len(xs) for xs in sequences])
    steps = _ENDLESS_STREAMS * _ENDLESS_STEPS
    drawn = random.choice(len(sequences), steps, p=lengths / lengths.sum())
    enough = np.searchsorted(np.minimum(lengths[drawn], _ENDLESS_STEPS).cumsum(), steps) + 1
    starts = random.integers(np.maximum(lengths[drawn] - _ENDLESS_STEPS, 0) + 1)
    pieces = [
        sequences[i][t:][:_ENDLESS_STEPS] for i, t in zip(drawn[:enough], starts, strict=False)
    ]
    return np.split(np.concatenate(pieces)[:steps], _ENDLESS_STREAMS)


def visit(
    recurrence: StepGraph,
    sequences: Sequence[np.ndarray],
    encode: Callable[[np.ndarray], np.ndarray],
    store: Callable[[Rows], Rows] = list,
    schedule: StepSchedule | None = None,
) -> Visits:
    """Runs every step of every sequence from the zero state.

    Args:
        recurrence: from x and the states to the next states.
        encode: turns `[rows, size]` of the sequences into the graph's x.
        store: what becomes of the states between steps.
    """
    if schedule:
        sequences = [by_pass(xs, schedule) for xs in sequences]
    cuts = [(xs, t) for xs in sequences for t in range(0, len(xs), _CHUNK_STEPS)]
    chunks = [xs[t : t + _CHUNK_STEPS] for xs, t in cuts]
    later = np.flatnonzero([t for _, t in cuts])
    owners = np.cumsum([t == 0 for _, t in cuts])
    walk = _Walk(recurrence, encode, store, chunks, schedule is not None)

    starts, ends = np.zeros((2, len(chunks), walk.state_size), np.float32)
    before = [chunks[i - 1][-_WARM_UP_STEPS:] for i in later]
    with np.errstate(all="ignore"):
        starts[later] = walk.warm_up(before)
        due = np.arange(len(chunks))
        for done in count(1):
            ends[due] = walk.run(due, starts[due])
            miss = np.abs(ends[later - 1] - starts[later])
            due = later[(miss > _CLOSE * walk.peaks[walk.x_size :] + 1e-6).any(axis=1)]
            if not len(due):
                break
            if done >= _PARALLEL_PASSES:
                due = due[np.unique(owners[due], return_index=True)[1]]
            starts[due] = ends[due - 1]
    peaks = [float(part.max()) for part in walk.split(walk.peaks)[1 : len(recurrence.inputs)]]
    return Visits(walk.split(walk.sample), walk.split(walk.extremes), peaks)


def by_pass(xs: np.ndarray, schedule: StepSchedule) -> np.ndarray:
    """A row for each pass: its sample, and then its kind."""
    kinds, _, rows = schedule.fed(xs.reshape(len(xs), -1))
    return np.column_stack([rows, kinds]).astype(np.float32)


def rows_of(rows: Rows, kinds: Kinds | None) -> Rows:
    """Those that are of such passes. None stands for a graph without a schedule."""
    return rows if kinds is None else [values[among(kinds, rows[-1][:, 0])] for values in rows]


def in_blocks(rows: Rows) -> Iterator[Rows]:
    """A few hundred rows at a time, which bounds the memory of evaluating a graph on them."""
    for start in range(0, len(rows[0]), 512):
        yield [values[start : start + 512] for values in rows]


def values_in_blocks(
    graph: StepGraph, rows: Rows, needed: Mapping[Node, Kinds] | None
) -> Iterator[tuple[dict[Node, np.ndarray], Callable[[Node], np.ndarray | slice]]]:
    """For each block: every node's value, and what picks the rows in which a node is needed."""

    def due(kinds: np.ndarray, node: Node) -> np.ndarray | slice:
        return slice(None) if needed is None else among(needed[node], kinds[:, 0])

    for block in in_blocks(rows):
        yield evaluate(graph, block), partial(due, block[-1])


class _Walk:
    """Runs chunks side by side, and keeps the sample and the extremes as rows of x and states."""

    def __init__(
        self,
        recurrence: StepGraph,
        encode: Callable[[np.ndarray], np.ndarray],
        store: Callable[[Rows], Rows],
        chunks: list[np.ndarray],
        has_kinds: bool,
    ) -> None:
        self._recurrence, self._encode, self._store = recurrence, encode, store
        self._chunks, self._lengths = chunks, np.array([len(chunk) for chunk in chunks])
        self._edges = np.cumsum([0, *(node.size for node in recurrence.inputs)]).tolist()
        self.x_size, width = self._edges[1], self._edges[-1]
        self.state_size = width - self.x_size
        self._lanes = max(_VALUES_AT_ONCE // width, 32)
        self.peaks = np.full(width, -1, np.float32)
        self._has_kinds, self._slots = has_kinds, np.full(width, -1)
        watched = [np.arange(a, b)[-_WATCHED_UNITS if a else 0 :] for a, b in pairwise(self._edges)]
        self._slots[np.concatenate(watched)] = np.arange(sum(map(len, watched)))
        self.extremes = np.zeros((self._slots.max() + 1, width + has_kinds), np.float32)

        ends, random = self._lengths.cumsum(), np.random.default_rng(0)
        count, chances = min(ends[-1], _SAMPLE_ROWS, max(_SAMPLE_VALUES // width, 64)), None
        if has_kinds:  # Work that is done once a window needs its share of the sample too.
            kinds = np.concatenate([chunk[:, -1] for chunk in chunks]).astype(int)
            chances = np.bincount(kinds)[kinds] ** -0.5
            chances /= chances.sum()
        picked = random.choice(ends[-1], count, replace=False, p=chances)
        if has_kinds:
            picked = np.append(picked, np.unique(kinds, return_index=True)[1])
        self._picked_chunk = np.searchsorted(ends, picked, side="right")
        self._picked_step = picked - (ends - self._lengths)[self._picked_chunk]
        self.sample = np.zeros((len(picked), width + has_kinds), np.float32)

    def split(self, rows: np.ndarray) -> Rows:
        edges = [*self._edges, *[None] * self._has_kinds]
        return [rows[..., start:end] for start, end in pairwise(edges)]

    def warm_up(self, pieces: list[np.ndarray]) -> np.ndarray:
        """The states after pieces of one length, each from zero."""
        states = np.zeros((len(pieces), self.state_size), np.float32)
        for first in range(0, len(pieces), self._lanes):
            batch = slice(first, first + self._lanes)
            for _ in self._steps(pieces[batch], states[batch]):
                pass
        return states

    def run(self, indices: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """The states after those chunks."""
        order, ends = np.argsort(-self._lengths[indices], kind="stable"), np.empty_like(starts)
        for first in range(0, len(order), self._lanes):
            batch = order[first : first + self._lanes]
            lane_of = np.full(len(self._chunks), -1)
            lane_of[indices[batch]] = np.arange(len(batch))
            slots = np.flatnonzero(lane_of[self._picked_chunk] >= 0)
            slots = slots[np.argsort(self._picked_step[slots])]
            lanes = lane_of[self._picked_chunk[slots]]
            edges = np.searchsorted(self._picked_step[slots], range(_CHUNK_STEPS + 1)).tolist()
            states = starts[batch]
            steps = self._steps([self._chunks[i] for i in indices[batch]], states)
            for (rows, results), (start, end) in zip(steps, pairwise(edges), strict=False):
                if end > start:
                    self.sample[slots[start:end]] = rows[lanes[start:end]]
                self._note_extremes(rows, np.abs(results))
            ends[batch] = states
        return ends

    def _steps(self, pieces: list[np.ndarray], states: np.ndarray) -> Iterator[Rows]:
        """Moves `states` along pieces that come longest first.

        Each step yields two rows a piece: the given x with the states before it, and the graph's x
        with the states after it.
        """
        lengths = np.array([len(piece) for piece in pieces])
        running = (lengths > np.arange(lengths[0])[:, None]).sum(axis=1).tolist()
        parts = [slice(a - self.x_size, b - self.x_size) for a, b in pairwise(self._edges[1:])]
        for lanes, (given, x) in zip(running, self._inputs(pieces), strict=True):
            now, kinds = states[:lanes], [given[:lanes, -1:]] * self._has_kinds
            before = np.concatenate([given[:lanes, : self.x_size], now, *kinds], axis=1)
            inputs = [x[:lanes], *(now[:, part] for part in parts), *kinds]
            values = evaluate(self._recurrence, inputs)
            if after := self._store([values[node] for node in self._recurrence.outputs]):
                np.concatenate(after, axis=1, out=now)
            yield [before, np.concatenate([x[:lanes], now], axis=1)]

    def _inputs(self, pieces: list[np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each step's x of all the pieces, as given and as encoded, with zeros past their ends."""
        for start in range(0, len(pieces[0]), _STEPS_AT_ONCE):
            parts = [piece[start : start + _STEPS_AT_ONCE] for piece in pieces]
            raw = np.zeros((len(parts[0]), len(parts), self.x_size + self._has_kinds), np.float32)
            for lane, part in enumerate(parts):
                raw[: len(part), lane] = part.reshape(-1, raw.shape[2])
            yield from zip(raw, self._encode(raw[..., : self.x_size]), strict=True)

    def _note_extremes(self, rows: np.ndarray, sizes: np.ndarray) -> None:
        peaks = sizes.max(axis=0)
        if len(units := np.flatnonzero(~(peaks <= self.peaks))):
            self.peaks[units] = np.maximum(self.peaks[units], peaks[units])
            units = units[self._slots[units] >= 0]
            self.extremes[self._slots[units]] = rows[sizes[:, units].argmax(axis=0)]
