"""The generated Java and C++, compiled against doubles that have the real runtimes behind them."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import export
from export.bundles import _arena
from export.c.text import c_float, render
from export.flatbuffer import pack, unpack
from export.runtimes import TfliteMicro

DOUBLES = Path(__file__).parent / "doubles"
ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(export.__file__).parents[1])}


def literal(xs, nan, infinity):
    if xs.ndim:
        return "{" + ", ".join(literal(x, nan, infinity) for x in xs) + "}"
    if xs.dtype.kind == "i":
        return str(xs)
    return nan if np.isnan(xs) else infinity if np.isinf(xs) else c_float(xs)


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


def run_java(exported, folder, texts, model_files):
    android = exported[2].out_dir / "android"
    (source,) = android.glob("*.java")
    xs, streaming = inputs(exported), export.Stream(android / "mobile.tflite").metadata.streaming
    values = {"xs": xs, "literal": literal(xs, "Float.NaN", "Float.POSITIVE_INFINITY")}
    driver = render(
        "Driver.java.j2", DOUBLES, stream=source.stem, texts=texts, streaming=streaming, **values
    )
    (folder / "Driver.java").write_text(driver)
    sources = [source, DOUBLES / "Interpreter.java", folder / "Driver.java"]
    quick = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
    options = ["-encoding", "ascii", "-Xlint:all", "-Werror", *(f"-J{flag}" for flag in quick)]
    subprocess.run(["javac", *options, "-d", folder, *sources], check=True)
    java = ["java", *quick, f"-Dpython={sys.executable}", f"-Dserver={DOUBLES / 'serve.py'}"]
    for path in model_files:
        printed = subprocess.check_output([*java, "-cp", folder, "Driver", path], env=ENVIRONMENT)
        yield [json.loads(line) for line in printed.splitlines()]


def with_swapped_states(path):
    model = unpack(path.read_bytes())
    y, h, c = model.subgraphs[0].outputs
    model.subgraphs[0].outputs = [y, c, h]
    return pack(model, export.Stream(path).metadata)


@pytest.mark.parametrize("name", ["classifier", "word_model", "listener", "tagger"])
def test_android_class(name, request, require, tmp_path):
    require("javac", "java")
    exported = request.getfixturevalue(name)
    path = exported[2].out_dir / "android" / "mobile.tflite"
    stream, texts = export.Stream(path), "vocabulary" if name == "word_model" else "labels"
    (tmp_path / "broken").write_bytes(with_swapped_states(path) if name == "classifier" else b"")
    runs = run_java(exported, tmp_path, texts.upper(), [path, tmp_path / "broken"])
    passed, text, first, second = next(runs)
    assert passed is True
    assert np.int8(text).tobytes().decode() == "|".join(getattr(stream.metadata, texts))
    np.testing.assert_allclose(first, stream.run(inputs(exported)), atol=1e-6)
    assert second == first
    if name == "classifier":
        assert next(runs)[0] is False


def run_cpp(exported, folder, runtime, texts):
    """Builds the copy of the bundle in `folder`."""
    headers = folder / "tensorflow/lite/micro"
    headers.mkdir(parents=True, exist_ok=True)
    shutil.copy(DOUBLES / "micro_interpreter.h", headers)
    (headers / "micro_mutable_op_resolver.h").touch()
    name, xs = next(folder.glob("*_tflm.h")).name.removesuffix("_tflm.h"), inputs(exported)
    values = {"xs": xs, "literal": literal(xs, "NAN", "INFINITY")}
    driver = render("driver.cc.j2", DOUBLES, name=name, texts=texts, **values)
    includes = "".join(f'#include "{path.name}"\n' for path in folder.glob("*.cc"))
    (folder / "all.cpp").write_text(includes + driver)
    options = ["-std=c++17", "-trigraphs", "-Wall", "-Wextra", "-Werror", "-I."]
    subprocess.run(["g++", *options, "all.cpp", "-o", "driver"], cwd=folder, check=True)
    serve, pipe = [sys.executable, DOUBLES / "serve.py", runtime], subprocess.PIPE
    with subprocess.Popen(serve, stdin=pipe, stdout=pipe, env=ENVIRONMENT) as server:
        pipes = {"stdin": server.stdout, "stdout": server.stdin, "stderr": pipe}
        return subprocess.run([folder / "driver"], **pipes, check=True).stderr.decode().splitlines()


@pytest.mark.parametrize(
    ("name", "texts"), [("classifier", "labels"), ("word_model", "vocabulary")]
)
def test_tflm_class(name, texts, request, require, runtimes, tmp_path):
    require("g++")
    exported = request.getfixturevalue(name)
    folder = shutil.copytree(exported[2].out_dir / "tflm", tmp_path / "tflm")
    stream = export.Stream(exported[2].out_dir / "micro.tflite", runtimes[-1])
    failed, text, *ys = run_cpp(exported, folder, runtimes[-1], texts.title())
    assert failed == "0"
    decoded = tuple(bytes.fromhex(word).decode() for word in text.split())
    assert decoded == getattr(stream.metadata, texts)
    np.testing.assert_allclose(np.loadtxt(ys), stream.run(inputs(exported)), atol=1e-3)


def test_tflm_self_test_notices_a_lost_state(classifier, require, tmp_path):
    require("g++")
    folder = shutil.copytree(classifier[2].out_dir / "tflm", tmp_path / "tflm")
    source = folder / "model_tflm.cc"
    source.write_text(
        source.read_text().replace("interpreter_.output(2)", "interpreter_.output(1)")
    )
    assert run_cpp(classifier, folder, "litert", "Labels")[0] == "2"


@pytest.mark.skipif(not TfliteMicro.installed(), reason="no TFLite Micro package for this machine")
def test_arena_is_large_enough(classifier, word_model):
    from tflite_micro import runtime

    for _, _, result in (classifier, word_model):
        content = (result.out_dir / "micro.tflite").read_bytes()
        arena = _arena(unpack(content))
        size = arena.bytes + 8 * arena.pointers
        runtime.Interpreter.from_bytes(content, arena_size=size)  # Raises if too small.
        assert 1.05 < size / result.targets["micro"].ram < 2
