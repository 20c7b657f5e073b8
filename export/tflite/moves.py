"""Moves in micro.tflite. TFLite Micro has no GATHER for int16, so an index is taken apart.

What is regular in it becomes SLICE, CONCATENATION, PAD and TRANSPOSE, at a few ops an axis
whatever its length. What is not goes through two GATHERs of int8.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from kgate.graph.axes.blocks import Loop, blocks, divisors, even_runs, period, separate, unrepeated
from kgate.graph.axes.moving import ZERO

if TYPE_CHECKING:
    from export.tflite.micro import _OpWriter, _Tensor

Shape = tuple[int, ...]

_MOST_JOINED = 10  # By TFLite Micro's CONCATENATION.
_MOST_PIECES = 16
_MOST_TRANSPOSED_AXES = 5


class Mover:
    """Writes the ops that move elements. Its tensors have any shape, until `flat`."""

    def __init__(self, writer: _OpWriter) -> None:
        self.writer = writer
        self._origins: dict[_Tensor, _Tensor] = {}
        self._reshaped: dict[tuple[_Tensor, Shape], _Tensor] = {}

    def gather(self, inputs: Sequence[_Tensor], index: np.ndarray) -> _Tensor:
        """`index` of tensors of one scale, as a row."""
        operators = self.writer.graph.operators
        before, result = len(operators), self._piecewise(inputs, index)
        # An op takes as much flash as 32 entries of a table. Those left unread are dropped.
        if len(operators) - before <= 2 * (_MOST_PIECES + len(inputs)) + len(index) // 32:
            return result
        return self.flat(self._bytewise(self.join(inputs), index))

    def _piecewise(self, inputs: Sequence[_Tensor], index: np.ndarray) -> _Tensor:
        starts = np.cumsum([0, *(x.size for x in inputs)])
        owner = np.searchsorted(starts, index, "right") - 1
        width = period(owner)
        edges = np.flatnonzero(np.diff(owner[:width])) + 1
        if len(inputs) == 1 or ZERO in index or len(edges) >= max(_MOST_PIECES, len(inputs)):
            return self.flat(self._take(self.join(inputs), index))
        owners = owner[[0, *edges]]
        columns = np.split(index.reshape(-1, width), edges, axis=1)
        parts = [
            self._take(inputs[n], part.ravel() - starts[n])
            for n, part in zip(owners, columns, strict=True)
        ]
        return self.flat(self.join(parts, len(index) // width))

    def constant(self, values: np.ndarray, scale: float) -> _Tensor:
        """A row of int16. What a broadcast has repeated in it is stored once."""
        kept, index = unrepeated(values)
        if kept is values:
            return self.writer._constant(values[None], scale)
        return self.gather([self.writer._constant(kept[None], scale)], index)

    def join(self, parts: Sequence[_Tensor], rows: int = 1) -> _Tensor:
        """Side by side, each taken as so many rows."""
        if len(parts) > _MOST_JOINED:
            groups = [
                tuple(parts[i : i + _MOST_JOINED]) for i in range(0, len(parts), _MOST_JOINED)
            ]
            joined = {group: self.join(group, rows) for group in dict.fromkeys(groups)}
            return self.join([joined[group] for group in groups], rows)
        if len(parts) == 1:
            return parts[0]
        shaped = [self.shaped(part, (rows, part.size // rows)) for part in parts]
        shape = (rows, sum(part.size for part in parts) // rows)
        return self.op("CONCATENATION", shaped, shape, schema.ConcatenationOptionsT(axis=1))

    def pad(self, x: _Tensor, shape: Shape, margins: Sequence[tuple[int, int]]) -> _Tensor:
        """`x`, taken as `shape`, with so many zeros before and after each axis."""
        if not np.any(margins):
            return self.shaped(x, shape)
        padded = tuple(np.add(shape, np.sum(margins, axis=1)).tolist())
        return self.op("PAD", [self.shaped(x, shape), self._numbers(margins)], padded)

    def flat(self, x: _Tensor) -> _Tensor:
        return self.shaped(x, (1, x.size))

    def origin(self, x: _Tensor) -> _Tensor:
        """The tensor that `x` is another shape of, or else `x`."""
        return self._origins.get(x, x)

    def shaped(self, x: _Tensor, shape: Shape) -> _Tensor:
        x = self.origin(x)
        if tuple(self.writer.graph.tensors[x.index].shape) == shape:
            return x
        if (x, shape) not in self._reshaped:
            self._reshaped[x, shape] = self.op("RESHAPE", [x, self._numbers(shape)], shape)
            self._origins[self._reshaped[x, shape]] = x
        return self._reshaped[x, shape]

    def op(
        self,
        name: str,
        inputs: list[_Tensor],
        shape: Shape,
        options: Any = None,
        scale: float | None = None,
        dtype: type = np.int16,
    ) -> _Tensor:
        """Writes an op whose result has `shape`, and by default the scale of its first input."""
        output = self.writer._variable(math.prod(shape), scale or inputs[0].scale, dtype)
        self.writer.graph.tensors[output.index].shape = list(shape)
        self.writer._write(name, inputs, output, options)
        return output

    def _numbers(self, values: Any) -> _Tensor:
        return self.writer._constant(np.array(values, np.int32))

    def _take(self, x: _Tensor, index: np.ndarray) -> _Tensor:
        if ZERO in index:
            return self._spread(self._take(x, index[index != ZERO]), index != ZERO)
        targets = np.arange(len(index))
        first, *others = blocks(targets, index)
        if not others:
            return self._block(x, index, first.loops)
        if len(others) >= _MOST_PIECES:
            return self._bytewise(x, index)
        rows = 1
        for axis in separate(np.stack([targets, index], axis=1)):
            if len(runs := even_runs(axis)) > 1:
                break
            rows *= len(axis)
        grid = index.reshape(rows, len(axis), -1)
        return self.join([self._take(x, grid[:, run].ravel()) for run in runs], rows)

    def _block(self, x: _Tensor, index: np.ndarray, loops: Sequence[Loop]) -> _Tensor:
        """An index that is one nest of loops."""
        if _is_nested(loops):
            return self._sliced(x, int(index[0]), loops)
        grid = index.reshape([loop.times for loop in loops])
        steps = [loop.source for loop in loops]
        if 0 in steps:
            axis = steps.index(0)
            once = self._take(x, grid.take(0, axis).ravel())
            return self.join([once] * grid.shape[axis], math.prod(grid.shape[:axis]))
        order = np.argsort(np.negative(steps), kind="stable").tolist()
        # Slices for each pass of a short loop spare the newer TRANSPOSE, and take overlaps too.
        short = [n for n in range(len(loops)) if _is_nested([*loops[:n], *loops[n + 1 :]])]
        backwards = [n for n, step in enumerate(steps) if step < 0]
        axis = min(backwards or short or range(len(loops)), key=grid.shape.__getitem__)
        is_transpose = _is_nested([loops[n] for n in order]) and grid.ndim <= _MOST_TRANSPOSED_AXES
        if is_transpose and not (short and grid.shape[axis] <= _MOST_JOINED):
            moved = grid.transpose(order)
            source = self.shaped(self._take(x, moved.ravel()), moved.shape)
            return self.op("TRANSPOSE", [source, self._numbers(np.argsort(order))], grid.shape)
        if grid.shape[axis] > _MOST_PIECES or not (short or backwards):
            return self._bytewise(x, index)
        parts = [self._take(x, part.ravel()) for part in np.moveaxis(grid, axis, 0)]
        return self.join(parts, math.prod(grid.shape[:axis]))

    def _sliced(self, x: _Tensor, start: int, loops: Sequence[Loop]) -> _Tensor:
        """Each loop cuts every row so far into one row for each of its passes."""
        rows = 1
        for number, loop in enumerate(loops):
            width, length = x.size // rows, loop.times * loop.source
            # The passes may begin early by the gap behind each, and so end inside the row.
            early = min(start, loop.source - _extent(loops[number + 1 :]))
            early = min(early, max(start + length - width, 0))
            x = self._columns(x, rows, start - early, length)
            rows, start = rows * loop.times, early
        return self._columns(x, rows, start, 1)

    def _columns(self, x: _Tensor, rows: int, start: int, count: int) -> _Tensor:
        """Those past the end of a row hold any values."""
        width = x.size // rows
        if start + count > width:
            x = self.pad(x, (rows, width), [(0, 0), (0, start + count - width)])
        if rows * count == x.size:
            return x
        whole = self.shaped(x, (rows, x.size // rows))
        operands = [whole, self._numbers([0, start]), self._numbers([rows, count])]
        return self.op("SLICE", operands, (rows, count))

    def _spread(self, x: _Tensor, filled: np.ndarray) -> _Tensor:
        """The elements of `x` where `filled` is true, and zeros elsewhere."""
        for width in divisors(len(filled)) if x.size < len(filled) else ():
            grid = filled.reshape(-1, width)
            rows, columns = grid.any(axis=1), np.flatnonzero(grid.any(axis=0))
            first, count = int(columns[0]), len(columns)
            if count < width and grid[rows, first : first + count].all():
                margins = [(0, 0), (first, width - first - count)]
                padded = self.pad(x, (x.size // count, count), margins)
                return self._spread(padded, rows.repeat(width))
        if x.size == len(filled):
            return x
        return self._bytewise(x, np.where(filled, filled.cumsum() - 1, ZERO))

    def _bytewise(self, x: _Tensor, index: np.ndarray) -> _Tensor:
        """Any index, to within a count: the high bytes are gathered, and then what they lack."""
        if ZERO in index:
            index = np.where(index == ZERO, x.size, index)
            x = self.pad(x, (1, x.size), [(0, 0), (0, 1)])
        width = math.gcd(len(index), *(np.flatnonzero(np.diff(index) != 1) + 1).tolist())
        first, count = int(index.min()), int(np.ptp(index)) + 1
        width = math.gcd(width, *(index[::width] - first).tolist())
        shape, result = (count // width, width), (len(index) // width, width)
        x = self.shaped(self._columns(x, 1, first, count), shape)
        rows = self._numbers((index[::width] - first) // width)

        def gathered(part: _Tensor) -> _Tensor:
            moved = self.op("GATHER", [part, rows], result, schema.GatherOptionsT(), dtype=np.int8)
            return self.op("QUANTIZE", [moved], result, scale=x.scale)

        high = self.op("QUANTIZE", [x], shape, scale=256 * x.scale, dtype=np.int8)
        coarse = self.op("QUANTIZE", [high], shape, scale=x.scale)
        rest = self.op("SUB", [x, coarse], shape, schema.SubOptionsT(potScaleInt16=False))
        low = self.op("QUANTIZE", [rest], shape, dtype=np.int8)
        options = schema.AddOptionsT(potScaleInt16=False)
        return self.op("ADD", [gathered(high), gathered(low)], result, options)


def _extent(loops: Sequence[Loop]) -> int:
    return 1 + sum((loop.times - 1) * loop.source for loop in loops)


def _is_nested(loops: Sequence[Loop]) -> bool:
    """Whether each pass of each loop reads only past all that the one before it did."""
    return all(loop.source >= _extent(loops[n + 1 :]) for n, loop in enumerate(loops))
