"""The same stretch of a signal under another gain or offset: in sound, or in normalised windows."""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pipelines.data import store
from pipelines.data.recordings import Recording

_FEWEST_ROWS = 8
_FEWEST_VALUES = 12  # Fewer agree by chance, among millions of places.
_COMPARED_ROWS = 4_096
# Shares of what a wave's own past does not foretell. Quiet sound is rounded more coarsely.
_MISMATCH, _SOUND_MISMATCH = 0.02, 0.15
_LOUD = 0.03  # Of a clip's highest peak. Codecs fill silence with the same patterns.
_ANGLES = 16
_SAMPLED_WINDOWS = 20
_LONGEST_WINDOW = 100_000
_PEAK_SECONDS = 0.04
_BENDS = 48
_MARK = np.dtype([("row", float), ("key", np.int64), ("sound", np.float32, _BENDS + 2)])


def are_scaled_copies(first: np.ndarray, second: np.ndarray, slack: float = _MISMATCH) -> bool:
    """Whether two `[rows, columns]` begin alike, but for each column's gain, offset and slope.

    Any two pure tones of one pitch do, so they must agree in more than a tone explains.
    """
    rows = min(len(first), len(second), _COMPARED_ROWS)
    if rows < _FEWEST_ROWS:
        return False
    alike = 0
    for a, b in zip(*(_bends(one[:rows]).T for one in (first, second)), strict=True):
        if not (a.any() and b.any()):
            continue
        mismatch = np.std(a - b * (a @ b) / (b @ b))
        if a @ b <= 0 or mismatch > 5 * slack * a.std():
            return False
        past = np.column_stack([a[:-2], a[1:-1]])
        surprise = np.std(a[2:] - past @ np.linalg.lstsq(past, a[2:], rcond=None)[0])
        if mismatch < slack * surprise and surprise > 1e-3 * a.std():
            alike += len(np.unique(np.round(a / surprise, 2)))
    return alike >= _FEWEST_VALUES


