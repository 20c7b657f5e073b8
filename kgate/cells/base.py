"""What all cells share: Keras's arguments, the weights, dropout, and saving."""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

import keras
from keras import activations, constraints, initializers, ops, regularizers

# Private, but `keras.layers.RNN` keeps one dropout mask per sequence only for its subclasses.
from keras.src.layers.rnn.dropout_rnn_cell import DropoutRNNCell

Tensor = Any  # Of whichever back end Keras runs on.
Step = tuple[Tensor, list[Tensor]]  # What `call` returns: the output and the next states.

_NORM_EPSILON = 1e-3  # As in `keras.layers.LayerNormalization`.

register = keras.saving.register_keras_serializable(package="kgate")


def count(name: str, value: Any, least: int = 1) -> int:
    """`value`, if it is a whole number of at least `least`."""
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"`{name}` must be an integer of at least {least}. Received: {value!r}")
    return int(value)


def rate(name: str, value: float) -> float:
    """`value`, if it is a valid dropout rate."""
    if not 0 <= value < 1:
        raise ValueError(f"`{name}` must be at least 0 and below 1. Received: {value!r}")
    return float(value)


def call_cell(cell: Any, x: Tensor, states: list[Tensor], training: bool = False) -> Step:
    """One step of any cell, as `keras.layers.RNN` takes it."""
    takes_training = getattr(cell, "_call_has_training_arg", False)
    y, after = cell(x, tuple(states), **({"training": training} if takes_training else {}))
    return y, keras.tree.pack_sequence_as(list(states), keras.tree.flatten(after))


