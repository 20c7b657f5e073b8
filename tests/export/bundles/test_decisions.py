"""The bundles give the events that `decide` gives in Python on the same file, bit for bit."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pytest
from keras import layers

import export
from export import c
from export.audio import LogMel
from export.bundles.android import android_bundle
from export.bundles.tflm import tflm_bundle
from export.c.text import render
from export.decisions.alarm import Alarm
from export.decisions.ctc.beam import CtcBeam
from export.decisions.ctc.greedy import CtcGreedy
from export.decisions.detector import Detector
from export.decisions.table import RULES
from export.plumbing.files import write_files
from export.quantize.integer import to_int16
from export.targets.c import GeneratedC
from export.tflite.flatbuffer import pack, unpack
from tests.export.c import graphs
from tests.export.c.test_bundles import run_sketch
from tests.export.decisions.languages import rows_of
from tests.export.decisions.test_classifier import RULE as CLASSIFIER
from tests.export.decisions.test_translation import Everything
from tests.export.doubles import programs
from tests.export.doubles.programs import DOUBLES, literal
from tests.export.models import noise, normalization, sequential

MEL, STEPS, ORIGIN = LogMel(8000, bands=8), 160, 4e9
RESET = 149  # The step before which the stream starts afresh.
LABELS = ("rest", "sit down", "7")
WATCHED = {"longest_gaps": (2, 16), "longest_rests": (50, 50)}
KNOWN = {"period_seconds": 0.02, "input_origin": [ORIGIN, 0]}


@dataclass(frozen=True)
class Example:
    """`commands` holds `(step, name, [integers])`: what is called before that step."""

    rule: object
    commands: tuple = ()


EXAMPLES = {
    "detector": Example(Detector((1, 2), 0, smoothing=2, hold_off=1)),
    "classifier": Example(replace(CLASSIFIER, channels=(0, 1), row_size=1, rows=2)),
    "alarm": Example(
        Alarm.of([1, 0], [1.0, 1.0], 1, 1.0, 0.01, hold_off=1, **WATCHED),
        ((5, "adapt", [3]), (40, "adapt", [102]), (50, "skip", [1]), (90, "alarm_is_on", [])),
    ),
    "everything": Example(
        Everything((1e6, 3.3), (5, 70_000)), ((9, "nudge", [-30, 4]), (20, "steps_so_far", []))
    ),
}


@pytest.fixture(autouse=True)
def _own_rule(monkeypatch):
    monkeypatch.setitem(RULES, "everything", Everything)


def exported(folder, data, front, steps=None, **metadata):
    head = [layers.GRU(6, return_sequences=True), layers.Dense(3, activation="softmax")]
    model = sequential(normalization(data), *front, *head, shape=(steps, data.shape[-1]))
    head[-1].set_weights([2 * noise(6, 3), np.zeros(3)])
    described = export.Metadata(labels=LABELS, **metadata)
    export.convert(model, data, folder, ["mobile", "micro"], metadata=described)
    return folder


def readings():
    xs = noise(STEPS, 2, seed=5).astype(float) + np.array([ORIGIN, 0])
    xs[11:14, 0], xs[23, 1] = np.nan, -np.inf
    xs[0, 1] = xs[30:32, 1] = np.nan
    return xs


def samples():
    swell = np.repeat(np.random.default_rng(0).uniform(0, 0.5, STEPS // 2) ** 2, 2 * MEL.hop)
    return to_int16(32768 * noise(len(swell)) * swell)


@pytest.fixture(scope="module")
def sensors(tmp_path_factory):
    """With a stride and an origin."""
    front, folder = [layers.Conv1D(4, 3, 2, "causal")], tmp_path_factory.mktemp("sensors")
    return exported(folder, noise(8, 80, 2), front, features=("t", "x"), extra=KNOWN), readings()


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    """In windows, at whose ends the rule and the front end must go on."""
    data = MEL.features(samples() / 32768).reshape(-1, 5, MEL.bands)
    return exported(tmp_path_factory.mktemp("sound"), data, [], 5, audio=MEL), samples()


@pytest.fixture
def words(word_model):
    return word_model[2].out_dir, word_model[1].ravel()[:STEPS]


@pytest.fixture
def both_ways(tagger):
    return tagger[2].out_dir, tagger[1][0]


def with_rule(path, rule):
    return pack(unpack(path.read_bytes()), replace(export.Stream(path).metadata, decision=rule))


def middling_threshold(content, xs):
    stream = export.Stream(content)
    return round(np.median(stream.decide(xs).score) * stream.decider.rule.one)


def decided(stream, xs, threshold, script):
    parts, stream.decider.memory.threshold = [], threshold
    for start, end in pairwise(sorted({0, len(xs), *(step for step, _, _ in script)})):
        for _, name, values in (one for one in script if one[0] == start):
            stream.reset() if name == "reset" else stream.decider.command(name, *values)
        parts.append(rows_of(stream.decide(xs[start:end]), stream.decider.rule.one))
    rows = np.concatenate(parts)
    assert rows[:, 2].any() and len(np.unique(rows[:, 1])) > 5
    return rows


def driver(template, stream, xs, **values):
    return render(
        template,
        DOUBLES,
        xs=xs,
        sound=xs.dtype == np.int16,
        steps=len(xs) // MEL.hop if xs.dtype == np.int16 else len(xs),
        element="double" if stream.origins else "float",
        streaming=stream.streams,
        **values,
    )


ON_SENSORS = [("sensors", rule) for rule in EXAMPLES]
CASES = [*ON_SENSORS, ("sound", "detector"), ("words", "detector")]


def test_every_rule_has_an_example():
    """Those that spell a text are in test_text.py."""
    assert EXAMPLES.keys() == {k for k, rule in RULES.items() if rule not in (CtcGreedy, CtcBeam)}


@pytest.mark.parametrize(("signal", "rule"), [*CASES, ("sound", "alarm")])
def test_tflite_micro(signal, rule, request, require, runtimes, tmp_path):
    require("g++")
    (folder, xs), example = request.getfixturevalue(signal), EXAMPLES[rule]
    content = with_rule(folder / "micro.tflite", example.rule)
    stream, script = export.Stream(content, runtimes[-1]), [*example.commands, (RESET, "reset", [])]
    steps = MEL.features(xs / 32768) if signal == "sound" else xs
    constants = {
        "sensors": {"kSampleRate": 50, "kCycle": 2, "kChannel_X": 1, "kLabel_7": 2},
        "sound": {"kSampleRate": 8000, "kWindow": 5, "kLabel_SIT_DOWN": 1},
        "words": {"kLabelDelay": 0},
    }[signal]
    values = {"literal": literal(xs, "NAN", "INFINITY"), "script": script, "constants": constants}
    threshold = middling_threshold(content, steps)
    source = driver("deciding.cc.j2", stream, xs, threshold=threshold, **values)
    write_files(tmp_path, tflm_bundle(content, "model"))
    flags = ["-O2", "-ffast-math", "-march=native"] * (rule in ("alarm", "everything"))
    program = programs.compile_tflm(tmp_path / "tflm", source, flags)
    stated, *lines = programs.run_tflm(program, runtime=runtimes[-1])
    assert np.float32(stated.split()).tolist() == [*constants.values()]
    rows, features = np.split(np.loadtxt(lines), [3], axis=1)
    if signal == "sound":
        np.testing.assert_allclose(features[:RESET], steps[:RESET], atol=0.02)
        steps = features
    np.testing.assert_array_equal(rows, decided(stream, steps, threshold, script))


@pytest.mark.parametrize(("signal", "rule"), [*CASES, ("both_ways", "everything")])
def test_android(signal, rule, request, require, tmp_path):
    require("javac", "java")
    (folder, xs), example = request.getfixturevalue(signal), EXAMPLES[rule]
    content = with_rule(folder / "mobile.tflite", example.rule)
    stream = export.Stream(content)
    script = [*example.commands, (RESET, "reset", [])] if stream.streams else []
    steps = xs.reshape(-1, MEL.hop) if signal == "sound" else xs
    constants = {
        "sensors": {"SAMPLE_RATE": 50, "STRIDE": 2, "CHANNEL_X": 1, "LABEL_7": 2},
        "sound": {"SAMPLE_RATE": 8000, "WINDOW": 5, "LABEL_SIT_DOWN": 1},
    }.get(signal, {"LABEL_DELAY": 0})
    values = {"script": script, "constants": constants}
    values["literal"] = literal(xs, "Float.NaN", "Float.POSITIVE_INFINITY")
    threshold = middling_threshold(content, steps)
    source = driver("Deciding.java.j2", stream, xs, threshold=threshold, **values)
    spread = np.full(len(stream.metadata.input_fill), 0.1, np.float32)
    write_files(tmp_path, {"Deciding.java": source, **android_bundle(content, "model", spread)})
    programs.compile_java(tmp_path, *tmp_path.rglob("*.java"))
    xs.byteswap().tofile(tmp_path / "samples")
    files = tmp_path / "android" / "mobile.tflite", tmp_path / "samples"
    printed = programs.run_java(tmp_path, "Deciding", *files)
    stated, *lines = printed.splitlines()
    assert np.float32(stated.split()).tolist() == [*constants.values()]
    expected = decided(stream, steps, threshold, script)
    if not stream.streams:
        expected[:, :2] = expected[-1, :2]
    np.testing.assert_array_equal(np.loadtxt(lines), expected)


@pytest.mark.parametrize(
    ("signal", "rule"), [*ON_SENSORS, ("plain", "detector"), ("sound", "detector")]
)
def test_the_arduino_sketch_prints_the_events(signal, rule, require, tmp_path):
    require("gcc", "arm-none-eabi-g++", "qemu-system-arm")
    rule, known = EXAMPLES[rule].rule, export.Metadata()
    if isinstance(rule, Detector):
        rule = replace(rule, threshold=rule.one // 8)
        known = export.Metadata(labels=LABELS)
    integer, xs = graphs.integer(graphs.gru(2, 6)), readings()
    if signal == "sound":
        integer = graphs.integer(graphs.gru(MEL.bands, 6), offset=-4.0, scale=8.0)
        known, xs = replace(known, audio=MEL), samples()
    elif signal == "plain":
        xs = noise(STEPS, 2)
    else:
        known = replace(known, extra=KNOWN)
    draft = GeneratedC().draft(integer, replace(known, decision=rule), "model")
    write_files(tmp_path, draft.contents)
    stream = c.HostStream(tmp_path / "c")
    if signal == "sound":
        serial, events = xs.tobytes(), stream.decide_pcm(xs).events
    else:
        serial = "".join(f"{a!r}, {b!r}\r\n" for a, b in xs.tolist()).encode()
        events = stream.decide(xs).events
    names = dict(enumerate(known.labels)) | {
        -1: "dead sensor" if isinstance(rule, Alarm) else "unknown"
    }
    expected = [f"step {t}: {names.get(label, label)} {score:.5f}" for t, label, score in events]
    printed = run_sketch(tmp_path / "c", "M4F", serial, tmp_path).splitlines()
    assert events and printed == ["Self-test passed", *expected]


@pytest.mark.parametrize(
    ("right", "wrong"), [("* 128 + (rise", "* 127 + (rise"), ("m->quiet == 0", "m->quiet != 0")]
)
def test_tflite_micro_refuses_a_damaged_front_end_or_rule(right, wrong, sound, require, tmp_path):
    require("g++")
    rule = Detector((1, 2), Detector.one // 2)
    files = tflm_bundle(with_rule(sound[0] / "micro.tflite", rule), "model")
    write_files(tmp_path, {name: text.replace(right, wrong) for name, text in files.items()})
    printed = programs.TflmProgram(tmp_path / "tflm", noise(1, MEL.bands)).run()
    assert printed.failed and not printed.ready
