"""Made-up waves whose label is one property, as splits."""

import numpy as np

from pipelines.data.examples import Column, Encoding, Example, Splits


def wave(rng, steps=100, channels=3, size=1.0, offset=0.0, tempo=1.0):
    phase = 2 * np.pi * tempo * np.arange(steps)[:, None] / 25 + rng.uniform(0, 7, channels)
    return np.float32(size * np.sin(phase) + offset + rng.normal(0, 0.1, phase.shape))


def splits_of(task, pairs, classes=2):
    """From `(x, y)` pairs. A fifth of them each are for validation and for testing."""
    examples = tuple(Example("", x, y) for x, y in pairs)
    values, fifth = np.concatenate([one.x for one in examples]), len(examples) // 5
    encoding = Encoding(
        task,
        columns=tuple(Column(f"c{index}") for index in range(values.shape[1])),
        mean=tuple(values.mean(axis=0).tolist()),
        deviation=tuple(values.std(axis=0).tolist()),
        labels=("number",) if task == "regress" else tuple(map(str, range(classes))),
    )
    return Splits(examples[2 * fifth :], examples[:fifth], examples[fifth : 2 * fifth], encoding)


def clips(*kinds, count=100, **shared):
    """A class for each of `kinds`, which are arguments of `wave`."""
    rng, labels = np.random.default_rng(0), np.arange(count, dtype=np.int32) % len(kinds)
    return splits_of("classify", [(wave(rng, **shared | kinds[y]), y) for y in labels], len(kinds))


def recordings(*kinds, span=400):
    """Each of `kinds` in turn for `span` steps, with a label at each step."""
    rng, y = np.random.default_rng(0), np.arange(4 * len(kinds), dtype=np.int32) % len(kinds)
    xs = (np.concatenate([wave(rng, span, **kinds[label]) for label in y]) for _ in range(10))
    return splits_of("tag", [(x, y.repeat(span)) for x in xs], len(kinds))


def numbers(name, low, high):
    """The number is the argument `name` of `wave`."""
    rng = np.random.default_rng(0)
    values = rng.uniform(low, high, (200, 1)).astype(np.float32)
    return splits_of("regress", [(wave(rng, **{name: y[0]}), y) for y in values])
