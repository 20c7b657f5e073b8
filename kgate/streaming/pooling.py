"""Pooling over time. Where windows do not overlap, one running value does in place of a line."""

from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
import tensorflow as tf
from keras import layers, ops
from keras.src.ops.numpy import Amin, Mean, Min, Sum

from kgate.cells.base import Tensor
from kgate.graph import stated
from kgate.streaming.base import LayerInputs, Streamer
from kgate.streaming.circuit import Circuit, Signal, flat, shaped
from kgate.streaming.convolution import Tapped
from kgate.streaming.pace import Flag, Pace, Ticks
from kgate.streaming.stateless import Tried

_BLOCK, _LONGEST_SUM = 64, 1024
_MEANS = layers.GlobalAveragePooling1D, layers.GlobalAveragePooling2D


class Pooling(Tapped):
    """Max and average pooling, in one dimension or two. Padding counts in neither."""

    has_chunks = False

    def __init__(self, layer: Any) -> None:
        super().__init__(layer, layer.pool_size[0])
        self._is_mean = layer.pool_mode == "average"

    def combined(self, taps: list[Tensor]) -> Tensor:
        if self._is_mean:
            return tf.add_n([tap / self.taps for tap in taps])
        return reduce(tf.maximum, taps)

    def wire(self, inputs: LayerInputs, circuit: Circuit) -> Any:
        x, layer = inputs.x, self.layer
        if x.timed and len(layer.pool_size) > 1:  # Each step is pooled along its own axis first.
            sizes = (1, layer.pool_size[1]), (1, layer.strides[1])
            across = ops.average_pool if self._is_mean else ops.max_pool
            x = replace(x, value=across(x.value, *sizes, layer.padding, "channels_last"))
            inputs = LayerInputs([x], {})
        if not x.timed or self.taps == 1:
            return super().wire(inputs, circuit)
        self.place_padding(inputs, circuit)
        x = replace(x, value=_stripped(x.value))
        pool = self._running if self.stride >= self.taps else self._overlapping
        y = pool(LayerInputs([x], {}), circuit)
        if self._is_mean and self.layer.padding == "same":
            factor = tf.ones([1, 1])
            for count in range(1, self.taps):
                has_so_many = partial(self._has_real_taps, x.pace, count)
                factor = circuit.choose(has_so_many, tf.fill([1, 1], self.taps / count), factor)
            y *= factor
        return self.output(_restored(y, x.value), x.pace)

    def _running(self, inputs: LayerInputs, circuit: Circuit) -> Tensor:
        x = inputs.x

        def opens(ticks: Ticks) -> np.ndarray:
            index = x.pace.index(ticks)
            return (index == 0) | (index > 0) & ((index + self.before) % self.stride == 0)

        value = tf.squeeze(x.value, 1)
        if self._is_mean:
            return _accumulated(circuit, value / self.taps, tf.add, x.pace, opens)
        return _accumulated(circuit, value, tf.maximum, x.pace, opens)

    def _overlapping(self, inputs: LayerInputs, circuit: Circuit) -> Tensor:
        x = inputs.x
        line = circuit.memory(self.start_states(inputs.values)[0])
        taps, (after,) = self.slide(self.fed(x, circuit), [line.value])
        line.write(x.pace.padded(0, self.tail).due, after)
        if not self._is_mean and self.layer.padding == "same":
            centre = taps[self.before]  # It is never padding, and a repeat changes no maximum.
            taps = [
                circuit.choose(partial(self._is_padding, x.pace, i), centre, tap)
                for i, tap in enumerate(taps)
            ]
        return self.combined(taps)

    def _is_padding(self, pace: Pace, tap: int, ticks: Ticks) -> np.ndarray:
        """Whether an output is due whose `tap` lies outside an input of that pace."""
        output = self.output_pace(pace).index(ticks)
        step = output * self.stride - self.before + tap
        return (output >= 0) & ((step < 0) | (step >= pace.counts[ticks.length]))

    def _has_real_taps(self, pace: Pace, count: int, ticks: Ticks) -> np.ndarray:
        output = self.output_pace(pace).index(ticks)
        start = output * self.stride - self.before
        real = np.minimum(start + self.taps, pace.counts[ticks.length]) - np.maximum(start, 0)
        return (output >= 0) & (real == count)


