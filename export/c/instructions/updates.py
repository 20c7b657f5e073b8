"""How the C changes each state: in which passes, by what, and whether it is a ring."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from export.quantize.updates import TIMING, needed_nodes
from export.schedule import EVERY_SAMPLE, Kinds, StepSchedule, TokenSchedule

if TYPE_CHECKING:
    from kgate.graph import Node, StepGraph

_FEWEST_SLOTS, _MOST_SLOTS = 3, 2**15 - 1


@dataclass(frozen=True)
class StateChanges:
    """A state that is changed where it lies.

    Attributes:
        values: what it becomes, and when. A push or a rotation of the state itself is a `move`.
        slots: if it is a ring, their number; otherwise 0.
        is_summed: whether only linear layers read it, once it is full. They can then sum as it
            fills, and it need not be kept.
    """

    state: Node
    values: list[tuple[Kinds, Node]]
    moves: set[Node]
    slots: int = 0
    is_summed: bool = False

    def turn(self, move: Node) -> int:
        """By how many slots a move turns the ring."""
        size = move.inputs[1].size if move.op == "push" else move.start
        return size // (self.state.size // self.slots) % self.slots

    def slot_of(self, reader: Node) -> tuple[int, int] | None:
        """The slot of the ring that holds all that a node reads, and where in it."""
        if reader.op != "slice" or not self.slots:
            return None
        slot, start = divmod(reader.start, size := self.state.size // self.slots)
        return (slot, start) if start + reader.size <= size else None


def state_changes(graph: StepGraph, schedule: StepSchedule | None) -> dict[Node, StateChanges]:
    """For each state that is not simply replaced in every pass."""
    schedule, found = schedule or EVERY_SAMPLE, {}
    needed = needed_nodes(graph, schedule)
    for state, after in zip(graph.inputs[1:], graph.outputs[1:], strict=True):
        if after.op not in TIMING:
            continue
        parts = list(_parts(graph, after, schedule.every))
        values = [(when, node) for when, node, is_value in parts if is_value and node is not state]
        moves = {n for _, n in values if n.op in TIMING[1:] and n.inputs[0] is state}
        moves = {node for node in moves if _is_private(graph, node)}
        size = min((n.inputs[1].size if n.op == "push" else abs(n.start) for n in moves), default=0)
        ring = StateChanges(state, values, moves, state.size // (size or state.size))
        own = {*moves, *(node for _, node, is_value in parts if not is_value)}
        readers = [reader for reader in graph.readers[state] if reader not in own]
        if _is_sound(ring, readers, needed, schedule) and state not in graph.outputs:
            found[state] = replace(ring, is_summed=_can_be_summed(ring, readers, needed, schedule))
        else:
            found[state] = StateChanges(state, values, {n for n in moves if n.op == "push"})
    return found


def _is_private(graph: StepGraph, node: Node) -> bool:
    return len(graph.readers[node]) + graph.outputs.count(node) == 1


def _parts(graph: StepGraph, node: Node, when: Kinds) -> Iterator[tuple[Kinds, Node, bool]]:
    """The choices that nothing else reads, and what they choose among, which is marked true."""
    is_choice = node.op == "choose" and _is_private(graph, node)
    yield when, node, not is_choice
    if is_choice:
        yield from _parts(graph, node.inputs[0], when & node.when)
        yield from _parts(graph, node.inputs[1], when - node.when)


def _is_sound(
    ring: StateChanges, readers: list[Node], needed: Mapping[Node, Kinds], schedule: StepSchedule
) -> bool:
    """Whether the head is at the first slot whenever the ring is read or written whole."""
    if not _FEWEST_SLOTS <= ring.slots <= _MOST_SLOTS or isinstance(schedule, TokenSchedule):
        return False
    turns, whole = np.zeros(len(schedule.kinds), int), np.zeros(len(schedule.kinds), bool)
    for when, node in ring.values:
        turns[list(when)] = ring.turn(node) if node in ring.moves else 0
        whole[list(when)] = not turns[list(when)].any()
    for reader in readers:
        whole[list(needed[reader])] |= ring.slot_of(reader) is None
    kinds = turns[passes := schedule.passes(schedule.horizon)[0]]
    return not ((kinds.cumsum() - kinds) % ring.slots)[whole[passes]].any()


def _can_be_summed(
    ring: StateChanges, readers: list[Node], needed: Mapping[Node, Kinds], schedule: StepSchedule
) -> bool:
    are_linear = all(r.op == "linear" and set(r.inputs) == {ring.state} for r in readers)
    if not are_linear or 2 * sum(reader.size for reader in set(readers)) >= ring.state.size:
        return False
    (when, node), *others = ring.values
    if others or node not in ring.moves or node.op != "push" or not schedule.loop[2]:
        return False
    passes = schedule.passes(schedule.horizon)[0]
    pushes = np.isin(passes, list(when))
    is_read = np.isin(passes, [kind for reader in readers for kind in needed[reader]])
    return bool(((pushes.cumsum() - pushes)[is_read] == ring.slots).all())
