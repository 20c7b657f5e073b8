"""Where in a clip its event is. A label for a whole file does not say."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from scipy.ndimage import uniform_filter1d

from pipelines.data.examples import Encoding, Example
from pipelines.data.labels.events import NOTHING, step_seconds
from pipelines.data.options import DataError

# In decibels under the loudest moment: what is surely the event, and what surely is not.
_CORE, _FAINTEST = 10, 30
_OVER_FLOOR = 8
_SMOOTHED_MS, _BRIDGED_MS = 60, 160  # A stop consonant is a shorter silence than that.
_SMOOTHED_SHARE = 1 / 16  # Of a sensor's clip.
# A clip repeats its event if it has so many bursts, over so many seconds, with such pauses between.
_REPEATS, _REPEATS_SECONDS, _PAUSE_SECONDS = 4, 5.0, 0.5


def is_whole(example: Example) -> bool:
    """Whether it has one label throughout, as a clip or a recording of no event has."""
    y = np.asarray(example.y)
    return bool(y.min() == y.max() >= NOTHING)


def loudness(x: np.ndarray, encoding: Encoding, most_smoothed: float = np.inf) -> np.ndarray:
    """Decibels `[time]`: the power of sound, or how far sensors are from where they mostly lie."""
    if mel := encoding.audio:
        power = np.exp(x) @ np.gradient(mel.edges)[1:-1].astype(np.float32)
        smoothed = _SMOOTHED_MS / mel.hop_ms
    else:
        power = np.square((x - np.median(x, axis=0)) / encoding.deviation).sum(axis=1)
        smoothed = min(_SMOOTHED_SHARE * len(x), most_smoothed)
    power = uniform_filter1d(power.astype(float), max(round(smoothed), 1))
    return 10 * np.log10(np.maximum(power, 1e-20))


def active_span(x: np.ndarray, encoding: Encoding) -> tuple[int, int]:
    """From the first loud moment to the last, and on to where each fades into the rest."""
    level = loudness(x, encoding)
    peak = level.max()
    edge = np.clip(np.quantile(level, 0.3) + _OVER_FLOOR, peak - _FAINTEST, peak - 1.5 * _CORE)
    core, heard = np.flatnonzero(level >= peak - _CORE), np.flatnonzero(level >= edge)
    bridged = _BRIDGED_MS / encoding.audio.hop_ms if encoding.audio else _SMOOTHED_SHARE * len(x)
    gaps = np.flatnonzero(np.diff(heard) > bridged + 1)
    starts, ends = heard[np.append(0, gaps + 1)], heard[np.append(gaps, -1)]
    return int(starts[starts <= core[0]][-1]), int(ends[ends >= core[-1]][0]) + 1


def require_single_events(examples: Iterable[Example], encoding: Encoding) -> None:
    """All the repeats in a clip would be learnt and scored as one long event."""
    seconds = step_seconds(encoding)
    for example in examples:
        if len(example.x) * seconds <= _REPEATS_SECONDS or np.asarray(example.y).min() <= NOTHING:
            continue
        pause = _PAUSE_SECONDS / seconds
        level = loudness(example.x, encoding, pause / 2)
        loud = np.flatnonzero(level >= level.max() - 1.5 * _CORE)
        bursts = 1 + int((np.diff(loud) > pause).sum())
        if bursts >= _REPEATS and np.ptp(loud) * seconds > _REPEATS_SECONDS and is_whole(example):
            marks = "an Audacity label track" if encoding.audio else "a column of labels"
            raise DataError(
                f"{example.name} has {bursts} bursts with pauses between, but a clip is one event. "
                f"Cut such files into a clip for each, or mark the events with {marks}."
            )


def with_span(example: Example, encoding: Encoding) -> Example:
    """A clip of an event with only its active span so labelled. Any other example as it is."""
    assert example.y is not None
    if example.y[0] == NOTHING or not is_whole(example):
        return example
    y = np.full(len(example.x), NOTHING, np.int32)
    y[slice(*active_span(example.x, encoding))] = example.y[0]
    return replace(example, y=y)
