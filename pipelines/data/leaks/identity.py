"""Codes that say who or what was recorded, where other columns say what happened."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from pipelines.data import store
from pipelines.data.examples import Column
from pipelines.data.leaks.sample import RowSample, distinct, is_whole
from pipelines.data.recordings import Recording

_SHORTEST_SEQUENCE = 4
_HEAD = 2_000
_JUMP = 3  # Times the usual step.
_FEWEST_CODES = 5
_MOST_ROUNDS = 4  # A switch or a weekday comes round more often.


def is_constant_in_sequences(sample: RowSample, column: Column) -> bool:
    """Whether a column varies, but only from one sequence to another."""
    values = sample.inputs[column]
    long = np.count_nonzero(~np.isnan(values)) >= _SHORTEST_SEQUENCE * len(sample.recordings)
    return bool(long and not sample.changes(values) and len(distinct(values)) > 1)


def is_shared(recordings: list[Recording], index: int) -> bool:
    """Whether several sequences have the same value in a column that is constant in each."""
    firsts = np.array([recording.values[0, index] for recording in recordings])
    return len(distinct(firsts)) < len(firsts)


def numbers_stretches(sample: RowSample, column: Column) -> bool:
    """Whether a code keeps each of its values for one stretch of rows, and never returns to it.

    So does a slow sensor that reads whole numbers. But that moves one way, from any value, and
    nothing else happens when it moves.
    """
    if not is_whole(sample.inputs[column]):
        return False
    index, found = list(sample.inputs).index(column), False
    for recording in sample.recordings:
        codes = recording.values[:, index]
        if np.count_nonzero(np.diff(codes[:_HEAD])) * _SHORTEST_SEQUENCE > len(codes[:_HEAD]):
            return False
        starts = _starts(codes)
        values = codes[np.append(0, starts)]
        if len(distinct(values)) < len(values) and not _once_a_label(recording, values, starts):
            return False
        if len(values) > 2 and not found:
            steps = np.diff(values)
            rising, falling = (steps > 0).all(), (steps < 0).all()
            found = column.categories is not None or not (rising or falling)
            found = found or (rising and (values[0] in (0, 1) or _bound_labels(recording, starts)))
            found = found or _jumps(recording.values, starts[:_HEAD], index)
    return bool(found)


def steps_within_series(sample: RowSample, column: Column, forecast: bool) -> bool:
    """Whether a series runs on where a column steps, as it does at a set point or a new year.

    Its clock shows that, or else that nothing jumps. For a forecast the clock is proof enough.
    Otherwise, words and numbers that count from the start may still be names.
    """
    index = list(sample.inputs).index(column)
    for recording in sample.recordings:
        starts = _starts(recording.values[:, index])[:_HEAD]
        if not len(starts):
            continue
        if (times := recording.times) is not None:
            pause = np.median(times[starts] - times[starts - 1])
            if not 0 < pause <= _JUMP * np.median(np.diff(times[:_HEAD])):
                return False
            if forecast:
                continue
        elif _jumps(recording.values, starts, index):
            return False
        codes = recording.values[np.append(0, starts), index]
        if column.categories is not None or (codes[0] in (0, 1) and (np.diff(codes) == 1).all()):
            return False
        labels = recording.labels
        if labels is None or len(labels) == 1:
            if times is None:
                return False
        elif _jumps(labels, starts):
            return False
    return True


def comes_round(sample: RowSample, column: Column) -> bool:
    """Whether a code returns a few times, and its stretches start where the label's do."""
    values = sample.inputs[column]
    codes, stretches = len(distinct(values)), sample.spans(values)
    few = codes >= _FEWEST_CODES and 1.5 * codes <= stretches <= _MOST_ROUNDS * codes
    if not few or stretches * _SHORTEST_SEQUENCE > len(values):
        return False
    within = np.diff(sample.owners) == 0
    steps = within & (np.abs(np.diff(values)) > 0)
    for labels in sample.labels.values():
        changes = within & (np.abs(np.diff(labels)) > 0)
        both = np.count_nonzero(steps & changes)
        held = changes.sum() * _SHORTEST_SEQUENCE < len(values)
        if held and both >= max(0.9 * min(steps.sum(), changes.sum()), steps.sum() / 3, 3):
            return True
    return False


