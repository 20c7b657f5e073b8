"""--noise_data: the sound that is mixed into training batches, as the powers of its mel bands."""

import zlib
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from export.audio import LogMel
from pipelines.data import store
from pipelines.data.leaks.overlap import find_places, without_shared_rows
from pipelines.data.options import DataError
from pipelines.data.plumbing.names import listing
from pipelines.data.recordings import TRAIN, Corpus, File, Notes, Recording
from pipelines.data.sources import SOURCES, paths

_SILENT_SWING = 4 / 2**15  # Dither stays within a few 16-bit steps.


def read_noise(corpus: Corpus, held_out: list[Recording], notes: Notes) -> np.ndarray | None:
    """Float32 `[frames, bands]` with none of the sound of `held_out`; None without --noise_data.

    Each recording has a mean power of 1, so that one that is faint counts as much as any other.
    """
    places, front_end = corpus.options.noise_data, corpus.audio
    if not places:
        return None
    if front_end is None:
        raise DataError("--noise_data is for audio, which this data is not. Use --noise.")
    found = {one.file.path.resolve(): one for p in places for one in _audible(p, front_end, notes)}
    recordings = _without(held_out, list(found.values()), corpus.options.leak_checks)
    lost = sum(map(len, found.values())) - sum(map(len, recordings))
    notes["frames of --noise_data left out for being validation or test data"] += lost
    blocks = (block for one in recordings for block in _powers(one.values, front_end.floor))
    powers = store.join(chain([np.empty((0, front_end.bands), np.float32)], blocks))
    if not len(powers):
        raise DataError(
            "--noise_data holds no sound that the model can hear, apart from any validation or "
            "test data, which must not be trained on. Give other recordings."
        )
    return powers


def _audible(place: str, front_end: LogMel, notes: Notes) -> list[Recording]:
    from pipelines.data.sources.audio import read_recording

    recordings = [read_recording(file, front_end) for file in _files(place, notes)]
    audible = [one for one in recordings if _is_audible(one)]
    if not audible:
        raise DataError(f"--noise_data: {place} holds only silence. Give recordings of noise.")
    notes["silent files of --noise_data left out"] += len(recordings) - len(audible)
    return audible


def _files(place: str, notes: Notes) -> list[File]:
    """A file, whatever its name; or the sound files of a folder, less its own held-out parts."""
    root, suffixes = Path(place).expanduser(), SOURCES["wav"].suffixes
    if not (place and (root.is_file() or root.is_dir())):
        raise DataError(f"--noise_data: {place!r} is not a file or a folder.")
    listed = paths.list_files(root)
    if root.is_file():
        return listed
    if not (files := [file for file in listed if file.path.suffix.lower() in suffixes]):
        raise DataError(f"--noise_data: {place} holds no sound files ({listing(suffixes)}).")
    if others := [file.name for file in listed if file.path.suffix.lower() not in suffixes]:
        notes[f"other files of --noise_data not read ({listing(others, 3)})"] += len(others)
    held = {file.path for file in paths.with_named_parts(files) if file.part != TRAIN}
    notes["files of --noise_data left out for being in its validation or test part"] += len(held)
    return [file for file in files if file.path not in held]


def _without(held: list[Recording], noise: list[Recording], by_sound: bool) -> list[Recording]:
    """`noise` less the files of `held`, their copies, and the stretches that they were cut from."""
    files, lengths = {one.file.path.resolve() for one in held}, set(map(len, noise))
    copies = {_checksum(one) for one in held if len(one) in lengths}
    rest = [r for r in noise if r.file.path.resolve() not in files and _checksum(r) not in copies]
    if not (by_sound and rest):
        return rest
    return without_shared_rows(rest, held, find_places([*rest, *held]), cuttable=True)


def _checksum(recording: Recording) -> int:
    return zlib.crc32(np.ascontiguousarray(recording.values).data)


def _is_audible(recording: Recording) -> bool:
    assert recording.samples is not None
    return len(recording) > 0 and np.ptp(recording.samples()) > _SILENT_SWING


def _powers(values: np.ndarray, floor: float) -> Iterator[np.ndarray]:
    """Blocks with a mean of 1 over them all. There are none if all is at the floor."""

    def above_floor(block: np.ndarray) -> np.ndarray:
        return np.maximum(np.exp(block, dtype=float) - floor, 0)

    mean = store.total(lambda block: above_floor(block).sum(), values) / values.size
    if mean > floor / 100:
        yield from store.each_block(lambda b: (above_floor(b) / mean).astype(np.float32), values)
