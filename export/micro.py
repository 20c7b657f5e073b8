"""micro.tflite: the integer graph, written op by op within the rules of Arm's CMSIS-NN kernels."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from export.flatbuffer import new_operator, new_tensor
from export.integer import IntegerGraph, to_int16
from export.joining import join_inputs
from export.metadata import Metadata, shortest
from kgate.graph import Node

# The first version of each op that takes the types used here.
_VERSIONS = {
    "ADD": 3,
    "CONCATENATION": 3,
    "FULLY_CONNECTED": 7,
    "GATHER": 2,
    "LOGISTIC": 3,
    "MAXIMUM": 4,
    "MINIMUM": 4,
    "MUL": 4,
    "QUANTIZE": 2,
    "RELU": 3,
    "RESHAPE": 1,
    "SLICE": 4,
    "SOFTMAX": 3,
    "SUB": 5,
    "TANH": 3,
}


@dataclass(frozen=True)
class _Tensor:
    index: int
    size: int
    scale: float


_NO_TENSOR = _Tensor(-1, 0, 0.0)
_SIDE_BY_SIDE = schema.ConcatenationOptionsT(axis=1)
_FEW_INPUTS = 4
_FINER = 64


def micro_model(integer: IntegerGraph) -> schema.ModelT:
    """int8 weights and int16 values, with inputs and outputs in the graph's order."""
    x = integer.graph.inputs[0]
    integer = join_inputs(integer, apart=[x] if x.size <= _FEW_INPUTS else [])
    writer, graph = _Writer(integer), integer.graph
    tensors: dict[Node, _Tensor] = {}
    for node in graph.nodes:
        tensors[node] = _RULES[node.op](writer, node, *(tensors[s] for s in node.inputs))
    writer.graph.inputs = [tensors[node].index for node in graph.inputs]
    writer.graph.outputs = [tensors[node].index for node in graph.outputs]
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
        output_base=tuple(integer.output_base.tolist()),
        output_base_gain=shortest(integer.output_base_gain),
    )


