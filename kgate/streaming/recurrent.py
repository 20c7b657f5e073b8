"""Recurrent layers: a step is one call of the cell, and a chunk is the layer's own loop."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
from keras import tree

from kgate.cells.base import Tensor
from kgate.streaming.base import (
    ChunkMode,
    IsTimed,
    LayerInputs,
    NotStreamable,
    Stateful,
    States,
    Streamer,
)

_BACKWARDS = "reads the sequence backwards, so it cannot stream"


class Recurrent(Stateful):
    """Any `keras.layers.RNN`, with any cell."""

    def __init__(self, layer: keras.layers.RNN) -> None:
        super().__init__(layer)
        if layer.go_backwards:
            raise NotStreamable(layer, _BACKWARDS, backwards=True)
        self.returns_sequences = layer.return_sequences
        self._start = list(layer.get_initial_state(batch_size=1))

    def check(self, inputs: LayerInputs, is_timed: IsTimed) -> None:
        if inputs.kwargs.get("initial_state") is not None or len(inputs.args) > 1:
            raise NotStreamable(self.layer, "is given its initial state, so it cannot stream")
        super().check(inputs, is_timed)

    def start_states(self, inputs: LayerInputs) -> list[np.ndarray]:
        return tree.flatten(self._start)

    def step(self, x: Tensor, states: States, training: bool) -> tuple[Tensor, States]:
        cell = self.layer.cell
        kwargs = {"training": training} if cell._call_has_training_arg else {}
        # Keras's cells draw dropout masks even for inference. Neither seed nor mask must stay.
        with keras.StatelessScope():
            y, after = cell(x, self._nested(states), **kwargs)
        self.layer._maybe_reset_dropout_masks(cell)
        return y, tree.flatten(after)

    def on_step(self, inputs: LayerInputs, states: States) -> tuple[Any, States]:
        return self._with_returned_states(*super().on_step(inputs, states))

    def on_chunk(self, inputs: LayerInputs, states: States, mode: ChunkMode) -> tuple[Any, States]:
        sequences = self.returns_sequences or mode.every_step
        with _set(self.layer, return_state=True, return_sequences=sequences, stateful=False):
            y, *after = self.layer(
                inputs.x, initial_state=self._nested(states), mask=mode.mask, training=mode.training
            )
        return self._with_returned_states(y, tree.flatten(after))

    def _with_returned_states(self, y: Tensor, states: States) -> tuple[Any, States]:
        return ((y, *self._nested(states)) if self.layer.return_state else y), states

    def _nested(self, states: States) -> list[Any]:
        return tree.pack_sequence_as(self._start, states)


class BothWays(Streamer):
    """`Bidirectional`, which never streams."""

    def __init__(self, layer: keras.layers.Bidirectional) -> None:
        raise NotStreamable(layer, _BACKWARDS, backwards=True)


@contextmanager
def _set(layer: keras.Layer, **options: bool) -> Iterator[None]:
    """Gives the layer other options for a while."""
    before = {name: getattr(layer, name) for name in options}
    vars(layer).update(options)
    try:
        yield
    finally:
        vars(layer).update(before)
