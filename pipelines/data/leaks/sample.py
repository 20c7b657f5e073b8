"""Rows from all over a data set, few enough to test every column on."""

from dataclasses import dataclass

import numpy as np

from pipelines.data.examples import Column
from pipelines.data.recordings import Corpus, Recording

_MOST_VALUES = 400_000
_FEWEST_ROWS = 4_000
_MOST_RECORDINGS = 500


@dataclass(frozen=True)
class RowSample:
    """Rows in their order, as float64 with NaN where missing.

    Attributes:
        recordings: Those that the rows are from.
        owners: `[rows]`, the index of each row's recording.
        inputs: `[rows]` for each input column.
        labels: `[rows]` for each label column, or for the labels that paths give.
    """

    recordings: list[Recording]
    owners: np.ndarray
    inputs: dict[Column, np.ndarray]
    labels: dict[Column, np.ndarray]

    def changes(self, values: np.ndarray) -> int:
        """How often `[rows]` changes within a recording, leaving aside missing values."""
        known = ~np.isnan(values)
        return int(((np.diff(values[known]) != 0) & (np.diff(self.owners[known]) == 0)).sum())

    def spans(self, values: np.ndarray) -> int:
        """How many stretches of one value `[rows]` has."""
        return self.changes(values) + len(self.recordings)


def sample_rows(corpus: Corpus, path_labels: bool) -> RowSample:
    recordings = corpus.recordings
    random = np.random.default_rng(0)  # Every n-th row could keep step with a periodic column.
    recordings = [recordings[i] for i in _some(len(recordings), _MOST_RECORDINGS, random)]
    each = max(_MOST_VALUES // (len(corpus.columns) + 1), _FEWEST_ROWS) // len(recordings)
    picks = [(r, _some(len(r), each, random)) for r in recordings]
    owners = np.repeat(np.arange(len(picks)), [len(rows) for _, rows in picks])
    values = np.concatenate([r.values[rows] for r, rows in picks], dtype=float)
    labels = {}
    if corpus.label_columns:
        taken = [np.asarray(r.labels).take(rows, axis=0, mode="clip") for r, rows in picks]
        labels = dict(zip(corpus.label_columns, np.concatenate(taken, dtype=float).T, strict=True))
    elif path_labels:
        names, codes = np.unique([r.file.label for r in recordings], return_inverse=True)
        if len(names) > 1:
            labels = {Column("folder", tuple(names)): codes[owners].astype(float)}
    return RowSample(recordings, owners, dict(zip(corpus.columns, values.T, strict=True)), labels)


def _some(count: int, most: int, random: np.random.Generator) -> np.ndarray:
    return np.arange(count) if count <= most else np.sort(random.choice(count, most, replace=False))


def distinct(values: np.ndarray) -> np.ndarray:
    return np.unique(values[~np.isnan(values)])


def is_whole(values: np.ndarray) -> bool:
    """Whether all are whole numbers, as the codes of categories are too."""
    return not (np.abs(values - values.round()) > 0).any()
