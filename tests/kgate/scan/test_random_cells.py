"""Cells that nobody would write, on the compiled scan and on Keras's loop."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import ops

import kgate
from tests.kgate.support import assert_close, normal, results

SIZES = [1, 3, 16, 19, 32]


class RandomCell(keras.layers.Layer):
    """A chain of random ops, each on values from earlier in the chain."""

    def __init__(self, seed):
        super().__init__()
        self.seed = seed
        self.state_size = np.random.default_rng(seed).choice(SIZES, 1 + seed % 3).tolist()
        self.output_size = self.state_size[0]

    def build(self, shape):
        self.table = self.add_weight((200, 200), keras.initializers.RandomNormal(0, 0.2, seed=0))

    def call(self, x, states):
        rng, values = np.random.default_rng(self.seed), [x, *states]

        def pick(size=None):
            value = values[rng.integers(max(0, len(values) - 6), len(values))]
            if size is None or value.shape[1] == size:
                return value
            return ops.matmul(value, self.table[: value.shape[1], :size])

        def cut(a):
            start = rng.integers(a.shape[1])
            return a[:, start : rng.integers(start, a.shape[1]) + 1]

        def halves(_):
            first, second = ops.split(pick(int(rng.choice([6, 32]))), 2, axis=1)
            return first * ops.sigmoid(second)

        steps = [
            ops.tanh,
            cut,
            halves,
            lambda a: a * ops.sigmoid(pick(a.shape[1])),
            lambda a: a - pick(a.shape[1]),
            lambda a: a * self.table[0, : a.shape[1]] + 0.5,
            lambda a: ops.tanh(a) * ops.tanh(a),
            lambda a: ops.concatenate([a, pick()], axis=1)[:, :64],
            lambda _: pick(int(rng.choice(SIZES))),
        ]
        for _ in range(12):
            values.append(steps[rng.integers(len(steps))](pick()))
        after = [
            ops.tanh(pick(size) + 0.5 * s) for size, s in zip(self.state_size, states, strict=True)
        ]
        return after[0] + ops.tanh(pick(self.output_size)), after


@pytest.mark.parametrize("frozen_input", [False, True])
@settings(max_examples=5)
@given(seed=st.integers(0, 10_000))
def test_any_graph_gives_what_the_keras_loop_gives(seed, frozen_input):
    layer = kgate.RNN(RandomCell(seed), return_sequences=True, return_state=True)
    x, mask = normal(5, 3, SIZES[seed % 5]), normal(5, 3) > -1

    def weights_only():
        with tf.GradientTape() as tape:
            y, *_ = layer(tf.constant(x), mask=tf.constant(mask))
        return [y, tape.gradient(y, layer.cell.table.value, unconnected_gradients="zero")]

    compute = weights_only if frozen_input else lambda: results(layer, x, mask)
    compiled = compute()
    assert layer.last_path.name == "compiled", layer.last_path
    with kgate.scan_path("keras"):
        assert_close(compiled, compute())