def does_several_things(sample: RowSample, column: Column) -> bool:
    """Whether most of a column's three or more codes come with several classes, as people do."""
    classes = [values for label, values in sample.labels.items() if label.categories is not None]
    if not classes:
        return False
    pairs = np.column_stack([sample.inputs[column], classes[0]])
    pairs = np.unique(pairs[~np.isnan(pairs).any(axis=1)], axis=0)
    counts = np.unique(pairs[:, 0], return_counts=True)[1]
    return len(counts) >= 3 and bool(np.mean(counts > 1) > 0.75)


def _once_a_label(recording: Recording, values: np.ndarray, starts: np.ndarray) -> bool:
    """Whether a code returns only under another label, as people do in a table sorted by label."""
    if recording.labels is None or len(recording.labels) == 1 or len(distinct(values)) < 3:
        return False
    labels = recording.labels[:, 0]
    pairs = np.column_stack([values, labels[np.append(0, starts)]])
    if len(np.unique(pairs, axis=0)) < len(pairs):
        return False
    changes = store.total(lambda a, b: np.count_nonzero(a != b), labels[1:], labels[:-1])
    return bool(changes == np.count_nonzero(np.diff(pairs[:, 1])))


def _bound_labels(recording: Recording, starts: np.ndarray) -> bool:
    """Whether the label changes where most stretches start."""
    labels = recording.labels
    if labels is None or len(labels) == 1 or not is_whole(labels[:_HEAD]):
        return False
    return bool(np.mean(np.abs(labels[starts, 0] - labels[starts - 1, 0]) > 0) > 0.75)


def _starts(codes: np.ndarray) -> np.ndarray:
    """The first row of each stretch but the first."""
    return np.flatnonzero(store.by_blocks(np.not_equal, codes[1:], codes[:-1])) + 1


def _jumps(values: np.ndarray, starts: np.ndarray, *beside: int) -> bool:
    """Whether a column of `[rows, columns]`, other than those `beside`, jumps at most `starts`."""
    usual = np.abs(np.diff(values[:_HEAD], axis=0)).mean(axis=0)
    jumps = np.quantile(np.abs(values[starts] - values[starts - 1]), 0.3, axis=0)
    return bool(np.delete(jumps > _JUMP * usual, list(beside)).any())


def grouped_by_shared_key(
    recordings: list[Recording], keys: Iterable[tuple[str, ...]], numbering: list[bool]
) -> tuple[list[Recording], int | None]:
    """Makes a group of the outermost sequence column whose values several sequences share.

    Args:
        recordings: Each named after its file and its key.
        keys: The values that the sequence columns take together.
        numbering: For each such column, whether its name says that it counts takes. Those start
            over for each person, so that sharing a value means nothing.

    Returns:
        The recordings, and the index of that column if there is one.
    """
    by_name = {":".join(key): key for key in keys}
    table = np.array([by_name[r.name[len(r.file.name) + 1 :]] for r in recordings])
    changes = np.count_nonzero(table[1:] != table[:-1], axis=0)
    files = len({recording.file.path for recording in recordings})
    for index in sorted(range(len(numbering)), key=lambda i: (numbering[i], changes[i])):
        count = len(set(table[:, index]))
        outer = changes[index] < changes.max() or files == len(recordings)
        if 1 < count < len(recordings) and (outer or not numbering[index]):
            pairs = zip(recordings, table[:, index].tolist(), strict=True)
            return [replace(recording, group=group) for recording, group in pairs], index
    return recordings, None