class GlobalPooling(Streamer):
    """A global pooling layer, which also pools a step's own axes."""

    has_chunks = False

    def wire(self, inputs: LayerInputs, circuit: Circuit) -> Any:
        x = inputs.x
        if not x.timed:
            return super().wire(inputs, circuit)
        is_mean = isinstance(self.layer, _MEANS)
        step = tf.squeeze(x.value, 1)
        if step.shape.rank > 2:
            step = (tf.reduce_mean if is_mean else tf.reduce_max)(step, 1)
        y, pace = (_running_mean if is_mean else _running_maximum)(circuit, step, x.pace)
        kept = [1] * (x.value.shape.rank - 2) * self.layer.keepdims
        return Signal(shaped(y, [1, *kept, y.shape[-1]]), pace, timed=False)


class Reducing(Tried):
    """`keras.ops.mean`, `max`, `min` and `sum` along time alone."""

    def wire(self, inputs: LayerInputs, circuit: Circuit) -> Any:
        x, op = inputs.x, self.layer
        rank = x.value.shape.rank
        is_along_time = x.timed and op.axis is not None and list(np.ravel(op.axis) % rank) == [1]
        # A kept axis shows that the result goes back to each step, so the window is kept anyway.
        suits = not op.keepdims if x.pace.fixed else not isinstance(op, Sum)
        is_plain = x.value.dtype.is_floating and getattr(op, "initial", None) is None
        if not (is_along_time and suits and is_plain):
            return super().wire(inputs, circuit)
        self.has_chunks = False
        running = _running_mean if isinstance(op, Mean | Sum) else _running_maximum
        sign = -1 if isinstance(op, Min | Amin) else 1
        y, pace = running(circuit, flat(x.value) * sign, x.pace)
        y *= x.pace.fixed if isinstance(op, Sum) else sign
        return Signal(shaped(y, [1, *[1] * op.keepdims, *x.value.shape[2:]]), pace, timed=False)


def _running_maximum(circuit: Circuit, step: Tensor, pace: Pace) -> tuple[Tensor, Pace]:
    value = _stripped(step)
    return _restored(_accumulated(circuit, value, tf.maximum, pace, pace.starts), value), pace


def _running_mean(circuit: Circuit, step: Tensor, pace: Pace) -> tuple[Tensor, Pace]:
    """Each step moves the mean by its share of the steps so far.

    In 16 bits the share of one step among thousands would round to nothing. So steps make up the
    mean of a block, and that moves the mean of all. A window is simply summed, which is far
    cheaper, and has a mean only at its end.
    """
    value = _stripped(step)
    recent = circuit.memory(np.zeros((1, value.shape[1])))
    if 0 < pace.fixed <= _LONGEST_SUM:
        recent.write(pace.due, mean := recent.value + value / pace.fixed)
        return _restored(mean, value), pace.final
    earlier = circuit.memory(recent.start)
    steps, all_steps = (circuit.memory(np.zeros((1, 1))) for _ in range(2))
    count, total = steps.value + 1, all_steps.value + 1
    block_mean = recent.value + (value - recent.value) / count
    mean = earlier.value + (block_mean - earlier.value) * (count / total)
    circuit.paces.append(ends := pace.padded(1 - _BLOCK, 0).every(_BLOCK))
    for memory, after in ((recent, block_mean), (steps, count), (all_steps, total)):
        memory.write(pace.due, after)
    earlier.write(ends.due, mean)
    steps.write(ends.due, tf.zeros_like(count))
    return _restored(mean, value), pace


def _stripped(x: Tensor) -> Tensor:
    """Pooled in its own units, a channel of 100,000 ± 50 leaves its bits to one of ± 0.01."""
    return stated(x, "strip", (x,))


def _restored(y: Tensor, stripped: Tensor) -> Tensor:
    return stated(y, "restore", (y, stripped))


def _accumulated(circuit: Circuit, x: Tensor, join: Any, pace: Pace, opens: Flag) -> Tensor:
    """`x`, joined with its earlier steps back to the latest that `opens`."""
    so_far = circuit.memory(np.zeros((1, *x.shape[1:])))
    now = circuit.choose(opens, x, join(so_far.value, x))
    so_far.write(pace.due, now)
    return circuit.choose(pace.due, now, so_far.value)
