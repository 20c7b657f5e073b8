"""Where in a clip its event is. A label for a whole file does not say."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from scipy.ndimage import uniform_filter1d

from export.audio import LogMel
from pipelines.data.examples import Encoding, Example
from pipelines.data.labels.events import NOTHING, step_seconds
from pipelines.data.options import DataError

# In decibels under the loudest moment: what is surely the event, and what surely is not.
_CORE, _FAINTEST = 10, 30
_OVER_FLOOR = 8
_SMOOTHED_MS, _BRIDGED_MS = 60, 160  # A stop consonant is a shorter silence than that.
_SMOOTHED_SHARE = 1 / 16  # Of a sensor's clip.
# In decibels: what stands out of a band's background, and the least that all bands together do.
_OVER_BAND, _LEAST_PROMINENCE = 6, 2
_EDGE, _PART = 0.2, 1 / 3  # Of a sound's peak; and of its largest burst, for another to belong.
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
    if encoding.audio:
        return _sound_span(x, encoding.audio)
    level = loudness(x, encoding)
    peak = level.max()
    edge = np.clip(np.quantile(level, 0.3) + _OVER_FLOOR, peak - _FAINTEST, peak - 1.5 * _CORE)
    core, heard = np.flatnonzero(level >= peak - _CORE), np.flatnonzero(level >= edge)
    starts, stops = _bursts(heard, _SMOOTHED_SHARE * len(x))
    return int(starts[starts <= core[0]][-1]), int(stops[stops > core[-1]][0])


def _sound_span(x: np.ndarray, mel: LogMel) -> tuple[int, int]:
    """Power would not do: a rumble or the click of a button may have more of it than the word."""
    decibels = 10 / np.log(10) * x
    levels = x.mean(axis=1)
    sounding = decibels[levels >= min(np.log(2 * mel.floor), levels.max())]  # Not padding.
    background = np.maximum(
        np.quantile(sounding, 0.3, axis=0) + _OVER_BAND, decibels.max(axis=0) - _FAINTEST
    )
    prominence = np.sqrt(np.square(np.maximum(decibels - background, 0)).mean(axis=1))
    prominence[: mel.window // mel.hop] = 0  # These frames hear the recording set in.
    prominence = uniform_filter1d(prominence, max(round(_SMOOTHED_MS / mel.hop_ms), 1))
    if prominence.max() < _LEAST_PROMINENCE:
        return 0, len(x)
    heard = np.flatnonzero(prominence >= _EDGE * prominence.max())
    starts, stops = _bursts(heard, _BRIDGED_MS / mel.hop_ms)
    sizes = np.array([prominence[a:b].sum() for a, b in zip(starts, stops, strict=True)])
    belongs = sizes >= _PART * sizes.max()
    return int(starts[belongs][0]), int(stops[belongs][-1])


def _bursts(steps: np.ndarray, bridged: float) -> tuple[np.ndarray, np.ndarray]:
    """The starts and stops of the runs in rising `steps`, with gaps up to `bridged` closed."""
    gaps = np.flatnonzero(np.diff(steps) > bridged + 1)
    return steps[np.append(0, gaps + 1)], steps[np.append(gaps, -1)] + 1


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
