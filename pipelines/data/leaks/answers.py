"""Input columns that hold the answer, whole or in part."""

import numpy as np

from pipelines.data.examples import Column
from pipelines.data.leaks.sample import RowSample, distinct, is_whole

_ROWS_PER_VALUE = 5  # With fewer, any column tells the rows apart, and so their labels.
_EXCEPTIONS = 0.02  # A copy may have slips, or lag by a row.
_WANDERING = 3  # Changes for each span of the label.
_SAME_QUANTITY = 0.99999
_MANY_VALUES = 100
_FIT_SLACK = 1.25  # The fitted line is a little off the true one.
_USUAL_SHARE = 0.6
_RARE_SHARE = 0.1


def restates_label(sample: RowSample, column: Column, exactly: bool = False) -> bool:
    """Whether a column follows from the label: its code, a coarser class, or other units.

    A copy of a class may have slips. Beside a quantity they are a sensor's noise: ask `exactly`.
    """
    values = sample.inputs[column]
    for label, labels in sample.labels.items():
        numbers = label.categories is None and column.categories is None
        if numbers and (_is_rescaled(values, labels) or _keeps_order(values, labels)):
            return True
        # What is constant in each of a few sequences follows from their labels by chance.
        repeats = sample.spans(labels) > len(distinct(labels)) or not numbers
        if repeats and _determines(labels, values, 0 if exactly else _EXCEPTIONS):
            return True
    return False


def refines_label(sample: RowSample, column: Column) -> bool:
    """Whether the label follows from a code, such as a finer class.

    It may follow from a good sensor too, but that wanders while the label lasts.
    """
    values = sample.inputs[column]
    changes = sample.changes(values)
    held = changes * _ROWS_PER_VALUE < len(values)
    # A sensor comes back to its readings, or drifts. An animal's weight does neither.
    steps = np.diff(values[~np.isnan(values)])
    once = changes < len(distinct(values)) and (steps > 0).any() and (steps < 0).any()
    return any(
        (
            column.categories is not None
            or (held and (once or changes <= _WANDERING * sample.spans(labels)))
        )
        and _determines(values, labels)
        for labels in sample.labels.values()
    )


def may_mark_anomalies(sample: RowSample, column: Column, labelled: bool) -> bool:
    """Whether a column is a flag or a status. Beside a label, only a rare one is in doubt."""
    values = sample.inputs[column]
    counts = np.unique(values[~np.isnan(values)], return_counts=True)[1]
    if len(counts) < 2 or not is_whole(values):
        return False
    usual = counts.max() / counts.sum()
    if column.categories is None and (len(counts) > 2 or np.nanmax(np.abs(values)) > 1):
        return not labelled and np.mean(values == 0) >= _USUAL_SHARE and len(counts) <= 5
    if labelled:
        return bool(usual >= 1 - _RARE_SHARE)
    return bool(len(counts) == 2 or usual >= _USUAL_SHARE)


def _determines(causes: np.ndarray, effects: np.ndarray, slips: float = _EXCEPTIONS) -> bool:
    """Whether each value of `causes` goes with one value of `effects`, which varies."""
    known = ~(np.isnan(causes) | np.isnan(effects))
    causes, effects = causes[known], effects[known]
    if not 1 < len(distinct(effects)) <= len(distinct(causes)) <= len(causes) / _ROWS_PER_VALUE:
        return False
    cause, effect = (np.unique(one, return_inverse=True)[1] for one in (causes, effects))
    pairs, counts = np.unique(cause * len(effect) + effect, return_counts=True)
    best = np.zeros(cause.max() + 1, int)
    np.maximum.at(best, pairs // len(effect), counts)
    return bool(len(cause) - best.sum() <= slips * (len(cause) - np.bincount(effect).max()))


def _is_rescaled(values: np.ndarray, labels: np.ndarray) -> bool:
    known = ~(np.isnan(values) | np.isnan(labels))
    pair = np.stack([values[known], labels[known]])
    if pair.shape[1] < 2 * _ROWS_PER_VALUE or not np.diff(pair).std(axis=1).all():
        return False
    # Two quantities with a trend are alike too, but not from row to row.
    levels, steps = (abs(np.corrcoef(one)[0, 1]) for one in (pair, np.diff(pair)))
    if not (levels > _SAME_QUANTITY and steps > 0.9):
        return False
    # So is a good sensor, but its noise takes it further from the line than rounding can.
    y, x = pair - pair.mean(axis=1, keepdims=True)
    slope = x @ y / (x @ x)
    rounding = _rounding(pair[0]) + abs(slope) * _rounding(pair[1])
    return bool(np.abs(y - slope * x).max() <= _FIT_SLACK * rounding)


def _keeps_order(values: np.ndarray, labels: np.ndarray) -> bool:
    """Whether a column sorts the rows exactly as the label does, as its logarithm would."""
    known = ~(np.isnan(values) | np.isnan(labels))
    values, labels = values[known], labels[known]
    if min(len(distinct(values)), len(distinct(labels))) < _MANY_VALUES:
        return False
    # Two quantities that only rise keep order too.
    turns = np.mean(np.diff(np.sign(np.diff(labels))[np.diff(labels) != 0]) != 0)
    return turns > _RARE_SHARE and any(
        (np.diff(one[np.lexsort((one, labels))]) >= 0).all() for one in (values, -values)
    )


def _rounding(values: np.ndarray) -> float:
    """How far writing numbers down, and then keeping them as float32, may have moved them."""
    largest = distinct(np.abs(values))[-20:]  # These have the fewest decimals.
    spacing = float(np.spacing(np.float32(largest[-1])))
    written = (d for d in range(10) if np.abs(largest - largest.round(d)).max() <= spacing)
    return 0.5 * 10.0 ** -next(written, 10) + spacing
