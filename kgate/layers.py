"""The recurrent layers: Keras's, with masks passed on and a faster loop."""

from functools import partial
from operator import attrgetter
from typing import Any, ClassVar

import keras
from keras import ops, tree

from kgate.cells import Cell, GRUCell, LSTMCell, SimpleRNNCell
from kgate.cells.base import Tensor, register
from kgate.cudnn import can_serve, cudnn_loop
from kgate.paths import Path
from kgate.scan.conditions import GPU, obstacle


@register
class RNN(keras.layers.RNN):
    """A `keras.layers.RNN` that passes its mask on and runs any cell through the compiled scan.

    Attributes:
        last_path: the loop that the latest call or trace chose, and why.
    """

    use_cudnn: Any = "auto"

    def __init__(self, cell: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(cell, *args, **kwargs)
        self.supports_masking = True  # Some releases of Keras turn this off, and drop the mask.
        self.last_path: Path | None = None

    @property
    def supports_jit(self) -> bool:
        """False where cuDNN can serve, or `compile()` would choose XLA in its place."""
        return self._supports_jit and not can_serve(self)

    @supports_jit.setter
    def supports_jit(self, value: bool) -> None:
        self._supports_jit = value

    def compute_mask(self, sequences: Tensor, mask: Tensor | None) -> Any:
        mask = tree.flatten(mask)[0]
        if mask is not None and self.go_backwards:
            mask = ops.flip(mask, axis=1)  # The outputs come in reverse, so their mask must too.
        return super().compute_mask(sequences, mask)

    def inner_loop(
        self, sequences: Tensor, initial_state: list[Tensor], mask: Any, training: bool = False
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        if training or not isinstance(self.cell, Cell):
            super()._maybe_config_dropout_masks(self.cell, sequences[:, 0, :], initial_state)
        mask = tree.flatten(mask)[0]
        reason = obstacle(self.cell, sequences, initial_state, mask)
        if reason is None:
            from kgate.scan.layer import Unsupported, compiled_loop

            try:
                result = compiled_loop(self, sequences, initial_state, mask, training)
                self.last_path = Path("compiled", "the cell has a step graph")
                return result
            except Unsupported as error:
                reason = str(error)
        keras_loop = partial(super().inner_loop, sequences, initial_state, mask, training)
        if reason == GPU and can_serve(self):
            self.last_path = Path("cudnn", reason)
            return cudnn_loop(self, sequences, initial_state, mask, training, keras_loop)
        self.last_path = Path("keras", reason)
        return keras_loop()

    def _maybe_config_dropout_masks(self, *_: Any) -> None:
        """Left to `inner_loop`: Keras draws masks even for inference, which keeps seeds in it."""


def _of_cell(name: str) -> Any:
    """A read-only attribute of a layer that shows that of its cell."""
    return property(attrgetter(f"cell.{name}"), doc=f"The cell's `{name}`.")


class _NamedRNN(RNN):
    """An RNN that makes its own cell, and takes the cell's arguments beside its own."""

    cell_class: ClassVar[type[Cell]]
    _OWN = (
        *("return_sequences", "return_state", "go_backwards", "stateful", "unroll"),
        *("zero_output_for_mask", "activity_regularizer", "name", "input_shape"),
    )
    _SHARED = ("dtype", "trainable")

    units = _of_cell("units")
    activation = _of_cell("activation")
    use_bias = _of_cell("use_bias")
    kernel_initializer = _of_cell("kernel_initializer")
    recurrent_initializer = _of_cell("recurrent_initializer")
    bias_initializer = _of_cell("bias_initializer")
    kernel_regularizer = _of_cell("kernel_regularizer")
    recurrent_regularizer = _of_cell("recurrent_regularizer")
    bias_regularizer = _of_cell("bias_regularizer")
    kernel_constraint = _of_cell("kernel_constraint")
    recurrent_constraint = _of_cell("recurrent_constraint")
    bias_constraint = _of_cell("bias_constraint")
    dropout = _of_cell("dropout")
    recurrent_dropout = _of_cell("recurrent_dropout")
    layer_norm = _of_cell("layer_norm")

    def __init__(self, units: int, *args: Any, use_cudnn: Any = "auto", **kwargs: Any) -> None:
        own = {name: kwargs.pop(name) for name in self._OWN if name in kwargs}
        own |= {name: kwargs[name] for name in self._SHARED if name in kwargs}
        super().__init__(self.cell_class(units, *args, name="cell", **kwargs), **own)
        self.input_spec = keras.InputSpec(ndim=3)
        self.use_cudnn = use_cudnn

    def get_config(self) -> dict[str, Any]:
        config = {**self.cell.get_config(), **super().get_config(), "use_cudnn": self.use_cudnn}
        del config["cell"]
        return config

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "_NamedRNN":
        return cls(**config)


@register
class LSTM(_NamedRNN):
    """`RNN(LSTMCell(...))`, with the arguments and weights of `keras.layers.LSTM`."""

    cell_class = LSTMCell
    recurrent_activation = _of_cell("recurrent_activation")
    unit_forget_bias = _of_cell("unit_forget_bias")


@register
class GRU(_NamedRNN):
    """`RNN(GRUCell(...))`, with the arguments and weights of `keras.layers.GRU`."""

    cell_class = GRUCell
    recurrent_activation = _of_cell("recurrent_activation")
    reset_after = _of_cell("reset_after")


@register
class SimpleRNN(_NamedRNN):
    """`RNN(SimpleRNNCell(...))`, with the arguments and weights of `keras.layers.SimpleRNN`."""

    cell_class = SimpleRNNCell


@register
class Bidirectional(keras.layers.Bidirectional):
    """A `keras.layers.Bidirectional` that passes its mask on and can copy any cell."""

    def __init__(self, layer: keras.layers.Layer, *args: Any, **kwargs: Any) -> None:
        # Keras copies the layer through its config, and finds only the classes that it is told of.
        parts = layer._flatten_layers() if isinstance(layer, keras.layers.Layer) else []
        classes = {keras.saving.get_registered_name(type(part)): type(part) for part in parts}
        with keras.saving.custom_object_scope(classes):
            super().__init__(layer, *args, **kwargs)
        for part in (self, self.forward_layer, self.backward_layer):
            part.supports_masking = True

    def compute_mask(self, _: Tensor, mask: Any) -> list[Tensor | None]:
        """The masks of the first outputs; the states that follow them have none."""
        mask = tree.flatten(mask)[0] if self.return_sequences else None
        return [mask] * (1 if self.merge_mode else 2)
