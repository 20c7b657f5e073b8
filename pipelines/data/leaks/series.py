"""Several series in one table: the columns that tell rows of one time apart."""

from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.data.options import DataError
from pipelines.data.plumbing.names import listing, offer
from pipelines.data.tables.blocks import Block

_SAMPLED_ROWS = 50_000
_MOST_CANDIDATES = 8
_MOST_KEYS = 3
_CALENDAR_CYCLES = (7, 12, 24)  # Weekdays, months and hours take turns too.
_HEAD = 500
_REPEATED = 0.75  # At most so many times for each row.
_NUMBER = r"^[-+]?\d+(\.\d*)?([eE][-+]?\d+)?$"


def find_series_keys(
    block: Block,
    time: list[str],
    known: list[str],
    free: list[str],
    labels: list[str],
    inputs: list[str],
) -> list[str]:
    """The fewest of the `free` columns that, with the `known` keys, leave one row for each time.

    Stops where the rows may as well be the steps of one series, unless the user has named the
    column among the `inputs`.
    """
    columns = {name: cells[:_SAMPLED_ROWS] for name, cells in block.columns.items()}
    rows = min(len(block), _SAMPLED_ROWS)
    codes = {name: _codes(columns[name]) for name in free if not columns[name].null_count}
    few = [name for name in codes if 0 < codes[name].max() < rows // 3]
    given = _joint([np.zeros(rows, int), *(_codes(columns[name]) for name in known)])
    moments = _joint([given, *(_codes(columns[name]) for name in time)])
    few = [name for name in few if not (_numbers(columns[name][:_HEAD]) % 1 > 0).any()]
    few = sorted(few, key=lambda name: codes[name].max())[:_MOST_CANDIDATES]
    if not (few or (time and moments.max() < _REPEATED * rows)):
        return []
    numbers = {name: _numbers(columns[name]) for name in [*free, *labels] if name in columns}
    if not time and (time := [name for name in free if _counts_moments(numbers[name])][:1]):
        moments = _joint([given, _codes(columns[time[0]])])
        few = [name for name in few if name not in time]
    repeated = bool(time) and moments.max() < _REPEATED * rows

    def roughness(names: tuple[str, ...]) -> float:
        others = [values for name, values in numbers.items() if name not in names]
        return _roughness(others, given, _joint([given, *(codes[name] for name in names)]))

    if repeated:
        for names in (one for n in range(_MOST_KEYS) for one in combinations(few, n + 1)):
            keys = _joint([given, *(codes[name] for name in names)])
            # A reading may tell rows apart too, but each of its values is seen at few times.
            dense = rows * (given.max() + 1) >= 0.4 * (moments.max() + 1) * (keys.max() + 1)
            if dense and _joint([moments, keys]).max() + 1 >= 0.99 * rows:
                words = all(np.isnan(numbers[name]).all() for name in names)
                if words or roughness(names) < 1.15:
                    return [name for name in block.columns if name in names]
                if set(names) & set(inputs):
                    return []
                raise _doubt(block, known, names, "tells rows of one time apart")
    for name in few:
        if not repeated and codes[name].max() + 1 in _CALENDAR_CYCLES:
            # Days of the week differ by their level alone. Series each go their own way.
            others = [_centred(numbers[other], codes[name]) for other in numbers if other != name]
            if time or _roughness(others, given, _joint([given, codes[name]])) >= 0.5:
                continue
        in_turn = name not in inputs and np.mean(np.diff(codes[name]) != 0) > 0.45
        if in_turn and _is_name(codes[name], numbers[name]) and roughness((name,)) < 0.5:
            raise _doubt(block, known, (name,), "takes turns, and the rows of each value run on")
    if repeated and not set(few) & set(inputs):
        turns = np.arange(rows) - np.unique(moments, return_index=True)[1][moments]
        if turns.max() < rows // 10 and _roughness([*numbers.values()], given, turns) < 0.5:
            raise DataError(
                f"{block.source}: each time has rows of several series, and no column tells them "
                "apart. Add one, and name it in --sequence_column. If the rows are steps of one "
                f"series, pass {offer('ignore_columns', time)}."
            )
    return []


def _doubt(block: Block, known: list[str], names: tuple[str, ...], finding: str) -> DataError:
    keys, own = offer("sequence_column", [*known, *names]), offer("ignore_columns", names)
    return DataError(
        f"{block.source}: {listing(map(repr, names))} {finding}. If each value is a series of its "
        f"own, pass {keys}. If the rows are steps of one series, pass "
        f"{own}, or name it in --feature_columns."
    )


def _counts_moments(numbers: np.ndarray) -> bool:
    """Whether numbers go up by one and the same step after every so many rows."""
    steps = np.diff(numbers)
    moves = np.flatnonzero(steps)
    if not 20 <= len(moves) <= len(steps) / 2 or not (steps >= 0).all():
        return False
    return bool(np.ptp(np.diff(moves)) == 0 and np.allclose(steps[moves], steps[moves[0]]))


def _is_name(codes: np.ndarray, numbers: np.ndarray) -> bool:
    """Whether these are words, or numbers that come up about equally often, as no reading does."""
    counts = np.bincount(codes)
    even = counts.min() >= max(0.7 * counts.max(), 10)
    return bool(np.isnan(numbers).all() or even)


def _roughness(columns: list[np.ndarray], before: np.ndarray, after: np.ndarray) -> float:
    """How far numbers move in a step of the series keyed `after`, relative to those `before`."""
    pairs, ratios = [_neighbours(keys) for keys in (before, after)], []
    for values in columns:
        old, new = (np.nansum(np.abs(values[b] - values[a])) / max(len(a), 1) for a, b in pairs)
        ratios += [new / old] if old and new else []
    return float(np.median(ratios)) if ratios else 1.0


def _centred(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Each value less the mean of those with its code."""
    counts = np.bincount(codes, ~np.isnan(values))
    return values - (np.bincount(codes, np.nan_to_num(values)) / np.maximum(counts, 1))[codes]


def _neighbours(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row that has a next one with the same key, and that one."""
    order = np.argsort(keys, kind="stable")
    same = np.diff(keys[order]) == 0
    return order[:-1][same], order[1:][same]


def _codes(cells: pa.Array) -> np.ndarray:
    return cells.dictionary_encode(null_encoding="encode").indices.to_numpy().astype(int)


def _joint(codes: list[np.ndarray]) -> np.ndarray:
    """A code from 0 for each combination of several."""
    joint = codes[0]
    for more in codes[1:]:
        joint = np.unique(joint * (more.max() + 1) + more, return_inverse=True)[1]
    return joint


def _numbers(cells: pa.Array) -> np.ndarray:
    """NaN for all that is not a plain number."""
    texts = pc.utf8_trim_whitespace(pc.replace_substring(cells.cast(pa.string()), ",", "."))
    plain = pc.if_else(pc.match_substring_regex(texts, _NUMBER), texts, None)
    return plain.cast(pa.float64()).to_numpy(zero_copy_only=False)
