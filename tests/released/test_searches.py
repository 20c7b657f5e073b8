"""A search that release b754fc4 began must go on. See record.py."""

import csv
import json
from pathlib import Path

import pytest

from pipelines import train, tune
from pipelines.settings.flagfiles import training_flags
from pipelines.tuning import study
from pipelines.tuning.options import TuneOptions
from tests.released.record import SEARCH


def trials(folder):
    rows = csv.DictReader(Path(folder, "trials.csv").read_text().splitlines())
    return sorted(rows, key=lambda row: row["trial"])


def test_a_killed_search_keeps_its_trials_and_runs_the_lost_one_again(released, monkeypatch):
    monkeypatch.setattr(study, "SILENCE_SECONDS", 1)
    tune.main(["--resume", "--run_dir=searches/killed"])
    ours, theirs = trials("searches/killed"), trials("searches/finished")
    assert [row["state"] for row in ours] == ["complete"] * 3
    assert all(ours[kept].items() >= theirs[kept].items() for kept in (0, 1))


def test_its_flags_lead_to_the_same_default_folder(released):
    parser = training_flags().add(TuneOptions)
    Path("newer.flags").write_text(parser.flagfile(parser.restore({})))
    tune.main(["--flagfile=newer.flags", *SEARCH, "--trials=1"])
    assert Path(released["search_folder"], "best.flags").exists()


def test_best_flags_repeat_the_best_trial(released):
    train.main(["--flagfile=searches/finished/best.flags", "--run_dir=best"])
    (epoch,) = json.loads(Path("best/metrics.json").read_text())["history"]
    expected = float(trials("searches/finished")[2]["validation_loss"])
    assert epoch["criterion"] == pytest.approx(expected, rel=2e-3)
