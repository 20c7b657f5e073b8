"""micro.tflite: the integer graph, written op by op within the rules of Arm's CMSIS-NN kernels."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from export.metadata import Metadata
from export.plumbing.literals import shortest
from export.quantize.integer import IntegerGraph, to_int16
from export.quantize.weights import FAINT, QuantizedGraph
from export.tflite import windows
from export.tflite.flatbuffer import new_operator, new_tensor
from export.tflite.functions import arithmetic, norms, tables
from export.tflite.moves import Mover
from export.tflite.tidying import drop_unread, guard_reshapes

if TYPE_CHECKING:
    from kgate.graph import Node

# The first version of each op that takes the types used here.
_VERSIONS = {
    "ADD": 3,
    "AVERAGE_POOL_2D": 3,
    "BATCH_MATMUL": 3,
    "CAST": 1,
    "CONCATENATION": 3,
    "CONV_2D": 4,
    "DEPTHWISE_CONV_2D": 5,
    "FULLY_CONNECTED": 7,
    "GATHER": 2,
    "LOGISTIC": 3,
    "MAX_POOL_2D": 3,
    "MUL": 4,
    "PAD": 3,
    "QUANTIZE": 2,
    "RESHAPE": 1,
    "SELECT_V2": 1,
    "SLICE": 4,
    "SOFTMAX": 3,
    "SUB": 5,
    "TANH": 3,
    "TRANSPOSE": 5,
}
_FUSED = schema.ActivationFunctionType
# What an ADD, SUB, MUL or FULLY_CONNECTED can hold its result within, at no cost.
FUSED_BOUNDS = {
    _FUSED.NONE: (-math.inf, math.inf),
    _FUSED.RELU: (0.0, math.inf),
    _FUSED.RELU6: (0.0, 6.0),
    _FUSED.RELU_N1_TO_1: (-1.0, 1.0),
}


@dataclass(frozen=True)
class _Tensor:
    index: int
    size: int
    scale: float


_NO_TENSOR = _Tensor(-1, 0, 0.0)
_SIDE_BY_SIDE = schema.ConcatenationOptionsT(axis=1)
_FAINTEST = 2.0**-24


def micro_model(integer: QuantizedGraph) -> schema.ModelT:
    """int8 weights and int16 values, with inputs and outputs in the graph's order."""
    writer, graph = _OpWriter(integer), integer.graph
    tensors: dict[Node, _Tensor] = {}
    for node in graph.nodes:
        tensors[node] = _RULES[node.op](writer, node, *(tensors[s] for s in node.inputs))
    writer.graph.inputs = [tensors[node].index for node in graph.inputs]
    writer.graph.inputs += [flag.index for flag in writer.flags.values()]
    writer.graph.outputs = [tensors[node].index for node in graph.outputs]
    drop_unread(writer.graph)
    guard_reshapes(writer.model, _VERSIONS["SLICE"])
    return writer.model


def micro_metadata(integer: IntegerGraph, metadata: Metadata) -> Metadata:
    """`metadata`, with the offsets and scales that stand between raw values and the tensors."""
    units = np.stack([integer.output_offset, integer.output_scale])
    if (units == units[:, :1]).all():
        units = units[:, :1]  # A word model has thousands of outputs, and metadata takes flash.
    return replace(
        metadata,
        input_fill=(),
        input_offset=shortest(integer.input_offset),
        input_scale=shortest(integer.input_scale),
        output_offset=shortest(units[0]),
        output_scale=shortest(units[1]),
        schedule=integer.schedule and integer.schedule.with_flags(_choices(integer)),
        output_base=tuple(integer.output_base.tolist()),
        output_base_gain=shortest(integer.output_base_gain),
    )


def _choices(integer: IntegerGraph) -> list[frozenset[int]]:
    return list(dict.fromkeys(node.when for node in integer.graph.nodes if node.op == "choose"))


