import functools
import signal
import threading
import time

import optuna
import pytest

from export.plumbing.errors import UserError
from pipelines.tuning import study as study_module
from pipelines.tuning.results import Goal
from tests.pipelines import processes
from tests.pipelines.tuning import stand_ins


@pytest.fixture
def path(tmp_path):
    return tmp_path / "study.db"


def states(path):
    trials = optuna.load_study(study_name="tune", storage=f"sqlite:///{path}").trials
    return [trial.state.name for trial in trials]


def test_a_resumed_search_ends_like_an_unbroken_one(path):
    parts = stand_ins.search(path, trials=8) + stand_ins.search(path, trials=9)
    assert parts == stand_ins.search(path.with_name("unbroken.db"), trials=9)
    assert stand_ins.search(path, trials=9) == []
    assert stand_ins.study(path).results() == parts


def test_two_processes_play_each_turn_once_and_find_what_one_does(path):
    options = {"trials": 10, "strategy": "progressive"}
    workers = [processes.start(stand_ins.worker, path, options, 2) for _ in range(2)]
    assert processes.finish(*workers) == [0, 0]
    first, second = (log.read_text().split() for log in path.parent.glob("*.log"))
    assert sorted(map(int, first + second)) == list(range(10))
    assert states(path) == ["COMPLETE"] * 10
    alone = stand_ins.search(path.with_name("alone.db"), **options)
    assert stand_ins.study(path).results() == alone


def test_a_killed_trial_is_played_again(path, monkeypatch):
    options = {"trials": 6, "strategy": "progressive"}
    worker = processes.start(stand_ins.worker, path, options, None, 1)
    assert processes.finish(worker) == [-signal.SIGKILL]
    assert states(path) == ["COMPLETE", "RUNNING"]
    monkeypatch.setattr(study_module, "SILENCE_SECONDS", 0.2)
    assert sorted(one.turn for one in stand_ins.search(path, **options)) == [1, 2, 3, 4, 5]
    assert states(path) == ["COMPLETE", "FAIL"] + ["COMPLETE"] * 5


@pytest.mark.parametrize(("pulse", "ends"), [(0.02, ["COMPLETE"]), (60, ["FAIL", "COMPLETE"])])
def test_a_slow_trial_keeps_its_turn_unless_it_falls_silent(path, monkeypatch, pulse, ends):
    monkeypatch.setattr(study_module, "PULSE_SECONDS", pulse)
    monkeypatch.setattr(study_module, "SILENCE_SECONDS", 1.5)
    plan, watcher = stand_ins.strategy(trials=1), stand_ins.study(path)
    play = functools.partial(stand_ins.play, plan.space)
    watching = threading.Thread(target=lambda: list(watcher.run(plan, 0, play)))

    def slow(turn):
        watching.start()
        time.sleep(2.5)
        watching.join(timeout=60 if pulse > 1 else 0)
        return play(turn)

    played = list(stand_ins.study(path).run(plan, 0, slow))
    watching.join()
    assert states(path) == ends and len(played) == 2 - len(ends)


def test_ctrl_c_frees_the_turn_at_once(path):
    def interrupted(turn):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        list(stand_ins.study(path).run(stand_ins.strategy(), 0, interrupted))
    assert states(path) == ["FAIL"]
    assert [one.turn for one in stand_ins.search(path, trials=1)] == [0]


@pytest.mark.parametrize(("metric", "poor"), [("accuracy", 0.1), ("rmse", 0.9)])
def test_a_trial_behind_the_others_is_pruned(path, metric, poor):
    plan, verdicts = stand_ins.strategy(trials=5), []

    def play(turn):
        turn.trial.report({3: poor, 4: 1 - poor}.get(turn.number, 0.5), step=1)
        verdicts.append(turn.trial.should_prune())
        return stand_ins.play(plan.space, turn)

    list(stand_ins.study(path, goal=Goal(metric)).run(plan, 0, play))
    assert verdicts == [False, False, False, True, False]


def test_another_programs_study_is_left_alone(path):
    optuna.create_study(study_name="tune", storage=f"sqlite:///{path}").optimize(lambda _: 0, 1)
    with pytest.raises(UserError, match="another program"):
        stand_ins.study(path)
