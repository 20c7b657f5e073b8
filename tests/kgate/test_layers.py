"""Masks, states and saving."""

import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

import kgate
from tests.kgate.support import OddCell, assert_close, normal, randomise, results

Pool = keras.layers.GlobalAveragePooling1D
ALL = {"return_sequences": True}
MODELS = {
    "stacked": lambda: [kgate.LSTM(4, **ALL), kgate.TemporalDropout(0.1), kgate.GRU(3)],
    "pooled": lambda: [kgate.GRU(4, **ALL), Pool()],
    "backwards": lambda: [kgate.GRU(4, go_backwards=True, **ALL), Pool()],
    "bidirectional": lambda: [kgate.Bidirectional(kgate.LSTM(4, **ALL)), kgate.SimpleRNN(3)],
    "bidirectional pooled": lambda: [kgate.Bidirectional(kgate.GRU(4, **ALL), "sum"), Pool()],
    "bidirectional last": lambda: [kgate.Bidirectional(kgate.RNN(OddCell(4)))],
    "bidirectional built-in": lambda: [kgate.Bidirectional(keras.layers.GRU(4, **ALL)), Pool()],
}


@pytest.mark.filterwarnings("error:.*mask attached")
@pytest.mark.parametrize("path", ["compiled", "keras"])
@pytest.mark.parametrize("name", MODELS)
def test_padding_changes_nothing(name, path):
    model = keras.Sequential([keras.Input((None, 3)), keras.layers.Masking(9.0), *MODELS[name]()])
    randomise(model, 3)
    x = normal(2, 5, 3)
    with kgate.scan_path(path):
        for padding in ((0, 4), (3, 0)):
            padded = np.pad(x, ((0, 0), padding, (0, 0)), constant_values=9)
            np.testing.assert_allclose(model(padded), model(x), rtol=0, atol=1e-6)


@pytest.mark.filterwarnings("ignore:.*mask attached")
@pytest.mark.parametrize("merge_mode", ["concat", None])
def test_bidirectional_matches_the_built_in_layer(merge_mode):
    theirs, ours = (
        randomise(home.Bidirectional(home.LSTM(3, return_state=True, **ALL), merge_mode), 2)
        for home in (keras.layers, kgate)
    )
    arguments = normal(3, 6, 2), normal(3, 6) > -0.5, [normal(3, 3, seed=i) for i in range(4)]
    assert_close(results(ours, *arguments), results(theirs, *arguments))


def test_a_stateful_layer_goes_on_where_it_stopped():
    layer = kgate.LSTM(4, stateful=True, **ALL)
    x = normal(2, 6, 3)
    pieces = np.concatenate([layer(x[:, :2]), layer(x[:, 2:])], axis=1)
    layer.reset_state()
    assert_close([pieces], [layer(x)])


@pytest.mark.parametrize("name", ["LSTM", "GRU", "SimpleRNN"])
def test_a_layer_has_the_attributes_of_the_built_in_one(name):
    options = {"activation": "relu", "use_bias": False, "dropout": 0.1, "recurrent_dropout": 0.2}
    for size, weight in enumerate(("kernel", "recurrent", "bias"), start=1):
        options[f"{weight}_initializer"] = keras.initializers.Constant(size)
        options[f"{weight}_regularizer"] = keras.regularizers.L2(size)
        options[f"{weight}_constraint"] = keras.constraints.MaxNorm(size)
    theirs, ours = (getattr(home, name)(3, name="a", **options) for home in (keras.layers, kgate))
    public = {attribute for attribute in dir(theirs) if attribute[0] != "_"}
    assert not public - set(dir(ours))
    for attribute in public & set(theirs.get_config()) | set(options):
        assert getattr(ours, attribute) == getattr(theirs, attribute), attribute


def test_temporal_dropout_drops_whole_steps_only_in_training():
    layer, x = kgate.TemporalDropout(0.25, seed=0), np.ones((8, 50, 3), np.float32)
    y = layer(x, training=True).numpy()
    assert np.all(y == y[..., :1]) and np.unique(y) == pytest.approx([0, 4 / 3])
    assert 0.15 < np.mean(y == 0) < 0.35
    assert np.all(layer(x) == 1)


def test_dropout_leaves_no_seed_in_an_inference_graph():
    layer = randomise(kgate.GRU(4, dropout=0.2, recurrent_dropout=0.2), 3)
    graph = tf.function(layer).get_concrete_function(tf.TensorSpec((1, None, 3))).graph
    assert len(graph.variables) == len(layer.weights)
    assert not [op for op in graph.get_operations() if "Random" in op.type]


def test_a_saved_model_loads_in_a_fresh_process(tmp_path):
    options = {"dropout": 0.1, "recurrent_dropout": 0.1, "kernel_regularizer": "l2"}
    layers = [
        keras.layers.Masking(),
        kgate.Bidirectional(kgate.LSTM(4, chrono=20, **ALL)),
        kgate.GRU(4, reset_after=False, rank=2, go_backwards=True, **ALL, **options),
        kgate.TemporalDropout(0.1),
        *(kgate.RNN(cell(6, **options), **ALL) for cell in kgate.CELLS.values()),
        kgate.Bidirectional(kgate.RNN(kgate.ProjectedLSTMCell(5, projection=3), **ALL)),
        kgate.SimpleRNN(3),
    ]
    model = randomise(keras.Sequential([keras.Input((None, 3)), *layers]), 3)
    x = normal(2, 5, 3) * (np.arange(5) < 4)[:, None]
    model.save(tmp_path / "model.keras")
    np.save(tmp_path / "x.npy", x)
    script = (
        "import sys, keras, numpy, kgate; at = sys.argv[1]; "
        "model = keras.saving.load_model(at + '/model.keras'); "
        "numpy.save(at + '/y.npy', model.predict(numpy.load(at + '/x.npy'), verbose=0))"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True, capture_output=True)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), model.predict(x, verbose=0))
