"""From a step over a batch to the step of one sequence.

A step graph treats every sequence alike and alone. So an op over the batch is rebuilt for one row
only where that provably holds, at every batch size that the traced shapes allow. The rules that
prove it are here; a member of `OPS` names the one for each TensorFlow op that it is traced from.
"""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.tensor_util import try_evaluate_constant

from kgate.graph.lowering import UnsupportedOp, dependents
from kgate.graph.signature import is_silu

# Stands for an unknown batch size. Sizes are only moved and multiplied, so one that depends on the
# batch is a multiple of this prime.
_UNKNOWN = 10_007

RowRule = Callable[["RowBuilder", tf.Operation], tf.Tensor | list[tf.Tensor]]


def one_row(
    inputs: Sequence[tf.Tensor],
    outputs: Sequence[tf.Tensor],
    rows: Sequence[tf.Tensor],
    rules: Mapping[str, RowRule | None],
) -> list[tf.Tensor]:
    """What `outputs` hold for a sequence whose `inputs` are `rows`, each of shape `[1, ...]`.

    Raises:
        UnsupportedOp: if that may depend on the other sequences, or on how many there are.
    """
    return list(map(RowBuilder(inputs, rows, rules).row, outputs))


class RowBuilder:
    """Gives a rule what one sequence sees of the tensors that an op reads."""

    def __init__(
        self,
        inputs: Sequence[tf.Tensor],
        rows: Sequence[tf.Tensor],
        rules: Mapping[str, RowRule | None],
    ) -> None:
        self.rules = rules
        known = {tensor.shape[0] for tensor in inputs} - {None}
        if len(known) > 1:
            raise UnsupportedOp("states", "of another batch size than the input")
        self.is_known = bool(known)
        self.batch = known.pop() if known else _UNKNOWN
        self.dynamic = dependents(inputs)
        self.rows = {tensor.ref(): row for tensor, row in zip(inputs, rows, strict=True)}

    def row(self, tensor: tf.Tensor) -> tf.Tensor:
        """One row of a tensor whose first axis is the batch."""
        if tensor.ref() not in self.rows:
            op = tensor.op
            value = None if tensor.ref() in self.dynamic else tf.get_static_value(tensor)
            if value is not None:
                _require(op, value.shape[:1] == (self.batch,) and np.all(value == value[:1]))
                self.rows[tensor.ref()] = tf.constant(value[:1])
            elif rule := self.rules.get(op.type):
                rows = tf.nest.flatten(rule(self, op))
                self.rows.update(zip((t.ref() for t in op.outputs), rows, strict=True))
            else:
                _require(op, tensor.ref() in self.dynamic)
                raise UnsupportedOp(op.type)
            if tensor.dtype not in (tf.float32, tf.bool):
                raise UnsupportedOp(op.type, f"with a result of type {tensor.dtype.name}")
        return self.rows[tensor.ref()]

    def shared(self, tensor: tf.Tensor) -> tf.Tensor:
        """A tensor that is the same for every sequence and every batch size."""
        if tensor.ref() not in self.dynamic:
            return tensor
        if not tensor.dtype.is_integer:
            if tensor.op.type == "Cast" and tensor.op.inputs[0].dtype.is_integer:
                return tf.cast(self.shared(tensor.op.inputs[0]), tensor.dtype)
            raise UnsupportedOp(tensor.op.type, "of the input or its size, in place of a weight")
        sizes = self.sizes(tensor)
        if self._counts_rows(sizes):
            raise UnsupportedOp("the batch size", "as a number")
        return tf.constant(sizes, tensor.dtype)

    def operand(self, tensor: tf.Tensor, rank: int) -> tf.Tensor:
        """What a row sees of `tensor`, when that is broadcast to `rank` axes."""
        same_for_all = tensor.ref() not in self.dynamic and tensor.shape[:1] == [1]
        return (
            self.shared(tensor) if tensor.shape.rank != rank or same_for_all else self.row(tensor)
        )

    def sizes(self, tensor: tf.Tensor) -> np.ndarray:
        """The value of a tensor of integers that is fixed, or comes from shapes."""
        op = tensor.op
        if tensor.ref() in self.dynamic:
            if op.type == "Shape":
                return np.array([self.batch, *self.row(op.inputs[0]).shape[1:]])
            if op.type not in _ON_SIZES or not tensor.dtype.is_integer:
                raise UnsupportedOp(op.type, "of the input or its size, in place of a constant")
            count = _ON_SIZES[op.type]
            sizes = [tf.constant(self.sizes(t), t.dtype) for t in op.inputs[:count]]
            tensor = _rebuild(op, [*sizes, *map(self.shared, op.inputs[len(sizes) :])])[0]
        value = try_evaluate_constant(tensor)
        if value is None:
            raise UnsupportedOp(op.type, "as a position or size that is not fixed")
        return np.asarray(value)

    def row_sizes(self, tensor: tf.Tensor) -> list[int]:
        """A size for each axis, of which only the first may depend on the batch."""
        sizes = self.sizes(tensor)
        _require(tensor.op, sizes.size and not self._counts_rows(sizes[1:]))
        return sizes.tolist()

    def _counts_rows(self, sizes: np.ndarray) -> bool:
        return not self.is_known and bool(np.any((sizes % _UNKNOWN == 0) & (sizes != 0)))

    def rebuild(self, op: tf.Operation, batched: slice = slice(1)) -> list[tf.Tensor]:
        """`op` on rows of the inputs that `batched` picks; its other inputs are shared."""
        picked = range(len(op.inputs))[batched]
        inputs = [(self.row if i in picked else self.shared)(t) for i, t in enumerate(op.inputs)]
        return _rebuild(op, inputs)


