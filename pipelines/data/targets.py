"""What a model is to predict: the names of its outputs, and `y` for each example."""

from dataclasses import replace

import numpy as np

from pipelines.data.examples import UNLABELLED, Column, Encoding
from pipelines.data.labels import class_counts, has_one_class, unseen_error
from pipelines.data.names import Codebook, find_name, listing, split_names
from pipelines.data.options import DataError, Need
from pipelines.data.recordings import Notes, Recording, runs

ABNORMAL_LABELS = ("normal", "abnormal")


def fit_targets(
    encoding: Encoding, names: tuple[str, ...], train: list[Recording], columns: tuple[Column, ...]
) -> Encoding:
    """Adds the names of the outputs, and which features are predicted."""
    need, options = encoding.need, encoding.options
    if need is Need.FUTURE:
        targets = _features(encoding, _forecast_columns(encoding, columns))
        return replace(
            encoding, targets=targets, labels=tuple(encoding.features[i] for i in targets)
        )
    if need is Need.ABNORMAL:
        numeric = [column.name for column in encoding.columns if column.categories is None]
        encoding = replace(encoding, targets=_features(encoding, numeric), labels=ABNORMAL_LABELS)
        if options.abnormal_labels:
            if names and max(map(Codebook(names).find, options.abnormal_labels)) < 0:
                raise DataError(f"--abnormal_labels names none of the labels: {listing(names)}.")
            return encoding
        return replace(encoding, normal_label=_normal_label(names, train) if names else "")
    if need in (Need.SEQUENCE_CLASS, Need.STEP_CLASS):
        counts = class_counts(train, len(names))
        if unseen := [name for name, count in zip(names, counts, strict=True) if not count]:
            raise unseen_error(unseen, "the validation or test part")
    return replace(encoding, labels=names)


def _normal_label(names: tuple[str, ...], train: list[Recording]) -> str:
    counts = class_counts(train, len(names))
    commonest = names[int(counts.argmax())] if counts.any() else find_name("0", names)
    if not (label := find_name("normal", names) or commonest):
        raise DataError(f"Say which of {listing(names)} are abnormal with --abnormal_labels.")
    return label


def _forecast_columns(encoding: Encoding, read: tuple[Column, ...]) -> list[str]:
    numeric = [column.name for column in encoding.columns if column.categories is None]
    if not (named := encoding.options.label_column):
        return numeric
    found = [find_name(name, numeric) for name in split_names(named, [c.name for c in read])]
    if None in found:
        raise DataError(f"Cannot forecast {named!r}: the numeric columns are {listing(numeric)}.")
    return [str(name) for name in found]


def _features(encoding: Encoding, names: list[str]) -> tuple[int, ...]:
    if not names:
        raise DataError(f"--task={encoding.need} needs a numeric column to predict.")
    owners = [column.name for column in encoding.columns for _ in column.features]
    owners *= encoding.options.samples_per_step
    return tuple(index for index, owner in enumerate(owners) if owner in names)


def sequences(recording: Recording, encoding: Encoding, notes: Notes) -> list[Recording]:
    """Cuts a recording into windows, or into its labelled spans if each needs one class."""
    options, pieces = encoding.options, [recording]
    per_row = encoding.need is Need.SEQUENCE_CLASS and len(np.asarray(recording.labels)) > 1
    if per_row and (options.window or not has_one_class(recording)):
        labels = np.asarray(recording.labels)
        notes["unlabelled rows left out"] += int((labels < 0).sum())
        pieces = [recording.cut(start, stop) for start, stop in runs(labels) if labels[start] >= 0]
    if rows := options.window * options.samples_per_step:
        notes["last rows that do not fill a window"] += sum(len(p) % rows for p in pieces)
        pieces = [p.cut(end - rows, end) for p in pieces for end in range(rows, len(p) + 1, rows)]
    return pieces


def abnormal_table(encoding: Encoding, names: tuple[str, ...]) -> np.ndarray:
    """0 or 1 for each class, and a last entry for UNLABELLED."""
    options = encoding.options
    if options.abnormal_labels:
        flags = [Codebook(options.abnormal_labels).find(name) >= 0 for name in names]
    else:
        normal = Codebook([encoding.normal_label] if encoding.normal_label else ["normal", "0"])
        flags = [normal.find(name) < 0 for name in names]
    return np.array([*flags, UNLABELLED], np.int32)


def target(
    recording: Recording, steps: int, encoding: Encoding, abnormal: np.ndarray
) -> np.ndarray | None:
    """`Example.y` of a recording that has become `steps` steps; None if there is none."""
    labels, need = recording.labels, encoding.need
    if labels is None:
        return None
    if need is Need.SEQUENCE_NUMBER:
        return None if np.isnan(labels[-1]).any() else labels[-1]
    if need is Need.SEQUENCE_CLASS:
        return None if labels.max() < 0 else np.array(labels.max())
    labels = abnormal[labels] if need is Need.ABNORMAL else labels
    if len(labels) == 1:
        return np.full(steps, labels[0])
    samples = encoding.options.samples_per_step
    by_step = labels[: steps * samples].reshape(steps, samples)
    if need is Need.ABNORMAL:
        return by_step.max(axis=1)
    result = by_step[:, 0]
    for later in by_step.T[1:]:  # A step takes the last label among its rows.
        result = np.where(later == UNLABELLED, result, later)
    return result
