"""Recordings that share rows, as windows cut from one log with a stride do."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipelines.data import store
from pipelines.data.leaks import likeness
from pipelines.data.recordings import Recording, runs

_OPENING_VALUES = 12
_FEWEST_DISTINCT = 5  # Rest, padding and on/off signals are alike without being the same rows.
_TABLE_BITS = 22
_MIX = np.uint32(0x9E3779B1)


@dataclass(frozen=True)
class LogPosition:
    """Where a recording starts in the log that it shares with others."""

    log: int
    start: int


def find_places(recordings: list[Recording]) -> dict[Recording, LogPosition]:
    """The place of each recording that shares rows with another."""
    if len(recordings) < 2:
        return {}
    parent, offset = list(range(len(recordings))), [0.0] * len(recordings)

    def locate(index: int) -> tuple[int, float]:
        root, start = index, 0.0
        while parent[root] != root:
            root, start = parent[root], start + offset[root]
        parent[index], offset[index] = root, start
        return root, start

    linked = set()
    for host, row, guest, agree in _possible_overlaps(recordings):
        (log, start), (other, other_start) = locate(host), locate(guest)
        if log != other and agree(recordings[host], row, recordings[guest]):
            parent[other], offset[other] = log, start + row - other_start
            linked |= {host, guest}
    found, firsts = {index: locate(index) for index in linked}, defaultdict[int, float](float)
    for log, start in found.values():
        firsts[log] = min(firsts[log], start)
    return {
        recordings[i]: LogPosition(log, round(start - firsts[log]))
        for i, (log, start) in found.items()
    }


def without_shared_rows(
    kept: list[Recording],
    held: list[Recording],
    places: dict[Recording, LogPosition],
    cuttable: bool,
) -> list[Recording]:
    """`kept` without the rows that `held` has too; unless `cuttable`, without their recordings."""
    taken = defaultdict(list)
    for recording in held:
        if place := places.get(recording):
            taken[place.log].append((place.start, place.start + len(recording)))
    spans = {log: np.array(found) for log, found in taken.items()}
    rest = []
    for recording in kept:
        if (place := places.get(recording)) is None or place.log not in spans:
            rest.append(recording)
            continue
        shared, own = np.zeros(len(recording), bool), spans[place.log] - place.start
        for start, stop in own[(own[:, 1] > 0) & (own[:, 0] < len(recording))]:
            shared[max(start, 0) : stop] = True
        if cuttable or not shared.any():
            rest += [recording.cut(*span) for span in runs(shared) if not shared[span[0]]]
    return rest


def _possible_overlaps(
    recordings: list[Recording],
) -> Iterator[tuple[int, float, int, Callable[[Recording, Any, Recording], bool]]]:
    """A recording, the row at which another may start, that other, and the test of it."""
    if recordings[0].marks is not None:
        yield from ((*one, likeness.sound_alike) for one in likeness.sounds_shared(recordings))
        return
    arrays = [recording.values for recording in recordings]
    yield from ((*one, _agree) for one in _openings_found(arrays))
    if likeness.are_normalised(arrays):
        columns = likeness.restless_columns(arrays)
        shapes = [likeness.shape_of(array[:, columns]) for array in arrays]
        yield from ((*one, _agree_once_scaled) for one in _openings_found(shapes))


def _agree_once_scaled(host: Recording, row: int, guest: Recording) -> bool:
    return likeness.are_scaled_copies(host.values[row:], guest.values)


def _agree(host: Recording, row: int, guest: Recording) -> bool:
    first, second = host.values[row:], guest.values
    rows = min(len(first), len(second))
    return all(
        store.each_block(lambda a, b: a.tobytes() == b.tobytes(), first[:rows], second[:rows])
    )


def _openings_found(arrays: list[np.ndarray]) -> Iterator[tuple[int, int, int]]:
    """Each array and row at which the first rows of another array seem to occur, and that array."""
    width = max(arrays[0].shape[1], 1)
    rows = min(-(-_OPENING_VALUES // width), int(np.median([*map(len, arrays)])) // 2)
    rows = max(rows, 2)
    long = np.array([index for index, array in enumerate(arrays) if len(array) >= rows])
    if len(long) < 2 or rows * width < _FEWEST_DISTINCT:
        return
    heads = store.join(arrays[index][:rows] for index in long).reshape(len(long), rows, -1)
    telling = store.by_blocks(_is_telling, heads)
    if not telling.any():
        return
    keys = store.by_blocks(lambda some: _hashes(np.concatenate(some), rows)[::rows], heads)
    guests = defaultdict(list)
    for key, index in zip(keys[telling].tolist(), long[telling].tolist(), strict=True):
        guests[key].append(index)
    table = np.zeros(1 << _TABLE_BITS, bool)
    table[keys[telling] >> (32 - _TABLE_BITS)] = True
    found, recurring = dict[tuple[int, int], int](), set()
    for pieces in _batches(arrays, rows):
        hashes = _hashes(np.concatenate([piece for _, _, piece in pieces]), rows)
        edges = np.cumsum([0, *(len(piece) for _, _, piece in pieces)])
        hits = np.flatnonzero(table[hashes >> (32 - _TABLE_BITS)])
        hits = hits[np.isin(hashes[hits], keys[telling])]
        owners = np.searchsorted(edges, hits, side="right") - 1
        for key, owner, row in zip(
            hashes[hits].tolist(), owners, hits - edges[owners], strict=True
        ):
            host, start, piece = pieces[owner]
            if (
                row + rows <= len(piece)
                and found.setdefault((host, key), start + row) != start + row
            ):
                recurring.add(key)  # A signal that repeats exactly has no one place.
    for (host, key), row in found.items():
        if key not in recurring:
            yield from ((host, int(row), guest) for guest in guests[key][:8] if guest != host)


def _is_telling(heads: np.ndarray) -> np.ndarray:
    """Whether each of `[openings, rows, columns]` moves, and through enough values."""
    steps = np.diff(np.sort(heads.reshape(len(heads), -1), axis=1), axis=1)
    moves = (np.abs(np.diff(heads, axis=1)) > 0).any(axis=(1, 2))
    return moves & (np.count_nonzero(steps > 0, axis=1) + 1 >= _FEWEST_DISTINCT)


def _batches(arrays: list[np.ndarray], rows: int) -> Iterator[list[tuple[int, int, np.ndarray]]]:
    """About a block of values at a time, as pieces: their array, their first row, their rows."""
    batch, size = [], 0
    for index, array in enumerate(arrays):
        for span in store.spans(len(array), array.shape[1]):
            if len(piece := array[span.start : span.stop + rows - 1]) >= rows:
                batch.append((index, span.start, piece))
                size += piece.size
            if size >= store.BLOCK_VALUES:
                yield batch
                batch, size = [], 0
    if batch:
        yield batch


def _hashes(values: np.ndarray, rows: int) -> np.ndarray:
    """A uint32 for each stretch of so many `rows` in `[time, columns]`."""
    bits = values.astype(np.float32, copy=False).view(np.uint32)
    single = bits @ np.cumprod(np.full(bits.shape[1], _MIX), dtype=np.uint32)
    single ^= single >> 15
    total = np.zeros(len(single) - rows + 1, np.uint32)
    for row in range(rows):
        total += single[row : row + len(total)]
        total *= _MIX
    return total
