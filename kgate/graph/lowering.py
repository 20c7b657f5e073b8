"""From traced TensorFlow ops to step graph nodes.

A tensor is *dynamic* if it depends on the step's inputs. Only dynamic ops become nodes; whatever
a step computes from its weights alone, with any op, becomes one weight of a node.
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.tensor_util import try_evaluate_constant

from kgate.graph.axes.moving import gather
from kgate.graph.nodes import Node, StepGraph, Weight

TraceRule = Callable[["StepLowering", tf.Tensor], Node]
# Up to this size, a number is spread over a vector by a product, which needs no further kernel.
_SHORT = 64
_STATED = "_kgate_stated"


class UnsupportedOp(ValueError):
    """A step uses a TensorFlow op, named by `op`, that a step graph cannot express."""

    def __init__(self, op: str, detail: str = "") -> None:
        super().__init__(f"the step graph has no op for {op}{detail and ' '}{detail}")
        self.op = op


def lower(
    inputs: Sequence[tf.Tensor],
    outputs: Sequence[tf.Tensor],
    rules: Mapping[str, TraceRule],
    *,
    differentiable: bool,
) -> StepGraph:
    """The step graph between tensors of the graph that is being traced, at batch size 1.

    `rules` are by the type of TensorFlow op.
    """
    lowering = StepLowering(inputs, rules, differentiable)
    return StepGraph(
        tuple(lowering.node(tensor) for tensor in inputs),
        tuple(lowering.node(tensor) for tensor in outputs),
    )


def stated(tensor: tf.Tensor, op: str, inputs: Sequence[tf.Tensor], **fields: Any) -> tf.Tensor:
    """`tensor`, which a step graph is to hold as a node of `op`, however it was computed."""
    known = getattr(tensor.graph, _STATED, None) if tf.is_symbolic_tensor(tensor) else None
    if known is not None:
        # No rule can look through this op, and take the tensor for something else.
        tensor = tf.compat.v1.placeholder_with_default(tensor, tensor.shape)
        known[tensor.ref()] = op, inputs, fields
    return tensor


def note_stated(graph: tf.Graph) -> None:
    """Lets `stated` take effect in a graph that is about to be traced."""
    setattr(graph, _STATED, {})


def dependents(inputs: Sequence[tf.Tensor]) -> set[Hashable]:
    """The `ref()` of each of `inputs`, and of every tensor that is computed from one."""
    found = {tensor.ref() for tensor in inputs}
    for op in inputs[0].graph.get_operations():
        if any(tensor.ref() in found for tensor in op.inputs):
            found.update(tensor.ref() for tensor in op.outputs)
    return found


class StepLowering:
    """Gives an op's `trace` the nodes of the tensors that it reads."""

    def __init__(
        self, inputs: Sequence[tf.Tensor], rules: Mapping[str, TraceRule], differentiable: bool
    ) -> None:
        self.rules, self.differentiable = rules, differentiable
        self.nodes = {tensor.ref(): Node("input", size_of(tensor)) for tensor in inputs}
        self.stated = getattr(inputs[0].graph, _STATED, {})
        self.dynamic = dependents([*inputs, *(tensor.deref() for tensor in self.stated)])
        self.positions = {op: index for index, op in enumerate(inputs[0].graph.get_operations())}

    def is_dynamic(self, tensor: tf.Tensor) -> bool:
        return tensor.ref() in self.dynamic

    def node(self, tensor: tf.Tensor) -> Node:
        if not self.is_dynamic(tensor):
            return self.operand(tensor, shape_of(tensor))
        if tensor.ref() not in self.nodes:
            if tensor.ref() in self.stated:
                op, sources, fields = self.stated[tensor.ref()]
                node = Node(op, size_of(tensor), tuple(map(self.node, sources)), **fields)
            elif tensor.op.type in self.rules:
                node = self.rules[tensor.op.type](self, tensor)
            else:
                raise UnsupportedOp(tensor.op.type)
            if node not in self.nodes.values():
                node = replace(node, position=self.positions[tensor.op], layer=layer_of(tensor.op))
            self.nodes[tensor.ref()] = node
        return self.nodes[tensor.ref()]

    def fixed(self, op: tf.Operation, tensor: tf.Tensor) -> np.ndarray:
        """The value of an input of `op` that gives positions or sizes."""
        value = tf.get_static_value(tensor)
        if value is None and not self.is_dynamic(tensor):
            value = try_evaluate_constant(tensor)
        if value is None:
            raise UnsupportedOp(op.type, "at positions that are not fixed")
        return np.asarray(value)

    def operands(self, tensor: tf.Tensor) -> list[Node]:
        """The inputs of the op that computes `tensor`, broadcast to its shape."""
        return [self.operand(source, shape_of(tensor)) for source in tensor.op.inputs]

    def operand(self, tensor: tf.Tensor, shape: int | Sequence[int]) -> Node:
        """`tensor`, broadcast to `shape`. A size alone serves for a single number."""
        own, size = shape_of(tensor), int(np.prod(shape))
        if math.prod(own) in (1, size):
            own, shape = (math.prod(own),), (size,)
        elif isinstance(shape, int):
            raise UnsupportedOp(tensor.op.type, f"of shape {own}, broadcast to {size} values")
        if self.is_dynamic(tensor):
            node = self.node(tensor)
            if node.size == 1 < size and (size <= _SHORT or self.differentiable):
                return Node("linear", size, (node,), (np.ones((1, size), np.float32),))
            return gather([node], np.broadcast_to(np.arange(node.size).reshape(own), shape))
        value = as_weight(tensor)
        if isinstance(value, np.ndarray):
            value = np.broadcast_to(value.reshape(own), shape).flatten()
        elif value.shape != [size]:
            value = tf.reshape(tf.broadcast_to(tf.reshape(value, own), shape), [-1])
        return Node("constant", size, value=value)


def layer_of(op: tf.Operation) -> str:
    *scopes, _ = op.name.split("/")
    return "".join(scopes[:1])


def shape_of(tensor: tf.Tensor) -> tuple[int, ...]:
    if not tensor.shape.is_fully_defined():
        raise UnsupportedOp(tensor.op.type, f"with a result of unknown shape {tensor.shape}")
    return tuple(tensor.shape)


def size_of(tensor: tf.Tensor) -> int:
    return math.prod(shape_of(tensor))


def rows_of(tensor: tf.Tensor) -> int:
    """How many vectors along its last axis a tensor holds."""
    return math.prod(shape_of(tensor)[:-1])


def as_weight(tensor: tf.Tensor) -> Weight:
    known = tf.get_static_value(tensor)
    return tf.cast(tensor, tf.float32) if known is None else np.asarray(known, np.float32)
