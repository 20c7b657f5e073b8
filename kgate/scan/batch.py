"""Running a program over a batch of NumPy arrays, forward and then backward."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kgate.graph import Node
from kgate.scan import loops
from kgate.scan.memory import borrow, zeros
from kgate.scan.program import Program
from kgate.scan.threads import each, share_out

_GRADIENT_ROWS = 64


@dataclass(frozen=True)
class Options:
    """The options of `keras.layers.RNN` that shape the loop."""

    go_backwards: bool
    return_sequences: bool
    zero_output_for_mask: bool


@dataclass(frozen=True)
class _Share:
    """One thread's sequences, and what their forward pass left."""

    sequences: np.ndarray
    starts: np.ndarray
    steps: np.ndarray
    scratch: np.ndarray
    tape: np.ndarray


class Run:
    """The forward pass over one batch, which `backward` can then take back.

    Args:
        x: `[batch, time, inputs]`.
        mask: `[batch, time]`, true at real steps.
        operands: the initial states, the dropout masks, and the graph's parameters.
        keep: whether to keep the tape that `backward` needs.

    Attributes:
        outputs: y, as `[batch, time or 1, outputs]`, and then the last states.
    """

    def __init__(
        self,
        program: Program,
        options: Options,
        x: np.ndarray,
        mask: np.ndarray,
        operands: Sequence[np.ndarray],
        keep: bool,
    ) -> None:
        self.program = program
        plan, kernel = program.plan, program.kernel
        batch, time, _ = self.x_shape = x.shape
        x = np.ascontiguousarray(x.reshape(batch, time, kernel.x_size // 4), np.float32)
        mask = np.ascontiguousarray(np.broadcast_to(mask, (batch, time)), bool)
        vectors = {
            node: np.broadcast_to(operand, (batch, node.size))
            for node, operand in zip(plan.graph.inputs[1:], operands, strict=False)
        }
        parameters = operands[len(vectors) :]
        self.shapes = [parameter.shape for parameter in parameters]
        self.parameters = zeros(plan.block_sizes[keep] // 4)
        self.parameters[0] = 1
        for matrix, parameter in zip(program.matrices, parameters, strict=True):
            matrix.view(self.parameters)[:] = parameter

        kept = time if options.return_sequences else 1
        y = zeros(batch, kept, kernel.y_size // 4)
        states = [zeros(batch, node.size) for node in plan.states]
        lengths = mask.sum(axis=1)

        def forward(sequences: np.ndarray) -> _Share:
            running = np.cumsum(np.bincount(lengths[sequences])[:0:-1])[::-1]
            starts = np.concatenate(([0], np.cumsum(running)))
            steps = np.empty((starts[-1], 3), np.int64)
            hold = not options.zero_output_for_mask
            loops.pack(mask, sequences, options.go_backwards, hold, kept, starts, steps)
            scratch = zeros(len(sequences), kernel.scratch_row // 4)
            tape = borrow(len(steps if keep else sequences) * kernel.tape_row)
            for node, vector in vectors.items():
                self._columns(scratch, node)[:] = vector[sequences]
            buffers = _addresses(self.parameters, scratch, tape, x, y)
            loops.forward(kernel, starts, steps, keep, *buffers)
            for node, state in zip(plan.states, states, strict=True):
                state[sequences] = self._columns(scratch, node)
            return _Share(sequences, starts, steps, scratch, tape)

        self.shares = each(forward, share_out(lengths, program.work))
        self.y_shape = y.shape
        self.outputs = [y, *states]

    def backward(self, gradients: Sequence[np.ndarray], wants_x: bool) -> list[np.ndarray]:
        """From the gradients of `outputs`, those of x, the initial states and the parameters."""
        plan, kernel = self.program.plan, self.program.kernel
        for key, transpose in plan.transposes.items():
            transpose.view(self.parameters)[:] = plan.matrices[key].view(self.parameters).T
        d_y = np.ascontiguousarray(gradients[0].reshape(self.y_shape), np.float32)
        d_x = zeros(*self.x_shape) if wants_x else zeros(0)
        d_first = [zeros(self.x_shape[0], node.size) for node in plan.states]

        def backward(share: _Share) -> np.ndarray:
            d_states = zeros(*share.scratch.shape)
            for node, d_last in zip(plan.states, gradients[1:], strict=True):
                self._columns(d_states, node)[:] = d_last[share.sequences]
            capacity = max(_GRADIENT_ROWS, len(share.sequences))
            recent = borrow(capacity * kernel.gradient_row)
            d_parameters = zeros(plan.block_sizes[False] // 4)
            buffers = _addresses(self.parameters, share.scratch, share.tape, recent)
            buffers += _addresses(d_parameters, d_states, d_y, d_x)
            loops.backward(kernel, share.starts, share.steps, capacity, wants_x, *buffers)
            for node, d_state in zip(plan.states, d_first, strict=True):
                d_state[share.sequences] = self._columns(d_states, node)
            return d_parameters

        total, *others = each(backward, self.shares)
        with np.errstate(all="ignore"):  # The padding holds anything.
            for other in others:
                total += other
        pairs = zip(self.program.matrices, self.shapes, strict=True)
        return [d_x, *d_first, *(matrix.view(total).reshape(shape) for matrix, shape in pairs)]

    def _columns(self, rows: np.ndarray, node: Node) -> np.ndarray:
        start = self.program.plan.values[node].offset // 4
        return rows[:, start : start + node.size]


def _addresses(*arrays: np.ndarray) -> list[int]:
    return [array.ctypes.data for array in arrays]
