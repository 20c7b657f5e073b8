"""The size of an encoder-decoder and of its training, from the amount of data."""

from typing import Any

import numpy as np

LEAST_UPDATES = 64  # Of an epoch.
_UNITS, _BATCH, _EPOCHS, _DECAY = (64, 256), (32, 384), (8, 40), (0.1, 0.7)
_UPDATES = 300  # Of an epoch, as long as the batches may grow.
_BATCH_VALUES = 2**24  # About so many logits, or values of the scan's tape, are held at once.
_WORK = 1e12  # Steps of training times the square of the units: some ten minutes of one core.
_PLENTY = 50_000  # Pairs that need no dropout, unless their tokens are many.
_MANY_TOKENS = 256


def sized(pairs: int, source_tokens: int, target_tokens: int, vocabulary: int) -> dict[str, Any]:
    """Few pairs are learnt by heart, unless strong weight decay leaves room only for their rule."""
    steps, is_wordy = source_tokens + target_tokens, vocabulary >= _MANY_TOKENS
    units = int(np.clip(32 * round(9 * target_tokens**0.25 / 32), *_UNITS))
    rows = min(pairs / _UPDATES, _BATCH_VALUES * pairs / (steps * max(vocabulary, 8 * units)))
    return {
        "units": units,
        "embedding": 64 if is_wordy else 32,
        "batch_size": int(np.clip(32 * round(rows / 32), *_BATCH)),
        "epochs": int(np.clip(_WORK / (steps * units**2), *_EPOCHS)),
        "optimizer": "muon",
        "learning_rate": 0.01,
        "dropout": 0.1 if is_wordy or pairs < _PLENTY else 0.0,
        "weight_decay": round(float(np.clip(10 * pairs**-0.4, *_DECAY)), 2),
        "label_smoothing": 0.1,
        "refit": 0.5,
    }
