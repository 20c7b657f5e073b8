"""What a sample of the training data says about a signal and its labels."""

from collections.abc import Sequence

import numpy as np

from pipelines.data.examples import UNLABELLED, Example
from pipelines.tasks.base import Task, labels_of

_MOST_SEQUENCES, _MOST_VALUES = 64, 2**14
_LAGS = 8
# Noise of so many values stays under this correlation, beyond chance.
_LEAST_CORRELATION, _STANDARD_ERRORS = 0.1, 5


def has_classes(task: Task) -> bool:
    return task.label_spec.kind == "class" and not task.predicts_input


def usual_length(task: Task, train: Sequence[Example]) -> int:
    return int(np.median([len(task.inputs(one.x)) for one in _some(train)]))


def is_smooth(train: Sequence[Example]) -> bool:
    """Whether steps say something of the next ones in any channel. If not, each step counts."""
    products, counts = np.zeros((_LAGS + 1, train[0].x.shape[1])), np.zeros((_LAGS + 1, 1))
    xs = [one.x[: max(_MOST_VALUES // one.x.shape[1], 4 * _LAGS)] for one in _some(train)]
    mean = np.concatenate(xs).mean(axis=0, dtype=np.float64)
    for x in (x - mean for x in xs):
        for lag in range(min(_LAGS + 1, len(x))):
            products[lag] += (x[lag:] * x[: len(x) - lag]).sum(axis=0)
            counts[lag] += len(x) - lag
    covariances, chance = products / np.maximum(counts, 1), np.maximum(counts[1:], 1) ** -0.5
    least = np.maximum(_LEAST_CORRELATION, _STANDARD_ERRORS * chance) * covariances[0]
    return bool((np.abs(covariances[1:]) > least).any())


def label_span(train: Sequence[Example]) -> int:
    """For how many steps in a row the briefest class usually lasts, where each step has a label."""
    labels, lengths = [], []
    for one in _some(train):
        y = labels_of(one)[: 16 * _MOST_VALUES]
        starts = np.flatnonzero(np.append(True, y[1:] != y[:-1]))
        labels.append(y[starts])
        lengths.append(np.diff(starts, append=len(y)))
    label, length = np.concatenate(labels), np.concatenate(lengths)
    spans = (np.median(length[label == one]) for one in np.unique(label) if one != UNLABELLED)
    return int(min(spans, default=1))


def _some(examples: Sequence[Example]) -> list[Example]:
    places = np.linspace(0, len(examples) - 1, min(len(examples), _MOST_SEQUENCES))
    return [examples[int(place)] for place in places]
