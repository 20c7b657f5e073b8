"""Models that 8-bit weights and 16-bit values get wrong unless each has its remedy."""

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import layers, ops

import export
import kgate
from export import c
from tests.export.models import noise, normalization, randomised, sequential

INTEGERS = ["micro", "c"]


@pytest.fixture(autouse=True)
def compiler(require):
    require("cc")


def streams(result, runtimes):
    """Each written file in each runtime that takes it, opened as a user would."""
    for name, target in result.targets.items():
        if name == "c":
            yield c.HostStream(result.out_dir / "c")
        else:
            for runtime in runtimes[: 1 if name == "mobile" else None]:
                yield export.Stream(target.files[0], runtime)


def worst_errors(result, runtimes, model, data):
    """For each output, the worst stream's root mean square error on all of `data`."""
    with kgate.scan_path("keras"):
        expected = model.predict_on_batch(data)
    errors = []
    for stream in streams(result, runtimes):
        got = np.stack([stream.reset() or stream.run(xs) for xs in data])
        error = (got if expected.ndim == 3 else got[:, -1]) - expected
        errors.append(np.sqrt(np.square(error.reshape(-1, got.shape[-1])).mean(axis=0)))
    return np.max(errors, axis=0), expected.reshape(-1, expected.shape[-1]).std(axis=0, dtype=float)


def integrator(cell, steps):
    """Units that add up their input over `steps` steps, with gates all but shut."""
    recurrent = cell(4, return_sequences=True)
    model = sequential(recurrent, layers.Dense(1), features=1)
    kernel, recurrent_kernel, bias = recurrent.get_weights()
    shut = np.log(steps) + np.linspace(-0.5, 1, 4)
    if cell is kgate.LSTM:
        bias[:4], bias[4:8] = -shut, shut
    else:
        bias[0, :4] = shut
    recurrent.set_weights([kernel, recurrent_kernel, bias])
    return model


@pytest.mark.parametrize("cell", [kgate.LSTM, kgate.GRU])
def test_a_slow_sum_is_right_to_its_last_step(cell, tmp_path, runtimes):
    model, data = integrator(cell, 9000), 0.1 * noise(3, 9000, 1) + [[[0.2]], [[0.6]], [[1.0]]]
    result = export.convert(model, data, tmp_path, INTEGERS)
    errors, spread = worst_errors(result, runtimes, model, data)
    assert errors < 0.05 * spread
    assert "slow states" in result.targets["micro"].notes[0]


class Leaky(layers.Layer):
    """No gates, and units that fade over 3 to 20,000 steps."""

    state_size = output_size = 4

    def call(self, x, states):
        rate = 1 / np.float32([3, 100, 5000, 20_000])
        mean = states[0] * (1 - rate) + ops.tanh(x) * rate
        return mean, [mean]


def test_a_users_slow_cell_beside_a_fast_one(tmp_path, runtimes):
    model = sequential(layers.RNN(Leaky(), return_sequences=True), features=4)
    data = noise(2, 5000, 4) + 1
    errors, spread = worst_errors(
        export.convert(model, data, tmp_path, INTEGERS), runtimes, model, data
    )
    assert (errors < 0.05 * spread).all()


def test_a_late_rise_in_one_of_many_sequences_is_in_range(tmp_path):
    recurrent = layers.SimpleRNN(1, activation="relu", return_sequences=True)
    model = sequential(recurrent, features=1)
    recurrent.set_weights([np.ones((1, 1)), np.ones((1, 1)), np.zeros(1)])
    late = np.where(np.arange(7000) < 6000, -1, 1).astype(np.float32)[:, None]
    export.convert(model, [*noise(3000, 80, 1), late], tmp_path, ["micro"])
    assert export.Stream(tmp_path / "micro.tflite").run(late)[-1] == pytest.approx(1000, rel=0.02)


@pytest.mark.parametrize("activation", [None, "relu"])
def test_probabilities_beside_large_and_small_numbers(activation, tmp_path, runtimes):
    x, numbers = keras.Input((None, 6)), layers.Dense(3, activation)
    hidden = layers.GRU(16)(x)
    heads = [
        numbers(hidden),
        layers.Dense(4, "softmax")(hidden),
        layers.Dense(1, "sigmoid")(hidden),
    ]
    model = randomised(keras.Model(x, layers.Rescaling(2.0)(layers.Concatenate()(heads))))
    sizes = np.float32([3e4, 1e-4, 1])
    numbers.set_weights([numbers.kernel.numpy() * sizes, sizes * [3, 1, 1]])
    data = noise(48, 12, 6)
    result = export.convert(model, data, tmp_path)
    errors, spread = worst_errors(result, runtimes, model, data)
    assert (errors < 0.03 * spread).all()
    assert not result.targets["micro"].notes


