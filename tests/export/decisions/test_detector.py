from dataclasses import replace

import numpy as np

from export.decisions.decider import Decider
from export.decisions.detector import Detector
from tests.export.decisions.languages import assert_alike_everywhere

HALF = Detector.one // 2


def test_one_event_for_each_burst_that_outlasts_the_smoothing():
    ys = np.zeros((60, 3))
    ys[5, 1] = ys[10:16, 1] = ys[19:23, 1] = ys[40:50, 2] = 1
    events = Decider(Detector((1, 2), HALF, smoothing=3, hold_off=6)).push(None, ys).events
    assert [(event.step, event.label) for event in events] == [(11, 1), (41, 2)]


def test_an_event_between_two_labels_is_not_lost():
    ys = np.array([[1, 0, 0]] * 4 + [[0.1, 0.42, 0.48]] * 4)
    (event,) = Decider(Detector((1, 2), HALF)).push(None, ys).events
    assert (event.step, event.label, round(event.score, 3)) == (4, 2, 0.9)


def test_a_stride_needs_memory_only_for_its_answers():
    ys = np.repeat([[1, 0], [0, 1], [0, 1], [1, 0], [1, 0], [1, 0], [0, 1], [0, 1]], 100, axis=0)
    rule = Detector((1,), HALF + 1, smoothing=200, hold_off=400, every=100)
    assert len(rule.start().recent) == 2
    assert [event.step for event in Decider(rule).push(None, ys).events] == [200, 700]
    assert len(Decider(replace(rule, hold_off=401)).push(None, ys).events) == 1


def test_every_language_detects_alike(all_languages, tmp_path):
    ys = np.repeat(np.random.default_rng(0).dirichlet([2, 0.3, 0.3], 100), 4, axis=0)
    ys[::37] = [np.nan, np.inf, -1]
    rule = Detector((1, 2), HALF, smoothing=6, hold_off=7, every=2)
    assert assert_alike_everywhere(rule, ys[:, :0], ys, tmp_path)[:, 2].sum() > 3
