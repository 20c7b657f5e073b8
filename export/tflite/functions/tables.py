"""A tabulated function in micro.tflite. GATHER takes only int8, so it reads a byte at a time."""

from __future__ import annotations

from functools import reduce
from typing import TYPE_CHECKING

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from export.quantize.functions.tables import Segments, tabulate
from export.tflite.functions.arithmetic import Arithmetic

if TYPE_CHECKING:
    from export.tflite.micro import _OpWriter, _Tensor
    from kgate.graph import Node

# A window takes some 15 ops, each on every element, so it is worth this many pieces.
_WINDOW_COST = 400


def function(writer: _OpWriter, node: Node, x: _Tensor) -> _Tensor:
    """The sum of the table's windows, each of which is zero where another has the say."""
    ops, scale = Arithmetic(writer), writer.scales[node]
    windows = tabulate(node.curve, x.scale, scale, _WINDOW_COST)
    parts = []
    for number, window in enumerate(windows):
        starts = np.arange(window.start, window.stop, 2**window.shift)
        own = ~np.any(
            [starts < -32768, *((w.start <= starts) & (starts < w.stop) for w in windows[:number])],
            axis=0,
        )
        window = Segments(window.start, window.shift, window.values * own, window.rises * own)
        if window.values.any() or window.rises.any():
            parts.append(_window(ops, window, x, scale))
    if not parts:
        return ops.multiply(x, ops.filled(x, 0, scale / x.scale / 2), scale)
    return reduce(lambda a, b: ops.add(a, b, scale), parts)


def _window(ops: Arithmetic, window: Segments, x: _Tensor, scale: float) -> _Tensor:
    width, count = 2**window.shift, len(window.values)
    unit, piece = x.scale * width, x
    if width > 1:  # Less almost half a piece, x rounds down to a whole one, and never ties.
        piece = ops.add(x, ops.filled(x, 1 - width, x.scale / 2), unit)
    first, columns = window.start // width, np.stack([window.values, window.rises])
    if count * width == 65536:
        index = ops.subtract(piece, ops.filled(x, first, unit), unit)
    else:
        # Two relus hold the index within the table, whose ends are zero. They reverse its order.
        before = int(first > -32768)
        index = ops.subtract(piece, ops.filled(x, first - before, unit), unit, relu=True)
        index = ops.subtract(ops.filled(x, count + before, unit), index, unit, relu=True)
        columns = np.pad(columns, [(0, 0), (before, 1)])[:, ::-1]
    index = ops.cast(index, np.int32, 1.0)
    value = _gathered(ops, columns[0], index, scale)
    if not window.rises.any():
        return value
    rise = _gathered(ops, columns[1], index, scale / unit)
    gained = ops.multiply(rise, ops.subtract(x, piece, x.scale), scale)
    return ops.add(value, gained, scale)


def _gathered(ops: Arithmetic, table: np.ndarray, index: _Tensor, scale: float) -> _Tensor:
    def read(entries: np.ndarray, unit: float) -> _Tensor:
        stored = ops.writer._constant(entries.clip(-128, 127).astype(np.int8), unit)
        found = ops.op("GATHER", [stored, index], index, unit, schema.GatherOptionsT(), np.int8)
        return ops.cast(found, np.int16, unit)

    if np.abs(table).max() <= 127:
        return read(table, scale)
    # Steps of 256 would stop 128 short of the largest value.
    step = 256 + int(table.max() > 127 * 257)
    high = ((table + 128) // step).clip(-128, 127)
    return ops.add(read(high, scale * step), read(table - high * step, scale), scale)
