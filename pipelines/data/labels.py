"""From the labels in the files to what a task needs: classes, numbers or nothing."""

import statistics
from dataclasses import replace

import numpy as np

from pipelines.data import limits
from pipelines.data.examples import UNLABELLED, Column
from pipelines.data.names import Codebook, listing, natural_order
from pipelines.data.options import DataError, DataOptions, Need
from pipelines.data.recordings import Corpus, Notes, Recording, Request, whole_label

# Whole numbers with more values than this are taken for measurements unless a task is named.
_MOST_SUGGESTED_CLASSES = 32
_LONGEST_CLIP = 5_000
_BLOCK_ROWS = 1 << 19


def suggest_need(corpus: Corpus) -> Need:
    """The task that the shape of the data suggests."""
    options = corpus.options
    if not corpus.label_columns:
        if corpus.tokens:
            return Need.NEXT_TOKEN
        varied = [c for c in corpus.columns if c.categories is None or len(c.categories) > 1]
        if len(varied) == 1 and varied[0].categories is None and corpus.continuous:
            return Need.FUTURE
        raise _no_labels(corpus)
    if not (corpus.columns or corpus.tokens) and corpus.label_columns[0].categories is None:
        return Need.FUTURE
    values = _distinct(corpus.recordings)
    whole = all(_label_of(recording) is not None for recording in corpus.recordings)
    integers = bool((values == values.round()).all()) and len(corpus.label_columns) == 1
    few = len(values) <= max(_MOST_SUGGESTED_CLASSES, len(corpus.recordings) // 50 * whole)
    if corpus.label_columns[0].categories is None and not (options.classes or (integers and few)):
        return Need.SEQUENCE_NUMBER if whole else Need.FUTURE
    if options.window:
        return Need.SEQUENCE_CLASS
    steps = statistics.median(map(len, corpus.recordings)) / options.samples_per_step
    long = steps > _LONGEST_CLIP or len(corpus.recordings) < 3 * len(values)
    return Need.SEQUENCE_CLASS if whole and not (corpus.continuous and long) else Need.STEP_CLASS


def prepare(corpus: Corpus, need: Need, request: Request) -> tuple[Corpus, tuple[str, ...]]:
    """Puts the labels in the form that `need` asks for, and names the classes or numbers."""
    if (need is Need.NEXT_TOKEN and not corpus.tokens) or (
        need in (Need.FUTURE, Need.ABNORMAL) and corpus.tokens
    ):
        found = "text" if corpus.tokens else "numbers"
        raise DataError(f"--task={need} cannot be trained on {found}. Choose another task.")
    if need is Need.FUTURE:
        return _labels_as_inputs(corpus), ()
    if not (corpus.columns or corpus.tokens):
        raise DataError(f"{corpus.options.data} has no input column beside its label and ids.")
    if need is Need.NEXT_TOKEN or (need is Need.ABNORMAL and not corpus.label_columns):
        return _without_labels(corpus), ()
    if not corpus.label_columns:
        raise _no_labels(corpus)
    if need is Need.SEQUENCE_NUMBER:
        return _numbers(corpus, request.notes), tuple(c.name for c in corpus.label_columns)
    known = request.encoding.labels if request.encoding and need is not Need.ABNORMAL else None
    corpus, classes = code_classes(corpus, known)
    if need is Need.ABNORMAL and not classes:
        if request.encoding:
            return _without_labels(corpus), ()
        raise DataError(f"No file has a label in {corpus.label_columns[0].name!r}. Check the name.")
    if need is not Need.ABNORMAL:
        kept = [r for r in corpus.recordings if r.labels is not None and r.labels.max() >= 0]
        request.notes["sequences left out for having no label"] += len(corpus.recordings) - len(
            kept
        )
        corpus = replace(corpus, recordings=kept)
    return corpus, classes


def _no_labels(corpus: Corpus) -> DataError:
    if corpus.audio or corpus.tokens:
        return DataError("The data has no labels. Use a folder per label, or --label_pattern.")
    return DataError(
        f"Name the column to predict with --label_column (one of "
        f"{listing(column.name for column in corpus.columns)}), or use a folder per label, "
        "--label_pattern, --task=forecast or --task=anomaly."
    )


def _without_labels(corpus: Corpus) -> Corpus:
    recordings = [replace(recording, labels=None) for recording in corpus.recordings]
    return replace(corpus, recordings=recordings, label_columns=())


def _labels_as_inputs(corpus: Corpus) -> Corpus:
    """A column that is forecast is an input too: its past is the best guide to its future."""
    per_row = all(r.labels is not None and len(r.labels) == len(r) for r in corpus.recordings)
    if not (corpus.label_columns and per_row):
        return _without_labels(corpus)
    recordings = [
        replace(r, values=np.hstack([r.labels, r.values]), labels=None)
        for r in corpus.recordings
        if r.labels is not None
    ]
    columns = corpus.label_columns + corpus.columns
    options = corpus.options
    named = replace(options, label_column=",".join(c.name for c in corpus.label_columns))
    return replace(corpus, recordings=recordings, columns=columns, label_columns=(), options=named)


def _distinct(recordings: list[Recording]) -> np.ndarray:
    """The sorted values of the first label column."""
    found = [
        np.unique(r.labels[start : start + _BLOCK_ROWS, 0])
        for r in recordings
        if r.labels is not None
        for start in range(0, len(r.labels), _BLOCK_ROWS)
    ]
    # Enough to tell that these are no classes, without sorting every measurement again.
    values = np.unique(np.concatenate([part[: limits.CLASSES.most + 2] for part in found]))
    return values[~np.isnan(values)]


def _label_of(recording: Recording) -> np.ndarray | None:
    """The one label `[label columns]` of a recording, NaN if it has none; None if it varies."""
    assert recording.labels is not None
    low, high = np.fmin.reduce(recording.labels), np.fmax.reduce(recording.labels)
    return None if (low < high).any() else low


def _numbers(corpus: Corpus, notes: Notes) -> Corpus:
    """One number per sequence; a window of a changing quantity takes its last."""
    recordings = corpus.recordings
    if (names := corpus.label_columns[0].categories) is not None:
        try:
            table = np.array([*names, "nan"], np.float32)
            if np.isinf(table).any():
                raise ValueError
        except ValueError:
            raise DataError(f"--task=regress needs numbers, not {listing(names, 5)}.") from None
        codes = [np.nan_to_num(np.asarray(r.labels), nan=-1).astype(int) for r in recordings]
        recordings = [replace(r, labels=table[c]) for r, c in zip(recordings, codes, strict=True)]
    kept = []
    for recording in recordings:
        label = _label_of(recording)
        if label is None and not corpus.options.window:
            raise DataError(
                f"The label changes within {recording.name}, but --task=regress needs one a "
                "sequence. Give --sequence_column or --window, or use --task=forecast."
            )
        if label is None:
            kept.append(recording)
        elif np.isnan(label).any():
            notes["sequences left out for having no label"] += 1
        else:
            kept.append(replace(recording, labels=whole_label(*label)))
    return replace(corpus, recordings=kept)


def code_classes(corpus: Corpus, known: tuple[str, ...] | None) -> tuple[Corpus, tuple[str, ...]]:
    """Gives every recording int32 labels that index the class names, `known` ones if given."""
    column, options = corpus.label_columns[0], corpus.options
    if len(corpus.label_columns) > 1:
        raise DataError("There are several label columns, which suits regress and forecast only.")
    values = _distinct(corpus.recordings)
    limits.CLASSES.check(len(values), f"The label {column.name!r}")
    names = [_class_name(_spelling(value, column), options) for value in values]
    book = Codebook(known or sorted(set(filter(None, names)), key=natural_order))
    if known is None and (absent := [name for name in options.classes if book.find(name) < 0]):
        spelled = listing(_spelling(value, column) for value in values)
        raise DataError(f"--classes names {listing(absent)}, but the labels are {spelled}.")
    if unseen := [name for name in names if name and book.find(name) < 0]:
        raise unseen_error(unseen, "the data")
    # NaN sorts after every value, and so finds the last entry.
    table = np.array([*(book.find(n) if n else UNLABELLED for n in names), UNLABELLED], np.int32)
    recordings = []
    for recording in corpus.recordings:
        assert recording.labels is not None
        codes = np.empty(len(recording.labels), np.int32)
        for start in range(0, len(codes), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            codes[rows] = table[np.searchsorted(values, recording.labels[rows, 0])]
        recordings.append(replace(recording, labels=codes))
    return replace(corpus, recordings=recordings), tuple(book.values)


def _spelling(value: np.float32, column: Column) -> str:
    if column.categories is None:
        return np.format_float_positional(value + np.float32(0), trim="-")
    return column.categories[int(value)]


def _class_name(label: str, options: DataOptions) -> str:
    """The class that a label stands for, or "" for none."""
    if Codebook(options.unlabelled).find(label) >= 0:
        return ""
    if options.classes and Codebook(options.classes).find(label) < 0:
        return options.other_class
    return label


def unseen_error(names: list[str], where: str) -> DataError:
    return DataError(
        f"The label {listing(names)} is in {where} but not in the training part, so it cannot be "
        f"learned. Train on examples of it, or leave it out with --unlabelled={names[0]}."
    )


def class_counts(recordings: list[Recording], classes: int) -> np.ndarray:
    """How many labels each class has, `[classes]`."""
    counts = np.zeros(classes + 1, np.int64)
    for recording in recordings:
        assert recording.labels is not None
        for start in range(0, len(recording.labels), _BLOCK_ROWS):
            block = recording.labels[start : start + _BLOCK_ROWS]
            counts += np.bincount(block + 1, minlength=classes + 1)
    return counts[1:]


def check_several(classes: tuple[str, ...]) -> None:
    if len(classes) < 2:
        found = f"only one class, {listing(classes)}" if classes else "no labels"
        raise DataError(
            f"The data has {found}. Classifying needs two; to learn from normal data alone, use "
            "--task=anomaly."
        )


def has_one_class(recording: Recording) -> bool:
    labels = np.asarray(recording.labels)
    return len(labels) == 1 or labels[labels >= 0].min(initial=labels.max()) == labels.max()