@pytest.mark.parametrize(
    "finish",
    [
        layers.ReLU(),
        lambda y: y[:, :3],
        lambda y: layers.Concatenate()([y[:, 3:], y[:, 1:3]]),
    ],
    ids=["relu", "slice", "reordered"],
)
def test_heads_keep_their_resolution_through_what_follows(finish, tmp_path, runtimes):
    x = keras.Input((None, 6))
    hidden = layers.GRU(16)(x)
    large = layers.Rescaling(3.0, 1e5)(layers.Dense(1)(hidden))
    joined = layers.Concatenate()([layers.Dense(3, "softmax")(hidden), large])
    model, data = randomised(keras.Model(x, finish(joined))), noise(48, 12, 6)
    result = export.convert(model, data, tmp_path, INTEGERS)
    errors, spread = worst_errors(result, runtimes, model, data)
    assert (errors < 0.05 * spread).all()


def test_a_softmax_too_flat_for_16_bits_is_refused(tmp_path):
    model = sequential(layers.GRU(4), layers.Rescaling(0.05), layers.Dense(1500, "softmax"))
    with pytest.raises(export.VerificationError, match="16 bits are too coarse"):
        export.convert(model, noise(40, 3, 6), tmp_path, ["c"])


def test_a_fixed_window_exports_and_starts_afresh_by_itself(tmp_path, runtimes):
    """Its relu state is bounded over 15 steps, and overflows float32 within 2,000."""
    recurrent = layers.SimpleRNN(6, activation="relu")
    model = sequential(recurrent, layers.Dense(2), shape=(15, 6))
    kernel, _, bias = recurrent.get_weights()
    recurrent.set_weights([kernel, 1.1 * np.eye(6), np.abs(bias)])
    data = noise(140, 15, 6)
    result, expected = export.convert(model, data.reshape(2, -1, 6), tmp_path), model(data).numpy()
    for stream in streams(result, runtimes):
        first = stream.run(data.reshape(-1, 6)[:7])
        saved = stream.state
        stream.run(data[0, :3])
        stream.state = saved
        ys = np.vstack([first, stream.run(data.reshape(-1, 6)[7:])])
        np.testing.assert_allclose(ys[14::15], expected, atol=0.1 * expected.std())
    assert export.Stream(tmp_path / "float.tflite").metadata.window == 15


def forecaster(data):
    x = keras.Input((None, 2))
    change = layers.Dense(2)(layers.GRU(8, return_sequences=True)(normalization(data)(x)))
    return randomised(keras.Model(x, x + change))


def test_a_level_goes_on_far_past_the_calibrated_range(tmp_path, runtimes):
    odometer = np.stack([noise(3000), 2e5 + np.cumsum(3 + noise(3000, seed=1))], axis=-1)
    model = forecaster(odometer)
    result = export.convert(model, [odometer], tmp_path, INTEGERS)
    errors, _ = worst_errors(result, runtimes, model, odometer[None])
    assert (errors < 0.05).all()
    for stream in streams(result, runtimes):
        assert stream.step([0, 3e6])[1] == pytest.approx(3e6, abs=10)
        assert np.isfinite(stream.run([[0, np.nan], [0, np.inf]])).all()


@pytest.mark.parametrize("trouble", ["dropouts", "relu"])
def test_a_level_is_carried_despite(trouble, tmp_path, runtimes):
    odometer = 2e5 + np.cumsum(5 + noise(3000, 2), axis=0)
    model, data = forecaster(odometer), odometer.copy()
    if trouble == "relu":
        model = keras.Model(model.input, layers.ReLU()(model.output))
    else:
        data[[100, 900, 2000]] = 0
    result = export.convert(model, [data], tmp_path, INTEGERS)
    assert (worst_errors(result, runtimes, model, odometer[None])[0] < 0.1).all()


def test_a_level_that_fits_keeps_the_first_format(tmp_path):
    data = noise(4, 50, 2) + 1e5
    export.convert(forecaster(data), data, tmp_path, ["micro"])
    assert b'{"format":1,' in (tmp_path / "micro.tflite").read_bytes()


