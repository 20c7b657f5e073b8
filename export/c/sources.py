"""A model's three source files: the step, its header, and a self-test with known answers."""

import math

import numpy as np

from export.audio import LogMel
from export.bundles.known_answers import KnownAnswers, made_up_inputs
from export.c.model import Model
from export.c.program import DECAY_POLYNOMIAL, TANH_TABLE
from export.quantize.integer import to_int16

# The tables stay near this many values, so that the self-test fits beside the model.
_BUDGET = 512
# How far the natural logarithm of a band's power may lie from training's.
_FEATURE_TOLERANCE = 0.005


def sources(model: Model) -> dict[str, str]:
    """By file name, `{name}.c` first."""
    known, raw = _known_steps(model)
    audio = _known_features(model, model.front_end.mel) if model.front_end else None
    tables = {"tanh_table": TANH_TABLE, "decay_polynomial": DECAY_POLYNOMIAL}
    return {
        f"{model.name}.c": model.render("model.c.j2", **tables),
        f"{model.name}.h": model.render("model.h.j2"),
        f"{model.name}_self_test.c": model.render(
            "self_test.c.j2", known=known, raw=raw, audio=audio
        ),
    }


def _known_steps(model: Model) -> tuple[KnownAnswers, KnownAnswers]:
    """Some steps in int16, and the first of them in floats."""
    program, units = model.program, model.conversions
    steps = int(np.clip(_BUDGET // (program.x.size + program.y.size), 3, 16))
    raw = made_up_inputs(steps, units.x_offset, 2**14 / units.x_gain, model.token_count)
    if model.token_count:
        xs = raw.astype(np.int16)
    else:
        doubled = np.trunc((raw - units.x_offset) * units.x_gain)
        xs = to_int16(np.sign(doubled) * ((np.abs(doubled) + 1) // 2))
    starts = range(0, steps, model.window or steps)
    known = KnownAnswers.of(xs, lambda q: np.vstack([*map(program.run, np.split(q, starts[1:]))]))
    change = (known.ys[0] + units.y_offset) * units.y_gain
    return known, KnownAnswers.of(
        raw[0].astype(np.float32),
        lambda x: change + model.level.of_step(x) if model.level else change,
        lambda y: 1e-6 * np.abs(change) + np.spacing(np.abs(y)),
    )


def _known_features(model: Model, mel: LogMel) -> KnownAnswers:
    """int16 samples, and training's features of them as the model's input."""
    noise = made_up_inputs(3 * mel.hop, 0, 500)[:, 0]
    gain, offset = model.conversions.x_gain / 2, model.conversions.x_offset
    return KnownAnswers.of(
        to_int16(6000 * np.sin(0.4 * np.arange(len(noise))) + noise),
        lambda pcm: to_int16((mel.features(pcm / 32768) - offset) * gain),
        lambda _: math.ceil(_FEATURE_TOLERANCE * gain.max()) + 1,
    )
