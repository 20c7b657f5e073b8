"""Sharing the sequences of a batch among the cores."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import TypeVar

import numba
import numpy as np

Item = TypeVar("Item")
Result = TypeVar("Result")

CORES: int = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
_MOST_ROWS = 64  # More sequences than this at a step no longer fit the cache.
_LEAST_WORK = 2_000_000  # Multiply-adds that are worth waking a thread for.


def share_out(lengths: np.ndarray, work: int) -> list[np.ndarray]:
    """Deals the sequences, longest first, into shares of about the same work.

    The shares depend on the batch and the number of cores alone, so results repeat exactly.
    """
    order = np.argsort(-lengths, kind="stable")
    threads = max(1, min(CORES, len(order) // 2, work * int(lengths.sum()) // _LEAST_WORK))
    shares = threads * max(1, -(-len(order) // (threads * _MOST_ROWS)))
    return [order[first::shares].copy() for first in range(shares)]


def each(task: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`task` of every item, in parallel. The caller works too, so a busy pool only slows it."""
    futures = [_pool(os.getpid()).submit(task, item) for item in items[1:]] if CORES > 1 else []
    try:
        mine = {0: task(items[0])}
        for index in range(len(items) - 1, 0, -1):
            if not futures or futures[index - 1].cancel():
                mine[index] = task(items[index])
        return [mine[i] if i in mine else futures[i - 1].result() for i in range(len(items))]
    finally:  # After Ctrl-C, too, no thread may go on writing to buffers about to be freed.
        wait([future for future in futures if not future.cancel() and not future.done()])


@cache
def _pool(_process: int) -> ThreadPoolExecutor:
    """One pool a process: a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(CORES - 1, thread_name_prefix="kgate")
