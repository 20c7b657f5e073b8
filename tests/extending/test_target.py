"""A target from outside the packages: one class, and one entry in the table."""

import io
import json

import numpy as np
import pytest
from keras import layers

import export
from export.runner import Runner
from export.targets import TARGETS
from export.targets.base import Draft, Target
from pipelines import evaluate, train
from tests.export.models import noise, sequential


class Replay(Runner):
    """A float file whose outputs are rounded to a stated number of decimals."""

    def __init__(self, path):
        with np.load(path) as stored:
            self.stream, self.decimals = export.Stream(bytes(stored["content"])), stored["decimals"]

    @property
    def state(self):
        return self.stream.state

    @state.setter
    def state(self, saved):
        self.stream.state = saved

    def reset(self):
        self.stream.reset()

    def run(self, xs):
        return self.stream.run(xs).round(self.decimals)


class Rounded(Target):
    model = "rounded.npz"
    decimals = 4

    def accept(self, stages):
        if not stages.metadata.streaming:
            raise export.ExportError("it takes only models that stream")

    def write(self, stages, form):
        (content,) = export.targets.target("float").write(stages, form).contents.values()
        file = io.BytesIO()
        np.savez(file, content=np.frombuffer(content, np.uint8), decimals=self.decimals)
        return Draft({self.model: file.getvalue()}, file.tell())

    def open(self, path, name):
        return Replay(path)


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(TARGETS, "rounded", Rounded)


def test_it_is_written_verified_and_can_refuse_or_fail(tmp_path, monkeypatch):
    model, data = sequential(layers.GRU(4), layers.Dense(2)), noise(8, 9, 6)
    result = export.convert(model, data, tmp_path, ["rounded"]).targets["rounded"]
    assert result.verified and result.files == (tmp_path / "rounded.npz",)

    backwards = sequential(layers.GRU(4, go_backwards=True))
    with pytest.raises(export.ExportError, match="rounded: it takes only models that stream"):
        export.convert(backwards, data, tmp_path, ["rounded"])
    monkeypatch.setattr(Rounded, "decimals", 0)
    with pytest.raises(export.VerificationError, match=r"rounded: .*output \d is off"):
        export.convert(model, data, tmp_path, ["rounded"])


class InAFolder(Rounded):
    model = "package"

    def write(self, stages, form):
        (content,) = super().write(stages, form).contents.values()
        return Draft({f"{self.model}/a.npz": content, self.second: b""}, len(content))

    def open(self, path, name):
        return Replay(path / "a.npz")


def test_its_files_go_with_the_next_export_or_are_refused(tmp_path, monkeypatch):
    monkeypatch.setitem(TARGETS, "rounded", InAFolder)
    model, data = sequential(layers.GRU(4), layers.Dense(2)), noise(8, 9, 6)
    monkeypatch.setattr(InAFolder, "second", "elsewhere.h", raising=False)
    with pytest.raises(export.ExportError, match=r"elsewhere\.h"):
        export.convert(model, data, tmp_path, ["rounded"])
    monkeypatch.setattr(InAFolder, "second", "package/b.h")
    export.convert(model, data, tmp_path, ["rounded"])
    export.convert(sequential(layers.GRU(3)), data, tmp_path, ["float"])
    assert [path.name for path in tmp_path.iterdir()] == ["float.tflite"]


def test_the_commands_take_it(tmp_path):
    x = noise(60, 5, 2)
    np.savez(tmp_path / "clips.npz", x=x, y=(x[:, -1, 0] > 0).astype(int))
    flags = [f"--data={tmp_path}/clips.npz", f"--run_dir={tmp_path}/run", "--targets=rounded"]
    train.main([*flags, "--units=4", "--epochs=2"])
    evaluate.main([*flags, f"--output={tmp_path}/scores.json"])
    scores = json.loads((tmp_path / "run" / "metrics.json").read_text())["test"]
    assert scores["rounded"]["accuracy"] == scores["keras"]["accuracy"]
    assert "rounded" in json.loads((tmp_path / "scores.json").read_text())["test"]
