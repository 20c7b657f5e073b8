"""Cells for steps that were defined elsewhere, and a layer that starts one from learnt states."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import activations, ops, tree

from kgate.cells.base import Step, Tensor, register
from kgate.cells.lstm import LSTMCell
from kgate.layers import RNN


@register
class ModelCell(keras.layers.Layer):
    """A cell whose step is a functional model, `[x, *states] -> [y, *next_states]`, of vectors."""

    def __init__(self, step: keras.Model, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.step = step
        self.output_size, *self.state_size = (y.shape[-1] for y in step.outputs)

    def build(self, _: Sequence[int]) -> None:
        """The step has its weights already."""

    def call(self, x: Tensor, states: list[Tensor]) -> Step:
        y, *after = self.step([x, *tree.flatten(states)])
        return y, after

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "step": keras.layers.serialize(self.step)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "ModelCell":
        return cls(**config | {"step": keras.layers.deserialize(config["step"])})


@register
class GeneralLSTMCell(LSTMCell):
    """The LSTM with every option that ONNX gives it.

        i = gate(x W_i + h U_i + b_i + p_i * c)
        f = gate(x W_f + h U_f + b_f + p_f * c)       or, if `coupled`, 1 - i
        c = f * c + i * activation(x W_g + h U_g + b_g)
        o = gate(x W_o + h U_o + b_o + p_o * c)       with the new c
        h = o * output_activation(c)

    `gate` is the `recurrent_activation`. With `use_peepholes`, `[3, units]` holds p_i, p_f, p_o.
    """

    def call(self, x: Tensor, states: list[Tensor], training: bool = False) -> Step:
        gate = self.recurrent_activation
        h, c = states
        i, f, g, o = self.affine(x, h, training)
        if self.use_peepholes:
            p_i, p_f, p_o = ops.unstack(self.peepholes)
            i, f = i + p_i * c, f + p_f * c
        i = gate(i)
        c = (1 - i if self.coupled else gate(f)) * c + i * self.activation(g)
        h = gate(o + p_o * c if self.use_peepholes else o) * self.output_activation(c)
        return h, [h, c]

    def __init__(
        self,
        *args: Any,
        output_activation: Any = "tanh",
        coupled: bool = False,
        use_peepholes: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.output_activation = activations.get(output_activation)
        self.coupled, self.use_peepholes = coupled, use_peepholes

    def build(self, input_shape: Sequence[int]) -> None:
        super().build(input_shape)
        if self.use_peepholes:
            self.peepholes = self.add_weight((3, self.units), "zeros", name="peepholes")

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "output_activation": activations.serialize(self.output_activation),
            "coupled": self.coupled,
            "use_peepholes": self.use_peepholes,
        }


@register
class StartedRNN(RNN):
    """An `RNN` whose initial states are weights, `starts`, in place of zeros."""

    def __init__(self, cell: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(cell, *args, **kwargs)
        self.starts = [
            self.add_weight((size,), "zeros", name=f"start_{index}")
            for index, size in enumerate(self.state_size)
        ]

    def get_initial_state(self, batch_size: Any) -> list[Tensor]:
        return [ops.broadcast_to(start, (batch_size, *start.shape)) for start in self.starts]
