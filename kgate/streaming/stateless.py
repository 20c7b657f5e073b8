"""Layers without memory. Whether a layer is one is found by trying it, not from a list of types."""

from typing import Any

import numpy as np
import tensorflow as tf
from keras import layers, ops, tree

from kgate.streaming.base import ChunkMode, IsTimed, LayerInputs, NotStreamable, States, Streamer

# Longer than the windows and crops that layers commonly take.
_TRIAL_STEPS = 1031


class Tried(Streamer):
    """Any layer or op without a streamer of its own. It must give each step from that alone."""

    def timed_outputs(self, inputs: LayerInputs, is_timed: IsTimed) -> set[int]:
        parts = self.layer._flatten_layers() if isinstance(self.layer, layers.Layer) else []
        if any(isinstance(part, layers.RNN) for part in parts):
            why = "hides an RNN in its `call`; only Sequential and functional models can stream"
            raise NotStreamable(self.layer, why)
        try:
            # A GPU may round a long product otherwise than a short one.
            with tf.device("CPU"):
                return self._try_stepwise(inputs, is_timed)
        except (ValueError, TypeError, IndexError, tf.errors.OpError) as error:
            raise NotStreamable(self.layer, "mixes time steps, so it cannot stream") from error

    def _try_stepwise(self, inputs: LayerInputs, is_timed: IsTimed) -> set[int]:
        """Compares the layer's result on a random sequence with its results on single steps."""
        random = np.random.default_rng(0)
        trial = {}
        for leaf in filter(is_timed, inputs.leaves):
            noise = random.uniform(0.1, 2, (1, _TRIAL_STEPS, *leaf.shape[2:]))
            trial[id(leaf)] = tf.cast(noise, leaf.dtype)

        def run(steps: slice) -> list[np.ndarray]:
            args, kwargs = tree.map_structure(
                lambda leaf: trial[id(leaf)][:, steps] if id(leaf) in trial else leaf,
                [inputs.args, inputs.kwargs],
            )
            return [np.asarray(y, np.float32) for y in tree.flatten(self.layer(*args, **kwargs))]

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

    def on_step(self, inputs: LayerInputs, states: States) -> tuple[Any, States]:
        if type(self.layer).call is not layers.Embedding.call:
            return super().on_step(inputs, states)
        table = tf.convert_to_tensor(self.layer.embeddings)
        return tf.gather(table, tf.cast(inputs.x, tf.int32)), states


class EachStep(Streamer):
    """`TimeDistributed`. A step calls the wrapped layer, with no loop around it."""

    def on_step(self, inputs: LayerInputs, states: States) -> tuple[Any, States]:
        return tf.expand_dims(self.layer.layer(tf.squeeze(inputs.x, 1)), 1), states

    def on_chunk(self, inputs: LayerInputs, states: States, mode: ChunkMode) -> tuple[Any, States]:
        # Traced with no fixed length, Keras's wrapper takes the batch size for the length.
        shape = ops.shape(inputs.x)
        ys = self.layer.layer(tf.reshape(inputs.x, [-1, *shape[2:]]), training=mode.training)
        return tf.reshape(ys, [*shape[:2], *ops.shape(ys)[1:]]), states


class Unmasked(Streamer):
    """`Masking`. Only a chunk's mask tells what is padding, so a step of zeros is a real sample."""

    def on_step(self, inputs: LayerInputs, states: States) -> tuple[Any, States]:
        return inputs.x, states

    def on_chunk(self, inputs: LayerInputs, states: States, mode: ChunkMode) -> tuple[Any, States]:
        return inputs.x, states


def _close(a: np.ndarray, b: np.ndarray) -> bool:
    size = np.abs(b[np.isfinite(b)]).max(initial=0)
    return a.shape == b.shape and np.allclose(a, b, rtol=0, atol=1e-4 * size, equal_nan=True)
