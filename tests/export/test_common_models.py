"""Models as Keras's guides build them, against Keras run eagerly on each sequence."""

import numpy as np
import pytest
from keras import layers

import export
from tests.export.models import noise, sequential

RAGGED = [noise(length, 6, seed=length) for length in (20, 1, 7, 13)]


@pytest.mark.parametrize("streaming", [True, False])
def test_time_distributed_answers_every_step_of_ragged_data(streaming, tmp_path):
    recurrent = layers.LSTM(5, return_sequences=True)
    recurrent = recurrent if streaming else layers.Bidirectional(recurrent)
    model = sequential(layers.Masking(), recurrent, layers.TimeDistributed(layers.Dense(3)))
    result = export.convert(model, RAGGED, tmp_path, ["float"], check=RAGGED)
    for xs, ys in zip(RAGGED, result.targets["float"].outputs, strict=True):
        np.testing.assert_allclose(ys, model(xs[None])[0], atol=1e-5)


def test_a_forecast_shaped_as_a_matrix_streams_flat_in_integers(tmp_path):
    model = sequential(layers.GRU(4), layers.Dense(6), layers.Reshape((3, 2)))
    export.convert(model, RAGGED, tmp_path, ["micro"])
    ys = export.Stream(tmp_path / "micro.tflite").run(RAGGED[0])
    np.testing.assert_allclose(ys[-1].reshape(3, 2), model(RAGGED[0][None])[0], atol=0.02)


def test_an_autoencoder_gives_its_window_as_one_answer(tmp_path):
    decoder = [layers.RepeatVector(9), layers.LSTM(4, return_sequences=True)]
    head = layers.TimeDistributed(layers.Dense(6))
    model, data = sequential(layers.LSTM(4), *decoder, head, shape=(9, 6)), noise(5, 9, 6)
    export.convert(model, data, tmp_path, ["float"])
    ys = export.Stream(tmp_path / "float.tflite").run(data[0])
    np.testing.assert_allclose(ys[-1].reshape(9, 6), model(data[:1])[0], atol=1e-5)
