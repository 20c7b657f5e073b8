"""Making the model of an .h5 file."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass

import keras
from keras.src import ops

from export.importers.h5.graph import Builder
from export.importers.h5.layers import Config, LayerError
from export.importers.h5.reading import H5Model
from export.importers.h5.time_major import batch_first
from export.importers.h5.weights import assign_weights
from export.importers.keras_file import saved_by_keras3, weights_at_most
from export.plumbing.errors import UserError, first_line


def from_keras2(stored: H5Model, replacements: Mapping[str, keras.Layer]) -> keras.Model:
    def model(*, tie: bool) -> keras.Model:
        builder = Builder(stored, replacements, tie)
        with weights_at_most(stored.weight_count), warnings.catch_warnings(action="ignore"):
            built = builder.model(stored.config, outermost=True)
        assign_weights(built, stored)
        return batch_first(builder.saveable(built.layer))

    try:
        try:
            return model(tie=True)
        except LayerError:
            return model(tie=False)
    except LayerError as error:
        raise UserError(f"{stored.path}: {error}. {stored.advice(error.layer)}") from error
    except Exception as error:  # A config may hold anything anywhere.
        raise UserError(
            f"{stored.path} is damaged ({first_line(error)}). Save the model again."
        ) from error


def from_keras3(stored: H5Model) -> keras.Model:
    classes = {
        name: _OpOrLayer(kind)
        for module in (ops.core, ops.linalg, ops.math, ops.nn, ops.numpy)
        for name, kind in vars(module).items()
        if isinstance(kind, type) and issubclass(kind, keras.Operation)
    }
    return saved_by_keras3(stored.path, stored.weight_count, classes)


@dataclass(frozen=True)
class _OpOrLayer:
    """Keras 3 writes a graph's ops into an .h5 file, and then looks for layers of their names."""

    op: type[keras.Operation]

    def from_config(self, config: Config) -> keras.Operation:
        is_layer = "trainable" in config
        return (getattr(keras.layers, self.op.__name__) if is_layer else self.op).from_config(
            config
        )