def are_normalised(windows: list[np.ndarray]) -> bool:
    """Whether each `[rows, columns]` has the same mean, spread, extreme or first row."""
    some = windows[:: len(windows) // _SAMPLED_WINDOWS + 1]
    if max(map(len, some)) > _LONGEST_WINDOW:
        return False
    some = [np.nan_to_num(window).astype(float) for window in some]

    def centres(window: np.ndarray, axis: int | None) -> list[np.ndarray]:
        return [np.mean(window, axis), np.median(window, axis)]

    def sizes(window: np.ndarray, axis: int | None) -> list:
        return [window.std(axis), np.abs(window).max(axis), np.linalg.norm(window, axis=axis)]

    near = np.mean([window.std(axis=0) for window in some], axis=0) / 300
    by_column = [[*centres(w, 0), *sizes(w, 0), w.min(axis=0), w[0]] for w in some]
    centred = np.abs([centres(window, None) for window in some]) <= near.min()
    scaled = np.isclose([sizes(window, None) for window in some], 1, 0.02)
    whole = centred.all(axis=0).any() or scaled.all(axis=0).any()
    return bool(whole or (np.ptp(by_column, axis=0) <= near).all(axis=1).any())


def restless_columns(windows: list[np.ndarray]) -> np.ndarray | slice:
    """Those that bend at most rows, or else all. The others look alike in every window."""
    some = windows[:: len(windows) // _SAMPLED_WINDOWS + 1]
    bends = np.concatenate([_bends(window[:_COMPARED_ROWS]) != 0 for window in some])
    restless = 2 * bends.sum(axis=0) > len(bends)
    return np.flatnonzero(restless) if restless.any() and not restless.all() else slice(None)


def shape_of(values: np.ndarray) -> np.ndarray:
    """Coarse codes `[rows - 3, columns]` that no gain, offset or slope changes."""
    bends = _bends(values[:_LONGEST_WINDOW])
    # The odd shift keeps ratios of small whole numbers off the edges between codes.
    codes = np.floor(np.arctan2(bends[1:], bends[:-1]) / (2 * np.pi) * _ANGLES + 0.37) % _ANGLES
    return store.keep(codes, np.float32)


def _bends(values: np.ndarray) -> np.ndarray:
    """Second differences, with what is only rounding as 0."""
    bends = np.nan_to_num(np.diff(values.astype(float), 2, axis=0))
    return np.where(np.abs(bends) > 1e-6 * np.abs(np.nan_to_num(values)).max(axis=0), bends, 0)


class SoundMarks:
    """Notes the sound round each loud peak, which is found again wherever a clip was cut.

    Args:
        rate: Of the samples that it is given.
        rows_a_second: Of the recording's frames, in which a mark's `row` is counted.
    """

    def __init__(self, rate: int, rows_a_second: float) -> None:
        self._reach = max(round(_PEAK_SECONDS * rate), _BENDS + 2)
        self._rows_a_sample, self._heard = rows_a_second / rate, 0
        self._marks = [np.empty(0, _MARK)]

    def add(self, samples: np.ndarray) -> None:
        """Takes the next block of mono samples."""
        reach, sizes, start = self._reach, np.abs(samples), self._heard
        self._heard += len(samples)
        if len(samples) <= 2 * reach:
            return
        chunks = sizes[: len(sizes) // reach * reach].reshape(-1, reach)
        peaks = chunks.argmax(axis=1) + reach * np.arange(len(chunks))
        peaks = peaks[(peaks >= reach) & (peaks < len(sizes) - reach)]
        around = sliding_window_view(sizes, 2 * reach + 1)[peaks - reach]
        peaks = peaks[around.argmax(axis=1) == reach]
        marks = np.empty(len(peaks), _MARK)
        marks["row"] = (start + peaks) * self._rows_a_sample
        marks["sound"] = sliding_window_view(samples, _BENDS + 2)[peaks - _BENDS // 2]
        marks["key"] = (_bends(marks["sound"].T).T > 0) @ (1 << np.arange(_BENDS))
        self._marks.append(marks)

    def finish(self) -> np.ndarray:
        """The marks, without those that recur: a sound that repeats has no one place."""
        marks = np.concatenate(self._marks)
        sizes = np.abs(marks["sound"][:, _BENDS // 2])
        marks = marks[sizes > _LOUD * sizes.max(initial=0)]
        _, kinds, counts = np.unique(marks["key"], return_inverse=True, return_counts=True)
        return store.keep(marks[counts[kinds] == 1])


def sounds_shared(recordings: list[Recording]) -> Iterator[tuple[int, float, int]]:
    """Each clip and row at which another clip seems to start, and that clip."""
    marks = [np.empty(0, _MARK) if r.marks is None else r.marks for r in recordings]
    keys, rows = (store.join(own[field] for own in marks) for field in ("key", "row"))
    owners = np.repeat(np.arange(len(marks)), [*map(len, marks)])
    order = np.argsort(keys, kind="stable")
    same = np.flatnonzero(np.diff(keys[order]) == 0)
    for host, guest in zip(order[same], order[same + 1], strict=True):
        yield int(owners[host]), float(rows[host] - rows[guest]), int(owners[guest])


def sound_alike(host: Recording, row: float, guest: Recording) -> bool:
    """Whether the clips agree where they would overlap, and not just in a beep that both have."""
    assert host.marks is not None and guest.marks is not None
    ours, theirs = host.marks, guest.marks
    _, mine, yours = np.intersect1d(ours["key"], theirs["key"], return_indices=True)
    placed = np.abs(ours["row"][mine] - theirs["row"][yours] - row) < 0.01
    inside = min(
        np.count_nonzero((ours["row"] >= row) & (ours["row"] < row + len(guest))),
        np.count_nonzero((theirs["row"] >= -row) & (theirs["row"] < len(host) - row)),
    )
    if placed.sum() < max(inside / 3, 2):
        return False
    pairs = zip(ours["sound"][mine[placed][:5]], theirs["sound"][yours[placed][:5]], strict=True)
    return any(are_scaled_copies(a[:, None], b[:, None], _SOUND_MISMATCH) for a, b in pairs)
