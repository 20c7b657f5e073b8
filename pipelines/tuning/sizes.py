"""What a model's C takes of a chip's flash and RAM, before it is trained and after."""

import dataclasses
from collections.abc import Sequence

import keras
import numpy as np

from export import Metadata, c
from export.job import Job as ExportJob
from export.source import Source
from pipelines.job import Job
from pipelines.model import build_model
from pipelines.tuning.results import Settings

# Training moves the scales, and with them a few rounding steps of about 28 bytes in each layer.
_DRIFT_PER_LAYER = 64


def trained_size(model: keras.Model, job: Job) -> c.Footprint:
    """The very figures that the export of `pipelines.train` arrives at."""
    return _footprint(model, job, [job.task.inputs(example.x) for example in job.splits.train])


def expected_size(job: Job, settings: Settings) -> c.Footprint:
    """The size of a candidate, from the export of an untrained model."""
    job = dataclasses.replace(job, config=job.config.replace(**settings))
    model, random = build_model(job), np.random.default_rng(0)
    # The export would drop weights that start at zero, and merge those that start alike.
    for weight in model.trainable_weights:
        weight.assign_add(random.normal(0, 0.02, weight.shape))
    # Outputs may grow unalike in training, and then each takes a scale of its own.
    *_, kernel, _ = model.trainable_weights
    kernel.assign(kernel * np.geomspace(0.01, 1, kernel.shape[-1], dtype="float32"))
    size = _footprint(model, job, [example.x[:64] for example in job.splits.train[:16]])
    return dataclasses.replace(size, code=size.code + _DRIFT_PER_LAYER * job.config.model.layers)


def _footprint(model: keras.Model, job: Job, sequences: Sequence[np.ndarray]) -> c.Footprint:
    metadata = Metadata(audio=job.splits.encoding.audio)
    export = ExportJob(Source(model), sequences, metadata)
    return c.footprint(export.integer, metadata)
