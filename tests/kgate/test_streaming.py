"""Steps and chunks equal Keras. What cannot stream is refused by name."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops

import kgate
from kgate.streaming import ChunkMode, NotStreamable, StreamedModel
from tests.export.models import TraceCell, noise, randomised


def streamed(x, y):
    return StreamedModel(keras.Model(x, y), tf.zeros([1, 1, 6]))


def given_state(x):
    return layers.GRU(6, name="culprit")(x, initial_state=x[:, -1])


def end_to_every_step(x):
    return layers.Add(name="culprit")([x, ops.expand_dims(layers.GRU(6)(x), 1)])


def decoder(x):
    return layers.GRU(2)(layers.RepeatVector(3, name="culprit")(layers.GRU(4)(x)))


def by(function):
    return layers.Lambda(function, name="culprit")


MIXERS = {
    "padding that moves": layers.Conv1D(2, 3, 2, "same", name="culprit"),
    "more steps than samples": layers.UpSampling1D(2, name="culprit"),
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
def test_layer_that_needs_a_fixed_length_is_named(name):
    x = keras.Input((None, 6))
    with pytest.raises(NotStreamable, match=r"'culprit'.*keras\.Input\(\(n"):
        streamed(x, MIXERS[name](x))


def test_layers_within_a_step_pass():
    x = keras.Input((None, 6))
    h = layers.Conv1D(4, 1)(layers.LayerNormalization()(x))
    h, state = layers.GRU(4, return_sequences=True, return_state=True)(ops.exp(h))
    model = streamed(x, layers.Flatten()(state + h[:, -1]))
    assert not model.returns_sequences
    assert model.state_sizes == [4]


def test_steps_and_padded_chunks_equal_keras_and_leave_the_same_states():
    x, shared = keras.Input((None, 6)), kgate.LSTM(6, return_sequences=True, name="shared")
    inner = keras.Sequential([layers.Masking(), layers.RNN(TraceCell(4), True, name="trace")])
    h = layers.TimeDistributed(layers.Dense(2))(inner(shared(shared(x) + x)))
    whole, xs = randomised(keras.Model(x, h)), noise(2, 7, 6)
    expected, model = np.asarray(whole(xs)), streamed(x, h)
    assert model.state_layers == ["shared"] * 4 + ["trace"] * 3
    stepped = chunked = [tf.zeros([2, size]) for size in model.state_sizes]

    for t in range(7):
        y, stepped = model.step(xs[:, t : t + 1], stepped)
        np.testing.assert_allclose(y[:, 0], expected[:, t], atol=1e-5)

    @tf.function(autograph=False)
    def chunk(padded, states, lengths):
        return model.chunk(padded, states, ChunkMode(tf.sequence_mask(lengths, 5)))

    _, chunked = chunk(xs[:, :5], chunked, tf.constant([5, 2]))
    rest = np.stack([np.roll(xs[0], -5, axis=0)[:5], xs[1, 2:]])
    ys, chunked = chunk(rest, chunked, tf.constant([2, 5]))
    np.testing.assert_allclose(ys[0, :2], expected[0, 5:], atol=1e-5)
    np.testing.assert_allclose(ys[1], expected[1, 2:], atol=1e-5)
    np.testing.assert_allclose(np.hstack(chunked), np.hstack(stepped), atol=1e-5)
    assert not shared.return_state
