"""The cells against their equations, stated again in NumPy, and against Keras's own."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import expit as sigmoid

import kgate
from tests.kgate.support import assert_close, normal, randomise, results

UNITS = 5


def block(matrix, index):
    return matrix[..., index * UNITS : (index + 1) * UNITS]


def gate(w, x, h, index):
    return x @ block(w["W"], index) + h @ block(w["U"], index) + block(w["bias"], index)


def rnn(w, x, h):
    return [np.tanh(gate(w, x, h, 0))]


def lstm(w, x, h, c):
    p = w.get("peepholes", np.zeros(3))
    written = sigmoid(gate(w, x, h, 0) + p[0] * c) * np.tanh(gate(w, x, h, 2))
    c = sigmoid(gate(w, x, h, 1) + p[1] * c) * c + written
    h = sigmoid(gate(w, x, h, 3) + p[2] * c) * np.tanh(c)
    return [h @ w.get("projection_kernel", np.eye(UNITS)), c]


def coupled(w, x, h, c):
    f = sigmoid(gate(w, x, h, 0))
    c = f * c + (1 - f) * np.tanh(gate(w, x, h, 1))
    return [sigmoid(gate(w, x, h, 2)) * np.tanh(c), c]


def gru(w, x, h):
    both = {**w, "bias": w["bias"].sum(axis=0)}
    z, r = sigmoid(gate(both, x, h, 0)), sigmoid(gate(both, x, h, 1))
    n = np.tanh(block(x @ w["W"] + w["bias"][0], 2) + r * block(h @ w["U"] + w["bias"][1], 2))
    return [z * h + (1 - z) * n]


def textbook_gru(w, x, h):
    """Here z writes, so its weights are those of Keras with the sign flipped."""
    z, r = sigmoid(-gate(w, x, h, 0)), sigmoid(gate(w, x, h, 1))
    return [(1 - z) * h + z * np.tanh(gate(w, x, r * h, 2))]


def fastgrnn(w, x, h):
    a = x @ w["W"] + h @ w["U"]
    z, n = sigmoid(a + w["bias"][0]), np.tanh(a + w["bias"][1])
    return [z * h + (sigmoid(w["zeta"]) * (1 - z) + sigmoid(w["nu"])) * n]


EQUATIONS = [
    ("rnn", {}, rnn),
    ("lstm", {}, lstm),
    ("peephole", {}, lstm),
    ("projected", {"projection": 3}, lstm),
    ("coupled", {}, coupled),
    ("gru", {}, gru),
    ("gru", {"reset_after": False}, textbook_gru),
    ("fastgrnn", {}, fastgrnn),
]


@pytest.mark.parametrize("rank", [None, 2])
@pytest.mark.parametrize(("name", "options", "equations"), EQUATIONS)
def test_a_cell_follows_its_equations_in_a_plain_keras_rnn(name, options, equations, rank):
    cell = kgate.CELLS[name](UNITS, rank=rank, **options)
    layer = randomise(keras.layers.RNN(cell, return_state=True), 7)
    w = {weight.name: weight.numpy().astype(float) for weight in cell.weights}
    assert ("basis" in w) == ("recurrent_basis" in w) == bool(rank)
    w["W"] = w["basis"] @ w["kernel"] if rank else w["kernel"]
    w["U"] = w["recurrent_basis"] @ w["recurrent_kernel"] if rank else w["recurrent_kernel"]
    x = normal(3, 6, 7)
    states = [np.zeros((3, size)) for size in layer.state_size]
    for t in range(6):
        states = equations(w, x[:, t], *states)
    assert_close(layer(x), [states[0], *states])


OPTIONS = [
    {},
    {"return_sequences": True, "return_state": True},
    {"go_backwards": True, "return_sequences": True},
    {"use_bias": False, "return_state": True},
    {"activation": "relu", "unroll": True},
    {"return_sequences": True, "zero_output_for_mask": True},
]
GRID = [
    *((name, options) for name in ("LSTM", "GRU", "SimpleRNN") for options in OPTIONS),
    ("GRU", {"reset_after": False}),
    ("GRU", {"reset_after": False, "use_bias": False}),
    ("LSTM", {"recurrent_activation": "hard_sigmoid"}),
]


@pytest.mark.filterwarnings("ignore:.*mask attached")
@pytest.mark.parametrize("path", ["compiled", "keras"])
@pytest.mark.parametrize(("name", "options"), GRID, ids=str)
def test_outputs_states_and_gradients_match_the_built_in_layer(name, options, path):
    built_in = randomise(getattr(keras.layers, name)(UNITS, **options), 3)
    ours = randomise(getattr(kgate, name)(UNITS, **options), 3, seed=1)
    ours.set_weights(built_in.get_weights())
    x = normal(4, 5, 3)
    states = [normal(4, UNITS, seed=i) for i, _ in enumerate(ours.state_size)]
    for mask, first in ((None, None), (normal(4, 5) > -0.5, states)):
        with kgate.scan_path(path):
            assert_close(results(ours, x, mask, first), results(built_in, x, mask, first))
        assert ours.last_path.name == path


@pytest.mark.parametrize("name", ["LSTM", "GRU", "SimpleRNN"])
def test_defaults_are_those_of_keras(name):
    ours, theirs = (getattr(home, name)(4, name="a").get_config() for home in (kgate, keras.layers))
    shared = {key: value for key, value in theirs.items() if key != "activity_regularizer"}
    assert {key: ours[key] for key in shared} == shared


def test_a_gru_of_128_by_128_has_99072_parameters():
    assert randomise(kgate.GRU(128), 128).count_params() == 99_072


def test_the_forget_bias_starts_at_one():
    layer = kgate.LSTM(2)
    layer.build((None, None, 1))
    assert layer.cell.bias.numpy().tolist() == [0, 0, 1, 1, 0, 0, 0, 0]


@pytest.mark.parametrize("name", sorted(set(kgate.CELLS) - {"rnn"}))
def test_chrono_spreads_memories_up_to_the_length_given(name):
    cell = kgate.CELLS[name](200, chrono=100)
    cell.build((None, 1))
    blocks = cell.bias.numpy().reshape(-1, 200)
    keep = np.exp(blocks[cell.keep_block])
    assert 1 <= keep.min() < 10 and 90 < keep.max() <= 99.001
    if name in ("lstm", "peephole", "projected"):
        np.testing.assert_array_equal(blocks[0], -blocks[1])


@pytest.mark.parametrize("path", ["compiled", "keras"])
@pytest.mark.parametrize("kind", ["dropout", "recurrent_dropout"])
def test_dropout_has_one_mask_a_sequence_and_a_new_one_each_call(kind, path):
    layer = kgate.SimpleRNN(40, None, False, return_sequences=True, **{kind: 0.5})
    layer.build((None, None, 40))
    layer.set_weights([np.eye(40) * (kind == "dropout"), np.eye(40) * (kind != "dropout")])
    x, h = tf.ones((2, 4, 40)), tf.ones((2, 40))
    with kgate.scan_path(path):
        first, second = (layer(x, [h], training=True).numpy() != 0 for _ in range(2))
        assert np.all(layer(x, [h]) == 1)
    assert np.all(first == first[:, :1]) and 0.2 < first.mean() < 0.8
    assert np.any(first[0] != first[1]) and np.any(first != second)


@pytest.mark.parametrize("reset_after", [True, False])
def test_recurrent_dropout_leaves_the_carried_state_of_a_gru_alone(reset_after):
    keep = keras.initializers.Constant(30)
    layer = kgate.GRU(8, recurrent_dropout=0.5, bias_initializer=keep, reset_after=reset_after)
    h = normal(2, 8)
    assert_close([layer(normal(2, 9, 3), [tf.constant(h)], training=True)], [h])


@pytest.mark.parametrize(
    "arguments",
    [{"units": 0}, {"units": 2.5}, {"dropout": 1}, {"recurrent_dropout": -0.1}, {"rank": 0}],
    ids=str,
)
def test_a_bad_argument_is_named_and_never_clamped(arguments):
    with pytest.raises(ValueError, match=f"`{next(iter(arguments))}` must be .* Received"):
        kgate.GRUCell(**{"units": 4, **arguments})


def norm(z, gain):
    return gain * (z - z.mean(-1, keepdims=True)) / np.sqrt(z.var(-1, keepdims=True) + 1e-3)


@pytest.mark.parametrize(("name", "options", "equations"), EQUATIONS)
def test_layer_norm_acts_on_the_products_before_the_bias(name, options, equations):
    cell = randomise(keras.layers.RNN(kgate.CELLS[name](UNITS, layer_norm=True, **options)), 7).cell
    w = {weight.name: weight.numpy().astype(float) for weight in cell.weights}
    x, states = normal(3, 7), [normal(3, n, seed=n) for n in np.ravel(cell.state_size)]
    xw, h, u, gain = x @ w["kernel"], states[0], w["recurrent_kernel"], w["norm_gain"]
    if name == "gru":
        (b, b_h), n = w["bias"] if cell.reset_after else (w["bias"], 0 * gain), 2 * UNITS
        z, r = np.split(sigmoid(norm((xw + h @ u)[:, :n], gain[:n]) + (b + b_h)[:n]), 2, axis=1)
        h_n = r * (h @ u + b_h)[:, n:] if cell.reset_after else (r * h) @ u[:, n:]
        expected = [z * h + (1 - z) * np.tanh(norm(xw[:, n:] + h_n, gain[n:]) + b[n:])]
    else:  # The usual equations, with the norm passed off as their input.
        plain = {**w, "W": np.eye(len(gain)), "U": 0 * u}
        expected = equations(plain, norm(xw + h @ u, gain), *states)
    assert_close(cell(x, list(map(tf.constant, states)))[1], expected)


def test_layer_norm_is_saved_and_is_off_in_an_older_config(tmp_path):
    model = keras.Sequential([keras.Input((4, 3)), kgate.GRU(UNITS, layer_norm=True)])
    randomise(model.layers[0], 3)
    model.save(tmp_path / "model.keras")
    loaded, x = keras.saving.load_model(tmp_path / "model.keras"), normal(2, 4, 3)
    assert loaded.layers[0].layer_norm and np.array_equal(loaded(x), model(x))
    config = model.layers[0].get_config()
    del config["layer_norm"]
    assert len(randomise(kgate.GRU.from_config(config), 3).weights) == 3
    with pytest.raises(ValueError, match="at least 2"):
        kgate.GRU(1, layer_norm=True)
