"""Putting the log-mel front end before a model, so that mobile.tflite takes raw samples."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import tensorflow as tf

from export.audio import LogMel
from export.step import ModelStep


def step_from_samples(step: ModelStep, mel: LogMel) -> ModelStep:
    """`step`, taking one hop of samples. A further, last state holds the rest of the window."""
    overlap = mel.window - mel.hop
    own = len(step.specs) - 1
    history = [tf.TensorSpec([1, overlap])] if overlap else []

    def function(x: tf.Tensor, *rest: tf.Tensor) -> list[tf.Tensor]:
        heard, flags = rest[own : own + len(history)], rest[own + len(history) :]
        frame = tf.concat([*heard, x], axis=1)
        outputs = step.function(log_mel(frame, mel), *rest[:own], *flags)
        newest = frame[:, mel.hop :]
        return [*outputs, *(tf.where(flags[0], newest, old) if flags else newest for old in heard)]

    specs = (tf.TensorSpec([1, mel.hop]), *step.specs[1:], *history)
    return replace(step, function=function, specs=specs)


def sequence_from_samples(
    model: Callable[[tf.Tensor], tf.Tensor], mel: LogMel
) -> Callable[[tf.Tensor], tf.Tensor]:
    """`model`, taking hops `[1, time, hop]`."""

    def function(hops: tf.Tensor) -> tf.Tensor:
        samples = tf.pad(tf.reshape(hops, [-1]), [[mel.window - mel.hop, 0]])
        starts = mel.hop * tf.range(tf.shape(hops)[1])
        frames = tf.gather(samples, starts[:, None] + np.arange(mel.window, dtype=np.int32))
        return model(log_mel(frames, mel)[None])

    return function


def log_mel(frames: tf.Tensor, mel: LogMel) -> tf.Tensor:
    """`[steps, window]` to `[steps, bands]`."""
    padded = tf.pad(frames * mel.window_weights, [[0, 0], [0, mel.fft_size - mel.window]])
    spectrum = tf.raw_ops.RFFT2D(input=padded[:, None], fft_length=[1, mel.fft_size])
    power = tf.reshape(tf.square(tf.abs(spectrum)), [-1, len(mel.mel_weights)])
    return tf.math.log(power @ mel.mel_weights + mel.floor)


def trial_sound(mel: LogMel, steps: int) -> np.ndarray:
    """A rising tone in noise that swells from silence, `[steps * hop]`, to exercise every band."""
    time = np.linspace(0, 1, steps * mel.hop)
    tone = np.sin(np.cumsum(np.pi * time))
    noise = np.random.default_rng(0).normal(0, 0.1, len(time))
    return (0.3 * np.sin(3 * np.pi * time) ** 4 * (tone + noise)).astype(np.float32)
