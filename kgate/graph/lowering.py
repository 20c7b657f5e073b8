"""From traced TensorFlow ops to step graph nodes.

A tensor is *dynamic* if it depends on the step's inputs. Only dynamic ops become nodes; whatever
a step computes from its weights alone, with any op, becomes one weight of a node.
"""

import inspect
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
import tensorflow as tf

from kgate.graph.nodes import Node, Op, StepGraph, Weight


class UnsupportedOp(ValueError):
    """A step uses a TensorFlow op, named by `op`, that a step graph cannot express."""

    def __init__(self, op: str, detail: str = "") -> None:
        super().__init__(f"the step graph has no op for {op}{detail and ' '}{detail}")
        self.op = op


def lower(
    inputs: Sequence[tf.Tensor], outputs: Sequence[tf.Tensor], *, differentiable: bool
) -> StepGraph:
    """The step graph between tensors of the graph that is being traced, at batch size 1."""
    lowering = _Lowering(inputs, differentiable)
    return StepGraph(
        tuple(lowering.node(tensor) for tensor in inputs),
        tuple(lowering.node(tensor) for tensor in outputs),
    )


def dependents(inputs: Sequence[tf.Tensor]) -> set[Hashable]:
    """The `ref()` of each of `inputs`, and of every tensor that is computed from one."""
    found = {tensor.ref() for tensor in inputs}
    for op in inputs[0].graph.get_operations():
        if any(tensor.ref() in found for tensor in op.inputs):
            found.update(tensor.ref() for tensor in op.outputs)
    return found


class _Lowering:
    def __init__(self, inputs: Sequence[tf.Tensor], differentiable: bool) -> None:
        self.differentiable = differentiable
        self.nodes = {tensor.ref(): Node("input", _size(tensor)) for tensor in inputs}
        self.dynamic = dependents(inputs)
        self.positions = {op: index for index, op in enumerate(inputs[0].graph.get_operations())}

    def is_dynamic(self, tensor: tf.Tensor) -> bool:
        return tensor.ref() in self.dynamic

    def node(self, tensor: tf.Tensor) -> Node:
        if not self.is_dynamic(tensor):
            return self.operand(tensor, _size(tensor))
        if tensor.ref() not in self.nodes:
            if tensor.op.type not in _RULES:
                raise UnsupportedOp(tensor.op.type)
            node = _RULES[tensor.op.type](self, tensor)
            if node not in self.nodes.values():
                *scopes, _ = tensor.op.name.split("/")
                node = replace(node, position=self.positions[tensor.op], layer="".join(scopes[:1]))
            self.nodes[tensor.ref()] = node
        return self.nodes[tensor.ref()]

    def operand(self, tensor: tf.Tensor, size: int) -> Node:
        """`tensor`, broadcast to `size`."""
        if self.is_dynamic(tensor):
            node = self.node(tensor)
            if node.size == size:
                return node
            return Node("linear", size, (node,), (np.ones((1, size), np.float32),))
        value = _weight(tensor)
        if isinstance(value, np.ndarray):
            return _constant(value.ravel(), size)
        if value.shape != [size]:
            value = tf.broadcast_to(tf.reshape(value, [-1]), [size])
        return Node("constant", size, value=value)


def _size(tensor: tf.Tensor) -> int:
    shape = tensor.shape
    if not shape.is_fully_defined() or math.prod(shape[:-1]) != 1:
        raise UnsupportedOp(tensor.op.type, f"with a result of shape {shape}, which is no vector")
    return math.prod(shape)


def _weight(tensor: tf.Tensor) -> Weight:
    known = tf.get_static_value(tensor)
    return tf.cast(tensor, tf.float32) if known is None else np.asarray(known, np.float32)


def _constant(value: float | np.ndarray, size: int) -> Node:
    return Node("constant", size, value=np.full(size, value, np.float32))


def _apply(op: Op, *inputs: Node) -> Node:
    return Node(op, inputs[0].size, inputs)


def _scale(node: Node, factor: float) -> Node:
    return _apply("multiply", node, _constant(factor, node.size))


