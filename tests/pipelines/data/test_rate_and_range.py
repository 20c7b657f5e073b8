"""New data is put at the rate of training, and refused if it is in another unit."""

import json

import numpy as np
import pytest

from pipelines.data.examples import Encoding, Grid
from pipelines.data.loading import load_encoded
from pipelines.data.options import DataError
from pipelines.data.streaming import stream
from tests.pipelines.data.samples import as_text, joined, read, write
from tests.pipelines.data.test_streaming import pipe


def table(times, values=None):
    values = np.sin(times) if values is None else values
    return [["time", "a"], *zip(np.round(times, 6), values, strict=True)]


def trained(path, values=None, task="forecast", **flags):
    rows = table(np.arange(400) / 25, values)
    encoding = read(write(path / "train.csv", rows), task, **flags).encoding
    return Encoding.from_json(json.loads(json.dumps(encoding.to_json())))


def sequences(path, rows, encoding):
    """As `evaluate` reads them, which must be as `predict` does."""
    new = str(write(path / "new.csv", rows))
    examples, steps = load_encoded(new, encoding).examples, list(stream(new, encoding))
    np.testing.assert_array_equal([s.x for s in steps], np.concatenate([e.x for e in examples]))
    assert [s.index for s in steps] == [i for e in examples for i in range(len(e.x))]
    return examples


@pytest.mark.parametrize("rate", [10, 12.5, 30, 62.5, 100])
def test_another_rate_gives_the_latest_row_at_each_point(tmp_path, monkeypatch, rate):
    encoding, times = trained(tmp_path), np.arange(int(4 * rate) + 1) / rate
    assert encoding.grid == Grid(0.04, False)
    (example,) = sequences(tmp_path, table(times, times), encoding)
    expected = np.floor(np.arange(101) / 25 * rate + 1e-6) / rate
    np.testing.assert_allclose(example.x[:, 0], expected, atol=1e-5)
    pipe(monkeypatch, as_text(table(times, times)).splitlines(keepends=True))
    live = np.ravel([step.x for step in stream("-", encoding)])
    assert abs(len(live) - 101) <= 2
    np.testing.assert_allclose(live[-50:], expected[-50:], atol=0.1)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("kind", ["stamps", "intervals", "slow crystal", "bursts"])
def test_jitter_drops_and_repeats_nothing(tmp_path, kind, seed):
    random, rows = np.random.default_rng(seed), np.arange(600)
    noise = random.uniform(-1, 1, len(rows))
    ticks = {
        "stamps": rows + 0.45 * noise,
        "intervals": (1 + 0.3 * noise).cumsum(),
        "slow crystal": 1.02 * rows + 0.1 * noise,
        "bursts": rows // 4 * 4 + rows % 4 / 100,
    }[kind]
    values = random.normal(size=len(rows)).astype(np.float32)
    (example,) = sequences(tmp_path, table(ticks / 25, values), trained(tmp_path))
    np.testing.assert_array_equal(example.x[:, 0], values)
    np.testing.assert_array_equal(joined(read(tmp_path / "new.csv", "forecast"))[:, 0], values)


def test_a_short_gap_is_filled_and_a_long_one_starts_a_sequence(tmp_path):
    times = np.r_[0:40, 43:80, 300:340] / 25
    first, second = sequences(tmp_path, table(times), trained(tmp_path))
    assert (len(first.x), len(second.x)) == (80, 40)
    assert np.flatnonzero(first.missing).tolist() == [40, 41, 42]
    assert (first.x[40:43] == first.x[39]).all()
    (whole,) = sequences(tmp_path, table(times), trained(tmp_path, resample=False))
    assert len(whole.x) == len(times)


