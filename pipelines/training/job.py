"""A run's settings brought together with its data: all that training needs to know."""

import dataclasses
from dataclasses import dataclass

from export.plumbing.flags import FlagError
from pipelines.data.examples import Splits
from pipelines.settings.config import Config, TaskOptions
from pipelines.tasks import TASKS
from pipelines.tasks.base import Metrics, Task
from pipelines.tasks.heads import Head

_DEFAULTS = {"chrono": 0, "carry": 0.0, "dropout": 0.1, "word_dropout": 0.0}
# A table of word vectors holds far more weights than the rest, and memorises at once.
_WORD_DEFAULTS = {"dropout": 0.4, "word_dropout": 0.1}


@dataclass(frozen=True)
class Job:
    """`config` has a value for each flag that was left to the data."""

    config: Config
    splits: Splits
    task: Task
    head: Head
    metric: str  # The one that leads, on the validation data.
    baseline_task: Task  # Calibrated on the naive baseline's own validation results.


def load_splits(config: Config) -> Splits:
    from pipelines.data.loading import load

    return load(config.data, config.task.task)


def prepare(config: Config, splits: Splits) -> Job:
    """Chooses the task, fits it to the training part, and fills in the flags left to the data."""
    encoding = splits.encoding
    task = TASKS[encoding.task](encoding, config.task)
    _check(config, task)
    task = task.fitted(splits.train)

    defaults = _DEFAULTS | task.defaults(splits.train) | {"task": encoding.task}
    if encoding.vocabulary and encoding.options.tokens != "characters":
        defaults |= _WORD_DEFAULTS
    if config.model.bidirectional:
        defaults["carry"] = 0.0
    if config.model.cell == "rnn":
        defaults["chrono"] = 0
    given = config.values
    config = config.replace(**{name: defaults[name] for name in defaults if given[name] is None})

    task = dataclasses.replace(task, options=config.task)
    naive = task.predict(task.baseline(splits.train), splits.validation)
    baseline_task = task.calibrated(naive)
    metric = _leading_metric(task, baseline_task.metrics(naive))
    return Job(config, splits, task, task.head(splits.train), metric, baseline_task)


def _leading_metric(task: Task, metrics: Metrics) -> str:
    """Refuses a misspelt --metric before any training."""
    if task.options.metric not in (None, *metrics):
        known = ", ".join(list(metrics)[:20])
        raise FlagError(f"--metric takes {known}; not {task.options.metric!r}.")
    return task.leading_metric(metrics)


def _check(config: Config, task: Task) -> None:
    """Refuses a flag that would be ignored or do harm, which can only be known from the data."""
    name, text = task.encoding.task, bool(task.encoding.vocabulary)
    idle = {flag for other in TASKS.values() for flag in other.flags} - set(task.flags)
    for flag in sorted(idle):
        if getattr(config.task, flag) != getattr(TaskOptions, flag):
            raise FlagError(f"--{flag} does not apply to --task={name}.")
    refused = {
        "bidirectional": task.predicts_input and "the model would read the answer",
        "carry": task.per_step and "it always carries the state through a recording",
        "noise": text and "the inputs are tokens; use --word_dropout",
        "word_dropout": not text and "the inputs are not tokens; use --noise",
    }
    for flag in ("random_gain", "random_offset", "random_speed"):
        refused[flag] = refused["noise"] or (task.predicts_input and "it would change the answer")
    for flag, reason in refused.items():
        if reason and config.values[flag]:
            raise FlagError(f"--{flag} does not apply to --task={name} here: {reason}.")
