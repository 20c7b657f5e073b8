"""Finding the cell in a loop that was unrolled, so that it becomes an RNN layer again.

The last step is the pattern. Every other step but the first must be the same layers, on the step
before it. Exporters fold the initial state into the first, so that one is compared by its numbers.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from export.importers.onnx.elements import Traced, own_ids, signal_numbers
from export.importers.onnx.plan import Planned, Subplan, ancestors
from export.importers.onnx.signals import Signals
from export.plumbing.console import import_tensorflow

_MOST_TRIES = 100


def rolled_stack(signals: Signals, parts: Sequence[Traced]) -> list[Traced]:
    """`parts` from a recurrent layer, wherever they are the outputs of one cell's steps."""
    rows = [part.ids.copy() for part in parts]
    for ys in zip(*(signals.behind(ids) for ids in rows), strict=False) if len(rows) > 2 else ():
        for order in (slice(None), slice(None, None, -1)):
            loop = _Unrolled.of(ys[order][-1], ys[order][-2])
            if loop and (layer := loop.rolled(signals, ys[order])):
                for ids, y, step in zip(rows, ys, own_ids(layer)[order], strict=True):
                    ids[signal_numbers(ids) == y.number] += step[0] - own_ids(y)[0]
                break
    return list(map(Traced, rows))


def roll_last_steps(signals: Signals, outputs: Sequence[Planned]) -> None:
    """Changes in place the signals that are a cell's last states."""
    tried: set[Planned] = set()
    while True:
        plan = ancestors(outputs)
        ends = [s for s in plan if s.kind == "step" and s not in tried]
        middles = {s.inputs[0] for s in ends if 0 < s.config["index"] < s.inputs[0].steps - 1}
        if not (ends := [s for s in ends if s.inputs[0] in middles]):
            return
        end = max(ends, key=lambda signal: signal.number)
        tried.update(s for s in ends if s.inputs == end.inputs)
        later = {end}
        for signal in plan:
            later |= {signal} if not later.isdisjoint(signal.inputs) else set()
        earlier = [s for s in reversed(plan) if s not in later]
        earlier.sort(key=lambda signal: -signal.number)
        pairs = (
            (last, before)
            for last in sorted(later, key=lambda signal: -signal.number)
            for before in itertools.islice(filter(last.is_like, earlier), 4)
        )
        for pair in itertools.islice(pairs, _MOST_TRIES):
            if (loop := _Unrolled.of(*pair)) and loop.rolled(signals):
                break


