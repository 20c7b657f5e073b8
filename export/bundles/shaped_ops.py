"""The ops of micro.tflite whose result depends on the axes of their tensors, in NumPy."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from kgate.graph import OPS, Node
from kgate.graph.axes.windows import Sweep, Window


def on_rows(name: str, options: Any, shapes: Sequence[Sequence[int]]) -> Callable[..., np.ndarray]:
    """The op as a function of `[rows, size]` arrays, given the shapes of its inputs."""

    def value(*inputs: np.ndarray) -> np.ndarray:
        tensors = [x.reshape(-1, *shape) for x, shape in zip(inputs, shapes, strict=True)]
        result = SHAPED[name](options, *tensors)
        return result.reshape(len(result), -1)

    return value


def _whole(numbers: np.ndarray) -> np.ndarray:
    return numbers[0].astype(int)


def _side_by_side(_: Any, *parts: np.ndarray) -> np.ndarray:
    rows = max(map(len, parts))
    return np.concatenate([np.broadcast_to(p, (rows, *p.shape[1:])) for p in parts], axis=-1)


def _fully_connected(_: Any, x: np.ndarray, weights: np.ndarray, *bias: np.ndarray) -> np.ndarray:
    products = x.reshape(-1, weights.shape[-1]) @ weights[0].T + sum(bias)
    return products.reshape(len(x), -1)


def _gather(_: Any, table: np.ndarray, index: np.ndarray) -> np.ndarray:
    return table[np.arange(len(table))[:, None], index.reshape(len(index), -1).astype(int)]


def _slice(_: Any, x: np.ndarray, corner: np.ndarray, shape: np.ndarray) -> np.ndarray:
    return x[:, *map(slice, _whole(corner), _whole(corner + shape))]


def _sliding(
    op: str, options: Any, x: np.ndarray, taps: Sequence[int], **fields: Any
) -> np.ndarray:
    """By the step graph's op of that name."""
    _, images, *sizes, channels = x.shape
    strides = options.strideH, options.strideW
    dilations = (getattr(options, f"dilation{axis}Factor", 1) for axis in "HW")
    down, across = (
        Sweep(size, 0, *others).padded(same=options.padding == schema.Padding.SAME)
        for size, *others in zip(sizes, taps, strides, dilations, strict=True)
    )
    node = Node(op, 0, window=Window(images, down, across, channels), **fields)
    return OPS[op].value(node, x.reshape(len(x), -1))


def _convolution(options: Any, x: np.ndarray, kernel: np.ndarray, bias: np.ndarray) -> np.ndarray:
    weights = (kernel.reshape(bias.size, -1).T,)
    return _sliding("convolution", options, x, kernel.shape[2:4], weights=weights, bias=bias)


def _depthwise(options: Any, x: np.ndarray, kernel: np.ndarray, bias: np.ndarray) -> np.ndarray:
    weights = (kernel.reshape(-1, bias.size),)
    return _sliding("depthwise", options, x, kernel.shape[2:4], weights=weights, bias=bias)


def _pooling(op: str, options: Any, x: np.ndarray) -> np.ndarray:
    return _sliding(op, options, x, (options.filterHeight, options.filterWidth))


def _softmax(_: Any, x: np.ndarray) -> np.ndarray:
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    # The kernels' table ends at one count, which adds up over thousands of classes.
    return powers / np.maximum(powers, 2.0**-15).sum(axis=-1, keepdims=True)


# Each takes the op's options, and then its inputs with one more axis in front.
SHAPED: dict[str, Callable[..., np.ndarray]] = {
    "CONCATENATION": _side_by_side,
    "AVERAGE_POOL_2D": partial(_pooling, "average_pool"),
    "BATCH_MATMUL": lambda _, a, b: a @ b.swapaxes(-1, -2),
    "CONV_2D": _convolution,
    "DEPTHWISE_CONV_2D": _depthwise,
    "GATHER": _gather,
    "MAX_POOL_2D": partial(_pooling, "max_pool"),
    "FULLY_CONNECTED": _fully_connected,
    "MUL": lambda _, a, b: a * b,
    "PAD": lambda _, x, margins: np.pad(x, [(0, 0), *_whole(margins)]),
    "RESHAPE": lambda _, x, shape: x,
    "SLICE": _slice,
    "SOFTMAX": _softmax,
    "TRANSPOSE": lambda _, x, order: x.transpose(0, *_whole(order) + 1),
}
