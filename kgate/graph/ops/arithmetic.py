"""Sums, differences and products of two nodes of one size."""

from functools import partial, reduce

import numpy as np
import tensorflow as tf

from kgate.graph import rows
from kgate.graph.lowering import StepLowering, UnsupportedOp, shape_of
from kgate.graph.nodes import Node, apply, scaled
from kgate.graph.ops.base import ElementwiseOp, Interval


class AddOp(ElementwiseOp):
    name = "add"
    traced_from = rows.elementwise("Add", "AddV2", "AddN", "BiasAdd")

    def value(self, node: Node, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a + b

    def bounds(self, node: Node, a: Interval, b: Interval) -> Interval:
        return a[0] + b[0], a[1] + b[1]

    def gradient(self, node: Node, g: np.ndarray, *_: np.ndarray) -> list[np.ndarray]:
        return [g, g]

    def trace(self, lowering: StepLowering, tensor: tf.Tensor) -> Node:
        op = tensor.op
        if op.type == "BiasAdd" and op.get_attr("data_format") == b"NCHW":
            bias = tf.reshape(op.inputs[1], [-1] + [1] * (tensor.shape.rank - 2))
            if lowering.is_dynamic(op.inputs[1]):
                raise UnsupportedOp("BiasAdd", "of a bias that depends on the input")
            return apply(
                self.name, *(lowering.operand(t, shape_of(tensor)) for t in (op.inputs[0], bias))
            )
        return reduce(partial(apply, self.name), lowering.operands(tensor))


class SubtractOp(ElementwiseOp):
    name = "subtract"
    traced_from = rows.elementwise("Sub")

    def value(self, node: Node, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a - b

    def bounds(self, node: Node, a: Interval, b: Interval) -> Interval:
        return a[0] - b[1], a[1] - b[0]

    def gradient(self, node: Node, g: np.ndarray, *_: np.ndarray) -> list[np.ndarray]:
        return [g, -g]


class MultiplyOp(ElementwiseOp):
    name = "multiply"
    traced_from = rows.elementwise("Mul", "Neg", "Square", "SquaredDifference")

    def value(self, node: Node, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a * b

    def bounds(self, node: Node, a: Interval, b: Interval) -> Interval:
        corners = [u * v for u in a for v in b]
        return min(corners), max(corners)

    def gradient(
        self, node: Node, g: np.ndarray, y: np.ndarray, a: np.ndarray, b: np.ndarray
    ) -> list[np.ndarray]:
        return [g * b, g * a]

    def trace(self, lowering: StepLowering, tensor: tf.Tensor) -> Node:
        first, last = tensor.op.inputs[0], tensor.op.inputs[-1]
        match tensor.op.type:
            case "Neg":
                return scaled(lowering.node(first), -1.0)
            case "SquaredDifference":
                difference = apply("subtract", *lowering.operands(tensor))
                return apply(self.name, difference, difference)
        return apply(self.name, *(lowering.operand(t, shape_of(tensor)) for t in (first, last)))
