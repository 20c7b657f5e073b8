"""The generated Java and C++, compiled against doubles that have the real runtimes behind them."""

import json
import shutil

import numpy as np
import pytest
from keras import layers

import export
import kgate
from export.bundles.tflm import _arena, tflm_bundle
from export.c.text import render
from export.plumbing.files import write_files
from export.tflite.flatbuffer import pack, unpack
from export.tflite.runtimes import TfliteMicro
from tests.export.c import graphs
from tests.export.doubles.programs import DOUBLES, TflmProgram, compile_java, literal, run_java
from tests.export.faults import micro_file, micro_ready
from tests.export.models import noise, sequential

SCHEDULED = ("strided", "whole_window")


@pytest.fixture(scope="module")
def windowed(tmp_path_factory):
    """A model of five steps, a longer sequence, and its export."""
    model, data = sequential(kgate.LSTM(8), layers.Dense(2), shape=(5, 3)), noise(64, 5, 3)
    folder, metadata = tmp_path_factory.mktemp("windowed"), export.Metadata(labels=("a", "b"))
    result = export.convert(model, data, folder, ["mobile", "micro"], metadata=metadata)
    assert export.Stream(folder / "micro.tflite").metadata.window == 5
    return model, data.reshape(1, -1, 3), result


def inputs(exported):
    """A dozen steps; for features, with a NaN and an infinity among them."""
    _, data, result = exported
    if data.ndim == 1:
        hop = export.Stream(result.out_dir / "mobile.tflite").metadata.audio.hop
        return data[-12 * hop :].reshape(12, hop)
    xs = data[0, :12].copy()
    if xs.ndim == 2:
        xs[2, 0], xs[4, 2] = np.nan, np.inf
    return xs


def drive_java(exported, folder, texts, model_files):
    android = exported[2].out_dir / "android"
    (source,) = android.glob("*.java")
    xs, streaming = inputs(exported), export.Stream(android / "mobile.tflite").metadata.streaming
    values = {"xs": xs, "literal": literal(xs, "Float.NaN", "Float.POSITIVE_INFINITY")}
    driver = render(
        "Driver.java.j2", DOUBLES, stream=source.stem, texts=texts, streaming=streaming, **values
    )
    (folder / "Driver.java").write_text(driver)
    compile_java(folder, source, folder / "Driver.java")
    for path in model_files:
        printed = run_java(folder, "Driver", path)
        yield [json.loads(line) for line in printed.splitlines()]


def with_swapped_states(path):
    model = unpack(path.read_bytes())
    y, h, c = model.subgraphs[0].outputs
    model.subgraphs[0].outputs = [y, c, h]
    return pack(model, export.Stream(path).metadata)


@pytest.mark.parametrize(
    "name",
    ["classifier", "word_model", "listener", "tagger", "windowed", "windowed_listener", *SCHEDULED],
)
def test_android_class(name, request, require, tmp_path):
    require("javac", "java")
    exported = request.getfixturevalue(name)
    path = exported[2].out_dir / "android" / "mobile.tflite"
    stream, texts = export.Stream(path), "vocabulary" if name == "word_model" else "labels"
    (tmp_path / "broken").write_bytes(with_swapped_states(path) if name == "classifier" else b"")
    runs = drive_java(exported, tmp_path, texts.upper(), [path, tmp_path / "broken"])
    passed, text, first, second = next(runs)
    assert passed is True
    assert np.int8(text).tobytes().decode() == "|".join(getattr(stream.metadata, texts))
    np.testing.assert_allclose(first, stream.run(inputs(exported)), atol=1e-6)
    assert second == first
    if name == "classifier":
        assert next(runs)[0] is False


@pytest.mark.parametrize("name", ["classifier", "word_model", "windowed", *SCHEDULED])
def test_tflm_class(name, request, require, runtimes, tmp_path):
    require("g++")
    exported = request.getfixturevalue(name)
    texts = "vocabulary" if name == "word_model" else "labels"
    folder = shutil.copytree(exported[2].out_dir / "tflm", tmp_path / "tflm")
    stream = export.Stream(exported[2].out_dir / "micro.tflite", runtimes[-1])
    printed = TflmProgram(folder, inputs(exported), texts.title()).run(runtimes[-1])
    assert (printed.ready, printed.failed, printed.stepped) == (True, 0, True)
    assert printed.texts == getattr(stream.metadata, texts)
    np.testing.assert_array_equal(printed.ys, stream.run(inputs(exported)))


@pytest.mark.parametrize(
    ("file", "right", "wrong"),
    [
        ("model_tflm.cc", "interpreter_.output(2)", "interpreter_.output(1)"),
        ("model_tflm.cc", "interpreter_.input(2)", "interpreter_.input(1)"),
        ("model_tflm.cc", "= kInputUnit[i]", "= kInputUnit[0]"),
        ("model_tflm.cc", "unit * count", "unit * -count"),
        ("model_tflm.cc", "resolver_.AddTanh();", ""),
        ("model_tflm.h", "MicroMutableOpResolver<", "MicroMutableOpResolver<-1 + "),
    ],
)
def test_tflm_init_refuses_damaged_code(classifier, require, tmp_path, file, right, wrong):
    require("g++")
    folder = shutil.copytree(classifier[2].out_dir / "tflm", tmp_path / "tflm")
    (folder / file).write_text((folder / file).read_text().replace(right, wrong))
    printed = TflmProgram(folder, inputs(classifier)).run()
    assert printed.failed and not printed.ready and not printed.stepped


@pytest.mark.skipif(not TfliteMicro.installed(), reason="no TFLite Micro package for this machine")
def test_arena_is_large_enough(classifier, word_model, strided, whole_window):
    from tflite_micro import runtime

    for _, _, result in (classifier, word_model, strided, whole_window):
        content = (result.out_dir / "micro.tflite").read_bytes()
        arena = _arena(unpack(content))
        size = arena.bytes + 8 * arena.pointers
        runtime.Interpreter.from_bytes(content, arena_size=size)  # Raises if too small.
        assert size > 1.05 * result.targets["micro"].ram
        with pytest.raises(RuntimeError):
            runtime.Interpreter.from_bytes(content, arena_size=size // 2)


@pytest.mark.parametrize("flags", [[], ["-O2", "-ffast-math"]])
@pytest.mark.parametrize("level", [1e5, 1e7])
def test_tflm_class_adds_the_level_as_stream_does(level, flags, require, tmp_path):
    require("g++")
    integer = graphs.with_level(micro_ready(graphs.gru(3, 8, outputs=5)), level)
    content, xs = micro_file(integer, window=7), graphs.level_steps(level)
    write_files(tmp_path, tflm_bundle(content, "meter"))
    printed = TflmProgram(tmp_path / "tflm", xs, flags=flags).run()
    assert printed.ready
    np.testing.assert_array_equal(printed.ys, export.Stream(content).run(xs))
