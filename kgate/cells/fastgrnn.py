"""FastGRNN: a gated cell with the weights of a plain one."""

from collections.abc import Sequence

from keras import initializers, ops, tree

from kgate.cells.base import Step, Tensor, register
from kgate.cells.gated import GatedCell


@register
class FastGRNNCell(GatedCell):
    """FastGRNN (Kusupati et al. 2018): the gate and the candidate share W and U.

        a = x W + h U
        z = sigmoid(a + b_z)
        n = tanh(a + b_n)
        h = z * h + (sigmoid(zeta) * (1 - z) + sigmoid(nu)) * n

    W is `[inputs, units]`, U `[units, units]`, and b `[2, units]` holds b_z and b_n. zeta and nu
    are trained scalars. b_z starts at 1, unless `chrono` is set.
    """

    gate_names = ("update",)

    def call(self, x: Tensor, states: list[Tensor], training: bool = False) -> Step:
        (h,) = tree.flatten(states)
        a = self.normalized(self.input_product(x, training) + self.recurrent_product(h, training))
        z = self.recurrent_activation(self.biased(a, row=0))
        n = self.activation(self.biased(a, row=1))
        h = z * h + (ops.sigmoid(self.zeta) * (1 - z) + ops.sigmoid(self.nu)) * n
        return h, [h]

    def build(self, input_shape: Sequence[int]) -> None:
        super().build(input_shape)
        self.zeta = self.add_weight((), initializers.Constant(1.0), name="zeta")
        self.nu = self.add_weight((), initializers.Constant(-4.0), name="nu")

    def bias_shape(self) -> tuple[int, ...]:
        return (2, self.units)

    def gate_biases(self, dtype: str | None) -> dict[int, Tensor]:
        return super().gate_biases(dtype) or {self.keep_block: ops.ones((self.units,), dtype)}
