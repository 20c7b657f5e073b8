"""Truncated, foreign and oversized input gets one line, within bounded memory."""

import contextlib
import gzip
import io
import tracemalloc
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from pipelines.data.options import DataError
from pipelines.data.plumbing import limits
from pipelines.tasks import TASKS
from tests.pipelines.data.samples import as_text, log_rows, read, refusal, write


def saved(save):
    save(buffer := io.BytesIO())
    return buffer.getvalue()


CSV = as_text(log_rows(40)).encode()
X = np.random.default_rng(0).uniform(-1, 1, (20, 30, 2))
FILES = {
    "a.csv": CSV,
    "a.csv.gz": gzip.compress(CSV, mtime=0),
    "a.parquet": saved(
        lambda to: pyarrow.parquet.write_table(pyarrow.csv.read_csv(io.BytesIO(CSV)), to)
    ),
    "a.npz": saved(lambda to: np.savez_compressed(to, x=X, y=np.arange(20) % 2)),
    "a.wav": saved(lambda to: soundfile.write(to, X.ravel(), 8000, format="WAV")),
}


@pytest.mark.parametrize("name", FILES)
def test_a_truncated_file_is_named(tmp_path, name):
    assert name in refusal(write(tmp_path / name, FILES[name][: len(FILES[name]) // 2]))


@pytest.mark.parametrize("name", [*FILES, "a.ts", "a.conllu", "a.bin"])
def test_a_foreign_file_is_named(tmp_path, name):
    assert name in refusal(write(tmp_path / name, np.random.default_rng(0).bytes(5000)))


@settings(max_examples=250)
@given(name=st.sampled_from(list(FILES)), place=st.integers(-300, 300), junk=st.binary(max_size=4))
def test_damage_never_gives_a_traceback(tmp_path, name, place, junk):
    content = bytearray(FILES[name])
    content[place : place + len(junk)] = junk
    with contextlib.suppress(DataError):
        assert np.isfinite(read(write(tmp_path / name, bytes(content))).train[0].x).all()


@settings(max_examples=300)
@given(
    cells=st.lists(
        st.sampled_from([*'1,,;\t\n\n\n "#', "2.5", "a", "label", "NA", "1:30"]), max_size=30
    ),
    name=st.sampled_from(["a.csv", "a.txt", "a.conll", "A_TRAIN.txt"]),
    task=st.sampled_from([None, *TASKS]),
)
def test_jumbled_text_never_gives_a_traceback(tmp_path, cells, name, task):
    with contextlib.suppress(DataError):
        assert read(write(tmp_path / name, "".join(cells) * 3), task).train


def test_pickled_arrays_are_never_loaded(tmp_path):
    class Marker:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    np.savez(tmp_path / "a.npz", x=np.array([Marker()]))
    assert "Python objects" in refusal(tmp_path / "a.npz")
    assert not (tmp_path / "ran").exists()


def npz_claiming_a_terabyte(to):
    with zipfile.ZipFile(to, "w") as archive, archive.open("x.npy", "w") as member:
        header = {"descr": "<f4", "fortran_order": False, "shape": (2**20, 2**18)}
        np.lib.format.write_array_header_1_0(member, header)


def parquet_repeating_a_long_string(to):
    column = pa.DictionaryArray.from_arrays(np.zeros(100_000, np.int32), ["x" * 100_000])
    pyarrow.parquet.write_table(pa.table({"a": column}), to)


@pytest.mark.parametrize(
    ("name", "make", "expected"),
    [
        ("a.npz", lambda: saved(npz_claiming_a_terabyte), "shorter than it claims"),
        ("a.npz", lambda: saved(lambda to: np.savez_compressed(to, np.zeros(2**23))), "on disk"),
        ("a.txt.gz", lambda: gzip.compress(b"ab cd\n" * 2**22) * 100, "on disk"),
        ("a.parquet", lambda: saved(parquet_repeating_a_long_string), "bytes of text"),
        ("a.csv", lambda: b"1" * (limits.LINE.most + 1), "in one line"),
        ("a.csv", lambda: b"1," * 5000 + b"1\n", "4,096 columns"),
    ],
)
def test_oversized_input_is_refused_in_little_memory(tmp_path, name, make, expected):
    path = write(tmp_path / name, make())
    tracemalloc.start()
    try:
        assert expected in refusal(path)
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


def test_limits_on_length_and_vocabulary(tmp_path):
    assert "200,000,000" in refusal("synthetic:adding", synthetic_length=10**9)
    assert "1,000,000" in refusal(write(tmp_path / "a.txt", "abc" * 99), vocabulary_size=10**7)
