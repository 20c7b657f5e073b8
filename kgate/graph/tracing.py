"""Tracing a one-step function into a step graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf

from kgate.graph.lowering import UnsupportedOp, lower
from kgate.graph.nodes import StepGraph
from kgate.graph.passes import fuse_linears, rewrite

Step = Callable[..., Sequence[tf.Tensor]]


@dataclass(frozen=True)
class Trace:
    """A graph with symbolic weights, and how to compute them.

    `parameters(*values of the variables)` gives `graph.parameters`, and is differentiable.
    """

    graph: StepGraph
    parameters: Callable[..., list[tf.Tensor]]


def trace(step: Step, specs: Sequence[tf.TensorSpec], variables: Sequence[keras.Variable]) -> Trace:
    """Traces `step(x, *states) -> (y, *next_states)` for training `variables`."""

    def build(*values: tf.Tensor) -> StepGraph:
        with keras.StatelessScope(
            zip(variables, values, strict=True), collect_losses=True
        ) as scope:
            before = dict(scope.state_mapping)
            graph = fuse_linears(_lower_step(step, specs, differentiable=True))
        # These would happen once a batch instead of once a step.
        if any(before.get(key) is not value for key, value in scope.state_mapping.items()):
            raise UnsupportedOp("AssignVariableOp", "(a variable or a seed changes each step)")
        if scope.losses:
            raise UnsupportedOp("add_loss")
        for op in tf.compat.v1.get_default_graph().get_operations():
            if op.op_def.is_stateful and op.type != "ReadVariableOp":
                raise UnsupportedOp(op.type)
        return graph

    return _trace(build, [tf.TensorSpec(v.shape, v.dtype) for v in variables])


def freeze(step: Step, specs: Sequence[tf.TensorSpec]) -> StepGraph:
    """Traces `step(x, *states) -> (y, *next_states)`, holding today's weights as NumPy arrays.

    Raises:
        UnsupportedOp: if the step needs an op that step graphs lack.
    """
    traced = _trace(lambda: _lower_step(step, specs, differentiable=False), [])
    pairs = zip(traced.graph.parameters, traced.parameters(), strict=True)
    arrays = {id(parameter): np.array(value) for parameter, value in pairs}
    return rewrite(traced.graph, lambda node, _: node.map_weights(lambda p: arrays[id(p)]))


def _lower_step(step: Step, specs: Sequence[tf.TensorSpec], *, differentiable: bool) -> StepGraph:
    # A batch of one makes every shape static, so no shape arithmetic is traced.
    shapes = [[1, *spec.shape[1:]] for spec in specs]
    inputs = [
        tf.compat.v1.placeholder_with_default(tf.zeros(shape, spec.dtype), shape)
        for shape, spec in zip(shapes, specs, strict=True)
    ]
    outputs = [tf.convert_to_tensor(output) for output in tf.nest.flatten(step(*inputs))]
    return lower(inputs, outputs, differentiable=differentiable)


def _trace(build: Callable[..., StepGraph], specs: Sequence[tf.TensorSpec]) -> Trace:
    graphs = []

    def parameters(*values: tf.Tensor) -> list[tf.Tensor]:
        graphs.append(build(*values))
        return [tf.convert_to_tensor(parameter) for parameter in graphs[-1].parameters]

    function = tf.function(parameters, autograph=False).get_concrete_function(*specs)
    return Trace(graphs[-1], function)
