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
        starts = np.flatnonzero(store.by_blocks(np.not_equal, codes[1:], codes[:-1])) + 1
        values = codes[np.append(0, starts)]
        if len(distinct(values)) < len(values) and not _once_a_label(recording, values, starts):
            return False
        if len(values) > 2 and not found:
            steps = np.diff(values)
            rising, falling = (steps > 0).all(), (steps < 0).all()
            found = column.categories is not None or not (rising or falling)
            found = found or (rising and (values[0] in (0, 1) or _bound_labels(recording, starts)))
            found = found or _others_jump(recording, index, starts[:_HEAD])
    return bool(found)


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


def _others_jump(recording: Recording, index: int, starts: np.ndarray) -> bool:
    values = recording.values
    usual = np.abs(np.diff(values[:_HEAD], axis=0)).mean(axis=0)
    jumps = np.quantile(np.abs(values[starts] - values[starts - 1]), 0.3, axis=0)
    return bool(np.delete(jumps > _JUMP * usual, index).any())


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
