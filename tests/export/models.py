"""Small models and data that several test files share."""

import keras
import numpy as np
from keras import layers, ops

import export
from export.audio import LogMel

AWKWARD = ('say "hi"', "back\\slash\\", "*/ /* ??/", "naïve 数 😀", "line\nbreak\\u0022")


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def sequential(*parts, features=6, **input_options):
    """The layers after an input of features, or of ids if `features` is None."""
    shape, dtype = ((None,), "int32") if features is None else ((None, features), "float32")
    return randomised(
        keras.Sequential([keras.Input(**input_options or {"shape": shape, "dtype": dtype}), *parts])
    )


def randomised(model):
    """Seeded weights with no zero bias, which would hide a dropped or misplaced one."""
    random = np.random.default_rng(1)
    # Scalars keep their start. FastGRNN's, drawn at random, make its state run away.
    for weight in (weight for weight in model.trainable_weights if weight.ndim):
        size = 1 / np.sqrt(weight.shape[0]) if weight.ndim == 2 and weight.shape[0] > 2 else 0.3
        weight.assign(random.normal(0, size, weight.shape))
    return model


def normalization(data, **options):
    flat = np.reshape(data, (-1, np.shape(data)[-1])).astype(np.float64)
    return layers.Normalization(mean=flat.mean(axis=0), variance=flat.var(axis=0), **options)


def exported_listener(folder, window_ms):
    """An audio model of five steps, a recording of three such windows, and its export."""
    mel = LogMel(8000, bands=8, window_ms=window_ms)
    data = mel.features(noise(100 * mel.hop) / 10).reshape(20, 5, 8)
    model = sequential(normalization(data), layers.GRU(4, return_sequences=True), shape=(5, 8))
    result = export.convert(model, data, folder, ["mobile"], metadata=export.Metadata(audio=mel))
    return model, noise(15 * mel.hop, seed=1) / 10, result


class TraceCell(layers.Layer):
    """A cell that kgate has never seen: three states of two sizes, one of which starts at 0.5."""

    def __init__(self, units, **kwargs):
        super().__init__(**kwargs)
        self.units, self.state_size, self.output_size = units, [units, 3, units], units

    def build(self, shape):
        self.kernel = self.add_weight((shape[-1] + self.units + 3, 2 * self.units + 3))
        self.decay = self.add_weight((self.units,))

    def get_initial_state(self, batch_size=None):
        zeros = ops.zeros((batch_size, self.units))
        return [zeros, ops.zeros((batch_size, 3)) + 0.5, zeros]

    def call(self, x, states):
        h, trace, previous = states
        mixed = ops.concatenate([x, previous, trace], axis=-1) @ self.kernel
        gate = ops.hard_sigmoid(mixed[:, : self.units])
        new = gate * ops.tanh(mixed[:, self.units : -3]) + 0.5 * ops.sigmoid(self.decay) * h
        return new - 0.25 * h, [new, 0.8 * trace + 0.2 * ops.relu(mixed[:, -3:]), h]
