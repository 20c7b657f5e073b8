"""Random weights, comparisons and users' cells for the tests of the layers."""

import keras
import numpy as np
import tensorflow as tf
from keras import ops


def randomise(layer, features, seed=0):
    """Builds a layer and gives each weight, biases too, a value of its own."""
    if not layer.built:
        layer.build((None, None, features))
    rng = np.random.default_rng(seed)
    for weight in layer.weights:
        rows = weight.shape[0] if "kernel" in weight.name or "basis" in weight.name else 4
        weight.assign(rng.normal(0, rows**-0.5, weight.shape))
    return layer


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def results(layer, x, mask=None, states=None, training=False):
    """The outputs, then their gradients for the input, the initial states and every weight."""
    x, states = tf.constant(x), states and keras.tree.map_structure(tf.constant, states)
    sources = [x, *tf.nest.flatten(states or [])]
    mask = None if mask is None else tf.constant(mask)
    with tf.GradientTape() as tape:
        tape.watch(sources)
        outputs = tf.nest.flatten(layer(x, initial_state=states, mask=mask, training=training))
        loss = sum(tf.reduce_sum(y * normal(*y.shape, seed=i)) for i, y in enumerate(outputs))
    sources += [weight.value for weight in layer.trainable_weights]
    for gradient in tape.gradient(loss, sources, unconnected_gradients="zero"):
        # A scalar's gradient is a sum that may cancel to nearly 0, so it has no scale of its own.
        if gradient.shape.rank == 0:
            gradient = tf.concat([tf.reshape(outputs.pop(), [-1]), [gradient]], axis=0)
        outputs.append(gradient)
    return outputs


def assert_close(actual, expected, tolerance=1e-5):
    """Each array is within `tolerance` of the largest value of its counterpart."""
    for index, (a, b) in enumerate(zip(actual, expected, strict=True)):
        assert a.shape == b.shape
        limit = tolerance * np.abs(b).max()
        np.testing.assert_allclose(a, b, rtol=0, atol=limit, equal_nan=False, err_msg=str(index))


class OddCell(keras.layers.Layer):
    """Written with no help from kgate, in ways that its own cells are not."""

    def __init__(self, units, **kwargs):
        super().__init__(**kwargs)
        self.units = units
        self.state_size = [units, 3, units]
        self.output_size = units + 3
        self.gates = keras.layers.Dense(2 * units + 1)

    def build(self, shape):
        self.gates.build((None, shape[-1] + self.units + 3))
        self.side_kernel = self.add_weight(shape=(3, self.units), name="side_kernel")
        self.leak = self.add_weight(shape=(), name="leak")

    def call(self, x, states):
        h, side, older = states
        a = self.gates(ops.concatenate([x, h, side], axis=-1))
        z = ops.hard_sigmoid(a[:, : self.units]) * ops.sigmoid(a[:, -1:])
        n = ops.clip(ops.leaky_relu(a[:, self.units : -1]), -0.5, 0.9) - ops.flip(older, 1) / 4
        new = z * h + ops.exp(-ops.square(self.leak)) * (1 - z) * n
        side = ops.tanh(ops.matmul(ops.square(new), ops.transpose(self.side_kernel)))
        return ops.concatenate([side, -ops.relu(new)], axis=-1), [new, side, h]

    def get_config(self):
        return {**super().get_config(), "units": self.units}
