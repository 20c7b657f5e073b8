"""Copies of a trained model: as it is, or with another choice of classes in its last layer."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np

from export.wrapping.inlining import flat_graph, functional

NEW = -1  # The source of an output that the model did not have.
_SQUASHES = {"softmax", "log_softmax", "logsoftmax", "sigmoid", "linear", "identity", "dropout"}
_LEAST_PROBABILITY = 1e-4


class Logits(NamedTuple):
    """`hidden @ kernel + bias`, where `hidden` is a symbolic tensor that follows from `x`."""

    x: Any
    hidden: Any
    kernel: np.ndarray
    bias: np.ndarray


def flat_copy(model: keras.Model) -> keras.Model:
    return cloned(_flat(model))


def logits_of(model: keras.Model, example: np.ndarray) -> Logits:
    """The model without its final softmax or sigmoid. A single output becomes the second of two."""
    flat = _flat(model)
    y = flat.outputs[0]
    while _kind(layer := _inner(y._keras_history.operation)) in _SQUASHES:
        if isinstance(layer, keras.layers.Dense):
            kernel, *bias = layer.get_weights()
            bias = bias or [np.zeros(layer.units, np.float32)]
            return _two_at_least(Logits(flat.inputs[0], _before(y), kernel, bias[0]))
        y = _before(y)
    size = y.shape[-1]
    if y is flat.outputs[0] and _are_probabilities(np.asarray(model(example[None]))):
        logs = keras.ops.log(y + _LEAST_PROBABILITY)
        y = logs if size > 1 else logs - keras.ops.log((1 + _LEAST_PROBABILITY) - y)
    identity = np.eye(size, dtype=np.float32)
    return _two_at_least(Logits(flat.inputs[0], y, identity, np.zeros(size, np.float32)))


def with_outputs(logits: Logits, sources: Sequence[int], softmax: bool = True) -> keras.Model:
    """Output `i` has the weights of output `sources[i]`. A NEW one starts as the mean of all."""
    dense = keras.layers.Dense(len(sources))
    y = dense(logits.hidden)
    weights = (np.append(w, w.mean(-1, keepdims=True), -1) for w in (logits.kernel, logits.bias))
    dense.set_weights([weight[..., list(sources)] for weight in weights])
    return cloned(functional(logits.x, keras.layers.Activation("softmax")(y) if softmax else y))


def _flat(model: keras.Model) -> keras.Model:
    (x,) = model.inputs
    return flat_graph(model, keras.Input(x.shape[1:], dtype=x.dtype, name="x"))


def cloned(model: keras.Model) -> keras.Model:
    """Batch normalisation is frozen, since little data and padding would spoil its statistics."""
    pairs, names = [], {model.inputs[0]._keras_history.operation.name}

    def clone(layer: Any) -> Any:
        name = layer.name
        while name in names:
            name += "_again"
        names.add(name)
        copy = type(layer).from_config(layer.get_config() | {"name": name})
        pairs.append((layer, copy))
        return copy

    result = keras.models.clone_model(model, clone_function=clone)
    for layer, copy in pairs:
        if isinstance(layer, keras.Layer):
            copy.set_weights(layer.get_weights())
    for layer in result._flatten_layers():
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.trainable = False
        elif isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()
    return result


def _inner(layer: Any) -> Any:
    return layer.layer if isinstance(layer, keras.layers.TimeDistributed) else layer


def _kind(layer: Any) -> str:
    """The name of the function that a layer or an op ends with; empty if not over the classes."""
    if isinstance(layer, keras.layers.Dense | keras.layers.Activation):
        return getattr(layer.activation, "__name__", "")
    return type(layer).__name__.lower() if getattr(layer, "axis", -1) == -1 else ""


def _before(y: Any) -> Any:
    operation, node, _ = y._keras_history
    return operation._inbound_nodes[node].input_tensors[0]


def _are_probabilities(y: np.ndarray) -> bool:
    sums_to_one = y.shape[-1] == 1 or np.allclose(y.sum(axis=-1), 1, atol=1e-4)
    return bool(sums_to_one and 0 <= y.min() <= y.max() <= 1)


def _two_at_least(logits: Logits) -> Logits:
    if len(logits.bias) > 1:
        return logits
    halves = np.array([-0.5, 0.5], np.float32)
    return logits._replace(kernel=logits.kernel * halves, bias=logits.bias * halves)
