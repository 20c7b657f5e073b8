"""Pooling over time. Where windows do not overlap, one running value does in place of a line."""

from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
import tensorflow as tf
from keras import ops

from kgate.cells.base import Tensor
from kgate.streaming.base import LayerInputs, Streamer
from kgate.streaming.circuit import Circuit, Signal, shaped
from kgate.streaming.convolution import Tapped
from kgate.streaming.pace import Flag, Pace, Ticks

_BLOCK, _LONGEST_SUM = 64, 1024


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
            pool = ops.average_pool if self._is_mean else ops.max_pool
            x = replace(x, value=pool(x.value, *sizes, layer.padding, "channels_last"))
            inputs = LayerInputs([x], {})
        if not x.timed or self.taps == 1:
            return super().wire(inputs, circuit)
        self.place_padding(inputs, circuit)
        y = (self._running if self.stride >= self.taps else self._overlapping)(inputs, circuit)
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
        y = _accumulated(
            circuit, _over_own_axes(tf.reduce_max, x), tf.maximum, x.pace, x.pace.starts
        )
        return _summary(self.layer, y, x, x.pace)


class GlobalMean(Streamer):
    """Each step moves the mean by its share of the steps so far.

    In 16 bits the share of one step among thousands would round to nothing. So steps make up the
    mean of a block, and that moves the mean of all. A window is simply summed, which is far
    cheaper, and has a mean only at its end.
    """

    has_chunks = False

    def wire(self, inputs: LayerInputs, circuit: Circuit) -> Any:
        x = inputs.x
        if not x.timed:
            return super().wire(inputs, circuit)
        value = _over_own_axes(tf.reduce_mean, x)
        recent = circuit.memory(np.zeros((1, value.shape[1])))
        if 0 < x.pace.fixed <= _LONGEST_SUM:
            recent.write(x.pace.due, mean := recent.value + value / x.pace.fixed)
            return _summary(self.layer, mean, x, x.pace.final)
        earlier = circuit.memory(recent.start)
        steps, all_steps = (circuit.memory(np.zeros((1, 1))) for _ in range(2))
        count, total = steps.value + 1, all_steps.value + 1
        block_mean = recent.value + (value - recent.value) / count
        mean = earlier.value + (block_mean - earlier.value) * (count / total)
        circuit.paces.append(ends := x.pace.padded(1 - _BLOCK, 0).every(_BLOCK))
        for memory, after in ((recent, block_mean), (steps, count), (all_steps, total)):
            memory.write(x.pace.due, after)
        earlier.write(ends.due, mean)
        steps.write(ends.due, tf.zeros_like(count))
        return _summary(self.layer, mean, x, x.pace)


def _over_own_axes(reduced: Any, x: Signal) -> Tensor:
    """A step as `[batch, channels]`."""
    step = tf.squeeze(x.value, 1)
    return reduced(step, 1) if step.shape.rank > 2 else step


def _accumulated(circuit: Circuit, x: Tensor, join: Any, pace: Pace, opens: Flag) -> Tensor:
    """`x`, joined with its earlier steps back to the latest that `opens`."""
    so_far = circuit.memory(np.zeros((1, *x.shape[1:])))
    now = circuit.choose(opens, x, join(so_far.value, x))
    so_far.write(pace.due, now)
    return circuit.choose(pace.due, now, so_far.value)


def _summary(layer: Any, y: Tensor, x: Signal, pace: Pace) -> Signal:
    kept = [1] * (x.value.shape.rank - 2) * layer.keepdims
    return Signal(shaped(y, [1, *kept, y.shape[-1]]), pace, timed=False)
