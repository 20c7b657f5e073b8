"""Whether a Keras model ignores the steps that it marks as padding."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import layers

Answers = Callable[[Sequence[np.ndarray]], Sequence[np.ndarray]]


def padding_value(layer: Any, model: keras.Model) -> float | None:
    """The value that this layer of `model` masks, if it masks any to some effect.

    `Conv1D` and `Flatten` drop a mask, so behind them a step of zeros counts like any other.
    """
    if isinstance(layer, layers.Masking):
        value = layer.mask_value
    elif isinstance(layer, layers.Embedding) and layer.mask_zero:
        value = 0
    else:
        return None
    is_in_sight = layer._inbound_nodes and getattr(model, "outputs", None)
    return None if value == 0 and is_in_sight and not _reads_a_mask(model) else value


def _reads_a_mask(model: keras.Model) -> bool:
    """Whether a layer takes one, or it reaches an output and so the loss."""
    readers = [
        layer
        for layer in model._flatten_layers(include_self=False)
        if any(name.endswith("mask") for name in layer.call_signature_parameters)
    ]
    given = [x for layer in readers for node in layer._inbound_nodes for x in node.input_tensors]
    return any(getattr(x, "_keras_mask", None) is not None for x in (*given, *model.outputs))


def padding_counts(answers: Answers, xs: np.ndarray, window: int, padding: float) -> bool:
    """Whether the one answer for `xs` changes wherever it is padded to fill a window."""
    filler = np.full((window - len(xs), *xs.shape[1:]), padding, xs.dtype)
    alone, *padded = answers([xs, np.concatenate([xs, filler]), np.concatenate([filler, xs])])
    return all(np.abs(ys - alone).max() > 1e-3 * np.abs(alone).max() for ys in padded)
