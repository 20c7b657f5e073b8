"""From TensorFlow's convolutions and poolings to nodes with a window."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf

from kgate.graph.axes.moving import gather, side_by_side
from kgate.graph.axes.windows import Sweep, Window
from kgate.graph.lowering import StepLowering, UnsupportedOp, as_weight, layer_of, shape_of
from kgate.graph.nodes import Node

# The most taps whose products are sure to add up within 32 bits.
_MOST_DEPTHWISE_TAPS = 512


def convolution(lowering: StepLowering, tensor: tf.Tensor) -> Node:
    op = tensor.op
    x, (images, *sizes, channels) = _channels_last(lowering, op, op.inputs[0])
    sweeps = _sweeps(op, sizes, shape_of(op.inputs[1])[:2], op.get_attr("strides"))
    y = _convolved(lowering, op, x, Window(images, *sweeps, channels))
    return _in_its_format(op, y, tensor)


def dilated(lowering: StepLowering, tensor: tf.Tensor) -> Node | None:
    """TensorFlow dilates a convolution between SpaceToBatchND and BatchToSpaceND.

    `tensor` comes from the second. This is None if the three ops are not so.
    """
    op = _behind(tensor.op.inputs[0], "Squeeze").op
    if op.type not in ("Conv2D", "DepthwiseConv2dNative"):
        return None
    spread = _behind(op.inputs[0], "ExpandDims").op
    is_plain = {*op.get_attr("strides"), *op.get_attr("dilations")} == {1}
    if spread.type != "SpaceToBatchND" or op.get_attr("padding") != b"VALID" or not is_plain:
        return None
    steps, margins = (lowering.fixed(spread, t) for t in spread.inputs[1:])
    again, crops = (lowering.fixed(tensor.op, t) for t in tensor.op.inputs[1:])
    first, source = _is_channels_first(op), spread.inputs[0]
    if not np.array_equal(steps, again) or len(steps) != source.shape.rank - 2 + first:
        return None
    x, (images, *sizes, channels) = _channels_last(lowering, op, source)
    if (first and steps[0] != 1) or _spatial(op, shape_of(op.inputs[0]))[0] > 1 >= len(sizes):
        return None
    outputs = shape_of(tensor)[1 + first :][: len(sizes)]
    taps, before = shape_of(op.inputs[1])[2 - len(sizes) : 2], (margins - crops)[first:, 0].tolist()
    fields = zip(
        sizes, outputs, taps, [1] * len(sizes), steps[first:].tolist(), before, strict=True
    )
    down, across = [Sweep(1, 1), *(Sweep(*values) for values in fields)][-2:]
    y = _convolved(lowering, op, x, Window(images, down, across, channels))
    return _in_its_format(op, y, tensor)


def transposed(lowering: StepLowering, tensor: tf.Tensor) -> Node:
    """As a plain convolution that gives a whole stride of outputs at each position."""
    op, kernel = tensor.op, _kernel(lowering, tensor.op)
    x, (images, *sizes, channels) = _channels_last(lowering, op, op.inputs[2])
    *taps, depth, read = shape_of(kernel)
    # These lead from the result to x.
    down, across = _sweeps(op, _spatial(op, shape_of(tensor)), taps, op.get_attr("strides"))
    if read != channels or any(s.stride > 1 and s.dilation > 1 for s in (down, across)):
        raise UnsupportedOp(op.type, "in groups, or with both a stride and a dilation")
    sweeps, places = [], []
    for size, forward in zip(sizes, (down, across), strict=True):
        count = -(-forward.taps // forward.stride)
        position, phase = np.divmod(np.arange(forward.size) + forward.before, forward.stride)
        before = (count - 1) * forward.dilation - int(position[0])
        sweeps.append(Sweep(size, int(np.ptp(position)) + 1, count, 1, forward.dilation, before))
        places.append((position - position[0], phase))
    window = Window(images, sweeps[0], sweeps[1], channels)
    kernel = tf.pad(kernel, [(0, -s.taps % s.stride) for s in (down, across)] + [(0, 0)] * 2)
    shape = window.down.taps, down.stride, window.across.taps, across.stride, depth, channels
    kernel = tf.transpose(tf.reverse(tf.reshape(kernel, shape), [0, 2]), [0, 2, 5, 1, 3, 4])
    y = _node(op, "convolution", x, window, tf.reshape(kernel, [window.taps * channels, -1]))
    shape = images, window.down.outputs, window.across.outputs, down.stride, across.stride, depth
    (row, row_phase), (column, column_phase) = places
    grid = np.arange(y.size).reshape(shape)
    index = grid[:, row[:, None], column, row_phase[:, None], column_phase]
    return _in_its_format(op, gather([y], index), tensor)


def pooling(lowering: StepLowering, tensor: tf.Tensor, name: str) -> Node:
    op = tensor.op
    x, (images, *sizes, channels) = _channels_last(lowering, op, op.inputs[0])
    given = [lowering.fixed(op, t).tolist() for t in op.inputs[1:]]
    taps, strides = given or (op.get_attr("ksize"), op.get_attr("strides"))
    if any(np.prod(each) != np.prod(_spatial(op, each)) for each in (taps, strides)):
        raise UnsupportedOp(op.type, "across channels")
    window = Window(images, *_sweeps(op, sizes, _spatial(op, taps), strides), channels)
    return _in_its_format(op, Node(name, window.positions * channels, (x,), window=window), tensor)


def _convolved(lowering: StepLowering, op: tf.Operation, x: Node, window: Window) -> Node:
    """Groups of several channels each become a convolution of their own."""
    kernel = _kernel(lowering, op)
    width = shape_of(kernel)[2] if op.type == "Conv2D" else 1
    kernel, groups = tf.reshape(kernel, [window.taps * width, -1]), window.channels // width
    if width == 1 < groups and window.taps <= _MOST_DEPTHWISE_TAPS:
        return _node(op, "depthwise", x, window, kernel)
    places = np.split(np.arange(x.size).reshape(-1, window.channels), groups, axis=1)
    parts = [
        _node(op, "convolution", gather([x], index), replace(window, channels=width), part)
        for index, part in zip(places, tf.split(kernel, groups, axis=1), strict=True)
    ]
    return side_by_side(parts, window.positions)


def _node(op: tf.Operation, name: str, x: Node, window: Window, kernel: tf.Tensor) -> Node:
    size = window.positions * shape_of(kernel)[1]
    return Node(name, size, (x,), (as_weight(kernel),), window=window, layer=layer_of(op))


def _kernel(lowering: StepLowering, op: tf.Operation) -> tf.Tensor:
    if lowering.is_dynamic(op.inputs[1]):
        raise UnsupportedOp(op.type, "with a kernel that depends on the input")
    return op.inputs[1]


def _sweeps(
    op: tf.Operation, sizes: Sequence[int], taps: Sequence[int], strides: Sequence[int]
) -> tuple[Sweep, Sweep]:
    dilations = op.get_attr("dilations") if "dilations" in op.node_def.attr else [1] * 4

    def sweep(axis: int) -> Sweep:
        stride, dilation = (_spatial(op, each)[axis] for each in (strides, dilations))
        plain = Sweep(sizes[axis], 0, taps[axis], stride, dilation)
        if op.get_attr("padding") != b"EXPLICIT":
            return plain.padded(same=op.get_attr("padding") == b"SAME")
        margins = op.get_attr("explicit_paddings")
        before, after = (_spatial(op, margins[side::2])[axis] for side in (0, 1))
        wider = replace(plain, size=plain.size + before + after).padded(same=False)
        return replace(wider, size=plain.size, before=before)

    return sweep(0), sweep(1)


def _behind(tensor: tf.Tensor, kind: str) -> tf.Tensor:
    return tensor.op.inputs[0] if tensor.op.type == kind else tensor


def _is_channels_first(op: tf.Operation) -> bool:
    return bool(op.get_attr("data_format") == b"NCHW")


def _spatial(op: tf.Operation, four: Sequence[int]) -> Sequence[int]:
    return four[2:] if _is_channels_first(op) else four[1:3]


def _channels_last(
    lowering: StepLowering, op: tf.Operation, tensor: tf.Tensor
) -> tuple[Node, tuple[int, ...]]:
    x = lowering.node(tensor)
    places = np.arange(x.size).reshape(shape_of(tensor))
    places = np.moveaxis(places, 1, -1) if _is_channels_first(op) else places
    return gather([x], places), places.shape


def _in_its_format(op: tf.Operation, y: Node, tensor: tf.Tensor) -> Node:
    images, second, *_ = shape_of(tensor)
    if not _is_channels_first(op):
        return y
    return gather([y], np.arange(y.size).reshape(images, -1, second).swapaxes(1, 2))
