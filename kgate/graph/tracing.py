"""Tracing a one-step function into a step graph."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf
from keras.src.backend.common.stateless_scope import get_stateless_scope
from tensorflow.python.eager import record

from kgate.graph.lowering import UnsupportedOp, lower, note_stated
from kgate.graph.nodes import StepGraph
from kgate.graph.ops import OPS
from kgate.graph.passes import fuse_linears, rewrite
from kgate.graph.rows import one_row
from kgate.graph.signature import Signature, sign

StepFunction = Callable[..., Sequence[tf.Tensor]]


@dataclass(frozen=True)
class BatchStep:
    """A step over a batch, for training.

    Attributes:
        function: `(x, *states) -> (y, *next_states)`.
        specs: of x and the states, with the batch size that a loop would show `function`.
        masks: tensors with a row for each sequence, which `function` finds by itself.
        variables: those that are trained.
    """

    function: StepFunction
    specs: Sequence[tf.TensorSpec]
    masks: Sequence[tf.Tensor]
    variables: Sequence[keras.Variable]


@dataclass(frozen=True)
class Trace:
    """A graph with symbolic weights, and how to compute them.

    `parameters(*values of the variables)` gives `graph.parameters`, and is differentiable.
    """

    graph: StepGraph
    parameters: Callable[..., list[tf.Tensor]]


def signature_of(step: BatchStep) -> Signature:
    """What a step computes just now, at a small part of the cost of `trace`.

    Raises:
        UnsupportedOp: if the step does more than compute its outputs.
    """
    graph = tf.__internal__.FuncGraph("step")
    with record.stop_recording(), graph.as_default():
        inputs = [tf.compat.v1.placeholder(spec.dtype, spec.shape) for spec in step.specs]
        values = [tf.compat.v1.placeholder(v.dtype, v.shape) for v in step.variables]
        *_, signature = _run(step, inputs, values)
    # TensorFlow copies a small eager tensor into the graph, which cuts it off from its gradient.
    masks = set(map(id, step.masks))
    copied = [t for t, inner in graph.captures if inner.op.type == "Const" and id(t) not in masks]
    if record.should_record_backprop(copied):
        raise UnsupportedOp("a constant", "that a tape watches")
    return signature


def trace(step: BatchStep, signature: Signature) -> Trace:
    """The graph of one sequence, with the inputs x, the states and then the masks.

    Raises:
        UnsupportedOp: if no step graph computes the same, or the step has another `signature` now.
    """

    def build(*values: tf.Tensor) -> StepGraph:
        inputs, outputs, again = _run(step, [_input(s.shape, s.dtype) for s in step.specs], values)
        if again != signature:
            raise UnsupportedOp("Python", "that computes something else each time it runs")
        rows = [_input([1, *tensor.shape[1:]], tensor.dtype) for tensor in inputs]
        rules = {kind: rule for op in OPS.values() for kind, rule in op.traced_from.items()}
        y, *after = one_row(inputs, outputs, rows, rules)
        if y.shape.rank != 2:
            raise UnsupportedOp("an output", "other than one vector")
        if [state.shape for state in after] != [row.shape for row in rows[1 : len(step.specs)]]:
            raise UnsupportedOp("states", "that change their shape")
        return fuse_linears(_lower(rows, [y, *after], differentiable=True))

    return _trace(build, [tf.TensorSpec(v.shape, v.dtype) for v in step.variables])


def freeze(step: StepFunction, specs: Sequence[tf.TensorSpec]) -> StepGraph:
    """Traces `step(x, *states) -> (y, *next_states)`, holding today's weights as NumPy arrays.

    Raises:
        UnsupportedOp: if the step needs an op that step graphs lack.
    """

    def build() -> StepGraph:
        # A batch of one makes every shape static, so no shape arithmetic is traced.
        inputs = [_input([1, *spec.shape[1:]], spec.dtype) for spec in specs]
        note_stated(inputs[0].graph)
        with _inlining():
            outputs = _outputs(step, inputs)
        return _lower(inputs, outputs, differentiable=False)

    traced = _trace(build, [])
    pairs = zip(traced.graph.parameters, traced.parameters(), strict=True)
    arrays = {id(parameter): np.array(value) for parameter, value in pairs}
    return rewrite(traced.graph, lambda node, _: node.map_weights(lambda p: arrays[id(p)]))


@contextmanager
def _inlining() -> Iterator[None]:
    """A `tf.function` leaves its ops in its caller's graph. A grouped convolution has one."""
    before = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(before)


def _lower(
    inputs: Sequence[tf.Tensor], outputs: Sequence[tf.Tensor], *, differentiable: bool
) -> StepGraph:
    rules = {kind: op.trace for op in OPS.values() for kind in op.traced_from}
    return lower(inputs, outputs, rules, differentiable=differentiable)


def _run(
    step: BatchStep, inputs: list[tf.Tensor], values: Sequence[tf.Tensor]
) -> tuple[list[tf.Tensor], list[tf.Tensor], Signature]:
    """Adds a step to the graph that is being traced. Gives its inputs with the masks, its outputs
    and its signature."""
    graph = inputs[0].graph
    masks = [graph.capture(mask) for mask in step.masks]
    scope = keras.StatelessScope(zip(step.variables, values, strict=True), collect_losses=True)
    if outer := get_stateless_scope():
        scope.state_mapping = outer.state_mapping | scope.state_mapping
    before, start = dict(scope.state_mapping), len(graph.get_operations())
    with scope:
        outputs = _outputs(step.function, inputs)
    ops = graph.get_operations()[start:]
    # These would happen once a batch instead of once a step.
    if any(before.get(key) is not value for key, value in scope.state_mapping.items()):
        raise UnsupportedOp("AssignVariableOp", "(a variable or a seed changes each step)")
    if scope.losses:
        raise UnsupportedOp("add_loss")
    for op in ops:
        if op._is_stateful and op.type != "ReadVariableOp":
            raise UnsupportedOp(op.type)
    return [*inputs, *masks], outputs, sign([*inputs, *masks, *values], ops, outputs)


def _input(shape: Sequence[int | None], dtype: tf.DType) -> tf.Tensor:
    """A tensor of unknown value that needs no feeding."""
    return tf.compat.v1.placeholder_with_default(tf.zeros([n or 0 for n in shape], dtype), shape)


def _outputs(step: StepFunction, inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    graph = inputs[0].graph
    return [graph.capture(tf.convert_to_tensor(y)) for y in tf.nest.flatten(step(*inputs))]


def _trace(build: Callable[..., StepGraph], specs: Sequence[tf.TensorSpec]) -> Trace:
    graphs = []

    def parameters(*values: tf.Tensor) -> list[tf.Tensor]:
        graphs.append(build(*values))
        return [tf.convert_to_tensor(parameter) for parameter in graphs[-1].parameters]

    function = tf.function(parameters, autograph=False).get_concrete_function(*specs)
    return Trace(graphs[-1], function)
