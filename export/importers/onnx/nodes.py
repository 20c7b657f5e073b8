"""A node with the values of its inputs, and the frame in which it computes."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
from onnx import helper

from export.importers.onnx.elements import (
    BatchAxis,
    CannotImport,
    Operand,
    Traced,
    ids_of,
    own_ids,
    stored_order,
    varies,
)
from export.importers.onnx.plan import Planned
from export.importers.onnx.signals import Signals

if TYPE_CHECKING:
    from export.importers.onnx.reading import GraphReader


class OnnxNode:
    """`inputs` holds None where an optional one is left out."""

    def __init__(self, proto: onnx.NodeProto, inputs: list[Any], reader: "GraphReader") -> None:
        self.proto, self.inputs, self.reader = proto, inputs, reader
        self.op, self.signals, self.opset = proto.op_type, reader.signals, reader.file.opset
        self._attributes = {one.name: one for one in proto.attribute}

    def get(self, name: str, default: Any = None, position: int | None = None) -> Any:
        """An attribute; or the constant input at `position`, where later opsets moved it there."""
        if position is not None and self.input(position) is not None:
            return self.constant(position).tolist()
        if name not in self._attributes:
            return default
        value = helper.get_attribute_value(self._attributes[name])
        if isinstance(value, onnx.TensorProto):
            return self.reader.file.array(value)
        if isinstance(value, list):
            return [one.decode() if isinstance(one, bytes) else one for one in value]
        return value.decode() if isinstance(value, bytes) else value

    def input(self, position: int) -> Any:
        return self.inputs[position] if position < len(self.inputs) else None

    def constant(self, position: int) -> np.ndarray:
        self.require_constant([position])
        return self.inputs[position]

    def require_constant(self, positions: Sequence[int]) -> None:
        names = [self.proto.input[p] for p in positions if isinstance(self.input(p), Traced)]
        if names:
            raise CannotImport(
                f"takes {', '.join(map(repr, names))} from the model's inputs, and needs "
                "constants there. Store them in the file as initializers"
            )

    def frame(self, operands: Sequence[Operand], mixed: Collection[int] = ()) -> "Frame":
        """For an op that reads along the `mixed` axes, and treats the others' entries alike."""
        return Frame(self.signals, self.reader.batch, operands, mixed)


class Frame:
    """The first sequence's part of an op's operands, which are given one rank.

    Attributes:
        time: the axis along which the op goes step by step; None if it needs all at once.
        others: the axes other than time and the mixed ones that have several entries.
    """

    def __init__(
        self, signals: Signals, batch: int, operands: Sequence[Operand], mixed: Collection[int]
    ) -> None:
        rank = max(one.ndim for one in operands)
        operands = [with_rank(one, rank) for one in operands]
        self.signals, self.batch = signals, BatchAxis.of(batch, operands)
        self.batch.check_apart(mixed)
        self.operands = [self.batch.first(one) for one in operands]
        self.shape = tuple(max(one.shape[axis] for one in self.operands) for axis in range(rank))
        signals.reserve(self.shape)
        traced = [one.ids for one in self.operands if isinstance(one, Traced)]
        self.ids = max(traced, key=np.size)
        fixed = [one for one in self.operands if isinstance(one, np.ndarray)]
        uneven = [axis for axis in range(rank) if any(varies(one, axis) for one in fixed)]
        self.time = signals.time_axis(traced, [*mixed, *uneven])
        rest = [a for a in range(rank) if self.shape[a] > 1 and a != self.time and a not in mixed]
        self.others = stored_order(self.ids, rest)

    def signal(self, operand: Operand, *groups: Sequence[int]) -> Planned:
        """`operand`, with an axis for each group of its axes. Those left out have one entry."""
        ids = ids_of(operand)
        shape = [math.prod(ids.shape[axis] for axis in group) for group in groups]
        ids = ids.transpose(self._order(groups))
        if self.time is None:
            return self.signals.vector(ids, shape)
        steps = np.broadcast_to(ids, (self.shape[self.time], *ids.shape[1:]))
        return self.signals.sequence(steps, shape)

    def weight(self, value: np.ndarray, *groups: Sequence[int]) -> np.ndarray:
        """A constant, laid out as `signal` would."""
        shape = [math.prod(value.shape[axis] for axis in group) for group in groups]
        value = value if self.time is None else value.take([0], self.time)
        return value.transpose(self._order(groups)).reshape(shape)

    def result(self, signal: Planned, axes: Sequence[int], sizes: dict[int, int]) -> Traced:
        """The tensor whose `axes` are those of `signal`. `sizes` holds those that have changed."""
        order = self._order([axes])
        ids = own_ids(signal).reshape([sizes.get(axis, self.shape[axis]) for axis in order])
        return self.batch.spread(ids.transpose(np.argsort(order)))

    def _order(self, groups: Sequence[Sequence[int]]) -> list[int]:
        named = [*([] if self.time is None else [self.time]), *(a for g in groups for a in g)]
        return named + [axis for axis in range(len(self.shape)) if axis not in named]

    @property
    def rows(self) -> list[list[int]]:
        """The other axes as one group, if there are any."""
        return [self.others] if self.others else []


def with_rank(operand: Operand, rank: int) -> Any:
    return reshape(operand, (1,) * (rank - operand.ndim) + operand.shape)


def reshape(operand: Operand, shape: Sequence[int]) -> Any:
    if isinstance(operand, Traced):
        return Traced(operand.ids.reshape(shape))
    return operand.reshape(shape)


@dataclass(frozen=True)
class Unset:
    """Whatever follows from an input that is a setting, and was given no value."""

    name: str
