"""Augmentations of a signal's values. They leave categories alone."""

from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from pipelines.data.examples import Encoding
from pipelines.training.augmentations.batch import Batch

_SPREAD = 0.15  # At a strength of 1: of the log gain, and of offsets and mixtures in deviations.
MOST_MIXED = 64  # Channels. Each row takes a matrix of that size.


def gain(batch: Batch, seed: Any) -> Batch:
    return _rescaled(batch, _each_channel(batch, "gain"), 0.0)


def offset(batch: Batch, seed: Any) -> Batch:
    return replace(batch, x=batch.x + _each_channel(batch, "offset") * spreads(batch.encoding))


def mixing(batch: Batch, seed: Any) -> Batch:
    """Leaks each channel into the others, as a sensor does that is mounted a little askew."""
    encoding, rows = batch.encoding, batch.x.shape[0]
    count = channels(encoding)
    mean, deviation = np.array(encoding.mean[:count], np.float32), spreads(encoding)[:count]
    # However many others there are, they add as much as the two other axes of one sensor.
    others = max(int(np.count_nonzero(deviation)) - 1, 2)
    size = _SPREAD * batch.strength * (2 / others) ** 0.5
    inverse = np.divide(1, deviation, out=np.zeros_like(deviation), where=deviation > 0)
    scale = size * np.outer(inverse, deviation) * (1 - np.eye(count))
    leaks = tf.reshape(batch.normal("mixing", count**2), [rows, count, count]) * scale
    leaked = (tf.reshape(batch.x, [rows, -1, count]) - mean) @ leaks
    return replace(batch, x=batch.x + tf.reshape(leaked, [rows, -1, batch.x.shape[2]]))


def distort(batch: Batch, seed: Any) -> Batch:
    """--random_gain and --random_offset."""
    distortion = _each_sample(batch, batch.draws.distortion)
    return _rescaled(batch, distortion[:, :1], distortion[:, 1:])


def add_noise(batch: Batch, seed: Any) -> Batch:
    size = batch.options.noise * spreads(batch.encoding)
    noise = tf.random.stateless_normal(tf.shape(batch.x), seed)
    # TensorFlow would regroup a sum with the one before it, and that rounds differently.
    return replace(batch, x=batch.x - noise * -size)


def channels(encoding: Encoding) -> int:
    """The features of one sample."""
    return len(encoding.mean) // encoding.options.samples_per_step


def spreads(encoding: Encoding) -> np.ndarray:
    """Each feature's deviation; 0 for a category, which must not change."""
    measured = [column.categories is None for column in encoding.columns for _ in column.features]
    return np.array(encoding.deviation, np.float32) * (measured * encoding.options.samples_per_step)


def _rescaled(batch: Batch, log_gain: Any, shift: Any) -> Batch:
    """Rescales each channel about its mean, and shifts it by so many deviations."""
    mean, deviation = np.array(batch.encoding.mean, np.float32), spreads(batch.encoding)
    growth = tf.math.expm1(log_gain * np.sign(deviation))
    return replace(batch, x=batch.x + ((batch.x - mean) * growth + shift * deviation))


def _each_channel(batch: Batch, name: str) -> Any:
    drawn = batch.normal(name, channels(batch.encoding))[:, None]
    return _each_sample(batch, drawn * (_SPREAD * batch.strength))


def _each_sample(batch: Batch, values: Any) -> Any:
    return tf.tile(values, [1, 1, batch.encoding.options.samples_per_step])