class _OpWriter:
    """Each public method writes the ops of one kind of node, given the tensors of its inputs."""

    def __init__(self, integer: QuantizedGraph) -> None:
        self.integer, self.scales = integer, integer.scales
        self.graph = schema.SubGraphT(tensors=[], operators=[])
        self.model = schema.ModelT(3, [], [self.graph], buffers=[schema.BufferT()])
        self._doubled: _Tensor | None = None
        self.mover = Mover(self)
        self.flags = {
            when: _Tensor(
                new_tensor(self.model, self.graph, np.zeros(1, bool), constant=False), 1, 1
            )
            for when in _choices(integer)
        }

    def input(self, node: Node) -> _Tensor:
        if node in self.scales:
            return self._variable(node.size, self.scales[node])
        token = np.zeros((1, 1), np.int32)
        return _Tensor(new_tensor(self.model, self.graph, token, constant=False), 1, 1.0)

    def constant(self, node: Node) -> _Tensor:
        scale = self.scales[node]
        return self.mover.constant(to_int16(np.asarray(node.value) / scale), scale)

    def linear(self, node: Node, *inputs: _Tensor) -> _Tensor:
        rounded = self.integer.linears[node]
        partial = self.integer.partial_scales[node] if len(inputs) > 1 else self.scales[node]
        terms = []
        for x, weights, (scale, *_) in zip(inputs, rounded.weights, rounded.scales, strict=True):
            x = self._with_faint_copy(x) if len(weights) > x.size else x
            # A fainter term does not count, and a bias in its units would overflow.
            if weights.any() and x.scale * scale >= partial * _FAINTEST:
                terms.append([x, self._constant(weights.T, scale), _NO_TENSOR])
        if not terms:
            zeros = np.zeros((node.size, inputs[0].size), np.int8)
            scale = partial * _FAINTEST / inputs[0].scale
            terms.append([inputs[0], self._constant(zeros, scale), _NO_TENSOR])
        if len(terms) == 1:
            partial = self.scales[node]
        unit = terms[0][0].scale * terms[0][1].scale
        # With int16 inputs CMSIS-NN misreads an int32 bias.
        terms[0][2] = self._constant(np.rint(rounded.bias / unit).astype(np.int64), unit)
        options = schema.FullyConnectedOptionsT()
        products = [self._op("FULLY_CONNECTED", t, node.size, partial, options) for t in terms]
        total = products[0]
        for product in products[1:]:
            scale = self.scales[node] if product is products[-1] else partial
            total = self._op("ADD", [total, product], node.size, scale, _ADD)
        return total

    def clip(self, node: Node, x: _Tensor) -> _Tensor:
        # TFLite Micro got int16 RELU, MAXIMUM and MINIMUM years after the other ops here, and
        # board packages lag behind. Fused activations and saturation do their work.
        (low, high), scale, source = node.bounds, self.scales[node], x
        reach = 32768 * min(scale, x.scale)
        low, high = -math.inf if low <= -reach else low, math.inf if high >= reach else high
        exact = [code for code, bounds in FUSED_BOUNDS.items() if bounds == (low, high)]
        activation = exact[0] if exact else _FUSED.RELU if low == 0 else _FUSED.NONE
        if activation != _FUSED.NONE:
            x = self._activated(node, x, activation)
        if not exact and 0 < high < math.inf and low in (0, -high):
            x = self._op("QUANTIZE", [x], x.size, high / 32768)
        elif not exact:
            x = self._rescaled(x, scale)
            x = self._bounded(x, low, above=True) if math.isfinite(low) and low else x
            x = self._bounded(x, high, above=False) if math.isfinite(high) else x
        # Even a clip that does nothing makes a copy, since an output needs a tensor of its own.
        if x is source and activation == _FUSED.NONE:
            return self._op("QUANTIZE", [x], x.size, scale)
        return self._rescaled(x, scale)

    def slice(self, node: Node, x: _Tensor) -> _Tensor:
        # STRIDED_SLICE would do too, for 10 KB more flash.
        corner, shape = np.array([[0, node.start], [1, node.size]], np.int32)
        operands = [x, self._constant(corner), self._constant(shape)]
        return self._op("SLICE", operands, node.size, x.scale)

    def concatenate(self, node: Node, *parts: _Tensor) -> _Tensor:
        # CONCATENATION copies bytes, and neither checks nor converts scales.
        scale = self.scales[node]
        same = [self._rescaled(part, scale) for part in parts]
        return self.mover.join(same)

    def gather(self, node: Node, *parts: _Tensor) -> _Tensor:
        same = [self._rescaled(part, self.scales[node]) for part in parts]
        return self.mover.gather(same, np.asarray(node.index))

    def softmax(self, node: Node, x: _Tensor) -> _Tensor:
        shape, options = (node.rows, node.size // node.rows), schema.SoftmaxOptionsT(beta=1.0)
        rows = [self.mover.shaped(x, shape)]
        return self.mover.flat(self.mover.op("SOFTMAX", rows, shape, options, self.scales[node]))

    def choose(self, node: Node, *sides: _Tensor) -> _Tensor:
        """A select, of which `with_branches` makes an IF."""
        same = [self._rescaled(side, self.scales[node]) for side in sides]
        return self._op("SELECT_V2", [self.flags[node.when], *same], node.size, self.scales[node])

    def push(self, node: Node, line: _Tensor, step: _Tensor) -> _Tensor:
        if step.size == line.size:
            return self._rescaled(step, self.scales[node])
        kept = replace(node, start=step.size, size=line.size - step.size)
        return self.concatenate(node, self.slice(kept, line), step)

    def rotate(self, node: Node, line: _Tensor) -> _Tensor:
        cut = node.start % node.size
        parts = replace(node, start=cut, size=node.size - cut), replace(node, start=0, size=cut)
        return self.concatenate(node, *(self.slice(part, line) for part in parts))

    def lookup(self, node: Node, token: _Tensor) -> _Tensor:
        if node.inputs[0] in self.scales:  # An id among the features.
            index = new_tensor(self.model, self.graph, np.zeros((1, 1), np.int32), constant=False)
            self._write("CAST", [token], token := _Tensor(index, 1, 1.0))
        # GATHER takes no int16, so the row is widened afterwards.
        unit = self.integer.tables[node].unit
        table = self._constant(self.integer.tables[node].rows, unit)
        row = self._variable(node.size, unit, np.int8, rank=3)
        self._write("GATHER", [table, token], row, schema.GatherOptionsT())
        flat = self._variable(node.size, unit, np.int8)
        self._write("RESHAPE", [row, self._constant(np.array([1, node.size], np.int32))], flat)
        return self._op("QUANTIZE", [flat], node.size, self.scales[node])

    def elementwise(self, name: str, options: Any, node: Node, *inputs: _Tensor) -> _Tensor:
        return self._op(name, list(inputs), node.size, self.scales[node], options)

    def _rescaled(self, x: _Tensor, scale: float) -> _Tensor:
        return x if x.scale == scale else self._op("QUANTIZE", [x], x.size, scale)

    def _activated(self, clip: Node, x: _Tensor, activation: int) -> _Tensor:
        """Fuses the activation into the op that wrote `x`, if only `clip` needs the result."""
        (source,) = clip.inputs
        private = len(self.integer.graph.readers[source]) == 1
        if (
            private
            and source.op not in ("gather", "concatenate")
            and source not in self.integer.graph.outputs
        ):
            written = self.mover.origin(x) if source.window and source.weights else x
            for operator in (op for op in self.graph.operators if op.outputs == [written.index]):
                if getattr(operator.builtinOptions, "fusedActivationFunction", None) == _FUSED.NONE:
                    operator.builtinOptions = _fused(operator.builtinOptions, activation)
                    return x
        # Of the ops that take an activation, MUL is the cheapest.
        ones = self.mover.constant(np.ones(x.size, np.int16), 1.0)
        return self._op("MUL", [x, ones], x.size, self.scales[clip], _fused(_MUL, activation))

    def _bounded(self, x: _Tensor, bound: float, *, above: bool) -> _Tensor:
        """`x` held above or below `bound`: by a relu of their difference, and without rounding."""
        limit = self.mover.constant(to_int16(np.full(x.size, bound / x.scale)), x.scale)
        # Of the two differences, this is the one whose positive part always fits 16 bits.
        a, b = (x, limit) if bound >= 0 else (limit, x)
        excess = self._op("SUB", [a, b], x.size, x.scale, _fused(_SUB, _FUSED.RELU))
        if above:  # max(a, b) = b + relu(a - b)
            return self._op("ADD", [b, excess], x.size, x.scale, _ADD)
        return self._op("SUB", [a, excess], x.size, x.scale, _SUB)  # min(a, b) = a - relu(a - b)

    def _with_faint_copy(self, x: _Tensor) -> _Tensor:
        """`x` beside `x / FAINT`, for a doubled input."""
        if self._doubled is None:
            factor = self._constant(np.ones((1, x.size), np.int16), 1 / FAINT)
            parts = [x, self._op("MUL", [x, factor], x.size, x.scale, _MUL)]
            self._doubled = self._op("CONCATENATION", parts, 2 * x.size, x.scale, _SIDE_BY_SIDE)
        return self._doubled

    def _op(
        self, name: str, inputs: list[_Tensor], size: int, scale: float, options: Any = None
    ) -> _Tensor:
        # Both runtimes end the process if a sum is asked for on a far finer scale than its terms.
        if name in ("ADD", "SUB") and scale < (finest := max(x.scale for x in inputs) * 2**-13):
            return self._rescaled(self._op(name, inputs, size, finest, options), scale)
        output = self._variable(size, scale)
        self._write(name, inputs, output, options)
        return output

    def _write(self, name: str, inputs: list[_Tensor], out: _Tensor, options: Any = None) -> None:
        indices = [tensor.index for tensor in inputs]
        operator = new_operator(self.model, name, _VERSIONS[name], indices, out.index, options)
        self.graph.operators.append(operator)

    def _variable(self, size: int, scale: float, dtype: type = np.int16, rank: int = 2) -> _Tensor:
        like: np.ndarray = np.zeros((*[1] * (rank - 1), size), dtype)
        return _Tensor(new_tensor(self.model, self.graph, like, scale, constant=False), size, scale)

    def _constant(self, values: np.ndarray, scale: float | None = None) -> _Tensor:
        index = new_tensor(self.model, self.graph, values, scale, constant=True)
        return _Tensor(index, values.shape[-1], scale or 1.0)


def _fused(options: Any, activation: int) -> Any:
    options = copy.copy(options)
    options.fusedActivationFunction = activation
    return options


def _elementwise(name: str, options: Any = None) -> Callable[..., _Tensor]:
    return lambda writer, node, *inputs: writer.elementwise(name, options, node, *inputs)


# LiteRT's shortcut for power-of-two scales allows only some of them, so it is turned off.
_ADD = schema.AddOptionsT(potScaleInt16=False)
_SUB = schema.SubOptionsT(potScaleInt16=False)
_MUL = schema.MulOptionsT()

_RULES: dict[str, Callable[..., _Tensor]] = {
    "input": _OpWriter.input,
    "constant": _OpWriter.constant,
    "linear": _OpWriter.linear,
    "add": _elementwise("ADD", _ADD),
    "subtract": _elementwise("SUB", _SUB),
    "multiply": _elementwise("MUL", _MUL),
    "sigmoid": _elementwise("LOGISTIC"),
    "tanh": _elementwise("TANH"),
    "softmax": _OpWriter.softmax,
    "function": tables.function,
    "maximum": arithmetic.extreme,
    "minimum": arithmetic.extreme,
    "sum": arithmetic.total,
    "quotient": norms.quotient,
    "norm": norms.norm,
    "normalize": norms.normalize,
    "clip": _OpWriter.clip,
    "slice": _OpWriter.slice,
    "concatenate": _OpWriter.concatenate,
    "gather": _OpWriter.gather,
    "convolution": windows.convolution,
    "depthwise": windows.convolution,
    "max_pool": windows.pooling,
    "average_pool": windows.pooling,
    "dot": windows.dot,
    "lookup": _OpWriter.lookup,
    "choose": _OpWriter.choose,
    "push": _OpWriter.push,
    "rotate": _OpWriter.rotate,
}
OPS = tuple(_RULES)
