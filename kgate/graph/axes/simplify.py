"""Doing away with moves: those in a row become one, and a transpose waits for its inverse."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from kgate.graph.axes.moving import (
    MOVES,
    ZERO,
    gather,
    index_of,
    is_no_harder,
    is_one_to_one,
    picked,
    take,
)
from kgate.graph.axes.narrowing import narrowed
from kgate.graph.nodes import Node, StepGraph
from kgate.graph.ops import OPS, ElementwiseOp
from kgate.graph.passes import rewrite

# The back ends follow the slices of a line of past steps themselves.
_LINES = ("input", "choose", "push", "rotate")


def simplify_moves(graph: StepGraph) -> StepGraph:
    """The same values with fewer moves. A frozen graph of vectors stays as it is."""
    has_axes = any(node.window for node in graph.nodes)

    def rule(node: Node, _: Node) -> Node:
        if node.window:
            return narrowed(node, node.window)
        if node.op == "concatenate" and has_axes:
            # Padding, or some channels of each position, spelled in slices and zeros.
            inputs, index = _looked_through(node, ("gather", "slice"))
            if len(set(inputs)) == 1 and (inputs[0].op not in _LINES or graph.inputs[0] in inputs):
                return gather(inputs, index)
        if node.op in MOVES:
            return _joined(node)
        return _before_its_move(node) if isinstance(OPS[node.op], ElementwiseOp) else node

    return rewrite(graph, rule)


def _joined(move: Node) -> Node:
    if not any(source.op == "gather" for source in move.inputs):
        return move
    if len(move.inputs) == 1:
        return take(move.inputs[0], index_of(move))
    inputs, index = _looked_through(move, ("gather",))
    whole = gather(inputs, index)
    return whole if is_no_harder(whole, [move, *move.inputs]) else move


def _looked_through(move: Node, ops: Collection[str]) -> tuple[list[Node], np.ndarray]:
    """The inputs and index of a move, with the inputs of its inputs that are of `ops`."""
    inputs: list[Node] = []
    places = []
    for source in move.inputs:
        if source.op == "constant" and not np.any(source.value) and "slice" in ops:
            places.append(np.full(source.size, ZERO))
            continue
        inner, start = source.op in ops, sum(node.size for node in inputs)
        index = index_of(source) if inner else np.arange(source.size)
        places.append(np.where(index == ZERO, ZERO, index + start))
        inputs += source.inputs if inner else [source]
    return inputs, picked(np.concatenate(places), index_of(move))


def _before_its_move(node: Node) -> Node:
    """`f(x[order])` as `f(x)[order]`, where every operand is moved, and one only reordered."""
    moved = [source for source in node.inputs if source.op != "constant"]
    has_own_values = node.weights or node.bias is not None or node.value is not None
    if has_own_values or any(s.op != "gather" or s.size != node.size for s in moved):
        return node
    orders = [np.argsort(index_of(source)) for source in moved if _reorders(source)]
    if not orders or any((order != orders[0]).any() for order in orders):
        return node
    back = {
        source: take(source, orders[0])
        if source in moved
        else replace(source, value=np.asarray(source.value)[orders[0]])
        for source in node.inputs
    }
    result = replace(node, inputs=tuple(back[source] for source in node.inputs))
    return gather([result], np.argsort(orders[0]))


def _reorders(move: Node) -> bool:
    index = index_of(move)
    return len(move.inputs) == 1 and is_one_to_one(index) and bool((np.diff(index) < 0).any())
