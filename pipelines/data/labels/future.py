"""Targets that are later inputs. `y` is None, and the task takes them from `x`."""

from dataclasses import replace

import numpy as np

from pipelines.data import store
from pipelines.data.encoding.origins import origin_of
from pipelines.data.examples import Encoding
from pipelines.data.labels.spec import LabelSpec, Names, require_inputs, without_labels
from pipelines.data.options import DataError
from pipelines.data.plumbing.names import find_name, listing, split_names
from pipelines.data.recordings import Corpus, ReadRequest, Recording


class NextTokens(LabelSpec):
    """Running text, in which each token is the target of the one before."""

    kind = "token"
    from_inputs = True

    def prepare(self, corpus: Corpus, request: ReadRequest) -> tuple[Corpus, Names]:
        require_inputs(corpus, request, text=True)
        return without_labels(corpus), ()


class FutureValues(LabelSpec):
    """The label columns, or else all numeric ones. `Encoding.targets` lists their features."""

    kind = "number"
    from_inputs = True

    def prepare(self, corpus: Corpus, request: ReadRequest) -> tuple[Corpus, Names]:
        corpus = without_labels(corpus) if corpus.tokens else _labels_as_inputs(corpus)
        require_inputs(corpus, request, text=False)
        return corpus, ()

    def fit(
        self, encoding: Encoding, names: Names, train: list[Recording], corpus: Corpus
    ) -> Encoding:
        named = encoding.options.label_column
        wanted = split_names(named, [column.name for column in corpus.columns]) if named else None
        targets = numeric_features(encoding, wanted)
        labels = tuple(encoding.features[i] for i in targets)
        return replace(encoding, targets=targets, labels=labels)


def numeric_features(encoding: Encoding, wanted: list[str] | None = None) -> tuple[int, ...]:
    """The indices of the features of all numeric columns, or of the `wanted` ones."""
    numeric = [column.name for column in encoding.columns if column.categories is None]
    found = [find_name(name, numeric) for name in (numeric if wanted is None else wanted)]
    if None in found:
        named = encoding.options.label_column
        raise DataError(f"Cannot forecast {named!r}: the numeric columns are {listing(numeric)}.")
    if not found:
        raise DataError(f"--task={encoding.task} needs a numeric column to predict.")
    owners = [column.name for column in encoding.columns for _ in column.features]
    owners *= encoding.options.samples_per_step
    return tuple(index for index, owner in enumerate(owners) if owner in found)


def _labels_as_inputs(corpus: Corpus) -> Corpus:
    """A column that is forecast is an input too: its past is the best guide to its future."""
    per_row = all(r.labels is not None and len(r.labels) == len(r) for r in corpus.recordings)
    if not (corpus.label_columns and per_row):
        return without_labels(corpus)

    origins = list(map(origin_of, np.asarray(corpus.recordings[0].labels).T))

    def side_by_side(labels: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.hstack([labels - origins, values], dtype=np.float32)

    recordings = [
        replace(
            r, values=store.keep(store.by_blocks(side_by_side, r.labels, r.values)), labels=None
        )
        for r in corpus.recordings
        if r.labels is not None
    ]
    moved = (replace(c, origin=o) for c, o in zip(corpus.label_columns, origins, strict=True))
    columns = (*moved, *corpus.columns)
    options = corpus.options
    named = replace(options, label_column=",".join(c.name for c in corpus.label_columns))
    return replace(corpus, recordings=recordings, columns=columns, label_columns=(), options=named)
