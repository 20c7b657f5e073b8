"""Excel and MATLAB files go through the rules for any table."""

import contextlib
from datetime import datetime

import h5py
import numpy as np
import openpyxl
import pytest
import scipy.io

from pipelines.data.options import DataError
from pipelines.data.streaming import stream
from tests.pipelines.data.samples import joined, log_rows, read, refusal, write

X = np.random.default_rng(0).normal(size=(60, 3)).astype(np.float32)


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def typed(rows):
    cells = [[datetime.fromisoformat(t), float(a), float(b), *rest] for t, a, b, *rest in rows[1:]]
    return [rows[0], *cells]


def test_true_numbers_do_not_settle_the_mark_of_numbers_stored_as_text(tmp_path):
    rows = [[a, f"{abs(b) + 1:.3f}".replace(".", ",")] for a, b, _ in X.tolist()]
    path = workbook(tmp_path / "a.xlsx", log=[["u", "v"], *rows])
    assert "--decimal=comma" in refusal(path, "anomaly")
    expected = np.column_stack([X[:, 0], np.abs(X[:, 1]) + 1])
    np.testing.assert_allclose(joined(read(path, "anomaly", decimal="comma")), expected, atol=1e-3)


def test_a_workbook_is_read_as_its_csv(tmp_path):
    rows = log_rows()
    path = workbook(tmp_path / "a.xlsx", about=[["By Ana"]], log=[["Log"], [], *typed(rows)])
    splits, plain = read(path), read(write(tmp_path / "a.csv", rows))
    assert splits.encoding == plain.encoding
    np.testing.assert_array_equal(joined(splits), joined(plain))
    assert len(list(stream(str(path), splits.encoding))) == 120


def test_one_of_several_sheets_must_be_named(tmp_path):
    path = workbook(tmp_path / "a.xlsx", may=typed(log_rows(60)), june=typed(log_rows(90)))
    assert "--sheet" in refusal(path)
    assert len(joined(read(path, sheet="June"))) == 90
    assert "may, june" in refusal(path, sheet="july")


@pytest.mark.parametrize(
    ("variables", "names"),
    [
        ({"a": X, "rate": 50, "about": "a motor"}, ("a_1", "a_2", "a_3")),
        ({"a": X.T}, ("a_1", "a_2", "a_3")),
        ({"log": {"u": X[:, 0], "v": X[:, 1:]}}, ("log.u", "log.v_1", "log.v_2")),
        ({"time": np.arange(60) / 10, "u": X[:, :2], "v": X[:, 2]}, ("u_1", "u_2", "v")),
    ],
)
@pytest.mark.parametrize("packed", [False, True])
def test_matlab_variables_are_columns(tmp_path, variables, names, packed):
    scipy.io.savemat(path := tmp_path / "a.mat", variables, do_compression=packed)
    splits = read(path, "anomaly")
    assert splits.encoding.features == names
    np.testing.assert_array_equal(joined(splits), X)
    np.testing.assert_array_equal([step.x for step in stream(str(path), splits.encoding)], X)


def test_matlab_7_3(tmp_path):
    with h5py.File(tmp_path / "a.mat", "w", userblock_size=512) as file:
        file["a"] = X.T
    np.testing.assert_array_equal(joined(read(tmp_path / "a.mat", "anomaly")), X)


def test_matlab_arrays_of_two_lengths_need_a_choice(tmp_path):
    scipy.io.savemat(path := tmp_path / "a.mat", {"u": X[:, 0], "v": X[:40, 1]})
    assert "--feature_columns" in refusal(path, "anomaly")
    assert len(joined(read(path, "anomaly", feature_columns=("v",)))) == 40


def test_a_matlab_file_that_unpacks_without_end_is_refused(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"a": np.zeros(2**22)}, do_compression=True)
    assert "on disk" in refusal(tmp_path / "a.mat")


@pytest.mark.parametrize(("place", "value"), [(144, 5), (163, 14), (145, 8), (176, 14)])
def test_a_matlab_header_that_lies_is_refused(tmp_path, place, value):
    scipy.io.savemat(path := tmp_path / "a.mat", {"a": X})
    content = bytearray(path.read_bytes())
    content[place] = value
    assert "what its header says" in refusal(write(path, bytes(content)), "anomaly")


@pytest.mark.parametrize("name", ["a.mat", "a.xlsx"])
def test_damage_gets_one_line(tmp_path, name):
    scipy.io.savemat(tmp_path / "a.mat", {"s": {"a": X[:20]}, "about": "text"})
    workbook(tmp_path / "a.xlsx", log=X[:20].tolist())
    whole, random = (tmp_path / name).read_bytes(), np.random.default_rng(0)
    assert name in refusal(write(tmp_path / name, whole[: len(whole) // 2]))
    for _ in range(40):
        content = bytearray(whole)
        content[random.integers(len(whole))] = random.integers(256)
        with contextlib.suppress(DataError):
            read(write(tmp_path / name, bytes(content)), "anomaly")
