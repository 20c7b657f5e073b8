"""Cells with functions, reductions and normalisation train in the scan as in Keras's loop."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import ops

import kgate
from kgate.graph.curves import CURVES
from tests.kgate.support import assert_close, normal, randomise, results

# Where an argument within [-1, 1] is outside a function's domain, or too near its edge.
SHIFTS = {"Sqrt": 2, "Rsqrt": 2, "Log": 2, "Acosh": 3}


def every_curve(z):
    total = 0
    for name in CURVES:
        y = getattr(tf.raw_ops, name)
        argument = 0.8 * ops.tanh(z) + SHIFTS.get(name, 0)
        total += ops.cast(
            y(features=argument) if "Soft" in name or "lu" in name else y(x=argument), "float32"
        )
    return ops.tanh(total / 8 - 1) + z / 8


def choices(z):
    a, b = z, ops.flip(z, 1)
    picked = ops.where(ops.logical_or(a > b, a <= -1), ops.maximum(a, b), ops.minimum(a, 2 * b))
    shared = ops.divide_no_nan(a, ops.relu(b) * 9 + ops.cast(b > 0, "float32"))
    return ops.tanh(picked + shared + ops.gelu(a) * ops.stop_gradient(b) + abs(b) ** 1.5 + 2**a)


def reductions(z):
    along = {"axis": -1, "keepdims": True}
    tied = ops.min(ops.stop_gradient(ops.round(z) - z) + z, **along)
    return ops.tanh(ops.log_softmax(z) / (1 + ops.sum(z * z, **along)) + tied / 2)


def assert_trains_as_in_keras(layer):
    randomise(layer, 3)
    x, mask = normal(4, 6, 3), normal(4, 6, seed=1) > -1
    compiled = results(layer, x, mask)
    assert layer.last_path.name == "compiled", layer.last_path
    with kgate.scan_path("keras"):
        assert_close(compiled, results(layer, x, mask), 1e-4)


@pytest.mark.parametrize("activation", [every_curve, choices, reductions])
def test_gradients_are_those_of_keras(activation):
    assert_trains_as_in_keras(kgate.SimpleRNN(4, activation, return_sequences=True))


def test_kerass_own_layer_normalisation_trains_in_a_cell():
    norm = keras.layers.LayerNormalization()
    norm.build((None, 19))
    layer = kgate.SimpleRNN(19, lambda z: ops.tanh(norm(z)))
    layer.cell.norm = norm
    assert_trains_as_in_keras(layer)
    assert len(layer.trainable_weights) == 5


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_a_cell_with_layer_norm(cell):
    assert_trains_as_in_keras(kgate.RNN(kgate.CELLS[cell](7, layer_norm=True)))


def test_silu_is_the_only_custom_gradient_that_fit_compiles():
    @tf.custom_gradient
    def lookalike(z, beta):
        return z * tf.sigmoid(beta * z), lambda g: (g, None)

    layer, x = randomise(kgate.SimpleRNN(4, "silu"), 3), normal(4, 6, 3)
    with kgate.scan_path("keras"):
        expected = results(layer, x)
    assert_close(tf.function(lambda: results(layer, x), autograph=False)(), expected)
    assert layer.last_path.name == "compiled"
    layer.cell.activation = lambda z: lookalike(z, np.float32(1))
    tf.function(lambda: results(layer, x), autograph=False)()
    assert "custom gradient" in layer.last_path.reason
