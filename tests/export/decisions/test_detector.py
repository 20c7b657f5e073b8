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


def test_every_language_detects_alike(all_languages, tmp_path):
    ys = np.repeat(np.random.default_rng(0).dirichlet([2, 0.3, 0.3], 100), 4, axis=0)
    ys[::37] = [np.nan, np.inf, -1]
    rule = Detector((1, 2), HALF, smoothing=5, hold_off=7)
    assert assert_alike_everywhere(rule, ys[:, :0], ys, tmp_path)[:, 2].sum() > 3
