import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from export.quantize.measuring.channels import Channels
from export.quantize.measuring.rollout import visit
from kgate.graph import Node, StepGraph

LENGTHS = st.lists(st.sampled_from([1, 7, 512, 513, 1500, 4000]), min_size=1, max_size=4)


@given(LENGTHS, st.sampled_from([0.5, 0.99, 0.9995, 1.0]))
def test_chunks_side_by_side_reach_what_one_run_does(lengths, keep):
    x, state = Node("input", 1), Node("input", 1)
    after = Node("linear", 1, (x, state), tuple(np.float32([[[1]], [[keep]]])))
    random = np.random.default_rng(0)
    sequences = [random.uniform(0, 1, (length, 1)).astype(np.float32) for length in lengths]
    peak = 0
    for xs in sequences:
        total = 0
        for (value,) in xs:
            total = keep * total + value
            peak = max(peak, total)
    visits = visit(StepGraph((x, state), (after,)), sequences, lambda raw: raw)
    assert visits.peaks == [pytest.approx(peak, rel=0.02)]
    assert (visits.extremes[0] + keep * visits.extremes[1]).max() == pytest.approx(peak, rel=0.02)


@given(st.lists(st.sampled_from([1, 2, 50, 70_000]), min_size=1, max_size=5))
def test_channels_are_those_of_the_whole_data(lengths):
    random = np.random.default_rng(0)
    sequences = [random.normal([1e5, 0], [1, 1e-3], (n, 2)).astype(np.float32) for n in lengths]
    channels, rows = Channels.of(sequences), np.concatenate(sequences)
    np.testing.assert_allclose(channels.mean, rows.mean(axis=0, dtype=float), rtol=1e-6)
    np.testing.assert_allclose(channels.span, np.abs(rows - channels.mean).max(axis=0), rtol=1e-6)
    steps = np.concatenate([np.diff(xs, axis=0) for xs in sequences])
    change = np.sqrt(np.square(steps).sum(axis=0, dtype=float) / max(len(steps), 1))
    np.testing.assert_allclose(channels.change, change, rtol=0.06)
    assert max(map(len, channels.sample(sequences, 1, spikes=0))) == max(lengths)


def test_a_sample_of_texts_holds_a_rare_token():
    texts = list(np.random.default_rng(0).integers(0, 9, (5000, 10), np.int32))
    texts[3210][4] = 9
    texts[99][0] = texts[98][0] = 10
    sample = Channels.of(texts).sample(texts, 200)
    assert len(sample) < 30 and set(np.concatenate(sample)) == set(range(11))