def _clip(node: Node, low: float, high: float = math.inf, closed: bool = False) -> Node:
    return Node("clip", node.size, (node,), bounds=(low, high), closed=closed)


_Rule = Callable[[_Lowering, tf.Tensor], Node]


def _unary(build: Callable[[Node], Node]) -> _Rule:
    return lambda lowering, tensor: build(lowering.node(tensor.op.inputs[0]))


def _elementwise(op: Op) -> _Rule:
    def rule(lowering: _Lowering, tensor: tf.Tensor) -> Node:
        operands = [lowering.operand(source, _size(tensor)) for source in tensor.op.inputs]
        return reduce(lambda a, b: _apply(op, a, b), operands)

    return rule


def _divide(lowering: _Lowering, tensor: tf.Tensor) -> Node:
    x, divisor = tensor.op.inputs
    if lowering.is_dynamic(divisor):
        raise UnsupportedOp(tensor.op.type, "by a value that depends on the input")
    size = _size(tensor)
    return _apply("multiply", lowering.operand(x, size), lowering.operand(1 / divisor, size))


def _matmul(lowering: _Lowering, tensor: tf.Tensor) -> Node:
    op = tensor.op
    x, matrix = op.inputs
    flags = ("transpose_a", "transpose_b") if op.type == "MatMul" else ("adj_x", "adj_y")
    if lowering.is_dynamic(matrix) or matrix.shape.rank != 2 or op.get_attr(flags[0]):
        raise UnsupportedOp(op.type, "other than of a vector by a matrix of weights")
    matrix = tf.transpose(matrix) if op.get_attr(flags[1]) else matrix
    return Node("linear", _size(tensor), (lowering.node(x),), (_weight(matrix),))


def _extreme(lowering: _Lowering, tensor: tf.Tensor) -> Node:
    x, limit = sorted(tensor.op.inputs, key=lowering.is_dynamic, reverse=True)
    bound = tf.get_static_value(limit)
    if bound is None or np.size(bound) != 1:
        raise UnsupportedOp(tensor.op.type, "with a bound other than one fixed number")
    bound = float(np.ravel(bound)[0])
    low, high = (bound, math.inf) if tensor.op.type == "Maximum" else (-math.inf, bound)
    # On a tie TensorFlow gives the gradient to the first operand.
    return _clip(lowering.node(x), low, high, closed=x is tensor.op.inputs[0])


def _leaky_relu(lowering: _Lowering, tensor: tf.Tensor) -> Node:
    x, slope = lowering.node(tensor.op.inputs[0]), tensor.op.get_attr("alpha")
    return _apply("add", _scale(_clip(x, 0.0), 1 - slope), _scale(x, slope))


def _concatenate(lowering: _Lowering, tensor: tf.Tensor) -> Node:
    parts = tensor.op.inputs[:-1] if tensor.op.type == "ConcatV2" else tensor.op.inputs
    return Node("concatenate", _size(tensor), tuple(map(lowering.node, parts)))


def _rearrange(lowering: _Lowering, tensor: tf.Tensor) -> Node:
    """Any op that only moves elements: runs it on their positions to see where they go."""
    op = tensor.op
    source = next(filter(lowering.is_dynamic, op.inputs))
    positions = np.arange(_size(source)).reshape(source.shape)
    operands = [positions if t is source else tf.get_static_value(t) for t in op.inputs]
    if any(operand is None for operand in operands):
        raise UnsupportedOp(op.type, "at positions that are not fixed")
    run = getattr(tf.raw_ops, op.type)
    names = list(inspect.signature(run).parameters)
    attributes = {name: op.get_attr(name) for name in names if name in op.node_def.attr}
    with tf.init_scope(), tf.device("CPU"):
        results = tf.nest.flatten(run(**dict(zip(names, operands, strict=False)), **attributes))
    picked = results[tensor.value_index].numpy().ravel()

    whole = lowering.node(source)
    runs = np.split(picked, np.flatnonzero(np.diff(picked) != 1) + 1)
    parts = tuple(
        whole if len(run) == whole.size else Node("slice", len(run), (whole,), start=int(run[0]))
        for run in runs
    )
    size = _size(tensor)
    return parts[0] if len(parts) == 1 else Node("concatenate", size, parts)


