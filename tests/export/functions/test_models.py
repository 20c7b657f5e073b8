"""Keras's functions, reductions and normalisations, from a trace to both integer back ends."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from keras import activations, layers, ops

import export
import kgate
from export.c import HostStream
from kgate.graph import UnsupportedOp
from tests.export.axes.steps import Lowered
from tests.export.models import noise, sequential

pytestmark = pytest.mark.filterwarnings("ignore:You passed `rms_scaling")

SMOOTH = "gelu elu selu celu softplus softsign silu mish log_sigmoid squareplus soft_shrink"
FUNCTIONS = {
    **{name: activations.get(name) for name in SMOOTH.split()},
    **{name: getattr(ops, name) for name in ("erf", "sin", "cos", "arctan", "arcsinh")},
    "tanh gelu": lambda x: ops.gelu(x, approximate=True),
    "exp": lambda x: ops.exp(-abs(x)),
    "log1p": lambda x: ops.log1p(x * x),
    "cube": lambda x: x**3,
    "power": lambda x: (abs(x) + 1) ** -1.7,
    "of two": lambda x: 2.0 ** ops.tanh(x),
    "where": lambda x: ops.where(x > 1, ops.sqrt(x), x),
    "old where": lambda x: tf.compat.v1.where(x > 0, x, 0.3 * x),
}
PAIRS = {
    "maximum": ops.maximum,
    "minimum": lambda a, b: ops.minimum(a, noise(a.shape[-1])),
    "divide": lambda a, b: a / (abs(b) + 1),
    "no nan": lambda a, b: ops.divide_no_nan(a, abs(b) + 1),
    "gate": lambda a, b: a / (1 + ops.exp(-b)),
    "where": lambda a, b: ops.where(a >= b, a, b),
    "hypot": ops.hypot,
    "logaddexp": ops.logaddexp,
    "three squares": lambda a, b: ops.sqrt(a * a + 4 * b**2 + ops.square(a - b) + 0.1),
}
REDUCTIONS = {
    name: lambda x, axis, name=name: getattr(ops, name)(x, axis=axis)
    for name in ("sum", "mean", "max", "min", "var", "std", "logsumexp", "log_softmax")
} | {"norm": lambda x, axis: ops.norm(x, axis=axis), "unit": ops.normalize}


def by_hand(x, axis=-1):
    centred = x - ops.mean(x, axis, keepdims=True)
    return centred / ops.sqrt(ops.mean(centred**2, axis, keepdims=True) + 1e-7)


def from_raw_moments(x):
    mean = ops.mean(x, -1, keepdims=True)
    variance = ops.mean(x * x, -1, keepdims=True) - mean * mean
    return tf.nn.batch_normalization(x, mean, variance, *noise(2, x.shape[-1]), 1e-7)


def randomised(layer, shape):
    layer.build((1, *shape))
    layer.set_weights([noise(*w.shape, seed=i) for i, w in enumerate(layer.weights)])
    return layer


NORMS = {
    "keras": lambda: layers.LayerNormalization(epsilon=1e-7),
    "bare": lambda: layers.LayerNormalization(center=False, scale=False),
    "first axis": lambda: layers.LayerNormalization(axis=1),
    "both axes": lambda: layers.LayerNormalization(axis=[1, 2]),
    "rms": layers.RMSNormalization,
    "groups": lambda: layers.GroupNormalization(2),
    "rms_scaling": lambda: layers.LayerNormalization(rms_scaling=True),
    "unit": layers.UnitNormalization,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_of_one_value_is_one_table(name, runtimes):
    lowered = Lowered.of(FUNCTIONS[name], (40,))
    assert lowered.ops.count("function") == (name != "silu") and "quotient" not in lowered.ops
    lowered.check(runtimes, 0.004)


@pytest.mark.parametrize("name", PAIRS)
def test_a_function_of_two_values(name, runtimes):
    Lowered.of(lambda x: PAIRS[name](x[:, 0], x[:, 1]), (2, 20)).check(
        runtimes, 0.005, simulated=False
    )


@pytest.mark.parametrize("name", [*NORMS, "by hand", "raw moments"])
def test_each_spelling_of_a_normalisation_stores_no_square(name, runtimes):
    written = {"by hand": by_hand, "raw moments": from_raw_moments}
    lowered = Lowered.of(written.get(name) or randomised(NORMS[name](), (6, 10)), (6, 10))
    expected = ["norm", "quotient"] if name in ("rms_scaling", "unit") else ["normalize"]
    assert [
        op for op in lowered.ops if op in ("function", "norm", "quotient", "normalize")
    ] == expected
    lowered.check(runtimes, 0.005)


@pytest.mark.parametrize(
    "function",
    [
        by_hand,
        lambda x: ops.sqrt(x[:, :32] ** 2 + x[:, 32:] ** 2),
        lambda x: ops.sum(ops.reshape(x * x, (1, 2, 32)), axis=1) ** 0.5,
        lambda x: ops.std(x, axis=1),
    ],
)
def test_frames_60_db_below_the_loudest_keep_their_precision(function, runtimes):
    xs = noise(64, 64) * np.float32([1e-3] * 4 + [1] * 60)[:, None]
    lowered = Lowered.of(function, (64,), xs)
    # Rounding the input alone moves such a frame by a tenth of its level.
    spread = np.abs(lowered.expected - np.median(lowered.expected)).max()
    lowered.check(runtimes, 0.25 * np.abs(lowered.expected).max() / spread, simulated=False)


@settings(max_examples=25, phases=[Phase.generate])
@given(st.data(), st.integers(1, 5), st.integers(3, 70), st.integers(-3, 3), st.integers(0, 99))
def test_random_stacks_at_random_sizes_and_scales(runtimes, data, rows, size, decades, seed):
    function, pair, reduction = (
        table[data.draw(st.sampled_from(sorted(table)))] for table in (FUNCTIONS, PAIRS, REDUCTIONS)
    )
    axis, scale = data.draw(st.sampled_from([1, 2] if rows > 3 else [2])), 10.0**decades

    def stack(x):
        x = pair(x[:, 0] / scale, x[:, 1] / scale)
        return scale * reduction(x + 0.2 * function(ops.tanh(x)), axis)

    lowered = Lowered.of(stack, (2, rows, size), scale * noise(64, 2 * rows * size, seed=seed))
    spread = np.abs(lowered.expected - np.median(lowered.expected)).max()
    lowered.check(runtimes, 0.01 * (1 + np.abs(lowered.expected).max() / spread), simulated=False)


@pytest.mark.parametrize("read_again", [False, True])
def test_a_mean_is_taken_off_the_weights_of_a_product_that_nothing_else_reads(read_again, runtimes):
    norm = randomised(layers.LayerNormalization(), (12,))

    def block(x):
        wide = x @ (noise(9, 20) + 1)
        z = wide[:, 8:] + ops.tanh(x) @ noise(9, 12, seed=1) - noise(12, seed=2)
        return norm(z) + ops.tanh(wide[:, :1] / 9) + (z / 9 if read_again else 0)

    lowered = Lowered.of(block, (9,))
    assert ("sum" in lowered.ops) == read_again
    lowered.check(runtimes, 0.03)


def test_a_running_mean_is_precise_after_thousands_of_steps(tmp_path):
    class RunningMean(layers.Layer):
        state_size, output_size = (2, 1), 2

        def call(self, x, states):
            mean, count = states[0], ops.minimum(states[1] + 1, 4000.0)
            mean += (x - mean) * (1 / count)
            return mean, [mean, count]

    data = noise(3, 3000, 2) + noise(3, 1, 2, seed=1)
    model = sequential(layers.RNN(RunningMean(), return_sequences=True), features=2)
    export.convert(model, data, tmp_path, ["c"])
    last = HostStream(tmp_path / "c").run(data[0])[-1]
    np.testing.assert_allclose(last, data[0].mean(axis=0), atol=0.005)


def test_a_logarithm_of_a_softmax_keeps_unlikely_classes(runtimes):
    Lowered.of(lambda x: ops.log(ops.softmax(8 * x)), (10,)).check(runtimes, 0.002)


def test_a_function_of_a_large_reading_is_taken_after_its_offset(runtimes):
    xs = noise(48, 8) + np.float32(5000)
    Lowered.of(lambda x: ops.gelu(x - 5000), (8,), xs).check(runtimes, 0.004)


def test_a_choice_of_infinity_is_refused():
    with pytest.raises(UnsupportedOp, match="infinity"):
        Lowered.of(lambda x: ops.softmax(ops.where(x[:, ::-1] > -9, x, -np.inf)), (4,))


def test_a_normalised_cell_and_its_head_reach_every_target(tmp_path):
    keras.utils.set_random_seed(0)
    model = sequential(
        layers.Dense(12, activation="gelu"),
        layers.PReLU("ones", shared_axes=[1]),
        kgate.LSTM(16, layer_norm=True),
        layers.Dense(4, activation="log_softmax"),
    )
    result = export.convert(model, noise(16, 12, 6), tmp_path)
    assert {name for name, target in result.targets.items() if target.verified} == {
        "float",
        "mobile",
        "micro",
        "c",
    }
