"""Builds the plain Keras model that a run saves: raw features or token ids in, answers out."""

from typing import Any

import keras
import numpy as np

import kgate
from pipelines.settings.config import ModelOptions
from pipelines.tasks.base import Head
from pipelines.training.job import Job


def build_model(job: Job) -> keras.Model:
    """Maps `[batch, time, features]` or ids `[batch, time]` to `[batch, (time,) outputs]`."""
    options, encoding = job.config.model, job.splits.encoding
    keras.utils.set_random_seed(job.config.training.seed)

    if encoding.vocabulary:
        x = keras.Input((None,), dtype="int32", name="x")
        features = kgate.Embedding(len(encoding.vocabulary), options.embedding)(x)
        hidden = _dropout(features, options)
    else:
        x = keras.Input((None, len(encoding.mean)), name="x")
        hidden = features = _scaling(encoding.mean, encoding.deviation)(x)
    if options.temporal_dropout:
        hidden = kgate.TemporalDropout(options.temporal_dropout)(hidden)
    for above in reversed(range(options.layers)):
        layer = _recurrent(options, return_sequences=job.task.per_step or above > 0)
        hidden = _dropout(layer(hidden), options)
    return keras.Model(x, _output(hidden, features, job.head), name=str(encoding.need))


def _scaling(mean: Any, deviation: Any, invert: bool = False) -> keras.Layer:
    mean, variance = np.asarray(mean).tolist(), np.square(deviation).tolist()
    return keras.layers.Normalization(mean=mean, variance=variance, invert=invert)


def _dropout(x: Any, options: ModelOptions) -> Any:
    return keras.layers.Dropout(options.dropout)(x) if options.dropout else x


def _recurrent(options: ModelOptions, return_sequences: bool) -> keras.Layer:
    gates: dict[str, Any] = {"chrono": options.chrono} if options.chrono else {}
    cell = kgate.CELLS[options.cell](
        options.units, recurrent_dropout=options.recurrent_dropout, rank=options.rank, **gates
    )
    layer = kgate.RNN(cell, return_sequences=return_sequences)
    return kgate.Bidirectional(layer) if options.bidirectional else layer


def _output(hidden: Any, features: Any, head: Head) -> Any:
    if (units := head.units) is None:
        logits = keras.layers.Dense(head.size)(hidden)
        return keras.layers.Activation("softmax")(logits) if head.softmax else logits
    if units.base is None:
        normalised = keras.layers.Dense(head.size)(hidden)
    else:
        change = keras.layers.Dense(head.size, kernel_initializer="zeros", name="change")(hidden)
        size = units.naive_error / units.deviation
        change = _scaling(np.zeros_like(size), size, invert=True)(change)
        normalised = keras.layers.Add()([_pick(features, units.base), change])
    return _scaling(units.mean, units.deviation, invert=True)(normalised)


def _pick(features: Any, indices: np.ndarray) -> Any:
    """Some of the features, through weights of 0 and 1, which int8 holds without error."""
    layer = keras.layers.Dense(len(indices), use_bias=False, trainable=False, name="latest")
    picked = layer(features)
    layer.set_weights([np.equal.outer(np.arange(features.shape[-1]), indices).astype("float32")])
    return picked