def _gather(lowering: _Lowering, tensor: tf.Tensor) -> Node:
    table, index, *axis = tensor.op.inputs
    if not lowering.is_dynamic(index):
        return _rearrange(lowering, tensor)
    if table.dtype == tf.resource:
        table = tf.raw_ops.ReadVariableOp(resource=table, dtype=tensor.dtype)
    if lowering.is_dynamic(table) or table.shape.rank != 2 or any(map(tf.get_static_value, axis)):
        raise UnsupportedOp(tensor.op.type, "other than of one row of a table of weights")
    return Node("lookup", _size(tensor), (lowering.node(_plain_index(index)),), (_weight(table),))


def _plain_index(index: tf.Tensor) -> tf.Tensor:
    """Looks through what Keras puts before a look-up: casts, and wrapping negative indices."""
    op = index.op
    if op.type in ("Cast", "Identity"):
        return _plain_index(op.inputs[0])
    if op.type == "SelectV2":
        test, _, otherwise = op.inputs
        if test.op.type == "Less" and test.op.inputs[0] is otherwise:
            limit = tf.get_static_value(test.op.inputs[1])
            return _plain_index(otherwise) if limit == 0 else index
    return index


def _cast(lowering: _Lowering, tensor: tf.Tensor) -> Node:
    if not tensor.dtype.is_floating:
        raise UnsupportedOp("Cast", f"to {tensor.dtype.name}")
    return lowering.node(tensor.op.inputs[0])


def _own_gradient(lowering: _Lowering, tensor: tf.Tensor) -> Node:
    if lowering.differentiable:
        raise UnsupportedOp(tensor.op.type, "(a stopped or custom gradient)")
    return lowering.node(tensor.op.inputs[tensor.value_index])


def _filled(value: float) -> _Rule:
    return lambda _, tensor: _constant(value, _size(tensor))


_RULES: dict[str, _Rule] = {
    **dict.fromkeys(("Add", "AddV2", "AddN", "BiasAdd"), _elementwise("add")),
    "Sub": _elementwise("subtract"),
    "Mul": _elementwise("multiply"),
    "RealDiv": _divide,
    "Neg": _unary(lambda x: _scale(x, -1.0)),
    "Square": _unary(lambda x: _apply("multiply", x, x)),
    **dict.fromkeys(("MatMul", "BatchMatMulV2"), _matmul),
    "Sigmoid": _unary(lambda x: _apply("sigmoid", x)),
    "Tanh": _unary(lambda x: _apply("tanh", x)),
    "Softmax": _unary(lambda x: _apply("softmax", x)),
    "Relu": _unary(lambda x: _clip(x, 0.0)),
    "Relu6": _unary(lambda x: _clip(x, 0.0, 6.0)),
    "LeakyRelu": _leaky_relu,
    "Abs": _unary(lambda x: _apply("subtract", _clip(x, 0.0), _clip(x, -math.inf, 0.0))),
    **dict.fromkeys(("Maximum", "Minimum"), _extreme),
    **dict.fromkeys(("ConcatV2", "Pack"), _concatenate),
    **dict.fromkeys(("StridedSlice", "Slice", "Split", "SplitV", "Unpack"), _rearrange),
    **dict.fromkeys(("Reshape", "Squeeze", "ExpandDims", "Transpose"), _rearrange),
    **dict.fromkeys(("ReverseV2", "Roll", "Tile", "BroadcastTo"), _rearrange),
    **dict.fromkeys(("GatherV2", "ResourceGather"), _gather),
    **dict.fromkeys(("Identity", "EnsureShape"), _unary(lambda x: x)),
    **dict.fromkeys(("StopGradient", "IdentityN"), _own_gradient),
    "Cast": _cast,
    "OnesLike": _filled(1.0),
    "ZerosLike": _filled(0.0),
}
