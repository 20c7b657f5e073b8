"""The flags of release b754fc4 still exist, and what it saved keeps its meaning. See record.py."""

import dataclasses
import json
from pathlib import Path

import pytest

from export.plumbing.errors import UserError
from pipelines import train, tune
from pipelines.data.options import DataOptions
from pipelines.run.folder import RunFolder
from pipelines.settings.config import ModelOptions, TaskOptions, TrainingOptions
from pipelines.settings.flagfiles import flagfile, training_flags
from pipelines.tuning.options import TuneOptions
from tests.commands import COMMANDS, flags_of
from tests.released.record import SEARCH


def unexplained(released):
    """The flags whose absence from a saved file would now be read otherwise than it was meant."""
    before, found = released["defaults"]["pipelines.tune"], []
    for name, flag in training_flags().add(TuneOptions).flags.items():
        if name in before:
            explained = json.loads(json.dumps(flag.when_absent)) == before[name]
        else:
            explained = flag.absent is not dataclasses.MISSING
        found += [] if explained else [name]
    return found


@pytest.fixture
def declare_absent(monkeypatch):
    """Makes a flag of today stand for a later one, whose absence means `value`."""

    def declare(group, name, value):
        field = group.__dataclass_fields__[name]
        monkeypatch.setattr(field, "metadata", {**field.metadata, "absent": value})

    return declare


def without(path, flag):
    lines = Path(path).read_text().splitlines(keepends=True)
    Path(path).write_text("".join(line for line in lines if not line.startswith(f"--{flag}=")))


@pytest.mark.parametrize("command", COMMANDS)
def test_every_released_flag_exists(released, command):
    assert flags_of(command) >= released["defaults"][command].keys()


def test_a_new_flag_or_default_says_what_older_runs_did(released):
    assert not unexplained(released), (
        "Saved runs and searches lack these flags. Say what they did: flag(..., absent=VALUE)."
    )


def test_that_check_notices_a_new_flag_and_a_new_default(released, monkeypatch):
    del released["defaults"]["pipelines.tune"]["noise"]
    monkeypatch.setattr(ModelOptions.__dataclass_fields__["rank"], "default", 8)
    assert unexplained(released) == ["rank", "noise"]


@pytest.mark.parametrize("saved", ["finished/tag/flags.txt", "searches/finished/best.flags"])
def test_only_a_saved_flagfile_keeps_the_old_behaviour(released, declare_absent, saved):
    declare_absent(TrainingOptions, "clip_norm", 5.0)
    without(saved, "clip_norm")
    Path("recipe.flags").write_text(
        "--data=data/modes.csv\n--seed=1\n--data_seed=1\n--replicas=1\n"
    )

    def clip_norm(*arguments):
        return train.read_config(arguments).training.clip_norm

    assert clip_norm(f"--flagfile={saved}") == 5
    assert tune.read_flags([f"--flagfile={saved}"])["clip_norm"] == 5
    assert clip_norm("--clip_norm=2", f"--flagfile={saved}") == 2
    assert clip_norm("--flagfile=recipe.flags") == 1


def test_a_resumed_run_keeps_the_old_behaviour_and_saves_it(released, declare_absent):
    declare_absent(TrainingOptions, "clip_norm", 5.0)
    without("interrupted/tag/flags.txt", "clip_norm")
    resume = ["--resume", "--run_dir=interrupted/tag"]
    assert "--clip_norm=5.0\n" in flagfile(train.read_config(resume))
    with pytest.raises(UserError, match="--clip_norm differs"):
        train.read_config([*resume, "--clip_norm=1"])


@pytest.mark.parametrize(
    ("group", "name", "value"),
    [
        (ModelOptions, "rank", 2),
        (DataOptions, "group_column", "user"),
        (DataOptions, "classes", ("a", "b")),
    ],
)
def test_a_new_run_saves_an_empty_value_that_absence_would_not_mean(
    released, declare_absent, group, name, value
):
    declare_absent(group, name, value)
    new = train.read_config([])
    Path("flags.txt").write_text(flagfile(new))
    assert train.read_config(["--flagfile=flags.txt"]) == new
    assert train.read_config(["--flagfile=finished/tag/flags.txt"]).values[name] == value


def test_the_options_in_task_json_keep_the_old_behaviour(released, declare_absent):
    declare_absent(TaskOptions, "score_window", 3)
    declare_absent(DataOptions, "min_count", 7)
    folder = RunFolder(Path("finished/anomaly"))
    stored = json.loads(folder.task.read_text())
    del stored["options"]["score_window"], stored["encoding"]["options"]["min_count"]
    folder.task.write_text(json.dumps(stored))
    task = folder.load_task()
    assert (task.options.score_window, task.encoding.options.min_count) == (3, 7)


def test_a_search_keeps_the_old_behaviour_and_a_new_one_saves_its_own(released, declare_absent):
    declare_absent(TrainingOptions, "clip_norm", 5.0)
    assert tune.read_flags(["--resume", "--run_dir=searches/killed"])["clip_norm"] == 5
    assert tune.read_flags([*SEARCH, "--run_dir=searches/killed"])["clip_norm"] == 5
    assert tune.read_flags([*SEARCH, "--run_dir=new"])["clip_norm"] == 1
