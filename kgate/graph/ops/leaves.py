"""The ops that read no other node."""

from typing import ClassVar

import numpy as np
import tensorflow as tf

from kgate.graph import rows
from kgate.graph.lowering import StepLowering, UnsupportedOp, size_of
from kgate.graph.nodes import Node, constant
from kgate.graph.ops.base import Interval, Op


class InputOp(Op):
    """x, a state or a mask. Whoever runs the graph gives its value and its range."""

    name = "input"

    def value(self, node: Node) -> np.ndarray:
        raise ValueError(f"{node} is not among the graph's inputs")

    def bounds(self, node: Node) -> Interval:
        return -np.inf, np.inf

    def gradient(self, node: Node, g: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
        return []


class ConstantOp(Op):
    """`node.value`, of shape `[size]`, for every sequence."""

    name = "constant"
    traced_from: ClassVar = {
        **rows.elementwise("OnesLike", "ZerosLike"),
        "Fill": rows.broadcast(1, 0),
    }

    def value(self, node: Node) -> np.ndarray:
        return np.asarray(node.value)

    def bounds(self, node: Node) -> Interval:
        return float(self.value(node).min()), float(self.value(node).max())

    def gradient(self, node: Node, g: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
        return []

    def trace(self, lowering: StepLowering, tensor: tf.Tensor) -> Node:
        if tensor.op.type == "Fill":  # One that only the batch size shapes is gone by now.
            raise UnsupportedOp("Fill")
        return constant(float(tensor.op.type == "OnesLike"), size_of(tensor))
