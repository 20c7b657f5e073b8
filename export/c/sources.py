"""A model's three source files: the step, its header, and a self-test with known answers."""

import functools
import math

import numpy as np

from export.audio import LogMel
from export.bundles.known_answers import KnownAnswers, made_up_inputs, made_up_words
from export.c.model import Model
from export.c.program import DECAY_POLYNOMIAL, TANH_TABLE
from export.decisions.decider import Decider
from export.decisions.rule import Rule
from export.quantize.integer import to_int16

# The tables stay near this many values, so that the self-test fits beside the model.
_BUDGET = 512
# How far the natural logarithm of a band's power may lie from training's.
_FEATURE_TOLERANCE = 0.005


def sources(model: Model) -> dict[str, str]:
    """By file name, `{name}.c` first."""
    known, raw, warm_up = _known_steps(model)
    audio = _known_features(model, model.front_end.mel) if model.front_end else None
    decided = _known_decisions(model.decision.rule, raw.xs) if model.decision else None
    tables = {"tanh_table": TANH_TABLE, "decay_polynomial": DECAY_POLYNOMIAL}
    return {
        f"{model.name}.c": model.render("model.c.j2", **tables),
        f"{model.name}.h": model.render("model.h.j2"),
        f"{model.name}_self_test.c": model.render(
            "self_test.c.j2", known=known, raw=raw, warm_up=warm_up, audio=audio, decided=decided
        ),
    }


def _known_steps(model: Model) -> tuple[KnownAnswers, KnownAnswers, int]:
    """Some steps in int16; the first of them, repeated until it gets an answer, in floats; and how
    many steps of the same inputs go before the former, so that those get answers."""
    program, units = model.program, model.conversions
    steps = int(np.clip(_BUDGET // (program.x.size + program.y.size), 3, 16))
    raw = made_up_inputs(steps, units.x_offset, 2**14 / units.x_gain, model.token_count)
    if model.token_count:
        xs = raw.astype(np.int16)
    else:
        doubled = np.trunc((raw - units.x_offset) * units.x_gain)
        xs = to_int16(np.sign(doubled) * ((np.abs(doubled) + 1) // 2))
    schedule, warm_up = program.schedule, 0
    if schedule:
        total = model.window or schedule.delay + 2 * schedule.stride + steps
        xs, warm_up = xs[:total], max(total - steps, 0)

    def run(xs: np.ndarray) -> np.ndarray:
        inputs = np.vstack([np.resize(xs, (warm_up, program.x.size)), xs])
        starts = range(0, len(inputs), model.window or len(inputs))
        return np.vstack([*map(program.run, np.split(inputs, starts[1:]))])[warm_up:]

    first = program.run(xs[[0] * (schedule.delay + 1 if schedule else 1)])[-1]
    change = (first + units.y_offset) * units.y_gain
    floats = KnownAnswers.of(
        raw[0].astype(np.float32),
        lambda x: change + model.level.of_step(x) if model.level else change,
        lambda y: 1e-6 * np.abs(change) + np.spacing(np.abs(y)),
    )
    return KnownAnswers.of(xs, run), floats, warm_up


def _known_decisions(rule: Rule, x: np.ndarray) -> KnownAnswers:
    """The steps that the C makes up from `x`, and a checksum of the decisions on them."""
    steps = np.arange(int(np.clip(8 * _BUDGET // (rule.inputs + rule.outputs or 1), 16, 128)))
    noise, jumps = np.hsplit(made_up_words(len(steps), rule.inputs + rule.outputs), [rule.inputs])
    factors = 1 + (noise >> (15 + steps[:, None] // 8)) / 2**20
    ys = (jumps[steps // 8 * 8] >> 24) / 256

    def checksum(xs: np.ndarray) -> np.ndarray:
        made = Decider(rule).push(xs, ys)
        rows = np.column_stack([made.event, made.label, np.rint(made.score * rule.one)])
        values = rows.astype(int).ravel().tolist()
        return np.uint32(functools.reduce(lambda a, b: (31 * a + b) % 2**32, values, 0))[...]

    return KnownAnswers.of(np.ravel(x)[: rule.inputs] * factors.astype(np.float32), checksum)


def _known_features(model: Model, mel: LogMel) -> KnownAnswers:
    """int16 samples, and training's features of them as the model's input."""
    noise = made_up_inputs(3 * mel.hop, 0, 500)[:, 0]
    gain, offset = model.conversions.x_gain / 2, model.conversions.x_offset
    return KnownAnswers.of(
        to_int16(6000 * np.sin(0.4 * np.arange(len(noise))) + noise),
        lambda pcm: to_int16((mel.features(pcm / 32768) - offset) * gain),
        lambda _: math.ceil(_FEATURE_TOLERANCE * gain.max()) + 1,
    )
