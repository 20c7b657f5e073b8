"""Clocks and units that are easy to take for something else."""

import numpy as np
import pytest

from pipelines.data.loading import load_encoded
from pipelines.data.options import DataError
from pipelines.data.streaming import stream
from tests.pipelines.data.samples import everything, noise_rows, read, refusal, write


def table(path, **columns):
    return write(path, [[*columns], *zip(*columns.values(), strict=True)])


def noise(count, seed=0):
    return np.random.default_rng(seed).normal(size=count).round(4)


@pytest.mark.parametrize("minutes", [60, 15])
def test_office_hours_have_a_rate_and_stay_one_sequence(tmp_path, minutes):
    times = np.arange("2024-01-01T00:00", "2024-03-01T00:00", minutes, "datetime64[m]")
    hours = times.astype("datetime64[h]").astype(int) % 24
    times = times[np.is_busday(times.astype("datetime64[D]")) & (hours >= 9) & (hours < 17)]
    splits = read(table(tmp_path / "log.csv", when=times, load=noise(len(times))))
    assert splits.encoding.grid.period == 60 * minutes
    assert len(everything(splits)) == 3 and sum(len(e.x) for e in everything(splits)) == len(times)


def test_a_meter_of_the_size_of_unix_time_is_an_input_beside_elapsed_time(tmp_path):
    elapsed, steps = 10 * np.arange(200), np.random.default_rng(0).integers(1, 90, 200)
    path = table(tmp_path / "a.csv", time=elapsed, wh=1_200_000_000 + steps.cumsum(), u=noise(200))
    assert read(path, "anomaly").encoding.features == ("wh", "u")
    path = table(path, millis=100 * elapsed, rtc=1_700_000_000 + elapsed // 10, u=noise(200))
    assert read(path, "anomaly").encoding.features == ("u",)


def test_days_as_excel_counts_them_are_dates(tmp_path):
    days = (45_292 + np.arange(240) / 24).round(6)
    splits = read(table(tmp_path / "a.csv", Date=days, load=noise(240)), test_from="2024-01-10")
    assert (str(splits.encoding.grid), len(splits.test[0].x)) == ("every 3600 s", 24)


def test_a_clock_that_starts_over_stops_without_a_label_too(tmp_path):
    uneven = np.concatenate([20 * np.arange(n) for n in (50, 70, 40, 90, 50)])
    path = table(tmp_path / "a.csv", uhr=uneven, u=noise(300), v=noise(300, 1))
    assert "'uhr' starts over after stretches of unequal" in refusal(path, "anomaly")
    even, levels = np.arange(300) % 36 * 10, 50 * noise(9, 2).repeat(36)[:300]
    assert "where 'u' jumps" in refusal(table(path, uhr=even, u=levels + noise(300)), "anomaly")
    path = table(path, angle=even, u=noise(300), rad=np.radians(even).round(3))
    assert "angle" in read(path, "anomaly").encoding.features


def uses(path, encoding):
    return (lambda: load_encoded(str(path), encoding), lambda: list(stream(str(path), encoding)))


def test_another_unit_is_refused_in_a_column_of_mostly_zeros(tmp_path):
    def save(rain):
        return table(tmp_path / "a.csv", rain=rain, u=[row[0] for row in noise_rows(600, 0)])

    rain = np.where(np.arange(600) % 50 < 5, np.abs(noise(600, 1)) + 0.2, 0)
    encoding = read(save(rain), "forecast").encoding
    for use in uses(save(1_000 * rain), encoding):
        with pytest.raises(DataError, match=r"'rain'.* 1,000 times"):
            use()
    assert all(use() for use in uses(save(900.0 * (np.arange(600) // 30 == 7)), encoding))


def test_a_far_smaller_unit_is_refused_for_a_wave_but_rest_is_not(tmp_path):
    def save(wave):
        return table(tmp_path / "a.csv", wave=wave, u=noise(600))

    wave = np.sin(np.arange(600) / 3) + noise(600, 1) / 20
    encoding = read(save(wave), "forecast").encoding
    for use in uses(save(wave / 1_000), encoding):
        with pytest.raises(DataError, match=r"'wave'.* 1,000 times smaller"):
            use()
    for fine in (noise(600, 2) / 1_000, wave / 10, wave * np.where(np.arange(600) < 500, 1e-3, 1)):
        assert all(use() for use in uses(save(fine), encoding))
