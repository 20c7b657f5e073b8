"""Labels that are numbers."""

from dataclasses import replace

import numpy as np

from pipelines.data import store
from pipelines.data.encoding.origins import origin_of
from pipelines.data.examples import Encoding
from pipelines.data.labels.spec import LabelSpec, Names, only_label, require_inputs, require_labels
from pipelines.data.options import DataError
from pipelines.data.plumbing.names import listing
from pipelines.data.recordings import Corpus, ReadRequest, Recording, whole_label


class _NumberLabels(LabelSpec):
    kind = "number"

    def fit(
        self, encoding: Encoding, names: Names, train: list[Recording], corpus: Corpus
    ) -> Encoding:
        columns = zip(*(np.asarray(r.labels).T for r in train[:100]), strict=True)
        origins = (origin_of(*parts, rows=100) for parts in columns)
        return replace(encoding, labels=names, label_origins=tuple(origins))


class SequenceNumbers(_NumberLabels):
    """`y` is float32 `[outputs]`. A window of a changing quantity takes its last value."""

    per_step = False

    def prepare(self, corpus: Corpus, request: ReadRequest) -> tuple[Corpus, Names]:
        require_inputs(corpus, request)
        require_labels(corpus)
        kept = []
        for recording in _with_numbers(corpus, request.task):
            label = only_label(recording)
            if label is None and not corpus.options.window:
                raise DataError(
                    f"The label changes within {recording.name}, but --task={request.task} needs "
                    "one a sequence. Give --sequence_column or --window, or use --task=estimate."
                )
            if label is None:
                kept.append(recording)
            elif np.isnan(label).any():
                request.notes["sequences left out for having no label"] += 1
            else:
                kept.append(replace(recording, labels=whole_label(*label)))
        return replace(corpus, recordings=kept), tuple(c.name for c in corpus.label_columns)

    def target(self, labels: np.ndarray, steps: int, encoding: Encoding) -> np.ndarray | None:
        last = np.subtract(labels[-1], encoding.label_origins or 0).astype(np.float32)
        return None if np.isnan(last).any() else last


class NumbersByStep(_NumberLabels):
    """`y` is float32 `[time, outputs]`, NaN where unknown. A step takes its last known value."""

    def prepare(self, corpus: Corpus, request: ReadRequest) -> tuple[Corpus, Names]:
        require_inputs(corpus, request)
        require_labels(corpus)
        recordings = _with_numbers(corpus, request.task)
        kept = [
            r for r in recordings if not np.isnan(np.fmax.reduce(np.ravel(np.asarray(r.labels))))
        ]
        names = tuple(column.name for column in corpus.label_columns)
        if not kept:
            raise DataError(f"No row has a value in {listing(names)}. Check the name.")
        request.notes["sequences left out for having no label"] += len(recordings) - len(kept)
        return replace(corpus, recordings=kept), names

    def target(self, labels: np.ndarray, steps: int, encoding: Encoding) -> np.ndarray:
        def last_known(rows: np.ndarray) -> np.ndarray:
            latest, *later = rows.swapaxes(0, 1)
            for values in later:
                latest = np.where(np.isnan(values), latest, values)
            return np.subtract(latest, encoding.label_origins or 0).astype(np.float32)

        samples, outputs = encoding.options.samples_per_step, labels.shape[1]
        if len(labels) == 1:
            return store.by_blocks(last_known, np.broadcast_to(labels, (steps, 1, outputs)))
        rows = labels[: steps * samples].reshape(steps, samples, outputs)
        return store.by_blocks(last_known, rows)


def _with_numbers(corpus: Corpus, task: str) -> list[Recording]:
    """The recordings, with the numbers that labels such as folder names spell."""
    if (names := corpus.label_columns[0].categories) is None:
        return corpus.recordings
    try:
        table = np.array([*names, "nan"], float)
        if (np.abs(table) > np.finfo(np.float32).max).any():
            raise ValueError
    except ValueError:
        raise DataError(f"--task={task} needs numbers, not {listing(names, 5)}.") from None

    def spelled(codes: np.ndarray) -> np.ndarray:
        return table[np.nan_to_num(codes, nan=-1).astype(int)]

    return [
        replace(r, labels=store.keep(store.by_blocks(spelled, np.asarray(r.labels))))
        for r in corpus.recordings
    ]