def test_training_recordings_are_brought_to_the_usual_rate_with_their_labels(tmp_path):
    for index, rate in enumerate([25] * 7 + [100] * 3):
        times = np.arange(4 * rate) / rate
        rows = [[t, np.sin(t + 5 * index), "ab"[int(t) % 2]] for t in times]
        write(tmp_path / f"{index}.csv", [["time", "x", "label"], *rows])
    labels = joined(read(tmp_path, "tag"), "y")
    np.testing.assert_array_equal(labels, np.arange(1000) // 25 % 2)


@pytest.mark.parametrize("name", ["timestamp", "Zeit"])
def test_new_data_may_call_its_time_otherwise(tmp_path, name):
    rows = [[name, "a"], *table(np.arange(200) / 100)[1:]]
    (example,) = sequences(tmp_path, rows, trained(tmp_path))
    assert len(example.x) == 50


def test_a_time_column_in_another_unit_is_refused(tmp_path):
    with pytest.raises(DataError, match=r"every 40, and the model takes one every 0\.04"):
        sequences(tmp_path, table(np.arange(50) * 40), trained(tmp_path))


@pytest.mark.parametrize("reader", [load_encoded, lambda *given: list(stream(*given))])
@pytest.mark.parametrize(
    ("factor", "words"), [(1000, "1,000 times the"), (0.01, "100 times smaller than")]
)
def test_values_in_another_unit_are_refused(tmp_path, reader, factor, words):
    values = 100 + np.sin(np.arange(400))
    new = write(tmp_path / "new.csv", table(np.arange(50) / 25, factor * values[:50]))
    with pytest.raises(DataError, match=f"column 'a'.* {words}"):
        reader(str(new), trained(tmp_path, values))


def test_an_anomaly_detector_takes_a_violent_fault_but_not_another_unit(tmp_path):
    encoding, times = trained(tmp_path, task="anomaly"), np.arange(99) / 25
    assert sequences(tmp_path, table(times, 20 * np.sin(times)), encoding)
    with pytest.raises(DataError, match="1,000 times"):
        sequences(tmp_path, table(times, 1000 * np.sin(times)), encoding)


def test_a_spike_and_a_meter_that_went_on_rising_pass(tmp_path):
    times, spiked = np.arange(50) / 25, np.r_[[1e4] * 5, np.ones(45)]
    assert sequences(tmp_path, table(times, spiked), trained(tmp_path))
    meter = np.random.default_rng(0).integers(9, size=400).cumsum()
    encoding = trained(tmp_path, meter)
    assert sequences(tmp_path, table(times, 1e6 + meter[:50]), encoding)
    with pytest.raises(DataError, match="column 'a'"):
        sequences(tmp_path, table(times, 1000 * meter[:50]), encoding)


NOISE = np.random.default_rng(0).normal(size=400)


@pytest.mark.parametrize("task", ["forecast", "anomaly"])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        pytest.param(100 + NOISE, np.r_[100 + NOISE[:140], 0.3 + NOISE[:60] / 300], id="stops"),
        pytest.param(NOISE / 100, np.r_[4 * NOISE[:100], NOISE[:100] / 100], id="shakes"),
        pytest.param(22 + NOISE, 2 + NOISE, id="winter"),
        pytest.param(22 + NOISE, 300 + NOISE, id="overheats"),
        pytest.param(9.8 + NOISE / 2, NOISE / 50, id="on its side"),
        pytest.param(NOISE.clip(1) - 1, np.r_[np.zeros(300), 500 + 99 * NOISE[:20]], id="storm"),
    ],
)
def test_a_fault_or_a_season_is_no_other_unit(tmp_path, task, old, new):
    assert sequences(tmp_path, table(np.arange(len(new)) / 25, new), trained(tmp_path, old, task))


def test_a_live_stream_is_stopped_only_if_it_began_out_of_range(tmp_path, monkeypatch):
    encoding, times = trained(tmp_path, NOISE), np.arange(400) / 25
    rows = table(times, np.r_[NOISE[:16], 1000 * NOISE[16:]])
    pipe(monkeypatch, as_text(rows).splitlines(keepends=True))
    assert len(list(stream("-", encoding))) == 400
    pipe(monkeypatch, as_text(table(times, 1000 * NOISE)).splitlines(keepends=True))
    with pytest.raises(DataError, match="1,000 times"):
        list(stream("-", encoding))


@pytest.mark.parametrize("rate", [30, 62.5, 75, 80, 90])
def test_rounded_times_give_the_mean_rate_and_no_new_steps(tmp_path, monkeypatch, rate):
    rows = table((np.arange(400) / rate).round(2), NOISE)
    splits = read(write(tmp_path / "train.csv", rows), "forecast")
    assert splits.encoding.grid.period == pytest.approx(1 / rate, rel=0.01)
    assert len(joined(splits)) == 400
    pipe(monkeypatch, as_text(rows).splitlines(keepends=True))
    assert len(list(stream("-", splits.encoding))) == 400


def test_a_stall_does_not_cut_a_clip_that_has_one_label(tmp_path):
    times = np.where(np.arange(200) % 50 == 49, 250, 10).cumsum()
    for index in range(12):
        values = np.random.default_rng(index).normal(size=200)
        clip = write(tmp_path / "ab"[index % 2] / f"{index}.csv", table(times, values))
    splits = read(tmp_path, "classify")
    assert {len(example.x) for example in splits.train} == {200}
    assert [step.index for step in stream(str(clip), splits.encoding)] == list(range(200))


@pytest.mark.parametrize("hours", [[0], range(6, 22)])
def test_nights_and_weekends_are_no_lost_rows(tmp_path, hours):
    days = np.busday_offset("2024-01-01", np.arange(400 // len(hours)))
    dates = [f"{day} {hour:02}:00" for day in days for hour in hours]
    rows = [["date", "a"], *zip(dates, NOISE, strict=True)]
    splits = read(write(tmp_path / "train.csv", rows), "forecast")
    assert (len(splits.train), len(joined(splits))) == (1, 400)
    encoding = Encoding.from_json(json.loads(json.dumps(splits.encoding.to_json())))
    assert encoding.grid == splits.encoding.grid
    (example,) = sequences(tmp_path, rows[:3] + rows[4:51], encoding)
    assert np.flatnonzero(example.missing).tolist() == [2]


def test_a_smaller_unit_is_refused_for_a_level_that_swings_widely(tmp_path):
    values = 1 + np.sin(np.arange(400)) / 2
    with pytest.raises(DataError, match="1,000 times smaller"):
        sequences(tmp_path, table(np.arange(400) / 25, values), trained(tmp_path, 1000 * values))
