import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from export.decisions.alarm import HIGHEST_SCORE, LONGEST_WINDOW, WHOLE, Alarm, dead_input_at
from export.decisions.decider import Decider
from export.decisions.sensors import NEVER
from export.plumbing.errors import UserError
from tests.export.decisions.languages import assert_alike_everywhere, in_c, in_python, rows_of

HIGHEST = HIGHEST_SCORE / Alarm.one
SEEDS = st.integers(0, 2**32 - 1)
quick = settings(max_examples=25, deadline=None, derandomize=True)


def watching(window=1, threshold=1.0, rate=0.01, **more):
    """A decider whose forecast is 0, so that each sample is its own error."""
    decider = Decider(Alarm.of([0], [1.0], window, threshold, rate, **more))
    push(decider, [0])
    return decider


def push(decider, errors):
    return decider.push(np.reshape(errors, (-1, 1)), np.zeros((len(errors), 1)))


def events(decider, *parts):
    return np.flatnonzero(push(decider, np.concatenate(parts)).event).tolist()


def level(value, steps):
    return np.full(steps, value, float)


@quick
@given(SEEDS, st.sampled_from([1, 2, 7, 300]), st.integers(1, 30), st.integers(-25, 25))
def test_the_score_is_the_documented_one_at_any_scale(seed, channels, window, exponent):
    rng = np.random.default_rng(seed)
    unit = 10.0 ** (exponent + rng.uniform(-3, 3, channels))
    sizes = 10.0 ** rng.uniform(-4, 3, (12, 1))
    xs, ys = np.float32(unit * (sizes * rng.normal(size=(2, 12, channels))))
    xs[rng.random(xs.shape) < 0.1] = np.nan
    targets = rng.permutation(channels)
    rule = Alarm.of(targets.tolist(), unit[targets], window, 1, 0.01)
    squares = np.square((np.float64(xs[1:]) - ys[:-1]) / unit)
    errors = np.append(0, np.sqrt(np.nansum(squares, axis=1) / channels))
    expected = np.convolve(errors, np.ones(window) / window)[: len(xs)]
    scores = Decider(rule).push(xs, ys[:, targets]).score
    np.testing.assert_allclose(scores, expected, rtol=2e-6, atol=3 / Alarm.one)


