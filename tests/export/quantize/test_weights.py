import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from export.quantize.integer import Moments
from export.quantize.weights import WeightFormat
from kgate.graph import Node

FORMATS = st.builds(WeightFormat, st.booleans(), st.sampled_from([4, 8]), st.sampled_from([0, 4]))


@given(FORMATS, st.integers(1, 20), st.integers(1, 2))
def test_rounded_weights_keep_to_their_bits_and_stay_close(weights, inputs, copies):
    x = Node("input", inputs)
    matrix = np.random.default_rng(inputs).normal(size=(inputs, 6)).astype(np.float32)
    node = Node("linear", 6, (x,) * copies, (matrix, 0 * matrix)[:copies])
    rounded = weights.linear(node, x, {x: Moments(np.zeros(inputs), np.eye(inputs))})
    assert max(np.abs(one).max() for one in rounded.weights) <= 2 ** (weights.bits - 1) - 1
    error = sum(rounded.real(index, inputs) for index in range(copies)) - matrix
    assert np.abs(error).max() <= np.abs(matrix).max() / weights.largest**copies


@given(FORMATS)
def test_a_table_with_scales_by_row_keeps_its_small_rows(weights):
    table = np.random.default_rng(0).normal(size=(5, 8)) * np.geomspace(1, 0.01, 5)[:, None]
    errors = np.abs(weights.table(table).real - table).max(axis=1)
    peaks = np.abs(table).max(axis=1 if weights.per_row else None)
    assert (errors <= 0.51 * peaks / weights.largest).all()
