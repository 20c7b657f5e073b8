"""Identities, answers and series are told from inputs by their values."""

import re
import shlex

import numpy as np
import pytest

from pipelines.data.options import DataOptions
from pipelines.data.streaming import stream
from tests.pipelines.data.samples import everything, noise_rows, parts, read, refusal, write

MOVES = ("gehen", "liegen", "rennen")


def log(tmp_path, names, cells, count=600):
    rows = [[*row, *cells(i)] for i, row in enumerate(noise_rows(count, 0))]
    return write(tmp_path / "log.csv", [["a", "b", *names], *rows])


def offered(message, name):
    """The value that a message gives for a flag."""
    (value,) = shlex.split(re.search(rf"--{name}=(\S+?)[.,]?( |$)", message)[1])
    return {name: tuple(value.split(",")) if getattr(DataOptions, name) == () else value}


def keys_by_part(splits, place=1):
    return [{re.split(r"[:\[]", e.name)[place] for e in part} for part in parts(splits)]


@pytest.mark.parametrize(
    "cell", [lambda k: 7 * k, lambda k: "xyz"[k], lambda k: int(k == 1), lambda k: k / 4]
)
def test_a_column_that_follows_from_the_label_is_left_out(tmp_path, cell):
    path = log(tmp_path, ["zustand", "label"], lambda i: (cell(i // 20 % 3), MOVES[i // 20 % 3]))
    assert read(path).encoding.features == ("a", "b")
    columns = read(path, feature_columns=("zustand", "a")).encoding.columns
    assert [column.name for column in columns] == ["zustand", "a"]


def test_a_column_that_restates_the_folder_is_left_out(tmp_path):
    for n in range(12):
        write(tmp_path / MOVES[n % 3] / f"{n}.csv", [["a", "b", "k"], *noise_rows(9, n, n % 3)])
    assert read(tmp_path).encoding.features == ("a", "b")


def test_a_number_in_other_units_is_left_out(tmp_path):
    heat = np.random.default_rng(1).normal(20, 8, 600).round(2)
    path = log(tmp_path, ["c", "f"], lambda i: (heat[i], round(1.8 * heat[i] + 32, 2)))
    assert read(path, "regress", label_column="c", window=5).encoding.features == ("a", "b")


def test_a_label_with_spaces_between_thousands_is_a_number(tmp_path):
    path = log(tmp_path, ["menge"], lambda i: [f"{10 + i % 7} {i:03}.5"])
    assert read(path, label_column="menge").train[0].x[1, 0] == 11_001.5


def test_a_finer_class_stops(tmp_path):
    path = log(tmp_path, ["fein", "label"], lambda i: (i // 10 % 6, MOVES[i // 10 % 3]))
    assert read(path, **offered(refusal(path), "ignore_columns")).encoding.features == ("a", "b")


@pytest.mark.parametrize("spell", [int, "tier{}".format, lambda k: 70.5 + k])
def test_a_shared_code_stops_and_each_flag_gives_its_reading(tmp_path, spell):
    path = log(
        tmp_path, ["kuh", "trial", "label"], lambda i: (spell(i // 60), i // 10, i // 10 % 2)
    )
    message = refusal(path)
    splits = read(path, **offered(message, "group_column"))
    assert sum(map(len, keys_by_part(splits))) == 10 and splits.encoding.features == ("a", "b")
    assert "kuh" in read(path, **offered(message, "feature_columns")).encoding.features[-1]


@pytest.mark.parametrize("flags", [{}, {"sequence_column": ("trial",)}])
@pytest.mark.parametrize(("name", "count"), [("pilot_id", 10), ("fahrer", 70)])
def test_a_shared_id_is_the_group(tmp_path, name, count, flags):
    def cells(i):
        return f"nr{i // 30}", i // 10, i // 10 % 2

    splits = read(log(tmp_path, [name, "trial", "label"], cells, 30 * count), **flags)
    assert sum(map(len, keys_by_part(splits, 2 if flags else 1))) == count
    assert splits.encoding.features == ("a", "b")


@pytest.mark.parametrize("flags", [{}, {"feature_columns": ("a", "b")}])
@pytest.mark.parametrize("tick", [1, 20])
def test_a_code_that_is_new_where_a_count_starts_over_numbers_sequences(tmp_path, tick, flags):
    path = log(tmp_path, ["motor", "takt"], lambda i: [7 * (i // 30), tick * (i % 30)])
    assert [one.x.shape for one in everything(read(path, "anomaly", **flags))] == [(30, 2)] * 20


def test_identities_count_though_feature_columns_leaves_them_out(tmp_path):
    flags = {"feature_columns": ("a", "b")}
    path = log(tmp_path, ["wer", "label"], lambda i: [f"n{i // 60}", MOVES[i // 20 % 3]])
    assert "group      wer" in read(path, **flags).summary
    path = log(tmp_path, ["lauf", "label"], lambda i: [i // 20, MOVES[i // 40 % 3]])
    flags |= offered(refusal(path, **flags), "sequence_column")
    assert len(everything(read(path, **flags))) == 30
    names = ["motor", "trial", "label"]
    path = log(tmp_path, names, lambda i: [i // 60, i // 20, MOVES[i // 60 % 3]])
    assert "group      motor" in read(path, feature_columns=("a", "b")).summary
    path = log(tmp_path, ["akku", "label"], lambda i: [99 - i // 60, MOVES[i // 20 % 3]])
    assert "group" not in read(path, feature_columns=("a", "b")).summary


def test_numbered_stretches_stop_until_they_are_sequences(tmp_path):
    rows = [[i // 30 + 1, *row] for i, row in enumerate(noise_rows(240, 0))]
    path = write(tmp_path / "fleet.txt", rows)
    splits = read(path, "anomaly", **offered(refusal(path, "anomaly"), "sequence_column"))
    assert [example.x.shape for example in everything(splits)] == [(30, 2)] * 8


def test_stretches_that_each_hold_every_class_are_the_groups(tmp_path):
    path = log(tmp_path, ["wer", "label"], lambda i: [i // 60 + 1, MOVES[i // 20 % 3]])
    splits = read(path)
    assert splits.encoding.features == ("a", "b")
    people = [{one.name for one in part} for part in (splits.train, splits.validation, splits.test)]
    assert sum(map(len, people)) == len(set().union(*people)) == 10
    without = write(tmp_path / "new.csv", [["a", "b"], *noise_rows(20, 1)])
    assert len(list(stream(str(without), splits.encoding))) == 20


def test_a_number_for_each_file_is_left_out(tmp_path):
    for n in range(6):
        rows = [[*row, MOVES[i // 5 % 3]] for i, row in enumerate(noise_rows(30, n, 40 + n))]
        write(tmp_path / f"{n}.csv", [["a", "b", "wer", "label"], *rows])
    assert read(tmp_path).encoding.features == ("a", "b")


@pytest.mark.parametrize(
    "cell",
    [
        lambda i: 100 - i // 47,
        lambda i: 21 + i // 130,
        lambda i: i // 33 % 2,
        lambda i: 70 + 20 * (i // 100 % 3) + i // 10 * 7 % 9,
        lambda i: round(3.2 + i / 50 + 0.003 * np.sin(i * i), 3),
    ],
)
def test_slow_sensors_and_switches_are_inputs(tmp_path, cell):
    path = log(tmp_path, ["c", "label"], lambda i: (cell(i), MOVES[i // 100 % 3]))
    assert read(path).encoding.features == ("a", "b", "c")


@pytest.mark.parametrize("by_key", [False, True])
@pytest.mark.parametrize("flags", [{}, {"feature_columns": ("menge",)}])
def test_rows_of_one_time_are_series_under_any_number_of_keys(tmp_path, by_key, flags):
    random = np.random.default_rng(0)
    rows = [
        [f"2023-03-{day:02}", shop, good, round(100 * shop + random.normal(), 2)]
        for day in range(1, 31)
        for shop in (3, 8, 9)
        for good in ("tee", "reis")
    ]
    rows = sorted(rows, key=lambda row: row[1:3]) if by_key else rows
    path = write(tmp_path / "t.csv", [["tag", "laden", "ware", "menge"], *rows])
    splits = read(path, label_column="menge", **flags)
    assert splits.encoding.features == ("menge",) and [*map(len, parts(splits))] == [6, 6, 6]
    assert all(np.ptp(example.x) < 10 for example in everything(splits))


def test_hours_under_a_date_are_not_taken_for_series(tmp_path):
    walk = np.random.default_rng(0).normal(size=480).cumsum().round(2)
    rows = [[f"2023-03-{i // 24 + 1:02}", i % 24, walk[i]] for i in range(480)]
    path = write(tmp_path / "t.csv", [["tag", "std", "last"], *rows])
    assert "--sequence_column=std" in refusal(path, label_column="last")


def test_the_hour_of_a_daily_cycle_is_an_input(tmp_path):
    noise = np.random.default_rng(0).random(600).round(2)
    rows = [[3600 * i, i % 24, 9 * (i % 24) + noise[i]] for i in range(600)]
    path = write(tmp_path / "t.csv", [["time", "std", "last"], *rows])
    assert read(path, label_column="last").encoding.features == ("last", "std")


def test_series_that_no_column_tells_apart_stop(tmp_path):
    noise = np.random.default_rng(0).random(90).round(2)
    rows = [[f"2023-03-{i // 3 + 1:02}", 100 * (i % 3) + noise[i]] for i in range(90)]
    path = write(tmp_path / "t.csv", [["tag", "last"], *rows])
    assert len(read(path, **offered(refusal(path), "ignore_columns")).train) == 1


def test_people_in_a_table_sorted_by_label_are_the_groups(tmp_path):
    path = log(tmp_path, ["wer", "label"], lambda i: (i // 40 % 5, MOVES[i // 200]))
    splits = read(path)
    assert "wer" not in splits.encoding.features and "by group" in splits.summary


def test_a_forecast_with_named_groups_is_tested_on_later_rows_of_others(tmp_path):
    path = log(tmp_path, ["time", "ort"], lambda i: (i // 6, "uvwxyz"[i % 6]))
    splits = read(path, label_column="a", group_column="ort")
    assert sum(map(len, keys_by_part(splits))) == 6
    assert splits.test[0].name.endswith("[85:100]") and len(splits.train[0].x) <= 70


def test_a_forecast_does_not_add_to_feature_columns(tmp_path):
    path = log(tmp_path, ["rest"], lambda i: [99 - i % 97])
    flags = {"label_column": "rest", "feature_columns": ("a", "b")}
    assert "--feature_columns=rest,a,b" in refusal(path, "forecast", **flags)
    assert read(path, "regress", window=5, **flags).encoding.features == ("a", "b")
    encoding = read(path, **flags).encoding
    assert (encoding.task, encoding.features) == ("estimate", ("a", "b"))


@pytest.mark.parametrize("marks", [(0, 1), ("gut", "defekt"), (1, -1)])
def test_a_flag_may_be_the_answer_to_an_anomaly_task(tmp_path, marks):
    path = log(tmp_path, ["panne"], lambda i: [marks[i % 100 > 80]])
    splits = read(path, "anomaly", **offered(refusal(path, "anomaly"), "label_column"))
    assert splits.encoding.features == ("a", "b")


@pytest.mark.parametrize("code", [-200, -5, 9999])
def test_a_number_far_from_its_column_is_missing_or_real_as_the_user_says(tmp_path, code):
    path = log(tmp_path, ["c"], lambda i: [code if i % 23 == 5 else i * 7 % 13 / 5])
    message = refusal(path, label_column="c")
    for flag, kept in (("missing_values", False), ("real_values", True)):
        splits = read(path, label_column="c", **offered(message, flag))
        assert (code in splits.train[0].x) == kept


def test_either_level_of_crossed_folders_can_be_chosen(tmp_path):
    for n in range(27):
        path = tmp_path / ["ost", "sued", "west"][n % 3] / MOVES[n // 9] / f"{n}.csv"
        write(path, [["a", "b"], *noise_rows(9, n)])
    choices = re.findall("--label_pattern='(.*?)' --group_pattern='(.*?)'", refusal(tmp_path))
    found = [read(tmp_path, label_pattern=one, group_pattern=other) for one, other in choices]
    assert [splits.encoding.labels for splits in found] == [("ost", "sued", "west"), MOVES]
