"""Small sets of events: chirps as words, and bumps as gestures."""

import numpy as np
import soundfile

RATE = 8_000
SWEEPS = {"up": (400, 2_400), "down": (2_400, 400), "flat": (1_200, 1_200)}


def chirp(rng, word, seconds=0.5):
    hertz = np.linspace(*SWEEPS[word], int(seconds * RATE)) * rng.uniform(0.9, 1.1)
    return 0.3 * np.sin(2 * np.pi * np.cumsum(hertz) / RATE)


def hiss(rng, seconds, size=0.001):
    return rng.normal(0, size, int(seconds * RATE))


def write_sound(path, *parts):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.concatenate(parts), RATE)
    return path


def write_words(root, count=8):
    """Each is from 0.4 s to 0.9 s of its clip."""
    rng = np.random.default_rng(0)
    for word in SWEEPS:
        for n in range(count):
            sound = np.concatenate([np.zeros(3_200), chirp(rng, word), np.zeros(2_400)])
            write_sound(root / word / f"{n}.wav", sound + hiss(rng, 1.2))
    return root


def gestures(rng, count, kinds=("left", "right", "shake")):
    """Values `[rows, 2]` and labels. Each gesture takes 24 rows, and rests lie between."""
    values, labels, bump = [], [], np.sin(np.linspace(0, np.pi, 24))
    shapes = {"left": (bump, 0 * bump), "right": (0 * bump, bump), "shake": (-bump, -bump)}
    for n in range(count):
        rest, kind = int(rng.integers(40, 80)), kinds[n % len(kinds)]
        values += [np.zeros((rest, 2)), np.transpose(shapes[kind])]
        labels += ["rest"] * rest + [kind] * 24
    values = np.concatenate([*values, np.zeros((40, 2))])
    return values + rng.normal(0, 0.03, values.shape), labels + ["rest"] * 40


def write_table(path, values, labels=None, clock="time", period=0.02):
    columns = {clock: np.arange(len(values)) * period} if clock else {}
    columns |= {"x": values[:, 0].round(4), "y": values[:, 1].round(4)}
    columns |= {"label": labels} if labels else {}
    rows = [columns, *zip(*columns.values(), strict=True)]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return path


def write_logs(root, **how):
    rng = np.random.default_rng(0)
    for n in range(6):
        write_table(root / f"{n}.csv", *gestures(rng, 9), **how)
    return root
