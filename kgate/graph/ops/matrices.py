"""The ops that read a matrix of weights."""

from functools import reduce
from typing import ClassVar

import numpy as np
import tensorflow as tf

from kgate.graph import rows
from kgate.graph.axes.contracting import contraction
from kgate.graph.lowering import StepLowering, UnsupportedOp, as_weight, rows_of, size_of
from kgate.graph.nodes import Node
from kgate.graph.ops.base import Interval, Op
from kgate.graph.ops.moves import rearranged


class LinearOp(Op):
    """The sum of `inputs[i] @ node.weights[i]`, plus `node.bias` unless that is None."""

    name = "linear"
    traced_from: ClassVar = {
        **dict.fromkeys(("MatMul", "BatchMatMulV2"), rows.matmul),
        **dict.fromkeys(("Einsum", "BatchMatMul", "BatchMatMulV3")),
    }

    def value(self, node: Node, *inputs: np.ndarray) -> np.ndarray:
        total = reduce(np.add, map(np.matmul, inputs, node.weights))
        return total if node.bias is None else total + node.bias

    def bounds(self, node: Node, *inputs: Interval) -> Interval:
        pairs = list(zip(inputs, node.weights, strict=True))
        bias = np.zeros(node.size) if node.bias is None else node.bias
        middle = bias + sum((high + low) / 2 * w.sum(axis=0) for (low, high), w in pairs)
        reach = sum((high - low) / 2 * np.abs(w).sum(axis=0) for (low, high), w in pairs)
        return float(np.min(middle - reach)), float(np.max(middle + reach))

    def gradient(self, node: Node, g: np.ndarray, *_: np.ndarray) -> list[np.ndarray]:
        return [g @ weight.T for weight in node.weights]

    def trace(self, lowering: StepLowering, tensor: tf.Tensor) -> Node:
        op = tensor.op
        if op.type == "Einsum":
            return contraction(lowering, tensor)
        x, matrix = op.inputs
        flags = ("transpose_a", "transpose_b") if op.type == "MatMul" else ("adj_x", "adj_y")
        if (
            lowering.is_dynamic(matrix)
            or matrix.shape.rank != 2
            or rows_of(x) > 1
            or op.get_attr(flags[0])
        ):
            return contraction(lowering, tensor)
        matrix = tf.transpose(matrix) if op.get_attr(flags[1]) else matrix
        return Node(self.name, size_of(tensor), (lowering.node(x),), (as_weight(matrix),))


class DotOp(Op):
    """`a @ b.T` for each of several pairs of matrices.

    `node.shape` is their count, the rows of `a`, the rows of `b`, and the length of a row.
    """

    name = "dot"

    def value(self, node: Node, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        a, b = _matrices(node, a, b)
        return (a @ b.swapaxes(2, 3)).reshape(-1, node.size)

    def bounds(self, node: Node, a: Interval, b: Interval) -> Interval:
        corners = [node.shape[-1] * u * v for u in a for v in b]
        return min(corners), max(corners)

    def gradient(
        self, node: Node, g: np.ndarray, y: np.ndarray, a: np.ndarray, b: np.ndarray
    ) -> list[np.ndarray]:
        (left, right), g = _matrices(node, a, b), g.reshape(len(g), *node.shape[:3])
        return [(g @ right).reshape(a.shape), (g.swapaxes(2, 3) @ left).reshape(b.shape)]


class LookupOp(Op):
    """The row of `node.weights[0]` that the input, of size 1, names.

    In a pass that does not need the row, the input may be an id of another, longer table.
    """

    name = "lookup"
    traced_from: ClassVar = {"GatherV2": rows.along(2), "ResourceGather": None}

    def value(self, node: Node, index: np.ndarray) -> np.ndarray:
        return node.weights[0].take(index[:, 0].astype(np.intp), axis=0, mode="clip")

    def bounds(self, node: Node, index: Interval) -> Interval:
        return float(node.weights[0].min()), float(node.weights[0].max())

    def gradient(self, node: Node, g: np.ndarray, *_: np.ndarray) -> list[np.ndarray]:
        return [np.zeros((len(g), 1))]

    def trace(self, lowering: StepLowering, tensor: tf.Tensor) -> Node:
        table, index, *axis = tensor.op.inputs
        if not lowering.is_dynamic(index):
            return rearranged(lowering, tensor)
        if table.dtype == tf.resource:
            table = tf.raw_ops.ReadVariableOp(resource=table, dtype=tensor.dtype)
        is_table = not lowering.is_dynamic(table) and table.shape.rank == 2
        if not is_table or size_of(index) > 1 or any(map(tf.get_static_value, axis)):
            raise UnsupportedOp(tensor.op.type, "other than of one row of a table of weights")
        ids = lowering.node(_plain_index(index))
        return Node(self.name, size_of(tensor), (ids,), (as_weight(table),))


def _matrices(dot: Node, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    count, height, width, length = dot.shape
    return a.reshape(-1, count, height, length), b.reshape(-1, count, width, length)


def _plain_index(index: tf.Tensor) -> tf.Tensor:
    """Looks through what Keras puts before a look-up: casts, and wrapping negative indices."""
    op = index.op
    if op.type in ("Cast", "Identity"):
        return _plain_index(op.inputs[0])
    if op.type == "SelectV2":
        test, _, otherwise = op.inputs
        if test.op.type == "Less" and test.op.inputs[0] is otherwise:
            limit = tf.get_static_value(test.op.inputs[1])
            return _plain_index(otherwise) if limit == 0 else index
    return index
