"""Whatever is done to a layer between calls, the scan does what `keras.layers.RNN` does."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given, settings
from hypothesis import strategies as st
from keras import layers, ops

import kgate
from kgate.scan import layer as module
from tests.kgate.support import assert_close, normal, randomise, results

BATCH, TIME, UNITS = 4, 3, 5
GAIN = 1.0
X = normal(BATCH, TIME, 2)


def changeable_cell():
    """A cell of a class of its own that reads from everywhere, and a list in its closure."""
    closure = [0.0]

    class Changeable(layers.Layer):
        state_size = output_size = UNITS
        leak = 0.5

        def __init__(self):
            super().__init__()
            self.dense, self.norm = layers.Dense(UNITS), layers.BatchNormalization(momentum=0.5)
            self.keep, self._shift = np.ones(UNITS, np.float32), tf.zeros(UNITS)
            self.options = {"per_batch": False}

        def build(self, shape):
            self.dense.build((None, shape[-1] + UNITS))
            self.norm.build((None, UNITS))

        def squash(self, z):
            return ops.tanh(z)

        def call(self, x, states, training=False):
            z = self.norm(self.dense(ops.concatenate([x, states[0]], -1)), training=training)
            if self.options["per_batch"]:
                z = z / ops.cast(ops.shape(x)[0], "float32")
            h = self.squash(GAIN * z + closure[0] + self._shift) * self.keep + self.leak * states[0]
            return h, [h]

    return Changeable(), closure


class Subject:
    """A model around one library's RNN. Each public method is a thing that a user does to it."""

    def __init__(self, library, stateful):
        self.cell, self.closure = changeable_cell()
        self.rnn = library.RNN(self.cell, stateful=stateful)
        shape = keras.Input((TIME, 2), batch_size=BATCH if stateful else None)
        self.model = randomise(keras.Sequential([shape, layers.Dense(2), self.rnn]), 2)
        self.cell.norm.moving_variance.assign(np.ones(UNITS))
        self.cell.norm.trainable = False
        self.compile(0)

    def _x(self, n):
        return normal(BATCH if self.rnn.stateful else 2 + n, TIME, 2, seed=n)

    def call(self, n):
        return [self.model(self._x(n), training=n == 1)]

    def gradients(self, n):
        return results(self.rnn, self._x(n))

    def predict(self, n):
        return [self.model.predict_on_batch(self._x(n))]

    def fit(self, n):
        rows = 2 * BATCH + (0 if self.rnn.stateful else 3 * (n > 0))
        x, y = normal(rows, TIME, 2), normal(rows, UNITS)
        self.model.fit(x, y, batch_size=BATCH, shuffle=False, verbose=0)

    def compile(self, _):
        self.model.compile(keras.optimizers.SGD(0.05), "mse")

    def reset(self, _):
        self.rnn.reset_state()

    def freeze(self, n):
        part = (self.rnn, self.cell.norm, self.cell.dense)[n]
        part.trainable = not part.trainable
        self.compile(n)

    def mutate_array(self, n):
        self.cell.keep[n] *= 0.5

    def replace_array(self, n):
        self.cell.keep = np.linspace(0.2 * n, 1, UNITS, dtype=np.float32)

    def replace_tensor(self, n):
        self.cell._shift = self.cell._shift + 0.1 * (n + 1)

    def set_class_attribute(self, n):
        type(self.cell).leak = 0.1 * n

    def set_closure(self, n):
        self.closure[0] += 0.1 * (n + 1)

    def set_global(self, n):
        globals()["GAIN"] = 0.5 + 0.1 * n

    def set_option(self, _):
        self.cell.options["per_batch"] ^= True

    def swap_method(self, n):
        self.cell.squash = (ops.sigmoid, ops.sin, lambda z: -ops.tanh(z))[n]


ACTIONS = [name for name in vars(Subject) if name[0] != "_"]
USES, CHANGES = ACTIONS[:4], ACTIONS[4:]


def follow(actions, stateful=False):
    """Does the same to both layers, comparing all along. Gives the loop that ran last."""
    globals()["GAIN"] = 1.0
    subjects = [Subject(library, stateful) for library in (kgate, layers)]
    for name, n in actions:
        found = [getattr(subject, name)(n) or [] for subject in subjects]
        for values, subject in zip(found, subjects, strict=True):
            values += [v.numpy() for v in (*subject.model.weights, *(subject.rnn.states or []))]
        assert_close(*found, tolerance=2e-4)
    return subjects[0].rnn.last_path.name


def one_of(names):
    return st.tuples(st.sampled_from(names), st.integers(0, 2))


@settings(max_examples=8)
@given(
    rounds=st.lists(st.tuples(one_of(USES), one_of(CHANGES)), min_size=3, max_size=6),
    stateful=st.booleans(),
)
@example(rounds=[(("fit", 0), ("freeze", 1))] * 3, stateful=True)
def test_any_sequence_of_uses_and_changes_equals_the_keras_loop(rounds, stateful):
    follow([*(action for pair in rounds for action in pair), rounds[0][0]], stateful)


