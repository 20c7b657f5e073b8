"""Convolution and pooling, along time or along a step's own axes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from export.importers.onnx.elements import CannotImport, TooShort, Traced
from export.importers.onnx.nodes import OnnxNode
from export.importers.onnx.ops.pointwise import add, apply
from export.importers.onnx.ops.products import dense
from export.importers.onnx.ops.reductions import reduced


@dataclass(frozen=True)
class Slide:
    """How a kernel moves along one axis. `is_same` says that the pads follow from the length."""

    axis: int
    size: int
    stride: int
    dilation: int
    before: int
    after: int
    is_same: bool = False

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def count(self, length: int) -> int:
        return (length + self.before + self.after - self.span) // self.stride + 1

    def padded(self, ids: np.ndarray, mode: Any = "constant") -> np.ndarray:
        pads = [(self.before, self.after) if a == self.axis else (0, 0) for a in range(ids.ndim)]
        return np.pad(ids, pads, mode)


def _slides(node: OnnxNode, kernel: tuple[int, ...]) -> list[Slide]:
    lengths, rank = node.inputs[0].shape[2:], len(kernel)
    pads, rule = node.get("pads", [0] * 2 * rank), node.get("auto_pad", "NOTSET")
    strides, dilations = node.get("strides", [1] * rank), node.get("dilations", [1] * rank)
    slides = []
    sizes = zip(lengths, kernel, strides, dilations, pads[:rank], pads[rank:], strict=True)
    for axis, (length, *numbers) in enumerate(sizes, 2):
        slide = Slide(axis, *numbers)
        if min(numbers[:3]) < 1 or min(numbers) < 0:
            raise CannotImport("has a size, stride, dilation or pad that is too small")
        if rule.startswith("SAME"):
            total = max(slide.span - 1 - (length - 1) % slide.stride, 0)
            before = (total + (rule == "SAME_LOWER")) // 2
            slide = replace(slide, before=before, after=total - before)
            slide = replace(slide, is_same=rule == "SAME_UPPER")
        if slide.count(length) < 1:
            raise TooShort(f"needs {slide.span} values along an axis, and gets {length}")
        slides.append(slide)
    padded = [n + slide.before + slide.after for n, slide in zip(lengths, slides, strict=True)]
    node.signals.reserve([*node.inputs[0].shape[:2], *padded])
    return slides


def _conv(node: OnnxNode) -> Traced:
    node.require_constant([1, 2])
    x, kernel, bias = node.inputs[0], node.inputs[1], node.input(2)
    return _grouped(node, x, kernel, bias, _slides(node, kernel.shape[2:]))


def _grouped(
    node: OnnxNode, x: Traced, kernel: np.ndarray, bias: np.ndarray | None, slides: list[Slide]
) -> Traced:
    groups = node.get("group", 1)
    if x.shape[1] != kernel.shape[1] * groups:
        raise CannotImport(f"takes {kernel.shape[1] * groups} channels, and gets {x.shape[1]}")
    node.signals.reserve([x.shape[0], len(kernel), *(s.count(x.shape[s.axis]) for s in slides)])
    spans = [s for s in slides if x.shape[s.axis] + s.before + s.after > 1]
    if groups == 1 or (kernel.shape[1] == 1 and len(spans) == 1):
        return _convolved(node, x, kernel, bias, slides, id(kernel))
    biases = [None] * groups if bias is None else np.split(bias, groups)
    parts = zip(np.split(x.ids, groups, 1), np.split(kernel, groups), biases, strict=True)
    ys = [
        _convolved(node, Traced(ids), own, own_bias, slides, (id(kernel), group)).ids
        for group, (ids, own, own_bias) in enumerate(parts)
    ]
    return Traced(np.concatenate(ys, 1))


def _conv_transpose(node: OnnxNode) -> Traced:
    """A convolution with the mirrored kernel, over the input with zeros between its values."""
    node.require_constant([1, 2])
    x, kernel, bias = node.inputs[0], node.inputs[1], node.input(2)
    rank, groups = x.ndim - 2, node.get("group", 1)
    if node.get("output_shape") or node.get("auto_pad", "NOTSET") not in ("NOTSET", "VALID"):
        raise CannotImport("is supported only with its pads written out")
    strides, dilations = node.get("strides", [1] * rank), node.get("dilations", [1] * rank)
    pads, more = node.get("pads", [0] * 2 * rank), node.get("output_padding", [0] * rank)
    slides = [Slide(2 + i, kernel.shape[2 + i], 1, dilations[i], 0, 0) for i in range(rank)]
    ids = x.ids
    for i, slide in enumerate(slides):
        ends = slide.span - 1 - pads[i], slide.span - 1 - pads[rank + i] + more[i]
        length = (ids.shape[slide.axis] - 1) * strides[i] + 1
        node.signals.reserve([ids.size // ids.shape[slide.axis], length + sum(map(abs, ends))])
        spaced = np.zeros(
            (*ids.shape[: slide.axis], length, *ids.shape[slide.axis + 1 :]), np.int64
        )
        spaced.swapaxes(0, slide.axis)[:: strides[i]] = ids.swapaxes(0, slide.axis)
        kept = slice(max(-ends[0], 0), length - max(-ends[1], 0))
        slides[i] = replace(slide, before=max(ends[0], 0), after=max(ends[1], 0))
        ids = _part(Traced(spaced), slide.axis, kept).ids
    mirrored = np.flip(kernel, tuple(range(2, x.ndim)))
    kernel = np.concatenate([part.swapaxes(0, 1) for part in np.split(mirrored, groups)])
    return _grouped(node, Traced(ids), kernel, bias, slides)


def _convolved(
    node: OnnxNode,
    x: Traced,
    kernel: np.ndarray,
    bias: np.ndarray | None,
    slides: list[Slide],
    tie: Any,
) -> Traced:
    """Keras slides along time, or else along the step's own axes. All other taps are channels."""
    time, is_depthwise = node.frame([x]).time, x.shape[1] != kernel.shape[1]
    moving = [s for s in slides if s.count(x.shape[s.axis]) > 1]
    if is_depthwise:
        moving = [s for s in slides if x.shape[s.axis] + s.before + s.after > 1]
    for slide in slides:
        length = x.shape[slide.axis]
        last = (slide.count(length) - 1) * slide.stride + slide.span - slide.before
        node.reader.leftovers.append(max(length - last, 0))
    if len(moving) > 1:
        moving = [slide for slide in moving if slide.axis != time]
    for slide in slides:
        if slide not in moving:
            x, kernel = _as_channels(node, x, kernel, slide, time)
    if not moving:
        rows = Traced(np.moveaxis(x.ids, 1, -1))
        y = dense(node, rows, kernel.reshape(len(kernel), -1).T, tie)
        return Traced(np.moveaxis((y if bias is None else add(node, y, bias)).ids, -1, 1))
    axes = [slide.axis for slide in moving]
    kernel = kernel.reshape(*kernel.shape[:2], *(slide.size for slide in moving))
    kernel = kernel.transpose(*range(2, kernel.ndim), 1, 0)
    if is_depthwise:
        kernel = kernel.reshape(*kernel.shape[:-2], x.shape[1], -1)
    # Keras takes a stride or a dilation, and not both.
    thinned = any(slide.dilation > 1 for slide in moving)
    strides = tuple(1 if thinned else slide.stride for slide in moving)
    is_same = all(s.is_same and s.stride == n for s, n in zip(moving, strides, strict=True))
    counts = [
        replace(s, stride=n).count(x.shape[s.axis]) for s, n in zip(moving, strides, strict=True)
    ]
    for slide in [] if is_same else moving:
        x = Traced(slide.padded(x.ids))
    config = {
        "strides": strides,
        "dilation_rate": tuple(slide.dilation for slide in moving),
        "padding": "same" if is_same else "valid",
        "is_depthwise": is_depthwise,
    }
    filters = kernel.shape[-1] * (x.shape[1] if is_depthwise else 1)
    weights = [kernel] if bias is None else [kernel, bias.reshape(filters)]
    y = _slid(node, x, axes, counts, filters, "convolved", weights, (tie, id(bias)), **config)
    for slide in moving if thinned else []:
        y = _part(y, slide.axis, slice(None, None, slide.stride))
    return y


