"""What a streamer states about its layer: its states, its step, its stride and its delay."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import tree

from kgate.cells.base import Tensor

States = list[Tensor]  # Each `[batch, ...]`.
IsTimed = Callable[[Any], bool]  # Whether a value runs along the input's time, on its axis 1.


class NotStreamable(ValueError):
    """A layer needs more of the sequence than the current step and a state."""

    def __init__(self, layer: Any, why: str, *, backwards: bool = False) -> None:
        super().__init__(f"layer {layer.name!r} ({type(layer).__name__}) {why}")
        self.backwards = backwards


@dataclass(frozen=True)
class LayerInputs:
    """What the model calls a layer with."""

    args: Sequence[Any]
    kwargs: Mapping[str, Any]

    @property
    def x(self) -> Tensor:
        return self.args[0]

    @property
    def leaves(self) -> list[Any]:
        return tree.flatten([self.args, self.kwargs])


@dataclass(frozen=True)
class ChunkMode:
    """How to run a batch of chunks.

    Attributes:
        mask: `[batch, time]`, false where a chunk is padded; None if none is.
        every_step: whether a layer that answers once gives, at each step, its answer so far.
    """

    mask: Tensor | None = None
    training: bool = False
    every_step: bool = False


class Streamer:
    """How one layer streams. This base has no states, and calls the layer as it is.

    Its constructor raises `NotStreamable` for options of the layer that it cannot serve.

    Attributes:
        stride: how many steps the layer takes for each that it gives.
        delay: how many later steps it must see before it can give a step's output.
    """

    stride = 1
    delay = 0

    def __init__(self, layer: Any) -> None:
        self.layer = layer

    def check(self, inputs: LayerInputs, is_timed: IsTimed) -> None:
        """Raises `NotStreamable` if the layer cannot stream on such inputs."""

    def timed_outputs(self, inputs: LayerInputs, is_timed: IsTimed) -> set[int]:
        """Which outputs keep the time axis. The others stand for the sequence so far."""
        return {0}

    def start_states(self, inputs: LayerInputs) -> list[np.ndarray]:
        """Each `[1, ...]`, before the first step. `inputs.x` is one step, `[1, 1, ...]`."""
        return []

    def on_step(self, inputs: LayerInputs, states: States) -> tuple[Any, States]:
        """The layer's outputs and the next states, for a sequence of one step."""
        return self.layer(*inputs.args, **inputs.kwargs), states

    def on_chunk(self, inputs: LayerInputs, states: States, mode: ChunkMode) -> tuple[Any, States]:
        """The same for a batch of chunks. A padded step leaves the states as they are."""
        training = {"training": mode.training} if isinstance(self.layer, keras.Layer) else {}
        return self.layer(*inputs.args, **{**inputs.kwargs, **training}), states


class Stateful(Streamer, ABC):
    """A layer with memory and one input. A subclass writes `start_states` and `step`.

    A chunk is a loop over `step`, unless the subclass has a quicker `on_chunk`.

    Attributes:
        returns_sequences: whether the layer gives every step's output, or only the last.
    """

    returns_sequences = True

    @abstractmethod
    def start_states(self, inputs: LayerInputs) -> list[np.ndarray]: ...

    @abstractmethod
    def step(self, x: Tensor, states: States, training: bool) -> tuple[Tensor, States]:
        """The output and the next states. As in a cell, `x` and the output have no time axis."""

    def check(self, inputs: LayerInputs, is_timed: IsTimed) -> None:
        if not any(map(is_timed, inputs.leaves)):
            raise NotStreamable(self.layer, "does not run along the input's time, so cannot stream")
        if sum(map(tf.is_tensor, inputs.leaves)) > 1:
            raise NotStreamable(self.layer, "has memory and several inputs, so it cannot stream")

    def timed_outputs(self, inputs: LayerInputs, is_timed: IsTimed) -> set[int]:
        return {0} if self.returns_sequences else set()

    def on_step(self, inputs: LayerInputs, states: States) -> tuple[Any, States]:
        y, states = self.step(tf.squeeze(inputs.x, 1), states, training=False)
        return (tf.expand_dims(y, 1) if self.returns_sequences else y), states

    def on_chunk(self, inputs: LayerInputs, states: States, mode: ChunkMode) -> tuple[Any, States]:
        def advance(before: States, now: tuple[Tensor, Tensor]) -> States:
            x, real = now
            y, after = self.step(x, before[1:], mode.training)
            return [
                tf.where(tf.reshape(real, [-1] + [1] * (old.shape.rank - 1)), new, old)
                for new, old in zip([y, *after], before, strict=True)
            ]

        xs = inputs.x
        mask = tf.ones(tf.shape(xs)[:2], tf.bool) if mode.mask is None else mode.mask
        no_output = tf.zeros_like(self.step(xs[:, 0], states, training=False)[0])
        ys, *history = tf.scan(advance, (_swapped(xs), _swapped(mask)), [no_output, *states])
        y = _swapped(ys) if self.returns_sequences or mode.every_step else ys[-1]
        return y, [values[-1] for values in history]


def _swapped(tensor: Tensor) -> Tensor:
    """With the batch and time axes exchanged."""
    return keras.ops.swapaxes(tensor, 0, 1)
