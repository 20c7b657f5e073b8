"""Made-up inputs and the outputs that they must give, for every self-test.

They hold none of the user's data.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from numpy.typing import ArrayLike

from export.decisions.decider import Decider
from export.decisions.rule import Rule

_DECIDED_VALUES = 4096


@dataclass(frozen=True)
class KnownAnswers:
    """Some code must turn `xs` into `ys`, each within `tolerance`."""

    xs: np.ndarray
    ys: np.ndarray
    tolerance: np.ndarray

    @classmethod
    def of(
        cls,
        xs: np.ndarray,
        run: Callable[[np.ndarray], np.ndarray],
        tolerance: Callable[[np.ndarray], ArrayLike] = np.zeros_like,
    ) -> "KnownAnswers":
        """`run` is that code's counterpart here, and `tolerance` is told its outputs."""
        ys = run(xs)
        return cls(xs, ys, np.asarray(tolerance(ys)))


def made_up_words(steps: int, size: int) -> np.ndarray:
    """uint32 `[steps, size]`. The generator is one line, which self-tests repeat."""
    count = steps * size
    seeds = accumulate(range(count), lambda s, _: (s * 1664525 + 1013904223) % 2**32, initial=0)
    return np.array(list(seeds)[1:], np.uint32).reshape(steps, size)


def made_up_inputs(
    steps: int, centre: ArrayLike, spread: ArrayLike, token_count: int = 0
) -> np.ndarray:
    """float32 `[steps, channels]` within `spread` of `centre`, or int32 ids `[steps, 1]`."""
    noise = made_up_words(steps, 1 if token_count else np.size(centre))
    if token_count:
        return ((noise >> 1) % token_count).astype(np.int32)
    signed = (noise.view(np.int32) >> 16).astype(np.float32) / 32768
    return np.asarray(centre, np.float32) + np.asarray(spread, np.float32) * signed


def known_decisions(rule: Rule, x: np.ndarray) -> KnownAnswers:
    """The steps that the C makes up from `x`, and a checksum of the decisions on them."""
    steps = np.arange(int(np.clip(_DECIDED_VALUES // (rule.inputs + rule.outputs or 1), 16, 128)))
    noise, jumps = np.hsplit(made_up_words(len(steps), rule.inputs + rule.outputs), [rule.inputs])
    factors = 1 + (noise >> (15 + steps[:, None] // 8)) / 2**20
    # Without lulls, a sum of several outputs would never fall below a threshold.
    ys = (jumps[steps // 8 * 8] >> 24) / np.where(steps // 8 % 3 == 1, 2**20, 256)[:, None]
    ys *= rule.output_range

    def checksum(xs: np.ndarray) -> np.ndarray:
        made = Decider(rule).push(xs, ys)
        rows = np.column_stack([made.event, made.label, np.rint(made.score * rule.one)])
        values = rows.astype(int).ravel().tolist()
        return np.array(functools.reduce(lambda a, b: (31 * a + b) % 2**32, values, 0), np.uint32)

    return KnownAnswers.of(np.ravel(x)[: rule.inputs] * factors.astype(np.float32), checksum)
