"""Ops between a value and one number for each of its rows. A row is a run of elements."""

import math
from typing import ClassVar

import numpy as np
import tensorflow as tf

from kgate.graph import rows
from kgate.graph.axes.moving import gather
from kgate.graph.axes.windows import Sweep, Window
from kgate.graph.curves import CURVES, DETACHED
from kgate.graph.lowering import StepLowering, rows_of, shape_of, size_of
from kgate.graph.nodes import Node, apply, constant, mapped, scaled
from kgate.graph.ops.base import Interval, Op
from kgate.graph.ops.choices import greater
from kgate.graph.ops.functions import DivideOp


class SumOp(Op):
    """The sum of each of `node.size` rows."""

    name = "sum"
    traced_from: ClassVar = {
        **dict.fromkeys(("Sum", "Mean", "Max", "Min", "EuclideanNorm"), rows.along(1)),
        "LogSoftmax": rows.last_axis,
    }

    def value(self, node: Node, x: np.ndarray) -> np.ndarray:
        return in_rows(x, node.size).sum(axis=-1)

    def bounds(self, node: Node, x: Interval) -> Interval:
        return x[0] * length_of(node), x[1] * length_of(node)

    def gradient(self, node: Node, g: np.ndarray, *_: np.ndarray) -> list[np.ndarray]:
        return [g.repeat(length_of(node), axis=1)]

    def trace(self, lowering: StepLowering, tensor: tf.Tensor) -> Node:
        op, source = tensor.op, tensor.op.inputs[0]
        x, shape = lowering.node(source), shape_of(source)
        if op.type == "LogSoftmax":
            return log_softmax(x, rows_of(source), for_scan=lowering.differentiable)
        axes = np.unique(lowering.fixed(op, op.inputs[1]) % max(len(shape), 1))
        order = np.moveaxis(np.arange(x.size).reshape(shape), axes, range(-len(axes), 0))
        x, along = gather([x], order), _Rows(size_of(tensor), x.size, lowering.differentiable)
        match op.type:
            case "Sum":
                return along.sum(x)
            case "Mean":
                return scaled(along.sum(x), along.count / x.size)
            case "EuclideanNorm":
                return mapped(CURVES["Sqrt"], along.sum(apply("multiply", x, x)))
            case "Max":
                return along.largest(x)
        return scaled(along.largest(scaled(x, -1)), -1)


class NormOp(Op):
    """`sqrt(node.epsilon + the sum of squares)` of each of `node.size` rows.

    A row runs through each of one or two inputs of one size. No square is ever stored, so a small
    norm is as precise as its inputs.
    """

    name = "norm"
    any_scale = True

    def value(self, node: Node, *parts: np.ndarray) -> np.ndarray:
        return _norms(node, node.size, *parts)

    def bounds(self, node: Node, *parts: Interval) -> Interval:
        ends = [(max(low, -high, 0), max(-low, high)) for low, high in parts]
        low, high = np.sqrt(node.epsilon + length_of(node) * np.square(ends).sum(axis=0))
        return float(low), float(high)

    def gradient(
        self, node: Node, g: np.ndarray, y: np.ndarray, *parts: np.ndarray
    ) -> list[np.ndarray]:
        return [x * (g / y).repeat(length_of(node), axis=1) for x in parts]


class NormalizeOp(Op):
    """Each of `node.rows` rows over its norm, as `NormOp` has that. A row of zeros stays so."""

    name = "normalize"
    any_scale = True

    def value(self, node: Node, x: np.ndarray) -> np.ndarray:
        return _quotient(x, _norms(node, node.rows, x))

    def bounds(self, node: Node, x: Interval) -> Interval:
        low, high = (end / math.sqrt(node.epsilon + end**2) if end else 0.0 for end in x)
        return min(low, 0.0), max(high, 0.0)

    def gradient(self, node: Node, g: np.ndarray, y: np.ndarray, x: np.ndarray) -> list[np.ndarray]:
        along = in_rows(g * y, node.rows).sum(axis=-1).repeat(node.size // node.rows, axis=1)
        return [_quotient(g - y * along, _norms(node, node.rows, x))]


class QuotientOp(Op):
    """Each row of the first input over one element of the second. It is 0 where that is 0."""

    name = "quotient"
    any_scale = True

    def value(self, node: Node, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return _quotient(a, b)

    def bounds(self, node: Node, a: Interval, b: Interval) -> Interval:
        return DivideOp().bounds(node, a, b)

    def gradient(
        self, node: Node, g: np.ndarray, y: np.ndarray, a: np.ndarray, b: np.ndarray
    ) -> list[np.ndarray]:
        return [_quotient(g, b), _quotient(-in_rows(g * y, b.shape[1]).sum(axis=-1), b)]


class _Rows:
    """Makes nodes over `size` elements in `count` rows. The scan sums and repeats by products."""

    def __init__(self, count: int, size: int, for_scan: bool) -> None:
        self.count, self.for_scan = count, for_scan
        self.owners = np.arange(count).repeat(size // count)

    def sum(self, x: Node) -> Node:
        if x.size == self.count:
            return x
        if self.for_scan:
            return Node("linear", self.count, (x,), (self._members(),))
        return Node("sum", self.count, (x,))

    def repeated(self, x: Node) -> Node:
        if self.for_scan:
            return Node("linear", len(self.owners), (x,), (self._members().T,))
        return gather([x], self.owners)

    def peak(self, x: Node) -> Node:
        """The largest of each row. In the scan a tie's gradient goes to one element."""
        length = x.size // self.count
        if not self.for_scan and length > 1:
            window = Window(1, Sweep(self.count, self.count), Sweep(length, 1, length), 1)
            return Node("max_pool", self.count, (x,), window=window)
        while x.size > self.count:  # Of two halves, which may overlap.
            grid = np.arange(x.size).reshape(self.count, -1)
            half = -(-grid.shape[1] // 2)
            x = apply("maximum", gather([x], grid[:, :half]), gather([x], grid[:, -half:]))
        return x

    def largest(self, x: Node) -> Node:
        """The same, but elements that tie share the gradient, as in TensorFlow."""
        if not self.for_scan:
            return self.peak(x)
        ties = greater(x, self.repeated(self.peak(x)), closed=True)
        tied = apply("where", ties, x, constant(0, x.size))
        return apply("divide", self.sum(tied), self.sum(ties))

    def _members(self) -> np.ndarray:
        return np.eye(self.count, dtype=np.float32)[self.owners]


def log_softmax(x: Node, count: int, *, for_scan: bool = False) -> Node:
    """Of each of `count` rows."""
    along = _Rows(count, x.size, for_scan)
    top = along.peak(x)
    below = apply("subtract", x, along.repeated(mapped(DETACHED, top) if for_scan else top))
    total = along.sum(mapped(CURVES["Exp"], below))
    if not for_scan:  # It is never less, and the logarithm's table need not go near its pole.
        total = Node("clip", count, (total,), bounds=(1.0, math.inf))
    return apply("subtract", below, along.repeated(mapped(CURVES["Log"], total)))


def length_of(node: Node) -> int:
    """How many elements of an input go into each of the node's."""
    return node.inputs[0].size // node.size


def in_rows(x: np.ndarray, count: int) -> np.ndarray:
    return x.reshape(len(x), count, x.shape[1] // count)


def _norms(node: Node, count: int, *parts: np.ndarray) -> np.ndarray:
    return np.sqrt(sum(np.square(in_rows(x, count)).sum(axis=-1) for x in parts) + node.epsilon)


def _quotient(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (in_rows(a, b.shape[1]) / np.where(b == 0, np.inf, b)[..., None]).reshape(a.shape)
