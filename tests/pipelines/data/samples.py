"""Small data sets with known content, and ways to compare what is read from them."""

from datetime import datetime, timedelta

import numpy as np
import pytest

from pipelines.data.loading import load
from pipelines.data.options import DataError, DataOptions

START = datetime(2024, 1, 8)


def log_rows(count=120, seed=0):
    """A header and rows: a time, two measurements, a category and a label that changes."""
    random = np.random.default_rng(seed)
    return [["time", "temp", "pressure", "wind", "activity"]] + [
        [
            str(START + timedelta(hours=3 * row)),
            f"{5 * random.normal():.2f}",
            f"{1000 + 20 * random.normal():.1f}",
            ["north", "south", "east"][row % 3],
            ["walk", "sit"][row // 5 % 2],
        ]
        for row in range(count)
    ]


def noise_rows(count, seed, *constants):
    """Rows of two random numbers, followed by the constants."""
    values = np.random.default_rng(seed).normal(size=(count, 2)).round(3)
    return [[*row, *constants] for row in values]


def as_text(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def write(path, content):
    """Writes rows, text or bytes, making folders as needed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    content = as_text(content) if isinstance(content, list) else content
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def read(path, task=None, **flags):
    return load(DataOptions(data=str(path), **flags), task)


def refusal(path, task=None, **flags):
    """The message with which the data is refused, which must be one line."""
    with pytest.raises(DataError) as caught:
        read(path, task, **flags)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def parts(splits):
    return splits.train, splits.validation, splits.test


def everything(splits):
    return [example for part in parts(splits) for example in part]


def joined(splits, field="x"):
    return np.concatenate([getattr(example, field) for example in everything(splits)])
