"""What the default flags score in the generated C, beside sktime's MiniRocket.

    python -m benchmarks.accuracy [--cases=ERing,har] [--seeds=3] [--data=data]
    python -m benchmarks.accuracy --seeds=1 --train_flags="--epochs=1 --cell=lstm"

Each run is `pipelines.train --targets=c` with only the flags that name the data, its label, the
task and the split. Its time covers reading, training, the export, the scores and the report, and
in the first run some imports and compilation too. MiniRocket gets the same features and all the
data that is not test data, but no noise. Its time covers fitting alone, without compilation.
"""

import contextlib
import io
import json
import shlex
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from export.plumbing.console import import_tensorflow, one_line_errors
from export.plumbing.flags import POSITIVE, FlagError, Options, Parser, flag
from export.plumbing.tables import table
from pipelines import train
from pipelines.data.examples import UNLABELLED, Example
from pipelines.settings.flagfiles import training_flags

_WINDOW = 128  # Steps that MiniRocket reads, up to one that has a label of its own.
_SHORTEST = 9  # MiniRocket's kernel.
_SET_HERE = ("seed", "targets", "run_dir")


class Case(NamedTuple):
    """A row of the table: the mean over its `runs`, each a list of flags with `{data}` in them.

    Attributes:
        published: The best figure that is known from elsewhere.
        family: Cases of one family also get a row for their mean.
        first_rows: A table in the data folder, and how many of its rows `{rows}` is a copy of.
    """

    runs: Sequence[Sequence[str]]
    metric: str = "accuracy"
    published: float | None = None
    family: str = ""
    first_rows: tuple[str, int] | None = None

    def flags(self, data: str, rows: Path) -> list[list[str]]:
        """Of each run. Patterns have braces of their own, which `str.format` would take."""
        return [
            [one.replace("{rows}", str(rows)).replace("{data}", data) for one in run]
            for run in self.runs
        ]

    def files(self, data: str) -> list[Path]:
        names = [one.partition("={data}/")[2] for run in self.runs for one in run]
        names += [self.first_rows[0]] if self.first_rows else []
        return [Path(data, name) for name in dict.fromkeys(names) if name]


def _uea(name: str, hive_cote: float) -> tuple[str, Case]:
    """HIVE-COTE 2's figures are those of time-series-machine-learning/tsml-eval, resample 0."""
    flags = [f"--data={{data}}/uea/{name}_TRAIN.ts", f"--test_data={{data}}/uea/{name}_TEST.ts"]
    return name, Case([flags], published=hive_cote, family="UEA")


CASES = dict(
    [
        _uea("ArticularyWordRecognition", 0.993),
        _uea("ERing", 0.989),
        _uea("Handwriting", 0.548),
        _uea("Libras", 0.933),
        _uea("RacketSports", 0.908),
    ]
)
CASES["har"] = Case(
    [["--data={data}/har", "--task=tag", "--label_column=activity", "--classes=1,2,3,4,5,6"]]
)
# 12, 4 and 4 months of 30 days. The published figure is PatchTST's.
_ETT_SPLIT = ["--validation_from=2017-06-26", "--test_from=2017-10-24"]
CASES["ETTh1"] = Case(
    [["--data={rows}", "--task=forecast", "--horizon=96", *_ETT_SPLIT]],
    metric="scaled_mse",
    published=0.375,
    first_rows=("forecasting/ETTh1.csv", 14_400),
)
CASES["speech_commands_mini"] = Case(
    [
        [
            "--data={data}/speech_commands_mini",
            r"--test_pattern=[/_][d-f][0-9a-f]{7}_nohash_",
            "--noise_data={data}/noise/train",
        ]
    ]
)
_DIGITS = ["--data={data}/spoken_digits/recordings", r"--label_pattern=(\d)_[a-z]+_"]
CASES["spoken_digits"] = Case(
    [[*_DIGITS, f"--test_pattern=_{speaker}_"] for speaker in ("george", "jackson", "nicolas")]
)


@dataclass(frozen=True)
class AccuracyOptions(Options):
    """What to run"""

    cases: tuple[str, ...] = flag((), "The rows. Default: all.", choices=CASES)
    seeds: int = flag(3, "Runs to take the mean of.", POSITIVE)
    data: str = flag("data", "The folder that holds the data sets.")
    train_flags: str = flag("", "Further flags for each run, with spaces between them.")

    @property
    def further(self) -> list[str]:
        try:
            return shlex.split(self.train_flags)
        except ValueError as error:
            raise FlagError(f"--train_flags cannot be split into flags: {error}.") from None

    def __post_init__(self) -> None:
        """Refuses now what would otherwise stop the table minutes later."""
        super().__post_init__()
        given = training_flags().parse(self.further)
        if taken := [name for name in _SET_HERE if name in given]:
            raise FlagError(f"The benchmark sets --{taken[0]}. Leave it out of --train_flags.")
        for name in self.cases or CASES:
            if absent := [path for path in CASES[name].files(self.data) if not path.exists()]:
                raise FlagError(
                    f"{name} needs {absent[0]}. Put it there, or name other --cases or --data."
                )


