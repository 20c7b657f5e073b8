"""The ops that move elements, and compute nothing."""

import inspect
from typing import ClassVar

import numpy as np
import tensorflow as tf

from kgate.graph import rows
from kgate.graph.axes.moving import ZERO, gather, index_of, picked, runs
from kgate.graph.curves import DETACHED
from kgate.graph.lowering import StepLowering, UnsupportedOp, as_weight, shape_of, size_of
from kgate.graph.nodes import Node, mapped
from kgate.graph.ops.base import Interval, Op

# A move of up to so many stretches of a vector is traced to their slices, side by side.
_FEW_RUNS = 4


class SliceOp(Op):
    """`x[:, node.start : node.start + node.size]`. A slice of the whole is traced to no node."""

    name = "slice"
    traced_from: ClassVar = {
        **rows.elementwise("Identity", "Cast", "StopGradient"),
        "IdentityN": rows.custom_gradient,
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

    def keeps_scale(self, node: Node) -> bool:
        return True

    def trace(self, lowering: StepLowering, tensor: tf.Tensor) -> Node:
        match tensor.op.type:
            case "Cast" if not tensor.dtype.is_floating:
                raise UnsupportedOp("Cast", f"to {tensor.dtype.name}")
            case "StopGradient" if lowering.differentiable:
                return mapped(DETACHED, lowering.node(tensor.op.inputs[0]))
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
        op = tensor.op
        parts = op.inputs[:-1] if op.type == "ConcatV2" else op.inputs
        axis = lowering.fixed(op, op.inputs[-1]) if op.type == "ConcatV2" else op.get_attr("axis")
        ends = np.cumsum([size_of(part) for part in parts])
        places = np.split(np.arange(ends[-1]), ends[:-1])
        places = [place.reshape(shape_of(part)) for place, part in zip(places, parts, strict=True)]
        index = (np.concatenate if op.type == "ConcatV2" else np.stack)(places, int(axis)).ravel()
        nodes = tuple(lowering.node(part) for part in parts if size_of(part))
        return Node(self.name, len(index), nodes) if len(runs(index)) == 1 else gather(nodes, index)


class GatherOp(Op):
    """The elements that `node.index` names, of the inputs end to end, and zero where it is -1.

    That is any move but a slice and a concatenation of whole nodes.
    """

    name = "gather"
    traced_from: ClassVar = dict.fromkeys(
        (
            *("Pad", "PadV2", "MirrorPad", "GatherNd"),
            *("SpaceToBatchND", "SpaceToDepth", "DepthToSpace"),
        )
    )

    def value(self, node: Node, *parts: np.ndarray) -> np.ndarray:
        return picked(np.concatenate(parts, axis=-1), index_of(node), 0)

    def bounds(self, node: Node, *parts: Interval) -> Interval:
        ends = [end for part in parts for end in part] + [0.0] * (ZERO in index_of(node))
        return min(ends), max(ends)

    def gradient(self, node: Node, g: np.ndarray, *_: np.ndarray) -> list[np.ndarray]:
        ends = np.cumsum([part.size for part in node.inputs])
        total = np.zeros((ends[-1] + 1, len(g)))
        np.add.at(total, index_of(node), g.T)
        return np.split(total.T, ends, axis=-1)[:-1]

    def keeps_scale(self, node: Node) -> bool:
        return len(node.inputs) == 1

    def trace(self, lowering: StepLowering, tensor: tf.Tensor) -> Node:
        op = tensor.op
        if op.type != "PadV2":
            return rearranged(lowering, tensor)
        x, margins, filling = op.inputs
        places = np.arange(size_of(x)).reshape(shape_of(x))
        index = np.pad(places, lowering.fixed(op, margins), constant_values=ZERO).ravel()
        value = None if lowering.is_dynamic(filling) else as_weight(filling)
        if isinstance(value, np.ndarray) and value == 0:
            return gather([lowering.node(x)], index)
        inputs = [lowering.node(x), lowering.node(filling)]
        return gather(inputs, np.where(index == ZERO, places.size, index))


def rearranged(lowering: StepLowering, tensor: tf.Tensor) -> Node:
    """Any op that only moves elements: runs it on their positions to see where they go."""
    op = tensor.op
    source = op.inputs[op.type == "Split"]
    if not lowering.is_dynamic(source):
        raise UnsupportedOp(op.type, "at positions that are not fixed")
    # Counted from 1, since some ops fill in zeros.
    positions = np.arange(1.0, size_of(source) + 1).reshape(shape_of(source))
    operands = [positions if t is source else lowering.fixed(op, t) for t in op.inputs]
    run = getattr(tf.raw_ops, op.type)
    names = list(inspect.signature(run).parameters)
    attributes = {name: op.get_attr(name) for name in names if name in op.node_def.attr}
    with tf.init_scope(), tf.device("CPU"):
        results = tf.nest.flatten(run(**dict(zip(names, operands, strict=False)), **attributes))
    moved = results[tensor.value_index].numpy()
    index, whole = moved.ravel().astype(int) - 1, lowering.node(source)

    pieces = runs(index)
    is_vector = (
        max(moved.shape, default=1) == moved.size and max(positions.shape, default=1) == whole.size
    )
    # The compiled scan has no gather.
    if is_vector and ZERO not in index and (len(pieces) <= _FEW_RUNS or lowering.differentiable):
        parts = tuple(gather([whole], piece) for piece in pieces)
        return parts[0] if len(parts) == 1 else Node("concatenate", len(index), parts)
    return gather([whole], index)