def _slid(
    node: OnnxNode,
    x: Traced,
    axes: list[int],
    counts: list[int],
    channels: int,
    kind: str,
    *args: Any,
    **config: Any,
) -> Traced:
    """A layer that slides along `axes`, and leaves `counts` places there."""
    frame = node.frame([x], [1])
    frame.batch.check_apart(axes)
    sizes = {1: channels, **dict(zip(axes, counts, strict=True))}
    if [frame.time] == axes and not frame.others:
        steps = frame.signal(frame.operands[0], [1])
        y = node.signals.add(kind, [steps], [channels], counts[0], *args, **config)
        return frame.result(y, [1], sizes)
    frame = node.frame([x], [1, *axes])
    rows = frame.signal(frame.operands[0], *frame.rows, *([axis] for axis in axes), [1])
    shape = (*rows.shape[: len(frame.rows)], *counts, channels)
    y = node.signals.add(kind, [rows], shape, rows.length, *args, rank=len(axes) + 1, **config)
    return frame.result(y, [*frame.others, *axes, 1], sizes)


def _part(x: Traced, axis: int, part: slice) -> Traced:
    return Traced(x.ids[(*[slice(None)] * axis, part)])


def _as_channels(
    node: OnnxNode, x: Traced, kernel: np.ndarray, slide: Slide, time: int | None
) -> tuple[Traced, np.ndarray]:
    """The same convolution with a kernel of one along an axis: each tap is a set of channels."""
    if slide.size == 1 and not slide.before + slide.after:
        return _part(x, slide.axis, slice(None, None, slide.stride)), kernel
    padded = Traced(slide.padded(x.ids))
    node.signals.reserve([slide.size, *padded.shape])
    if slide.axis == time and slide.count(x.shape[time]) > 1:
        padded = _settled(node, padded)
    reach = padded.shape[slide.axis] - slide.span + 1
    starts = range(0, slide.span, slide.dilation)
    taps = [_part(padded, slide.axis, slice(start, start + reach)).ids for start in starts]
    x = Traced(np.concatenate(taps, 1))
    if slide.axis == time and reach > slide.stride > 1:
        x = _settled(node, x)
    kernel = np.concatenate(np.split(kernel, slide.size, slide.axis), 1)
    return _part(x, slide.axis, slice(None, None, slide.stride)), kernel


