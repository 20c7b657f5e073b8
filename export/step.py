"""A model's step in the form that every target takes: flat tensors, at batch size 1."""

from collections.abc import Callable
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf

from kgate.streaming import StreamedModel


@dataclass(frozen=True)
class ModelStep:
    """`function(x, *states) -> [y, *next_states]`, at batch size 1, starting from zero states.

    `each_step` tells whether the model itself returns every step's `y`, or only the last.
    `state_layers` names the layer of each state.
    """

    function: Callable[..., list[tf.Tensor]]
    specs: tuple[tf.TensorSpec, ...]
    each_step: bool
    state_layers: tuple[str, ...] = ()

    def origin(self, op: str) -> str:
        """Words that name the layer which uses a TensorFlow op, if one does."""
        graph = tf.function(self.function).get_concrete_function(*self.specs).graph
        scopes = [o.name.split("/") for o in graph.get_operations() if o.type == op]
        return next((f", which layer {scope[0]!r} uses" for scope in scopes if scope[1:]), "")


def one_step(model: keras.Model, example: np.ndarray) -> ModelStep:
    """The step of `model`, which takes sequences like `example`, `[time, ...]`.

    Raises:
        NotStreamable: naming the first layer that mixes time steps.
    """
    step_shape = example.shape[1:]
    streamed = StreamedModel(model, tf.constant(example[None, :1]))

    def function(x: tf.Tensor, *states: tf.Tensor) -> list[tf.Tensor]:
        y, next_states = streamed.step(tf.reshape(x, [1, 1, *step_shape]), states)
        # `y` is flat anyway, so a last Reshape is dropped.
        while tf.is_symbolic_tensor(y) and y.op.type in ("Identity", "Reshape"):
            y = y.op.inputs[0]
        return [tf.cast(tf.reshape(y, [1, -1]), tf.float32), *next_states]

    x_spec = tf.TensorSpec([1, int(np.prod(step_shape))], example.dtype, "x")
    specs = (x_spec, *(tf.TensorSpec([1, size]) for size in streamed.state_sizes))
    return ModelStep(function, specs, streamed.returns_sequences, tuple(streamed.state_layers))
