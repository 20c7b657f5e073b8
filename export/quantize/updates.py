"""When the nodes of a scheduled step graph are needed, and how its states are updated."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from export.schedule import Kinds, StepSchedule, Work, when_needed

if TYPE_CHECKING:
    from kgate.graph import Node, StepGraph

TIMING = ("choose", "push", "rotate")


def needed_nodes(graph: StepGraph, schedule: StepSchedule) -> dict[Node, Kinds]:
    y, *states = graph.outputs
    works = [
        Work(
            [n], n.inputs[: 1 if n.op == "restore" else None], n.when if n.op == "choose" else None
        )
        for n in graph.nodes
    ]
    return when_needed(works, [(y, schedule.answers), *((s, schedule.every) for s in states)])


def choices(node: Node) -> Iterator[Node]:
    """The values that `node` chooses among, or else itself."""
    if node.op != "choose":
        yield node
    else:
        for source in node.inputs:
            yield from choices(source)


def lines(graph: StepGraph) -> dict[Node, Node]:
    """Each state that only keeps copies of a value, with the push that puts them there."""
    pushes = {node.inputs[0]: node for node in graph.nodes if node.op == "push"}
    return {state: pushes[state] for state in graph.inputs[1:] if state in pushes}


def in_other_units(graph: StepGraph) -> list[Node]:
    """The states that folding may shift and scale: lines, and the running values of pooling."""
    bare: set[Node] = set()
    for node in graph.nodes:
        if node.op == "strip" or (node.op != "restore" and not bare.isdisjoint(node.inputs)):
            bare.add(node)
    pairs = zip(graph.inputs[1:], graph.outputs[1:], strict=True)
    return [*lines(graph), *(state for state, after in pairs if after in bare)]


def is_counter(state: Node, after: Node) -> bool:
    sums = [node.inputs for node in choices(after) if node.op == "add"]
    return any(a is state and b.op == "constant" and np.all(b.value == 1) for a, b in sums)
