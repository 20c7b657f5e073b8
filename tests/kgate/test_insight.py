"""Gradient flow and gate traces, on cells whose answers are known."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import logit

import kgate
from tests.kgate.support import OddCell, normal, randomise


def held_lstm(gates, home=kgate):
    layer = randomise(home.LSTM(2), 1)
    bias = np.repeat(logit([gates[0], gates[1], 0.5, gates[2]]), 2)
    layer.set_weights([np.zeros((1, 8)), np.zeros((2, 8)), bias])
    return layer


@pytest.mark.parametrize(
    ("factor", "lag", "expected"), [(0.85, 50, 0.000296), (1.2, 50, 9100), (0.5, 400, 0.5**400)]
)
def test_a_plain_rnn_vanishes_or_explodes(factor, lag, expected):
    layer = randomise(kgate.SimpleRNN(3), 1)
    layer.set_weights([np.zeros((1, 3)), factor * np.eye(3), np.zeros(3)])
    flow = kgate.gradient_flow(layer, normal(2, lag, 1))
    assert list(flow) == ["h"] and flow["h"][0] == 1
    assert flow["h"][lag] / expected == pytest.approx(1, rel=1e-3)


def test_an_lstm_keeps_its_gradient_by_the_forget_gate():
    flow = kgate.gradient_flow(held_lstm([0.5, 0.95, 0.5]), normal(2, 60, 1))
    assert flow["c"][50] == pytest.approx(0.077, rel=1e-3)


@pytest.mark.parametrize("cell", [kgate.LSTMCell, keras.layers.GRUCell, OddCell])
def test_random_models_agree_with_finite_differences(cell):
    layer = randomise(kgate.RNN(cell(3)), 2)
    keras.config.set_dtype_policy("float64")
    try:
        exact = randomise(keras.layers.RNN(cell(3), return_state=True), 2)
    finally:
        keras.config.set_dtype_policy("float32")
    x, lag = normal(1, 7, 2), 4
    flow = kgate.gradient_flow(layer, x)
    _, *before = exact(x[:, :-lag])
    for index, name in enumerate(flow):
        size = before[index].shape[1]
        ends = []
        for sign in (1, -1):
            states = [tf.repeat(state, size, axis=0) for state in before]
            states[index] += sign * 1e-6 * np.eye(size)
            ends.append(exact(np.repeat(x[:, -lag:], size, axis=0), states)[1 + index])
        expected = np.linalg.norm((ends[0] - ends[1]) / 2e-6) / np.sqrt(size)
        assert flow[name][lag] == pytest.approx(expected, rel=1e-4)


def test_sequences_of_different_lengths_each_count_from_their_own_end():
    layer = randomise(kgate.GRU(3), 2)
    short, long = normal(3, 2), normal(6, 2, seed=1)
    both, a, b = (kgate.gradient_flow(layer, x)["h"] for x in ([short, long], [short], [long]))
    np.testing.assert_allclose(both, [*(a + b[:4]) / 2, *b[4:]], rtol=1e-5)


@pytest.mark.parametrize("home", [kgate, keras.layers])
def test_gates_are_named_and_measured(home):
    traces = kgate.gate_traces(held_lstm([0.01, 0.9, 0.6], home), [normal(5, 1), normal(3, 1)])
    means = {name: np.nanmean(values) for name, values in traces.values.items()}
    assert means == pytest.approx({"input": 0.01, "forget": 0.9, "output": 0.6}, abs=1e-6)
    assert np.isnan(traces.values["input"][1, 3:]).all()
    assert traces.saturation == {"input": 1, "forget": 0, "output": 0}
    assert list(traces.half_life) == ["c"]
    np.testing.assert_allclose(0.9 ** traces.half_life["c"], 0.5, rtol=1e-5)


@pytest.mark.parametrize("name", kgate.CELLS)
def test_every_cell_names_its_gates(name):
    cell = kgate.CELLS[name](4)
    traces = kgate.gate_traces(kgate.RNN(cell), normal(2, 5, 3))
    assert tuple(traces.values) == cell.gate_names
    assert len(traces.half_life) == (name != "rnn")


def test_the_gates_of_a_users_cell_are_found():
    traces = kgate.gate_traces(kgate.RNN(OddCell(4)), normal(2, 5, 3))
    assert {name: v.shape[2] for name, v in traces.values.items()} == {"gate_0": 4, "gate_1": 1}


def test_wrong_arguments_are_explained():
    with pytest.raises(TypeError, match="forward_layer"):
        kgate.gradient_flow(kgate.Bidirectional(kgate.GRU(2)), normal(1, 2, 3))
    with pytest.raises(ValueError, match=r"\[time, features\]"):
        kgate.gradient_flow(kgate.GRU(2), normal(2, 3))
