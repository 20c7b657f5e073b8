"""The ops of micro.tflite whose result depends on the axes of their tensors, in NumPy."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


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


def _gather(_: Any, table: np.ndarray, index: np.ndarray) -> np.ndarray:
    return table[np.arange(len(table))[:, None], index.reshape(len(index), -1).astype(int)]


def _slice(_: Any, x: np.ndarray, corner: np.ndarray, shape: np.ndarray) -> np.ndarray:
    return x[:, *map(slice, _whole(corner), _whole(corner + shape))]


def _softmax(_: Any, x: np.ndarray) -> np.ndarray:
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    # The kernels' table ends at one count, which adds up over thousands of classes.
    return powers / np.maximum(powers, 2.0**-15).sum(axis=-1, keepdims=True)


# Each takes the op's options, and then its inputs with one more axis in front.
SHAPED: dict[str, Callable[..., np.ndarray]] = {
    "CONCATENATION": _side_by_side,
    "GATHER": _gather,
    "PAD": lambda _, x, margins: np.pad(x, [(0, 0), *_whole(margins)]),
    "RESHAPE": lambda _, x, shape: x,
    "SLICE": _slice,
    "SOFTMAX": _softmax,
    "TRANSPOSE": lambda _, x, order: x.transpose(0, *_whole(order) + 1),
}
