"""Layers for features that stand in rows of columns. Both pass a mask on."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import initializers, ops

from kgate.cells.base import Tensor, count, register


@register
class Select(keras.layers.Layer):
    """The features that `indices` names, in that order."""

    def __init__(self, indices: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.indices, self.supports_masking = [count("indices", i, 0) for i in indices], True

    def build(self, input_shape: tuple[int, ...]) -> None:
        if not self.indices or max(self.indices) >= input_shape[-1]:
            raise ValueError(
                f"`indices` must name some of the {input_shape[-1]} features of the input. "
                f"Received: indices={self.indices}"
            )

    def call(self, x: Tensor) -> Tensor:
        return ops.take(x, np.array(self.indices, np.int32), axis=-1)

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*input_shape[:-1], len(self.indices))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "indices": self.indices}


@register
class SharedDense(keras.layers.Layer):
    """A dense layer for each column, with one set of weights for each group of columns.

    It maps `[batch, time, rows * columns]` to `[batch, time, units * columns]`, both row by row.
    Each group has a kernel `[rows, units]` and a bias `[units]`, in that order.

    Args:
        groups: for each column, the number of its group, from 0 on.
    """

    def __init__(
        self,
        units: int,
        groups: Sequence[int],
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units, self.groups = count("units", units), [count("groups", g, 0) for g in groups]
        if not self.groups or len(set(self.groups)) <= max(self.groups):
            raise ValueError(f"`groups` must count from 0 with no gap. Received: groups={groups}")
        self.use_bias, self.kernel_initializer = use_bias, initializers.get(kernel_initializer)
        self.supports_masking = True

    def build(self, input_shape: tuple[int, ...]) -> None:
        rows, left = divmod(input_shape[-1], len(self.groups))
        if left or len(input_shape) != 3:
            raise ValueError(
                f"The input must be [batch, time, a multiple of the {len(self.groups)} columns]. "
                f"Received: input_shape={input_shape}"
            )
        self.kernels, self.biases = [], []
        for group in range(max(self.groups) + 1):
            shape = (rows, self.units)
            self.kernels.append(self.add_weight(shape, self.kernel_initializer, name=f"k{group}"))
            if self.use_bias:
                self.biases.append(self.add_weight([self.units], "zeros", name=f"b{group}"))

    def call(self, x: Tensor) -> Tensor:
        batch, time, size = ops.shape(x)
        width, order = len(self.groups), np.argsort(self.groups, kind="stable").astype(np.int32)
        columns = ops.swapaxes(ops.reshape(x, [-1, size // width, width]), 1, 2)
        parts = []
        for group, kernel in enumerate(self.kernels):
            members = order[np.take(self.groups, order) == group]
            own = columns if len(members) == width else ops.take(columns, members, axis=1)
            y = ops.matmul(ops.reshape(own, [-1, size // width]), kernel)
            y = y + self.biases[group] if self.use_bias else y
            parts.append(ops.reshape(y, [-1, len(members), self.units]))
        y = parts[0]
        if len(parts) > 1:
            y = ops.take(ops.concatenate(parts, axis=1), np.int32(np.argsort(order)), axis=1)
        return ops.reshape(ops.swapaxes(y, 1, 2), [batch, time, self.units * width])

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*input_shape[:-1], self.units * len(self.groups))

    def get_config(self) -> dict[str, Any]:
        own = {"units": self.units, "groups": self.groups, "use_bias": self.use_bias}
        initializer = initializers.serialize(self.kernel_initializer)
        return {**super().get_config(), **own, "kernel_initializer": initializer}
