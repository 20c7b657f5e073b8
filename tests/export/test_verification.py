from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import export
from export import writers
from export.integer import IntegerGraph
from export.verification import INT8_TOLERANCE, Yardstick
from tests.export.models import noise


def swap_states(model):
    y, h, c = model.subgraphs[0].outputs
    model.subgraphs[0].outputs = [y, c, h]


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


@pytest.mark.parametrize("damage", [swap_states, untie_scales, drop_a_channel])
def test_a_broken_file_fails(classifier, damage, tmp_path, monkeypatch):
    def broken(integer, write=writers.micro_model):
        model = write(integer)
        damage(model)
        return model

    monkeypatch.setattr(writers, "micro_model", broken)
    with pytest.raises(export.VerificationError, match=r"micro: in .* off by") as raised:
        export.convert(*classifier[:2], tmp_path, ["float", "micro"])
    assert raised.value.export.targets["float"].verified
    assert "FAILED" in raised.value.export.table()


def test_broken_c_fails(classifier, tmp_path, monkeypatch, require):
    def without_bias(self, linear, *, per_row, rounded=IntegerGraph.rounded):
        return replace(rounded(self, linear, per_row=per_row), bias=np.zeros(linear.size))

    require("cc")
    monkeypatch.setattr(IntegerGraph, "rounded", without_bias)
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
    yardstick, wobble = Yardstick.of([expected]), noise(200, 2, seed=1)

    def passes(got):
        return yardstick.check("", [got], [expected], INT8_TOLERANCE).passed

    assert passes(expected + 0.02 * wobble * [50, small])
    assert not passes(expected + 0.5 * wobble * [0, small])
    assert not passes(np.where(wobble > 2, np.nan, expected))
    assert not passes(expected[1:])
