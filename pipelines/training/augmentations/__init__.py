"""Random changes to training batches: small functions `(batch, seed) -> batch`, run in tf.data.

`seed` is for `tf.random.stateless_*`, and is new for each update and each augmentation. A function
sees the whole batch, before replicas share it. So it gives the same result after a resume and on
any cluster, as long as it draws from nothing but `seed` and `batch.draws`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from export.tflite.samples import log_mel
from pipelines.settings.config import TrainingOptions
from pipelines.training.augmentations import levels, sound, timing, utterances
from pipelines.training.augmentations.batch import Batch, Draws
from pipelines.training.job import Job

__all__ = ["AUGMENTATIONS", "Augmentation", "Batch", "Draws", "augment", "chosen"]

_Change = Callable[[Batch, Any], Batch]


class Augmentation(NamedTuple):
    """An entry of `AUGMENTATIONS`.

    Attributes:
        is_on: Whether a run with these flags uses it.
        on_samples: Whether it works on sound, before the log-mel front end. Other data skips it.
        name: Puts it under --augment. It must then scale what it does by `batch.strength`, which
            is turned down where it would erase the label.
        suits: Whether it is for this kind of data and task.
        on_timing: Whether it only sets `batch.timing`.
        strength: The share of --augment that it gets.
        tried_after: Earlier functions that it may erase the label together with, and not alone.
        needs_proof: Whether it ruins most data, so that it is used only where shown harmless.
    """

    function: _Change
    is_on: Callable[[TrainingOptions], Any] = lambda options: True
    on_samples: bool = False
    name: str = ""
    suits: Callable[[Job], Any] = lambda job: True
    on_timing: bool = False
    strength: float = 1.0
    tried_after: tuple[_Change, ...] = ()
    needs_proof: bool = False


def drop_words(batch: Batch, seed: Any) -> Batch:
    """Makes some of the input tokens the unknown one."""
    dropped = tf.random.stateless_uniform(tf.shape(batch.x), seed) < batch.options.word_dropout
    return replace(batch, x=tf.where(dropped, 0, batch.x))


def _of_sensors(job: Job) -> bool:
    return not (job.splits.encoding.audio or job.splits.encoding.vocabulary)


def _of_measurements(job: Job) -> bool:
    return _of_sensors(job) and bool(levels.spreads(job.splits.encoding).any())


def _of_clips(job: Job) -> bool:
    return _of_sensors(job) and not job.task.answers_each_step


def _of_a_few_channels(job: Job) -> bool:
    encoding = job.splits.encoding
    measured = sum(column.categories is None for column in encoding.columns)
    return _of_sensors(job) and 1 < measured <= levels.channels(encoding) <= levels.MOST_MIXED


def _of_sound(job: Job) -> bool:
    return job.splits.encoding.audio is not None


def _of_sound_clips(job: Job) -> bool:
    return _of_sound(job) and not job.task.answers_each_step


def _of_sound_streams(job: Job) -> bool:
    return _of_sound(job) and job.task.label_spec.streamed


def _of_sound_as_recorded(job: Job) -> bool:
    return _of_sound(job) and not job.task.label_spec.streamed


def _of_sound_without_text(job: Job) -> bool:
    return _of_sound_as_recorded(job) and not _has_texts(job)


def _of_sensors_or_streams(job: Job) -> bool:
    return _of_sensors(job) or _of_sound_streams(job) or _has_texts(job)


def _of_a_few_bands(job: Job) -> bool:
    return _of_sound(job) and 1 < len(job.splits.encoding.mean) <= sound.MOST_SHIFTED


def _has_texts(job: Job) -> bool:
    return job.task.label_spec.kind == "text"


def _has_noise(job: Job) -> bool:
    return job.splits.noise is not None


def _stronger(function: _Change, factor: float) -> _Change:
    return lambda batch, seed: function(replace(batch, strength=batch.strength * factor), seed)


# How loud a sound was still shows against its own background, until other noise covers that.
_NOISES = (sound.background, sound.recorded_background)
_SOUND = [
    Augmentation(
        _stronger(timing.stretch, 1.5),
        lambda options: not options.random_speed,
        name="stretch",
        suits=_of_sound_without_text,
        on_timing=True,
    ),
    Augmentation(_stronger(timing.shift, 3), name="shift", suits=_of_sound_clips, on_timing=True),
    Augmentation(
        _stronger(timing.warp, 1.5), name="warp", suits=_of_sound_without_text, on_timing=True
    ),
    Augmentation(sound.pauses, name="pauses", suits=_of_sound_clips),
    Augmentation(sound.pitch, name="pitch", suits=_of_a_few_bands),
    Augmentation(sound.contrast, name="contrast", suits=_of_sound),
    Augmentation(
        sound.background,
        name="background",
        suits=lambda job: _of_sound_as_recorded(job) and not _has_noise(job),
    ),
    Augmentation(
        sound.recorded_background, suits=lambda job: _of_sound_as_recorded(job) and _has_noise(job)
    ),
    Augmentation(sound.volume, name="volume", suits=_of_sound_as_recorded, tried_after=_NOISES),
    Augmentation(sound.surroundings, suits=_of_sound_streams),
    Augmentation(sound.tilt, name="tilt", suits=_of_a_few_bands, tried_after=_NOISES),
    Augmentation(sound.masking, name="masking", suits=_of_sound),
]

# They run in this order, except that those of samples come first, and those of timing next.
AUGMENTATIONS = [
    Augmentation(
        timing.stretch,
        lambda options: not options.random_speed,
        name="stretch",
        suits=_of_sensors_or_streams,
        on_timing=True,
    ),
    Augmentation(timing.shift, name="shift", suits=_of_clips, on_timing=True),
    Augmentation(timing.warp, name="warp", suits=_of_sensors_or_streams, on_timing=True),
    Augmentation(levels.mixing, name="mixing", suits=_of_a_few_channels),
    Augmentation(
        levels.gain, lambda options: not options.random_gain, name="gain", suits=_of_measurements
    ),
    Augmentation(
        levels.offset,
        lambda options: not options.random_offset,
        name="offset",
        suits=_of_measurements,
    ),
    Augmentation(utterances.tail, suits=_has_texts),
    *_SOUND,
    Augmentation(timing.rotate, name="rotate", suits=_of_clips, needs_proof=True),
    Augmentation(timing.change_speed, lambda options: options.random_speed),
    Augmentation(levels.distort, lambda options: options.random_gain or options.random_offset),
    Augmentation(levels.add_noise, lambda options: options.noise),
    Augmentation(drop_words, lambda options: options.word_dropout),
]


def chosen(job: Job) -> list[Augmentation]:
    """The entries that a job's flags and its kind of data call for."""
    options, audio = job.config.training, job.splits.encoding.audio
    return [
        one
        for one in AUGMENTATIONS
        if (options.augment or not one.name) and (audio or not one.on_samples)
        if one.is_on(options) and one.suits(job)
    ]


def _in_order(entries: Sequence[Augmentation]) -> list[Augmentation]:
    """Those of samples, the front end, those of timing, the resampling, and then the others."""
    of_samples = [one for one in entries if one.on_samples]
    of_timing = [one for one in entries if one.on_timing]
    return [
        *of_samples,
        *[Augmentation(_to_features)] * bool(of_samples),
        *of_timing,
        *[Augmentation(timing.retime)] * bool(of_timing),
        *(one for one in entries if not (one.on_samples or one.on_timing)),
    ]


def augment(batch: Batch, seed: Any, entries: Sequence[Augmentation]) -> Batch:
    """Seeds count back from the last, whose seed is the update's own."""
    steps = _in_order(entries)
    for later, one in zip(reversed(range(len(steps))), steps, strict=True):
        strength = one.strength * (batch.options.augment or 0.0)
        batch = one.function(replace(batch, strength=strength), seed + np.array([0, later]))
    return _trimmed(batch) if steps else batch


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
