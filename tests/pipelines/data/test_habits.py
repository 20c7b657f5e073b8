"""What loggers, spreadsheets and hand-sorted folders do to data."""

import re

import numpy as np
import pytest

from tests.pipelines.data.samples import joined, log_rows, noise_rows, parts, read, write

ACTIVITIES = ("walk", "sit", "run")


def table(names, cells, count=300):
    rows = noise_rows(count, 0)
    return [["a", "b", *names]] + [[*row, *cells(i)] for i, row in enumerate(rows)]


@pytest.mark.parametrize(
    ("label", "other"),
    [("state", "state_code"), ("activityLabel", "activity name"), ("mode_name", "mode")],
)
def test_the_label_under_another_name_is_no_input(tmp_path, label, other):
    rows = table([label, other], lambda i: (ACTIVITIES[i // 10 % 3], i // 10 % 3))
    splits = read(write(tmp_path / "t.csv", rows), label_column=label)
    assert splits.encoding.features == ("a", "b")
    assert f"{other} (repeats the label)" in splits.summary


def test_a_measurement_named_like_the_label_is_an_input(tmp_path):
    rows = table(["motor_fault", "motor_speed"], lambda i: (i // 10 % 2, 900 - i % 20 * 5))
    splits = read(write(tmp_path / "t.csv", rows), label_column="motor_fault")
    assert "motor_speed" in splits.encoding.features


def test_a_few_notes_are_no_input(tmp_path):
    def cells(i):
        return ACTIVITIES[i // 10 % 3], "" if i % 10 else f"start {ACTIVITIES[i // 10 % 3]}"

    splits = read(write(tmp_path / "t.csv", table(["label", "Notes"], cells)))
    assert splits.encoding.features == ("a", "b")


@pytest.mark.parametrize("name", ["Name", "volunteer", "Proband"])
def test_people_are_held_out_under_other_words(tmp_path, name):
    rows = table([name, "label"], lambda i: (f"p{i // 60}", ACTIVITIES[i // 10 % 3]))
    splits = read(write(tmp_path / "t.csv", rows))
    assert splits.encoding.features == ("a", "b")
    assert splits.summary.count("by group") == 2


def test_a_person_with_two_devices_stays_in_one_part(tmp_path):
    rows = table(["device", "user", "label"], lambda i: (i // 30, i // 60, ACTIVITIES[i // 5 % 3]))
    splits = read(write(tmp_path / "t.csv", rows))
    assert re.search(r"group +user", splits.summary)
    assert [len(part) for part in parts(splits)] == [6, 2, 2]


@pytest.mark.parametrize(
    "layout",
    ["{label}/{name}/{take}.csv", "S0{n}/{label}/{take}.csv", "{label}/P0{n}_{take}.csv"],
)
def test_people_in_paths_are_groups_and_not_labels(tmp_path, layout):
    people = {}
    for n, name in enumerate(["north", "south", "east", "west", "centre"]):
        for label in ACTIVITIES:
            for take in range(2):
                path = layout.format(label=label, name=name, n=n, take=take)
                write(tmp_path / path, [["a", "b"], *noise_rows(12, len(people))])
                people[path] = n
    splits = read(tmp_path, group_pattern=r"/(\w+)/" if "{name}" in layout else "")
    assert splits.encoding.labels == tuple(sorted(ACTIVITIES))
    assert sum(len({people[example.name] for example in part}) for part in parts(splits)) == 5


def test_a_repeated_header_is_skipped_and_counted(tmp_path):
    rows = log_rows()
    splits = read(write(tmp_path / "twice.csv", [*rows[:50], rows[0], *rows[50:]]))
    np.testing.assert_array_equal(joined(splits), joined(read(write(tmp_path / "t.csv", rows))))
    assert "repeats of the header skipped: 1" in splits.summary


def test_minutes_and_seconds_go_on_past_the_hour(tmp_path):
    def cells(i):
        minutes, seconds = divmod(3550 + i / 2, 60)
        return f"{minutes % 60:02.0f}:{seconds:04.1f}", ACTIVITIES[i // 10 % 3]

    rows = table(["time", "label"], cells)
    splits = read(write(tmp_path / "t.csv", rows))
    np.testing.assert_array_equal(joined(splits), np.float32([row[:2] for row in rows[1:]]))