def test_a_glitch_in_the_data_does_not_take_the_inputs_resolution(tmp_path, runtimes):
    model, data = sequential(layers.GRU(8, return_sequences=True), layers.Dense(2)), noise(8, 60, 6)
    data[3, 20, 1] = 65535
    result = export.convert(model, data, tmp_path, INTEGERS)
    errors, spread = worst_errors(result, runtimes, model, data)
    assert (errors < 0.05 * spread).all()


def test_only_the_matrix_that_causes_the_error_gets_more_bits(tmp_path, runtimes):
    """One large weight, on an input that is always zero, makes the others of its matrix coarse."""
    first, second = layers.Dense(24, "relu"), layers.Dense(2)
    model = sequential(layers.GRU(8, return_sequences=True), first, second)
    first.bias.assign(np.where(np.arange(24), first.bias, -50))
    second.kernel.assign(np.where(np.arange(24)[:, None], second.kernel, 100))
    data = noise(8, 30, 6)
    result = export.convert(model, data, tmp_path, INTEGERS)
    errors, spread = worst_errors(result, runtimes, model, data)
    assert (errors < 0.05 * spread).all()
    assert {result.targets[name].notes for name in INTEGERS} == {
        ("needed 16 bits for 1 of its matrices",)
    }


def test_an_embedding_gets_more_bits(tmp_path, runtimes):
    table = layers.Embedding(20, 4)
    model = sequential(table, layers.GRU(4, return_sequences=True), features=None)
    table.embeddings.assign(np.where(np.arange(20)[:, None], table.embeddings, 40))
    data = np.random.default_rng(0).integers(1, 20, (6, 30))
    result = export.convert(model, data, tmp_path, ["micro"])
    errors, spread = worst_errors(result, runtimes, model, data)
    assert (errors < 0.05 * spread).all() and result.targets["micro"].notes


def test_what_no_remedy_mends_is_refused_with_its_cause(tmp_path):
    """A chaotic recurrence doubles any rounding every few steps."""
    recurrent = layers.SimpleRNN(24, return_sequences=True, name="chaos")
    model = sequential(recurrent, layers.Dense(1))
    recurrent.cell.recurrent_kernel.assign(recurrent.cell.recurrent_kernel * 5)
    with pytest.raises(export.VerificationError, match=r"output 0 departs at step \d+.*'chaos'"):
        export.convert(model, 0.1 * noise(2, 150, 6), tmp_path, ["micro"])


HEADS = st.tuples(
    st.integers(1, 4),
    st.sampled_from([None, None, "relu", "sigmoid", "tanh"]),
    st.integers(-5, 5),
    st.sampled_from([0, 3, 300]),
)


@settings(max_examples=12)
@given(
    cell=st.sampled_from(sorted(kgate.CELLS)),
    sizes=st.tuples(st.integers(1, 7), st.integers(2, 20)),
    steps=st.sampled_from([1, 9, 70, 2600]),
    shape=st.tuples(st.booleans(), st.booleans(), st.booleans()),
    heads=st.lists(HEADS, min_size=1, max_size=3),
)
def test_a_model_is_refused_or_right_in_every_output(
    tmp_path_factory, runtimes, cell, sizes, steps, shape, heads
):
    (features, units), (fixed, each_step, slow) = sizes, shape
    gates = {"chrono": steps + 3} if slow and cell != "rnn" else {}
    x = keras.Input((steps if fixed else None, features))
    keras.utils.set_random_seed(units)
    hidden = kgate.RNN(kgate.CELLS[cell](units, **gates), return_sequences=each_step)(x)
    outputs = [
        layers.Rescaling(10.0**power, level * 10.0**power)(layers.Dense(size, activation)(hidden))
        for size, activation, power, level in heads
    ]
    model = keras.Model(x, layers.Concatenate()(outputs) if outputs[1:] else outputs[0])
    count = 4 if steps > 100 and each_step else 8 if steps > 100 else 40
    data = noise(count, steps, features) + noise(count, 1, features, seed=1)
    try:
        result = export.convert(model, data, tmp_path_factory.mktemp("random"))
    except (export.ExportError, export.VerificationError):
        assert cell == "rnn" or slow  # Only a chaotic or a very slow recurrence has cause.
        return
    errors, spread = worst_errors(result, runtimes, model, data)
    floors = [np.full(size, 1e-3 * bool(kind) * 10.0**power) for size, kind, power, _ in heads]
    assert (errors <= 0.1 * np.maximum(spread, np.concatenate(floors))).all()
