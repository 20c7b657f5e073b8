"""What the headers say of a model."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from export import c
from export.audio import LogMel
from export.bundles.facts import Facts, scales, words
from export.metadata import Metadata
from export.schedule import StepSchedule
from tests.export.c import graphs
from tests.export.c.test_bundles import PEDANTIC, TEXTS, run_program

LABELS = ("walk", "Walk", "sit down", "sit-down", "7", "-1", "1", "inputs", "delay", "猫", "/", "")


def stated(features=(), audio=None, schedule=None, **extra):
    facts = Facts.of(Metadata(features=features, audio=audio, extra=extra), schedule)
    names = {f"{e.name}_{word}": i for e in facts.enumerations for i, word in enumerate(e.words)}
    return {one.name: one.value for one in facts.constants} | names


def test_words_are_readable_and_stay_as_they_are():
    texts = ["walk", "Sit down!", "7", "-1", "1", "été", "猫", "/", "", "f", "F", "same", "same"]
    assert words(texts)[:9] == [
        *("WALK", "SIT_DOWN", "7", "MINUS_1", "1", "ETE", "u732b", "u002f", "empty"),
    ]
    assert words(texts)[9:11] == ["F_x54eef03d", "F_xc16ad49f"]
    assert len(set(words(texts))) == len(texts)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.text("aA_ -1xué猫\udc80", max_size=3), unique=True, max_size=12))
def test_a_word_is_valid_and_never_comes_to_mean_another_text(texts):
    meanings = dict(zip(words(texts), texts, strict=True))
    assert len(meanings) == len(texts)
    assert all(re.fullmatch(r"[A-Za-z0-9]+(_[A-Za-z0-9]+)*", word) for word in meanings)
    assert words(texts[::-1]) == words(texts)[::-1]
    for word, text in zip(words(texts[1:]), texts[1:], strict=True):
        assert meanings.get(word, text) == text


@pytest.mark.parametrize("rate", [1 / 3600, 0.5, 12.5, 50, 104, 128, 360, 833, 44100])
def test_the_rate_is_the_sensors_though_the_period_was_rounded(rate):
    found = stated(period_seconds=float(f"{1 / rate:.4g}"))["SAMPLE_RATE"]
    assert found == (rate if rate >= 0.5 else pytest.approx(rate, rel=1e-3))


def test_only_what_is_known_is_stated():
    ones = dict.fromkeys(["SAMPLES_PER_STEP", "STRIDE", "CYCLE"], 1)
    assert stated() == ones | {"DELAY": 0, "LABEL_DELAY": 0}
    assert stated(period=20) == stated() | {"PERIOD": 20.0}
    assert stated(audio=LogMel(8000))["STEP_SECONDS"] == 0.01
    # A run from before that number was stored.
    assert "SAMPLES_PER_STEP" not in stated(("x[0]", "x[1]"), task="tag")
    assert stated(("x[0]", "x[1]"), task="tag", samples_per_step=1)["CHANNEL_X_1"] == 1


def test_a_stride_shows_though_every_step_gets_an_answer():
    held = stated(schedule=StepSchedule(((0, 1, 0), (0, 1, 1)), (1, 0, 0), (0, 3, 0)))
    assert (held["STRIDE"], held["CYCLE"]) == (1, 3)


@pytest.mark.parametrize("value", ["1 */", None, [2], -1, float("nan"), float("inf"), 10**400])
def test_a_callers_own_extra_is_not_code(value):
    keys = ("period", "period_seconds", "horizon", "label_delay", "samples_per_step")
    assert stated(**dict.fromkeys(keys, value)) == stated()


def test_a_channel_is_named_without_its_row_and_its_origin():
    features = ("wh[0] - 9000", "v[0]", "wh[1] - 9000", "v[1]")
    found = stated(features, samples_per_step=2, input_origin=[9000, 0] * 2, period_seconds=0.25)
    assert (found["CHANNELS"], found["CHANNEL_WH"], found["CHANNEL_V"]) == (2, 0, 1)
    assert (found["SAMPLE_RATE"], found["STEP_SECONDS"]) == (4, 0.5)


def test_a_long_list_of_one_scale_is_one_number():
    found = scales("OUTPUT", np.arange(300.0), np.full(300, 0.5))
    assert [(one.name, np.size(one.value)) for one in found] == [
        ("OUTPUT_OFFSETS", 300),
        ("OUTPUT_SCALE", 1),
    ]


def test_the_header_alone_tells_how_to_feed_and_read_the_model(generate):
    offsets = np.linspace(-3, 900, len(TEXTS))
    integer = graphs.integer(graphs.gru(len(TEXTS), 4, outputs=len(LABELS)), offset=offsets)
    extra = {"period_seconds": 0.02, "label_delay": 5, "horizon": 3}
    folder = generate(integer, features=TEXTS, labels=LABELS, extra=extra)
    names = [f"MODEL_LABEL_{word}" for word in words(LABELS)]
    names += [f"MODEL_CHANNEL_{word}" for word in words(TEXTS)]
    names += ["MODEL_SAMPLE_RATE", "MODEL_LABEL_DELAY", "MODEL_HORIZON", "MODEL_INPUTS"]
    source = f"""#include "model.h"
        #include <stdio.h>
        int main(void) {{
            const float stated[] = {{ {", ".join(names)} }};
            const float x0[] = MODEL_INPUT_OFFSETS, x1[] = MODEL_INPUT_SCALES;
            const float y0[] = MODEL_OUTPUT_OFFSETS, y1[] = MODEL_OUTPUT_SCALES;
            for (int i = 0; i < {len(names)}; i++) printf("%g ", (double)stated[i]);
            for (int i = 0; i < MODEL_INPUTS; i++) printf("%.9g ", (double)(x0[i] + x1[i] * 999));
            for (int i = 0; i < MODEL_OUTPUTS; i++) printf("%g %g ", (double)y0[i], (double)y1[i]);
        }}"""
    printed = np.float32(run_program(folder, source, *PEDANTIC).split())
    facts, x, units = np.split(printed, [len(names), len(names) + len(TEXTS)])
    assert facts.tolist() == [*range(len(LABELS)), *range(len(TEXTS)), 50, 5, 3, len(TEXTS)]
    stream = c.HostStream(folder)
    y_q = stream.run_q(np.full((1, len(TEXTS)), 999))[0]
    stream.reset()
    np.testing.assert_allclose(units[::2] + units[1::2] * y_q, stream.step(x), atol=2e-4)
