"""Comparing two values, and choosing between them. A truth is 1 or 0."""

from typing import Any

import numpy as np
import tensorflow as tf

from kgate.graph import rows
from kgate.graph.lowering import StepLowering, UnsupportedOp
from kgate.graph.nodes import Node, apply, constant
from kgate.graph.ops.base import ElementwiseOp, Interval


class MaximumOp(ElementwiseOp):
    """Traced by `ClipOp`, which keeps the maximum with one fixed number for itself."""

    name = "maximum"

    def value(self, node: Node, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.maximum(a, b)

    def bounds(self, node: Node, a: Interval, b: Interval) -> Interval:
        low, high = self.value(node, np.array(a), np.array(b))
        return float(low), float(high)

    def gradient(
        self, node: Node, g: np.ndarray, y: np.ndarray, a: np.ndarray, b: np.ndarray
    ) -> list[np.ndarray]:
        # On a tie TensorFlow gives the gradient to the first operand.
        first = a >= b if self.name == "maximum" else a <= b
        return [np.where(first, g, 0), np.where(first, 0, g)]


class MinimumOp(MaximumOp):
    name = "minimum"

    def value(self, node: Node, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.minimum(a, b)


class GreaterOp(ElementwiseOp):
    """`a > b`, or `a >= b` if the node is `closed`."""

    name = "greater"
    traced_from = rows.elementwise(
        *("Greater", "GreaterEqual", "Less", "LessEqual", "Equal", "NotEqual"),
        *("LogicalAnd", "LogicalOr", "LogicalNot"),
    )

    def value(self, node: Node, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.where(a >= b if node.closed else a > b, 1.0, 0.0)

    def bounds(self, node: Node, a: Interval, b: Interval) -> Interval:
        return 0.0, 1.0

    def gradient(self, node: Node, g: np.ndarray, *_: np.ndarray) -> list[Any]:
        return [0.0, 0.0]

    def trace(self, lowering: StepLowering, tensor: tf.Tensor) -> Node:
        operands = lowering.operands(tensor)
        match kind := tensor.op.type:
            case "LogicalAnd":
                return apply("multiply", *operands)
            case "LogicalOr":
                return apply("maximum", *operands)
            case "LogicalNot":
                return _opposite(*operands)
            case "Equal":
                return _equals(*operands)
            case "NotEqual":
                return differs(*operands)
        a, b = operands if kind.startswith("Greater") else operands[::-1]
        return greater(a, b, closed=kind.endswith("Equal"))


class WhereOp(ElementwiseOp):
    """The second input where the first is true, and the third elsewhere."""

    name = "where"
    traced_from = rows.elementwise("Select", "SelectV2")

    def value(self, node: Node, truth: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.where(truth > 0.5, a, b)

    def bounds(self, node: Node, truth: Interval, a: Interval, b: Interval) -> Interval:
        return min(a[0], b[0]), max(a[1], b[1])

    def gradient(
        self, node: Node, g: np.ndarray, y: np.ndarray, truth: np.ndarray, *_: np.ndarray
    ) -> list[Any]:
        return [0.0, np.where(truth > 0.5, g, 0), np.where(truth > 0.5, 0, g)]

    def trace(self, lowering: StepLowering, tensor: tf.Tensor) -> Node:
        if tensor.op.type == "Select" and tensor.op.inputs[0].shape != tensor.shape:
            raise UnsupportedOp("Select", "of whole rows")
        return super().trace(lowering, tensor)


def greater(a: Node, b: Node, *, closed: bool) -> Node:
    return Node("greater", a.size, (a, b), closed=closed)


def differs(a: Node, b: Node) -> Node:
    return _opposite(_equals(a, b))


def _equals(a: Node, b: Node) -> Node:
    return apply("multiply", greater(a, b, closed=True), greater(b, a, closed=True))


def _opposite(truth: Node) -> Node:
    return apply("subtract", constant(1, truth.size), truth)
