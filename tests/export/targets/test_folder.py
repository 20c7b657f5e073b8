"""An export is whole or absent, and nothing of another model lies beside it."""

from pathlib import Path

import numpy as np
import pytest
from keras import layers

import export
from export.plumbing.files import write_files
from export.targets.leftovers import remove_export
from tests.export.models import noise, sequential

DATA = noise(6, 10, 6)


def contents(folder):
    paths = sorted(folder.rglob("*"))
    return {str(p.relative_to(folder)): p.read_bytes() if p.is_file() else None for p in paths}


@pytest.fixture
def model():
    return sequential(layers.GRU(4), layers.Dense(2))


def test_a_refusal_of_the_last_target_writes_nothing(tmp_path):
    model = sequential(layers.Embedding(70_000, 2), layers.GRU(2), features=None)
    data = np.random.default_rng(0).integers(70_000, size=(8, 5))
    with pytest.raises(export.ExportError, match=r"70,000 tokens.*work: float, mobile, micro\."):
        export.convert(model, data, tmp_path / "out")
    assert not list(tmp_path.iterdir())
    result = export.convert(model, data, tmp_path, skip_unsupported=True)
    assert result.targets["micro"].verified and result.targets["c"].verdict == "skipped"


def test_another_name_takes_the_place_of_the_first(model, tmp_path):
    export.convert(model, DATA, tmp_path / "fresh", name="second")
    export.convert(model, DATA, tmp_path / "used", name="first_one")
    mine = {"c/main.c": b"1", "c/my_self_test.c": b"2", "android/MyStream.java": b"3", "a": b"4"}
    for name, content in mine.items():
        (tmp_path / "used" / name).write_bytes(content)
    export.convert(model, DATA, tmp_path / "used", name="second")
    assert contents(tmp_path / "used") == contents(tmp_path / "fresh") | mine


def test_other_targets_stay_only_if_they_hold_this_model(model, tmp_path, require):
    require("cc")
    export.convert(model, DATA, tmp_path)
    whole = contents(tmp_path)
    export.convert(model, DATA, tmp_path, ["mobile"])
    assert contents(tmp_path) == whole
    model.layers[-1].kernel.assign(-model.layers[-1].kernel)
    result = export.convert(model, DATA, tmp_path, ["float"])
    assert list(contents(tmp_path)) == ["float.tflite"]
    assert "micro.tflite, of an earlier export, was removed" in result.table()


def test_c_with_other_labels_does_not_stay(model, tmp_path):
    export.convert(model, DATA, tmp_path, ["c"], metadata=export.Metadata(labels=("cat", "dog")))
    export.convert(
        model, DATA, tmp_path, ["float"], metadata=export.Metadata(labels=("dog", "cat"))
    )
    assert list(contents(tmp_path)) == ["float.tflite"]


def test_removing_an_export_leaves_the_users_files(model, tmp_path):
    export.convert(model, DATA, tmp_path)
    (tmp_path / "c" / "main.c").write_bytes(b"mine")
    remove_export(tmp_path)
    assert contents(tmp_path) == {"c": None, "c/main.c": b"mine"}


@pytest.mark.parametrize("fails_at", [3, 25, 40])
def test_an_interrupted_export_leaves_the_earlier_one(model, fails_at, tmp_path, monkeypatch):
    def rename(path, target, rename=Path.rename, calls=iter(range(1000))):  # noqa: B008
        if next(calls) == fails_at:
            raise KeyboardInterrupt
        return rename(path, target)

    export.convert(model, DATA, tmp_path, name="first")
    before = contents(tmp_path)
    monkeypatch.setattr(Path, "rename", rename)
    with pytest.raises(KeyboardInterrupt):
        export.convert(model, DATA, tmp_path, name="second")
    assert contents(tmp_path) == before


def test_the_users_own_build_files_stay(model, tmp_path):
    mine = {"c/CMakeLists.txt": b"add_library(mine model.c)", "c/library.json": b"{}"}
    write_files(tmp_path, mine)
    result = export.convert(model, DATA, tmp_path, ["c"])
    assert "CMakeLists.txt is not kgate's, and stays" in result.table()
    whole = contents(tmp_path)
    assert whole.items() >= mine.items() and "c/zephyr/module.yml" in whole
    export.convert(model, DATA, tmp_path, ["float"])
    assert contents(tmp_path).items() >= whole.items()
    remove_export(tmp_path)
    assert contents(tmp_path) == {"c": None} | mine
