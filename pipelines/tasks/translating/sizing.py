"""The size of an encoder-decoder and of its training, from the amount of data."""

from typing import Any

import numpy as np

LEAST_UPDATES = 64  # Of an epoch.
_UNITS, _BATCH, _EPOCHS = (64, 256), (32, 384), (8, 40)
_UPDATES = 300  # Of an epoch, as long as the batches may grow.
_WORK = 1.2e12  # Steps of training times the square of the units: minutes on two cores.


def sized(pairs: int, source_tokens: int, target_tokens: int, vocabulary: int) -> dict[str, Any]:
    units = int(np.clip(32 * round(9 * target_tokens**0.25 / 32), *_UNITS))
    batch_size = int(np.clip(32 * round(pairs / _UPDATES / 32), *_BATCH))
    epochs = int(np.clip(_WORK / ((source_tokens + target_tokens) * units**2), *_EPOCHS))
    return {
        "units": units,
        "embedding": 32 if vocabulary < 256 else 64,
        "batch_size": batch_size,
        "epochs": epochs,
        "optimizer": "muon",
        "learning_rate": 0.01,
        "dropout": 0.0,
        "word_dropout": 0.0,
        "weight_decay": 0.1,
        "label_smoothing": 0.1,
        "refit": 0.5,
    }
