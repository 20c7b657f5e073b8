"""The ops that move elements, and compute nothing."""

import inspect
from typing import ClassVar

import numpy as np
import tensorflow as tf

from kgate.graph import rows
from kgate.graph.lowering import StepLowering, UnsupportedOp, size_of
from kgate.graph.nodes import Node
from kgate.graph.ops.base import Interval, Op


class SliceOp(Op):
    """`x[:, node.start : node.start + node.size]`. A slice of the whole is traced to no node."""

    name = "slice"
    traced_from: ClassVar = {
        **rows.elementwise("Identity", "Cast"),
        **dict.fromkeys(("StopGradient", "IdentityN")),
        **dict.fromkeys(("ReverseV2", "ExpandDims"), rows.along(1)),
        **dict.fromkeys(("SplitV", "Roll"), rows.along(2)),
        "Split": rows.along(0, slice(1, 2)),
        "Unpack": rows.along("axis"),
        "Slice": rows.plain_slice,
        "StridedSlice": rows.strided_slice,
        "EnsureShape": rows.unchanged,
        "Reshape": rows.reshape,
        "Squeeze": rows.squeeze,
        "Transpose": rows.transpose,
        "Tile": rows.tile,
        "BroadcastTo": rows.broadcast(0, 1),
    }

    def value(self, node: Node, x: np.ndarray) -> np.ndarray:
        return x[:, node.start : node.start + node.size]

    def bounds(self, node: Node, x: Interval) -> Interval:
        return x

    def gradient(self, node: Node, g: np.ndarray, y: np.ndarray, x: np.ndarray) -> list[np.ndarray]:
        return [np.pad(g, [(0, 0), (node.start, x.shape[1] - node.start - node.size)])]

    def trace(self, lowering: StepLowering, tensor: tf.Tensor) -> Node:
        match tensor.op.type:
            case "Cast" if not tensor.dtype.is_floating:
                raise UnsupportedOp("Cast", f"to {tensor.dtype.name}")
            case "StopGradient" | "IdentityN" if lowering.differentiable:
                raise UnsupportedOp(tensor.op.type, "(a stopped or custom gradient)")
            case "Identity" | "EnsureShape" | "Cast" | "StopGradient" | "IdentityN":
                return lowering.node(tensor.op.inputs[tensor.value_index])
        return rearranged(lowering, tensor)


class ConcatenateOp(Op):
    name = "concatenate"
    traced_from: ClassVar = {
        "ConcatV2": rows.along(-1, slice(-1)),
        "Pack": rows.along("axis", slice(None)),
    }

    def value(self, node: Node, *parts: np.ndarray) -> np.ndarray:
        return np.concatenate(parts, axis=-1)

    def bounds(self, node: Node, *parts: Interval) -> Interval:
        return min(low for low, _ in parts), max(high for _, high in parts)

    def gradient(self, node: Node, g: np.ndarray, *_: np.ndarray) -> list[np.ndarray]:
        return np.split(g, np.cumsum([part.size for part in node.inputs[:-1]], dtype=int), axis=-1)

    def trace(self, lowering: StepLowering, tensor: tf.Tensor) -> Node:
        parts = tensor.op.inputs[:-1] if tensor.op.type == "ConcatV2" else tensor.op.inputs
        return Node(self.name, size_of(tensor), tuple(map(lowering.node, parts)))


def rearranged(lowering: StepLowering, tensor: tf.Tensor) -> Node:
    """Any op that only moves elements: runs it on their positions to see where they go."""
    op = tensor.op
    source = next(filter(lowering.is_dynamic, op.inputs))
    positions = np.arange(size_of(source)).reshape(source.shape)
    operands = [positions if t is source else tf.get_static_value(t) for t in op.inputs]
    if any(operand is None for operand in operands):
        raise UnsupportedOp(op.type, "at positions that are not fixed")
    run = getattr(tf.raw_ops, op.type)
    names = list(inspect.signature(run).parameters)
    attributes = {name: op.get_attr(name) for name in names if name in op.node_def.attr}
    with tf.init_scope(), tf.device("CPU"):
        results = tf.nest.flatten(run(**dict(zip(names, operands, strict=False)), **attributes))
    picked = results[tensor.value_index].numpy().ravel()

    whole = lowering.node(source)
    runs = np.split(picked, np.flatnonzero(np.diff(picked) != 1) + 1)
    parts = tuple(
        whole if len(run) == whole.size else Node("slice", len(run), (whole,), start=int(run[0]))
        for run in runs
    )
    size = size_of(tensor)
    return parts[0] if len(parts) == 1 else Node("concatenate", size, parts)
