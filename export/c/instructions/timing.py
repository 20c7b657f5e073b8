"""The instructions that choose by the kind of pass, and that change a state where it lies.

A long line is a *ring*: its steps stay in their slots, and `head` counts to the oldest.
"""

from dataclasses import dataclass

import numpy as np

from export.c.program import InPlace, Instruction, Values


@dataclass(frozen=True, eq=False)
class Choose(Instruction):
    """The first input in the kinds of pass that `when` holds, and otherwise the second."""

    when: frozenset[int]

    in_place = True

    @property
    def chooses(self) -> frozenset[int]:
        return self.when


@dataclass(frozen=True, eq=False)
class Tap(Instruction):
    """Of the ring `inputs[0]` with the head `inputs[1]`: part of the step that is `slot`-th."""

    slot: int
    slots: int
    start: int

    def run(self, values: Values) -> np.ndarray:
        ring, (head,) = (values[vector] for vector in self.inputs)
        step = ring.reshape(self.slots, -1)[(head + self.slot) % self.slots]
        return step[self.start :][: self.output.size]


@dataclass(frozen=True, eq=False)
class Push(InPlace):
    """Drops a line's oldest step, and makes the input its newest. A ring's head is a second input,
    which a `Turn` then moves on."""

    def run(self, values: Values) -> np.ndarray:
        line, step, *head = (values[vector] for vector in (self.output, *self.inputs))
        if not head:
            return np.append(line[len(step) :], step)
        start = head[0][0] * len(step)
        return np.concatenate([line[:start], step, line[start + len(step) :]])


@dataclass(frozen=True, eq=False)
class Turn(InPlace):
    """Moves a ring's head `by` slots."""

    by: int
    slots: int

    def run(self, values: Values) -> np.ndarray:
        return (values[self.output] + self.by) % self.slots
