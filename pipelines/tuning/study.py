"""The Optuna study that the processes of one search share.

A search is a row of numbered turns. A process takes the first that no live trial holds, and shows
that it is alive by a pulse in the trial's attributes. A trial whose pulse stops is failed by
whoever notices, which frees its turn: so a kill costs time, but never a trial.

Optuna's own heartbeat works only inside `Study.optimize`, which cannot wait for another process's
stage to end, and it overlooks a trial that was killed before its first beat.
"""

import contextlib
import dataclasses
import itertools
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import optuna
import sqlalchemy
from optuna.exceptions import ExperimentalWarning, StorageInternalError, UpdateFinishedTrialError
from optuna.samplers import PartialFixedSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState

from export.plumbing.errors import UserError, first_line
from export.plumbing.flags import FlagError
from export.plumbing.run_files import FORMAT
from pipelines.tuning.results import Goal, Point, Result, State
from pipelines.tuning.strategies import Strategy

PULSE_SECONDS = 2.0
SILENCE_SECONDS = 30.0  # Timed by the watcher's own clock, so machines need not agree on the time.

_POLL_SECONDS = 0.5
_BUSY_SECONDS = 60  # How long to wait for another process's write to an SQLite file.


@dataclasses.dataclass(frozen=True)
class Turn:
    """A trial that this process is to run, and the turns that had finished when it began."""

    number: int
    point: Point
    trial: optuna.Trial
    earlier: list[Result]


def parse_url(text: str) -> sqlalchemy.URL:
    """An error never quotes the URL, which may hold a password."""
    try:
        url = sqlalchemy.make_url(text)
        url.get_dialect().import_dbapi()
    except ImportError as error:
        raise FlagError(f"--storage needs the Python package {error.name}; install it.") from None
    except (sqlalchemy.exc.ArgumentError, ValueError):
        raise FlagError(
            "--storage must be a database URL, such as sqlite:///search.db or "
            "postgresql://USER@HOST/DATABASE."
        ) from None
    if url.get_backend_name() == "sqlite" and url.database in (None, "", ":memory:"):
        raise FlagError("--storage must name a file, such as sqlite:///search.db.")
    return url


@contextlib.contextmanager
def storage_errors(url: sqlalchemy.URL) -> Iterator[None]:
    try:
        yield
    except (sqlalchemy.exc.SQLAlchemyError, StorageInternalError) as error:
        cause = first_line(error.__cause__ or error)
        raise UserError(f"Cannot use the study in {url.set(query={})}: {cause}.") from None


def find_study(url: sqlalchemy.URL, name: str) -> str | None:
    """The identity of the study, if there is one. Unlike opening it, this creates nothing."""
    if url.get_backend_name() == "sqlite" and not Path(url.database or "").exists():
        return None
    try:
        study = optuna.load_study(study_name=name, storage=_storage(url, create=False))
    except KeyError:
        return None
    return study.user_attrs.get("kgate", {}).get("identity")


def _storage(url: sqlalchemy.URL, create: bool) -> optuna.storages.RDBStorage:
    engine: dict[str, Any] = {"pool_pre_ping": True}
    if url.get_backend_name() == "sqlite":
        engine = {"connect_args": {"timeout": _BUSY_SECONDS}}
    text = url.render_as_string(hide_password=False)
    return optuna.storages.RDBStorage(text, engine, skip_table_creation=not create)


