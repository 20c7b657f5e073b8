"""Convolution and pooling over a step's own axes. Each has a `node.window`."""

from functools import reduce
from typing import ClassVar

import numpy as np
import tensorflow as tf

from kgate.graph.axes import convolving
from kgate.graph.axes.moving import ZERO
from kgate.graph.axes.windows import Window
from kgate.graph.lowering import StepLowering
from kgate.graph.nodes import Node
from kgate.graph.ops.base import Interval, Op
from kgate.graph.ops.moves import rearranged

# The ops whose weights serve every position.
CONVOLUTIONS = ("convolution", "depthwise")


def window_of(node: Node) -> Window:
    if node.window is None:
        raise ValueError(f"{node} has no window")
    return node.window


class ConvolutionOp(Op):
    """A linear at each position, of the patch there: `node.weights` are `[taps * channels, depth]`.

    It has one input, which it may read twice. Padding is zero. `node.bias` is `[depth]`, or None.
    """

    name = "convolution"
    traced_from: ClassVar = dict.fromkeys(("Conv2D", "Conv2DBackpropInput", "BatchToSpaceND"))

    def value(self, node: Node, x: np.ndarray, *_: np.ndarray) -> np.ndarray:
        kernel, bias = reduce(np.add, node.weights), 0 if node.bias is None else node.bias
        return window_of(node).apply(x, lambda patches: self.products(patches, kernel) + bias)

    def products(self, patches: np.ndarray, kernel: np.ndarray) -> np.ndarray:
        """`[..., taps, channels]` to `[rows, depth]`."""
        return patches.reshape(-1, len(kernel)) @ kernel

    def bounds(self, node: Node, x: Interval, *_: Interval) -> Interval:
        low, high = (min(x[0], 0), max(x[1], 0)) if window_of(node).is_padded else x
        kernel, bias = reduce(np.add, node.weights), 0 if node.bias is None else node.bias
        middle = bias + (high + low) / 2 * kernel.sum(axis=0)
        reach = (high - low) / 2 * np.abs(kernel).sum(axis=0)
        return float(np.min(middle - reach)), float(np.max(middle + reach))

    def gradient(self, node: Node, g: np.ndarray, *_: np.ndarray) -> list[np.ndarray]:
        window = window_of(node)
        shape = len(g), window.positions, window.taps, window.channels
        rows = g.reshape(*shape[:2], -1)
        return [window.scattered((rows @ kernel.T).reshape(shape)) for kernel in node.weights]

    def trace(self, lowering: StepLowering, tensor: tf.Tensor) -> Node:
        match tensor.op.type:
            case "BatchToSpaceND":
                return convolving.dilated(lowering, tensor) or rearranged(lowering, tensor)
            case "Conv2DBackpropInput":
                return convolving.transposed(lowering, tensor)
        return convolving.convolution(lowering, tensor)


class DepthwiseOp(ConvolutionOp):
    """The same, but each channel has outputs of its own: `node.weights` are `[taps, depth]`."""

    name = "depthwise"
    traced_from: ClassVar = {"DepthwiseConv2dNative": None}

    def products(self, patches: np.ndarray, kernel: np.ndarray) -> np.ndarray:
        patches = patches.reshape(-1, *patches.shape[-2:])
        repeated = patches.repeat(kernel.shape[1] // patches.shape[2], axis=2)
        return np.einsum("ntc,tc->nc", repeated, kernel)

    def gradient(self, node: Node, g: np.ndarray, *_: np.ndarray) -> list[np.ndarray]:
        window = window_of(node)
        shape = len(g), window.positions, window.taps, window.channels, -1
        rows = g.reshape(*shape[:2], 1, -1)
        return [window.scattered((rows * w).reshape(shape).sum(axis=-1)) for w in node.weights]


class AveragePoolOp(Op):
    """Of each channel, over the taps that are no padding."""

    name = "average_pool"
    traced_from: ClassVar = {"AvgPool": None}

    def value(self, node: Node, x: np.ndarray) -> np.ndarray:
        shares = _shares(window_of(node))[:, :, None].astype(x.dtype)
        return window_of(node).apply(x, lambda patches: (patches * shares).sum(axis=2))

    def bounds(self, node: Node, x: Interval) -> Interval:
        return x

    def gradient(self, node: Node, g: np.ndarray, y: np.ndarray, x: np.ndarray) -> list[np.ndarray]:
        window = window_of(node)
        rows = g.reshape(len(g), window.positions, 1, -1)
        return [window.scattered(rows * _shares(window)[:, :, None])]

    def keeps_scale(self, node: Node) -> bool:
        return True

    def trace(self, lowering: StepLowering, tensor: tf.Tensor) -> Node:
        return convolving.pooling(lowering, tensor, self.name)


class MaxPoolOp(AveragePoolOp):
    name = "max_pool"
    traced_from: ClassVar = dict.fromkeys(("MaxPool", "MaxPoolV2"))

    def value(self, node: Node, x: np.ndarray) -> np.ndarray:
        return window_of(node).apply(x, lambda patches: patches.max(axis=2), -np.inf)

    def gradient(self, node: Node, g: np.ndarray, y: np.ndarray, x: np.ndarray) -> list[np.ndarray]:
        window = window_of(node)
        first = window.patches(x, -np.inf).argmax(axis=2, keepdims=True)
        chosen = first == np.arange(window.taps)[:, None]
        return [window.scattered(g.reshape(first.shape) * chosen)]


def _shares(window: Window) -> np.ndarray:
    inside = window.pixels != ZERO
    return inside / inside.sum(axis=1, keepdims=True)