class Cell(keras.layers.Layer, DropoutRNNCell):
    """Base class of cells. A subclass sets `blocks` and writes its equations in `call`.

    It has the arguments and weights of Keras's cells: `kernel` W `[inputs, blocks * units]`,
    `recurrent_kernel` U `[units, blocks * units]` and `bias` b `[blocks * units]`.

    Args:
        rank: stores W and U as products of two matrices, `[rows, rank]` and `[rank, columns]`,
            each wherever that takes fewer weights.
        layer_norm: puts `norm(x W + h U)` in place of `x W + h U`, before b is added. That has a
            mean of 0 and a variance of 1 over all blocks, times `norm_gain` `[blocks * units]`.
    """

    blocks = 1  # How many gates and candidates stand side by side in W, U and b.
    state_names: tuple[str, ...] = ("h",)
    gate_names: tuple[str, ...] = ()  # In the order in which `call` computes them.

    def __init__(
        self,
        units: int,
        activation: Any = "tanh",
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        recurrent_initializer: Any = "orthogonal",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        recurrent_regularizer: Any = None,
        bias_regularizer: Any = None,
        kernel_constraint: Any = None,
        recurrent_constraint: Any = None,
        bias_constraint: Any = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        seed: int | None = None,
        rank: int | None = None,
        layer_norm: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units = count("units", units)
        self.activation = activations.get(activation)
        self.use_bias = use_bias
        self.kernel_initializer = initializers.get(kernel_initializer)
        self.recurrent_initializer = initializers.get(recurrent_initializer)
        self.bias_initializer = initializers.get(bias_initializer)
        self.kernel_regularizer = regularizers.get(kernel_regularizer)
        self.recurrent_regularizer = regularizers.get(recurrent_regularizer)
        self.bias_regularizer = regularizers.get(bias_regularizer)
        self.kernel_constraint = constraints.get(kernel_constraint)
        self.recurrent_constraint = constraints.get(recurrent_constraint)
        self.bias_constraint = constraints.get(bias_constraint)
        self.dropout = rate("dropout", dropout)
        self.recurrent_dropout = rate("recurrent_dropout", recurrent_dropout)
        self.seed = seed
        self.seed_generator = keras.random.SeedGenerator(seed)
        self.rank = None if rank is None else count("rank", rank)
        if layer_norm not in (True, False):
            raise ValueError(f"`layer_norm` must be True or False. Received: {layer_norm!r}")
        if layer_norm and self.units == 1:
            raise ValueError("`layer_norm` compares units, so it needs at least 2. Received: 1")
        self.layer_norm = bool(layer_norm)
        self.output_size = self.units
        states = len(self.state_names)
        self.state_size: int | list[int] = self.units if states == 1 else [self.units] * states

    def build(self, input_shape: Sequence[int]) -> None:
        self.kernel = self._add_weight("kernel", "kernel", self._shape(input_shape[-1]))
        self.recurrent_kernel = self._add_weight(
            "recurrent_kernel", "recurrent", self._shape(self.output_size)
        )
        self.bias = None
        if self.use_bias:
            self.bias = self._add_weight("bias", "bias", self.bias_shape(), self.initial_bias)
        self.basis = self._add_basis("basis", input_shape[-1], self.kernel)
        self.recurrent_basis = self._add_basis(
            "recurrent_basis", self.output_size, self.recurrent_kernel
        )
        if self.layer_norm:
            self.norm_gain = self.add_weight((self.blocks * self.units,), "ones", name="norm_gain")

    def bias_shape(self) -> tuple[int, ...]:
        return (self.blocks * self.units,)

    def initial_bias(self, shape: tuple[int, ...], dtype: str | None = None) -> Tensor:
        return self.bias_initializer(shape, dtype=dtype)

    def input_product(self, x: Tensor, training: bool) -> Tensor:
        """`x W`, with input dropout."""
        if training and self.dropout:
            x = x * self.get_dropout_mask(x)
        return _product(x, self.basis, self.kernel)

    def recurrent_product(self, h: Tensor, training: bool, columns: slice | None = None) -> Tensor:
        """`h U`, or some of its columns, with recurrent dropout.

        Dropping units here, and never on the path that carries a state on, leaves memory intact.
        """
        if training and self.recurrent_dropout:
            h = h * self.get_recurrent_dropout_mask(h)
        kernel = self.recurrent_kernel if columns is None else self.recurrent_kernel[:, columns]
        return _product(h, self.recurrent_basis, kernel)

    def biased(self, z: Tensor, row: int | None = None) -> Tensor:
        """`z + b`, or plus one row of a two-row b."""
        if self.bias is None:
            return z
        return z + (self.bias if row is None else self.bias[row])

    def normalized(self, z: Tensor, columns: slice | None = None) -> Tensor:
        """`norm(z)` with `layer_norm`, and otherwise `z`. It may be only some of the columns."""
        if not self.layer_norm:
            return z
        z = z - ops.mean(z, axis=-1, keepdims=True)
        z = z * ops.rsqrt(ops.mean(z * z, axis=-1, keepdims=True) + _NORM_EPSILON)
        return z * (self.norm_gain if columns is None else self.norm_gain[columns])

    def affine(self, x: Tensor, h: Tensor, training: bool) -> list[Tensor]:
        """`x W + h U + b`, cut into its blocks."""
        z = self.input_product(x, training) + self.recurrent_product(h, training)
        return ops.split(self.biased(self.normalized(z)), self.blocks, axis=-1)

    def get_config(self) -> dict[str, Any]:
        config = {
            "units": self.units,
            "activation": activations.serialize(self.activation),
            "use_bias": self.use_bias,
            "dropout": self.dropout,
            "recurrent_dropout": self.recurrent_dropout,
            "seed": self.seed,
            "rank": self.rank,
            "layer_norm": self.layer_norm,
        }
        for weight in ("kernel", "recurrent", "bias"):
            for kind in ("initializer", "regularizer", "constraint"):
                name = f"{weight}_{kind}"
                config[name] = keras.saving.serialize_keras_object(getattr(self, name))
        return {**super().get_config(), **config}

    def _shape(self, rows: int) -> tuple[int, int]:
        columns = self.blocks * self.units
        smaller = self.rank is not None and self.rank * (rows + columns) < rows * columns
        return (self.rank if self.rank and smaller else rows, columns)

    def _add_weight(
        self, name: str, family: str, shape: Sequence[int], initializer: Callable | None = None
    ) -> keras.Variable:
        return self.add_weight(
            name=name,
            shape=tuple(shape),
            initializer=initializer or getattr(self, f"{family}_initializer"),
            regularizer=getattr(self, f"{family}_regularizer"),
            constraint=getattr(self, f"{family}_constraint"),
        )

    def _add_basis(self, name: str, rows: int, kernel: keras.Variable) -> keras.Variable | None:
        if kernel.shape[0] == rows:
            return None
        return self.add_weight(name=name, shape=(rows, self.rank), initializer="orthogonal")


def _product(x: Tensor, basis: Tensor | None, kernel: Tensor) -> Tensor:
    return ops.matmul(x if basis is None else ops.matmul(x, basis), kernel)
