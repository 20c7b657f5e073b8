"""A strided front gives the same alone, padded, in chunks and exported."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import layers

import export
import kgate
from export.c import HostStream
from kgate.streaming import ChunkMode, NotStreamable, StreamedModel
from tests.export.models import noise, randomised


def fronted(per_step):
    x = keras.Input((None, 3))
    h = layers.BatchNormalization()(kgate.CausalConv1D(4, 5, 2, activation="tanh")(x))
    h = kgate.CausalConv1D(4, 2)(kgate.CausalConv1D(5, 3, 3, activation="tanh")(h))
    y = layers.Dense(2)(kgate.GRU(6, return_sequences=per_step)(h))
    return randomised(keras.Model(x, kgate.Hold(6)([y, x]) if per_step else y))


MODELS = {per_step: fronted(per_step) for per_step in (False, True)}


@pytest.mark.parametrize("per_step", MODELS)
def test_padding_changes_nothing_wherever_it_stands(per_step, tmp_path):
    MODELS[per_step].save(tmp_path / "model.keras")
    model, xs = keras.saving.load_model(tmp_path / "model.keras"), noise(3, 20, 3)
    time = np.arange(20)
    mask = np.stack([time < 13, time > 6, time % 3 > 0])
    inputs = [keras.Input((None, 3)), keras.Input((None,), dtype="bool")]
    masked = keras.Model(inputs, model(inputs[0], mask=inputs[1]))
    ys = masked.predict([np.where(mask[..., None], xs, 99), mask], verbose=0)
    for x, real, y in zip(xs, mask, ys, strict=True):
        alone = model(x[None, real])[0]
        np.testing.assert_allclose(y[real] if per_step else y, alone, atol=1e-5)


@pytest.fixture(scope="module", params=[(False, False), (False, True), (True, False)])
def in_chunks(request):
    per_step, every_step = request.param
    streamed = StreamedModel(MODELS[per_step], tf.zeros([1, 1, 3]))

    @tf.function(autograph=False)
    def chunk(xs, lengths, states):
        mode = ChunkMode(tf.sequence_mask(lengths, 8), every_step=every_step)
        return streamed.chunk(xs, states, mode)

    return chunk, [tf.zeros([2, size]) for size in streamed.chunk_state_sizes]


XS = noise(2, 40, 3)
SO_FAR = np.asarray(MODELS[True](XS))


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(1, 8), st.integers(1, 8)), min_size=1, max_size=4))
def test_chunks_of_any_lengths_give_the_answers_so_far(in_chunks, cuts):
    (chunk, states), done = in_chunks, np.zeros(2, int)
    for lengths in cuts:
        xs = np.stack([row[start : start + 8] for row, start in zip(XS, done, strict=True)])
        ys, states = chunk(xs, tf.constant(lengths), states)
        for y, expected, start, length in zip(ys, SO_FAR, done, lengths, strict=True):
            got = y[:length] if y.ndim > 1 else y[None]
            np.testing.assert_allclose(got, expected[: start + length][-len(got) :], atol=1e-5)
        done += lengths


def test_a_held_answer_exports_for_every_step(tmp_path, require):
    require("gcc")
    export.convert(MODELS[True], noise(12, 30, 3, seed=1), tmp_path)
    for runner in (export.Stream(tmp_path / "micro.tflite"), HostStream(tmp_path / "c")):
        np.testing.assert_allclose(runner.run(XS[0]), SO_FAR[0], atol=0.03)


@pytest.mark.parametrize("layer", [layers.Conv1D(2, 3), layers.MaxPooling1D(1, 2)])
def test_a_layer_that_cannot_take_chunks_is_named(layer):
    model = keras.Sequential([keras.Input((None, 3)), layer])
    with pytest.raises(NotStreamable, match=f"{layer.name}.*chunks"):
        _ = StreamedModel(model, tf.zeros([1, 1, 3])).chunk_state_sizes
