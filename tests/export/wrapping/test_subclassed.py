"""Subclassed models, and layers of the user's own that call other layers."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops

import export
from export.c import HostStream
from export.verification.reference import Reference
from export.wrapping.inlining import hides_layers
from export.wrapping.wrapper import wrap
from tests.export.models import noise, randomised

DATA = noise(16, 12, 3)


class Residual(layers.Layer):
    def __init__(self):
        super().__init__()
        self.gru, self.drop = layers.GRU(3, return_sequences=True), layers.Dropout(0.5)
        self.gain = self.add_weight((3,))

    def call(self, x, training=True, mask=None):
        return x + ops.tanh(self.drop(self.gru(x, mask=mask), training=training)) * self.gain


class Chain(keras.Model):
    """Calls `function(x, *parts)`."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, list(parts)

    def call(self, x):
        return self.function(x, *self.parts)


def in_turn(x, *parts):
    for part in parts:
        x = part(x)
    return x


def built(model, data=DATA):
    model(keras.tree.map_structure(lambda xs: xs[:2], data))
    return randomised(model)


def test_a_subclassed_model_of_residual_blocks_reaches_every_target(tmp_path):
    shared = Residual()
    head = keras.Sequential([Residual(), layers.GRU(4), layers.Dense(2)])
    model = built(Chain(lambda x, *parts: in_turn(x, *parts), shared, shared, head))
    expected, weights = np.array(model(DATA, training=False)), model.get_weights()
    result = export.convert(model, DATA, tmp_path)
    assert all(target.verified for target in result.targets.values())
    error = np.abs(HostStream(tmp_path / "c").run(DATA[0])[-1] - expected[0])
    assert (error < 0.1 * expected.std(axis=0)).all()
    assert not export.Stream(tmp_path / "float.tflite").metadata.window
    assert all(map(np.array_equal, weights, model.get_weights()))


def assert_opens(model, data=DATA, expected=None):
    wrapped = wrap(model, data)
    got = Reference(wrapped.model).answers(list(wrapped.calibration))
    expected = model(data, training=False) if expected is None else expected
    np.testing.assert_allclose(got, expected, atol=1e-5)
    assert not hides_layers(wrapped.model)
    return wrapped


def test_own_layers_open_inside_a_functional_model_with_a_mask():
    ids = np.random.default_rng(0).integers(1, 5, (4, 6))
    parts = [keras.Input((None,)), layers.Embedding(5, 3, mask_zero=True), Residual()]
    assert Reference(assert_opens(keras.Sequential(parts), ids).model).layout.token_count == 5


def test_a_model_that_takes_one_length_gets_that_window():
    model = built(Chain(in_turn, Residual(), layers.Flatten(), layers.Dense(2)))
    assert Reference(assert_opens(model).model).window == 12


def test_a_model_that_streams_only_in_windows_gets_one_if_it_must_stream():
    model = built(Chain(in_turn, layers.Bidirectional(layers.GRU(2))))
    assert not Reference(wrap(model, DATA).model).window
    assert not Reference(wrap(model, [DATA[0], DATA[1, :5]], must_stream=True).model).window
    wrapped = wrap(model, DATA, must_stream=True)
    assert Reference(wrapped.model).window == 12
    assert "windows of 12 steps" in wrapped.notes[0]


def test_several_inputs_and_outputs_of_a_subclassed_model():
    def call(inputs, gru, dense):
        h = gru(inputs["series"])
        return {"z": h, "a": dense(ops.concatenate([h, inputs["site"]], axis=-1))}

    data = {"series": DATA, "site": noise(16, 12), "unused": noise(16, 1)}
    model = built(Chain(call, layers.GRU(2), layers.Dense(1)), data)
    wrapped = assert_opens(model, data, np.hstack([model(data)["a"], model(data)["z"]]))
    assert [part.each_step for part in wrapped.input_parts] == [True, False, False]
    assert [part.name for part in wrapped.output_parts] == ["a", "z"]
    assert wrapped.model.input_shape == (None, None, 16)


def test_a_call_that_acts_otherwise_on_symbols_is_left_whole(tmp_path):
    def call(x, gru):
        return gru(x) * (1.0 if isinstance(x, keras.KerasTensor) else 2.0)

    model = built(Chain(call, layers.GRU(2)))
    with pytest.raises(export.ExportError, match=r"hides an RNN.*work: float, mobile"):
        export.convert(model, DATA, tmp_path)


def test_no_output_of_a_model_that_stays_whole_is_dropped():
    model = built(Chain(lambda x, gru: (tf.abs(gru(x)), x[:, 0]), layers.GRU(2)))
    wrapped = wrap(model, DATA)
    got = Reference(wrapped.model).answers(list(DATA))
    np.testing.assert_allclose(got, np.hstack(model(DATA)), atol=1e-5)
