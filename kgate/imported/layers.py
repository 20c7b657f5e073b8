"""Small layers for what another framework's graph does between its named layers.

`lead` counts a tensor's first axes, which a layer leaves alone: the batch, or the batch and time.
Keras derives each layer's config from its arguments.
"""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops, tree

from kgate.cells.base import Tensor, register
from kgate.imported.functions import FUNCTIONS, known

Shape = tuple[int | None, ...]


def reshaped(x: Tensor, lead: int, shape: Sequence[int]) -> Tensor:
    """`x` with `shape` after its leading axes."""
    if tuple(x.shape[lead:]) == tuple(shape):
        return x
    return ops.reshape(x, (-1, *_sizes(x, 1, lead), *shape))


def _sizes(x: Tensor, start: int, stop: int) -> list[Any]:
    return [x.shape[axis] or ops.shape(x)[axis] for axis in range(start, stop)]


@register
class Pick(keras.layers.Layer):
    """Rearranges the values after the leading axes, and gives them a `shape`.

    Args:
        runs: `(first, count, stride)` for each stretch of the output, in the flattened input.
    """

    def __init__(
        self, runs: Sequence[Sequence[int]], shape: Sequence[int], lead: int, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.shape, self.lead = tuple(shape), lead
        self.places = np.concatenate([a + np.arange(n) * by for a, n, by in runs], dtype="int32")

    def compute_output_spec(self, x: Tensor) -> keras.KerasTensor:
        return keras.KerasTensor((*x.shape[: self.lead], *self.shape), x.dtype)

    def call(self, x: Tensor) -> Tensor:
        size, places = math.prod(x.shape[self.lead :]), self.places
        if not np.array_equal(places, np.arange(size)):
            x = reshaped(x, self.lead, [size])
            if np.all(np.diff(places) == 1):
                x = x[..., int(places[0]) : int(places[-1]) + 1]
            elif keras.backend.backend() == "tensorflow":
                x = tf.gather(x, places, axis=self.lead)  # Keras's hides that they are constant.
            else:
                x = ops.take(x, places, axis=self.lead)
        return reshaped(x, self.lead, self.shape)


@register
class Pointwise(keras.layers.Layer):
    """One of `FUNCTIONS`, with broadcasting.

    Args:
        operands: for each of the function's arguments, None for the next input, a number, or the
            shape of a weight.
    """

    def __init__(self, function: str, operands: Sequence[Any] = (None,), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.function, self.operands = known(function), list(operands)
        self.values = [
            self.add_weight(tuple(shape), "ones", name=f"operand_{index}")
            for index, shape in enumerate(operands)
            if isinstance(shape, Sequence)
        ]

    def compute_output_spec(self, inputs: Any) -> keras.KerasTensor:
        shapes = [tensor.shape for tensor in tree.flatten(inputs) + list(self.values)]
        sizes = np.broadcast_shapes(*(tuple(n or 0 for n in shape) for shape in shapes))
        return keras.KerasTensor(tuple(n or None for n in sizes), self.compute_dtype)

    def call(self, inputs: Any) -> Tensor:
        given = (ops.cast(x, self.compute_dtype) for x in tree.flatten(inputs))
        held = map(ops.convert_to_tensor, self.values)
        operands = [
            next(given) if one is None else next(held) if isinstance(one, Sequence) else float(one)
            for one in self.operands
        ]
        return FUNCTIONS[self.function](*operands)


@register
class Reduction(keras.layers.Layer):
    """The sum, mean, max or min along an `axis`, which stays; or its softmax or log_softmax."""

    def __init__(self, function: str, axis: int = -1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.reduces = function in ("sum", "mean", "max", "min")
        if not self.reduces and function not in ("softmax", "log_softmax"):
            raise ValueError(f"`function` must be a reduction or a softmax. Received: {function!r}")
        self.function, self.axis = function, axis

    def call(self, x: Tensor) -> Tensor:
        if x.shape[self.axis] == 1 and not self.reduces:  # Keras would warn of a single step.
            return ops.zeros_like(x) + float(self.function == "softmax")
        options = {"keepdims": True} if self.reduces else {}
        return getattr(ops, self.function)(x, axis=self.axis, **options)


@register
class MatrixProduct(keras.layers.Layer):
    """The product of two inputs over their last two axes."""

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        return ops.matmul(*inputs)


@register
class Rowwise(keras.layers.Layer):
    """Runs `layer` with all but the last `rank` axes as its batch."""

    def __init__(self, layer: keras.Layer, rank: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.layer, self.rank = layer, rank

    def build(self, shape: Shape) -> None:
        if not self.layer.built:
            self.layer.build((None, *shape[-self.rank :]))

    def compute_output_shape(self, shape: Shape) -> Shape:
        row = self.layer.compute_output_shape((None, *shape[-self.rank :]))
        return (*shape[: -self.rank], *row[1:])

    def call(self, x: Tensor) -> Tensor:
        y = self.layer(ops.reshape(x, (-1, *x.shape[-self.rank :])))
        return ops.reshape(y, (-1, *_sizes(x, 1, len(x.shape) - self.rank), *y.shape[1:]))

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "layer": keras.layers.serialize(self.layer),
            "rank": self.rank,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Rowwise":
        return cls(**config | {"layer": keras.layers.deserialize(config["layer"])})


@register
class FixedRows(keras.layers.Layer):
    """A weight of `shape`, for each row or step of the input. With `lead=0`, just the weight."""

    def __init__(self, shape: Sequence[int], lead: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.lead = lead
        self.value = self.add_weight(tuple(shape), "zeros", name="value")

    def compute_output_shape(self, shape: Shape) -> Shape:
        return (*shape[: self.lead], *self.value.shape)

    def call(self, x: Tensor) -> Tensor:
        return ops.broadcast_to(self.value, (*_sizes(x, 0, self.lead), *self.value.shape))


@register
class Beside(keras.layers.Layer):
    """`RepeatVector` for any length: `[batch, n]`, at each step of the second input."""

    def compute_output_shape(self, shapes: Sequence[Shape]) -> Shape:
        return (*shapes[1][:2], shapes[0][1])

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        vector, sequence = inputs
        return ops.broadcast_to(vector[:, None], (*_sizes(sequence, 0, 2), vector.shape[1]))


@register
class RealSteps(keras.layers.Layer):
    """The mask `[batch, time]` of lengths `[batch, 1]` and the sequences that they belong to."""

    def compute_output_spec(self, inputs: Sequence[Tensor]) -> keras.KerasTensor:
        return keras.KerasTensor(inputs[1].shape[:2], "bool")

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        lengths, sequences = inputs
        return ops.arange(ops.shape(sequences)[1], dtype="int32") < ops.cast(lengths, "int32")


@register
class WithoutMask(keras.layers.Layer):
    """Hands on its input, and keeps its mask from the layers that follow."""

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> None:
        return None

    def call(self, x: Tensor) -> Tensor:
        return ops.copy(x)
