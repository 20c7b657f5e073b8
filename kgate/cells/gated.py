"""What gated cells share: the gates' activation, and how long their memory starts out."""

from typing import Any

from keras import activations, initializers, ops

from kgate.cells.base import Cell, Tensor, count


class GatedCell(Cell):
    """A cell with gates, one of which says how much of the state to keep.

    Args:
        recurrent_activation: the gates' activation.
        chrono: the longest dependency to learn, in steps. The keeping gate's bias then starts at
            `log U(1, chrono - 1)`, so that units begin with memories of all lengths up to that
            (Tallec and Ollivier 2018).
    """

    keep_block = 0  # The block of the gate that keeps the state.
    write_block: int | None = None  # The block of a separate gate that writes to it.

    def __init__(
        self,
        units: int,
        activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
        *args: Any,
        chrono: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(units, activation, *args, **kwargs)
        self.recurrent_activation = activations.get(recurrent_activation)
        self.chrono = None if chrono is None else count("chrono", chrono, least=2)
        if self.chrono and not self.use_bias:
            raise ValueError("`chrono` sets a bias, so it needs `use_bias=True`.")

    def initial_bias(self, shape: tuple[int, ...], dtype: str | None = None) -> Tensor:
        # A GRU's two rows of biases stand as one here; only the first is changed.
        flat = ops.reshape(super().initial_bias(shape, dtype), (-1, self.units))
        blocks = list(ops.unstack(flat))
        for block, value in self.gate_biases(dtype).items():
            blocks[block] = value
        return ops.reshape(ops.stack(blocks), shape)

    def gate_biases(self, dtype: str | None) -> dict[int, Tensor]:
        """The blocks of b that do not start from `bias_initializer`, and their values."""
        if not self.chrono:
            return {}
        steps = initializers.RandomUniform(1, self.chrono - 1, self.seed)((self.units,), dtype)
        if self.write_block is None:
            return {self.keep_block: ops.log(steps)}
        return {self.keep_block: ops.log(steps), self.write_block: -ops.log(steps)}

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "recurrent_activation": activations.serialize(self.recurrent_activation),
            "chrono": self.chrono,
        }
