"""Values of several axes, and every way of moving their elements."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from export import c
from export.c import HostStream
from export.c.instructions.moves import Move
from export.metadata import Metadata
from export.plumbing.files import write_files
from export.targets.c import GeneratedC
from tests.export.axes.steps import Lowered
from tests.export.models import noise


def random_move(rng, shape):
    """A function of a tensor of `shape`, along a random axis."""
    axis, rank = int(rng.integers(1, len(shape))), len(shape)
    size, along = shape[axis], [slice(None)] * axis
    start, step = int(rng.integers(size)), int(rng.choice([-2, -1, 1, 2, 3]))
    margins = [[0, 0]] + [rng.integers(min(n, 4), size=2).tolist() for n in shape[1:]]
    order, copies = [0, *rng.permutation(rank - 1) + 1], [1, *rng.integers(1, 3, rank - 1)]
    gains = rng.uniform(0.5, 1, [n if rng.random() < 0.5 else 1 for n in shape]).astype("f4")
    chosen = rng.integers(size, size=rng.integers(1, 2 * size + 1))
    moves = [
        lambda x: tf.transpose(x, order),
        lambda x: tf.transpose(tf.tanh(tf.transpose(x, order)), order),
        lambda x: x[(*along, slice(start, None, step))],
        lambda x: tf.pad(x, margins),
        lambda x: tf.pad(x, margins, constant_values=0.7),
        lambda x: tf.pad(x, margins, "REFLECT"),
        lambda x: tf.tile(x, copies),
        lambda x: tf.roll(x, start, axis),
        lambda x: tf.gather(x, chosen, axis=axis),
        lambda x: tf.concat([x, tf.tanh(x)[(*along, slice(start, None))], x], axis),
        lambda x: tf.stack([x, tf.nn.relu(x)], axis + (step > 0)),
        lambda x: x * gains + gains,
        lambda x: x * tf.sigmoid(x[(*along, slice(start, start + 1))]),
        lambda x: tf.reshape(x, [1, *shape[:0:-1]]),
        lambda x: tf.nn.softmax(x, axis) + x,
    ]
    return moves[rng.integers(len(moves))]


def random_moves(seed):
    rng = np.random.default_rng(seed)
    shape = rng.choice([1, 2, 3, 4, 7, 12, 19], rng.integers(1, 4)).tolist()
    x, moves = tf.zeros([1, *shape]), []
    while len(moves) < 3 and (not moves or (x.shape.num_elements() < 500 and x.shape.rank < 5)):
        moves.append(random_move(rng, list(x.shape)))
        x = moves[-1](x)

    def function(x):
        for move in moves:
            x = move(x)
        return x

    return function, shape


@settings(max_examples=40)
@given(st.integers(0, 2**32))
def test_random_moves_follow_tensorflow(runtimes, seed):
    Lowered.of(*random_moves(seed)).check(runtimes, 0.01)


LARGE = {
    "transpose": lambda x: tf.transpose(x, [0, 2, 1]),
    "reverse": lambda x: x[:, ::-1],
    "stride": lambda x: x[:, 1::3, ::2],
    "reflect": lambda x: tf.pad(x, [[0, 0], [0, 20], [0, 0]], "REFLECT"),
    "pad": lambda x: tf.pad(x, [[0, 0], [1, 2], [3, 4]]),
    "join": lambda x: tf.concat([x, tf.tanh(x)], -1),
    "gate": lambda x: x * x[:, :, :1] * x[:, :1],
}


@pytest.mark.parametrize("name", LARGE)
def test_a_move_takes_a_few_ops_however_long_its_axes(runtimes, name):
    lowered = Lowered.of(lambda x: LARGE[name](tf.tanh(x)), (37, 23))
    lowered.check(runtimes, 0.01)
    moves = [op for op in lowered.program.instructions if isinstance(op, Move)]
    assert 0 < sum(len(op.blocks) for op in moves) <= 3
    assert len(lowered.micro_ops) <= 24 and "linear" not in lowered.ops


def test_a_move_on_either_side_of_a_product_folds_into_its_weights(runtimes):
    def function(x):
        flat = tf.reshape(tf.transpose(tf.tanh(x), [0, 2, 1]), [1, -1])
        return tf.tanh(flat @ (noise(35, 12) / 6))[:, :] + (flat @ (noise(35, 12) / 9))[:, ::-1]

    lowered = Lowered.of(function, (5, 7))
    lowered.check(runtimes, 0.03)
    assert "gather" not in lowered.ops


def test_a_transpose_and_its_inverse_cancel_across_element_wise_ops():
    def function(x):
        turned = tf.transpose(x, [0, 2, 1])
        return tf.transpose(tf.nn.relu(turned * noise(7, 1)) * tf.tanh(turned), [0, 2, 1])

    assert "gather" not in Lowered.of(function, (5, 7)).ops


def test_litert_does_not_overwrite_a_value_through_its_reshape(runtimes):
    def function(x):
        scaled = tf.tanh(x) * tf.sigmoid(x)
        return tf.nn.softmax(scaled) + scaled

    Lowered.of(function, (3, 4)).check(runtimes, 0.01)


@pytest.mark.parametrize("shape", [(7,), (12, 1), (9, 1, 1)])
def test_a_constant_that_is_broadcast_is_stored_once(runtimes, shape):
    gains = noise(*shape)
    lowered = Lowered.of(lambda x: tf.tanh(tf.tanh(x) * gains + gains), (9, 12, 7))
    lowered.check(runtimes, 0.01)
    assert lowered.program.weight_bytes < 2 * 2 * 756 + 150  # Those are the inputs' own scales.


def test_the_c_converts_each_channel_by_one_entry(require, tmp_path):
    require("gcc")
    xs = (noise(48, 100, 3) * [1, 2, 3] + [5, 0, -5]).astype(np.float32).reshape(48, -1)
    lowered = Lowered.of(lambda x: tf.nn.conv1d(x, noise(2, 3, 2), 1, "VALID"), (100, 3), xs)
    write_files(tmp_path, GeneratedC().draft(lowered.integer, Metadata(), "model").contents)
    got = HostStream(tmp_path / "c").run(lowered.xs)
    np.testing.assert_allclose(got, lowered.expected, atol=0.03 * lowered.expected.std())
    assert c.footprint(lowered.integer).flash < 4000
