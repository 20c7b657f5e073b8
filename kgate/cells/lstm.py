"""The LSTM and its variants."""

from collections.abc import Sequence
from typing import Any

from keras import ops

from kgate.cells.base import Step, Tensor, count, register
from kgate.cells.gated import GatedCell


@register
class LSTMCell(GatedCell):
    """Long short-term memory, with the arguments and weights of Keras's `LSTMCell`.

        i = sigmoid(x W_i + h U_i + b_i)      input gate
        f = sigmoid(x W_f + h U_f + b_f)      forget gate
        g =    tanh(x W_g + h U_g + b_g)      candidate
        o = sigmoid(x W_o + h U_o + b_o)      output gate
        c = f * c + i * g
        h = o * tanh(c)

    W `[inputs, 4 * units]`, U `[units, 4 * units]` and b `[4 * units]` hold i, f, g, o in that
    order. The states are `[h, c]`. With `unit_forget_bias` and no `chrono`, b_f starts at 1.
    """

    blocks, write_block, keep_block = 4, 0, 1
    state_names = ("h", "c")
    gate_names: tuple[str, ...] = ("input", "forget", "output")

    def call(self, x: Tensor, states: list[Tensor], training: bool = False) -> Step:
        sigmoid, tanh = self.recurrent_activation, self.activation
        h, c = states
        i, f, g, o = self.affine(x, h, training)
        i, f, g, o = sigmoid(i), sigmoid(f), tanh(g), sigmoid(o)
        c = f * c + i * g
        h = o * tanh(c)
        return h, [h, c]

    def __init__(self, *args: Any, unit_forget_bias: bool = True, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.unit_forget_bias = unit_forget_bias

    def gate_biases(self, dtype: str | None) -> dict[int, Tensor]:
        if self.unit_forget_bias and not self.chrono:
            return {self.keep_block: ops.ones((self.units,), dtype)}
        return super().gate_biases(dtype)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "unit_forget_bias": self.unit_forget_bias}


@register
class PeepholeLSTMCell(LSTMCell):
    """An LSTM whose gates also see the cell state (Gers and Schmidhuber 2000).

        i = sigmoid(x W_i + h U_i + b_i + p_i * c)
        f = sigmoid(x W_f + h U_f + b_f + p_f * c)
        c = f * c + i * g
        o = sigmoid(x W_o + h U_o + b_o + p_o * c)      with the new c

    `peepholes` `[3, units]` holds p_i, p_f, p_o, and starts at zero.
    """

    def build(self, input_shape: Sequence[int]) -> None:
        super().build(input_shape)
        self.peepholes = self.add_weight((3, self.units), "zeros", name="peepholes")

    def call(self, x: Tensor, states: list[Tensor], training: bool = False) -> Step:
        sigmoid, tanh = self.recurrent_activation, self.activation
        h, c = states
        p_i, p_f, p_o = ops.unstack(self.peepholes)
        i, f, g, o = self.affine(x, h, training)
        i, f = sigmoid(i + p_i * c), sigmoid(f + p_f * c)
        c = f * c + i * tanh(g)
        h = sigmoid(o + p_o * c) * tanh(c)
        return h, [h, c]


@register
class CoupledLSTMCell(LSTMCell):
    """An LSTM that writes as much as it forgets, with a quarter fewer weights (Greff et al. 2017).

        c = f * c + (1 - f) * g

    W, U and b hold f, g, o. The cell state stays within [-1, 1], which suits integers.
    """

    blocks, write_block, keep_block = 3, None, 0  # type: ignore[assignment]
    gate_names = ("forget", "output")

    def call(self, x: Tensor, states: list[Tensor], training: bool = False) -> Step:
        sigmoid, tanh = self.recurrent_activation, self.activation
        h, c = states
        f, g, o = self.affine(x, h, training)
        f, g, o = sigmoid(f), tanh(g), sigmoid(o)
        c = f * c + (1 - f) * g
        h = o * tanh(c)
        return h, [h, c]


@register
class ProjectedLSTMCell(LSTMCell):
    """An LSTM with a small output over a large cell state (Sak et al. 2014).

        h = (o * tanh(c)) P

    P is `[units, projection]`, so h has `projection` values: by default half of `units`.
    """

    def __init__(self, *args: Any, projection: int | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        default = max(1, self.units // 2)
        self.output_size = default if projection is None else count("projection", projection)
        self.state_size = [self.output_size, self.units]

    def build(self, input_shape: Sequence[int]) -> None:
        super().build(input_shape)
        shape = (self.units, self.output_size)
        self.projection_kernel = self.add_weight(shape, "orthogonal", name="projection_kernel")

    def call(self, x: Tensor, states: list[Tensor], training: bool = False) -> Step:
        h, (_, c) = super().call(x, states, training)
        h = ops.matmul(h, self.projection_kernel)
        return h, [h, c]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "projection": self.output_size}
