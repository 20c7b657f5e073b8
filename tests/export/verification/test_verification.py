import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import layers

import export
from export.quantize.weights import WeightFormat
from export.tflite import micro
from export.verification.checks import INT8_TOLERANCE, OutputScales
from tests.export.models import noise, sequential


def swap_states(model):
    y, h, c, *others = model.subgraphs[0].outputs
    model.subgraphs[0].outputs = [y, c, h, *others]


def untie_scales(model):
    graph = model.subgraphs[0]
    graph.tensors[graph.inputs[2]].quantization.scale *= 2


def drop_a_channel(model):
    """The one of size ± 0.01."""
    for tensor in model.subgraphs[0].tensors:
        if list(tensor.shape) in ([32, 6], [32, 6 + 32]):
            weights = (
                np.frombuffer(model.buffers[tensor.buffer].data, np.int8).reshape(32, -1).copy()
            )
            weights[:, 1] = 0
            model.buffers[tensor.buffer].data = weights.tobytes()


def zero_a_matrix(model):
    for tensor in model.subgraphs[0].tensors:
        if list(tensor.shape) in ([32, 32], [32, 6 + 32]):
            model.buffers[tensor.buffer].data = bytes(int(np.prod(tensor.shape)))
            return


@pytest.mark.parametrize("damage", [swap_states, untie_scales, drop_a_channel, zero_a_matrix])
def test_a_broken_file_fails(classifier, damage, tmp_path, monkeypatch):
    def broken(integer, write=micro.micro_model):
        model = write(integer)
        damage(model)
        return model

    monkeypatch.setattr(micro, "micro_model", broken)
    with pytest.raises(
        export.VerificationError,
        match=r"micro: in .*output \d .*off by.*at step \d+.*begins in state_",
    ) as raised:
        export.convert(*classifier[:2], tmp_path, ["float", "micro"])
    assert raised.value.export.targets["float"].verified
    assert "FAILED" in raised.value.export.table()


def test_broken_c_fails(classifier, tmp_path, monkeypatch, require):
    def without_bias(self, node, *others, linear=WeightFormat.linear):
        return replace(linear(self, node, *others), bias=np.zeros(node.size))

    require("cc")
    monkeypatch.setattr(WeightFormat, "linear", without_bias)
    with pytest.raises(export.VerificationError, match="c: in a host build"):
        export.convert(*classifier[:2], tmp_path, ["c"])


def test_one_sequence_is_enough_to_check_on(classifier, tmp_path):
    model, data, _ = classifier
    assert (
        export.convert(model, data, tmp_path, ["micro"], check=data[:1]).targets["micro"].verified
    )


@given(st.floats(2, 1e4), st.floats(1e-3, 1e3))
def test_each_output_is_judged_in_its_own_units(centre, small):
    expected = noise(200, 2) * np.float32([50, small]) + np.float32([1e5, centre * small])
    scales, wobble = OutputScales.of(expected), noise(200, 2, seed=1)

    def passes(got):
        return scales.check("", [got], [expected], [200], INT8_TOLERANCE).passed

    assert passes(expected + 0.02 * wobble * [50, small])
    assert not passes(expected + 0.5 * wobble * [0, small])
    assert not passes(np.where(wobble > 2, np.nan, expected))
    assert not passes(expected[1:])


def test_one_wrong_output_among_many_is_named():
    expected = noise(50, 400)
    got = expected + 0.5 * noise(50, 400, seed=1) * (np.arange(400) == 321)
    check = OutputScales.of(expected).check("", [got], [expected], [50], INT8_TOLERANCE)
    assert not check.passed and check.output == 321


def test_an_error_in_the_last_steps_is_not_averaged_away():
    expected = [noise(3200, 1, seed=seed) for seed in range(2)]
    got = [expected[0], expected[1] + 0.7 * (np.arange(3200) >= 3100)[:, None]]
    check = OutputScales.of(expected[0]).check("", got, expected, [3200] * 2, INT8_TOLERANCE)
    assert np.sqrt(np.mean(np.square(np.subtract(got, expected)))) < INT8_TOLERANCE
    assert not check.passed and check.steps.start >= 3100 and check.sequence == 1


def test_one_wrong_sequence_among_thousands_counts():
    expected = list(noise(3000, 1))
    got = [ys + (index == 77) for index, ys in enumerate(expected)]
    check = OutputScales.of(np.stack(expected)).check("", got, expected, [9] * 3000, INT8_TOLERANCE)
    assert not check.passed and check.sequence == 77


def test_one_long_sequence_among_short_ones_counts():
    expected = list(noise(300, 1))
    got, lengths = [*expected[:-1], expected[-1] + 1], [10] * 299 + [5000]
    check = OutputScales.of(np.stack(expected)).check("", got, expected, lengths, INT8_TOLERANCE)
    assert not check.passed and check.sequence == 299


def test_a_late_saturation_fails_and_names_the_state(tmp_path, monkeypatch):
    """The sum reaches 4 only in the last 50 of 2,400 steps, and the file stops it there."""

    def broken(integer, write=micro.micro_model):
        state, after = integer.graph.inputs[1], integer.graph.outputs[1]
        return write(replace(integer, scales={**integer.scales, state: 2**-13, after: 2**-13}))

    recurrent = layers.SimpleRNN(1, activation=None, return_sequences=True, name="total")
    model = sequential(recurrent, features=1)
    recurrent.set_weights([np.full((1, 1), 0.0115), np.ones((1, 1)), np.zeros(1)])
    data = 0.1 * noise(3, 2400, 1) + (np.arange(2400) >= 2000)[:, None]
    monkeypatch.setattr(micro, "micro_model", broken)
    with pytest.raises(export.VerificationError) as raised:
        export.convert(model, data, tmp_path, ["micro"])
    assert re.search(r"output 0 .* 2,3\d\d to 2,39\d.* step 2,\d{3}", str(raised.value))
    assert "begins in state_0 of layer 'total'" in str(raised.value)


@pytest.mark.parametrize("target", ["float", "mobile", "micro"])
def test_a_lost_small_output_fails(target, tmp_path, monkeypatch):
    """One of forty, a millionth the size of the others, is stuck at its mean."""

    def stuck(self, xs, run=export.Stream.run):
        ys = run(self, xs)
        ys[:, 17] = 0
        return ys

    head = layers.Dense(40, use_bias=False)
    model = sequential(layers.GRU(8, return_sequences=True), head)
    head.kernel.assign(head.kernel * np.where(np.arange(40) == 17, 1e-6, 1).astype("float32"))
    labels = export.Metadata(labels=tuple(f"y{i}" for i in range(40)))
    export.convert(model, noise(4, 20, 6), tmp_path, [target], metadata=labels)
    monkeypatch.setattr(export.Stream, "run", stuck)
    with pytest.raises(export.VerificationError, match=r"output 17 \('y17'\).*step 0.*begins in y"):
        export.convert(model, noise(4, 20, 6), tmp_path, [target], metadata=labels)


def test_a_judge_has_its_say_and_sees_remedies_tried(classifier, tmp_path):
    model, data, usual = classifier
    limit = usual.targets["micro"].largest_error / 2

    def judge(outputs, expected):
        return "too far" * bool(np.abs(np.subtract(outputs, expected)).max() > limit)

    result = export.convert(model, data, tmp_path, ["micro"], judge=judge).targets["micro"]
    assert result.checks[0].largest_error <= limit and "16 bits for" in result.notes[0]
    with pytest.raises(export.VerificationError, match="float: never"):
        export.convert(model, data, tmp_path, ["float"], judge=lambda *_: "never")
