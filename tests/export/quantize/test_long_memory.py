"""What int8 states and short calibration get wrong: long dependencies and endless streams."""

import numpy as np
import pytest
from keras import layers

import export
import kgate
from benchmarks import long_memory
from tests.export.models import noise, sequential


@pytest.mark.parametrize("cell", ["gru", "lstm"])
def test_adding_problem(cell, runtimes):
    errors = long_memory.errors(cell, seed=0, units=16, batches=800)
    assert errors["Keras"] < 0.005  # Guessing the mean gives 0.167.
    assert len(errors) > len(runtimes)
    assert max(errors.values()) <= 1.5 * errors["Keras"] + 1e-4


def test_a_state_that_never_stops_growing_saturates(tmp_path, runtimes):
    """Calibrated on clips of 20 steps, and streamed for 100,000 with three units that only add."""
    recurrent = kgate.LSTM(8, return_sequences=True)
    model = sequential(recurrent, layers.Dense(2))
    kernel, recurrent_kernel, bias = recurrent.get_weights()
    bias[8:11], bias[16:19] = 30, [2, -2, 2]
    recurrent.set_weights([kernel, recurrent_kernel, bias])
    export.convert(model, noise(30, 20, 6), tmp_path, ["float", "micro"])
    xs = noise(100_000, 6, seed=3)
    exact = export.Stream(tmp_path / "float.tflite")
    expected = exact.run(xs)
    assert np.abs(exact.state[1]).max() > 10_000
    errors = export.Stream(tmp_path / "micro.tflite", runtimes[-1]).run(xs) - expected
    first, last = (np.sqrt(np.mean(part**2)) for part in (errors[:10_000], errors[-10_000:]))
    assert first < 0.02 * expected.std(axis=0).min()
    assert last < 1.2 * first


def test_calibration_sees_the_state_that_clips_never_reach(tmp_path):
    """A leaky sum that takes hundreds of steps to fill, calibrated on clips of five."""
    recurrent = kgate.SimpleRNN(1, activation="relu", return_sequences=True)
    model = sequential(recurrent, features=1)
    recurrent.set_weights([np.ones((1, 1)), np.full((1, 1), 0.99), np.zeros(1)])
    xs = np.abs(noise(1000, 1))
    export.convert(model, xs.reshape(-1, 5, 1), tmp_path, ["float", "micro"])
    exact, rounded = (export.Stream(tmp_path / f"{t}.tflite").run(xs) for t in ("float", "micro"))
    assert exact[-1] > 60
    np.testing.assert_allclose(rounded, exact, atol=0.5)


def test_an_exploding_state_is_refused(tmp_path):
    recurrent = kgate.SimpleRNN(1, activation="relu")
    model = sequential(recurrent, features=1)
    recurrent.set_weights([np.ones((1, 1)), np.full((1, 1), 1.2), np.ones(1)])
    with pytest.raises(export.ExportError, match="grows without bound"):
        export.convert(model, noise(4, 5, 1), tmp_path)
