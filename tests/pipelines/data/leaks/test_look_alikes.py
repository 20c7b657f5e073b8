"""Ordinary inputs that look like leaks, and leaks that look like ordinary inputs."""

import numpy as np
import pytest

from tests.pipelines.data.leaks.test_columns import MOVES, log, offered
from tests.pipelines.data.samples import read, refusal, write

NOISE = np.random.default_rng(3).normal(size=(3, 600))
WALK = NOISE[0].cumsum().round(3)
HEAT = (40 + 15 * NOISE[1]).round(2)
REGRESS = {"label_column": "ref", "window": 5}


@pytest.mark.parametrize(("gain", "noise", "decimals"), [(40, 1, 0), (-0.01, 1e-4, 5)])
def test_a_linear_sensor_with_noise_is_an_input(tmp_path, gain, noise, decimals):
    sensor = (gain * HEAT + noise * NOISE[2]).round(decimals)
    path = log(tmp_path, ["adc", "ref"], lambda i: (sensor[i], HEAT[i]))
    assert read(path, "regress", **REGRESS).encoding.features == ("a", "b", "adc")


@pytest.mark.parametrize("spelling", ["{:.2f}", "{:.5g}", "{}"])
def test_a_restatement_is_named_when_alone_and_kept_in_a_forecast(tmp_path, spelling):
    rows = [[spelling.format(1.8 * heat + 32), heat] for heat in HEAT]
    path = write(tmp_path / "t.csv", [["f", "ref"], *rows])
    keep = offered(refusal(path, "regress", **REGRESS), "feature_columns")
    assert read(path, "regress", **REGRESS, **keep).encoding.features == ("f",)
    assert read(path, label_column="ref").encoding.features == ("ref", "f")


@pytest.mark.parametrize(
    ("clock", "steps"),
    [
        ("time", (20, 35, 50, 25)),
        ("time", (1, 2, 3, 4)),
        ("time", ("wi", "fr", "so", "he")),
        ("", (20, 35, 50, 25)),
    ],
)
def test_steps_within_one_series_are_an_input(tmp_path, clock, steps):
    rows = [[i, steps[i // 150], WALK[i]] for i in range(600)]
    path = write(tmp_path / "t.csv", [row[not clock :] for row in [[clock, "soll", "y"], *rows]])
    assert [c.name for c in read(path, label_column="y").encoding.columns] == ["y", "soll"]


@pytest.mark.parametrize("task", [None, "forecast"])
def test_the_inputs_offered_for_a_forecast_include_its_label(tmp_path, task):
    path = log(tmp_path, ["wo", "y"], lambda i: (i // 150 + 1, 99 * (i // 150) + WALK[i]))
    keep = offered(refusal(path, task, label_column="y"), "feature_columns")
    assert read(path, task, label_column="y", **keep).encoding.features == ("y", "a", "b", "wo")


def test_weekdays_are_an_input_where_seven_series_stop(tmp_path):
    def table(values):
        rows = [[i % 7, round(20 * (i % 7) + values[i], 2)] for i in range(595)]
        return write(tmp_path / "t.csv", [["wt", "y"], *rows])

    assert read(table(NOISE[0]), label_column="y").encoding.features == ("y", "wt")
    walks = NOISE[0, :595].reshape(-1, 7).cumsum(axis=0).ravel()
    assert "--sequence_column=wt" in refusal(table(walks), label_column="y")


@pytest.mark.parametrize("top", [255, 1023, 4095])
def test_full_scale_is_a_reading(tmp_path, top):
    path = log(tmp_path, ["c"], lambda i: [top if i % 23 == 5 else i * 7 % 13])
    assert top in read(path, "forecast", label_column="c").train[0].x


@pytest.mark.parametrize(
    "cells",
    [
        lambda i: (60.1 + i // 50 * 5 % 12, MOVES[i // 50 % 3]),
        lambda i: (60.1 + i // 50 * 5 % 12, MOVES[i // 200]),
        lambda i: (60.1 + i // 10 % 6, MOVES[i // 10 % 3]),
        lambda i: (i // 30 % 10, MOVES[i // 30 % 7 % 3]),
    ],
)
def test_weights_and_ids_that_come_round_stop(tmp_path, cells):
    path = log(tmp_path, ["vaca", "label"], cells)
    assert read(path, **offered(refusal(path), "group_column")).encoding.features == ("a", "b")


@pytest.mark.parametrize("name", ["c", "a"])
@pytest.mark.parametrize("codes", [(-999.9,), (3276.7,), (-999, -998), (-9999, -999, -99.9)])
def test_fractional_and_mixed_codes_are_missing_or_real(tmp_path, codes, name):
    heat = (20 + NOISE[0]).round(2)
    path = log(tmp_path, ["c"], lambda i: [codes[i % len(codes)] if i % 23 == 5 else heat[i]])
    message = refusal(path, label_column=name)
    for flag, kept in (("missing_values", False), ("real_values", True)):
        splits = read(path, label_column=name, **offered(message, flag))
        assert (np.abs(splits.train[0].x).max() > 90) == kept
