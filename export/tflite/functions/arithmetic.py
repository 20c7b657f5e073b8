"""Single int16 ops of micro.tflite, at scales that the caller chooses."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from export.tflite.micro import _OpWriter, _Tensor
    from kgate.graph import Node

_RELU = schema.ActivationFunctionType.RELU
# A kernel shifts left before it multiplies, which past this factor would overflow 32 bits.
_MOST_GAIN = 2.0**14


class Arithmetic:
    """A result has the shape of the first operand."""

    def __init__(self, writer: _OpWriter) -> None:
        self.writer, self.mover = writer, writer.mover

    def add(self, a: _Tensor, b: _Tensor, scale: float) -> _Tensor:
        return self.op("ADD", [a, b], a, scale, schema.AddOptionsT(potScaleInt16=False))

    def subtract(self, a: _Tensor, b: _Tensor, scale: float, *, relu: bool = False) -> _Tensor:
        return self.op("SUB", [a, b], a, scale, schema.SubOptionsT(_RELU * relu, False))

    def multiply(self, a: _Tensor, b: _Tensor, scale: float) -> _Tensor:
        """`b` may have one value for each row. One of the two must stay above -32768."""
        finest = max(scale, a.scale * b.scale)
        return self.rescaled(self.op("MUL", [a, b], a, finest, schema.MulOptionsT()), scale)

    def rescaled(self, x: _Tensor, scale: float) -> _Tensor:
        while x.scale != scale:
            x = self.op("QUANTIZE", [x], x, max(scale, x.scale / _MOST_GAIN))
        return x

    def product(
        self,
        x: _Tensor,
        weights: ArrayLike,
        unit: float,
        scale: float,
        bias: ArrayLike = 0,
        *,
        relu: bool = False,
    ) -> _Tensor:
        """Each row times whole `weights[outputs, length]` of `unit` each, plus a real `bias`."""
        weights = np.asarray(weights, np.int8)
        counts = np.rint(np.broadcast_to(bias, len(weights)) / (x.scale * unit)).astype(np.int64)
        inputs = [x, self.writer._constant(weights, unit)]
        inputs.append(self.writer._constant(counts, x.scale * unit))
        shape = (x.size // weights.shape[1], len(weights))
        options = schema.FullyConnectedOptionsT(_RELU * relu)
        return self.mover.op("FULLY_CONNECTED", inputs, shape, options, scale)

    def cast(self, x: _Tensor, dtype: type, scale: float) -> _Tensor:
        """The same counts."""
        return self.op("CAST", [x], x, scale, None, dtype)

    def filled(self, like: _Tensor, count: int, scale: float) -> _Tensor:
        row = self.mover.constant(np.full(like.size, count, np.int16), scale)
        return self.mover.shaped(row, self.shape(like))

    def shape(self, x: _Tensor) -> tuple[int, ...]:
        return tuple(self.writer.graph.tensors[x.index].shape)

    def op(
        self,
        name: str,
        inputs: list[_Tensor],
        like: _Tensor,
        scale: float,
        options: Any = None,
        dtype: type = np.int16,
    ) -> _Tensor:
        return self.mover.op(name, inputs, self.shape(like), options, scale, dtype)


def extreme(writer: _OpWriter, node: Node, a: _Tensor, b: _Tensor) -> _Tensor:
    """`a + relu(b - a)` or `a - relu(a - b)`, since old runtimes have no int16 MAXIMUM.

    The difference needs a bit more than its operands have, so the result may be a count off.
    """
    ops, scale = Arithmetic(writer), writer.scales[node]
    a, b = (ops.rescaled(x, scale) if x.scale > scale else x for x in (a, b))
    wide = 2 * max(a.scale, b.scale)
    if node.op == "maximum":
        return ops.add(a, ops.subtract(b, a, wide, relu=True), scale)
    return ops.subtract(a, ops.subtract(a, b, wide, relu=True), scale)


def total(writer: _OpWriter, node: Node, x: _Tensor) -> _Tensor:
    ops, scale = Arithmetic(writer), writer.scales[node]
    # Large weights keep the kernel's multiplier below 128, which is its limit.
    weights = np.full((1, x.size // node.size), 64)
    sums = ops.product(x, weights, 1 / 64, max(scale, x.scale * weights.size / 2**12))
    return ops.mover.flat(ops.rescaled(sums, scale))
