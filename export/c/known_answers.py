"""Inputs and the outputs that they must give, for the self-test. They hold no user's data."""

import math
from dataclasses import dataclass

import numpy as np

from export.audio import LogMel
from export.c.model import Model
from export.quantize.integer import to_int16

# The tables stay near this many values, so that the self-test fits beside the model.
_BUDGET = 512
# How far the natural logarithm of a band's power may lie from training's.
_FEATURE_TOLERANCE = 0.005


@dataclass(frozen=True)
class KnownSteps:
    """int16 `xs[steps, inputs]` and `ys[steps, outputs]`, and their first step as floats.

    `raw_tolerance` allows for the float arithmetic of a model with a level.
    """

    xs: np.ndarray
    ys: np.ndarray
    raw_x: np.ndarray
    raw_y: np.ndarray
    raw_tolerance: np.ndarray


@dataclass(frozen=True)
class KnownAudio:
    """int16 `pcm[samples]`, and training's `features[steps, bands]` as the model's input."""

    pcm: np.ndarray
    features: np.ndarray
    tolerance: int


def known_steps(model: Model) -> KnownSteps:
    program, conversions = model.program, model.conversions
    steps = np.clip(_BUDGET // (program.x.size + program.y.size), 3, 16)
    random = np.random.default_rng(0)
    if model.token_count:
        ids = random.integers(model.token_count, size=(steps, 1))
        raw, xs = ids.astype(np.float32), ids.astype(np.int16)
    else:
        wanted = random.integers(-8192, 8192, (steps, program.x.size))
        raw = (2 * wanted / conversions.x_gain + conversions.x_offset).astype(np.float32)
        # From the floats, since beside a large offset they cannot hold every step of an int16.
        doubled = np.trunc((raw - conversions.x_offset) * conversions.x_gain)
        xs = to_int16(np.sign(doubled) * ((np.abs(doubled) + 1) // 2))
    length = model.window or steps
    ys = np.concatenate([program.run(xs[t : t + length]) for t in range(0, steps, length)])
    change = (ys[0] + conversions.y_offset) * conversions.y_gain
    raw_y = change + model.level.of_step(raw[0]) if model.level else change
    return KnownSteps(xs, ys, raw[0], raw_y, 1e-6 * np.abs(change) + np.spacing(np.abs(raw_y)))


def known_audio(model: Model, mel: LogMel) -> KnownAudio:
    time = np.arange(3 * mel.hop)
    pcm = to_int16(6000 * np.sin(0.4 * time) + np.random.default_rng(0).normal(0, 300, len(time)))
    gain = model.conversions.x_gain / 2
    features = to_int16((mel.features(pcm / 32768) - model.conversions.x_offset) * gain)
    return KnownAudio(pcm, features, math.ceil(_FEATURE_TOLERANCE * gain.max()) + 1)
