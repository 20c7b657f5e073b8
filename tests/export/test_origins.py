"""A counter too large for float32 is right, or refused, on every interface."""

import subprocess

import numpy as np
import pytest
from keras import layers

import export
import kgate
from export import c
from tests.export.c.test_bundles import PEDANTIC
from tests.export.doubles.programs import DOUBLES, TflmProgram
from tests.export.models import noise, sequential

INPUTS, OUTPUTS = [3_000_000_001, 0, -250_000_004], [0, 3_000_000_001]
DRIVER = """#include <stdio.h>
#include "model.h"
int main(void) {
    static model_state state;
    double x[3] = {MODEL_INPUT_ORIGIN_0 + 1, 0.5, MODEL_INPUT_ORIGIN_2 - 1}, y[2];
    float narrow[3] = {0, 0, MODEL_INPUT_ORIGIN_2}, refused[2];
    model_reset(&state);
    model_step(&state, narrow, refused);
    model_step_raw(&state, x, y);
    printf("%f %f %f %f", refused[0], refused[1], y[0], y[1]);
    return model_self_test();
}
"""


@pytest.fixture(scope="module")
def meter(tmp_path_factory):
    """The folder of an export, the model's own inputs, and Keras's answers in full."""
    model = sequential(kgate.GRU(4, return_sequences=True), layers.Dense(2), features=3)
    data, folder = noise(8, 20, 3), tmp_path_factory.mktemp("meter")
    data[0, 0] = 1, 0.5, -1
    metadata = export.Metadata(extra={"input_origin": INPUTS, "output_origin": OUTPUTS})
    export.convert(model, data, folder, metadata=metadata)
    return folder, data[0], np.array(model(data[:1]))[0] + OUTPUTS


@pytest.mark.parametrize("file", ["float.tflite", "mobile.tflite", "micro.tflite", "c"])
def test_streams_take_and_give_full_numbers(meter, file):
    folder, xs, expected = meter
    stream = (c.HostStream if file == "c" else export.Stream)(folder / file)
    for wrong in (xs.astype(float), (xs + INPUTS).astype(np.float32)):
        with pytest.raises(export.UserError, match=r"Input 0 was near 3000000001.*float64"):
            stream.run(wrong)
    got = [stream.step((xs[0] + INPUTS).tolist()), *stream.run(xs[1:] + INPUTS)]
    np.testing.assert_allclose(got, expected, rtol=0, atol=0.03)
    assert np.isfinite(stream.step([0.0, np.nan, np.inf])).all()  # A glitch stops nothing.


@pytest.mark.parametrize("flags", [[], ["-O3", "-ffast-math"]])
def test_the_c_takes_doubles_and_refuses_a_full_float(meter, tmp_path, flags):
    folder, _, expected = meter
    (tmp_path / "main.c").write_text(DRIVER)
    sources, program = list((folder / "c").glob("*.c")), tmp_path / "main"
    subprocess.run(["cc", *PEDANTIC, "-fsyntax-only", *sources], check=True)
    command = ["cc", *flags, "-I", folder / "c", *sources, tmp_path / "main.c", "-o", program]
    subprocess.run(command, check=True)
    printed = np.array(subprocess.check_output([program]).split(), float)
    np.testing.assert_allclose(printed, [np.nan, np.nan, *expected[0]], rtol=0, atol=0.03)


def test_the_runtime_bundles_know_the_origins(meter, tmp_path):
    folder, xs, expected = meter
    steps = np.float32([xs[0], xs[1] + INPUTS, xs[1]])
    printed = TflmProgram(folder / "tflm", steps).run()
    assert printed.ready  # It stops at the full reading.
    np.testing.assert_allclose(printed.ys + OUTPUTS, expected[:1], rtol=0, atol=0.03)
    source = folder / "android" / "ModelStream.java"
    assert "3000000001L, 0L, -250000004L" in source.read_text()
    javac = ["javac", "-J-XX:TieredStopAtLevel=1", "-Xlint:all", "-Werror", "-d", tmp_path]
    subprocess.run([*javac, source, DOUBLES / "Interpreter.java"], check=True)
