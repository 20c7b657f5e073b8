"""Models as people write them: raw channels, masks, attention, and little calibration data."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import export
from export import c
from export.step import one_step
from tests.export.models import noise, normalization, randomised
from tests.export.timing.stacks import assert_streams_as_keras

POOLINGS = {
    "running mean": lambda x: layers.AveragePooling1D(3)(x)[:, -1],
    "sliding maximum": lambda x: layers.MaxPooling1D(3, 2, "same")(-x)[:, -1],
    "sliding mean": lambda x: layers.AveragePooling1D(3, 1, "same")(x)[:, -1],
    "global mean": lambda x: layers.GlobalAveragePooling1D()(x),
    "global minimum": lambda x: ops.min(x, axis=1),
}


def padded_ids():
    ids = np.random.default_rng(0).integers(1, 20, (40, 10))
    ids[::2, 6:] = 0
    return ids


def text_model(*parts):
    front = keras.Input((10,)), layers.Embedding(20, 4, mask_zero=True)
    return randomised(keras.Sequential([*front, *parts, layers.Dense(2)]))


@pytest.mark.parametrize("length", [None, 12])
def test_pooling_keeps_each_channels_resolution(length, tmp_path, require):
    require("gcc")
    data = noise(60, 12, 3) * np.float32([50, 0.01, 1]) + np.float32([1e5, 0, 5])
    x = keras.Input((length, 3))
    chosen = [pool for name, pool in POOLINGS.items() if length or name != "sliding maximum"]
    h = ops.concatenate([pool(x) for pool in chosen], -1)
    model = keras.Model(x, normalization(keras.Model(x, h)(data))(h))
    export.convert(model, data[10:], tmp_path, ["c"])
    got = [ys[-1] for ys in c.HostStream(tmp_path / "c").run_each(data[:10])]
    np.testing.assert_allclose(got, model(data[:10]), atol=0.03)


@pytest.mark.parametrize("kind", ["autoencoder", "depthwise"])
def test_channels_of_very_different_sizes_stay_apart(kind, tmp_path, require):
    require("gcc")
    size, level = np.float32([50, 0.002, 1]), np.float32([1e5, 0, 5])
    data, x = noise(60, 6, 3) * size + level, keras.Input((6, 3))
    if kind == "autoencoder":
        h = layers.RepeatVector(6)(layers.GRU(5)(normalization(data)(x)))
        h = layers.Dense(3)(layers.GRU(5, return_sequences=True)(h))
        model = randomised(keras.Model(x, normalization(data, invert=True)(h)))
    else:
        h = layers.DepthwiseConv1D(6, depth_multiplier=2)(x)
        model = keras.Model(x, ops.tanh(normalization(randomised(keras.Model(x, h))(data))(h)))
    export.convert(model, data[10:], tmp_path, ["c"])
    got = [ys[-1] for ys in c.HostStream(tmp_path / "c").run_each(data[:10])]
    wanted = np.reshape(model(data[:10]), (10, -1))
    assert (np.abs(got - wanted) < 0.1 * wanted.std(axis=0)).all()


def test_a_table_of_positions_does_not_limit_the_token_ids(tmp_path):
    class TokensAndPositions(layers.Layer):
        def __init__(self):
            super().__init__()
            self.tokens, self.positions = layers.Embedding(20, 4), layers.Embedding(10, 4)

        def call(self, ids):
            return self.tokens(ids) + self.positions(ops.arange(ops.shape(ids)[-1]))

    ids = padded_ids()
    model = keras.Sequential([keras.Input((10,)), TokensAndPositions(), layers.GRU(3)])
    export.convert(model, ids, tmp_path, ["micro"])
    stream = export.Stream(tmp_path / "micro.tflite")
    assert stream.metadata.token_count == 20
    np.testing.assert_allclose(stream.run(ids[1])[-1], model(ids[1:2])[0], atol=2e-3)


def test_reductions_along_time_are_running_values(tmp_path):
    x = keras.Input((None, 3))
    h = layers.Dense(4, "tanh")(x)
    y = ops.concatenate([reduced(h, axis=1) for reduced in (ops.mean, ops.max, ops.min)], -1)
    assert_streams_as_keras(randomised(keras.Model(x, y)), list(noise(40, 7, 3)), tmp_path)

    x, xs = keras.Input((50, 3)), noise(50, 3)
    model = keras.Model(x, ops.sum(x, axis=-2))
    assert [spec.shape[1] for spec in one_step(model, xs, 50).specs[1:]] == [3]
    export.convert(model, noise(40, 50, 3, seed=1), tmp_path, ["float"])
    got = export.Stream(tmp_path / "float.tflite").run(xs)[-1]
    np.testing.assert_allclose(got, xs.sum(axis=0), atol=1e-4)


def test_an_attention_mask_takes_no_bits_from_the_scores(tmp_path):
    x = keras.Input((5, 4))
    a = layers.MultiHeadAttention(1, 4)(x, x, use_causal_mask=True)
    b = layers.Attention()([x, x], use_causal_mask=True)
    model = randomised(keras.Model(x, a + b))
    assert_streams_as_keras(model, list(noise(40, 5, 4)), tmp_path, share=0.03)


@pytest.mark.filterwarnings("ignore:.*does not support masking")
def test_a_mask_that_no_layer_reads_marks_no_padding(tmp_path):
    model, ids = text_model(layers.Conv1D(3, 3), layers.Flatten()), padded_ids()
    assert not export.convert(model, ids, tmp_path, ["float"]).notes
    got = export.Stream(tmp_path / "float.tflite").run(ids[:2].ravel())[9::10]
    np.testing.assert_allclose(got, model(ids[:2]), atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*does not support masking")
def test_padding_that_only_some_layers_mask_does_not_stream(tmp_path):
    masked = layers.GRU(3, return_sequences=True)
    model = text_model(masked, layers.Conv1D(3, 2), layers.GlobalAveragePooling1D())
    with pytest.raises(export.ExportError, match="masks padding in some layers and counts it"):
        export.convert(model, padded_ids(), tmp_path)


def test_one_window_is_enough_to_calibrate_on(tmp_path):
    parts = layers.Conv1D(8, 3, activation="relu"), layers.GlobalMaxPooling1D(), layers.Dense(3)
    model = randomised(keras.Sequential([keras.Input((32, 3)), *parts]))
    assert export.convert(model, noise(1, 32, 3), tmp_path, ["micro"]).targets["micro"].verified


def test_a_stateful_model_is_told_that_it_has_no_windows(tmp_path):
    def stateful(head):
        memory = layers.GRU(3, stateful=True, return_sequences=True)
        return keras.Sequential([keras.Input(batch_shape=(1, 5, 2)), memory, head])

    model = stateful(layers.GlobalMaxPooling1D(name="peak"))
    (note,) = export.convert(model, noise(8, 5, 2), tmp_path, ["float"]).notes
    assert "'peak' runs on over the whole stream" in note
    with pytest.raises(export.ExportError, match="with stateful=False it can stream"):
        export.convert(stateful(layers.Flatten()), noise(8, 5, 2), tmp_path)


def test_half_precision_is_named_as_the_cause(tmp_path):
    model = keras.Sequential([keras.Input((None, 2)), layers.GRU(3, dtype="mixed_float16")])
    with pytest.raises(export.ExportError, match="in half precision"):
        export.convert(model, noise(8, 5, 2), tmp_path, ["float"])
