"""Recordings with texts, in which each letter is a tone or a bump in one channel."""

import numpy as np
import soundfile

from tests.pipelines.data.samples import write

RATE = 8_000
WORDS = ("ab", "ba", "c", "cc")
_PITCHES = {"a": 400, "b": 1_100, "c": 2_500, " ": 3_500}


def text(rng):
    return " ".join(rng.choice(WORDS, rng.integers(1, 4)))


def sound(text, rng):
    time = np.arange(rng.integers(700, 900)) / RATE
    tones = [np.pad(np.sin(2 * np.pi * _PITCHES[c] * time), (0, 400)) for c in text + " "]
    samples = 0.2 * np.concatenate([np.zeros(400), *tones])
    return samples + rng.normal(0, 0.002, len(samples))


def strokes(text, rng):
    bumps = [np.outer(np.hanning(12), [c == one for one in "abc "]) for c in text + " "]
    rows = np.concatenate(bumps)
    return (rows + rng.normal(0, 0.05, rows.shape)).round(3)


def write_clips(folder, count, suffix=".wav", texts=()):
    """Returns a listing's rows, without a header: file, speaker and text."""
    rng, rows = np.random.default_rng(0), []
    (folder / "clips").mkdir(parents=True)
    for n in range(count):
        name, said = f"clips/{n}{suffix}", text(rng)
        if suffix == ".wav":
            soundfile.write(folder / name, sound(said, rng), RATE)
        else:
            write(folder / name, [["w", "x", "y", "z"], *strokes(said, rng)])
        rows.append([name, f"voice{n % 6}", texts[n] if n < len(texts) else said])
    return rows
