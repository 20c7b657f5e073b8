"""A model's step in the form that every target takes: flat tensors, at batch size 1."""

from collections.abc import Callable
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf

from export.quantize.updates import needed_nodes
from export.schedule import StepSchedule
from kgate.graph import Node, StepGraph, expand, freeze, rewrite
from kgate.streaming import StreamedModel

_FLAG = tf.TensorSpec([1], tf.bool)


@dataclass(frozen=True)
class ModelStep:
    """`function(x, *states, *flags) -> [y, *next_states]`, starting from zero states.

    Attributes:
        specs: of x and the states, at batch size 1.
        each_step: whether each answer is one step of the model's output, or all of it.
        state_layers: the name of each state's layer.
        schedule: None if each sample takes one pass, always the same. Otherwise the flags are its
            own, and the first is true in the pass that reads the sample.
    """

    function: Callable[..., list[tf.Tensor]]
    specs: tuple[tf.TensorSpec, ...]
    each_step: bool
    state_layers: tuple[str, ...] = ()
    schedule: StepSchedule | None = None

    @property
    def flag_specs(self) -> tuple[tf.TensorSpec, ...]:
        return (_FLAG,) * len(self.schedule.flags) if self.schedule else ()

    def graph(self) -> StepGraph:
        """Raises `UnsupportedOp` if it has none. A choice knows its kinds, and takes no flag."""
        flags = [np.ones(1, bool)] * len(self.flag_specs)
        graph = expand(freeze(lambda *inputs: self.function(*inputs, *flags), self.specs))
        return _without_idle_choices(graph, self.schedule) if self.schedule else graph

    def origin(self, op: str) -> str:
        """Words that name the layer which uses a TensorFlow op, if one does."""
        traced = tf.function(self.function).get_concrete_function(*self.specs, *self.flag_specs)
        scopes = [o.name.split("/") for o in traced.graph.get_operations() if o.type == op]
        return next((f", which layer {scope[0]!r} uses" for scope in scopes if scope[1:]), "")


def _without_idle_choices(graph: StepGraph, schedule: StepSchedule) -> StepGraph:
    """Takes out each choice that comes out the same whenever it is needed."""
    needed = needed_nodes(graph, schedule)

    def rule(node: Node, original: Node) -> Node:
        if node.op == "choose" and needed[original] <= node.when:
            return node.inputs[0]
        return node.inputs[1] if node.op == "choose" and not needed[original] & node.when else node

    return rewrite(graph, rule)


def flat_answer(y: tf.Tensor) -> tf.Tensor:
    """`[1, outputs]`. It is flat anyway, so a last Reshape is dropped."""
    while tf.is_symbolic_tensor(y) and y.op.type in ("Identity", "Reshape"):
        y = y.op.inputs[0]
    return tf.cast(tf.reshape(y, [1, -1]), tf.float32)


def one_step(model: keras.Model, example: np.ndarray, window: int = 0) -> ModelStep:
    """The step of `model`, which takes sequences like `example`, `[time, ...]`.

    `window` is their number of steps, if that is fixed.

    Raises:
        NotStreamable: naming the first layer that cannot stream.
    """
    step_shape = example.shape[1:]
    streamed = StreamedModel(model, tf.constant(example[None, :1]), window)
    count = len(streamed.state_sizes)

    def function(x: tf.Tensor, *rest: tf.Tensor) -> list[tf.Tensor]:
        x = tf.reshape(x, [1, 1, *step_shape])
        y, next_states = streamed.step(x, rest[:count], rest[count + 1 :])
        return [flat_answer(y), *next_states]

    x_spec = tf.TensorSpec([1, int(np.prod(step_shape))], example.dtype, "x")
    specs = (x_spec, *(tf.TensorSpec([1, size]) for size in streamed.state_sizes))
    times, schedule = streamed.timetable, None
    if times:
        columns = (times.more, times.answers, times.reads, *streamed.flags)
        schedule = StepSchedule.of(times.order, times.loop, *columns)
    layers = tuple(streamed.state_layers)
    return ModelStep(function, specs, streamed.returns_sequences, layers, schedule)
