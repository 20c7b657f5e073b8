"""A step graph computes what the function that it was traced from does."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import ops

from kgate.graph import UnsupportedOp, evaluate, freeze, fuse_linears
from tests.kgate.support import assert_close, normal

W, B = normal(6, 6), normal(6, seed=1)
STEPS = {
    "shared product": lambda x: (lambda z: (z + B) * z)(x @ W),
    "two biases": lambda x: (x @ W + B) + (ops.tanh(x) @ W + 2 * B),
    "transposed": lambda x: tf.matmul(x, W, transpose_b=True),
    "strided": lambda x: x[:, ::-2],
    "rolled": lambda x: tf.roll(x, 2, axis=1),
    "gathered": lambda x: tf.gather(x, [4, 0, 1], axis=1),
    "broadcast": lambda x: x[:, :1] * x + 1,
    "divided": lambda x: (x - B) / (B**2 + 1),
    "abs": lambda x: ops.abs(x) - ops.maximum(0.2, x),
    **{name: keras.activations.get(name) for name in ("softmax", "silu", "hard_silu", "relu6")},
    **{name: keras.activations.get(name) for name in ("hard_sigmoid", "hard_tanh", "leaky_relu")},
}


def run(graph, x):
    return evaluate(graph, [x])[graph.outputs[0]]


@pytest.mark.parametrize("name", STEPS)
def test_a_graph_computes_its_step(name):
    graph, x = freeze(STEPS[name], [tf.TensorSpec([None, 6])]), 3 * normal(5, 6)
    assert_close([run(graph, x), run(fuse_linears(graph), x)], [STEPS[name](tf.constant(x))] * 2)


def test_a_sum_of_products_becomes_one_linear():
    graph = fuse_linears(freeze(STEPS["two biases"], [tf.TensorSpec([None, 6])]))
    assert [node.op for node in graph.nodes] == ["input", "tanh", "linear"]


def test_an_embedding_becomes_a_lookup():
    layer, ids = keras.layers.Embedding(9, 4), np.array([8, 0, 3])
    expected = layer(ids)
    graph = freeze(layer, [tf.TensorSpec([None], tf.int32)])
    assert [node.op for node in graph.nodes] == ["input", "lookup"]
    assert_close([run(graph, ids[:, None])], [expected])


@pytest.mark.parametrize(
    ("step", "op"),
    [
        (tf.math.lgamma, "Lgamma"),
        (lambda x: x % (x + 1), "FloorMod"),
        (lambda x: tf.roll(x, tf.cast(x[0, 0], tf.int32), 1), "Roll"),
        (lambda x: tf.cast(tf.cast(x, tf.int32), tf.float32), "Cast"),
    ],
)
def test_an_unsupported_op_is_named(step, op):
    with pytest.raises(UnsupportedOp, match=op):
        freeze(step, [tf.TensorSpec([None, 6])])
