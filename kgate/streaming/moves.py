"""Layers that pad, crop, repeat or reorder steps. Most change only a signal's pace."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from kgate.streaming.base import LayerInputs, States, Streamer
from kgate.streaming.buffers import backwards, delayed, held, kept, pushed, settled
from kgate.streaming.chunks import ChunkMode
from kgate.streaming.circuit import Circuit, NotStreamable, Signal, flat, shaped
from kgate.streaming.pace import Pace
from kgate.streaming.stateless import Tried


class Moving(Tried):
    """A subclass writes `moved`. What that cannot serve is tried like any other layer."""

    def wire(self, inputs: LayerInputs, circuit: Circuit) -> Any:
        x, *others = inputs.signals
        moved = self.moved(x, inputs, circuit) if x.timed and not others else None
        self.has_chunks = not moved or moved.pace.equals(x.pace)
        return moved or super().wire(inputs, circuit)

    def moved(self, x: Signal, inputs: LayerInputs, circuit: Circuit) -> Signal | None:
        raise NotImplementedError


class Padding(Moving):
    def moved(self, x: Signal, inputs: LayerInputs, circuit: Circuit) -> Signal:
        value = circuit.choose(x.pace.due, x.value, tf.zeros_like(x.value))
        return Signal(value, x.pace.padded(*self.layer.padding), timed=True)


class Cropping(Moving):
    def moved(self, x: Signal, inputs: LayerInputs, circuit: Circuit) -> Signal | None:
        start, end = self.layer.cropping
        return _sliced(circuit, x, slice(start, -end or None))


class Indexing(Moving):
    """`x[:, ...]`."""

    def moved(self, x: Signal, inputs: LayerInputs, circuit: Circuit) -> Signal | None:
        key = inputs.args[1] if len(inputs.args) > 1 else inputs.kwargs["key"]
        if not isinstance(key, tuple | list) or len(key) < 2 or key[0] != slice(None):
            return None
        _, when, *rest = key
        if isinstance(when, slice):
            steps = _sliced(circuit, x, when)
            return steps and replace(steps, value=steps.value[:, :, *rest])
        if not isinstance(when, int):
            return None
        # A summary is the latest of its steps.
        steps = _sliced(circuit, x, slice(when, when + 1) if when >= 0 else slice(when + 1 or None))
        return steps and replace(steps, value=steps.value[:, 0, *rest], timed=False)


class Flipping(Moving):
    def moved(self, x: Signal, inputs: LayerInputs, circuit: Circuit) -> Signal | None:
        axes = np.atleast_1d(0 if self.layer.axis is None else self.layer.axis) % x.value.shape.rank
        return backwards(circuit, x) if axes.tolist() == [1] else None


class Upsampling(Moving):
    def moved(self, x: Signal, inputs: LayerInputs, circuit: Circuit) -> Signal | None:
        period, rest = divmod(x.pace.period, self.layer.size)
        pace = Pace(x.pace.first, period, x.pace.counts * self.layer.size)
        return None if rest else held(circuit, x, pace)


class Reshaping(Moving):
    """`Reshape` that gives each step another shape, or joins neighbouring steps."""

    def moved(self, x: Signal, inputs: LayerInputs, circuit: Circuit) -> Signal | None:
        steps, *shape = self.layer.target_shape
        size = x.value.shape[2:].num_elements()
        if -1 in shape and x.pace.fixed:
            shape[shape.index(-1)] = x.pace.fixed * size // (steps * -math.prod(shape))
        joined, rest = divmod(math.prod(shape), size)
        if rest or joined < 1 or not (steps == -1 or x.pace.fixed):
            return None
        value = flat(x.value)
        if joined > 1:
            line = circuit.memory(np.zeros((1, (joined - 1) * size)))
            line.write(x.pace.due, pushed(line.value, value, zeros_are_read=False))
            value = tf.concat([line.value, value], 1)
        pace = x.pace.padded(1 - joined, 0).every(joined)
        return Signal(shaped(value, [1, 1, *shape]), pace, timed=True)


class Repeating(Tried):
    """`RepeatVector`."""

    def wire(self, inputs: LayerInputs, circuit: Circuit) -> Any:
        if inputs.x.timed:
            return super().wire(inputs, circuit)
        x = settled(circuit, inputs.x)
        pace = Pace(x.pace.first, 1, x.pace.counts * self.layer.n)
        value = held(circuit, x, pace.padded(0, 1)).value
        return Signal(tf.expand_dims(value, 1), pace, timed=True, steady=True)


class Holding(Streamer):
    """`kgate.Hold`."""

    def wire(self, inputs: LayerInputs, circuit: Circuit) -> Any:
        slow, samples = inputs.x
        if not slow.timed or not slow.pace.equals(samples.pace.every(self.layer.stride)):
            raise NotStreamable(self.layer, f"is not given one step for every {self.layer.stride}")
        value = kept(circuit, slow.value, slow.pace.due)
        return Signal(value, samples.pace, timed=True)

    def on_chunk(self, inputs: LayerInputs, states: States, mode: ChunkMode) -> tuple[Any, States]:
        slow, stride = inputs.x[0], self.layer.stride
        if stride == 1:
            return slow, states
        ys, last = mode.held(slow, shaped(states[0], slow.shape[1:]), stride)
        return ys, [flat(last)]


def _sliced(circuit: Circuit, x: Signal, part: slice) -> Signal | None:
    pace, stride = x.pace, part.step or 1
    if stride < 0:
        return backwards(circuit, x) if part == slice(None, None, -1) else None
    start, stop = part.indices(pace.fixed)[:2] if pace.fixed else (part.start or 0, part.stop)
    if start < 0:
        return None
    if stop is not None:
        ends = pace.counts + stop if stop < 0 else np.minimum(pace.counts, stop)
        pace = replace(pace, counts=ends.clip(0))
    steps = replace(x, pace=pace.padded(-start, 0).every(stride))
    if pace.fixed or not (wait := _wait(steps.pace)):
        return steps
    # A step is recorded when it comes, before it is known whether the end will crop it.
    coming = replace(x, pace=x.pace.padded(-start, 0).every(stride))
    return replace(delayed(circuit, coming, wait), pace=steps.pace.later(wait))


def _wait(pace: Pace) -> int:
    """How many ticks the steps must wait, until it is sure that the end does not crop them."""
    lengths = np.arange(1, len(pace.counts) + 1)
    unsure = pace.counts < pace.counts[-1]
    return int((lengths - pace.lasts - pace.period)[unsure].max(initial=0))
