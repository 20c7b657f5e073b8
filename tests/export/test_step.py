"""Whatever mixes time steps must be refused by name, never streamed wrongly."""

import keras
import pytest
from keras import layers, ops

from export.step import NotStreamable, one_step
from tests.export.models import noise


def given_state(x):
    return layers.GRU(6, name="culprit")(x, initial_state=x[:, -1])


def end_to_every_step(x):
    return layers.Add(name="culprit")([x, ops.expand_dims(layers.GRU(6)(x), 1)])


def decoder(x):
    return layers.GRU(2, name="culprit")(layers.RepeatVector(3)(layers.GRU(4)(x)))


def by(function):
    return layers.Lambda(function, name="culprit")


MIXERS = {
    "mean": layers.GlobalAveragePooling1D(name="culprit"),
    "maximum": layers.GlobalMaxPooling1D(name="culprit"),
    "pooling": layers.AveragePooling1D(2, name="culprit"),
    "causal convolution": layers.Conv1D(2, 3, padding="causal", name="culprit"),
    "flatten": layers.Flatten(name="culprit"),
    "backwards": layers.GRU(2, go_backwards=True, name="culprit"),
    "bidirectional": layers.Bidirectional(layers.GRU(2), name="culprit"),
    "softmax over time": layers.Softmax(axis=1, name="culprit"),
    "attention": lambda x: layers.Attention(name="culprit")([x, x]),
    "running sum": by(lambda x: ops.cumsum(x, axis=1)),
    "first step": by(lambda x: x[:, 0]),
    "crop": by(lambda x: x[:, :500]),
    "reverse": by(lambda x: x[:, ::-1]),
    "given state": given_state,
    "end to every step": end_to_every_step,
    "decoder": decoder,
}


@pytest.mark.parametrize("name", MIXERS)
def test_layer_that_mixes_steps_is_named(name):
    x = keras.Input((None, 6))
    with pytest.raises(NotStreamable, match="'culprit'"):
        one_step(keras.Model(x, MIXERS[name](x)), noise(8, 6))


def test_layers_within_a_step_pass():
    x = keras.Input((None, 6))
    h = layers.Conv1D(4, 1)(layers.LayerNormalization()(x))
    h, state = layers.GRU(4, return_sequences=True, return_state=True)(ops.exp(h))
    step = one_step(keras.Model(x, layers.Flatten()(state + h[:, -1])), noise(8, 6))
    assert not step.each_step
    assert [spec.shape for spec in step.specs] == [[1, 6], [1, 4]]
