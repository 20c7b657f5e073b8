"""Giving the layers of an imported Keras 2 model the file's weights."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import keras
import numpy as np
from scipy.optimize import linear_sum_assignment

from export.importers.h5.graph import Imported
from export.importers.h5.layers import LayerError
from export.importers.h5.reading import H5Model, Weights

# Theano convolves where every other back end correlates.
_FLIPPED = ("Conv1D", "Conv2D", "Conv3D", "Conv2DTranspose", "ConvLSTM2D")


@dataclass(frozen=True)
class _Slot:
    """A variable, the class of its layer in the file, and the names of the layers around it."""

    variable: keras.Variable
    kind: str
    owners: tuple[str, ...]

    @property
    def stored_shape(self) -> tuple[int, ...]:
        if self.kind.startswith("CuDNN") and self.variable.name == "bias":
            return (2 * self.variable.shape[-1],)
        return tuple(self.variable.shape)


def assign_weights(model: Imported, stored: H5Model) -> None:
    given: dict[int, np.ndarray] = {}
    for index, part in enumerate(model.parts):
        slots = list({id(slot.variable): slot for slot in _slots(part)}.values())
        weights = stored.weights.get(part.name, [])
        if not part.name:  # A nested Sequential had no name in its config before Keras 2.2.3.
            weights = list(stored.weights.values())[index - len(model.parts)]
        if _holds_model(part):
            weights = _matched(slots, weights, stored)
        shapes = [value.shape for _, value in weights]
        if shapes != [slot.stored_shape for slot in slots]:
            wanted = [slot.stored_shape for slot in slots]
            why = f"has weights of the shapes {str(wanted)[:99]}, and the file {str(shapes)[:99]}"
            raise LayerError(part.name, part.kind, why)
        for slot, (_, value) in zip(slots, weights, strict=True):
            if not np.array_equal(given.setdefault(id(slot.variable), value), value, True):
                raise LayerError(part.name, part.kind, "shares a layer whose weights differ")
            slot.variable.assign(_converted(value, slot, stored))
    for layer in model.layer._flatten_layers():
        if isinstance(layer, keras.layers.Normalization) and layer.weights:
            layer.finalize_state()


def _holds_model(made: Imported) -> bool:
    return isinstance(made.layer, keras.Model) or any(map(_holds_model, made.parts))


def _slots(made: Imported) -> Iterator[_Slot]:
    """Layer by layer, in the order of the config."""
    if made.parts and (made.kind == "TimeDistributed" or isinstance(made.layer, keras.Model)):
        for part in made.parts:
            yield from (replace(s, owners=(*s.owners, made.name)) for s in _slots(part))
        return
    # Bidirectional copies its layer, so only its own variables are those in use.
    kind = made.parts[0].kind if made.kind == "Bidirectional" else made.kind
    yield from (_Slot(variable, kind, (made.name,)) for variable in made.layer.weights)


def _matched(slots: Sequence[_Slot], weights: Weights, stored: H5Model) -> Weights:
    """A nested model's weights in the order of `slots`.

    Their order in the file depends on the version and on what was frozen, which the config does
    not always tell. Their names settle it, as far as they go: a scope may have been given a
    number, or be missing. The usual order decides the rest.
    """
    if len(slots) != len(weights) or not slots:
        return weights
    by_layer = stored.multi_backend and stored.version >= (2, 3)
    frozen = [not (by_layer or slot.variable.trainable) for slot in slots]
    places = np.argsort(np.argsort(frozen, kind="stable"))
    costs = ((places[:, None] - np.arange(len(slots))) / len(slots)) ** 2 / len(slots)
    for column, (name, value) in enumerate(weights):
        *scopes, base = name.partition(":")[0].split("/")
        scopes += [re.sub(r"_\d+$", "", scope) for scope in scopes]
        base = re.sub(r"_\d+$", "", base)
        for row, slot in enumerate(slots):
            costs[row, column] += (
                1e6 * (value.shape != slot.stored_shape)
                + 1e3 * (base != slot.variable.name)
                + sum(owner not in scopes for owner in slot.owners)
            )
    return [weights[column] for column in linear_sum_assignment(costs)[1]]


def _converted(value: np.ndarray, slot: _Slot, stored: H5Model) -> np.ndarray:
    name = slot.variable.name
    if stored.backend == "theano" and slot.kind in _FLIPPED and name != "bias":
        return np.flip(value, tuple(range(value.ndim - 2)))
    if not slot.kind.startswith("CuDNN"):
        return value
    # cuDNN has two biases, and keeps each gate's matrix as [units, inputs].
    if name == "bias":
        both = value.reshape(2, -1)
        return both.sum(axis=0) if slot.kind == "CuDNNLSTM" else both
    gates = np.hsplit(value, 4 if slot.kind == "CuDNNLSTM" else 3)
    return np.hstack([gate.reshape(gate.shape[::-1]).T for gate in gates])
