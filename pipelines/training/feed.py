"""The tf.data input: padded, masked and augmented batches, gathered from one flat copy of the data.

All that is random follows from the seed and the number of the epoch. A resumed run, and every
worker of a cluster, therefore sees the same batches without any state being kept or sent.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from pipelines.data.options import DataError
from pipelines.training.job import Job
from pipelines.training.schedule import Schedule


class Plan(NamedTuple):
    """The batches of an epoch as `[updates, batch]` indices into the flat data."""

    x_start: Any
    y_start: Any
    length: Any
    steps: Any  # What `length` steps become at the recording's random speed.
    carry: Any
    distortion: Any  # [updates, batch, 2, channels] of log gain and offset; empty if not asked for.
    seed: Any  # [updates, 2]


class Batch(NamedTuple):
    """One replica's share of an update."""

    rows: Any  # [batch]: its places in the whole batch
    x: Any  # [batch, time, features] or [batch, time]
    mask: Any  # [batch, time]
    carry: Any  # [batch]
    y: Any  # Shaped like the outputs, but without their last axis if they are classes.
    weight: Any  # Shaped like y; 0 on padding.


class Feed:
    def __init__(self, job: Job) -> None:
        self._job, self._options = job, job.config.training
        examples = [
            example
            for example in job.task.training_examples(job.splits.train)
            if example.weight.any()
        ]
        if not examples:
            raise DataError(f"The training data gives --task={job.config.task.task} no target.")
        lengths = np.array([len(example.x) for example in examples])
        self._x_starts = _starts(lengths)
        self._y_starts = _starts(np.array([len(example.y) for example in examples]))
        x = np.concatenate([example.x for example in examples])
        # To change their speed, steps are taken apart into their samples.
        samples = job.splits.encoding.options.samples_per_step
        self._parts, self._step_shape = samples if self._options.random_speed else 1, x.shape[1:]
        self._x = tf.constant(x.reshape(len(x) * self._parts, -1))
        self._y = tf.constant(np.concatenate([example.y for example in examples]))
        weights = np.concatenate([example.weight for example in examples])
        self._weight = tf.constant(weights)

        self._schedule = Schedule(
            lengths,
            self._options.batch_size,
            window=job.config.task.max_length,
            lanes=not job.config.model.bidirectional,
            carry=self._options.carry or 0.0,
        )
        self.updates = self._schedule.updates
        # The loss is divided by this constant, so a target counts alike in whichever batch it is.
        weight_per_piece = weights.sum(dtype=np.float64) * job.head.span / self._schedule.pieces
        self.batch_weight = float(weight_per_piece * self._options.batch_size)

    def plan(self, epoch: int) -> Plan:
        options, encoding = self._options, self._job.splits.encoding
        rng = np.random.default_rng([options.seed, int(epoch)])
        pieces = self._schedule.epoch(rng)

        distorted = options.random_gain or options.random_offset
        channels = len(encoding.mean) // encoding.options.samples_per_step if distorted else 0
        distortion = rng.standard_normal((*pieces.length.shape, 2, channels), np.float32)
        distortion *= np.array([[options.random_gain], [options.random_offset]], np.float32)
        seeds = rng.integers(2**31, size=(self.updates, 2))
        speed = np.exp(options.random_speed * rng.uniform(-1, 1, pieces.length.shape))
        # A recording keeps its gain, offset and speed for as long as its state is handed on.
        goes_on = pieces.carry & (pieces.begin > 0)
        first = np.maximum.accumulate(np.where(goes_on, 0, np.arange(self.updates)[:, None]))
        return Plan(
            self._x_starts[pieces.sequence] + pieces.begin,
            self._y_starts[pieces.sequence] + pieces.begin,
            pieces.length,
            np.ceil(pieces.length / np.take_along_axis(speed, first, axis=0)).astype(np.int64),
            pieces.carry,
            np.take_along_axis(distortion, first[..., None, None], axis=0),
            seeds,
        )

    def dataset(self, step: int, shards: Sequence[np.ndarray]) -> tf.data.Dataset:
        """For each update from `step` on, one Batch for each array of rows in `shards`."""
        first, done = divmod(step, self.updates)
        sample = self.plan(first)

        def plan(epoch: Any) -> tf.data.Dataset:
            parts = tf.numpy_function(self.plan, [epoch], [part.dtype for part in sample])
            whole = Plan(*map(tf.ensure_shape, parts, (part.shape for part in sample)))
            # Not `unbatch`, which crashes on an empty tensor in TensorFlow 2.20.
            return tf.data.Dataset.from_tensor_slices(whole)

        def batches(update: Plan) -> tuple[Batch, ...]:
            return tuple(self._batch(update, rows) for rows in shards)

        plain = tf.autograph.experimental.do_not_convert
        updates = tf.data.Dataset.range(first, self._options.epochs).flat_map(plain(plan))
        # Rewriting and tuning so simple a pipeline takes longer than running it.
        options = tf.data.Options()
        options.experimental_optimization.apply_default_optimizations = False
        options.autotune.enabled = False
        return updates.skip(done).map(plain(batches)).prefetch(2).with_options(options)

    def _batch(self, update: Plan, rows: np.ndarray) -> Batch:
        share = slice(rows[0], rows[-1] + 1)
        time = tf.reduce_max(update.steps)
        length, steps = update.length[share, None], update.steps[share, None]
        mask = tf.range(time) < steps

        def source(parts: int) -> Any:
            """The nearest row of the data for each part of each step. Padding repeats the last."""
            middles = 2 * tf.range(time * parts) + 1
            return tf.minimum(middles * length // (2 * steps), length * parts - 1)

        parts = self._parts
        x = tf.gather(self._x, update.x_start[share, None] * parts + source(parts))
        x = self._augment(tf.reshape(x, [len(rows), -1, *self._step_shape]), update, share)

        index = update.y_start[share]
        if self._job.task.per_step:
            index = (index[:, None] + source(1))[..., None] + np.arange(self._job.head.span)
        y, weight = tf.gather(self._y, index), tf.cast(tf.gather(self._weight, index), tf.float32)
        if self._job.task.per_step:
            outputs = [self._job.head.size] if y.dtype.is_floating else []
            weight *= tf.cast(mask, tf.float32)[(...,) + (None,) * self._y.shape.rank]
            y, weight = (tf.reshape(part, [len(rows), -1, *outputs]) for part in (y, weight))
        return Batch(tf.constant(rows), x, mask, update.carry[share], y, weight)

    def _augment(self, x: Any, update: Plan, share: slice) -> Any:
        """Noise is drawn for the whole batch, so that it does not depend on how that is shared."""
        options, encoding = self._options, self._job.splits.encoding
        shape = [options.batch_size, tf.shape(x)[1], *x.shape[2:]]
        if options.word_dropout:
            dropped = tf.random.stateless_uniform(shape, update.seed)[share] < options.word_dropout
            return tf.where(dropped, 0, x)

        samples = encoding.options.samples_per_step
        measured = [
            column.categories is None for column in encoding.columns for _ in column.features
        ]
        mean = np.array(encoding.mean, np.float32)
        deviation = np.array(encoding.deviation, np.float32) * (measured * samples)
        if update.distortion.shape[-1]:
            distortion = tf.tile(
                update.distortion[share] * np.array(measured, np.float32), [1, 1, samples]
            )
            x += (x - mean) * tf.math.expm1(distortion[:, :1]) + distortion[:, 1:] * deviation
        if options.noise:
            x += tf.random.stateless_normal(shape, update.seed)[share] * (options.noise * deviation)
        return x


def _starts(lengths: np.ndarray) -> np.ndarray:
    return np.cumsum(lengths) - lengths
