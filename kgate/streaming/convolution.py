"""Convolutions over time: a line of the latest steps, and a product with them."""

from abc import abstractmethod
from typing import Any

import numpy as np
import tensorflow as tf
from keras import layers, ops

from kgate.cells.base import Tensor
from kgate.streaming.base import LayerInputs, Stateful, States
from kgate.streaming.buffers import pushed
from kgate.streaming.chunks import ChunkMode
from kgate.streaming.circuit import Circuit, flat


class Tapped(Stateful):
    """A layer whose output comes from `taps` steps that lie `dilation` apart.

    Attributes:
        before: the steps of padding in front of the input.
    """

    def __init__(self, layer: Any, taps: int, dilation: int = 1) -> None:
        super().__init__(layer)
        self.taps, self.dilation, self.span = taps, dilation, (taps - 1) * dilation + 1
        self.stride, self.before = layer.strides[0], 0

    @abstractmethod
    def combined(self, taps: list[Tensor]) -> Tensor:
        """The output, from each tap's step, the oldest first."""

    def wire(self, inputs: LayerInputs, circuit: Circuit) -> Any:
        if inputs.x.timed:
            self.place_padding(inputs, circuit)
        return super().wire(inputs, circuit)

    def place_padding(self, inputs: LayerInputs, circuit: Circuit) -> None:
        pace, padding = inputs.x.pace, self.layer.padding
        if padding == "same":
            leftover = (pace.counts[pace.counts > 0] - 1) % self.stride + 1
            before = np.maximum(self.span - leftover, 0) // 2
            if np.ptp(before):
                why = 'has a stride and "same" padding, which moves with the length of the sequence'
                circuit.need_fixed(pace, why)
            self.before = int(before[0])
        elif padding == "causal":
            self.before = self.span - 1
        self.delay = self.span - 1 - self.before
        self.tail = self.delay if padding == "same" else 0

    def start_states(self, inputs: LayerInputs) -> list[np.ndarray]:
        size = (self.span - 1) * inputs.x.shape[2:].num_elements()
        return [np.zeros((1, size))] if size else []

    def step(self, x: Tensor, states: States, training: bool) -> tuple[Tensor, States]:
        taps, after = self.slide(x, states)
        return self.combined(taps), after

    def slide(self, x: Tensor, states: States) -> tuple[list[Tensor], States]:
        """Each tap's step, and the next states."""
        if not states:
            return [x], []
        (line,), size = states, x.shape[1:].num_elements()
        starts = range(0, line.shape[1], self.dilation * size)
        earlier = [tf.reshape(line[:, at : at + size], [-1, *x.shape[1:]]) for at in starts]
        return [*earlier, x], [pushed(line, flat(x), zeros_are_read=self.before > 0)]


class Convolving(Tapped):
    """`Conv1D`."""

    def __init__(self, layer: Any) -> None:
        super().__init__(layer, layer.kernel_size[0], layer.dilation_rate[0])

    def step(self, x: Tensor, states: States, training: bool) -> tuple[Tensor, States]:
        taps, after = self.slide(x, states)
        # Taps that are neighbours need no cutting apart.
        return self._activated(self.combined([*states, x] if self._is_plain else taps)), after

    def on_chunk(self, inputs: LayerInputs, states: States, mode: ChunkMode) -> tuple[Any, States]:
        if not self._is_plain or not states or mode.mask is None:
            return super().on_chunk(inputs, states, mode)
        channels, earlier = inputs.x.shape[-1], tf.range(self.span - 1)
        steps = tf.concat([tf.reshape(states[0], [-1, self.span - 1, channels]), inputs.x], 1)
        after = tf.gather(steps, mode.lengths[:, None] + earlier, batch_dims=1)
        if self.stride > 1:
            starts = mode.due(self.stride)
        else:
            starts = tf.range(tf.shape(inputs.x)[1]) + tf.zeros_like(mode.lengths)[:, None]
        patches = tf.gather(steps, starts[..., None] + tf.range(self.span), batch_dims=1)
        y = self._activated(self.combined([tf.reshape(patches, [-1, self.span * channels])]))
        return tf.reshape(y, [*tf.unstack(tf.shape(starts)), self.layer.filters]), [flat(after)]

    @property
    def _is_plain(self) -> bool:
        return type(self) is Convolving and self.dilation == self.layer.groups == 1

    def _activated(self, y: Tensor) -> Tensor:
        return self.layer.activation(y + self.layer.bias if self.layer.use_bias else y)

    def combined(self, taps: list[Tensor]) -> Tensor:
        kernel, groups = tf.convert_to_tensor(self.layer.kernel), self.layer.groups
        if groups == 1:
            return tf.concat(taps, 1) @ tf.reshape(kernel, [-1, self.layer.filters])
        if kernel.shape[1] == 1:
            return _by_channel(taps, tf.reshape(kernel, [self.taps, groups, -1]))
        inputs = zip(*(tf.split(tap, groups, 1) for tap in taps), strict=True)
        kernels = tf.split(tf.reshape(kernel, [-1, self.layer.filters]), groups, 1)
        return tf.concat([tf.concat(x, 1) @ w for x, w in zip(inputs, kernels, strict=True)], 1)


class ByChannel(Convolving):
    def combined(self, taps: list[Tensor]) -> Tensor:
        return _by_channel(taps, tf.convert_to_tensor(self.layer.kernel))


class Separable(Convolving):
    def combined(self, taps: list[Tensor]) -> Tensor:
        spread = _by_channel(taps, tf.convert_to_tensor(self.layer.depthwise_kernel))
        return spread @ tf.convert_to_tensor(self.layer.pointwise_kernel)[0]


class Planar(Convolving):
    """The 2D convolutions, whose first axis is time."""

    def combined(self, taps: list[Tensor]) -> Tensor:
        layer, x = self.layer, tf.stack(taps, 1)
        stride, dilation = layer.strides[1], layer.dilation_rate[1]
        if layer.padding == "same":
            span = (layer.kernel_size[1] - 1) * dilation + 1
            total = max(span - (x.shape[2] - 1) % stride - 1, 0)
            x = tf.pad(x, [(0, 0), (0, 0), (total // 2, total - total // 2), (0, 0)])
        options = (stride, stride), "valid", "channels_last", (1, dilation)
        if isinstance(layer, layers.SeparableConv2D):
            y = ops.separable_conv(x, layer.depthwise_kernel, layer.pointwise_kernel, *options)
        else:
            is_depthwise = isinstance(layer, layers.DepthwiseConv2D)
            y = (ops.depthwise_conv if is_depthwise else ops.conv)(x, layer.kernel, *options)
        return tf.squeeze(y, 1)


def _by_channel(taps: list[Tensor], kernel: Tensor) -> Tensor:
    """Each channel filtered by itself, with `kernel` `[taps, channels, filters of each]`."""
    _, channels, filters = kernel.shape
    sums = [tf.add_n([tap * kernel[i, :, f] for i, tap in enumerate(taps)]) for f in range(filters)]
    if filters == 1:
        return sums[0]
    order = np.arange(channels * filters, dtype=np.int32).reshape(filters, channels).T.ravel()
    return tf.gather(tf.concat(sums, 1), order, axis=1)
