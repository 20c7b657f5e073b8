"""The gated recurrent unit."""

from typing import Any

from keras import ops, tree

from kgate.cells.base import Step, Tensor, register
from kgate.cells.gated import GatedCell


@register
class GRUCell(GatedCell):
    """The GRU, with the arguments and weights of Keras's `GRUCell`.

        z = sigmoid(x W_z + h U_z + b_z)              update gate
        r = sigmoid(x W_r + h U_r + b_r)              reset gate
        n = tanh(x W_n + b_n + r * (h U_n + b'_n))    reset_after=True, Keras's default
        n = tanh(x W_n + b_n + (r * h) U_n)           reset_after=False, the textbook form
        h = z * h + (1 - z) * n

    W `[inputs, 3 * units]`, U `[units, 3 * units]` and b `[3 * units]` hold z, r, n in that order.
    With `reset_after`, b has a second row, b', that is added to `h U`.

    As in Keras, z *keeps* the old state. Some textbooks write `h = (1 - z) * h + z * n`, where z
    writes. Since `1 - sigmoid(a) = sigmoid(-a)`, negating W_z, U_z and b_z converts the two.

    With `layer_norm`, the products of z and r share one norm, and what n adds to b_n has its own.
    """

    blocks = 3
    gate_names = ("update", "reset")

    def call(self, x: Tensor, states: list[Tensor], training: bool = False) -> Step:
        (h,) = tree.flatten(states)
        z, n = (self._normalized_gates if self.layer_norm else self._gates)(x, h, training)
        h = z * h + (1 - z) * n
        return h, [h]

    def _gates(self, x: Tensor, h: Tensor, training: bool) -> tuple[Tensor, Tensor]:
        sigmoid, tanh = self.recurrent_activation, self.activation
        xw = self.biased(self.input_product(x, training), row=0 if self.reset_after else None)
        x_z, x_r, x_n = ops.split(xw, 3, axis=-1)
        if self.reset_after:
            hu = self.biased(self.recurrent_product(h, training), row=1)
            h_z, h_r, h_n = ops.split(hu, 3, axis=-1)
            z, r = sigmoid(x_z + h_z), sigmoid(x_r + h_r)
            n = tanh(x_n + r * h_n)
        else:
            gates, candidate = slice(2 * self.units), slice(2 * self.units, None)
            h_z, h_r = ops.split(self.recurrent_product(h, training, gates), 2, axis=-1)
            z, r = sigmoid(x_z + h_z), sigmoid(x_r + h_r)
            n = tanh(x_n + self.recurrent_product(r * h, training, candidate))
        return z, n

    def _normalized_gates(self, x: Tensor, h: Tensor, training: bool) -> tuple[Tensor, Tensor]:
        gates, candidate = slice(2 * self.units), slice(2 * self.units, None)
        bias = ops.zeros(self.bias_shape(), self.compute_dtype) if self.bias is None else self.bias
        b, b_h = ops.unstack(bias) if self.reset_after else (bias, ops.zeros_like(bias))
        xw = self.input_product(x, training)
        a = self.normalized(xw[:, gates] + self.recurrent_product(h, training, gates), gates)
        z, r = map(self.recurrent_activation, ops.split(a + (b + b_h)[gates], 2, axis=-1))
        if self.reset_after:
            h_n = r * (self.recurrent_product(h, training, candidate) + b_h[candidate])
        else:
            h_n = self.recurrent_product(r * h, training, candidate)
        return z, self.activation(self.normalized(xw[:, candidate] + h_n, candidate) + b[candidate])

    def __init__(self, *args: Any, reset_after: bool = True, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.reset_after = reset_after

    def bias_shape(self) -> tuple[int, ...]:
        return (2, *super().bias_shape()) if self.reset_after else super().bias_shape()

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "reset_after": self.reset_after}
