"""The tables with which integer C computes `LogMel`'s features."""

import math
from dataclasses import dataclass

import numpy as np

from export.audio import LogMel
from export.bundles.known_answers import KnownAnswers, made_up_inputs
from export.quantize.integer import to_int16

# How far the natural logarithm of a band's power may lie from training's.
_FEATURE_TOLERANCE = 0.005


@dataclass(frozen=True)
class FrontEnd:
    """`bands` holds each band's first bin, number of bins, log2 offset and gain.

    The C scales its window to sum to 1 and keeps 30 bits below a full-scale amplitude. `floor` is
    in the units of power that result. `known` is for the self-test.
    """

    mel: LogMel
    half_window: list[int]
    cosine: list[int]
    bands: list[list[int]]
    band_weights: list[int]
    log_table: list[int]
    floor: int
    known: KnownAnswers

    @property
    def table_bytes(self) -> int:
        words = len(self.half_window) + len(self.cosine) + 4 * len(self.bands)
        return 4 * words + 2 * (len(self.band_weights) + len(self.log_table))


def front_end(mel: LogMel, offset: np.ndarray, scale: np.ndarray) -> FrontEnd:
    """Tables that give `(features - offset) / scale` as int16, both being `[bands]`."""
    window = mel.window_weights.astype(np.float64)
    unit_power = (2**30 / window.sum()) ** 2
    offsets = (offset / math.log(2) + math.log2(unit_power)) * 2**15
    gains = math.log(2) / 2**15 / scale * 2**24

    bands, weights = [], []
    for column, line in zip(mel.mel_weights.T, np.stack([offsets, gains], axis=1), strict=True):
        first, last = np.flatnonzero(column)[[0, -1]].tolist()
        bands.append([first, last + 1 - first, *_whole(np.clip(line, -(2**30), 2**30))])
        weights += _whole(np.minimum(column[first : last + 1] * 65536, 65535))
    return FrontEnd(
        mel,
        half_window=_whole(window[: (mel.window + 1) // 2] / window.sum() * 2**31),
        cosine=_whole(np.cos(np.linspace(0, np.pi / 2, mel.fft_size // 4 + 1)) * 2**30),
        bands=bands,
        band_weights=weights,
        log_table=_whole(np.log2(np.linspace(1, 2, 33)) * 2**15),
        floor=round(mel.floor * unit_power),
        known=_known_features(mel, offset, scale),
    )


def _known_features(mel: LogMel, offset: np.ndarray, scale: np.ndarray) -> KnownAnswers:
    """int16 samples, and training's features of them as the model's input."""
    noise = made_up_inputs(3 * mel.hop, 0, 500)[:, 0]
    return KnownAnswers.of(
        to_int16(6000 * np.sin(0.4 * np.arange(len(noise))) + noise),
        lambda pcm: to_int16((mel.features(pcm / 32768) - offset) / scale),
        lambda _: math.ceil(_FEATURE_TOLERANCE / scale.min()) + 1,
    )


def _whole(values: np.ndarray) -> list[int]:
    return np.rint(values).astype(np.int64).tolist()
