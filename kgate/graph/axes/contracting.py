"""From any product of two tensors, as an einsum states it, to products of matrices."""

import math
from string import ascii_letters

import numpy as np
import tensorflow as tf

from kgate.graph.axes.moving import gather
from kgate.graph.axes.windows import Window
from kgate.graph.lowering import StepLowering, UnsupportedOp, as_weight, shape_of
from kgate.graph.nodes import Node


def contraction(lowering: StepLowering, tensor: tf.Tensor) -> Node:
    """`tensor` comes from MatMul, BatchMatMulV2 or Einsum."""
    op = tensor.op
    *names, result = _axis_names(tensor)
    if len(names) != 2 or any(len(set(axes)) < len(axes) for axes in (*names, result)):
        raise UnsupportedOp(op.type, "other than of two tensors, with no axis named twice")
    # An axis of one element is broadcast, which is as if it were not there.
    long = [
        {name: size for name, size in zip(axes, shape_of(t), strict=True) if size > 1}
        for t, axes in zip(op.inputs, names, strict=True)
    ]
    sizes, operands = long[0] | long[1], list(zip(op.inputs, map(list, long), strict=True))
    (a, of_a), (b, of_b) = operands if lowering.is_dynamic(op.inputs[0]) else operands[::-1]
    if not set(of_a) ^ set(of_b) <= set(result):
        raise UnsupportedOp(op.type, "that sums over an axis of one operand alone")
    batch = [name for name in result if name in of_a and name in of_b]
    rows = [name for name in result if name in of_a and name not in of_b]
    columns = [name for name in result if name in of_b and name not in of_a]
    summed = [name for name in of_a if name not in result]
    count, height, length, width = (
        math.prod(sizes[name] for name in axes) for axes in (batch, rows, summed, columns)
    )

    def arranged(size: int, axes: list[str], order: list[str]) -> np.ndarray:
        places = np.arange(size).reshape([sizes[name] for name in axes])
        return places.transpose([axes.index(name) for name in order])

    x = lowering.node(a)
    left = arranged(x.size, of_a, batch + rows + summed)
    if lowering.is_dynamic(b):
        other = lowering.node(b)
        right = gather([other], arranged(other.size, of_b, batch + columns + summed))
        size = count * height * width
        y = Node("dot", size, (gather([x], left), right), shape=(count, height, width, length))
    else:
        order = [of_b.index(name) for name in batch + summed + columns]
        matrices = tf.transpose(tf.reshape(b, [sizes[name] for name in of_b]), order)
        pairs = zip(
            left.reshape(count, -1), tf.split(tf.reshape(matrices, [-1, width]), count), strict=True
        )
        parts = [_by_matrix(gather([x], index), matrix) for index, matrix in pairs]
        y = gather(parts, np.arange(count * height * width))
    return gather([y], arranged(y.size, batch + rows + columns, [n for n in result if n in sizes]))


def _by_matrix(x: Node, matrix: tf.Tensor) -> Node:
    length, width = shape_of(matrix)
    if x.size == length:
        return Node("linear", width, (x,), (as_weight(matrix),))
    window = Window.of_rows(x.size // length, length)
    return Node("convolution", window.positions * width, (x,), (as_weight(matrix),), window=window)


def _axis_names(tensor: tf.Tensor) -> list[str]:
    """A letter for each axis of each input, and then of the result."""
    op = tensor.op
    if op.type == "Einsum":
        equation = op.get_attr("equation").decode()
    else:
        flags = ("transpose_a", "transpose_b") if op.type == "MatMul" else ("adj_x", "adj_y")
        left, right = (("ik", "ki")[op.get_attr(flags[0])], ("kj", "jk")[op.get_attr(flags[1])])
        equation = f"...{left},...{right}->...ij"
    spare = "".join(letter for letter in ascii_letters if letter not in equation)
    terms = zip(equation.replace("->", ",").split(","), (*op.inputs, tensor), strict=True)
    return [
        term.replace("...", spare[len(spare) - (t.shape.rank - len(term) + 3) :])
        for term, t in terms
    ]
