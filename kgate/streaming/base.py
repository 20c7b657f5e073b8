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
from kgate.streaming.buffers import aligned
from kgate.streaming.chunks import ChunkMode
from kgate.streaming.circuit import Circuit, NotStreamable, Signal
from kgate.streaming.pace import Pace

States = list[Tensor]  # Each `[batch, ...]`.


@dataclass(frozen=True)
class LayerInputs:
    """What the model calls a layer with. While it is wired, its tensors are signals."""

    args: Sequence[Any]
    kwargs: Mapping[str, Any]

    @property
    def x(self) -> Any:
        return self.args[0] if self.args else next(iter(self.kwargs.values()))

    @property
    def signals(self) -> list[Signal]:
        leaves = tree.flatten([self.args, self.kwargs])
        return list(dict.fromkeys(leaf for leaf in leaves if isinstance(leaf, Signal)))

    def map(self, change: Callable[[Signal], Any]) -> "LayerInputs":
        """With `change` applied to each signal."""
        return LayerInputs(
            *tree.map_structure(
                lambda leaf: change(leaf) if isinstance(leaf, Signal) else leaf,
                [self.args, self.kwargs],
            )
        )

    @property
    def values(self) -> "LayerInputs":
        return self.map(lambda signal: signal.value)


class Streamer:
    """How one use of a layer streams. This base has no states, and takes each step by itself.

    Attributes:
        has_chunks: whether `on_chunk` does what `wire` does.
    """

    has_chunks = True

    def __init__(self, layer: Any) -> None:
        self.layer = layer

    def wire(self, inputs: LayerInputs, circuit: Circuit) -> Any:
        """The signals of the layer's outputs. Raises `NotStreamable` if it cannot serve them."""
        signals = dict(zip(inputs.signals, aligned(circuit, inputs.signals), strict=True))
        pace, steady = next(iter(signals.values())).pace, all(s.steady for s in signals.values())
        is_timed = any(signal.timed for signal in signals)
        run = self.on_step if is_timed else self.on_whole
        outputs = run(inputs.map(signals.__getitem__).values)
        made = [
            Signal(value, pace, is_timed and self.keeps_time(index), steady)
            for index, value in enumerate(tree.flatten(outputs))
        ]
        return tree.pack_sequence_as(outputs, made)

    def keeps_time(self, output: int) -> bool:
        """Whether that output has the time axis. If not, it stands for the sequence so far."""
        return True

    def on_whole(self, inputs: LayerInputs) -> Any:
        """The layer's outputs, for inputs that do not run along the stream's time."""
        return self.layer(*inputs.args, **inputs.kwargs)

    def on_step(self, inputs: LayerInputs) -> Any:
        """The same for a sequence of one step."""
        return self.on_whole(inputs)

    def on_chunk(self, inputs: LayerInputs, states: States, mode: ChunkMode) -> tuple[Any, States]:
        """The outputs and next states for a batch of chunks. A padded step changes no state."""
        more: dict[str, Any] = (
            {"training": mode.training} if isinstance(self.layer, keras.Layer) else {}
        )
        if isinstance(self.layer, keras.layers.BatchNormalization) and inputs.x.shape.rank > 2:
            more["mask"] = mode.mask
        return self.layer(*inputs.args, **{**inputs.kwargs, **more}), states


class Stateful(Streamer, ABC):
    """A layer with memory and one input. A subclass writes `start_states` and `step`.

    `step` takes every step of the input. Its outputs count from step `delay` on, one in `stride`,
    and a device works out only those. A chunk is a loop over `step`, unless the subclass has a
    quicker `on_chunk`.

    Attributes:
        tail: how many steps of zeros follow the input's last.
        returns_sequences: whether the layer gives every step's output, or only the last.
    """

    stride = 1
    delay = 0
    tail = 0
    returns_sequences = True

    @abstractmethod
    def start_states(self, inputs: LayerInputs) -> list[np.ndarray]:
        """Each `[1, ...]`, before the first step. `inputs.x` is one step, `[1, 1, ...]`."""

    @abstractmethod
    def step(self, x: Tensor, states: States, training: bool) -> tuple[Tensor, States]:
        """The output and the next states. As in a cell, `x` and the output have no time axis."""

    def wire(self, inputs: LayerInputs, circuit: Circuit) -> Any:
        if len(inputs.signals) > 1:
            raise NotStreamable(self.layer, "has memory and several inputs, so it cannot stream")
        (x,) = inputs.signals
        if not x.timed:
            return super().wire(inputs, circuit)
        memories = [circuit.memory(start) for start in self.start_states(inputs.values)]
        y, after = self.step(self.fed(x, circuit), [m.value for m in memories], training=False)
        for memory, value in zip(memories, after, strict=True):
            memory.write(x.pace.padded(0, self.tail).due, value)
        return self.output(y, x.pace)

    def fed(self, x: Signal, circuit: Circuit) -> Tensor:
        """What `step` takes: the input without its time axis, and then the tail."""
        value = tf.squeeze(x.value, 1)
        return circuit.choose(x.pace.due, value, tf.zeros_like(value)) if self.tail else value

    def output(self, y: Tensor, pace: Pace) -> Signal:
        """The signal of what `step` gives, for an input of that pace."""
        timed = self.returns_sequences
        return Signal(tf.expand_dims(y, 1) if timed else y, self.output_pace(pace), timed)

    def output_pace(self, pace: Pace) -> Pace:
        return pace.padded(-self.delay, self.tail).every(self.stride)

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
        if self.stride > 1:
            y = tf.gather(y, mode.due(self.stride), batch_dims=1)
        return y, [values[-1] for values in history]


def _swapped(tensor: Tensor) -> Tensor:
    """With the batch and time axes exchanged."""
    return keras.ops.swapaxes(tensor, 0, 1)
