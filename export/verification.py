"""Judging a file's outputs against the Keras model's.

An error means something only beside how much the outputs vary. By that measure a file that drops
its state, swaps two tensors or loses a channel is off by half or more, whatever the outputs' units
and however little the model has been trained; int8 weights cost a few hundredths.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from export.results import Check

FLOAT_TOLERANCE = 0.002
INT8_TOLERANCE = 0.1


class Runner(Protocol):
    def reset(self) -> None: ...

    def run(self, xs: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class Yardstick:
    """For each output: how much it varies, and the error that float32 alone explains."""

    spread: np.ndarray
    noise: np.ndarray

    @classmethod
    def of(cls, outputs: Sequence[np.ndarray]) -> "Yardstick":
        widths = {np.atleast_1d(ys).shape[-1] for ys in outputs}
        width = widths.pop() if len(widths) == 1 else 1
        blocks = [np.reshape(ys, (-1, width)) for ys in outputs]
        count = sum(map(len, blocks))
        mean = np.sum([block.sum(axis=0, dtype=float) for block in blocks], axis=0) / count
        variance = np.sum([np.square(block - mean).sum(axis=0) for block in blocks], axis=0) / count
        size = np.sqrt(variance + mean**2)
        squashed = all(np.abs(block).max() <= 1 for block in blocks)
        if squashed or any((block == 0).any() for block in blocks):
            # Probabilities and activations share one unit, and some of them hardly ever move.
            pooled = np.sqrt(variance.mean()) + 0.01 * np.sqrt(np.mean(size**2))
            variance = np.full(width, pooled**2)
        return cls(np.sqrt(variance), 4 * np.finfo(np.float32).eps * size + 1e-12)

    def check(
        self,
        runtime: str,
        got: Sequence[np.ndarray],
        expected: Sequence[np.ndarray],
        tolerance: float,
        resolution: np.ndarray | float = 0.0,
    ) -> Check:
        """`resolution` is the step between the values that each output can take."""
        unit = (self.spread + (self.noise + 4 * resolution) / tolerance).astype(np.float32)
        largest, total, count = [0.0], 0.0, 0
        for actual, wanted in zip(got, expected, strict=True):
            if np.shape(actual) != np.shape(wanted):
                return Check(runtime, np.inf, np.inf, tolerance)
            errors = np.abs(actual - wanted).reshape(-1, len(unit))
            largest.append(errors.max())
            total += float(np.square(errors / unit, dtype=float).sum())
            count += errors.size
        return Check(runtime, float(np.max(largest)), (total / count) ** 0.5, tolerance)


def outputs_of(
    runner: Runner, sequences: Iterable[np.ndarray], *, last_only: bool = False
) -> tuple[np.ndarray, ...]:
    """Runs each sequence from the start state."""
    outputs = []
    for xs in sequences:
        runner.reset()
        ys = runner.run(xs)
        outputs.append(ys[-1].copy() if last_only else ys)
    return tuple(outputs)


def cause(checks: Sequence[Check]) -> str:
    """Why the first failed check failed, or nothing."""
    for check in checks:
        if not check.passed:
            return (
                f"in {check.runtime} its outputs are off by {check.deviation:.1%} of how much they "
                f"vary (at most {check.tolerance:.1%} passes; the largest error is "
                f"{check.largest_error:.3g})"
            )
    return ""