@pytest.mark.parametrize("change", CHANGES[3:])
def test_a_change_takes_effect_and_the_cell_stays_compiled(change):
    assert follow([("gradients", 0), (change, 0), ("gradients", 0)]) == "compiled"


@pytest.mark.parametrize("name", ["LSTM", "GRU"])
def test_stateful_training_equals_that_of_the_built_in_layer(name):
    x, found = normal(3 * BATCH, TIME, 2), []
    for home in (layers, kgate):
        rnn = getattr(home, name)(2, stateful=True)
        model = randomise(keras.Sequential([keras.Input((TIME, 2), batch_size=BATCH), rnn]), 2)
        model.compile("sgd", "mse")
        model.fit(x, x[:, 0], batch_size=BATCH, epochs=2, shuffle=False, verbose=0)
        found.append([*results(rnn, X), *(v.numpy() for v in (*rnn.weights, *rnn.states))])
    assert rnn.last_path.name == "compiled"
    assert_close(*found)


def test_an_unchanged_cell_is_compiled_once(monkeypatch):
    graphs, original = [], module.compile_graph
    monkeypatch.setattr(module, "compile_graph", lambda g: graphs.append(g) or original(g))
    layer = kgate.LSTM(3, dropout=0.2, recurrent_dropout=0.2)
    for steps in range(1, 5):
        layer(normal(2, steps, 2), training=True)
        layer.cell.kernel.assign(layer.cell.kernel * 0.5)
    assert len(graphs) == 1


class Counting(kgate.SimpleRNNCell):
    steps = 0

    def call(self, x, states, training=False):
        self.steps += 1
        return super().call(x * (self.steps > 3), states)


class Logging(kgate.SimpleRNNCell):
    def build(self, shape):
        super().build(shape)
        self.seen = []

    def call(self, x, states, training=False):
        self.seen.append(x)
        return super().call(x * (len(self.seen) > 3), states)


class Decaying(kgate.SimpleRNNCell):
    def build(self, shape):
        super().build(shape)
        self.gain = np.ones(2, np.float32)

    def call(self, x, states, training=False):
        self.gain *= 0.9
        return super().call(x * self.gain, states)


class Lazy(kgate.SimpleRNNCell):
    def __init__(self, units):
        super().__init__(units)
        self.first = layers.Dense(2, kernel_initializer=keras.initializers.GlorotNormal(1))

    def call(self, x, states, training=False):
        return super().call(self.first(x), states)


@pytest.mark.parametrize("kind", [Counting, Logging, Decaying, Lazy])
def test_a_cell_that_changes_itself_equals_the_keras_loop(kind):
    ours, theirs = (randomise(home.RNN(kind(3)), 2) for home in (kgate, layers))
    for _ in range(2):
        assert_close(results(ours, X), results(theirs, X))


def test_numpy_noise_is_drawn_at_every_step():
    rng = np.random.default_rng(0)
    layer = kgate.SimpleRNN(3, lambda z: 0 * z + rng.random(), return_sequences=True)
    assert len(np.unique(layer(X))) == TIME


@pytest.mark.parametrize(
    ("units", "in_function", "path"),
    [(3, False, "keras"), (3, True, "compiled"), (130, False, "compiled")],
)
def test_what_a_cell_finds_outside_itself_gets_its_gradient(units, in_function, path):
    variable, found = tf.Variable(0.5), {}
    cell = kgate.SimpleRNNCell(units, lambda z: ops.tanh(z * variable + found["shift"]))
    ours, theirs = (randomise(home.RNN(cell), 2) for home in (kgate, layers))

    def compute(layer, shift):
        with tf.GradientTape() as tape:
            tape.watch(shift)
            found["shift"] = 2 * shift
            y = layer(X)
        return [y, *tape.gradient(y, [variable, shift])]

    run = tf.function(compute) if in_function else compute
    for seed in range(2):
        variable.assign_add(0.25)
        shift = tf.constant(normal(units, seed=seed))
        assert_close(run(ours, shift), run(theirs, shift))
    assert ours.last_path.name == path


def test_a_custom_gradient_of_weights_is_never_stale():
    slope = [1.0]

    class Rounded(kgate.SimpleRNNCell):
        def input_product(self, x, training):
            factor = slope[0]
            rounded = tf.custom_gradient(lambda w: (tf.round(4 * w) / 4, lambda g: factor * g))
            return ops.matmul(x, rounded(ops.convert_to_tensor(self.kernel) * 1.0))

    cell = Rounded(3)
    ours, theirs = (randomise(home.RNN(cell), 2) for home in (kgate, layers))
    for slope[0] in (1.0, 3.0):
        expected = results(theirs, X)
        assert_close(results(ours, X), expected)
        assert_close(tf.function(lambda: results(ours, X))(), expected)
        assert ours.last_path.name == "compiled"
