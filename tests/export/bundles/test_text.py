"""A CTC model's text, from every target and bundle."""

from dataclasses import replace

import numpy as np
import pytest
from keras import layers

import export
from export import c
from export.bundles.android import android_bundle
from export.bundles.tflm import tflm_bundle
from export.c.text import render
from export.c.tools import run_tool
from export.decisions.ctc.beam import CtcBeam
from export.decisions.ctc.greedy import CtcGreedy, transcribe
from export.plumbing.files import write_files
from export.schedule import StepSchedule
from tests.export.bundles.test_decisions import MEL, samples, with_rule
from tests.export.c.test_bundles import run_sketch
from tests.export.doubles import programs
from tests.export.doubles.programs import DOUBLES, literal
from tests.export.models import noise, normalization, sequential

RULE = CtcBeam.of(("é", " ", '"', "", "a"), ['é a"', 'a" a éa', "a é"], patience=2, pause=6)
PCM = samples()
FEATURES = MEL.features(PCM / 32768)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The first answer is at step 3, and the next at each second."""
    head = layers.Dense(RULE.outputs)
    parts = [layers.Conv1D(6, 4, 2), layers.GRU(6, return_sequences=True), head]
    model = sequential(normalization(FEATURES), *parts, features=MEL.bands)
    head.set_weights([6 * noise(6, RULE.outputs), np.zeros(RULE.outputs)])
    metadata = export.Metadata(audio=MEL, decision=RULE, extra={"label_delay": 7})
    folder = tmp_path_factory.mktemp("text")
    export.convert(model, FEATURES[None], folder, ["mobile", "micro", "c"], metadata=metadata)
    return folder


def whole_text(stream, xs):
    stream.reset()
    pieces = [stream.decide(part).text for part in np.split(xs, [0, 1, 6, 77])]
    text = "".join(pieces) + stream.decider.flush().text
    assert len(text) > 10
    return text


@pytest.mark.parametrize("target", ["mobile.tflite", "micro.tflite", "c"])
def test_a_target_decodes_each_answer_once(target, folder):
    stream = (c.HostStream if target == "c" else export.Stream)(folder / target)
    xs = PCM.reshape(-1, MEL.hop) if stream.hop else FEATURES
    answers = stream.run(xs)[3::2]
    assert whole_text(stream, xs) == transcribe(RULE, answers).text + " "
    stream.decider.command("set_greedy", 1)
    assert whole_text(stream, xs) == transcribe(RULE.greedy, answers).text + " "


def test_the_header_states_the_delay(folder):
    header = (folder / "c" / "model.h").read_text()
    for constant in ("TAIL 10", "DELAY 14", "PAUSE 12"):
        assert f"#define MODEL_TEXT_{constant} " in header


def test_no_name_hides_another(folder, require):
    require("gcc")
    run_tool("gcc", "-fsyntax-only", "-Wshadow", "-Werror", "model.c", cwd=folder / "c")


def test_a_whole_recording_is_followed_by_silence(folder):
    stream = export.Stream(folder / "mobile.tflite")
    longer = np.pad(PCM, (0, 10 * MEL.hop)).reshape(-1, MEL.hop)
    assert whole_text(stream, longer) == stream.transcribe(PCM) + " "
    assert stream.transcribe(PCM[:0]) == ""


def test_a_model_that_looks_ahead_gives_its_last_token(tmp_path):
    """Its blank is last, and it ends in a softmax."""
    copy = layers.Conv1D(3, 7, padding="same", activation="softmax")
    model = sequential(copy, features=3)
    copy.set_weights([np.pad(9 * np.eye(3)[None], [(3, 3), (0, 0), (0, 0)]), np.zeros(3)])
    xs, rule = np.eye(3)[[0, 2, 2, 1, 1, 2, 2, 2, 0]], CtcGreedy(("a", "b", ""))
    export.convert(model, xs[None], tmp_path, ["float"], metadata=export.Metadata(decision=rule))
    stream = export.Stream(tmp_path / "float.tflite")
    assert (stream.decide(xs).text, stream.transcribe(xs)) == ("ab", "aba")


def test_the_arduino_sketch_prints_the_text(folder, require, tmp_path):
    require("arm-none-eabi-g++", "qemu-system-arm")
    text = c.HostStream(folder / "c").decide_pcm(PCM).text
    printed = run_sketch(folder / "c", "M0", PCM.tobytes(), tmp_path)
    assert text and printed.splitlines() == ["Self-test passed", text]


def test_tflite_micro(folder, require, runtimes, tmp_path):
    require("g++")
    content = (folder / "micro.tflite").read_bytes()
    write_files(tmp_path, tflm_bundle(content, "model"))
    driver = render("spelling.cc.j2", DOUBLES, literal=literal(FEATURES, "", ""))
    printed = programs.run_tflm(
        programs.compile_tflm(tmp_path / "tflm", driver), runtime=runtimes[-1]
    )
    assert printed == [whole_text(export.Stream(content, runtimes[-1]), FEATURES)]


def java_text(content, xs, folder):
    stream = export.Stream(content)
    given = "" if stream.hop else literal(xs, "", "")
    spread = np.full(len(stream.metadata.input_fill), 0.1, np.float32)
    driver = render("Spelling.java.j2", DOUBLES, literal=given)
    write_files(folder, {"Spelling.java": driver, **android_bundle(content, "model", spread)})
    programs.compile_java(folder, *folder.rglob("*.java"))
    xs.byteswap().tofile(folder / "samples")
    files = folder / "android" / "mobile.tflite", folder / "samples"
    return programs.run_java(folder, "Spelling", *files)


def test_android_with_more_words_than_one_class_holds(folder, require, tmp_path):
    require("javac", "java")
    words = [f"{n:b}".translate({48: "a", 49: "é"})[1:] for n in range(2, 9000)]
    rule = CtcBeam.of(RULE.tokens, words, weight=0.1, first=3, every=2)
    content = with_rule(folder / "mobile.tflite", rule)
    expected = whole_text(export.Stream(content), PCM.reshape(-1, MEL.hop))
    assert java_text(content, PCM, tmp_path) == expected


def test_a_model_that_needs_the_whole_sequence(require, tmp_path):
    require("javac", "java")
    both = layers.Bidirectional(layers.GRU(3, return_sequences=True))
    model = sequential(layers.Conv1D(4, 2, 2), both, layers.Dense(3), features=2)
    rule, xs = CtcGreedy(("", "yes", "no"), are_words=True), 3 * noise(40, 2)
    export.convert(model, xs[None], tmp_path, ["mobile"], metadata=export.Metadata(decision=rule))
    text = export.Stream(tmp_path / "mobile.tflite").decide(xs).text
    assert text and text == transcribe(rule, model(xs[None])[0]).text + " "
    assert java_text((tmp_path / "mobile.tflite").read_bytes(), xs, tmp_path / "app") == text


def test_a_model_that_the_search_would_misread_is_refused(tmp_path):
    model = sequential(layers.Dense(RULE.outputs, activation="softmax"))
    with pytest.raises(export.UserError, match="needs logits"):
        export.convert(model, noise(2, 9, 6), tmp_path, metadata=export.Metadata(decision=RULE))
    with pytest.raises(export.UserError, match="5 tokens for 6 outputs"):
        RULE.fitted(None, 0, noise(9, 6))
    every_third = StepSchedule(((0, 0), (0, 1)), (0, 0, 1), (0, 3, 0))
    assert RULE.fitted(every_third, 9, noise(9, 5)) == replace(RULE, first=2, every=3)
    with pytest.raises(export.UserError, match="even intervals"):
        RULE.fitted(every_third, 10, noise(9, 5))
