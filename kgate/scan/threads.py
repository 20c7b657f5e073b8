"""Sharing the sequences of a batch among the cores."""

import contextlib
import ctypes
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numba

CORES: int = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
_MOST_ROWS = 64  # More sequences than this at a step no longer fit the cache.
_LEAST_WORK = 3_000_000  # Multiply-adds that are worth waking a thread for.


def share_out(lengths: list[int], work: int) -> list[list[int]]:
    """Deals the sequences, longest first, into shares of about the same work.

    The shares depend on the batch and the number of cores alone, so results repeat exactly.
    """
    order = sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True)
    threads = max(1, min(CORES, len(order) // 2, work * sum(lengths) // _LEAST_WORK))
    shares = threads * -(-len(order) // (threads * _MOST_ROWS))
    return [order[first::shares] for first in range(shares)]


def each(task: Callable[..., None], calls: Sequence[tuple]) -> None:
    """Calls `task` with each tuple, in parallel. The caller works too, so it never waits long."""
    if CORES == 1 or len(calls) < 2:
        for arguments in calls:
            task(*arguments)
        return
    pool = _pool(os.getpid())
    pool.keep_off_this_core()
    handed = [(pool.submit(task, *arguments), arguments) for arguments in calls[1:]]
    task(*calls[0])
    for future, arguments in reversed(handed):
        if future.cancel():
            task(*arguments)
        else:
            future.result()


class _Pool(ThreadPoolExecutor):
    def __init__(self) -> None:
        super().__init__(CORES - 1, "kgate", self._enrol)
        self._workers: list[int] = []
        self._placed = (-1, 0)
        self._core = ctypes.PyDLL(None).sched_getcpu if hasattr(os, "sched_setaffinity") else None

    def _enrol(self) -> None:
        self._workers.append(threading.get_native_id())

    def keep_off_this_core(self) -> None:
        """While TensorFlow's idle threads spin, Linux wakes a worker on its caller's own core."""
        if self._core and (wanted := (self._core(), len(self._workers))) != self._placed:
            self._placed = wanted
            with contextlib.suppress(OSError):  # No other core, or a sandbox that forbids it.
                for worker in self._workers:
                    os.sched_setaffinity(worker, os.sched_getaffinity(0) - {wanted[0]})


@cache
def _pool(_process: int) -> _Pool:
    """One pool a process: a forked child has none of its parent's threads."""
    return _Pool()
