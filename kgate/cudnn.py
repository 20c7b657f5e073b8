"""The standard LSTM and GRU on a GPU, through the cuDNN call of Keras's own layers."""

from collections.abc import Callable
from typing import Any

import keras
from keras import activations, ops

from kgate.cells import GRUCell, LSTMCell
from kgate.cells.base import Tensor

Result = tuple[Tensor, Tensor, list[Tensor]]

_BUILT_IN = {LSTMCell: keras.layers.LSTM, GRUCell: keras.layers.GRU}


def is_standard(layer: Any) -> bool:
    """Whether cuDNN computes what this layer's equations do."""
    cell = layer.cell
    return (
        type(cell) in _BUILT_IN
        and cell.activation is activations.tanh
        and cell.recurrent_activation is activations.sigmoid
        and cell.use_bias
        and getattr(cell, "reset_after", True)
        and not (cell.recurrent_dropout or cell.rank or layer.unroll)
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
    cell = layer.cell
    twin = _BUILT_IN[type(cell)](
        cell.units, return_sequences=layer.return_sequences, go_backwards=layer.go_backwards
    )
    twin.cell = cell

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
