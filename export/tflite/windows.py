"""Convolution, pooling and the product of two values in micro.tflite."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from export.tflite.flatbuffer import new_tensor
from kgate.graph.axes.moving import ZERO
from kgate.graph.ops.convolutions import window_of

if TYPE_CHECKING:
    from export.tflite.micro import _OpWriter, _Tensor
    from kgate.graph import Node
    from kgate.graph.axes.windows import Window

# A fainter channel does not count, and a bias in its units would overflow.
_FAINTEST = 2.0**-24


def convolution(writer: _OpWriter, node: Node, x: _Tensor, *_: _Tensor) -> _Tensor:
    """Unlike FULLY_CONNECTED, these ops take a weight scale for each channel in CMSIS-NN too."""
    window, rounded, scale = window_of(node), writer.integer.linears[node], writer.scales[node]
    down, across, depth = window.down, window.across, len(rounded.bias)
    x, padding = _padded(writer, x, window)
    options: dict[str, Any] = {
        **{"padding": padding, "strideH": down.stride, "strideW": across.stride},
        **{"dilationHFactor": down.dilation, "dilationWFactor": across.dilation},
    }
    shape = window.images, down.outputs, across.outputs, depth
    terms: list[_Tensor] = []
    for weights, scales in zip(rounded.weights, rounded.scales, strict=True):
        least = scale * _FAINTEST / x.scale
        weights = weights * (scales >= least)
        scales = np.where(weights.any(axis=0), scales, least).astype(np.float32)
        bias = np.rint(rounded.bias / scales / x.scale * (not terms)).astype(np.int64)
        if node.op == "depthwise":
            name, axis, kernel = "DEPTHWISE_CONV_2D", 3, weights.reshape(1, down.taps, -1, depth)
            copies = depth // window.channels
            chosen = schema.DepthwiseConv2DOptionsT(depthMultiplier=copies, **options)
        else:
            name, axis = "CONV_2D", 0
            kernel = weights.T.reshape(depth, down.taps, across.taps, -1)
            chosen = schema.Conv2DOptionsT(**options)
        operands = [_by_channel(writer, x, kernel, scales, axis)]
        operands += [_by_channel(writer, x, bias, scales * x.scale, 0)]
        terms.append(writer.mover.op(name, [x, *operands], shape, chosen, scale))
    if len(terms) > 1:
        terms = [writer.mover.op("ADD", terms, shape, schema.AddOptionsT(potScaleInt16=False))]
    return writer.mover.flat(terms[0])


def pooling(writer: _OpWriter, node: Node, x: _Tensor) -> _Tensor:
    """One image at a time, since CMSIS-NN long pooled only the first of a batch, without a word."""
    window, mover = replace(window_of(node), images=1), writer.mover
    down, across = window.down, window.across
    name = "MAX_POOL_2D" if node.op == "max_pool" else "AVERAGE_POOL_2D"
    shape, parts = (1, down.outputs, across.outputs, window.channels), []
    for places in np.arange(x.size).reshape(window_of(node).images, -1):
        image, padding = _padded(writer, mover.gather([x], places), window, repeating=True)
        options = schema.Pool2DOptionsT(padding, across.stride, down.stride, across.taps, down.taps)
        parts.append(mover.op(name, [image], shape, options))
    return writer._rescaled(mover.flat(mover.join(parts)), writer.scales[node])


def dot(writer: _OpWriter, node: Node, a: _Tensor, b: _Tensor) -> _Tensor:
    count, height, width, length = node.shape
    mover, options = writer.mover, schema.BatchMatMulOptionsT(adjY=True)
    batch = (count,) * (count > 1)  # For a batch of one, the kernels take a longer way.
    pair = [mover.shaped(a, (*batch, height, length)), mover.shaped(b, (*batch, width, length))]
    shape = *batch, height, width
    return mover.flat(mover.op("BATCH_MATMUL", pair, shape, options, writer.scales[node]))


def _padded(
    writer: _OpWriter, x: _Tensor, window: Window, *, repeating: bool = False
) -> tuple[_Tensor, int]:
    """`x` as images, and the padding that is left to the op, which knows only SAME and VALID.

    For a maximum, `repeating` the edge does what minus infinity would.
    """
    sweeps = window.down, window.across
    for padding in (schema.Padding.VALID, schema.Padding.SAME):
        if all(sweep == sweep.padded(same=padding == schema.Padding.SAME) for sweep in sweeps):
            return writer.mover.shaped(x, window.shape), padding
    index = np.arange(x.size).reshape(window.shape)
    for axis, sweep in enumerate(sweeps, 1):
        wanted = np.arange(sweep.span) - sweep.before
        index = index.take(wanted, axis, mode="clip")
        if not repeating:
            index.swapaxes(0, axis)[(wanted < 0) | (wanted >= sweep.size)] = ZERO
    padded = writer.mover.gather([x], index.ravel())
    return writer.mover.shaped(padded, index.shape), schema.Padding.VALID


def _by_channel(
    writer: _OpWriter, like: _Tensor, values: np.ndarray, scales: np.ndarray, axis: int
) -> _Tensor:
    index = new_tensor(writer.model, writer.graph, values, scales, constant=True)
    writer.graph.tensors[index].quantization.quantizedDimension = axis
    return replace(like, index=index, size=values.size)
