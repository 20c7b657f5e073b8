"""From a Keras model over sequences to a function of one time step.

The model's own layers run on a sequence of length 1, and each RNN is replaced by one call of its
cell. Whether any other layer may be treated so is found by trying it, not from a list of types.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers, tree

from export.plumbing.errors import ExportError

# Longer than the windows and crops that layers commonly take.
_TRIAL_STEPS = 1031


class NotStreamable(ExportError):
    """A layer needs more of the sequence than the current step and a state."""

    def __init__(self, layer: Any, why: str, *, backwards: bool = False) -> None:
        super().__init__(f"layer {layer.name!r} ({type(layer).__name__}) {why}")
        self.backwards = backwards


@dataclass(frozen=True)
class Step:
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


def one_step(model: keras.Model, example: np.ndarray) -> Step:
    """The step of `model`, which takes sequences like `example`, `[time, ...]`.

    Raises:
        NotStreamable: naming the first layer that mixes time steps.
    """
    step_shape = example.shape[1:]
    x_spec = tf.TensorSpec([1, int(np.prod(step_shape))], example.dtype, "x")
    survey = _Survey()
    y = tree.flatten(_walk(model, survey.timed(tf.constant(example[None, :1])), survey.apply))[0]

    def function(x: tf.Tensor, *states: tf.Tensor) -> list[tf.Tensor]:
        stepper = _Stepper(iter(states), iter(survey.starts))
        y = tree.flatten(_walk(model, tf.reshape(x, [1, 1, *step_shape]), stepper.apply))[0]
        # `y` is flat anyway, and a step graph holds only vectors, so a last Reshape is dropped.
        while tf.is_symbolic_tensor(y) and y.op.type in ("Identity", "Reshape"):
            y = y.op.inputs[0]
        return [tf.cast(tf.reshape(y, [1, -1]), tf.float32), *stepper.next_states]

    state_specs = [tf.TensorSpec([1, start.size]) for start in survey.starts]
    return Step(function, (x_spec, *state_specs), survey.is_timed(y), tuple(survey.state_layers))


def _walk(model: Any, x: Any, apply: Callable[..., Any]) -> Any:
    """Runs a model, nested ones included, with `apply(layer, *args)` in place of each layer."""

    def visit(layer: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(layer, keras.Sequential):
            value = args[0]
            for part in layer.layers:
                value = visit(part, value)
            return value
        if isinstance(layer, keras.Function):
            outputs = layer._run_through_graph(args[0], lambda part: partial(visit, part))
            return (
                outputs[0] if isinstance(outputs, list | tuple) and len(outputs) == 1 else outputs
            )
        if isinstance(layer, layers.Masking):
            return args[0]  # A stream has no padding, so a step of zeros is a real sample.
        kwargs.pop("mask", None)
        return apply(layer, *args, **kwargs)

    return visit(model, x)


class _Stepper:
    """Applies layers to one step, taking the states in order and collecting their next values."""

    def __init__(self, states: Iterator[tf.Tensor], starts: Iterator[np.ndarray]) -> None:
        self.states, self.starts = states, starts
        self.next_states: list[tf.Tensor] = []

    def apply(self, layer: Any, *args: Any, **kwargs: Any) -> Any:
        # A fresh tensor sheds the mask that Keras attaches to a layer's output.
        with tf.name_scope(re.sub(r"[^A-Za-z0-9_.-]", "_", layer.name).lstrip("_-")):
            return tree.map_structure(tf.identity, self._call(layer, *args, **kwargs))

    def _call(self, layer: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(layer, layers.RNN):
            return self._recur(layer, args[0])
        if isinstance(layer, layers.TimeDistributed):
            return tf.expand_dims(layer.layer(tf.squeeze(args[0], 1)), 1)
        if type(layer).call is layers.Embedding.call:
            # Keras wraps negative ids first, with int32 ops that TFLite Micro lacks.
            return tf.gather(tf.convert_to_tensor(layer.embeddings), tf.cast(args[0], tf.int32))
        return layer(*args, **kwargs)

    def _recur(self, layer: layers.RNN, x: tf.Tensor) -> Any:
        structure = _start_states(layer)
        starts = [next(self.starts) for _ in tree.flatten(structure)]
        # A state is stored as its distance from where it starts, so zero bytes reset any cell.
        states = [tf.reshape(next(self.states), start.shape) for start in starts]
        states = [s + start if start.any() else s for s, start in zip(states, starts, strict=True)]
        kwargs = {"training": False} if layer.cell._call_has_training_arg else {}
        before = tree.pack_sequence_as(structure, states)
        # Keras's cells draw dropout masks even for inference. Neither seed nor mask must stay.
        with keras.StatelessScope():
            y, after = layer.cell(tf.squeeze(x, 1), before, **kwargs)
        layer._maybe_reset_dropout_masks(layer.cell)
        for state, start in zip(tree.flatten(after), starts, strict=True):
            state = tf.cast(state, tf.float32)
            self.next_states.append(tf.reshape(state - start if start.any() else state, [1, -1]))
        y = tf.expand_dims(y, 1) if layer.return_sequences else y
        if not layer.return_state:
            return y
        return y, *(after if tree.is_nested(after) else [after])


def _start_states(layer: layers.RNN) -> list[Any]:
    with tf.init_scope():
        return list(layer.get_initial_state(batch_size=1))


class _Survey:
    """Runs one step eagerly, to find the states and to refuse what cannot stream."""

    def __init__(self) -> None:
        self.starts: list[np.ndarray] = []
        self.state_layers: list[str] = []
        # By identity. A timed tensor has a time axis; a summary stands for the sequence so far.
        self._timed: dict[int, tf.Tensor] = {}
        self._summaries: dict[int, tf.Tensor] = {}

    def timed(self, tensor: tf.Tensor) -> tf.Tensor:
        return self._timed.setdefault(id(tensor), tensor)

    def is_timed(self, value: Any) -> bool:
        return id(value) in self._timed

    def apply(self, layer: Any, *args: Any, **kwargs: Any) -> Any:
        starts, timed = [], self._timed_outputs(layer, args, kwargs)
        if isinstance(layer, layers.RNN):
            starts = [np.asarray(s, np.float32) for s in tree.flatten(_start_states(layer))]
        self.starts += starts
        self.state_layers += [layer.name] * len(starts)
        stepper = _Stepper((tf.zeros(start.shape) for start in starts), iter(starts))
        outputs = stepper.apply(layer, *args, **kwargs)
        for index, output in enumerate(tree.flatten(outputs)):
            (self._timed if index in timed else self._summaries)[id(output)] = output
        return outputs

    def _timed_outputs(self, layer: Any, args: Any, kwargs: Any) -> set[int]:
        """Which of a layer's outputs keep the time axis."""
        leaves = tree.flatten([args, kwargs])
        recurrent = isinstance(layer, layers.RNN | layers.Bidirectional)
        if recurrent and getattr(layer, "go_backwards", True):
            why = "reads the sequence backwards, so it cannot stream"
            raise NotStreamable(layer, why, backwards=True)
        if recurrent and (kwargs.get("initial_state") is not None or len(args) > 1):
            raise NotStreamable(layer, "is given its initial state, so it cannot stream")
        if not any(map(self.is_timed, leaves)):
            if recurrent:
                raise NotStreamable(layer, "does not run along the input's time, so cannot stream")
            return set()
        if any(id(leaf) in self._summaries for leaf in leaves):
            raise NotStreamable(layer, "hands the sequence's end to every step, so cannot stream")
        if recurrent:
            return {0} if layer.return_sequences else set()
        if isinstance(layer, layers.TimeDistributed):
            return {0}
        if any(isinstance(part, layers.RNN) for part in _parts(layer)):
            why = "hides an RNN in its `call`; only Sequential and functional models can stream"
            raise NotStreamable(layer, why)
        try:
            return self._try_stepwise(layer, args, kwargs)
        except (ValueError, TypeError, IndexError, tf.errors.OpError) as error:
            raise NotStreamable(layer, "mixes time steps, so it cannot stream") from error

    def _try_stepwise(self, layer: Any, args: Any, kwargs: Any) -> set[int]:
        """Compares a layer's result on a random sequence with its results on single steps."""
        random = np.random.default_rng(0)
        trial = {}
        for leaf in filter(self.is_timed, tree.flatten([args, kwargs])):
            noise = random.uniform(0.1, 2, (1, _TRIAL_STEPS, *leaf.shape[2:]))
            trial[id(leaf)] = tf.cast(noise, leaf.dtype)

        def run(steps: slice) -> list[np.ndarray]:
            a, k = tree.map_structure(
                lambda leaf: trial[id(leaf)][:, steps] if id(leaf) in trial else leaf,
                [args, kwargs],
            )
            return [np.asarray(y, np.float32) for y in tree.flatten(layer(*a, **k))]

        wholes = run(slice(None))
        timed = {i for i, whole in enumerate(wholes) if whole.shape[1:2] == (_TRIAL_STEPS,)}
        for t in (0, 1, _TRIAL_STEPS // 2, _TRIAL_STEPS - 1):
            parts, so_far = run(slice(t, t + 1)), wholes
            if len(timed) < len(wholes):
                so_far = run(slice(t + 1))  # Only "take the last step" passes without a time axis.
            for i, (part, whole) in enumerate(zip(parts, so_far, strict=True)):
                if not _close(part, whole[:, t : t + 1] if i in timed else whole):
                    raise ValueError(f"step {t} alone gives another result")
        return timed


def _parts(operation: Any) -> list[layers.Layer]:
    return operation._flatten_layers() if isinstance(operation, layers.Layer) else []


def _close(a: np.ndarray, b: np.ndarray) -> bool:
    size = np.abs(b[np.isfinite(b)]).max(initial=0)
    return a.shape == b.shape and np.allclose(a, b, rtol=0, atol=1e-4 * size, equal_nan=True)
