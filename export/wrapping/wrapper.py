"""The one model that the rest of an export sees."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from export.metadata import Metadata, Part
from export.plumbing.errors import ExportError
from export.schedule import MORE
from export.step import ModelStep, one_step
from export.verification.reference import Reference
from export.wrapping.data import STATES_ADVICE, joined_sequences, only_input
from export.wrapping.inlining import functional, hides_layers
from export.wrapping.inputs import InputParts, leaf_names, symbolic_inputs
from export.wrapping.opening import opened, unopened
from export.wrapping.outputs import joined_outputs
from kgate.streaming import NotStreamable


@dataclass(frozen=True)
class Wrapped:
    """A model of one input and one output on the user's own layers, and the data for it.

    Attributes:
        input_parts, output_parts: empty where the user's model has only one.
    """

    model: keras.Model
    calibration: Iterable[Any]
    check: Iterable[Any] | None
    input_parts: tuple[Part, ...] = ()
    output_parts: tuple[Part, ...] = ()
    notes: tuple[str, ...] = ()

    def described(self, metadata: Metadata) -> Metadata:
        return replace(metadata, input_parts=self.input_parts, output_parts=self.output_parts)


def wrap(
    model: keras.Model, calibration: Any, check: Any = None, *, must_stream: bool = False
) -> Wrapped:
    """Joins several inputs or outputs, and opens what is subclassed. Any other model is kept.

    With `must_stream`, a subclassed model that streams only in windows gets the data's length.
    """
    reference, inputs = Reference(model), None
    if len(tree.flatten(symbolic_inputs(model))) > 1:
        inputs = InputParts.of(model)
        sequences = joined_sequences(calibration, inputs, "calibration")
        check = None if check is None else joined_sequences(check, inputs, "check")
        wrapped = Wrapped(model, sequences, check, inputs.parts, (), _of_states(inputs, sequences))
    else:
        calibration = only_input(calibration, model, "calibration")
        check = None if check is None else only_input(check, model, "check")
        if len(getattr(model, "outputs", None) or ()) == 1 and not hides_layers(model):
            return Wrapped(model, calibration, check)
        sequences = reference.real_steps(calibration, "calibration")
        wrapped = Wrapped(model, sequences, check)

    choices = (_joined(wrapped, g, inputs, sequences) for g in opened(model, inputs, sequences))
    if (first := next(choices, None)) is None:
        graph = unopened(model, inputs, sequences)
        return _joined(wrapped, graph, inputs, sequences) if graph else wrapped
    if getattr(model, "inputs", None):
        return first
    # A window that is partly masked has no fixed number of steps, so it would not help.
    if must_stream and reference.layout.padding is None and not _step(first.model, sequences[0]):
        first = next((one for one in choices if _step(one.model, sequences[0])), first)
    window = Reference(first.model).window
    note = f"The model is exported for windows of {window} steps, the length of its calibration."
    return replace(first, notes=(*first.notes, note)) if window else first


def _joined(
    wrapped: Wrapped, graph: keras.Model, inputs: InputParts | None, sequences: Sequence[np.ndarray]
) -> Wrapped:
    timed = [part.each_step for part in inputs.parts].index(True) if inputs else 0
    on_x = _on_x(graph, inputs, graph.inputs[timed].shape[1])
    if len(on_x.outputs) == 1:
        return replace(wrapped, model=functional(on_x.inputs[0], on_x.outputs[0]))
    given = getattr(wrapped.model, "output_names", None) or graph.output_names
    names = leaf_names(graph.output, given)
    (x,), example = on_x.inputs, sequences[0]

    def answers_early() -> bool:
        return all(_answers_early(graph, inputs, example, n) for n in (None, x.shape[1]))

    def comes_whole(y: keras.KerasTensor) -> bool:
        step = _step(functional(x, y), example)
        return step is not None and not step.each_step

    y, parts = joined_outputs(on_x, names, sequences, answers_early, comes_whole)
    return replace(wrapped, model=functional(on_x.inputs[0], y), output_parts=parts)


def _on_x(graph: keras.Model, inputs: InputParts | None, length: int | None) -> keras.Model:
    """`graph` with one input, of that length."""
    if inputs:
        x = keras.Input((length, inputs.size))
    else:
        x = keras.Input((length, *graph.inputs[0].shape[2:]), dtype=graph.inputs[0].dtype)
    with warnings.catch_warnings(action="ignore"):  # Keras gave them when the model was built.
        outputs = inputs.run(graph, x) if inputs else graph._run_through_graph([x], lambda op: op)
        return functional(x, tree.flatten(outputs))


def _answers_early(
    graph: keras.Model, inputs: InputParts | None, example: np.ndarray, length: int | None
) -> bool:
    """Whether a model of that length would answer its samples as they come."""
    try:
        free = _on_x(graph, inputs, length)
        ys = [ops.reshape(y[:, -1] if y.ndim > 2 else y, (1, -1)) for y in free.outputs]
        step = _step(functional(free.inputs[0], ops.concatenate(ys, axis=-1)), example)
    except (ValueError, TypeError):
        return False
    if step is None or step.schedule is None:
        return step is not None
    return not step.schedule.table[:, MORE].any() and step.schedule.stride != length


def _step(model: keras.Model, example: np.ndarray) -> ModelStep | None:
    try:
        return one_step(model, example, Reference(model).window)
    except NotStreamable:
        return None


def _of_states(inputs: InputParts, sequences: Sequence[np.ndarray]) -> tuple[str, ...]:
    """A note for a model that is given its states, and may be meant to get them back each step."""
    firsts = np.array([xs[0] for xs in sequences])
    names = ", ".join(repr(part.name) for part in inputs.states)
    if any(not np.ptp(firsts[:, part.columns], axis=0).any() for part in inputs.states):
        raise ExportError(
            f"The model takes its states as the inputs {names}, and calibration shows only one "
            f"value of them. {STATES_ADVICE}; or calibrate on the states that sequences start from."
        )
    note = (
        f"The states {names} are read from x at the first step of a sequence only. From there the "
        "stream carries them by itself."
    )
    return (note,) if names else ()
