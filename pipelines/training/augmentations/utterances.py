"""Augmentations of recordings that have a text, whose `y` is `[batch, tokens]` padded with 0."""

from dataclasses import replace
from typing import Any

import tensorflow as tf

from pipelines.training.augmentations import sound
from pipelines.training.augmentations.batch import Batch

_LEAD = 0.5  # The most that comes before a recording, as a share of its tail.
_SILENT = 0.5  # An even draw from -1 to 1 is above this where the pauses are digital silence.


def tail(batch: Batch, seed: Any) -> Batch:
    """Gives the last token time to come, and a text that was hurried the steps that it needs."""
    task, y = batch.task, batch.y
    repeats = (y[:, 1:] == y[:, :-1]) & (y[:, 1:] > 0)
    answers = tf.math.count_nonzero(y, axis=1) + tf.math.count_nonzero(repeats, axis=1)
    after = tf.maximum(answers * task.stride - batch.lengths, 0) + task.tail
    if not batch.encoding.audio:
        lengths = batch.lengths + after
        steps = tf.minimum(tf.range(tf.reduce_max(lengths)), batch.lengths[:, None] - 1)
        return replace(batch, x=tf.gather(batch.x, steps, batch_dims=1), lengths=lengths)
    lead, fade, silent = tf.split(batch.even("tail", 3), 3, axis=1)
    before = tf.cast(tf.nn.relu(lead) * (_LEAD * task.tail), tf.int64)
    return sound.paused(batch, before, after[:, None], tf.where(silent > _SILENT, 20.0, fade))
