"""Pooling over time. Where windows do not overlap, one running value does in place of a line."""

from functools import partial, reduce
from typing import Any

import numpy as np
import tensorflow as tf
from keras import layers

from kgate.cells.base import Tensor
from kgate.streaming.base import LayerInputs, Streamer
from kgate.streaming.circuit import Circuit, Signal
from kgate.streaming.convolution import Sliding
from kgate.streaming.pace import Flag, Pace, Ticks

_BLOCK = 64


class Pooling(Sliding):
    """`MaxPooling1D` and `AveragePooling1D`. Padding counts in neither."""

    has_chunks = False

    def __init__(self, layer: Any) -> None:
        super().__init__(layer, layer.pool_size[0])
        self._is_mean = isinstance(layer, layers.AveragePooling1D)

    def combined(self, taps: list[Tensor]) -> Tensor:
        if self._is_mean:
            return tf.add_n([tap / self.taps for tap in taps])
        return reduce(tf.maximum, taps)

    def wire(self, inputs: LayerInputs, circuit: Circuit) -> Any:
        x = inputs.x
        if not x.timed or self.taps == 1:
            return super().wire(inputs, circuit)
        self.place_padding(inputs, circuit)
        pool = self._running if self.stride >= self.taps else self._overlapping
        y = pool(inputs, circuit)
        if self._is_mean and self.layer.padding == "same":
            factor = tf.ones([1, 1])
            for count in range(1, self.taps):
                has_so_many = partial(self._has_real_taps, x.pace, count)
                factor = circuit.choose(has_so_many, tf.fill([1, 1], self.taps / count), factor)
            y *= factor
        return self.output(y, x.pace)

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
        output = pace.padded(-self.delay, self.tail).every(self.stride).index(ticks)
        step = output * self.stride - self.before + tap
        return (output >= 0) & ((step < 0) | (step >= pace.counts[ticks.length]))

    def _has_real_taps(self, pace: Pace, count: int, ticks: Ticks) -> np.ndarray:
        output = pace.padded(-self.delay, self.tail).every(self.stride).index(ticks)
        start = output * self.stride - self.before
        real = np.minimum(start + self.taps, pace.counts[ticks.length]) - np.maximum(start, 0)
        return (output >= 0) & (real == count)


class GlobalMaximum(Streamer):
    has_chunks = False

    def wire(self, inputs: LayerInputs, circuit: Circuit) -> Any:
        x = inputs.x
        if not x.timed:
            return super().wire(inputs, circuit)
        y = _accumulated(circuit, tf.squeeze(x.value, 1), tf.maximum, x.pace, x.pace.starts)
        return _summary(self.layer, y, x.pace)


class GlobalMean(Streamer):
    """Each step moves the mean by its share of the steps so far.

    In 16 bits the share of one step among thousands would round to nothing. So steps make up the
    mean of a block, and that moves the mean of all.
    """

    has_chunks = False

    def wire(self, inputs: LayerInputs, circuit: Circuit) -> Any:
        x = inputs.x
        if not x.timed:
            return super().wire(inputs, circuit)
        value = tf.squeeze(x.value, 1)
        recent, steps = (circuit.memory(np.zeros((1, *size))) for size in (value.shape[1:], [1]))
        count = steps.value + 1
        mean = recent.value + (value - recent.value) / count
        recent.write(x.pace.due, mean)
        steps.write(x.pace.due, count)
        if not 0 < x.pace.fixed <= 2 * _BLOCK:
            circuit.paces.append(ends := x.pace.padded(1 - _BLOCK, 0).every(_BLOCK))
            earlier, all_steps = circuit.memory(recent.start), circuit.memory(steps.start)
            total = all_steps.value + 1
            mean = earlier.value + (mean - earlier.value) * (count / total)
            earlier.write(ends.due, mean)
            steps.write(ends.due, tf.zeros_like(count))
            all_steps.write(x.pace.due, total)
        return _summary(self.layer, mean, x.pace)


def _accumulated(circuit: Circuit, x: Tensor, join: Any, pace: Pace, opens: Flag) -> Tensor:
    """`x`, joined with its earlier steps back to the latest that `opens`."""
    so_far = circuit.memory(np.zeros((1, *x.shape[1:])))
    now = circuit.choose(opens, x, join(so_far.value, x))
    so_far.write(pace.due, now)
    return circuit.choose(pace.due, now, so_far.value)


def _summary(layer: Any, y: Tensor, pace: Pace) -> Signal:
    return Signal(tf.expand_dims(y, 1) if layer.keepdims else y, pace, timed=False)
