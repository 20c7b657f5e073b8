"""Learns the range of each input, and refuses new data that is in another unit."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pipelines.data import store
from pipelines.data.encoding.features import ColumnMatch
from pipelines.data.examples import Encoding
from pipelines.data.options import DataError
from pipelines.data.recordings import ReadRequest, Recording

_FAR = 5  # Times the largest value of training.
_FAR_FOR_ANOMALIES = 50  # Whose very purpose is values that training did not have.
_LONGEST_SPIKE = 16
_SAMPLED_PIECES = 500
_PIECE_ROWS = 512


def fit_ranges(match: ColumnMatch, train: list[Recording]) -> Encoding:
    """Adds `Column.range` and `Column.stride`, from pieces all over the training part."""
    encoding = match.encoding
    low, high, stride = np.full((3, len(encoding.columns)), np.nan)
    net, moves = np.zeros((2, len(encoding.columns)))
    for piece in _pieces(train):
        values = piece[:, match.indices].astype(float)
        low, high = np.fmin(low, np.fmin.reduce(values)), np.fmax(high, np.fmax.reduce(values))
        changes = np.nan_to_num(np.diff(values, axis=0))
        stride = np.fmax(stride, np.abs(changes).max(axis=0, initial=0))
        net += np.sign(changes).sum(axis=0)
        moves += np.count_nonzero(changes, axis=0)
    stride[np.abs(net) <= 0.8 * moves] = 0
    columns = (
        column
        if column.categories is not None or np.isnan(low[i])
        else replace(column, range=(float(low[i]), float(high[i])), stride=float(stride[i]))
        for i, column in enumerate(encoding.columns)
    )
    return replace(encoding, columns=tuple(columns))


def _pieces(train: list[Recording]) -> Iterator[np.ndarray]:
    starts = [(r, start) for r in train for start in range(0, len(r), _PIECE_ROWS)]
    # A seeded draw, since every n-th piece might always be of one class.
    for index in np.random.default_rng(0).permutation(len(starts))[:_SAMPLED_PIECES]:
        recording, start = starts[index]
        yield recording.values[start : start + _PIECE_ROWS]


class RangeCheck:
    """Counts one file's values that are far outside the training range.

    A few are a spike. A meter may be anywhere, as long as it moves as it did in training.
    """

    def __init__(self, request: ReadRequest, name: str) -> None:
        assert request.encoding is not None
        self._name, self._encoding = name, request.encoding
        self._columns = request.encoding.columns
        self._origin = np.array([column.origin for column in self._columns])
        ranges = [column.range or (np.nan, np.nan) for column in self._columns]
        low, high = np.reshape(ranges, (-1, 2)).T + self._origin
        far = _FAR_FOR_ANOMALIES if request.wants(optional=True) else _FAR
        reach = np.maximum(np.abs(low), np.abs(high))
        self._most = np.where(reach > 0, far * reach, np.nan)
        # Small values are out of range only for a level that kept well away from zero.
        nearest = np.minimum(np.abs(low), np.abs(high))
        self._least = np.where(nearest > high - low, nearest / far, 0)
        self._stride = far * np.array([column.stride for column in self._columns])
        self._rows, self._last = 0, dict[str, np.ndarray]()
        self._far, self._nonzero, self._squares = np.zeros((3, len(self._columns)))

    def add(self, rows: np.ndarray, match: ColumnMatch, sequence: str) -> None:
        """Takes the next `[rows, columns]` of one of the file's sequences."""
        if np.isnan(self._most).all():
            return
        for block in store.spans(len(rows), rows.shape[1]):
            values = match.aligned(rows[block]) + self._origin
            sizes = np.abs(values)
            changes = np.diff(values, axis=0, prepend=self._last.get(sequence, values[:1]))
            counted = np.where(self._stride, np.abs(changes), sizes) > 0
            far = counted & ((sizes > self._most) | (sizes < self._least))
            far &= (self._stride == 0) | (np.abs(changes) > self._stride)
            self._last[sequence] = values[-1:]
            self._rows += len(values)
            self._far += far.sum(axis=0)
            self._nonzero += counted.sum(axis=0)
            self._squares += np.sum(sizes**2, axis=0, where=far)

    def check(self, ended: bool) -> None:
        """Refuses what has been added, if enough of it is far outside."""
        lasting = (self._far > _LONGEST_SPIKE) & (self._far > self._nonzero / 4)
        for index in np.flatnonzero(lasting | (ended & (self._far > self._rows / 2))):
            column = self._columns[index]
            low, high = np.add(column.range, column.origin)
            feature = sum(len(c.features) for c in self._columns[:index])
            usual = np.hypot(column.fill + column.origin, self._encoding.deviation[feature])
            factor = np.sqrt(self._squares[index] / self._far[index]) / usual
            times = f"{_roughly(max(factor, 1 / factor)):,.0f} times"
            raise DataError(
                f"{self._name}, column {column.name!r}: the values are about {times} "
                f"{'' if factor > 1 else 'smaller than '}the training range ({low:.4g} to "
                f"{high:.4g}). Convert them to the unit of training, or train on such data."
            )


def _roughly(factor: float) -> float:
    """Units differ by powers of ten, and recordings by a little more or less."""
    power = np.log10(factor)
    return 10.0 ** round(power) if abs(power - round(power)) < 0.2 else float(f"{factor:.1g}")


def check_ranges(recordings: list[Recording], match: ColumnMatch, request: ReadRequest) -> None:
    """Judges each file by all its rows."""
    checks: dict[str, RangeCheck] = {}
    for recording in recordings:
        if (name := recording.file.name) not in checks:
            checks[name] = RangeCheck(request, name)
        checks[name].add(recording.values, match, recording.name)
    for one in checks.values():
        one.check(ended=True)
