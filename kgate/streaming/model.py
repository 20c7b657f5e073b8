"""One walk through a model that carries its states, over one step or over a batch of chunks."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import tree

from kgate.cells.base import Tensor
from kgate.streaming.base import ChunkMode, LayerInputs, NotStreamable, States, Streamer
from kgate.streaming.table import streamer_of

_Advance = Callable[[Streamer, LayerInputs, States], tuple[Any, States]]


class StreamedModel:
    """A Sequential or functional model of one input and output, with its states brought out.

    A state is flat, `[batch, size]`, and holds its distance from where it starts. So zeros start
    a sequence, whatever the layers are.

    Args:
        first_step: any input of one step, `[1, 1, ...]`.

    Attributes:
        state_sizes, state_layers: the size of each state, and the name of its layer.
        returns_sequences: whether the model returns every step's output, or only the last.

    Raises:
        NotStreamable: naming the first layer that cannot stream.
    """

    def __init__(self, model: keras.Model, first_step: Tensor) -> None:
        survey = _Survey(first_step)
        self.returns_sequences = survey.is_timed(_walk(model, first_step, survey.apply))
        self._model, self._visits = model, survey.visits
        self.state_sizes = [start.size for visit in self._visits for start in visit.starts]
        self.state_layers = [v.streamer.layer.name for v in self._visits for _ in v.starts]

    def step(self, x: Tensor, states: Sequence[Tensor]) -> tuple[Tensor, States]:
        """The output and the next states for `x`, `[batch, 1, ...]`, with no loop in the graph."""
        return self._run(x, states, _on_step)

    def chunk(self, xs: Tensor, states: Sequence[Tensor], mode: ChunkMode) -> tuple[Tensor, States]:
        """The output for `xs`, `[batch, time, ...]`, and the states after each last real step."""
        return self._run(xs, states, lambda one, inputs, held: one.on_chunk(inputs, held, mode))

    def _run(self, x: Tensor, states: Sequence[Tensor], advance: _Advance) -> tuple[Tensor, States]:
        visits, before, after = iter(self._visits), iter(states), []

        def apply(_: Any, inputs: LayerInputs) -> Any:
            outputs, next_states = next(visits).run(inputs, before, advance)
            after.extend(next_states)
            return outputs

        return _walk(self._model, x, apply), after


def _walk(model: keras.Model, x: Tensor, apply: Callable[[Any, LayerInputs], Any]) -> Tensor:
    """Runs a model, nested ones included, with `apply` in place of each layer."""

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
        kwargs.pop("mask", None)
        return apply(layer, LayerInputs(args, kwargs))

    return tree.flatten(visit(model, x))[0]


def _on_step(streamer: Streamer, inputs: LayerInputs, states: States) -> tuple[Any, States]:
    return streamer.on_step(inputs, states)


@dataclass(frozen=True)
class _Visit:
    """One use of a layer. A layer that the model uses twice has states for each use."""

    streamer: Streamer
    starts: list[np.ndarray]

    def run(
        self, inputs: LayerInputs, flat: Iterator[Tensor], advance: _Advance
    ) -> tuple[Any, States]:
        """Takes its own states from `flat`, and gives the outputs and those states' next values."""
        with tf.name_scope(re.sub(r"[^A-Za-z0-9_.-]", "_", self.streamer.layer.name).lstrip("_-")):
            states = [_unpacked(next(flat), start) for start in self.starts]
            outputs, states = advance(self.streamer, inputs, states)
            states = [_packed(*pair) for pair in zip(states, self.starts, strict=True)]
            # A fresh tensor sheds the mask that Keras attaches to a layer's output.
            return tree.map_structure(tf.identity, outputs), states


def _unpacked(flat: Tensor, start: np.ndarray) -> Tensor:
    state = tf.reshape(flat, [flat.shape[0] or -1, *start.shape[1:]])
    return state + start if start.any() else state


def _packed(state: Tensor, start: np.ndarray) -> Tensor:
    state = tf.cast(state, tf.float32)
    shape = [state.shape[0], -1] if state.shape[0] else [-1, start.size]
    return tf.reshape(state - start if start.any() else state, shape)


class _Survey:
    """Runs one step eagerly, to find the states and to refuse what cannot stream."""

    def __init__(self, x: Tensor) -> None:
        self.visits: list[_Visit] = []
        # By identity. A timed tensor has a time axis; a summary stands for the sequence so far.
        self._timed: dict[int, Tensor] = {id(x): x}
        self._summaries: dict[int, Tensor] = {}

    def is_timed(self, value: Any) -> bool:
        return id(value) in self._timed

    def apply(self, layer: Any, inputs: LayerInputs) -> Any:
        streamer = streamer_of(layer)
        _check_timing(streamer)
        streamer.check(inputs, self.is_timed)
        timed = self._timed_outputs(streamer, inputs)
        starts = [np.asarray(start, np.float32) for start in streamer.start_states(inputs)]
        self.visits.append(visit := _Visit(streamer, starts))
        outputs, _ = visit.run(inputs, (tf.zeros([1, start.size]) for start in starts), _on_step)
        for index, output in enumerate(tree.flatten(outputs)):
            (self._timed if index in timed else self._summaries)[id(output)] = output
        return outputs

    def _timed_outputs(self, streamer: Streamer, inputs: LayerInputs) -> set[int]:
        if not any(map(self.is_timed, inputs.leaves)):
            return set()
        if any(id(leaf) in self._summaries for leaf in inputs.leaves):
            why = "hands the sequence's end to every step, so cannot stream"
            raise NotStreamable(streamer.layer, why)
        return streamer.timed_outputs(inputs, self.is_timed)


def _check_timing(streamer: Streamer) -> None:
    """The walk runs every layer at every step, so each must answer that very step."""
    if streamer.stride != 1 or streamer.delay:
        raise NotStreamable(
            streamer.layer,
            f"has a stride of {streamer.stride} and a delay of {streamer.delay}, "
            "and only a stride of 1 with no delay can stream",
        )