def measure_kgate(flags: Sequence[str], metric: str, seed: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        start = time.perf_counter()
        train.main([*flags, f"--seed={seed}", "--targets=c", f"--run_dir={folder}"])
        seconds = time.perf_counter() - start
        run = json.loads(Path(folder, "metrics.json").read_text())
    scores = run["test"]["c"]
    return {
        "kgate": scores[metric],
        "never reset": scores.get(f"{metric}_never_reset", np.nan),
        "flash, KB": run["targets"]["c"]["bytes"] / 1000,
        "seconds": seconds,
    }


def measure_minirocket(flags: Sequence[str], seed: int) -> dict[str, float]:
    """Nothing, unless the task is to give classes."""
    import numba
    from sklearn.linear_model import RidgeClassifierCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from sktime.transformations.panel.rocket import MiniRocketMultivariate

    from pipelines.training.job import load_splits

    splits = load_splits(train.read_config(flags))
    if splits.encoding.task not in ("classify", "tag"):
        return {}
    learnt = [*splits.train, *splits.validation]
    usual = max(int(np.median([len(one.x) for one in learnt])), _SHORTEST)
    steps = _WINDOW if splits.encoding.task == "tag" else usual
    (x, y), (test_x, test_y) = panel(learnt, steps), panel(splits.test, steps)
    MiniRocketMultivariate(n_jobs=numba.get_num_threads()).fit_transform(x[:2])  # Compiles it.

    start = time.perf_counter()
    rocket = MiniRocketMultivariate(random_state=seed, n_jobs=numba.get_num_threads())
    ridge = make_pipeline(StandardScaler(), RidgeClassifierCV(np.logspace(-3, 3, 10)))
    ridge.fit(np.asarray(rocket.fit_transform(x)), y)
    seconds = time.perf_counter() - start
    score = ridge.score(np.asarray(rocket.transform(test_x)), test_y)
    return {"MiniRocket": score, "its seconds": seconds}


def panel(examples: Sequence[Example], steps: int) -> tuple[np.ndarray, np.ndarray]:
    """`[clips, channels, steps]` and their classes. A recording gives windows end to end.

    A clip is stretched to that length, which serves MiniRocket far better than padding.
    """
    clips = []
    for one in examples:
        y = np.asarray(one.y)
        if y.ndim:
            ends = (end for end in range(steps, len(y) + 1, steps) if y[end - 1] != UNLABELLED)
            clips += [(one.x[end - steps : end].T, y[end - 1]) for end in ends]
        else:
            old, new = np.arange(len(one.x)), np.linspace(0, len(one.x) - 1, steps)
            clips.append((np.array([np.interp(new, old, channel) for channel in one.x.T]), y))
    return np.array([x for x, _ in clips], np.float32), np.array([y for _, y in clips])


def measure(case: Case, options: AccuracyOptions) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        rows = Path(folder, "rows.csv")
        if case.first_rows:
            name, count = case.first_rows
            lines = Path(options.data, name).read_text().splitlines(keepends=True)
            rows.write_text("".join(lines[: count + 1]))
        runs = [[*flags, *options.further] for flags in case.flags(options.data, rows)]
        results = [
            measure_kgate(flags, case.metric, seed) | measure_minirocket(flags, seed)
            for flags in runs
            for seed in range(options.seeds)
        ]
    return _mean(results) | {"published": case.published or np.nan}


def _mean(results: Sequence[dict[str, float]]) -> dict[str, float]:
    return {name: float(np.mean([one[name] for one in results])) for name in results[0]}


def _cells(figures: dict[str, float], metric: str) -> dict[str, str]:
    scores = ("kgate", "never reset", "MiniRocket", "published")
    form = ".1%" if metric == "accuracy" else ".3f"
    return {"metric": metric} | {
        name: "-" if np.isnan(value) else format(value, form if name in scores else ".1f")
        for name, value in figures.items()
    }


def main(arguments: Sequence[str]) -> None:
    options = AccuracyOptions(**Parser(__doc__).add(AccuracyOptions).parse(arguments))
    import_tensorflow()
    results, rows = {}, {}
    try:
        for name in options.cases or CASES:
            case = CASES[name]
            results[name] = measure(case, options)
            rows[name] = _cells(results[name], case.metric)
            print(f"{name}: {rows[name]['kgate']}", file=sys.stderr, flush=True)
            family = [key for key, other in CASES.items() if other.family == case.family]
            if case.family and results.keys() >= set(family):
                mean = _mean([results[key] for key in family])
                rows[f"{case.family}, mean"] = _cells(mean, case.metric)
    finally:  # A failed run or Ctrl-C keeps the rows before it.
        if rows:
            print(table(rows))
            if options.train_flags:
                print(f"These are not the defaults: each run had {options.train_flags}")


if __name__ == "__main__":
    with one_line_errors():
        main(sys.argv[1:])
