"""Random changes to training batches: small functions `(batch, seed) -> batch`, run in tf.data.

`seed` is for `tf.random.stateless_*`, and is new for each update and each augmentation. A function
sees the whole batch, before replicas share it. So it gives the same result after a resume and on
any cluster, as long as it draws from nothing but `seed` and `batch.draws`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from export.tflite.samples import log_mel
from pipelines.data.examples import Encoding
from pipelines.settings.config import TrainingOptions


class Draws(NamedTuple):
    """Random numbers that a row keeps from batch to batch, while one recording goes on in it."""

    seed: Any  # [batch, 2]
    speed: Any  # [batch]: as --random_speed spreads it
    distortion: Any  # [batch, 2, channels]: log gain and offset; no channels without their flags


@dataclass(frozen=True)
class Batch:
    """The padded sequences of one update.

    Attributes:
        x: Raw features `[batch, time, features]` or token ids `[batch, time]`. For an augmentation
            of samples it is `[batch, samples]`: `window - hop` that lead in, then a hop a step.
        lengths: The steps `[batch]` of each row that are not padding.
        y: The targets: `[batch, time, ...]` if `per_step`, or else `[batch, ...]`.
        weight: What each entry of `y` counts for. Padding loses its weight afterwards.
        draws: The rows' `Draws`.
    """

    x: Any
    lengths: Any
    y: Any
    weight: Any
    per_step: bool
    draws: Any
    options: TrainingOptions
    encoding: Encoding

    @property
    def mask(self) -> Any:
        """`[batch, time]`, false on padding."""
        return tf.range(tf.reduce_max(self.lengths)) < self.lengths[:, None]

    @property
    def masked_weight(self) -> Any:
        if not self.per_step:
            return self.weight
        outputs = (None,) * (self.weight.shape.rank - 2)
        return self.weight * tf.cast(self.mask, tf.float32)[(..., *outputs)]


class Augmentation(NamedTuple):
    """An entry of `AUGMENTATIONS`.

    Attributes:
        is_on: Whether a run with these flags uses it.
        on_samples: Whether it works on sound, before the log-mel front end. Other data skips it.
    """

    function: Callable[[Batch, Any], Batch]
    is_on: Callable[[TrainingOptions], Any] = lambda options: True
    on_samples: bool = False


def change_speed(batch: Batch, seed: Any) -> Batch:
    """Takes the nearest sample at each new time, and moves the targets along."""
    lengths = batch.lengths[:, None]
    steps = tf.cast(
        tf.math.ceil(tf.cast(lengths, tf.float64) / batch.draws.speed[:, None]), "int64"
    )
    time = tf.reduce_max(steps)

    def resampled(values: Any, parts: int = 1) -> Any:
        """Each step is taken apart into its `parts` samples. Padding repeats the last."""
        rows, step = values.shape[0], values.shape[2:]
        middles = 2 * tf.range(time * parts) + 1
        nearest = tf.minimum(middles * lengths // (2 * steps), lengths * parts - 1)
        samples = tf.reshape(values, [rows, -1, step.num_elements() // parts])
        return tf.reshape(tf.gather(samples, nearest, batch_dims=1), [rows, -1, *step])

    x = resampled(batch.x, batch.encoding.options.samples_per_step)
    batch = replace(batch, x=x, lengths=steps[:, 0])
    if not batch.per_step:
        return batch
    return replace(batch, y=resampled(batch.y), weight=resampled(batch.weight))


def distort(batch: Batch, seed: Any) -> Batch:
    """Rescales each channel about its mean, and shifts it."""
    repeats = [1, 1, batch.encoding.options.samples_per_step]
    distortion = tf.tile(batch.draws.distortion, repeats)
    mean, deviation = _statistics(batch.encoding)
    gain = tf.math.expm1(distortion[:, :1] * np.sign(deviation))
    return replace(batch, x=batch.x + ((batch.x - mean) * gain + distortion[:, 1:] * deviation))


def add_noise(batch: Batch, seed: Any) -> Batch:
    size = batch.options.noise * _statistics(batch.encoding)[1]
    noise = tf.random.stateless_normal(tf.shape(batch.x), seed)
    # TensorFlow would regroup a sum with the one before it, and that rounds differently.
    return replace(batch, x=batch.x - noise * -size)


def drop_words(batch: Batch, seed: Any) -> Batch:
    """Makes some of the input tokens the unknown one."""
    dropped = tf.random.stateless_uniform(tf.shape(batch.x), seed) < batch.options.word_dropout
    return replace(batch, x=tf.where(dropped, 0, batch.x))


# They run in this order, except that those of samples come first.
AUGMENTATIONS = [
    Augmentation(change_speed, lambda options: options.random_speed),
    Augmentation(distort, lambda options: options.random_gain or options.random_offset),
    Augmentation(add_noise, lambda options: options.noise),
    Augmentation(drop_words, lambda options: options.word_dropout),
]


def chosen(options: TrainingOptions, encoding: Encoding) -> list[Augmentation]:
    """Those that a run uses, in order. For audio, any of samples are followed by the front end."""
    wanted = [one for one in AUGMENTATIONS if one.is_on(options)]
    of_samples = [one for one in wanted if one.on_samples and encoding.audio]
    front_end = [Augmentation(_to_features)] if of_samples else []
    return [*of_samples, *front_end, *(one for one in wanted if not one.on_samples)]


def augment(batch: Batch, seed: Any, augmentations: Sequence[Augmentation]) -> Batch:
    """Seeds count back from the last, whose seed is the update's own."""
    for later, augmentation in zip(reversed(range(len(augmentations))), augmentations, strict=True):
        batch = augmentation.function(batch, seed + np.array([0, later]))
    return _trimmed(batch) if augmentations else batch


def _trimmed(batch: Batch) -> Batch:
    """Without the steps that are padding in every row, as after a crop."""
    time = tf.reduce_max(batch.lengths)
    y, weight = (part[:, :time] if batch.per_step else part for part in (batch.y, batch.weight))
    return replace(batch, x=batch.x[:, :time], y=y, weight=weight)


def _to_features(batch: Batch, seed: Any) -> Batch:
    mel = batch.encoding.audio
    assert mel is not None
    frames = tf.signal.frame(batch.x, mel.window, mel.hop)
    features = log_mel(tf.reshape(frames, [-1, mel.window]), mel)
    return replace(batch, x=tf.reshape(features, [batch.lengths.shape[0], -1, mel.bands]))


def _statistics(encoding: Encoding) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's mean and deviation. The latter is 0 for a category, which must not change."""
    measured = [column.categories is None for column in encoding.columns for _ in column.features]
    mean, deviation = np.array([encoding.mean, encoding.deviation], np.float32)
    return mean, deviation * (measured * encoding.options.samples_per_step)
