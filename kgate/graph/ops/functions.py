"""Any function of one value, and division."""

import math
from functools import partial

import numpy as np
import tensorflow as tf

from kgate.graph import rows
from kgate.graph.curves import CURVES, ScalarCurve, power
from kgate.graph.lowering import StepLowering, UnsupportedOp, shape_of
from kgate.graph.nodes import Node, apply, constant, mapped, scaled
from kgate.graph.ops.base import ElementwiseOp, Interval
from kgate.graph.ops.choices import differs


class FunctionOp(ElementwiseOp):
    """`node.curve` of each element.

    `value` is finite everywhere, since rounding can take an argument just out of the domain.
    """

    name = "function"
    traced_from = rows.elementwise(*CURVES, "Pow")
    any_scale = True

    def value(self, node: Node, x: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            y = self.scan_value(node, x)
            if np.isfinite(y).all():
                return y
            mirrored = np.where(np.isnan(y), self.scan_value(node, -x), y)
            return np.where(np.isfinite(mirrored), mirrored, 0 * x)

    def scan_value(self, node: Node, x: np.ndarray) -> np.ndarray:
        return curve_of(node).value(x)

    def bounds(self, node: Node, x: Interval) -> Interval:
        """Of as many arguments as 16 bits have."""
        with np.errstate(all="ignore"):
            y = self.scan_value(node, np.linspace(*x, 2**16 + 1))
        y = y[~np.isnan(y)]
        return (float(y.min()), float(y.max())) if len(y) else (0.0, 0.0)

    def gradient(self, node: Node, g: np.ndarray, y: np.ndarray, x: np.ndarray) -> list[np.ndarray]:
        return [curve_of(node).gradient(g, y, x)]

    def trace(self, lowering: StepLowering, tensor: tf.Tensor) -> Node:
        if tensor.op.type != "Pow":
            return mapped(CURVES[tensor.op.type], *lowering.operands(tensor))
        base, exponent = lowering.operands(tensor)
        if (fixed := number_of(exponent)) is not None:
            return _raised(base, fixed)
        if (fixed := number_of(base)) is not None and fixed > 0:
            return mapped(CURVES["Exp"], scaled(exponent, math.log(fixed)))
        if lowering.differentiable:
            raise UnsupportedOp("Pow", "where neither base nor exponent is one fixed number")
        return mapped(CURVES["Exp"], apply("multiply", exponent, mapped(CURVES["Log"], base)))


class DivideOp(ElementwiseOp):
    name = "divide"
    traced_from = rows.elementwise("RealDiv", "Div", "DivNoNan", "Reciprocal", "Inv")

    def value(self, node: Node, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a / b

    def bounds(self, node: Node, a: Interval, b: Interval) -> Interval:
        if b[0] <= 0 <= b[1]:
            return -math.inf, math.inf
        corners = [u / v for u in a for v in b]
        return min(corners), max(corners)

    def gradient(
        self, node: Node, g: np.ndarray, y: np.ndarray, a: np.ndarray, b: np.ndarray
    ) -> list[np.ndarray]:
        return [g / b, -g * y / b]

    def trace(self, lowering: StepLowering, tensor: tf.Tensor) -> Node:
        op, operand = tensor.op, partial(lowering.operand, shape=shape_of(tensor))
        if len(op.inputs) == 1:
            return _raised(operand(op.inputs[0]), -1)
        a, b = op.inputs
        if not lowering.is_dynamic(b):
            factor = tf.math.reciprocal_no_nan(b) if op.type == "DivNoNan" else 1 / b
            return apply("multiply", operand(a), operand(factor))
        a, b = operand(a), operand(b)
        if op.type != "DivNoNan":
            return apply(self.name, a, b)
        zero, one = constant(0, b.size), constant(1, b.size)
        valid = differs(b, zero)
        return apply("where", valid, apply(self.name, a, apply("where", valid, b, one)), zero)


def curve_of(node: Node) -> ScalarCurve:
    assert node.curve is not None
    return node.curve


def number_of(node: Node) -> float | None:
    """The one number that all elements of a fixed constant hold, if there is one."""
    if node.op != "constant" or not isinstance(node.value, np.ndarray):
        return None
    return float(node.value[0]) if (node.value == node.value[0]).all() else None


def _raised(x: Node, exponent: float) -> Node:
    match exponent:
        case 0:
            return constant(1, x.size)
        case 1:
            return x
        case 2:
            return apply("multiply", x, x)
        case -1:
            return apply("divide", constant(1, x.size), x)
        case 0.5 | -0.5:
            return mapped(CURVES["Sqrt" if exponent > 0 else "Rsqrt"], x)
    return mapped(power(exponent), x)
