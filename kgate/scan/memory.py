"""Buffers for the kernels."""

import math
import weakref
from collections import deque

import numpy as np

from kgate.scan.plan import LINE

_LARGEST_KEPT = 64 << 20  # In bytes.
_spare: deque[np.ndarray] = deque(maxlen=16)


def zeros(*shape: int) -> np.ndarray:
    """Floats that start on a cache line. TensorFlow takes such an array without copying it."""
    size = math.prod(shape)
    return _align(np.zeros(size + LINE // 4, np.float32))[:size].reshape(shape)


def borrow(size: int) -> np.ndarray:
    """`size` bytes that hold anything, and are lent again once the array returned is dropped.

    The system would clear fresh pages for every batch, which costs a third of a forward pass.
    """
    floats = size // 4
    block = _take(floats)
    loan = block[:floats]
    if block.nbytes <= _LARGEST_KEPT:
        weakref.finalize(loan, _spare.append, block)
    return loan


def _take(floats: int) -> np.ndarray:
    # Only atomic steps, and no lock: the garbage collector may return a loan at any point here.
    for _ in range(len(_spare)):
        try:
            block = _spare.pop()
        except IndexError:
            break
        if floats <= len(block) <= 4 * floats + LINE:
            return block
        _spare.appendleft(block)
    return _align(np.empty(floats + floats // 4 + LINE // 4, np.float32))


def _align(floats: np.ndarray) -> np.ndarray:
    return floats[-floats.ctypes.data % LINE // 4 :]
