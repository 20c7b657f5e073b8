"""A stream is encoded exactly as training data is, and never waits for rows it does not need."""

import io
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from pipelines.data.loading import load_encoded
from pipelines.data.options import DataError
from pipelines.data.streaming import stream
from tests.pipelines.data.samples import as_text, log_rows, read, write


def pipe(monkeypatch, chunks):
    """Makes standard input deliver these chunks; the list returned holds those not yet taken."""
    waiting = [chunk.encode() for chunk in chunks]
    buffer = SimpleNamespace(read1=lambda _: waiting.pop(0) if waiting else b"")
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=buffer))
    return waiting


@given(
    samples=st.integers(1, 4),
    size=st.integers(20, 400),
    gaps=st.sets(st.tuples(st.integers(1, 30), st.integers(1, 3)), max_size=12),
)
def test_a_stream_in_any_pieces_equals_the_loaded_file(tmp_path, monkeypatch, samples, size, gaps):
    encoding = read(write(tmp_path / "log.csv", log_rows()), samples_per_step=samples).encoding
    rows = log_rows(30, seed=1)
    for row, column in gaps:
        rows[row][column] = ""
    (example,) = load_encoded(str(write(tmp_path / "new.csv", rows)), encoding).examples
    text = "New day\n" + as_text([row[3::-1] for row in rows], ";")
    pipe(monkeypatch, [text[start : start + size] for start in range(0, len(text), size)])
    steps = list(stream("-", encoding))
    np.testing.assert_array_equal([step.x for step in steps], example.x)
    assert [step.at for step in steps] == [row[0] for row in rows[samples::samples]]
    assert [step.index for step in steps] == list(range(len(example.x)))
    marked = sum(step.missing.sum() for step in steps if step.missing is not None)
    assert marked == (0 if example.missing is None else example.missing.sum())


def test_each_step_comes_before_the_next_row_is_read(tmp_path, monkeypatch):
    encoding = read(write(tmp_path / "log.csv", log_rows())).encoding
    waiting = pipe(monkeypatch, as_text(log_rows(5)).splitlines(keepends=True))
    assert [len(waiting) for _ in stream("-", encoding)] == [4, 3, 2, 1, 0]


def test_interleaved_sequences_keep_their_own_last_values(tmp_path, monkeypatch):
    rows = [["device", "a"]] + [[k, k * i % 7] for k in range(1, 6) for i in range(9)]
    encoding = read(write(tmp_path / "t.csv", rows), "forecast").encoding
    pipe(monkeypatch, ["device,a\nx,1\ny,2\n", "x,\n\ny,NA\n"])
    notes = []
    steps = [(s.sequence[-1], s.index, *s.x) for s in stream("-", encoding, notes.append)]
    assert steps == [("x", 0, 1), ("y", 0, 2), ("x", 1, 1), ("y", 1, 2)]
    assert sorted(notes) == ["blank rows skipped: 1", "missing values filled in a: 2"]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([], "standard input is empty"),
        ([row[:2] for row in log_rows(3)], "no column 'pressure'"),
        ([*log_rows(3), log_rows(1)[1]], "line 5, column 'time'.* earlier"),
    ],
)
def test_a_bad_stream_is_refused(tmp_path, monkeypatch, rows, expected):
    encoding = read(write(tmp_path / "log.csv", log_rows())).encoding
    pipe(monkeypatch, as_text(rows).splitlines(keepends=True))
    with pytest.raises(DataError, match=expected):
        list(stream("-", encoding))


def test_each_file_of_a_folder_is_a_sequence(tmp_path):
    for seed in range(3):
        write(tmp_path / f"{seed}.csv", log_rows(20, seed))
    steps = list(stream(str(tmp_path), read(tmp_path).encoding))
    assert [(s.sequence, s.index) for s in steps if s.last] == [(f"{n}.csv", 19) for n in range(3)]


def test_lines_stream_with_or_without_their_labels(tmp_path, monkeypatch):
    path = write(tmp_path / "lines.txt", "".join(f"{i % 2} a good film {i}\n" for i in range(30)))
    encoding = read(path).encoding
    expected = load_encoded(str(path), encoding).examples[0].x.tolist()
    pipe(monkeypatch, ["A good film 0\n", "more\n"])
    for source in (str(path), "-"):
        steps = list(stream(source, encoding))[:4]
        assert [step.x for step in steps] == expected
        assert [step.last for step in steps] == [False, False, False, True]


def test_audio_streams_from_a_file_and_through_a_real_pipe(tmp_path):
    random = np.random.default_rng(0)
    for index in range(6):
        sound = io.BytesIO()
        soundfile.write(sound, random.uniform(-0.5, 0.5, 850), 8000, format="WAV")
        path = write(tmp_path / "ab"[index % 2] / f"{index}.wav", sound.getvalue())
    splits = read(tmp_path)
    example = splits.test[0]
    path = tmp_path / example.name
    steps = list(stream(str(path), splits.encoding))
    np.testing.assert_allclose([step.x for step in steps], example.x, atol=1e-5)
    np.testing.assert_array_equal(
        np.concatenate([s.samples for s in steps]), example.samples()[:800]
    )
    with (
        subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as cat,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr(sys, "stdin", cat.stdout)
        piped = [step.x for step in stream("-", splits.encoding)]
    np.testing.assert_allclose(piped, example.x, atol=1e-5)
    with pytest.raises(DataError, match="does not take audio"):
        list(stream(str(path), replace(splits.encoding, audio=None)))
