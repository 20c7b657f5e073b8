"""A layer and some sequences, made ready to be stepped through."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from kgate.cells.base import Tensor, call_cell


@dataclass(frozen=True)
class Subject:
    """The sequences stand in the order in which the layer reads them.

    Attributes:
        inputs: `[time, sequences, features]`, padded on the right.
        first_states: each `[sequences, size]`, by name.
    """

    layer: keras.layers.RNN
    inputs: np.ndarray
    lengths: np.ndarray
    first_states: dict[str, np.ndarray]

    def step(self, x: Tensor, *states: Tensor) -> list[Tensor]:
        """The output and the next states, without dropout."""
        cell = self.layer.cell
        nested = tree.pack_sequence_as(self.layer.state_size, states)
        y, after = call_cell(cell, x, nested)
        self.layer._maybe_reset_dropout_masks(cell)
        return [y, *tree.flatten(after)]


def prepare(layer: Any, sequences: Iterable[Any]) -> Subject:
    if not isinstance(layer, keras.layers.RNN):
        raise TypeError(
            "`layer` must be an RNN layer: wrap a cell in `kgate.RNN`, or take the `forward_layer` "
            f"or `backward_layer` of a `Bidirectional`. Received: {layer!r}"
        )
    arrays = [np.asarray(sequence, np.float32) for sequence in sequences]
    if not arrays or any(
        a.ndim != 2 or not len(a) or a.shape[1] != arrays[0].shape[1] for a in arrays
    ):
        raise ValueError(
            "`sequences` must be `[sequences, time, features]`, or a list of `[time, features]`. "
            f"Received shapes: {[array.shape for array in arrays[:3]]}"
        )
    lengths = np.array([len(array) for array in arrays])
    inputs = np.zeros((lengths.max(), len(arrays), arrays[0].shape[1]), np.float32)
    for index, array in enumerate(arrays):
        inputs[: len(array), index] = array[::-1] if layer.go_backwards else array
    if not layer.built:
        layer.build((len(arrays), None, inputs.shape[2]))
    states = [ops.convert_to_numpy(s) for s in tree.flatten(layer.get_initial_state(len(arrays)))]
    usual = ("h", "c") if len(states) < 3 else [f"state_{i}" for i in range(len(states))]
    names = getattr(layer.cell, "state_names", ())
    names = names if len(names) == len(states) else usual
    return Subject(layer, inputs, lengths, dict(zip(names, states, strict=False)))
