"""Generated problems that cannot be solved without long memory."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from pipelines.data.examples import UNLABELLED
from pipelines.data.options import DataError
from pipelines.data.plumbing import limits
from pipelines.data.recordings import Corpus, File, ReadRequest
from pipelines.data.sources.arrays import ArrayCorpus

_SYMBOLS = 8


def adding(count: int, length: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """The sum of two marked values, one in each half. Guessing 1 has a squared error of 1/6.

    Returns:
        `x`, `[count, length, 2]`: a value in [0, 1) and a marker. `y`, `[count, 1]`.
    """
    random = np.random.default_rng(seed)
    x = np.zeros((count, length, 2), np.float32)
    x[..., 0] = random.random((count, length), np.float32)
    for low, high in ((0, length // 2), (length // 2, length)):
        x[np.arange(count), random.integers(low, high, count), 1] = 1
    return x, (x[..., 0] * x[..., 1]).sum(axis=1, keepdims=True)


def copy(
    count: int, length: int, seed: int = 0, recalled: int = 10
) -> tuple[np.ndarray, np.ndarray]:
    """`recalled` draws from eight symbols, a long silence, and then a cue to repeat them in order.

    Returns:
        `x`, `[count, length, 9]`: one-hot symbols and the cue. `y`, `[count, length]`: the symbol
        to repeat at each of the last steps, and UNLABELLED before them.
    """
    recalled = min(recalled, length // 2)
    symbols = np.random.default_rng(seed).integers(_SYMBOLS, size=(count, recalled))
    x = np.zeros((count, length, _SYMBOLS + 1), np.float32)
    x[:, :recalled] = np.eye(_SYMBOLS + 1)[symbols]
    x[:, -recalled:, _SYMBOLS] = 1
    y = np.full((count, length), UNLABELLED, np.int32)
    y[:, -recalled:] = symbols
    return x, y


_PROBLEMS: dict[str, tuple[Callable[..., tuple[np.ndarray, np.ndarray]], tuple[str, ...]]] = {
    "adding": (adding, ("value", "marker")),
    "copy": (copy, (*(f"symbol_{symbol}" for symbol in range(_SYMBOLS)), "cue")),
}


def read(name: str, request: ReadRequest) -> Corpus:
    if name not in _PROBLEMS:
        raise DataError(f"synthetic:{name} is unknown. Choose from {', '.join(_PROBLEMS)}.")
    options, (generate, channels) = request.options, _PROBLEMS[name]
    count, length = options.synthetic_count, options.synthetic_length
    limits.ROWS.check(count * length, "--synthetic_count times --synthetic_length")
    # Scoring a saved model must not draw the sequences that it was trained on.
    x, y = generate(count, length, options.data_seed + (request.encoding is not None))
    labels = np.where(y == UNLABELLED, np.nan, y)[..., None]
    corpus, file = ArrayCorpus(request), File(Path(name), name)
    for index in range(count):
        corpus.add(file, index, x[index], labels[index])
    return corpus.finish(channels)
