"""Dividing in one op. A reciprocal in 16 bits has few counts left where its divisor is large."""

import numpy as np

from export.quantize.forms.affine import Affine
from export.quantize.functions.algebra import Algebra, are_equal, moved, substituted, times
from kgate.graph import Node, StepGraph
from kgate.graph.axes.moving import gather, take
from kgate.graph.nodes import apply, constant


def dividing_last(graph: StepGraph) -> StepGraph:
    """Turns `a * (1 / d)` into `a / d`, and `a / d - b / d` into `(a - b) / d`."""
    return substituted(graph, _Divisions().moved_back)


def with_quotients(graph: StepGraph) -> StepGraph:
    """Each division as a `quotient`, or as a `normalize` if it divides rows by their own norms."""
    return substituted(graph, _Divisions().quotient)


class _Divisions:
    def __init__(self) -> None:
        self.algebra = Algebra()

    def moved_back(self, node: Node) -> Node:
        if node.op == "multiply" and not any(self._is_constant(s) for s in node.inputs):
            for a, b in (node.inputs, node.inputs[::-1]):
                if found := self._reciprocal(b):
                    return times(apply("divide", a, found[0]), found[1])
        if node.op == "divide" and not self._is_constant(node.inputs[0]):
            a, b = node.inputs
            # As in `a / (1 + exp(-x))`, whose reciprocal is the tamer value.
            if self._is_steep(b) and self.algebra.form(b).offset.min() > 0:
                return apply("multiply", a, apply("divide", constant(1, b.size), b))
        if (move := moved(node)) and (found := self._reciprocal(move[0])):
            (divisor, factor), index = found, move[1]
            return apply("divide", constant(factor[index], node.size), take(divisor, index))
        return self._merged(node) if node.op in ("add", "subtract") else node

    def quotient(self, node: Node) -> Node:
        if node.op != "divide":
            return node
        a, (divisor, index, gain) = node.inputs[0], self._divisor(node.inputs[1])
        # Whatever its axes, `a` is put in rows that share a divisor.
        order = np.argsort(index, kind="stable")
        rows = take(a, order)
        result = Node("quotient", a.size, (rows, divisor))
        if divisor.op == "norm" and len(divisor.inputs) == 1:
            (x,) = divisor.inputs
            if (ratio := self.algebra.ratio(rows, x)) is not None:
                unit = Node("normalize", a.size, (x,), rows=divisor.size, epsilon=divisor.epsilon)
                result = times(unit, ratio)
        return times(gather([result], np.argsort(order)), 1 / gain)

    def _divisor(self, node: Node) -> tuple[Node, np.ndarray, np.ndarray]:
        """`node` as `divisor[index] * gain`, where the index names every element equally often."""
        plain = node, np.arange(node.size), np.ones(node.size)
        lone = self.algebra.lone(node)
        if lone is None or not lone[1].all():
            return plain
        inner, gain = lone
        move = moved(inner)
        if move is None or np.ptp(np.bincount(move[1], minlength=move[0].size)):
            return inner, plain[1], gain
        divisor, index, further = self._divisor(move[0])
        return divisor, index[move[1]], gain * further[move[1]]

    def _is_constant(self, node: Node) -> bool:
        return self.algebra.form(node).is_constant

    def _reciprocal(self, node: Node) -> tuple[Node, np.ndarray] | None:
        """`node` as a constant over a divisor that is not steep: the divisor, and the constant."""
        lone = self.algebra.lone(node)
        if lone is None or lone[0].op != "divide" or not self._is_constant(lone[0].inputs[0]):
            return None
        above, divisor = lone[0].inputs
        factor = lone[1] * self.algebra.form(above).offset
        return None if self._is_steep(divisor) else (divisor, factor)

    def _is_steep(self, node: Node) -> bool:
        """Whether it comes from a function that may span many octaves, unlike a root."""
        return any(
            part.curve and part.curve.name != "Sqrt" for part in self.algebra.form(node).gains
        )

    def _merged(self, node: Node) -> Node:
        form = self.algebra.form(node)
        if len(form.gains) != 2 or any(part.op != "divide" for part in form.gains):
            return node
        (a, gain), (b, other) = form.gains.items()
        if a.inputs[1] is b.inputs[1]:
            for op, sign in (("add", 1), ("subtract", -1)):
                if are_equal(other, sign * gain):
                    both = apply("divide", apply(op, a.inputs[0], b.inputs[0]), a.inputs[1])
                    return Affine(form.offset, gains={both: gain}).node
        return node