def test_the_longest_window_neither_overflows_nor_drifts(tmp_path, require):
    require("gcc")
    rule = Alarm.of([0, 1], [1.0, 1.0], LONGEST_WINDOW, 1, 0.01, release=0, hold_off=10_000_000)
    wild = np.random.default_rng(0).uniform(0, 2 * HIGHEST, (LONGEST_WINDOW, 2))
    xs = np.vstack([wild, np.full_like(wild, np.inf), np.full_like(wild, 0.25)])
    rows = in_c(rule, xs, np.zeros_like(xs), tmp_path)
    assert rows[2 * LONGEST_WINDOW - 1, 1] == HIGHEST_SCORE
    assert (rows[-1, 1], rows[:, 2].sum()) == (Alarm.one // 4, 1)


def test_a_forecast_from_a_gap_does_not_count_but_a_broken_one_does():
    xs, ys = np.float32([[5], [np.nan], [5], [5], [5]]), np.float32([[5], [0], [4], [np.nan], [5]])
    rule = Alarm.of([0], [1.0], 1, 2, 0.01, bases=(0,))
    assert Decider(rule).push(xs, ys).score.tolist() == [0, 0, 0, 1, HIGHEST]


def test_a_fault_is_one_alarm_through_its_lulls_and_gaps():
    decider = watching(release=WHOLE // 2, hold_off=10)
    lulls = [level(0, 9), level(3, 1), level(0.9, 60), level(3, 1), level(np.nan, 500)]
    assert events(decider, level(0, 5), level(3, 300), *lulls, level(3, 1)) == [5]
    assert decider.command("alarm_is_on") == 1
    assert events(decider, level(0, 10), level(3, 1)) == [10]


def test_an_alarm_ends_though_the_score_stays_just_under_the_threshold():
    decider = watching(release=WHOLE // 2, hold_off=10)
    assert events(decider, level(3, 1), level(0.9, 81), level(3, 1)) == [0, 82]


def test_a_slight_excess_is_flagged_but_must_last_to_raise_an_alarm():
    decider = watching(release=WHOLE // 2, hold_off=10)
    found = push(decider, [1.125, 1.125, 0, *[1.125] * 5])
    assert found.label.tolist() == [0, 0, -1, 0, 0, 0, 0, 0]
    assert np.flatnonzero(found.event).tolist() == [7]


def test_the_label_is_the_output_that_missed():
    xs = np.float32([[0, 0], [0.5, 0], [0, 9], [0.5, 0], [0.5, 0], [9, 3]])
    found = Decider(Alarm.of([0, 1], [1, 1], 2, 1, 0.01)).push(xs, 0 * xs)
    assert found.label.tolist() == [-1, -1, 1, 1, -1, 0]


def test_a_fault_from_the_start_is_raised_after_the_warm_up():
    assert events(watching(warm_up=6, hold_off=5), level(3, 20)) == [5]


@quick
@given(SEEDS, st.floats(-1, 2), st.sampled_from([0.01, 0.1, 0.5]), st.sampled_from([0, 0.01, 0.3]))
def test_an_adapted_threshold_is_the_quantile_in_any_order(seed, exponent, spread, rate):
    errors = 10**exponent * np.random.default_rng(seed).lognormal(0, spread, 600)
    thresholds = set()
    for order in (errors, np.sort(errors), np.sort(errors)[::-1]):
        decider = watching(rate=rate)
        assert decider.command("adapt", 602) == 1
        found = push(decider, [order[0], *order, np.nan])
        assert (found.label == -1).all() and not found.event.any()
        thresholds.add(decider.threshold)
    (threshold,) = thresholds
    assert threshold == pytest.approx(np.quantile(errors, 1 - rate), rel=0.003 + 0.3 * spread)
    assert np.sum(errors > threshold) <= 600 * rate * 1.1 + 3 * bool(rate)


def test_skipped_steps_and_gaps_do_not_move_the_threshold():
    decider = watching(window=4, rate=0.6)
    push(decider, level(500, 4))
    decider.command("adapt", 1_500)
    push(decider, level(2, 50))
    for _ in range(10):
        decider.command("skip", 5)
        push(decider, [*level(500, 5), *level(2, 10), *level(np.nan, 120), *level(2, 10)])
    assert (decider.memory.lowest, decider.command("adapted")) == (decider.memory.highest, 1)
    assert decider.threshold == pytest.approx(2, rel=0.002)


@pytest.mark.parametrize("fill", [np.nan, np.inf])
def test_a_stretch_that_is_short_or_useless_leaves_the_threshold(fill):
    decider = watching(window=20)
    fewest = decider.rule.fewest_steps
    assert (decider.command("adapt", fewest - 1), decider.command("adapted")) == (0, -1)
    assert (decider.command("adapt", fewest), decider.command("adapted")) == (1, 0)
    push(decider, [*level(2, 100), *level(fill, fewest - 100)])
    assert (decider.command("adapted"), decider.threshold) == (-1, 1)
    assert len(events(decider, level(3, 50))) == 1


def test_the_shortest_stretch_suffices_and_its_threshold_can_be_put_back():
    rule = Alarm.of([0], [1.0], 3, 0.1, 0.01, release=WHOLE // 2, hold_off=5, warm_up=2)
    first, second = Decider(rule), Decider(rule)
    errors = np.random.default_rng(0).exponential(5, 600)
    first.command("adapt", rule.fewest_steps)
    first.reset()
    push(first, errors[: rule.fewest_steps])
    assert first.command("adapted") == 1 and first.threshold > 5
    second.threshold = first.threshold
    first.reset()
    assert events(first, 2 * errors) == events(second, 2 * errors) != []


def guarded(gaps=(16, 16), rests=(32, 32), **more):
    rule = Alarm.of([0, 1], [1, 1], 4, 3, 0.01, longest_gaps=gaps, longest_rests=rests, **more)
    return Decider(rule), np.random.default_rng(0).normal(size=(600, 2))


@pytest.mark.parametrize(("fill", "after"), [(np.nan, 16), (0.0, 33), (np.inf, 33)])
@pytest.mark.parametrize("start", [0, 100])
def test_a_dead_sensor_is_one_event_without_a_label(fill, after, start):
    decider, xs = guarded(hold_off=50, warm_up=40)
    xs[start:300, 1], xs[450:] = fill, 9 * xs[450:]
    found = decider.push(xs[:300], 0 * xs[:300].clip(-1, 1))
    assert [event.step for event in found.events if event.label == -1] == [start + after]
    assert {*map(dead_input_at, found.score[start + after :])} == {1}
    assert (decider.command("dead_input"), decider.command("alarm_is_on")) == (1, 1)
    (fault,) = decider.push(xs[300:], 0 * xs[300:]).events
    assert 150 <= fault.step < 155 and fault.label >= 0 and decider.command("dead_input") == -1


def test_lost_samples_hide_no_fault_and_too_many_are_a_dead_sensor():
    for every, labels in ((4, [0]), (2, [-1])):
        decider, xs = guarded(bases=(0, 1), hold_off=50)
        xs[:, 0] = 5 + xs[:, 0] / 100
        xs[::every] = np.nan
        assert [event.label for event in decider.push(xs, np.zeros_like(xs)).events] == labels


def test_inputs_may_be_sparse_or_rest_and_sound_is_stuck_only_as_a_whole():
    decider, xs = guarded(gaps=(60, 16), rests=(32, NEVER))
    xs[np.arange(600) % 60 > 0, 0], xs[:, 1] = np.nan, 0
    assert not decider.push(xs, np.zeros_like(xs)).events
    decider, xs = guarded(one_sensor=1)
    xs[:, 0] = xs[500:, 1] = 0
    assert [event.step for event in decider.push(xs, 0 * xs).events] == [533]


@quick
@given(SEEDS, st.sampled_from([(3, 3, 3), (16, 20, 16)]))
def test_a_model_is_fed_in_blocks_as_a_device_feeds_it_step_by_step(seed, gaps):
    rng = np.random.default_rng(seed)
    xs = np.float32(rng.normal(size=(200, 3)))
    for start, length in rng.integers(0, [200, 25], (6, 2)):
        xs[start : start + length, rng.random(3) < 0.5] = rng.choice([np.nan, np.nan, 1])
    rule = Alarm.of([1, 0], [1, 1], 2, 1, 0.01, longest_gaps=gaps, longest_rests=(9,) * 3)
    memory, device, host, rows = np.zeros(3), Decider(rule), Decider(rule), []

    def step(x):
        memory[:] = 0.5 * memory + np.nan_to_num(x)
        return np.float32(memory[:2] + memory[2])

    for x in xs:
        y = step([rule.fed(device.memory, x, i) for i in range(3)])
        memory *= device.memory.score >= 0
        rows.append(rows_of(device.push([x], [y]), rule.one))
    memory.fill(0)
    parts = [
        host.feed(part, lambda x: np.array([*map(step, x)]), lambda: memory.fill(0))[1]
        for part in np.split(xs, np.sort(rng.integers(0, 200, 3)))
    ]
    np.testing.assert_array_equal(np.vstack([rows_of(p, rule.one) for p in parts]), np.vstack(rows))


@pytest.mark.parametrize("values", [(), (1, 2), (2**31,), (np.nan,)])
def test_a_command_takes_what_the_device_would(values):
    with pytest.raises(UserError, match="'adapt' takes steps, within 32 bits"):
        watching().command("adapt", *values)


def test_all_languages_raise_the_same_alarms(tmp_path, all_languages):
    rng = np.random.default_rng(0)
    xs, ys = rng.normal(size=(2, 1_500, 3)) * np.repeat(rng.lognormal(0, 1, 50), 30)[:, None]
    for values, odd in ((xs, np.nan), (xs[700:], np.inf), (ys[700:], np.nan), (ys[700:], -3e38)):
        values[rng.random(values.shape) < 0.003] = odd
    more = {"bases": (2, 2), "release": WHOLE // 2, "hold_off": 6, "warm_up": 9}
    more |= {"longest_gaps": (16, 30, 16), "longest_rests": (20, NEVER, 20)}
    xs[900:940, 1], xs[1_100:1_130, 2] = np.nan, 0.5
    rule = Alarm.of([2, 0], [0.5, 3.0], 5, 1.5, 0.2, **more)
    commands = [(50, "adapt", [9]), (99, "adapt", [500]), (200, "skip", [40]), (300, "reset", [])]
    rows = assert_alike_everywhere(rule, xs, ys[:, :2], tmp_path, commands)
    assert {-2, -3} < {*rows[:, 1]}
    assert rows[:, 2].sum() > 5 and (rows[99:599, 0] == -1).all()
    assert (rows[600:, 0] != in_python(rule, xs, ys[:, :2])[600:, 0]).any()


@pytest.mark.parametrize(
    "wrong",
    [
        {"window": 0},
        {"window": 100_001},
        {"gains": ()},
        {"targets": (-1,)},
        {"share": -1},
        {"longest_gaps": (9,)},
    ],
)
def test_settings_that_cannot_work_are_refused(wrong):
    with pytest.raises(UserError, match="alarm"):
        Alarm(**{"targets": (0,), "gains": (1.0,), "window": 1, "threshold": 1} | wrong)
