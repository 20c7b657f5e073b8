"""Layers without memory. Whether a layer is one is found by trying it, not from a list of types."""

from typing import Any

import numpy as np
import tensorflow as tf
from keras import layers, ops, tree

from kgate.streaming.base import LayerInputs, States, Streamer
from kgate.streaming.buffers import along_time, collected
from kgate.streaming.chunks import ChunkMode
from kgate.streaming.circuit import Circuit, NotStreamable, Signal

# Longer than the windows and crops that layers commonly take.
_TRIAL_STEPS = 1031


class Tried(Streamer):
    """Any layer or op without a streamer of its own. One that mixes steps gets them all at once."""

    _is_tried = False
    _timed: set[int] | None = None  # The outputs that keep the time axis; None if it mixes steps.

    def wire(self, inputs: LayerInputs, circuit: Circuit) -> Any:
        parts = self.layer._flatten_layers() if isinstance(self.layer, layers.Layer) else []
        if any(isinstance(part, layers.RNN) for part in parts):
            why = "hides an RNN in a `call` that does more than chain layers and keras.ops"
            raise NotStreamable(self.layer, why)
        timed = [signal for signal in inputs.signals if signal.timed]
        if timed and not self._is_tried:
            self._is_tried = True
            if len({signal.pace.fixed for signal in timed} - {0}) < 2:  # Or else it broadcasts.
                self._timed = self._tried(inputs)
        if timed and self._timed is None:
            inputs = inputs.map(lambda s: collected(circuit, s) if s.timed else s)
        return super().wire(inputs, circuit)

    def keeps_time(self, output: int) -> bool:
        return output in (self._timed or ())

    def _tried(self, inputs: LayerInputs) -> set[int] | None:
        try:
            # A GPU may round a long product otherwise than a short one.
            with tf.device("CPU"):
                return self._try_stepwise(inputs)
        except (ValueError, TypeError, IndexError, tf.errors.OpError):
            return None

    def _try_stepwise(self, inputs: LayerInputs) -> set[int]:
        """Compares the layer's result on a random sequence with its results on single steps."""
        random = np.random.default_rng(0)

        def made_up(signal: Signal) -> tf.Tensor:
            shape = signal.value.shape
            noise = random.uniform(0.1, 2, (1, _TRIAL_STEPS, *shape[2:]) if signal.timed else shape)
            return tf.cast(noise, signal.value.dtype)

        trial = {signal: made_up(signal) for signal in inputs.signals}

        def run(steps: slice) -> list[np.ndarray]:
            given = inputs.map(lambda s: trial[s][:, steps] if s.timed else trial[s])
            return [np.asarray(y, np.float32) for y in tree.flatten(self.on_whole(given))]

        wholes = run(slice(None))
        timed = {i for i, whole in enumerate(wholes) if whole.shape[1:2] == (_TRIAL_STEPS,)}
        for t in (0, 1, _TRIAL_STEPS // 2, _TRIAL_STEPS - 1):
            parts, so_far = run(slice(t, t + 1)), wholes
            if len(timed) < len(wholes):
                so_far = run(slice(t + 1))  # Only "take the last step" passes without a time axis.
            for i, (part, whole) in enumerate(zip(parts, so_far, strict=True)):
                if not _close(part, whole[:, t : t + 1] if i in timed else whole):
                    raise ValueError(f"step {t} alone gives another result")
        return timed


class Embedded(Tried):
    """`Embedding`. Keras wraps negative ids first, with int32 ops that TFLite Micro lacks."""

    def on_step(self, inputs: LayerInputs) -> Any:
        if type(self.layer).call is not layers.Embedding.call:
            return super().on_step(inputs)
        table = tf.convert_to_tensor(self.layer.embeddings)
        return tf.gather(table, tf.cast(inputs.x, tf.int32))


class EachStep(Streamer):
    """`TimeDistributed`. The wrapped layer is called with no loop around it."""

    def on_step(self, inputs: LayerInputs) -> Any:
        return tf.expand_dims(self.layer.layer(tf.squeeze(inputs.x, 1)), 1)

    def on_whole(self, inputs: LayerInputs) -> Any:
        steps = tf.unstack(inputs.x, axis=1)
        return tf.stack([self.layer.layer(step) for step in steps], axis=1)

    def wire(self, inputs: LayerInputs, circuit: Circuit) -> Any:
        if inputs.x.pace.fixed:  # Then a summary's steps can take their turns, in little memory.
            inputs = inputs.map(lambda x: along_time(circuit, x))
        return super().wire(inputs, circuit)

    def on_chunk(self, inputs: LayerInputs, states: States, mode: ChunkMode) -> tuple[Any, States]:
        # Traced with no fixed length, Keras's wrapper takes the batch size for the length.
        shape = ops.shape(inputs.x)
        ys = self.layer.layer(tf.reshape(inputs.x, [-1, *shape[2:]]), training=mode.training)
        return tf.reshape(ys, [*shape[:2], *ops.shape(ys)[1:]]), states


class Unmasked(Streamer):
    """`Masking`. Only a chunk's mask tells what is padding, so a step of zeros is a real sample."""

    def on_whole(self, inputs: LayerInputs) -> Any:
        return inputs.x

    def on_chunk(self, inputs: LayerInputs, states: States, mode: ChunkMode) -> tuple[Any, States]:
        return inputs.x, states


def _close(a: np.ndarray, b: np.ndarray) -> bool:
    size = np.abs(b[np.isfinite(b)]).max(initial=0)
    return a.shape == b.shape and np.allclose(a, b, rtol=0, atol=1e-4 * size, equal_nan=True)
