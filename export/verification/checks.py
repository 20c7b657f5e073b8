"""Judging a file's outputs against the Keras model's.

An error means something only beside how much that output varies. By that measure a file that drops
its state, swaps two tensors or loses a channel is off by half or more, whatever the outputs' units
and however little the model has been trained; int8 weights cost a few hundredths.

Each output is judged alone: over all steps, over each stretch of time, and in each sequence. An
average hides one small output among many, a state that saturates near the end, and a rare input.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from export.results import Check
from export.runner import Runner
from export.schedule import StepSchedule

FLOAT_TOLERANCE = 0.002
INT8_TOLERANCE = 0.1
_STRETCHES = 64
_VALUES_AT_ONCE = 2**20


@dataclass(frozen=True)
class OutputScales:
    """For each output: how much it varies, and the error that float32 alone explains."""

    spread: np.ndarray
    noise: np.ndarray

    @classmethod
    def of(cls, ys: np.ndarray, spread: np.ndarray | None = None) -> "OutputScales":
        """From Keras's `[rows, outputs]`. `spread` is for a caller who knows the model better."""
        if spread is None:
            spread = ys.std(axis=0, dtype=float)
            if np.abs(ys).max() <= 1:
                # Activations share one unit, and some of them hardly ever move.
                probabilities = np.allclose(ys.sum(axis=1), 1, atol=1e-4)
                pooled = np.sqrt(np.mean(spread**2))
                spread = np.maximum(spread, 0.1 * pooled + 1e-3 if probabilities else 1e-3 * pooled)
        size = np.sqrt(np.square(ys, dtype=float).mean(axis=0))
        return cls(spread, 4 * np.finfo(np.float32).eps * size + 1e-12)

    def unit(self, tolerance: float) -> np.ndarray:
        """What an error of 100% is, for each output."""
        return self.spread + self.noise / tolerance

    def check(
        self,
        runtime: str,
        got: Sequence[np.ndarray],
        expected: Sequence[np.ndarray],
        lengths: Sequence[int],
        tolerance: float,
    ) -> Check:
        """`lengths` are those of the sequences, which may have an answer at their end only."""
        if [*map(np.shape, got)] != [*map(np.shape, expected)]:
            return Check(runtime, np.inf, np.inf, tolerance)
        unit, stretch = self.unit(tolerance), -(-max(lengths) // _STRETCHES)
        # By stretch and output, with a last row for the whole.
        squares, peaks = np.zeros((2, _STRETCHES + 1, len(unit)))
        counts, culprits, largest = np.zeros(len(squares)), np.zeros(squares.shape, int), 0.0
        alone = Check(runtime, 0.0, 0.0, tolerance)  # The worst single sequence.
        for index, (actual, wanted, length) in enumerate(zip(got, expected, lengths, strict=True)):
            errors = np.nan_to_num(np.abs(actual - wanted), nan=np.inf, posinf=np.inf)
            errors, largest = errors.reshape(-1, len(unit)), max(largest, float(errors.max()))
            steps = (np.arange(1, len(errors) + 1) * length - 1) // len(errors)
            stretches, starts, sizes = np.unique(steps // stretch, True, return_counts=True)
            with np.errstate(over="ignore"):
                sums = np.add.reduceat(np.square(errors / unit.astype(np.float32)), starts)
            rows, sums = [*stretches, -1], np.vstack([sums, sums.sum(axis=0)])
            culprits[rows] = np.where(sums > peaks[rows], index, culprits[rows])
            peaks[rows] = np.maximum(peaks[rows], sums)
            squares[rows] += sums
            counts[rows] += [*sizes, len(errors)]
            deviation = (float(sums[-1].max()) / len(errors)) ** 0.5
            limit = tolerance * (3 + 5 / len(errors) ** 0.5)
            if deviation / limit > alone.nearness:
                output = int(sums[-1].argmax())
                alone = Check(runtime, 0.0, deviation, limit, output, range(length), index)

        counts = np.maximum(counts, 1)
        deviations = np.sqrt(squares / counts[:, None])
        # By chance the worst of many stretches lies above the average; more so with few answers.
        limits = tolerance * np.append(2 + 3 / np.sqrt(counts[:-1]), 1)
        worst = np.unravel_index((deviations / limits[:, None]).argmax(), squares.shape)
        row, output = map(int, worst)
        span = range(row * stretch, min((row + 1) * stretch, max(lengths)))
        pooled = Check(
            runtime,
            largest,
            float(deviations[worst]),
            float(limits[row]),
            output,
            span if row < _STRETCHES else None,
            int(culprits[worst]),
        )
        return replace(max(pooled, alone, key=lambda check: check.nearness), largest_error=largest)


def answer_rows(
    sequences: Sequence[np.ndarray], outputs: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The answers as `[rows, outputs]`, thinned if there are many, and the step of each."""
    widths = {np.atleast_1d(ys).shape[-1] for ys in outputs}
    width = widths.pop() if len(widths) == 1 else 1
    # Odd, since a period of the data is more often even.
    every = sum(map(np.size, outputs)) // (8 * _VALUES_AT_ONCE) | 1
    steps, answers = [], []
    for xs, ys in zip(sequences, outputs, strict=True):
        rows = np.reshape(ys, (-1, width))
        steps.append(xs.reshape(len(xs), -1)[::-1][: len(rows) : every])
        answers.append(rows[::-every])
    return np.concatenate(steps), np.concatenate(answers)


def outputs_of(
    runner: Runner,
    sequences: Sequence[np.ndarray],
    *,
    last_only: bool = False,
    schedule: StepSchedule | None = None,
) -> tuple[np.ndarray, ...]:
    """Runs each sequence from the start state. With a schedule, each answer is given once."""
    outputs = runner.run_each(sequences)
    if last_only:
        return tuple(ys[-1].copy() for ys in outputs)
    pairs = zip(sequences, outputs, strict=True)
    return tuple(ys[schedule.answered_in(xs)] if schedule else ys for xs, ys in pairs)
