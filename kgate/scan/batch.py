"""Running a program over a batch of NumPy arrays, forward and then backward.

For a small cell this Python costs as much as the kernels, so it makes as few calls as it can.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kgate.graph import Node
from kgate.scan import loops
from kgate.scan.memory import borrow, zeros
from kgate.scan.program import ScanProgram
from kgate.scan.threads import each, share_out

_GRADIENT_ROWS = 64


@dataclass(frozen=True)
class LoopOptions:
    """The options of `keras.layers.RNN` that shape the loop."""

    go_backwards: bool
    return_sequences: bool
    zero_output_for_mask: bool


class _Share(NamedTuple):
    """One thread's sequences, how they are packed, and what their forward pass leaves."""

    sequences: np.ndarray
    starts: np.ndarray
    steps: np.ndarray
    memory: np.ndarray


class ForwardPass:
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
        program: ScanProgram,
        options: LoopOptions,
        x: np.ndarray,
        mask: np.ndarray,
        operands: Sequence[np.ndarray],
        keep: bool,
    ) -> None:
        self.program, plan = program, program.plan
        batch, time, _ = self.x_shape = x.shape
        kept = time if options.return_sequences else 1
        self.y_shape = (batch, kept, plan.graph.outputs[0].size)
        x = _flat(x, (batch, time, plan.graph.inputs[0].size))
        real = np.empty((batch, time), bool)
        real[:] = mask

        nodes = plan.graph.inputs[1:]
        states = self._rows(nodes, operands[: len(nodes)])
        self.shapes = [parameter.shape for parameter in operands[len(nodes) :]]
        self.parameters = zeros(plan.block_sizes[keep] // 4)
        self.parameters[0] = 1
        for matrix, parameter in zip(program.matrices, operands[len(nodes) :], strict=True):
            matrix.view(self.parameters)[:] = parameter

        lengths = real.sum(axis=1).tolist()
        self.shares = []
        for sequences in share_out(lengths, program.work):
            own = [lengths[sequence] for sequence in sequences]
            starts, steps = np.zeros(max(own) + 1, np.int64), np.empty((sum(own), 3), np.int64)
            tape = len(steps if keep else own) * plan.strides["tape"]
            memory = borrow(len(own) * plan.strides["scratch"] + tape)
            share = _Share(np.array(sequences, np.int64), starts, steps, memory)
            hold = not options.zero_output_for_mask
            loops.pack(real, share.sequences, options.go_backwards, hold, kept, starts, steps)
            self.shares.append(share)

        y = zeros(*self.y_shape)
        buffers = states.ravel(), x, y.ravel()
        calls = [(*s[:3], keep, self.parameters, s.memory, *buffers) for s in self.shares]
        each(loops.forward, [(program.kernel, *call) for call in calls])
        self.outputs = [y, *(self._columns(states, node) for node in plan.states)]

    def backward(self, gradients: Sequence[np.ndarray], wants_x: bool) -> list[np.ndarray]:
        """From the gradients of `outputs`, those of x, the initial states and the parameters."""
        program, plan = self.program, self.program.plan
        for key, transpose in plan.transposes.items():
            transpose.view(self.parameters)[:] = plan.matrices[key].view(self.parameters).T
        d_x = zeros(*self.x_shape) if wants_x else np.empty(0, np.float32)
        d_states = self._rows(plan.states, gradients[1:])
        buffers = d_states.ravel(), _flat(gradients[0], self.y_shape), d_x.ravel()

        calls, sums = [], []
        for share in self.shares:
            recent = borrow(max(_GRADIENT_ROWS, len(share.sequences)) * plan.strides["gradient"])
            sums.append(borrow(plan.block_sizes[False]))
            own = self.parameters, share.memory, recent, sums[-1]
            calls.append((program.kernel, *share[:3], *own, *buffers))
        each(loops.backward, calls)

        total = np.zeros(plan.block_sizes[False] // 4, np.float32)
        with np.errstate(all="ignore"):  # The padding holds anything.
            for part in sums:
                total += part
        pairs = zip(program.matrices, self.shapes, strict=True)
        return [
            d_x,
            *(self._columns(d_states, node) for node in plan.states),
            *(matrix.view(total).reshape(shape) for matrix, shape in pairs),
        ]

    def _rows(self, nodes: Sequence[Node], values: Sequence[np.ndarray]) -> np.ndarray:
        """A row for each sequence, laid out like scratch."""
        rows = np.zeros((self.x_shape[0], self.program.plan.strides["scratch"] // 4), np.float32)
        for node, value in zip(nodes, values, strict=True):
            self._columns(rows, node)[:] = value
        return rows

    def _columns(self, rows: np.ndarray, node: Node) -> np.ndarray:
        start = self.program.plan.values[node].offset // 4
        return rows[:, start : start + node.size]


def _flat(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The kernels check no bounds, so this raises unless the array has all of `shape`."""
    return np.asarray(array, np.float32).reshape(shape).ravel()