def _rebuild(op: tf.Operation, inputs: list[tf.Tensor]) -> list[tf.Tensor]:
    attributes = {name: value for name, value in op.node_def.attr.items() if name[0] != "_"}
    dtypes = [tensor.dtype for tensor in op.outputs]
    return op.graph._create_op_internal(op.type, inputs, dtypes, attrs=attributes).outputs


def _require(op: tf.Operation, keeps_rows_apart: object) -> None:
    if not keeps_rows_apart:
        raise UnsupportedOp(op.type, "across the batch")


def elementwise(*types: str) -> dict[str, RowRule]:
    """The `traced_from` of TensorFlow ops that work element by element, with broadcasting."""
    return dict.fromkeys(types, _elementwise)


def unchanged(rows: RowBuilder, op: tf.Operation) -> tf.Tensor:
    return rows.row(op.inputs[0])


def custom_gradient(rows: RowBuilder, op: tf.Operation) -> list[tf.Tensor]:
    if not is_silu(op):
        raise UnsupportedOp(op.type, "(a custom gradient)")
    return [rows.row(op.inputs[0])] * len(op.outputs)


def _elementwise(rows: RowBuilder, op: tf.Operation) -> list[tf.Tensor]:
    rank = op.outputs[0].shape.rank
    inputs = [rows.operand(tensor, rank) for tensor in op.inputs]
    _require(op, any(new is not old for new, old in zip(inputs, op.inputs, strict=True)) and rank)
    return _rebuild(op, inputs)


def matmul(rows: RowBuilder, op: tf.Operation) -> list[tf.Tensor]:
    transposed = op.get_attr("transpose_a" if op.type == "MatMul" else "adj_x")
    _require(op, not transposed and op.inputs[1].shape.rank == 2)
    return rows.rebuild(op)


def last_axis(rows: RowBuilder, op: tf.Operation) -> list[tf.Tensor]:
    _require(op, rows.row(op.inputs[0]).shape.rank > 1)
    return rows.rebuild(op)


def along(axis: int | str, batched: slice = slice(1)) -> RowRule:
    """An op that acts along the axes that one of its inputs or attributes names."""

    def rule(rows: RowBuilder, op: tf.Operation) -> list[tf.Tensor]:
        axes = op.get_attr(axis) if isinstance(axis, str) else rows.sizes(op.inputs[axis])
        rank = rows.row(op.inputs[batched][0]).shape.rank + (op.type in ("Pack", "ExpandDims"))
        _require(op, np.all(axes % rank))
        _require(op, op.type != "GatherV2" or not op.get_attr("batch_dims"))
        return rows.rebuild(op, batched)

    return rule


def transpose(rows: RowBuilder, op: tf.Operation) -> list[tf.Tensor]:
    _require(op, rows.sizes(op.inputs[1])[0] == 0)
    return rows.rebuild(op)


def tile(rows: RowBuilder, op: tf.Operation) -> tf.Tensor:
    source, (first, *rest) = op.inputs[0], rows.row_sizes(op.inputs[1])
    if first == 1:
        return tf.tile(rows.row(source), [1, *rest])
    _require(op, first == rows.batch and source.shape[0] == 1)
    return tf.tile(rows.shared(source), [1, *rest])


def reshape(rows: RowBuilder, op: tf.Operation) -> tf.Tensor:
    row = rows.row(op.inputs[0])
    first, *rest = rows.row_sizes(op.inputs[1])
    _require(op, first == rows.batch or (first == -1 and math.prod(rest) == math.prod(row.shape)))
    return tf.reshape(row, [1, *rest])


def squeeze(rows: RowBuilder, op: tf.Operation) -> list[tf.Tensor]:
    axes = np.array(op.get_attr("squeeze_dims"))
    _require(op, axes.size and np.all(axes % rows.row(op.inputs[0]).shape.rank))
    return rows.rebuild(op)


def broadcast(value: int, shape: int) -> RowRule:
    """An op that broadcasts its input number `value` to the sizes in its input number `shape`."""

    def rule(rows: RowBuilder, op: tf.Operation) -> tf.Tensor:
        sizes = rows.row_sizes(op.inputs[shape])
        _require(op, sizes[0] == rows.batch)
        return tf.broadcast_to(rows.operand(op.inputs[value], len(sizes)), [1, *sizes[1:]])

    return rule


def plain_slice(rows: RowBuilder, op: tf.Operation) -> tf.Tensor:
    begin, (first, *rest) = rows.row_sizes(op.inputs[1]), rows.row_sizes(op.inputs[2])
    _require(op, begin[0] == 0 and first in (-1, rows.batch))
    return tf.slice(rows.row(op.inputs[0]), begin, [1, *rest])


def strided_slice(rows: RowBuilder, op: tf.Operation) -> list[tf.Tensor]:
    begin, end, ellipsis, new_axis, shrink = (
        op.get_attr(f"{name}_mask")
        for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    )
    strides = rows.sizes(op.inputs[3])
    if ellipsis & 1:
        _require(op, len(strides) - 1 - new_axis.bit_count() < rows.row(op.inputs[0]).shape.rank)
    else:
        _require(op, begin & end & ~new_axis & ~shrink & 1 and strides[0] == 1)
    return rows.rebuild(op)


# The ops that may compute sizes from shapes, and how many of their inputs may hold such sizes.
_ON_SIZES: dict[str, int | None] = {
    **dict.fromkeys(("StridedSlice", "GatherV2", "Prod", "Cast", "Identity"), 1),
    **dict.fromkeys(("Pack", "ConcatV2", "Mul")),
}
