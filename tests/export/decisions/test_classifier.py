from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from export.decisions.classifier import FARTHEST, MOST_CHANNELS, NEVER, Classifier
from export.decisions.decider import Decider
from export.plumbing.errors import UserError
from tests.export.decisions.languages import assert_alike_everywhere, in_c, in_python

RULE = Classifier(
    classes=3,
    steady=3,
    hold=2,
    shift=2,
    channels=(0, 2),
    offset=(0.0, 0.0),
    gain=(1000.0, 1000.0),
    low=(-2000, -2000),
    high=(2000, 2000),
    spread=(2500, 2500),
    roughness=(3500, 3500),
    tolerance=(0, 5),
    still=(6, NEVER),
    opening=(3, NEVER),
    all_spread=4000,
    all_roughness=6000,
)


def events(rule, xs, ys):
    return [(event.step, event.label) for event in Decider(rule).push(xs, ys).events]


def test_an_event_is_a_change_of_label_that_lasts():
    labels = [0, 0, 0, 1, 1, 0, 0, 0, 2, 1, 1, 1, 1]
    ys = 0.1 + 0.7 * np.eye(3)[labels]
    decisions = Decider(Classifier(3, steady=3)).push(None, ys)
    assert decisions.label.tolist() == labels
    np.testing.assert_allclose(decisions.score, 0.8, atol=1e-4)
    assert events(Classifier(3, steady=3), None, ys) == [(2, 0), (11, 1)]


def test_a_class_below_the_threshold_is_unknown():
    decider = Decider(Classifier(2))
    decider.threshold = 0.7
    assert decider.push(None, [[0.6, 0.4], [0.2, 0.8]]).label.tolist() == [-1, 1]


def test_outputs_that_are_no_answer_give_no_class():
    assert Decider(Classifier(2)).push(None, [[0, 0], [np.nan] * 2]).label.tolist() == [-1, -1]


def test_unknown_is_an_event_and_so_is_its_end():
    xs, ys = np.tile([[0.1], [-0.1]], (20, 3)), np.tile([0, 1, 0], (40, 1))
    xs[11:25, 0] = np.nan
    assert events(RULE, xs, ys) == [(2, 1), (19, -1), (29, 1)]
    assert events(RULE, 0 * xs, ys) == [(2, 1), (5, -1)]


@pytest.mark.parametrize(("rows", "size"), [(1, 4), (2, 2), (4, 1)])
def test_a_lost_value_is_the_reading_before_it_as_in_training(rows, size):
    rule, rng = replace(RULE, rows=rows, row_size=size), np.random.default_rng(0)
    xs = np.float32(rng.normal(size=(240, size)))
    xs[rng.random(xs.shape) < 0.3] = xs[100:180] = xs[0] = np.nan
    filled, fed = xs.copy(), []
    for before, row in pairwise(filled):
        row[np.isnan(row)] = before[np.isnan(row)]

    def run(x):
        fed.append(x)
        return np.ones((len(x), 3))

    decider, parts = Decider(rule), np.split(xs.reshape(-1, 4), [1, 2, 30, 40])
    labels = np.concatenate([decider.feed(part, run, None)[1].label for part in parts])
    np.testing.assert_array_equal(np.vstack(fed).ravel(), filled.ravel())
    expected = Decider(RULE).push(filled.reshape(-1, 4), np.ones((len(labels), 3))).label
    assert labels.tolist() == expected.tolist() and {*labels} == {-1, 0}


def test_every_language_classifies_alike(all_languages, tmp_path):
    rng = np.random.default_rng(0)
    xs = rng.normal(size=(600, 3)) * np.repeat(rng.choice([0, 0.5, 1, 1, 4], 30), 20)[:, None]
    ys = np.repeat(rng.dirichlet([1, 1, 1], 120), 5, axis=0)
    xs[::53], ys[::71] = [np.nan, 0, -np.inf], [np.nan, np.inf, -1]
    rows = assert_alike_everywhere(
        replace(RULE, rows=3, row_size=1), xs, ys, tmp_path, [(300, "reset", [])]
    )
    assert {*rows[rows[:, 2] == 1, 0]} == {-1, 0, 1, 2}


def test_a_rule_without_channels_needs_no_input_in_c(require, tmp_path):
    require("gcc")
    rule, ys = Classifier(3, steady=2), np.repeat(np.eye(3), 3, axis=0)
    assert in_c(rule, ys[:, :0], ys, tmp_path)[:, 2].tolist() == [0, 1, 0] * 3


def test_the_widest_bounds_do_not_overflow(require, tmp_path):
    require("gcc")
    most = (2 * FARTHEST,) * MOST_CHANNELS
    each = dict.fromkeys(["gain", "low", "high", "spread", "roughness", "still", "opening"], most)
    each |= dict.fromkeys(["channels", "offset", "tolerance"], (0,) * MOST_CHANNELS)
    rule = replace(RULE, **each, shift=0, all_spread=NEVER, all_roughness=NEVER)
    xs, ys = np.tile([[np.inf], [-np.inf]], (4, 1)), np.ones((8, 3))
    np.testing.assert_array_equal(in_c(rule, xs, ys, tmp_path), in_python(rule, xs, ys))


@pytest.mark.parametrize(
    "wrong",
    [
        {"steady": 0},
        {"shift": 31},
        {"low": (0,)},
        {"spread": (NEVER, 0)},
        {"hold": -1},
        {"rows": 2},
    ],
)
def test_settings_that_cannot_work_are_refused(wrong):
    with pytest.raises(UserError, match="A Classifier"):
        replace(RULE, **wrong)
