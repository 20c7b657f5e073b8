"""What --resume refuses, and that it then leaves everything as it was."""

import itertools
import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

import export
from pipelines import train
from pipelines.training.progress import Progress
from tests.pipelines.folders import unchanged


class Killed(BaseException):
    pass


pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture(scope="module")
def finished(tmp_path_factory, clips, no_report):
    folder = tmp_path_factory.mktemp("finished")
    as_released = ["--refit=0", "--label_smoothing=0", "--weight_decay=0"]
    train.main([*clips, *as_released, "--epochs=1", f"--run_dir={folder}"])
    return folder


@pytest.fixture
def run(finished, tmp_path):
    """A finished run, with a draft from a kill and with no lock file."""
    folder = shutil.copytree(finished, tmp_path / "run", ignore=shutil.ignore_patterns(".lock"))
    (folder / ".partial-1").mkdir()
    return folder


@pytest.fixture
def released(run):
    """The run as the first release wrote it."""
    (run / "checksums.json").unlink()
    edit(run / "flags.txt", "--name=model\n", "")
    export.load_model(run / "model.keras").save(run / "model.keras")
    return run


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def resume(folder, *flags):
    train.main(["--resume", f"--run_dir={folder}", *flags])


def assert_refused(folder, message, *flags):
    with unchanged(folder.parent), pytest.raises(export.UserError, match=message):
        resume(folder, *flags)


def best_epoch(folder):
    return json.loads((folder / "metrics.json").read_text())["best_epoch"]


def test_a_folder_without_a_run_is_not_resumed(tmp_path, clips):
    folder = tmp_path / "typo"
    assert_refused(folder, "holds no run to resume")
    folder.mkdir()
    assert_refused(folder, "holds no run to resume", "--epochs=1")
    assert_refused(folder, "absent.csv", "--data=absent.csv")
    (folder / "thesis.txt").write_text("mine")
    assert_refused(folder, "holds no run to resume")
    assert_refused(folder, "is not empty", *clips)
    for text in ("", "--units=8\n", "Denmark\nNepal\n"):
        (folder / "flags.txt").write_text(text)
        assert_refused(folder, "not written by this kgate")


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("task.json", '{\n "format": 1', '{"format": 2', "Upgrade"),
        ("metrics.json", "{", "", "damaged"),
        ("checksums.json", "sha256", "sha", "damaged"),
        ("flags.txt", "--replicas=1\n", "", "damaged"),
        ("flags.txt", "--units=8", "--units=9", "checkpoints are of another model"),
        ("flags.txt", "--data_seed=0", "--data_seed=1", "data has changed"),
    ],
)
def test_a_refused_resume_changes_no_file(run, name, old, new, message):
    edit(run / name, old, new)
    assert_refused(run, message, "--epochs=2", "--name=other")


def test_other_data_is_noticed_without_checkpoints(run):
    shutil.rmtree(run / "checkpoints")
    edit(run / "flags.txt", "--data_seed=0", "--data_seed=1")
    assert_refused(run, "data has changed")


def nudge(path):
    """By so little that no loss shows it."""
    model = export.load_model(path)
    model.weights[-1].assign(np.nextafter(model.weights[-1].numpy(), 9, dtype="float32"))
    model.save(path)


def drop_softmax(path):
    model = export.load_model(path)
    model.layers[-1].activation = keras.activations.linear
    model.save(path)


def cut_short(path):
    path.write_bytes(path.read_bytes()[:100])


@pytest.mark.parametrize("change", [nudge, drop_softmax, cut_short])
@pytest.mark.parametrize("kind", ["run", "released"])
def test_a_changed_model_is_never_overwritten(request, kind, change):
    folder = request.getfixturevalue(kind)
    change(folder / "model.keras")
    assert_refused(folder, "model.keras has changed", "--epochs=2")


def test_a_model_that_is_changed_during_training_stays(run, monkeypatch):
    monkeypatch.setattr(Progress, "on_epoch", lambda *_: (run / "model.keras").write_text("mine"))
    with pytest.raises(export.UserError, match="give that file another name"):
        resume(run, "--epochs=2")
    assert (run / "model.keras").read_text() == "mine"

    (run / "model.keras").rename(run / "mine.keras")
    resume(run)
    assert best_epoch(run) == 2
    assert not list(run.glob(".partial-*"))


def test_a_released_run_is_known_after_its_checkpoints_have_moved_on(released, monkeypatch):
    def die(_, epoch):
        if epoch.epoch == 3:
            raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Progress, "on_epoch", die)
        resume(released, "--epochs=3")
    (released / "checksums.json").unlink()  # As if that release had been killed there.

    own = (released / "model.keras").read_bytes()
    model = export.load_model(released / "model.keras")
    model.weights[-1].assign_add(np.float32([0.01, 0, 0]))
    model.save(released / "model.keras")
    assert_refused(released, "model.keras has changed")

    (released / "model.keras").write_bytes(own)
    resume(released)
    assert best_epoch(released) == 3


def test_a_kill_before_any_write_leaves_the_model_known(released, tmp_path, monkeypatch):
    """Every file is written by a rename, so these are all the states that a kill can leave."""
    replace, states, numbers = Path.replace, [], itertools.count()

    def keep_state(draft, path):
        states.append(shutil.copytree(released, tmp_path / f"killed-{next(numbers)}"))
        return replace(draft, path)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", keep_state)
        resume(released, "--epochs=2")
    assert best_epoch(released) == 2
    assert len({(state / "model.keras").read_bytes() for state in states}) == 2
    for state in states:
        resume(state, "--epochs=1")
