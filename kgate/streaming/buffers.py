"""Ways to have a signal at another time than it comes. Each keeps a *line*: a state that holds
some of its steps side by side, the oldest first."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf

from kgate.cells.base import Tensor
from kgate.graph import stated
from kgate.streaming.circuit import Circuit, NotStreamable, Register, Signal, flat, shaped
from kgate.streaming.pace import Flag, Pace

_MOST_VALUES = 2**22


def pushed(line: Tensor, step: Tensor, *, zeros_are_read: bool = True) -> Tensor:
    """`line` without its oldest step, and with `step` at its end. Both are `[batch, size]`.

    The zeros that a line starts with are read if they stand for padding.
    """
    size = step.shape[1]
    after = tf.identity(step) if line.shape[1] == size else tf.concat([line[:, size:], step], 1)
    return stated(after, "push", (line, step), start=int(zeros_are_read))


def rotated(line: Tensor, start: int) -> Tensor:
    """`line` from `start` on, and then what stood before that."""
    if not start % line.shape[1]:
        return line
    after = tf.concat([line[:, start:], line[:, :start]], 1)
    return stated(after, "rotate", (line,), start=start)


def recorded(circuit: Circuit, value: Tensor, when: Flag, steps: int) -> tuple[Register, int]:
    """A line of the latest `steps` values, and the size of one."""
    step = flat(tf.cast(value, tf.float32))
    size = step.shape[1]
    if steps * size > _MOST_VALUES:
        why = (
            f"would have a stream keep {steps * size:,} values, where the most is {_MOST_VALUES:,}"
        )
        raise NotStreamable(circuit.layer, why)
    line = circuit.memory(np.zeros((1, steps * size)))
    line.write(when, pushed(line.value, step, zeros_are_read=False))
    return line, size


def _like(values: Tensor, example: Tensor) -> Tensor:
    return tf.cast(shaped(values, example.shape), example.dtype)


def kept(circuit: Circuit, value: Tensor, when: Flag) -> Tensor:
    """`value` as it was at the latest tick of `when`."""
    line, _ = recorded(circuit, value, when, 1)
    return circuit.choose(when, value, _like(line.value, value))


def held(circuit: Circuit, signal: Signal, pace: Pace) -> Signal:
    """The signal's latest value, at every tick of `pace`."""
    if signal.steady or signal.pace.equals(pace):
        return replace(signal, pace=pace)
    value = kept(circuit, signal.value, signal.pace.due)
    return Signal(value, pace, signal.timed, steady=signal.pace.fixed == 1)


def settled(circuit: Circuit, summary: Signal) -> Signal:
    """A summary of the whole sequence."""
    circuit.need_fixed(summary.pace, "hands the sequence's end to every step")
    return replace(summary, pace=summary.pace.final)


def delayed(circuit: Circuit, signal: Signal, ticks: int) -> Signal:
    pace, later = signal.pace, signal.pace.later(ticks)
    if not ticks or signal.steady:
        return replace(signal, pace=later)
    steps = -(-ticks // pace.period)
    is_whole = 0 < pace.fixed <= steps
    line, size = recorded(circuit, signal.value, pace.due, pace.fixed if is_whole else steps)
    # Once the steps have stopped coming, those that wait must still move on.
    moves = later.due if is_whole else lambda t: pace.padded(0, steps).due(t) & ~pace.due(t)
    line.write(moves, rotated(line.value, size))
    return Signal(_like(line.value[:, :size], signal.value), later, timed=True)


def backwards(circuit: Circuit, signal: Signal) -> Signal:
    """The steps from the last to the first, once all have come."""
    steps = circuit.need_fixed(signal.pace, "reads the sequence backwards", backwards=True)
    line, size = recorded(circuit, signal.value, signal.pace.due, steps)
    pace = signal.pace.later(steps * signal.pace.period)
    line.write(pace.due, rotated(line.value, -size))
    return Signal(_like(line.value[:, -size:], signal.value), pace, timed=True)


def collected(circuit: Circuit, signal: Signal) -> Signal:
    """A summary `[batch, steps, ...]` that holds all the steps."""
    if (key := ("collected", signal)) not in circuit.made:
        steps = circuit.need_fixed(signal.pace, "mixes time steps")
        line, _ = recorded(circuit, signal.value, signal.pace.due, steps)
        whole = tf.cast(shaped(line.value, [1, steps, *signal.value.shape[2:]]), signal.value.dtype)
        circuit.made[key] = Signal(whole, signal.pace.final.later(1), timed=False, steady=True)
    return circuit.made[key]


def replayed(circuit: Circuit, summary: Signal, period: int = 1) -> Signal:
    """A summary `[batch, steps, ...]`, one step after the other."""
    summary, steps = settled(circuit, summary), summary.value.shape[1]
    line, size = recorded(circuit, summary.value, summary.pace.due, 1)
    pace = Pace(summary.pace.first + 1, period, summary.pace.counts * steps)
    line.write(pace.due, rotated(line.value, size // steps))
    return Signal(_like(line.value[:, : size // steps], summary.value[:, :1]), pace, timed=True)


def along_time(circuit: Circuit, x: Signal) -> Signal:
    return x if x.timed else replayed(circuit, x)


def aligned(circuit: Circuit, signals: Sequence[Signal]) -> list[Signal]:
    """The signals at one pace. Steps wait for the slowest path, and for any summary to settle."""
    if not any(signal.timed for signal in signals):
        return _together(circuit, signals)
    moving = [s for s in signals if s.timed and not s.steady] or [s for s in signals if s.timed]
    period = max(signal.pace.period for signal in moving)

    def ready(signal: Signal) -> Signal:
        if not signal.timed:
            return settled(circuit, signal)
        if signal.steady or signal.pace.period == period:
            return signal
        return replayed(circuit, collected(circuit, signal), period)

    signals = list(map(ready, signals))
    first = max(signal.pace.first for signal in signals)
    pace = Pace(first, period, np.min([signal.pace.counts for signal in moving], axis=0))
    return [
        replace(delayed(circuit, s, first - s.pace.first), pace=pace)
        if s.timed
        else held(circuit, s, pace)
        for s in signals
    ]


def _together(circuit: Circuit, summaries: Sequence[Signal]) -> list[Signal]:
    """Each summary at every tick at which one of them changes."""
    paces = [summary.pace for summary in summaries]
    if all(pace.equals(paces[0]) for pace in paces):
        return list(summaries)
    lasts = np.max([pace.lasts for pace in paces], axis=0)
    if circuit.window and lasts[0] >= circuit.window:  # Only the window's end has an answer.
        summaries = [settled(circuit, summary) for summary in summaries]
        first, period = int(lasts[0]), 1
    else:
        first = max(pace.first for pace in paces)
        gaps = (n for p in paces if p.fixed != 1 for n in (p.period, first - p.first))
        period = math.gcd(*gaps) or 1
    begun = np.all([pace.counts > 0 for pace in paces], axis=0)
    pace = Pace(first, period, begun * ((lasts - first) // period + 1))
    return [held(circuit, summary, pace) for summary in summaries]
