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
_SHORT_ROWS = 32
_FAINT = 30  # Times smaller than the quietest stretch of training.
_FEWEST_BURSTS = 3


def fit_ranges(match: ColumnMatch, train: list[Recording]) -> Encoding:
    """Adds what each `Column` knows of its range, from pieces all over the training part."""
    encoding = match.encoding
    low, high, stride, quiet, rough = np.full((5, len(encoding.columns)), np.nan)
    net, moves = np.zeros((2, len(encoding.columns)))
    for piece in _pieces(train):
        values = piece[:, match.indices].astype(float)
        low, high = np.fmin(low, np.fmin.reduce(values)), np.fmax(high, np.fmax.reduce(values))
        changes = np.nan_to_num(np.diff(values, axis=0))
        stride = np.fmax(stride, np.abs(changes).max(axis=0, initial=0))
        net += np.sign(changes).sum(axis=0)
        moves += np.count_nonzero(changes, axis=0)
        rows = min(len(values), _SHORT_ROWS)
        short = values[: len(values) // rows * rows].reshape(-1, rows, values.shape[1])
        sizes = np.sqrt(np.square(short).mean(axis=1))
        sizes[sizes == 0] = np.nan
        steps = np.sqrt(np.square(np.diff(short, axis=1)).sum(axis=1) / max(rows - 1, 1))
        quiet = np.fmin(quiet, np.fmin.reduce(sizes))
        rough = np.fmax(rough, np.fmax.reduce(steps / sizes))
    quiet, rough = np.nan_to_num([quiet * (low * high < 0), rough])
    stride[np.abs(net) <= 0.8 * moves] = 0
    columns = (
        column
        if column.categories is not None or np.isnan(low[i])
        else replace(
            column,
            range=(float(low[i]), float(high[i])),
            stride=float(stride[i]),
            quiet=float(quiet[i]),
            rough=float(rough[i]),
        )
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
    """Tells whether a column of one file is in another unit than it was in training.

    A unit scales all values, and their spread with them; a fault or a season does not. A meter may
    be anywhere, as long as it moves as it did in training.
    """

    def __init__(self, request: ReadRequest, name: str, live: bool = False) -> None:
        encoding = request.encoding
        assert encoding is not None
        self._name, self._live, self._columns = name, live, encoding.columns
        self._origin = np.array([column.origin for column in self._columns])
        ranges = [column.range or (np.nan, np.nan) for column in self._columns]
        low, high = np.reshape(ranges, (-1, 2)).T + self._origin
        features = np.cumsum([0, *(len(column.features) for column in self._columns)])[:-1]
        self._level = self._origin + [column.fill for column in self._columns]
        self._spread = np.take(encoding.deviation, features, mode="clip") * (high > low)
        far = _FAR_FOR_ANOMALIES if request.wants(optional=True) else _FAR
        self._reach = np.maximum(np.abs(low), np.abs(high))
        self._most = np.where(self._reach > 0, far * self._reach, np.nan)
        # Small values are out of range only for a level that kept away from zero.
        nearest = np.minimum(np.abs(low), np.abs(high)) * (low * high > 0)
        self._least = nearest / np.where(nearest > high - low, far, _FAR_FOR_ANOMALIES)
        self._stride = far * np.array([column.stride for column in self._columns])
        # A live stream may begin at rest, and a machine that stands still is an anomaly.
        faint = not (live or request.wants(optional=True))
        self._faint = faint * np.array([c.quiet * (not c.origin) for c in self._columns]) / _FAINT
        self._zeros, self._bursts, self._power, self._motion = np.zeros((4, len(self._columns)))
        self._rows, self._last = 0, dict[str, np.ndarray]()
        self._known, self._total, self._near, self._far, self._sum, self._squares, self._opening = (
            np.zeros((7, len(self._columns)))
        )

    def add(self, rows: np.ndarray, match: ColumnMatch, sequence: str) -> None:
        """Takes the next `[rows, columns]` of one of the file's sequences."""
        if np.isnan(self._most).all():
            return
        for block in store.spans(len(rows), rows.shape[1]):
            values = match.aligned(rows[block]) + self._origin
            sizes = np.abs(values)
            changes = np.abs(np.diff(values, axis=0, prepend=self._last.get(sequence, values[:1])))
            known = np.where(self._stride, changes > 0, ~np.isnan(values))
            counted = known & (sizes > 0)  # Zero is the same in every unit.
            usual_step = (self._stride > 0) & (changes <= self._stride)
            far = counted & ~usual_step & ((sizes > self._most) | (sizes < self._least))
            inside = usual_step | ((sizes <= 2 * self._reach) & (sizes >= 2 * self._least))
            self._opening += (known & inside)[: max(_LONGEST_SPIKE - self._rows, 0)].sum(axis=0)
            after_zero = self._last.get(sequence, values[:1]) == 0
            self._bursts += (far & np.vstack([after_zero, values[:-1] == 0])).sum(axis=0)
            self._zeros += (known & ~counted).sum(axis=0)
            self._power += np.nansum(values**2, axis=0)
            self._motion += np.nansum(changes**2, axis=0)
            self._last[sequence] = values[-1:]
            self._rows += len(values)
            self._known += known.sum(axis=0)
            self._total += np.sum(values, axis=0, where=known)
            self._near += (counted & inside).sum(axis=0)
            self._far += far.sum(axis=0)
            self._sum += np.sum(values, axis=0, where=far)
            self._squares += np.sum(values**2, axis=0, where=far)

    def refusal(self, ended: bool) -> DataError | None:
        """Of what has been added. A live stream that began in range has none."""
        enough = (self._far > _LONGEST_SPIKE) | (ended & (self._far > self._rows / 2))
        # One burst among zeros may be a fault. Several, and none of the usual size, are a unit.
        known = self._known - self._zeros * (self._bursts >= _FEWEST_BURSTS)
        whole = (self._far > known * 2 / 3) & (self._near <= known / 10)
        began_well = self._live & (self._opening > min(self._rows, _LONGEST_SPIKE) / 2)
        for index in np.flatnonzero(enough & whole & ~began_well):
            if factor := self._factor(int(index)):
                return self._error(int(index), factor)
        sizes = np.sqrt(self._power / self._known.clip(1))
        for index in np.flatnonzero((sizes > 0) & (sizes < self._faint)):
            # A sensor at rest gives only its noise, which is rougher than a movement.
            smooth = self._motion[index] <= self._columns[index].rough ** 2 * self._power[index]
            if smooth and self._known[index] - self._zeros[index] > _LONGEST_SPIKE:
                usual = np.hypot(self._level[index], self._spread[index])
                return self._error(int(index), sizes[index] / usual)
        return None

    def _error(self, index: int, factor: float) -> DataError:
        column = self._columns[index]
        low, high = np.add(column.range, column.origin)
        times = f"{_roughly(max(factor, 1 / factor)):,.0f} times"
        return DataError(
            f"{self._name}, column {column.name!r}: the values are about {times} "
            f"{'' if factor > 1 else 'smaller than '}the training range ({low:.4g} to "
            f"{high:.4g}). Convert them to the unit of training, or train on such data."
        )

    def check(self, ended: bool) -> None:
        if refusal := self.refusal(ended):
            raise refusal

    def _factor(self, index: int) -> float | None:
        """By which a column's size has changed, if its spread has gone with it."""
        count = self._far[index] + self._zeros[index] * (self._bursts[index] >= _FEWEST_BURSTS)
        mean, square = self._sum[index] / count, self._squares[index] / count
        level, usual = self._level[index], self._spread[index]
        factor = float(np.sqrt(square) / np.hypot(level, usual))
        spread = np.sqrt(max(square - mean**2, 0))
        # A short file may show only a small part of the spread of training.
        if factor > 1:
            return factor if spread >= min(np.sqrt(factor), _FAR) * usual else None
        alike = factor * usual / 100 <= spread <= 2 * factor * usual + 1e-6 * abs(mean)
        return factor if alike and mean * level > 0 and not self._turned(index) else None

    def _turned(self, index: int) -> bool:
        """Whether another column has gained the level that this one lost, as axes pass gravity."""
        gains = np.abs(self._total / self._known.clip(1)) - np.abs(self._level)
        lost = abs(self._level[index])
        return bool(((gains > 3 * self._spread) & (gains > lost / 3) & (gains < 1.5 * lost)).any())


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
