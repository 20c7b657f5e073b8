"""A cell with values of several axes trains right, on the compiled scan or else on Keras's loop."""

import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops

import kgate
from tests.kgate.support import assert_close, normal


class GridCell(layers.Layer):
    """Its state is a grid of 2 x 3, which `mix(grid, weights [3, 3])` works on."""

    def __init__(self, mix):
        super().__init__()
        self.mix, self.state_size = mix, 6

    def build(self, shape):
        self.kernel, self.inner = self.add_weight((shape[-1], 6)), self.add_weight((3, 3))

    def call(self, x, states):
        grid = tf.reshape(x @ self.kernel + states[0], [-1, 2, 3])
        h = ops.tanh(tf.reshape(self.mix(grid, self.inner), [-1, 6]))
        return h, [h]


MIXES = {
    "by column": lambda grid, w: grid * w[0] + w[1],
    "by row": lambda grid, w: grid * w[:2, :1],
    "broadcast": lambda grid, w: grid * grid[:, :, :1] + w[0],
    "product": lambda grid, w: tf.matmul(grid, w),
    "transposed": lambda grid, w: tf.transpose(grid * w[0], [0, 2, 1]),
    "joined": lambda grid, w: tf.concat([grid[:, :, 1:], grid[:, :, :1] * w[0, 0]], -1),
    "softmax": lambda grid, w: tf.nn.softmax(grid * w[0]),
    "summed": lambda grid, w: grid + tf.reduce_sum(grid * w[0], 1, keepdims=True),
}


@pytest.mark.parametrize("name", MIXES)
def test_values_and_gradients_are_those_of_keras(name):
    layer, xs = kgate.RNN(GridCell(MIXES[name]), return_sequences=True), normal(4, 5, 2)
    layer.build(xs.shape)

    def results():
        with tf.GradientTape() as tape:
            ys = layer(xs)
            loss = tf.reduce_sum(ys * np.arange(6, dtype=np.float32))
        return [ys, *tape.gradient(loss, layer.trainable_weights)]

    with kgate.scan_path("keras"):
        expected = results()
    assert_close(results(), expected)
