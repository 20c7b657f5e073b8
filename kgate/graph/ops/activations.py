"""The nonlinear functions."""

import math
from typing import ClassVar

import numpy as np
import tensorflow as tf

from kgate.graph import rows
from kgate.graph.lowering import StepLowering, rows_of
from kgate.graph.nodes import Node, apply, scaled
from kgate.graph.ops.base import ElementwiseOp, Interval, Op


class SigmoidOp(ElementwiseOp):
    name = "sigmoid"
    traced_from = rows.elementwise("Sigmoid")
    unit_range = True
    saturation = 11.0

    def value(self, node: Node, x: np.ndarray) -> np.ndarray:
        return 0.5 + 0.5 * np.tanh(0.5 * x)

    def scan_value(self, node: Node, x: np.ndarray) -> np.ndarray:
        # This keeps its precision near 0. In NumPy it would overflow.
        return 1 / (np.expm1(-x) + 2)

    def bounds(self, node: Node, x: Interval) -> Interval:
        return 0.0, 1.0

    def gradient(self, node: Node, g: np.ndarray, y: np.ndarray, x: np.ndarray) -> list[np.ndarray]:
        return [g * y * (1 - y)]


class TanhOp(ElementwiseOp):
    name = "tanh"
    traced_from = rows.elementwise("Tanh")
    unit_range = True
    saturation = 6.0

    def value(self, node: Node, x: np.ndarray) -> np.ndarray:
        return np.tanh(x)

    def bounds(self, node: Node, x: Interval) -> Interval:
        return -1.0, 1.0

    def gradient(self, node: Node, g: np.ndarray, y: np.ndarray, x: np.ndarray) -> list[np.ndarray]:
        return [g * (1 - y * y)]


class ClipOp(ElementwiseOp):
    """The input held within `node.bounds`, which may be infinite: relu is `(0, inf)`."""

    name = "clip"
    traced_from = rows.elementwise("Relu", "Relu6", "LeakyRelu", "Abs", "Maximum", "Minimum")

    def value(self, node: Node, x: np.ndarray) -> np.ndarray:
        return np.clip(x, *node.bounds)

    def bounds(self, node: Node, x: Interval) -> Interval:
        low, high = np.clip(x, *node.bounds)
        return float(low), float(high)

    def gradient(self, node: Node, g: np.ndarray, y: np.ndarray, x: np.ndarray) -> list[np.ndarray]:
        low, high = node.bounds
        above, below = (x >= low, x <= high) if node.closed else (x > low, x < high)
        return [np.where(above, np.where(below, g, 0), 0)]

    def trace(self, lowering: StepLowering, tensor: tf.Tensor) -> Node:
        op = tensor.op
        if op.type in ("Maximum", "Minimum"):
            return _extreme(lowering, op)
        x = lowering.node(op.inputs[0])
        positive = _clip(x, 0.0, 6.0 if op.type == "Relu6" else math.inf)
        match op.type:
            case "LeakyRelu":
                slope = op.get_attr("alpha")
                return apply("add", scaled(positive, 1 - slope), scaled(x, slope))
            case "Abs":
                return apply("subtract", positive, _clip(x, -math.inf, 0.0))
        return positive


class SoftmaxOp(Op):
    """Of each of `node.rows` rows."""

    name = "softmax"
    traced_from: ClassVar = {"Softmax": rows.last_axis}
    unit_range = True

    def value(self, node: Node, x: np.ndarray) -> np.ndarray:
        x = x.reshape(len(x), node.rows, node.size // node.rows)
        powers = np.exp(x - x.max(axis=-1, keepdims=True))
        return (powers / powers.sum(axis=-1, keepdims=True)).reshape(-1, node.size)

    def bounds(self, node: Node, x: Interval) -> Interval:
        return 0.0, 1.0

    def gradient(self, node: Node, g: np.ndarray, y: np.ndarray, x: np.ndarray) -> list[np.ndarray]:
        g, y = (values.reshape(len(x), node.rows, -1) for values in (g, y))
        return [(y * (g - (g * y).sum(axis=-1, keepdims=True))).reshape(x.shape)]

    def trace(self, lowering: StepLowering, tensor: tf.Tensor) -> Node:
        x = lowering.node(tensor.op.inputs[0])
        return Node(self.name, x.size, (x,), rows=rows_of(tensor))


def _clip(node: Node, low: float, high: float, closed: bool = False) -> Node:
    # A minimum and then a maximum are one clip, whose range is then known on both sides.
    if node.op == "clip" and node.closed == closed:
        both = max(low, node.bounds[0]), min(high, node.bounds[1])
        if both[0] < both[1]:
            node, (low, high) = node.inputs[0], both
    return Node("clip", node.size, (node,), bounds=(low, high), closed=closed)


def _extreme(lowering: StepLowering, op: tf.Operation) -> Node:
    x, limit = sorted(op.inputs, key=lowering.is_dynamic, reverse=True)
    bound = tf.get_static_value(limit)
    if bound is None or np.size(bound) != 1:
        return apply(op.type.lower(), *lowering.operands(op.outputs[0]))
    bound = float(np.ravel(bound)[0])
    low, high = (bound, math.inf) if op.type == "Maximum" else (-math.inf, bound)
    # On a tie TensorFlow gives the gradient to the first operand.
    return _clip(lowering.node(x), low, high, closed=x is op.inputs[0])
