"""What `benchmarks.accuracy` hands to each rival, and what it refuses before any training."""

import re
from pathlib import Path

import numpy as np
import pytest

from benchmarks import accuracy
from export.plumbing.errors import UserError
from pipelines import train
from pipelines.data.examples import UNLABELLED, Example


@pytest.fixture
def data(tmp_path):
    for path in (path for case in accuracy.CASES.values() for path in case.files(str(tmp_path))):
        path.parent.mkdir(exist_ok=True)
        path.touch()
    return tmp_path


@pytest.mark.parametrize("name", accuracy.CASES)
def test_each_case_gives_flags_that_train_takes(name):
    for flags in accuracy.CASES[name].flags("my {sets}", Path("my {sets}/rows.csv")):
        assert train.read_config(flags).data.data.startswith("my {sets}/")


def test_a_pattern_keeps_its_braces():
    (flags,) = accuracy.CASES["speech_commands_mini"].flags("data", Path())
    pattern = train.read_config(flags).data.test_pattern
    assert re.search(pattern, "yes/d0426d63_nohash_0.wav")
    assert not re.search(pattern, "yes/0d426d63_nohash_0.wav")


@pytest.mark.parametrize("name", ["uea/Libras_TEST.ts", "forecasting/ETTh1.csv", "noise/train"])
def test_missing_data_is_named_before_the_first_run(name, data):
    (data / name).unlink()
    with pytest.raises(UserError, match=f"needs .*{name}"):
        accuracy.main([f"--data={data}"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--epoch=1", "Did you mean --epochs"), ("--seed=4", "sets --seed"), ("'--units", "split")],
)
def test_bad_train_flags_are_refused(flags, message, data):
    with pytest.raises(UserError, match=message):
        accuracy.main([f"--data={data}", f"--train_flags={flags}"])


def test_a_failed_run_keeps_the_rows_before_it(data, monkeypatch, capsys):
    def measure_kgate(flags, metric, seed):
        assert flags[-2:] == ["--epochs=1", "--units=8"]
        if "Libras" in flags[0]:
            raise UserError("It failed.")
        return {"kgate": 0.5 + seed / 10}

    monkeypatch.setattr(accuracy, "measure_kgate", measure_kgate)
    monkeypatch.setattr(accuracy, "measure_minirocket", lambda flags, seed: {"MiniRocket": 0.25})
    with pytest.raises(UserError, match="It failed"):
        accuracy.main(
            [f"--data={data}", "--cases=ERing,Libras", "--train_flags=--epochs=1 --units=8"]
        )
    _, row, note = capsys.readouterr().out.splitlines()
    assert row.split() == ["ERing", "accuracy", "60.0%", "25.0%", "98.9%"]
    assert "not the defaults" in note


def test_clips_are_stretched_to_one_length():
    clips = [Example("", np.linspace([0, 8], [8, 0], n), np.int32(n)) for n in (3, 9, 20)]
    x, y = accuracy.panel(clips, 9)
    np.testing.assert_allclose(x, [[range(9), range(8, -1, -1)]] * 3, atol=1e-6)
    assert y.tolist() == [3, 9, 20]


def test_a_recording_gives_the_windows_that_end_on_a_label():
    labels = np.array([5, 5, 1, 5, 5, UNLABELLED, 5, 5, 2, 5])
    x, y = accuracy.panel([Example("", np.arange(10.0)[:, None], labels)], 3)
    assert (x.tolist(), y.tolist()) == ([[[0, 1, 2]], [[6, 7, 8]]], [1, 2])
