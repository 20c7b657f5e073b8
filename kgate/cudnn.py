"""The standard LSTM and GRU on a GPU, through the cuDNN call of Keras's own layers."""

from collections.abc import Callable
from typing import Any

import keras
from keras import activations, ops

from kgate.cells import GRUCell, LSTMCell
from kgate.cells.base import Tensor
from kgate.scan.conditions import has_gpu

Result = tuple[Tensor, Tensor, list[Tensor]]

_BUILT_IN = {LSTMCell: keras.layers.LSTM, GRUCell: keras.layers.GRU}
_EQUATIONS = ("call", "affine", "input_product", "recurrent_product", "biased", "normalized")


def _methods(owner: Any) -> dict[str, Any]:
    """The functions behind the methods that state a cell's equations."""
    found = {name: getattr(owner, name) for name in _EQUATIONS}
    return {name: getattr(method, "__func__", method) for name, method in found.items()}


_AS_WRITTEN = {kind: _methods(kind) for kind in _BUILT_IN}


def can_serve(layer: Any) -> bool:
    """Whether there is a GPU, and cuDNN computes what this layer's equations do."""
    cell = layer.cell
    return bool(
        layer.use_cudnn
        and has_gpu()
        and type(cell) in _BUILT_IN
        and _methods(cell) == _AS_WRITTEN[type(cell)]
        and cell.activation in (activations.tanh, ops.tanh)
        and cell.recurrent_activation in (activations.sigmoid, ops.sigmoid)
        and cell.use_bias
        and getattr(cell, "reset_after", True)
        and not (cell.recurrent_dropout or cell.rank or cell.layer_norm or layer.unroll)
        and (layer.return_sequences or not layer.zero_output_for_mask)
    )


def cudnn_loop(
    layer: Any,
    sequences: Tensor,
    states: list[Tensor],
    mask: Tensor | None,
    training: bool,
    keras_loop: Callable[[], Result],
) -> Result:
    """What `layer.inner_loop` returns. cuDNN takes right padding only; other masks must loop."""
    twin = _twin(layer)

    def fused() -> Result:
        last, outputs, after = twin.inner_loop(sequences, states, mask, training)
        if mask is not None and layer.return_sequences:
            # cuDNN writes zeros at padded steps, where Keras's loop repeats the last output.
            real = ops.flip(mask, axis=1) if layer.go_backwards else mask
            hold = not (layer.zero_output_for_mask or layer.go_backwards)
            outputs = ops.where(real[..., None], outputs, last[:, None] if hold else 0.0)
        return last, outputs, list(after)

    def looped() -> Result:
        last, outputs, after = keras_loop()
        return last, outputs, list(after)

    if mask is None:
        return fused()
    holes = ops.logical_and(mask[:, 1:], ops.logical_not(mask[:, :-1]))
    right_padded = ops.logical_and(ops.all(mask[:, 0]), ops.logical_not(ops.any(holes)))
    return ops.cond(right_padded, fused, looped)


def _twin(layer: Any) -> keras.layers.RNN:
    """`layer` as an instance of Keras's own class.

    Its constructor would make a variable for a seed, which `fit` refuses while it traces.
    """
    twin = object.__new__(_BUILT_IN[type(layer.cell)])
    vars(twin).update(vars(layer), use_cudnn="auto")
    return twin
