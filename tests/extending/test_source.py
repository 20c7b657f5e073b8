"""A source from outside the packages: one function and one table entry."""

import json
from pathlib import Path

import numpy as np
import pytest

from pipelines import predict, train
from pipelines.data.loading import load
from pipelines.data.options import DataOptions
from pipelines.data.recordings import File
from pipelines.data.sources import SOURCES, DataSource
from pipelines.data.sources.arrays import ArrayCorpus
from pipelines.report import page


def read_json_lines(files, request):
    corpus = ArrayCorpus(request)
    for file in files:
        for index, clip in enumerate(map(json.loads, file.path.read_text().splitlines())):
            corpus.add(file, index, clip["samples"], [[clip["kind"]]])
    return corpus.finish(["level"])


def write_clips(path):
    noise = np.random.default_rng(0).normal(0, 0.1, (60, 4))
    kinds = ["low", "high"] * 30
    samples = (noise + np.arange(60)[:, None] % 2).tolist()
    clips = ({"kind": kind, "samples": x} for kind, x in zip(kinds, samples, strict=True))
    path.write_text("\n".join(map(json.dumps, clips)))
    return kinds


def test_a_new_source_is_trained_on_and_predicted_from(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(SOURCES, "jsonl", DataSource(read_json_lines, (".jsonl",)))
    monkeypatch.setattr(page, "CHAPTERS", {})  # Drawing is slow.
    kinds = write_clips(tmp_path / "clips.jsonl")
    where = [f"--data={tmp_path / 'clips.jsonl'}", f"--run_dir={tmp_path / 'run'}"]
    train.main([*where, "--units=4", "--epochs=10", "--learning_rate=0.1", "--targets="])
    assert "1 file (jsonl), to classify" in capsys.readouterr().out
    predict.main(where)
    assert [row.split(",")[3] for row in capsys.readouterr().out.splitlines()[1:]] == kinds


@pytest.mark.parametrize(
    ("recognises", "flags"),
    [(lambda head: head.most(lambda line: line.startswith("{")), []), (None, ["--data_format=j"])],
    ids=["by content", "by flag"],
)
def test_a_new_source_is_chosen_without_a_suffix(tmp_path, monkeypatch, recognises, flags):
    monkeypatch.setitem(SOURCES, "j", DataSource(read_json_lines, recognises=recognises))
    write_clips(tmp_path / "clips.txt")
    splits = load(train.read_config([f"--data={tmp_path / 'clips.txt'}", *flags]).data)
    assert (splits.encoding.features, splits.encoding.labels) == (("level",), ("high", "low"))


def test_a_new_source_may_go_by_a_prefix(monkeypatch):
    def read_ramp(name, request):
        corpus = ArrayCorpus(request)
        corpus.add(File(Path(name), name), 0, np.arange(int(name)))
        return corpus.finish(continuous=True)

    monkeypatch.setitem(SOURCES, "ramp", DataSource(read_ramp, prefixed=True))
    assert load(DataOptions(data="ramp:100")).test[0].x[:, 0].tolist() == list(range(85, 100))
