"""No row is in two parts, however the windows were cut and saved."""

import numpy as np
import pytest

from tests.pipelines.data.samples import parts, read, refusal, write


def windows(stride, channels, count=150, length=24):
    log = np.random.default_rng(0).normal(size=(count * stride + length, channels))
    starts = np.arange(count) * stride
    return np.stack([log[s : s + length] for s in starts]).round(5), np.arange(count) // 6 % 2


def assert_disjoint(splits):
    pairs = [
        {e.x[row : row + 2].tobytes() for e in part for row in range(len(e.x) - 1)}
        for part in parts(splits)
    ]
    assert sum(map(len, pairs)) == len(set().union(*pairs))


@pytest.mark.parametrize(("stride", "channels"), [(1, 3), (6, 1), (12, 1), (20, 3)])
def test_shuffled_windows_that_overlap_share_no_rows_between_parts(tmp_path, stride, channels):
    x, y = windows(stride, channels, count=900 if stride == 1 else 150)
    order = np.random.default_rng(1).permutation(len(x))
    np.savez(tmp_path / "w.npz", x=x[order], y=y[order])
    splits = read(tmp_path / "w.npz")
    assert_disjoint(splits)
    assert len(splits.train) > 0.45 * len(x)


def test_windows_saved_as_files_share_no_rows(tmp_path):
    for index, (rows, label) in enumerate(zip(*windows(8, 2, count=80), strict=True)):
        write(tmp_path / "ab"[label] / f"{index}.csv", [["u", "v"], *rows])
    assert_disjoint(read(tmp_path))


def test_given_parts_of_shuffled_windows_are_refused(tmp_path):
    x, y = windows(4, 2)
    np.savez(tmp_path / "w.npz", x_train=x[::2], y_train=y[::2], x_test=x[1::2], y_test=y[1::2])
    assert "shares rows" in refusal(tmp_path / "w.npz")


def test_a_test_file_that_repeats_the_end_of_training_keeps_those_rows(tmp_path):
    rows = np.random.default_rng(0).normal(size=(500, 2)).round(4)
    write(tmp_path / "train.csv", [["u", "v"], *rows[:420]])
    write(tmp_path / "test.csv", [["u", "v"], *rows[400:]])
    splits = read(tmp_path, "anomaly")
    assert_disjoint(splits)
    assert sum(len(e.x) for part in parts(splits) for e in part) == 500