class SharedStudy:
    """Opens or makes the study `name`, and refuses one that was made on other `terms`."""

    def __init__(
        self, url: sqlalchemy.URL, name: str, goal: Goal, terms: Mapping[str, str], epochs: int
    ) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        warnings.filterwarnings("ignore", category=ExperimentalWarning)
        self._goal = goal
        self._pulses: dict[int, tuple[Any, float]] = {}
        # SQLite has no row locks. On a server, a turn taken twice at once only costs the time.
        self._lock: contextlib.AbstractContextManager = contextlib.nullcontext()
        if url.get_backend_name() == "sqlite":
            self._lock = filelock.FileLock(f"{url.database}.lock")
        with self._lock:
            self._study = optuna.create_study(
                storage=_storage(url, create=True),
                study_name=name,
                direction="maximize" if goal.rises else "minimize",
                pruner=optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=epochs // 4),
                load_if_exists=True,
            )
            self.identity = self._join(terms)

    def results(self) -> list[Result]:
        """The finished turns, in order."""
        return _results(self._study.get_trials(deepcopy=False))

    def run(
        self, strategy: Strategy, seed: int, play: Callable[[Turn], Result]
    ) -> Iterator[Result]:
        """Plays free turns until every turn has finished, here or in another process."""
        waiting = False
        while True:
            with self._lock:
                trials = self._live_trials()
                if _finished(trials, strategy.turns):
                    return
                turn = self._take_turn(trials, strategy, seed)
            if turn is None:
                if not waiting:
                    print("Waiting for trials that other processes hold.", flush=True)
                time.sleep(_POLL_SECONDS)
            else:
                # A process that was only suspended finds that its turn has gone to another.
                with contextlib.suppress(UpdateFinishedTrialError):
                    yield self._play(turn, play)
            waiting = turn is None

    def _join(self, terms: Mapping[str, str]) -> str:
        study = self._study
        if "kgate" not in study.user_attrs and not study.get_trials(deepcopy=False):
            made = {"format": FORMAT, "identity": uuid.uuid4().hex, "terms": terms}
            study.set_user_attr("kgate", made)
        made = study.user_attrs.get("kgate", {})
        advice = "For a new search choose another --run_dir, and with --storage another --study."
        if made.get("format") != FORMAT:
            raise UserError(f"The study was made by another program or version. {advice}")
        for name, value in terms.items():
            if (before := made["terms"].get(name, "None")) != value:
                unset = before in ("None", "")
                was = f"without --{name}" if unset else f"with --{name}={before}"
                was = "on other data" if name == "data" else was
                raise UserError(f"The study was made {was}, so it cannot go on. {advice}")
        return str(made["identity"])

    def _live_trials(self) -> list[FrozenTrial]:
        """Those that are finished or running, once the silent ones have been failed."""
        now = time.monotonic()
        for trial in self._study.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
            pulse = trial.user_attrs.get("pulse")
            last, since = self._pulses.setdefault(trial.number, (pulse, now))
            if pulse != last:
                self._pulses[trial.number] = (pulse, now)
            elif now - since > SILENCE_SECONDS:
                self._fail(trial.number)
        trials = self._study.get_trials(deepcopy=False)
        return [one for one in trials if one.state != TrialState.FAIL and "turn" in one.user_attrs]

    def _take_turn(self, trials: list[FrozenTrial], strategy: Strategy, seed: int) -> Turn | None:
        taken = {trial.user_attrs["turn"] for trial in trials}
        number = next(number for number in itertools.count() if number not in taken)
        if number >= strategy.turns or not _finished(trials, strategy.waits_for(number)):
            return None
        # Seeded by the turn, so that neither a restart nor a second process repeats the draws.
        sampler = TPESampler(
            seed=hash((seed, number)) % 2**32,
            n_startup_trials=0,
            multivariate=True,
            constant_liar=True,
        )
        earlier = _results(trials)
        self._study.sampler = PartialFixedSampler(strategy.fixed(number, earlier), sampler)
        trial = self._study.ask(strategy.ranges())
        trial.set_user_attr("turn", number)
        return Turn(number, trial.params, trial, earlier)

    def _play(self, turn: Turn, play: Callable[[Turn], Result]) -> Result:
        try:
            with _pulse(turn.trial):
                result = play(turn)
            turn.trial.set_user_attr("result", dataclasses.asdict(result))
            if result.state is State.COMPLETE:
                assert result.metric is not None and result.loss is not None
                value = self._goal.value(result.metric, result.loss)
                self._study.tell(turn.trial, value, skip_if_finished=True)
            else:
                self._study.tell(turn.trial, state=TrialState.PRUNED, skip_if_finished=True)
        except BaseException:
            self._fail(turn.trial.number)
            raise
        return result

    def _fail(self, number: int) -> None:
        with contextlib.suppress(UpdateFinishedTrialError):
            self._study.tell(number, state=TrialState.FAIL, skip_if_finished=True)


def _results(trials: list[FrozenTrial]) -> list[Result]:
    done = (one for one in trials if one.state in (TrialState.COMPLETE, TrialState.PRUNED))
    by_turn = {one.user_attrs["turn"]: one.user_attrs["result"] for one in done}
    return [Result.from_json(by_turn[turn]) for turn in sorted(by_turn)]


def _finished(trials: list[FrozenTrial], turns: int) -> bool:
    """Whether the first so many turns all have."""
    done = {trial.user_attrs["turn"] for trial in trials if trial.state.is_finished()}
    return done.issuperset(range(turns))


@contextlib.contextmanager
def _pulse(trial: optuna.Trial) -> Iterator[None]:
    stop = threading.Event()

    def beat() -> None:
        for count in itertools.count():
            if stop.wait(PULSE_SECONDS):
                return
            # A fault that lasts also meets the main thread, which reports it.
            with contextlib.suppress(UpdateFinishedTrialError, StorageInternalError):
                trial.set_user_attr("pulse", count)

    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
