"""Scores by group, folds and a release, through the commands."""

import json
import statistics

import numpy as np
import pytest

from pipelines import evaluate, train
from pipelines.data.examples import Example
from pipelines.data.options import DataError
from pipelines.inference.scoring import group_metrics, score
from pipelines.report import page
from pipelines.run import folds
from pipelines.tasks.baselines import Memoryless
from tests.pipelines import toys
from tests.pipelines.data.samples import write

QUICK = ["--units=4", "--epochs=2", "--learning_rate=0.05", "--augment=0", "--task=classify"]


@pytest.fixture
def log(tmp_path):
    """Of p0's labels, all are wrong; of p1's, a quarter."""
    rng, table = np.random.default_rng(0), [["a", "b", "user", "trial_id", "label"]]
    for person in range(9):
        for take in range(8):
            wrong = person == 0 or (person == 1 and take < 2)
            x = (rng.normal(size=(4, 2)) + 4 * (take % 2)).round(3)
            table += [[*row, f"p{person}", take, "xy"[(take + wrong) % 2]] for row in x]
    return write(tmp_path / "log.csv", table)


def test_folds_and_groups_are_printed_stored_and_resumed(tmp_path, log, capsys, monkeypatch):
    monkeypatch.setattr(page, "CHAPTERS", dict([next(iter(page.CHAPTERS.items()))]))
    run = f"--run_dir={tmp_path / 'run'}"
    train.main([f"--data={log}", *QUICK, "--folds=2", "--targets=", run])
    printed = capsys.readouterr().out
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    found, each = metrics["folds"], [fold["accuracy"] for fold in metrics["folds"]["scores"]]
    assert found["mean"]["accuracy"] == pytest.approx(statistics.mean(each))
    assert found["deviation"]["accuracy"] == pytest.approx(statistics.stdev(each))
    assert [*found["groups"]][:2] == ["p0", "p1"] and len(found["groups"]) == 9
    assert "2 folds, by group" in printed and f"{each[1]:.2%}" in printed
    assert f"\n{next(iter(metrics['groups']['keras']))} " in printed.partition("By group")[2]
    report = (tmp_path / "run/report.html").read_text()
    assert "Score of each group" in report and "<td>fold 2</td>" in report

    monkeypatch.setattr(folds, "fit", None)
    train.main([run, "--resume"])
    assert json.loads((tmp_path / "run/metrics.json").read_text())["folds"] == found

    evaluate.main([run, f"--data={log}", f"--output={tmp_path / 'scores.json'}"])
    groups = json.loads((tmp_path / "scores.json").read_text())["groups"]["keras"]
    assert [(name, one["accuracy"]) for name, one in groups.items()][:2] == [
        ("p0", 0),
        ("p1", 0.75),
    ]
    with pytest.raises(DataError, match="--group_pattern=nobody finds no group"):
        evaluate.main([run, f"--data={log}", "--group_pattern=nobody"])


@pytest.mark.parametrize("task", ["estimate", "forecast", "anomaly", "language_model"])
def test_a_group_scores_what_it_scores_alone(task):
    job = toys.job(task)
    task, runner = job.baseline_task, job.task.baseline(job.splits.train)
    examples = [
        Example(one.name, one.x, one.y, group="abc"[index % 3])
        for index, one in enumerate(job.splits.train)
    ]
    found = group_metrics(task, score(task, runner, examples), examples)
    for group, metrics in found.items():
        alone = task.predict(runner, [one for one in examples if one.group == group])
        assert metrics == pytest.approx(task.metrics(alone))
    badness = [-task.direction(job.metric) * one[job.metric] for one in found.values()]
    assert len(found) == 3 and badness == sorted(badness, reverse=True)


def test_data_without_groups_lists_none():
    job = toys.job("classify")
    whole = score(job.task, Memoryless.always(np.ones(3)), job.splits.test)
    assert not group_metrics(job.task, whole, job.splits.test)


def test_a_release_is_verified_and_shows_no_test_score(tmp_path, log, capsys):
    train.main(
        [f"--data={log}", *QUICK, "--test_fraction=0", "--targets=micro", f"--run_dir={tmp_path}/r"]
    )
    printed, errors = capsys.readouterr()
    metrics = json.loads((tmp_path / "r/metrics.json").read_text())
    assert metrics["targets"]["micro"]["verified"] and not errors
    assert metrics["test"] == metrics["groups"] == {} and "accuracy" not in metrics["baseline"]
    assert "no test score" in printed and "learnt from the validation data too" in printed
    report = (tmp_path / "r/report.html").read_text()
    assert "Not tested" in report and "could not be drawn" not in report
    for text in (printed, report):
        assert "test set" not in text and "test sequence" not in text


def test_a_fold_that_is_too_small_is_named_before_any_training(tmp_path):
    x = np.random.default_rng(0).normal(size=(6, 20, 2))
    np.savez(tmp_path / "few.npz", x=x, y=np.arange(6) % 3)
    with pytest.raises(DataError, match="Fold 1 of 2: 3 sequences are too few"):
        train.main(
            [f"--data={tmp_path / 'few.npz'}", "--folds=2", "--test_fraction=0", "--dry_run"]
        )
