"""No row, recording or person is in two parts."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.pipelines.data.samples import (
    everything,
    joined,
    log_rows,
    noise_rows,
    parts,
    read,
    refusal,
    write,
)


@given(
    people=st.integers(3, 9),
    seed=st.integers(0, 99),
    column=st.sampled_from(["subject", "athlete"]),
)
def test_a_person_is_in_one_part_and_no_row_is_lost(tmp_path, people, seed, column):
    rows = [[column, "a", "b", "label"]]
    for person in range(people):
        for label in (0, 1):
            rows += [[person, *row] for row in noise_rows(8 + person, 2 * person + label, label)]
    declared = "" if column == "subject" else column
    splits = read(write(tmp_path / "t.csv", rows), group_column=declared, data_seed=seed)
    names = [{example.name.split(":")[1] for example in part} for part in parts(splits)]
    assert sum(map(len, names)) == len(set().union(*names)) == people
    assert len(joined(splits)) == len(rows) - 1


def test_people_named_in_paths_stay_together(tmp_path):
    for index in range(24):
        path = tmp_path / f"user{index % 6}" / ["wave", "clap"][index // 12] / f"{index}.csv"
        write(path, [["a", "b"], *noise_rows(9, index)])
    splits = read(tmp_path)
    assert splits.encoding.labels == ("clap", "wave")
    assert [len({e.name[:5] for e in part}) for part in parts(splits)] == [4, 1, 1]


def test_folders_of_labelled_files_stay_together(tmp_path):
    for seed in range(20):
        write(tmp_path / "abcde"[seed % 5] / f"{seed}.csv", log_rows(20, seed))
    assert [len({e.name[0] for e in part}) for part in parts(read(tmp_path))] == [3, 1, 1]


def test_a_folder_per_label_is_stratified_and_copies_stay_together(tmp_path):
    # "train" is a class here, since there is no "test" beside it.
    for offset, (label, count) in enumerate({"bus": 40, "train": 8}.items()):
        for index in range(count):
            rows = noise_rows(9, 100 * offset + index // 2)
            write(tmp_path / label / f"{index}.csv", [["a", "b"], *rows])
    splits = read(tmp_path)
    counts = [np.bincount([example.y for example in part]).tolist() for part in parts(splits)]
    assert counts == [[28, 4], [6, 2], [6, 2]]
    assert sum(len({example.x.tobytes() for example in part}) for part in parts(splits)) == 24


def test_one_recording_is_split_by_time_and_windows_never_overlap(tmp_path):
    rows = [["a", "label"]] + [[i, i // 50 % 2] for i in range(1000)]
    splits = read(write(tmp_path / "t.csv", rows), window=10)
    assert splits.encoding.task == "classify"
    assert joined(splits)[:, 0].tolist() == list(range(1000))
    assert all(e.y == e.x[0, 0] // 50 % 2 and not e.x.flags.owndata for e in everything(splits))


@pytest.mark.parametrize("one_file", [True, False])
def test_activities_recorded_in_turn_reach_every_part(tmp_path, one_file):
    blocks = {label: noise_rows(200, seed, label) for seed, label in enumerate("xyz")}
    if one_file:
        blocks = {"all": [row for rows in blocks.values() for row in rows]}
    for name, rows in blocks.items():
        write(tmp_path / f"{name}.csv", [["a", "b", "label"], *rows])
    counts = [np.bincount(np.concatenate([e.y for e in part])) for part in parts(read(tmp_path))]
    np.testing.assert_allclose(counts, [[140] * 3, [30] * 3, [30] * 3], atol=1)


def test_forecasts_of_several_places_are_tested_on_later_days(tmp_path):
    for seed in range(5):
        write(tmp_path / f"place_{seed}.csv", [row[:3] for row in log_rows(100, seed)])
    splits = read(tmp_path, label_column="temp")
    assert [len(part) for part in parts(splits)] == [5, 5, 5]
    assert len({example.name.partition("[")[2] for example in splits.test}) == 1


def test_named_parts_are_kept(tmp_path):
    for seed, name in enumerate(["train/a.csv", "train/b.csv", "dev/c.csv", "test/d.csv"]):
        write(tmp_path / name, log_rows(20, seed))
    write(tmp_path / "subjects.csv", "who\nnobody\n")
    splits = read(tmp_path)
    names = [[example.name[-5] for example in part] for part in parts(splits)]
    assert names == [["a", "b"], ["c"], ["d"]]
    assert "other files not read (subjects.csv): 1" in splits.summary


def test_test_data_inside_the_folder_is_not_trained_on(tmp_path):
    for seed in range(5):
        write(tmp_path / f"{seed}.csv", log_rows(20, seed))
    splits = read(tmp_path, test_data=str(tmp_path / "3.csv"))
    assert sorted(example.name for example in everything(splits)) == [f"{n}.csv" for n in range(5)]
    assert [example.name for example in splits.test] == ["3.csv"]


def test_leaks_in_given_parts_are_refused(tmp_path):
    header = ["who", "a", "label"]
    train = write(tmp_path / "a.csv", [header] + [[i // 9, i % 7, i % 2] for i in range(36)])
    test = write(tmp_path / "b.csv", [header] + [[3, i % 5, i % 2] for i in range(9)])
    assert "3 is in both" in refusal(train, test_data=str(test), group_column="who")
    assert "too few" in refusal(test, group_column="who")
    assert "nothing is left" in refusal(train, test_data=str(train))
    copy = str(write(test, train.read_text()))
    assert "copy of training" in refusal(train, test_data=copy, ignore_columns=("who",))


def test_flags_that_would_do_nothing_are_refused(tmp_path):
    path = write(tmp_path / "log.csv", log_rows())
    assert "matches no file" in refusal(path, test_pattern="nothing")
    assert "leaves no rows" in refusal(path, test_from="2030-01-01")
    assert "such as 2014-01-31" in refusal(path, test_from="01/02/2024")
    assert "needs a time column" in refusal(path, test_from="2024", ignore_columns=("time",))


def test_validating_on_ends_trains_on_everyone_who_is_not_tested(tmp_path):
    for person in range(5):
        write(tmp_path / f"user{person}.csv", log_rows(100, person))
    splits = read(tmp_path, validate_on_ends=True)
    train, validation, test = ({e.name[:5] for e in part} for part in parts(splits))
    assert train == validation and len(train) == 4 and not train & test
    assert len(joined(splits)) == 500