class _Writer:
    """Each public method writes the ops of one kind of node, given the tensors of its inputs."""

    def __init__(self, integer: IntegerGraph) -> None:
        self.integer, self.scales = integer, integer.scales
        self.graph = schema.SubGraphT(tensors=[], operators=[])
        self.model = schema.ModelT(3, [], [self.graph], buffers=[schema.BufferT()])
        self._doubled: _Tensor | None = None

    def input(self, node: Node) -> _Tensor:
        if node in self.scales:
            return self._variable(node.size, self.scales[node])
        token = np.zeros((1, 1), np.int32)
        return _Tensor(new_tensor(self.model, self.graph, token, constant=False), 1, 1.0)

    def constant(self, node: Node) -> _Tensor:
        scale = self.scales[node]
        return self._constant(to_int16(np.asarray(node.value)[None] / scale), scale)

    def linear(self, node: Node, *inputs: _Tensor) -> _Tensor:
        # With int16 inputs CMSIS-NN refuses weight scales by row, and misreads an int32 bias.
        rounded = self.integer.rounded(node, per_row=False)
        partial = self.integer.partial_scales[node] if len(inputs) > 1 else self.scales[node]
        bias, terms = rounded.bias, []
        for i, (source, x) in enumerate(zip(node.inputs, inputs, strict=True)):
            weights, scale = rounded.weights[i], rounded.scales[i][0]
            few = source is self.integer.graph.inputs[0] and source.size <= _FEW_INPUTS
            if few and node.inputs.count(source) == 1:
                rest = np.rint((node.weights[i] / scale - weights) * _FINER).clip(-127, 127)
                bias = bias - self.integer.moments[source].mean @ rest * scale / _FINER
                x, weights = self._with_faint_copy(x), np.vstack([weights, rest.astype(np.int8)])
            if x.scale * scale < partial * 2**-24:  # Too faint to count; the bias would overflow.
                weights, scale = np.zeros_like(weights), partial * 2**-24 / x.scale
            terms.append([x, self._constant(weights.T, scale), _NO_TENSOR])
        unit = terms[0][0].scale * terms[0][1].scale
        terms[0][2] = self._constant(np.rint(bias / unit).astype(np.int64), unit)
        options = schema.FullyConnectedOptionsT()
        products = [self._op("FULLY_CONNECTED", t, node.size, partial, options) for t in terms]
        total = products[0]
        for product in products[1:]:
            scale = self.scales[node] if product is products[-1] else partial
            total = self._op("ADD", [total, product], node.size, scale, _ADD)
        return total

    def clip(self, node: Node, x: _Tensor) -> _Tensor:
        (low, high), scale = node.bounds, self.scales[node]
        x = self._op("RELU" if low == 0 else "QUANTIZE", [x], node.size, scale)
        for name, bound in (("MAXIMUM", low or -math.inf), ("MINIMUM", high)):
            if math.isfinite(bound):
                limit = self._constant(to_int16(np.full((1, node.size), bound / scale)), scale)
                x = self._op(name, [x, limit], node.size, scale)
        return x

    def slice(self, node: Node, x: _Tensor) -> _Tensor:
        # STRIDED_SLICE would do too, for 10 KB more flash.
        corner, shape = np.array([[0, node.start], [1, node.size]], np.int32)
        operands = [x, self._constant(corner), self._constant(shape)]
        return self._op("SLICE", operands, node.size, x.scale)

    def concatenate(self, node: Node, *parts: _Tensor) -> _Tensor:
        # CONCATENATION copies bytes, and neither checks nor converts scales.
        scale = self.scales[node]
        same = [p if p.scale == scale else self._op("QUANTIZE", [p], p.size, scale) for p in parts]
        return self._op("CONCATENATION", same, node.size, scale, _SIDE_BY_SIDE)

    def lookup(self, node: Node, token: _Tensor) -> _Tensor:
        # GATHER takes no int16, so the row is widened afterwards.
        unit = float(np.abs(node.weights[0]).max() or 1) / 127
        table = self._constant(np.rint(node.weights[0] / unit).astype(np.int8), unit)
        row = self._variable(node.size, unit, np.int8, rank=3)
        self._write("GATHER", [table, token], row, schema.GatherOptionsT())
        flat = self._variable(node.size, unit, np.int8)
        self._write("RESHAPE", [row, self._constant(np.array([1, node.size], np.int32))], flat)
        return self._op("QUANTIZE", [flat], node.size, self.scales[node])

    def elementwise(self, name: str, options: Any, node: Node, *inputs: _Tensor) -> _Tensor:
        return self._op(name, list(inputs), node.size, self.scales[node], options)

    def _with_faint_copy(self, x: _Tensor) -> _Tensor:
        """`x` beside `x / _FINER`, whose weights hold what rounding the first ones left over.

        With few inputs their rounding errors do not average out, and a long memory adds them up.
        """
        if self._doubled is None:
            factor = self._constant(np.ones((1, x.size), np.int16), 1 / _FINER)
            parts = [x, self._op("MUL", [x, factor], x.size, x.scale, schema.MulOptionsT())]
            self._doubled = self._op("CONCATENATION", parts, 2 * x.size, x.scale, _SIDE_BY_SIDE)
        return self._doubled

    def _op(
        self, name: str, inputs: list[_Tensor], size: int, scale: float, options: Any = None
    ) -> _Tensor:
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


def _elementwise(name: str, options: Any = None) -> Callable[..., _Tensor]:
    return lambda writer, node, *inputs: writer.elementwise(name, options, node, *inputs)


# LiteRT's shortcut for power-of-two scales allows only some of them, so it is turned off.
_ADD = schema.AddOptionsT(potScaleInt16=False)

_RULES: dict[str, Callable[..., _Tensor]] = {
    "input": _Writer.input,
    "constant": _Writer.constant,
    "linear": _Writer.linear,
    "add": _elementwise("ADD", _ADD),
    "subtract": _elementwise("SUB", schema.SubOptionsT(potScaleInt16=False)),
    "multiply": _elementwise("MUL", schema.MulOptionsT()),
    "sigmoid": _elementwise("LOGISTIC"),
    "tanh": _elementwise("TANH"),
    "softmax": _elementwise("SOFTMAX", schema.SoftmaxOptionsT(beta=1.0)),
    "clip": _Writer.clip,
    "slice": _Writer.slice,
    "concatenate": _Writer.concatenate,
    "lookup": _Writer.lookup,
}