def _settled(node: OnnxNode, x: Traced) -> Traced:
    """`x` as one signal, so that later moves along time start from it."""
    frame = node.frame([x])
    return frame.result(frame.signal(frame.operands[0], frame.others), frame.others, {})


def _pool(node: OnnxNode) -> Traced:
    x = node.inputs[0]
    for slide in _slides(node, tuple(node.get("kernel_shape"))):
        x = _pooled(node, x, slide)
    return x


def _pooled(node: OnnxNode, x: Traced, slide: Slide) -> Traced:
    """Along one axis; pooling along several is one after the other."""
    function, axis = "max" if node.op == "MaxPool" else "mean", slide.axis
    if slide.dilation > 1:
        raise CannotImport("has a dilation, which is not supported")
    # Rounding up adds a last, partial window, unless that would start in the padding.
    extra = max(min(slide.stride, slide.size - slide.after) - 1, 0) * node.get("ceil_mode", 0)
    extra *= not node.get("auto_pad", "").startswith("SAME")
    if function == "mean" and node.get("count_include_pad"):
        x, slide = Traced(slide.padded(x.ids)), replace(slide, before=0, after=0, is_same=False)
    length, slide = x.shape[axis], replace(slide, after=slide.after + extra)
    count, left = slide.count(length), (slide.size - 1) // 2

    def run(x: Traced, count: int, stride: int, padding: str) -> Traced:
        config = {"pool_size": slide.size, "strides": stride, "padding": padding}
        channels = [a for a in range(x.ndim) if a != axis and a != 0]
        ids = np.moveaxis(x.ids, channels, range(1, x.ndim - 1))
        flat = Traced(ids.reshape(len(ids), -1, ids.shape[-1]))
        if node.frame([x]).time not in channels:
            y = _slid(
                node, flat, [2], [count], flat.shape[1], "pooled", function=function, **config
            )
            return Traced(np.moveaxis(y.ids.reshape(*ids.shape[:-1], count), -1, axis))
        return _slid(node, x, [axis], [count], x.shape[1], "pooled", function=function, **config)

    if slide.size == 1 and not slide.before + slide.after:
        return _part(x, axis, slice(None, None, slide.stride))
    if slide.size == length and not slide.before + slide.after:
        node.reader.is_sized = True
        return reduced(node, x, function, [axis])
    if slide.is_same or not slide.before + slide.after:
        return run(x, count, slide.stride, "same" if slide.is_same else "valid")
    if slide.before <= left and slide.after <= slide.size - 1 - left:
        # Keras leaves out the padding only where it pads by itself.
        end = length - (slide.size - 1 - left - slide.after)
        y = _settled(node, _part(run(x, length, 1, "same"), axis, slice(left - slide.before, end)))
        return _part(y, axis, slice(None, None, slide.stride))
    if function == "max":
        return run(Traced(slide.padded(x.ids, "edge")), count, slide.stride, "valid")
    starts = np.arange(count) * slide.stride - slide.before
    real = np.minimum(starts + slide.size, length) - np.maximum(starts, 0)
    y = run(Traced(slide.padded(x.ids)), count, slide.stride, "valid")
    return apply(node, "multiply", y, (slide.size / real).reshape(-1, *[1] * (x.ndim - 1 - axis)))


RULES = {"AveragePool": _pool, "Conv": _conv, "ConvTranspose": _conv_transpose, "MaxPool": _pool}
