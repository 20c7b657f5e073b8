"""The loops over time, which are the same for every cell.

Sequences are taken longest first, so those still running at a step are the first rows of a buffer.
The real steps are *packed*: step t has the rows from `starts[t]` to `starts[t + 1]`.
"""

import numba
import numpy as np
from numba import types

from kgate.scan.vectors import NO_DENORMALS, add_to, caller, clear, copy, swap_float_mode

# A cell's kernels: the addresses of its compiled functions, and its layout in bytes. A record,
# since Numba takes ten times as long to look at a named tuple.
KERNEL = np.dtype(
    [
        (name, np.int64)
        for name in (
            *("matmul", "table", "forward", "backward", "learn"),
            *("scratch_row", "tape_row", "gradient_row"),
            *("x_size", "y_size", "states_size"),
            *("states", "y", "next_states"),  # Offsets in a row of scratch or gradients; x is at 0.
        )
    ]
)

_call = caller(8)
_kernel, _bool = numba.from_dtype(KERNEL)[::1], types.boolean
_ints, _steps = types.int64[::1], types.int64[:, ::1]
_floats = types.Array(types.float32, 1, "C", readonly=True)  # Only their addresses are used.
_mask = types.Array(_bool, 2, "C", readonly=True)


@numba.njit((_mask, _ints, _bool, _bool, types.int64, _ints, _steps), nogil=True, cache=True)
def pack(
    mask: np.ndarray,
    sequences: np.ndarray,
    backwards: bool,
    hold: bool,
    kept: int,
    starts: np.ndarray,
    steps: np.ndarray,
) -> None:
    """Fills `starts`, and notes in `steps` each packed row's row of x and its range of rows of y.

    x is taken as `[batch * time, inputs]`, and y as `[batch * kept, outputs]`: the last `kept`
    steps. With `hold`, an output also fills the padded steps that follow it.
    """
    time = mask.shape[1]
    for sequence in sequences:
        taken = 0
        for t in range(time):
            if mask[sequence, t]:
                taken += 1
                starts[taken] += 1
    for t in range(1, len(starts)):
        starts[t] += starts[t - 1]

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


@numba.njit((_kernel, _ints, _ints, _steps, _bool, *[_floats] * 5), nogil=True, cache=True)
def forward(
    kernel: np.ndarray,
    sequences: np.ndarray,
    starts: np.ndarray,
    steps: np.ndarray,
    keep: bool,
    parameters: np.ndarray,
    memory: np.ndarray,
    states: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
) -> None:
    """Runs some rows of `states`, which is laid out like scratch, from first to last.

    `memory` takes scratch and then the tape. Without `keep`, each step reuses the same tape.
    """
    k, mode = kernel[0], swap_float_mode(NO_DENORMALS)
    weights, scratch = np.int64(parameters.ctypes.data), np.int64(memory.ctypes.data)
    tape = scratch + len(sequences) * k.scratch_row
    for i in range(len(sequences)):
        given = states.ctypes.data + sequences[i] * k.scratch_row
        copy(scratch + i * k.scratch_row, given, k.scratch_row)
    for t in range(len(starts) - 1):
        first, rows = starts[t], starts[t + 1] - starts[t]
        for i in range(rows):
            source = x.ctypes.data + steps[first + i, 0] * k.x_size
            copy(scratch + i * k.scratch_row, source, k.x_size)
        taped = tape + first * k.tape_row if keep else tape
        _call(k.forward, (k.matmul, k.table, weights, scratch, taped, 0, rows, 0))
        for i in range(rows):
            row = scratch + i * k.scratch_row
            copy(row + k.states, row + k.next_states, k.states_size)
            for output in range(steps[first + i, 1], steps[first + i, 2]):
                copy(y.ctypes.data + output * k.y_size, row + k.y, k.y_size)
    for i in range(len(sequences)):
        given = states.ctypes.data + sequences[i] * k.scratch_row
        copy(given + k.states, scratch + i * k.scratch_row + k.states, k.states_size)
    swap_float_mode(mode)


@numba.njit((_kernel, _ints, _ints, _steps, *[_floats] * 7), nogil=True, cache=True)
def backward(
    kernel: np.ndarray,
    sequences: np.ndarray,
    starts: np.ndarray,
    steps: np.ndarray,
    parameters: np.ndarray,
    memory: np.ndarray,
    recent: np.ndarray,
    d_parameters: np.ndarray,
    d_states: np.ndarray,
    d_y: np.ndarray,
    d_x: np.ndarray,
) -> None:
    """Runs some rows of `d_states` from last to first. `d_x` is empty if it is not wanted.

    The gradients of the weights are taken over as many rows at a time as `recent` holds: enough
    for a fast product, and few enough to be still in the cache.
    """
    k, mode = kernel[0], swap_float_mode(NO_DENORMALS)
    weights, scratch = np.int64(parameters.ctypes.data), np.int64(memory.ctypes.data)
    gradient, d_weights = np.int64(recent.ctypes.data), np.int64(d_parameters.ctypes.data)
    tape, carried = scratch + len(sequences) * k.scratch_row, d_states.ctypes.data + k.states
    capacity, wants_x = 4 * len(recent) // k.gradient_row, len(d_x)
    clear(d_weights, 4 * len(d_parameters))
    stop = len(starts) - 1
    while stop > 0:
        begin = stop - 1
        while begin > 0 and starts[stop] - starts[begin - 1] <= capacity:
            begin -= 1
        for t in range(stop - 1, begin - 1, -1):
            first, rows = starts[t], starts[t + 1] - starts[t]
            step = gradient + (first - starts[begin]) * k.gradient_row
            for i in range(rows):
                row = step + i * k.gradient_row
                copy(row + k.next_states, carried + sequences[i] * k.scratch_row, k.states_size)
                clear(row + k.y, k.y_size)
                for output in range(steps[first + i, 1], steps[first + i, 2]):
                    add_to(row + k.y, d_y.ctypes.data + output * k.y_size, k.y_size)
            taped = tape + first * k.tape_row
            _call(k.backward, (k.matmul, k.table, weights, scratch, taped, step, rows, wants_x))
            for i in range(rows):
                row = step + i * k.gradient_row
                copy(carried + sequences[i] * k.scratch_row, row + k.states, k.states_size)
                if wants_x:
                    copy(d_x.ctypes.data + steps[first + i, 0] * k.x_size, row, k.x_size)
        taped, rows = tape + starts[begin] * k.tape_row, starts[stop] - starts[begin]
        _call(k.learn, (k.matmul, k.table, weights, d_weights, taped, gradient, rows, 0))
        stop = begin
    swap_float_mode(mode)
