"""The loops over time, which are the same for every cell.

Sequences are taken longest first, so those still running at a step are the first rows of a buffer.
The real steps are *packed*: step t has the rows from `starts[t]` to `starts[t + 1]`.
"""

from typing import NamedTuple

import numba
import numpy as np
from numba import types

from kgate.scan.vectors import NO_DENORMALS, add_to, caller, clear, copy, swap_float_mode


class Kernel(NamedTuple):
    """The addresses of a cell's compiled functions, and its layout in bytes."""

    matmul: int
    table: int
    forward: int
    backward: int
    learn: int
    scratch_row: int
    tape_row: int
    gradient_row: int
    x_size: int
    y_size: int
    states_size: int
    # Offsets in a row of scratch or of gradients. x comes first.
    states: int
    y: int
    next_states: int


_call = caller(8)
_int, _bool = types.int64, types.boolean
_kernel = types.NamedUniTuple(_int, len(Kernel._fields), Kernel)
_starts, _steps = _int[::1], _int[:, ::1]
_mask = types.Array(_bool, 2, "C", readonly=True)


@numba.njit((_mask, _starts, _bool, _bool, _int, _starts, _steps), nogil=True, cache=True)
def pack(
    mask: np.ndarray,
    sequences: np.ndarray,
    backwards: bool,
    hold: bool,
    kept: int,
    starts: np.ndarray,
    steps: np.ndarray,
) -> None:
    """For each packed row, notes in `steps` its row of x and the range of rows of y that it fills.

    x is taken as `[batch * time, inputs]`, and y as `[batch * kept, outputs]`: the last `kept`
    steps. With `hold`, an output also fills the padded steps that follow it.
    """
    time = mask.shape[1]
    for rank in range(len(sequences)):
        sequence = sequences[rank]
        taken = row = 0
        for position in range(time):
            t = time - 1 - position if backwards else position
            output = position - (time - kept)
            if mask[sequence, t]:
                row = starts[taken] + rank
                taken += 1
                steps[row, 0] = sequence * time + t
                steps[row, 1] = steps[row, 2] = sequence * kept + (output if output > 0 else 0)
            if taken and output >= 0 and (hold or mask[sequence, t]):
                steps[row, 2] = sequence * kept + output + 1


@numba.njit((_kernel, _starts, _steps, _bool, *[_int] * 5), nogil=True, cache=True)
def forward(
    k: Kernel,
    starts: np.ndarray,
    steps: np.ndarray,
    keep: bool,
    parameters: int,
    scratch: int,
    tape: int,
    x: int,
    y: int,
) -> None:
    """Runs the states in scratch from first to last. Without `keep`, each step reuses the tape."""
    mode = swap_float_mode(NO_DENORMALS)
    for t in range(len(starts) - 1):
        first, rows = starts[t], starts[t + 1] - starts[t]
        for i in range(rows):
            copy(scratch + i * k.scratch_row, x + steps[first + i, 0] * k.x_size, k.x_size)
        taped = tape + first * k.tape_row if keep else tape
        _call(k.forward, (k.matmul, k.table, parameters, scratch, taped, 0, rows, 0))
        for i in range(rows):
            row = scratch + i * k.scratch_row
            copy(row + k.states, row + k.next_states, k.states_size)
            for output in range(steps[first + i, 1], steps[first + i, 2]):
                copy(y + output * k.y_size, row + k.y, k.y_size)
    swap_float_mode(mode)


@numba.njit((_kernel, _starts, _steps, _int, _bool, *[_int] * 8), nogil=True, cache=True)
def backward(
    k: Kernel,
    starts: np.ndarray,
    steps: np.ndarray,
    capacity: int,
    wants_x: bool,
    parameters: int,
    scratch: int,
    tape: int,
    gradient: int,
    d_parameters: int,
    d_states: int,
    d_y: int,
    d_x: int,
) -> None:
    """Runs `d_states`, laid out like scratch, from last to first.

    The gradients of the weights are taken over `capacity` rows at a time: enough for a fast
    product, and few enough to be still in the cache.
    """
    mode = swap_float_mode(NO_DENORMALS)
    stop = len(starts) - 1
    while stop > 0:
        begin = stop - 1
        while begin > 0 and starts[stop] - starts[begin - 1] <= capacity:
            begin -= 1
        for t in range(stop - 1, begin - 1, -1):
            first, rows = starts[t], starts[t + 1] - starts[t]
            step = gradient + (first - starts[begin]) * k.gradient_row
            clear(step, rows * k.gradient_row)
            for i in range(rows):
                row = step + i * k.gradient_row
                copy(row + k.next_states, d_states + i * k.scratch_row + k.states, k.states_size)
                for output in range(steps[first + i, 1], steps[first + i, 2]):
                    add_to(row + k.y, d_y + output * k.y_size, k.y_size)
            taped = tape + first * k.tape_row
            flag = 1 if wants_x else 0
            _call(k.backward, (k.matmul, k.table, parameters, scratch, taped, step, rows, flag))
            for i in range(rows):
                row = step + i * k.gradient_row
                copy(d_states + i * k.scratch_row + k.states, row + k.states, k.states_size)
                if wants_x:
                    copy(d_x + steps[first + i, 0] * k.x_size, row, k.x_size)
        taped, rows = tape + starts[begin] * k.tape_row, starts[stop] - starts[begin]
        _call(k.learn, (k.matmul, k.table, parameters, d_parameters, taped, gradient, rows, 0))
        stop = begin
    swap_float_mode(mode)
