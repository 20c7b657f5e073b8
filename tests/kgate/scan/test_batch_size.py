"""Cells that look across the batch, or at its size, give what they give in Keras's loop."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import ops

import kgate
from tests.kgate.support import assert_close, normal, randomise, results

UNITS = 4  # Also one of the batch sizes, so that no shape tells the two axes apart.
MATRIX = normal(UNITS, UNITS)


def batch(z):
    return ops.shape(z)[0]


ACROSS = {
    "ops.shape": lambda z: z / ops.cast(batch(z), "float32"),
    "tf.shape": lambda z: z / tf.cast(tf.shape(z)[0], "float32"),
    "static shape": lambda z: z / (z.shape[0] or 7),
    "len": lambda z: z / len(z) if z.shape[0] else z,
    "size": lambda z: z / ops.cast(ops.size(z), "float32"),
    "branch": lambda z: -z if z.shape[0] == 1 else z,
    "mean": lambda z: z - ops.mean(z, axis=0, keepdims=True),
    "first row": lambda z: z + z[:1],
    "last row": lambda z: z * z[-1],
    "slice": lambda z: z + tf.slice(z, [0, 0], [1, -1]),
    "flip": lambda z: ops.flip(z, 0),
    "reversed": lambda z: z[::-1],
    "reversed after an ellipsis": lambda z: z[..., ::-1, :],
    "roll": lambda z: ops.roll(z, 1, 0),
    "flat roll": lambda z: ops.reshape(ops.roll(ops.reshape(z, (-1,)), 1, 0), (-1, UNITS)),
    "regrouped": lambda z: ops.reshape(ops.flip(ops.reshape(z, (-1, 2)), 0), (-1, UNITS)),
    "take": lambda z: z + ops.take(z, [0], axis=0),
    "rotated": lambda z: ops.concatenate([z[1:], z[:1]], axis=0),
    "row number": lambda z: z + ops.cast(ops.arange(batch(z)), "float32")[:, None],
    "rows of a table": lambda z: z + tf.constant(MATRIX)[: batch(z)],
    "row of a table": lambda z: z + tf.constant(MATRIX)[batch(z) - 1],
    "transpose": lambda z: ops.transpose(z) if z.shape[0] == UNITS else z,
    "column as a row": lambda z: z * z[:, 0] if z.shape[0] == UNITS else z,
    "matrix from the left": lambda z: ops.matmul(MATRIX, z) if z.shape[0] == UNITS else z,
    "rounded to half": lambda z: ops.cast(ops.cast(z, "float16"), "float32"),
}
WITHIN = {
    "zeros": lambda z: ops.concatenate([z[:, 1:], ops.zeros((batch(z), 1))], axis=1),
    "ones_like": lambda z: ops.ones_like(z) - z + ops.zeros_like(z),
    "add": lambda z: ops.add(z, ops.flip(z, 1)),
    "dot": lambda z: ops.dot(z, MATRIX),
    "reshape": lambda z: ops.reshape(ops.reshape(z, (batch(z), 1, -1)), (-1, UNITS)),
    "axes": lambda z: ops.squeeze(ops.expand_dims(z, 1), 1) * z[..., :1] * z[:, 2][:, None],
    "stack": lambda z: ops.stack(ops.unstack(z, axis=1)[::-1], axis=-1),
    "moves": lambda z: ops.roll(z, 1, 1) + ops.tile(tf.slice(z, [0, 1], [-1, 2]), (1, 2)),
    "gather": lambda z: tf.gather(z, [3, 0, 0, 1], axis=1),
    "broadcast": lambda z: z + tf.broadcast_to(MATRIX[0], tf.shape(z)),
    "tile": lambda z: z + tf.tile(tf.tanh(MATRIX[:1]), [batch(z), 1]),
    "width": lambda z: z / tf.cast(tf.shape(z)[1], "float32"),
}


def compare(change):
    """Gives the loop that ran, for each batch size, known and unknown."""
    cell = kgate.SimpleRNNCell(UNITS, lambda z: ops.tanh(change(z)))
    ours, theirs = (home.RNN(cell, return_sequences=True) for home in (kgate, keras.layers))
    randomise(ours, 2)
    paths = set()
    for size in (1, UNITS, 3):
        assert_close(results(ours, normal(size, 3, 2)), results(theirs, normal(size, 3, 2)))
        paths.add(ours.last_path.name)
    spec = tf.TensorSpec((None, 3, 2))
    with kgate.scan_path("compiled"):
        ys = [tf.function(rnn, input_signature=[spec])(normal(3, 3, 2)) for rnn in (ours, theirs)]
    np.testing.assert_allclose(*ys, atol=1e-6)
    return paths | {ours.last_path.name}


@pytest.mark.parametrize("name", ACROSS)
def test_a_cell_that_reads_the_batch_equals_the_keras_loop(name):
    compare(ACROSS[name])


@pytest.mark.parametrize("name", WITHIN)
def test_a_cell_that_keeps_sequences_apart_is_compiled(name):
    assert compare(WITHIN[name]) == {"compiled"}
