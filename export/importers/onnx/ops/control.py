"""Branches on constants, and loops, which are unrolled for `rolling` to find their cell."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from export.importers.onnx.elements import CannotImport, Operand, Traced
from export.importers.onnx.nodes import OnnxNode, reshape
from export.importers.onnx.ops.moves import concatenated


def _number(value: Operand) -> Any:
    if isinstance(value, Traced):
        raise CannotImport("decides by the model's input what to run, which is not supported")
    return value.item()


def _if(node: OnnxNode) -> list[Any]:
    branch = "then_branch" if _number(node.inputs[0]) else "else_branch"
    return node.reader.read(node.get(branch), {})


def _body(node: OnnxNode, inputs: Sequence[Any]) -> list[Any]:
    body = node.get("body")
    names = [port.name for port in body.input]
    return node.reader.read(body, dict(zip(names, inputs, strict=True)))


def _loop(node: OnnxNode) -> list[Any]:
    count, condition, *states = node.inputs
    goes_on, rows = np.array(True) if condition is None else condition, []
    for step in itertools.count() if count is None else range(_number(count)):
        if condition is not None and not _number(goes_on):
            break
        goes_on, *outputs = _body(node, [np.array(step, np.int64), goes_on, *states])
        states = outputs[: len(states)]
        rows.append(outputs[len(states) :])
    return [*states, *(_stacked(node, parts, 0) for parts in zip(*rows, strict=True))]


def _scan(node: OnnxNode) -> list[Any]:
    if node.opset < 9:
        raise CannotImport("is supported from opset 9 on")
    count = node.get("num_scan_inputs")
    states, sequences = node.inputs[:-count], []
    for index, x in enumerate(node.inputs[-count:]):
        axis, order = _direction(node, "input", index)
        sequences.append(_unstacked(x, axis)[order])
    rows = []
    for xs in zip(*sequences, strict=True):
        outputs = _body(node, [*states, *xs])
        states = outputs[: len(states)]
        rows.append(outputs[len(states) :])
    stacks = []
    for index, parts in enumerate(zip(*rows, strict=True)):
        axis, order = _direction(node, "output", index)
        stacks.append(_stacked(node, parts[order], axis))
    return [*states, *stacks]


def _direction(node: OnnxNode, side: str, index: int) -> tuple[int, slice]:
    axis, is_reversed = (
        node.get(f"scan_{side}_{name}", [0] * (index + 1))[index] for name in ("axes", "directions")
    )
    return axis, slice(None, None, -1 if is_reversed else 1)


def _unstacked(x: Operand, axis: int) -> list[Any]:
    if isinstance(x, Traced):
        return [Traced(np.asarray(ids)) for ids in np.moveaxis(x.ids, axis, 0)]
    return list(map(np.asarray, np.moveaxis(x, axis, 0)))


def _stacked(node: OnnxNode, parts: Sequence[Operand], axis: int) -> Any:
    shape = np.expand_dims(np.broadcast_to(0, parts[0].shape), axis).shape
    return concatenated(node, [reshape(part, shape) for part in parts], axis)


def _from_sequence(node: OnnxNode) -> Any:
    join = _stacked if node.get("new_axis") else concatenated
    return join(node, node.inputs[0], node.get("axis"))


def _insert(node: OnnxNode) -> tuple[Any, ...]:
    parts, place = node.inputs[0], node.get("position", len(node.inputs[0]), 2)
    return (*parts[:place], node.inputs[1], *parts[place:])


def _to_sequence(node: OnnxNode) -> tuple[Any, ...]:
    x, axis, sizes = node.inputs[0], node.get("axis", 0), node.get("split", None, 1)
    if sizes is None and not node.get("keepdims", 1):
        return tuple(_unstacked(x, axis))
    ends = np.cumsum(sizes)[:-1] if np.ndim(sizes) else range(sizes or 1, x.shape[axis], sizes or 1)
    if isinstance(x, Traced):
        return tuple(map(Traced, np.split(x.ids, ends, axis)))
    return tuple(np.split(x, ends, axis))


# A sequence of tensors is a tuple.
RULES = {
    "ConcatFromSequence": _from_sequence,
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
    "SequenceAt": lambda node: node.inputs[0][_number(node.inputs[1])],
    "SequenceConstruct": lambda node: tuple(node.inputs),
    "SequenceEmpty": lambda node: (),
    "SequenceInsert": _insert,
    "SequenceLength": lambda node: np.array(len(node.inputs[0]), np.int64),
    "SplitToSequence": _to_sequence,
}
