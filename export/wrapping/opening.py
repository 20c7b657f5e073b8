"""The flat graph of a model, held against the model itself wherever a `call` was opened for it."""

from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import tree

import kgate
from export.plumbing.errors import ExportError
from export.verification.reference import Reference
from export.wrapping.data import separate
from export.wrapping.inlining import flat_graph, hides_layers, own_failure
from export.wrapping.inputs import InputParts, symbolic_inputs

_TRIAL_STEPS = 128


def opened(
    model: keras.Model, inputs: InputParts | None, sequences: Sequence[np.ndarray]
) -> Iterator[keras.Model]:
    """Functional models on the same weights that answer as `model` does, the most general first.

    `inputs` says how `sequences` are joined, if the model has several.
    """
    is_graph = bool(getattr(model, "inputs", None))
    if is_graph and not hides_layers(model):
        yield flat_graph(model, symbolic_inputs(model))
        return
    for sources, lengths in _tries(model, inputs, sequences):
        trials = [_trial(sources, inputs, sequences[0], length) for length in lengths]
        try:
            graph = flat_graph(model, sources)
            if model not in graph.layers and all(_agree(graph, model, xs) for xs in trials):
                yield graph
        except ExportError:
            continue


def unopened(
    model: keras.Model, inputs: InputParts | None, sequences: Sequence[np.ndarray]
) -> keras.Model | None:
    """A functional model that calls `model` as a whole, or None if there is nothing to join."""
    sources, _ = next(_tries(model, inputs, sequences))
    length = getattr(model, "inputs", None) and Reference(model).layout.length
    if inputs or len(_outputs(model, _trial(sources, None, sequences[0], length))) > 1:
        return flat_graph(model, sources, whole=True)
    return None


def _tries(
    model: keras.Model, inputs: InputParts | None, sequences: Sequence[np.ndarray]
) -> Iterator[tuple[Any, list[int]]]:
    """Symbolic inputs, and the lengths of sequence on which their graph must answer rightly."""
    declared, short = symbolic_inputs(model), min(len(sequences[0]), _TRIAL_STEPS)
    if getattr(model, "inputs", None):
        yield declared, [(inputs.length if inputs else model.inputs[0].shape[1]) or short]
        return

    def of_length(length: int | None) -> Any:
        shapes = [(length, *sequences[0].shape[1:])]
        if inputs:
            shapes = [(*[length] * part.each_step, *part.shape) for part in inputs.parts]
        return tree.pack_sequence_as(declared, list(map(keras.Input, shapes)))

    # A subclassed model declares no length, so the data's may have to serve.
    yield of_length(None), [short, 2 * short + 1]
    if len(lengths := {len(xs) for xs in sequences}) == 1:
        yield of_length(min(lengths)), [*lengths]


def _trial(sources: Any, inputs: InputParts | None, xs: np.ndarray, length: int | None) -> Any:
    xs = np.resize(xs, (length or len(xs), *xs.shape[1:]))
    values = separate(xs, inputs.parts) if inputs else [xs[None]]
    dtypes = [source.dtype for source in tree.flatten(sources)]
    return tree.pack_sequence_as(sources, list(map(tf.cast, values, dtypes)))


def _outputs(model: keras.Model, inputs: Any) -> list[np.ndarray]:
    try:
        with kgate.scan_path("keras"):
            return [y.numpy() for y in Reference(model).outputs(inputs)]
    except Exception as error:  # From the user's own code.
        raise own_failure(error) from error


def _agree(graph: keras.Model, model: keras.Model, inputs: Any) -> bool:
    got, expected = _outputs(graph, inputs), _outputs(model, inputs)
    return [y.shape for y in got] == [y.shape for y in expected] and all(
        np.allclose(a, b, rtol=1e-5, atol=1e-6 * np.abs(b).max(initial=0), equal_nan=True)
        for a, b in zip(got, expected, strict=True)
    )
