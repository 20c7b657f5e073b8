"""Made-up inputs and the outputs that they must give, for every self-test.

They hold none of the user's data.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np
from numpy.typing import ArrayLike

from export.decisions.decider import Decider
from export.decisions.rule import Rule
from export.seq2seq.call import SHORT_SOURCE, Seq2Seq

_DECIDED_VALUES = 4096
_KNOWN_TOKENS = 3
# An answer is clear if it leads by this share of the outputs' range, so that no rounding turns it.
_CLEAR = 0.05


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


@dataclass(frozen=True)
class KnownTranslation:
    """With that `limit`, the `source` must give these `tokens` and this `cut`."""

    source: list[int]
    limit: int
    tokens: list[int]
    cut: bool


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


def made_up_steps(call: Seq2Seq, answers: int) -> np.ndarray:
    """An encoder-decoder's ids for two source tokens, and then for so many of the decoder."""
    source, target = np.split(made_up_words(2 + answers, 1)[:, 0].astype(int) >> 8, [2])
    source = 1 + source % max(call.source_tokens - 1, 1)  # Id 0 is often masked.
    return replace(call, length=0).steps(source % call.source_tokens, target % call.target_tokens)


def known_translation(
    call: Seq2Seq, run: Callable[[np.ndarray], np.ndarray]
) -> KnownTranslation | None:
    """A few tokens of a made-up source, as far as each is clear. `run` always starts afresh."""

    def as_far_as_clear(source: np.ndarray) -> KnownTranslation | None:
        seen, clear = list[int](), list[bool]()

        def go_on(ids: np.ndarray) -> np.ndarray:
            seen.extend(ids)
            ys = run(np.array(seen))
            clear.append(np.ptp(np.sort(ys[-1])[-2:]) > _CLEAR * np.ptp(ys[-1]))
            return ys

        tokens, cut = call.translate(go_on, source, _KNOWN_TOKENS)
        limit = _KNOWN_TOKENS if all(clear) else clear.index(False) - 1
        known = source.tolist(), limit, tokens[:limit].tolist(), cut or not all(clear)
        return KnownTranslation(*known) if limit >= 0 else None

    best = None
    for words in made_up_words(max(8 * 32 // max(call.length, 32), 1), SHORT_SOURCE):
        known = as_far_as_clear((words >> 8) % call.source_tokens)
        best = known if known and (not best or len(known.tokens) > len(best.tokens)) else best
        if best and len(best.tokens) == _KNOWN_TOKENS:
            break
    return best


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
