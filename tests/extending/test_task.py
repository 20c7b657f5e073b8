"""A task from outside the packages: one class and one table entry."""

import csv
import dataclasses
import io
import json
from dataclasses import dataclass

import numpy as np
import pytest
import tensorflow as tf

import export
from pipelines import evaluate, predict, train
from pipelines.data.labels.numbers import SequenceNumbers
from pipelines.data.labels.spec import LabelSpec
from pipelines.report import page
from pipelines.report.parts import Panel, Table
from pipelines.tasks import TASKS
from pipelines.tasks.base import Predictions, Task, TrainingExample
from pipelines.tasks.baselines import Memoryless
from pipelines.tasks.heads import NumberHead

QUICK = ["--units=8", "--batch_size=8", "--learning_rate=0.03", "--dropout=0", "--epochs=8"]


@dataclass(frozen=True)
class Count(Task):
    """A whole number for each sequence, at most the largest seen in training."""

    most: int = 0

    label_spec = SequenceNumbers()
    shown = higher_is_better = ("exact",)
    baseline_name = "always one"
    columns = ("count",)

    def fitted(self, train):
        return dataclasses.replace(self, most=int(max(example.y[0] for example in train)))

    def head(self, train):
        return NumberHead(1, np.ones(1), np.ones(1), np.ones(1))

    def training_examples(self, train):
        return [TrainingExample(one.x, one.y[None], np.ones((1, 1))) for one in train]

    def baseline(self, train):
        return Memoryless.always(np.ones(1))

    def judge(self, example, outputs):
        return Predictions(example.y, outputs[-1].copy())

    def loss(self, predictions):
        return float(np.square(predictions.predicted - predictions.truth).mean())

    def metrics(self, predictions):
        return {"exact": float(np.mean(self._whole(predictions.predicted) == predictions.truth))}

    def decoder(self):
        return lambda step, outputs: (int(self._whole(outputs[0])),)

    def metadata(self):
        known = super().metadata()
        return dataclasses.replace(known, extra={**known.extra, "most": self.most})

    def panels(self, outcome):
        yield Panel("Largest count", Table(["most"], [[str(self.most)]]), "From training.")

    def _whole(self, values):
        return np.clip(np.round(values), 0, self.most)


def write_pulses(path, sequences, seed):
    rng = np.random.default_rng(seed)
    pulses = rng.random((sequences, 4, 1)) < 0.4
    np.savez(path, x=rng.normal(pulses, 0.01), y=pulses.sum(axis=(1, 2)))
    return pulses.sum(axis=(1, 2)).tolist()


def test_a_new_task_goes_through_every_command(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(TASKS, "count", Count)
    run, old, new = tmp_path / "run", tmp_path / "old.npz", tmp_path / "new.npz"
    write_pulses(old, 300, seed=0)
    counts = write_pulses(new, 20, seed=1)

    train.main([f"--data={old}", "--task=count", f"--run_dir={run}", "--targets=micro", *QUICK])
    results = json.loads((run / "metrics.json").read_text())
    assert results["baseline"]["exact"] < 0.5 < 0.95 < results["test"]["micro"]["exact"]
    assert results["targets"]["micro"]["verified"]
    extra = export.Stream(run / "export" / "micro.tflite").metadata.extra
    assert (extra["task"], extra["most"]) == ("count", 4)
    html = (run / "report.html").read_text("utf-8")
    assert "Beats the baseline: exact" in html and "Largest count" in html
    assert "could not be drawn" not in html

    evaluate.main([f"--run_dir={run}", f"--data={new}", f"--output={tmp_path / 'new.json'}"])
    assert json.loads((tmp_path / "new.json").read_text())["test"]["keras"] == {"exact": 1}

    capsys.readouterr()
    predict.main([f"--run_dir={run}", f"--data={new}", "--target=micro"])
    rows = csv.DictReader(io.StringIO(capsys.readouterr().out))
    assert [int(row["count"]) for row in rows] == counts


class StepNumbers(LabelSpec):
    kind = "number"

    def prepare(self, corpus, request):
        return corpus, tuple(column.name for column in corpus.label_columns)

    def target(self, labels, steps, encoding):
        return labels


class UpperHead(NumberHead):
    """The pinball loss, which is least at the 90th percentile."""

    def losses(self, y, outputs):
        return tf.maximum(0.9 * (y - outputs), 0.1 * (outputs - y))


class Ceiling(Task):
    """At every step, a number that the label seldom exceeds."""

    label_spec = StepNumbers()
    shown = neutral = ("covered",)
    baseline_name = "zero"

    def head(self, train):
        return UpperHead(1, np.zeros(1), np.ones(1), np.ones(1))

    def training_examples(self, train):
        return [TrainingExample(one.x, one.y, np.ones_like(one.y)) for one in train]

    def baseline(self, train):
        return Memoryless.always(np.zeros(1))

    def judge(self, example, outputs):
        return Predictions(example.y, outputs)

    def loss(self, predictions):
        return float(np.mean(self.head([]).losses(predictions.truth, predictions.predicted)))

    def metrics(self, predictions):
        return {"covered": float(np.mean(predictions.truth < predictions.predicted))}


def test_a_new_task_may_bring_its_own_labels_and_loss(tmp_path, monkeypatch):
    monkeypatch.setitem(TASKS, "ceiling", Ceiling)
    monkeypatch.setattr(page, "CHAPTERS", {})  # Drawing is slow.
    load, noise = np.random.default_rng(0).normal(size=(2, 4_000))
    log, run = tmp_path / "log.csv", tmp_path / "run"
    np.savetxt(log, np.c_[load, load + noise], "%.3f", ",", header="load,heat", comments="")
    flags = ["--task=ceiling", "--label_column=heat", "--max_length=16", "--targets=", *QUICK]
    train.main([f"--data={log}", f"--run_dir={run}", *flags])
    covered = json.loads((run / "metrics.json").read_text())["test"]["keras"]["covered"]
    assert covered == pytest.approx(0.9, abs=0.05)  # Squared error would cover half.
    assert json.loads((run / "task.json").read_text())["metadata"]["features"] == ["load"]