@dataclass(frozen=True)
class _Unrolled:
    """The last step of a loop.

    Attributes:
        xs: the steps of sequences that it reads.
        states: for each signal that it reads of the step before, its own in that role.
    """

    y: Planned
    xs: list[Planned]
    states: dict[Planned, Planned]

    @classmethod
    def of(cls, y: Planned, before: Planned) -> "_Unrolled | None":
        if not y.is_like(before) or y.length is not None:
            return None
        past = set(ancestors([before]))
        own = ancestors([y], past)
        xs = [signal for signal in own if signal.kind == "step"]
        body = ancestors([y], [*past, *xs])
        read = [one for signal in body for one in signal.inputs if one in past]
        twins = _twins(y, before, {*xs, *read})
        if not (xs and read and twins) or any(s.length or len(s.shape) != 1 for s in (y, *read)):
            return None
        roles = {twin: signal for signal, twin in twins.items() if signal in body}
        if not roles.keys() >= set(read) or any(signal.length for signal in body):
            return None
        return cls(y, xs, {state: roles[state] for state in read})

    def rolled(self, signals: Signals, ys: Sequence[Planned] = ()) -> Planned | None:
        """The outputs of the layer, in the order that it computes them; which `ys` must be."""
        length, is_backwards = self.xs[0].inputs[0].steps, self.xs[0].config["index"] == 0
        if not (first := self._first_step(length, is_backwards, ys)):
            return None
        cell = self._cell(signals)
        if not _starts_at_zero(cell, first):
            return None
        x = signals.sequence(
            np.hstack([own_ids(x.inputs[0]).reshape(length, -1) for x in self.xs]), [-1]
        )
        config = {"step": cell, "starts": 0, "go_backwards": is_backwards}
        layer = signals.add("recurrent", [x], self.y.shape, length, **config)
        outputs = signals.add("item", [layer], self.y.shape, length, index=0)
        for index, state in enumerate(self.states.values(), 1):
            signals.redefine(state, "item", layer, index=index)
        signals.redefine(self.y, "step", outputs, index=length - 1)
        signals.has_rolled = True
        return outputs

    def _first_step(self, length: int, is_backwards: bool, ys: Sequence[Planned]) -> Subplan | None:
        """From its inputs to its output, if that is used, and its states; if all later fit."""
        after = {role: role for role in self.states.values()}
        if (ys and len(ys) != length) or not (ys or self.y in after):
            return None
        for step in range(length - 1, 0, -1):
            twins = _twins(self.y, ys[step] if ys else after[self.y], {*self.xs, *self.states})
            index = length - 1 - step if is_backwards else step
            if (
                not twins
                or any(twins[role] is not signal for role, signal in after.items())
                or not all(_is_step(twins[x], x.inputs[0], index, length) for x in self.xs)
            ):
                return None
            after = {role: twins[state] for state, role in self.states.items()}
        outputs = (ys[0] if ys else after[self.y], *after.values())
        known, index = ancestors(outputs), (length - 1) * is_backwards
        xs = [[s for s in known if _is_step(s, x.inputs[0], index, length)] for x in self.xs]
        first = Subplan(tuple(one[0] for one in xs if one), outputs)
        is_closed = all(s.inputs and not s.length for s in first.signals())
        return first if all(xs) and is_closed else None

    def _cell(self, signals: Signals) -> Subplan:
        x = signals.add("input", [], [sum(x.size for x in self.xs)], None)
        rows = np.split(own_ids(x), np.cumsum([x.size for x in self.xs])[:-1])
        copies = {x: signals.vector(ids, x.shape) for x, ids in zip(self.xs, rows, strict=True)}
        copies |= {state: signals.add("input", [], state.shape, None) for state in self.states}
        for signal in ancestors([self.y], list(copies)):
            copies[signal] = signals.like(signal, [copies[one] for one in signal.inputs], None)
        inputs = (x, *(copies[state] for state in self.states))
        return Subplan(inputs, tuple(copies[s] for s in (self.y, *self.states.values())))


def _is_step(signal: Planned, source: Planned, index: int, length: int) -> bool:
    is_of_source = signal.kind == "step" and signal.inputs == (source,)
    return is_of_source and (signal.config["index"], source.length) == (index, length)


def _twins(pattern: Planned, other: Planned, ends: set[Planned]) -> dict[Planned, Planned]:
    """What `other` has for each signal from `pattern` back to `ends`. Empty if the two differ."""
    twins: dict[Planned, Planned] = {}
    waiting = [(pattern, other)]
    while waiting:
        ours, theirs = waiting.pop()
        if ours in twins:
            if twins[ours] is not theirs:
                return {}
            continue
        twins[ours] = theirs
        if ours not in ends:
            if not ours.is_like(theirs):
                return {}
            waiting += zip(ours.inputs, theirs.inputs, strict=True)
    return twins


def _starts_at_zero(cell: Subplan, first: Subplan) -> bool:
    """Whether the cell, from zero states, computes what the first step does."""
    import_tensorflow()
    from export.importers.onnx.building import evaluate

    random, rows = np.random.default_rng(0), 64
    sizes = np.geomspace(0.01, 10, rows)[:, None]
    is_id = any(signal.kind == "embedded" for signal in cell.signals())
    xs = [(random.normal(size=(rows, x.size)) * sizes).astype(np.float32) for x in first.inputs]
    xs = [(x > 0).astype(np.float32) if is_id else x for x in xs]
    zeros = [np.zeros((rows, state.size), np.float32) for state in cell.inputs[1:]]
    ours = evaluate(cell, [np.hstack(xs), *zeros])
    theirs = evaluate(
        first, [x.reshape(rows, *s.shape) for x, s in zip(xs, first.inputs, strict=True)]
    )
    pairs = zip(ours, theirs, strict=True)
    return all(a.shape == b.shape and np.allclose(a, b, rtol=1e-5, atol=1e-5) for a, b in pairs)
