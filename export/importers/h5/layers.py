"""A Keras 3 layer that does what the config of a Keras 2 layer meant.

Only the classes and functions in these tables are ever made. An option that Keras 3 does not know
is refused, unless it is listed here as having no effect on the outputs.
"""

import inspect
from collections.abc import Callable
from typing import Any

import keras

import kgate
from export.importers.h5.reading import H5Model
from kgate.imported import keras2

Config = dict[str, Any]

# Keras 3 may drop the mask after its own recurrent layers, where Keras 2 passed it on.
_RECURRENT = "RNN LSTM GRU SimpleRNN LSTMCell GRUCell SimpleRNNCell Bidirectional"
_IN_ALL_VERSIONS = """
    Activation ActivityRegularization Add AlphaDropout Average AveragePooling1D AveragePooling2D
    AveragePooling3D BatchNormalization Concatenate Conv1D Conv2D Conv2DTranspose Conv3D
    Conv3DTranspose ConvLSTM2D Cropping1D Cropping2D Cropping3D Dense DepthwiseConv2D Dot Dropout
    ELU Embedding Flatten GaussianDropout GaussianNoise GlobalAveragePooling1D
    GlobalAveragePooling2D GlobalAveragePooling3D GlobalMaxPooling1D GlobalMaxPooling2D
    GlobalMaxPooling3D LeakyReLU Masking MaxPooling1D MaxPooling2D MaxPooling3D Maximum Minimum
    Multiply PReLU Permute ReLU RepeatVector Reshape SeparableConv1D SeparableConv2D Softmax
    SpatialDropout1D SpatialDropout2D SpatialDropout3D StackedRNNCells Subtract TimeDistributed
    UpSampling1D UpSampling2D UpSampling3D ZeroPadding1D ZeroPadding2D ZeroPadding3D
"""
# In a file of multi-backend Keras, one of these names is a class of the user's own.
_IN_TF_KERAS = """
    AdditiveAttention Attention Conv1DTranspose ConvLSTM1D ConvLSTM3D DepthwiseConv1D EinsumDense
    GroupNormalization Identity LayerNormalization MultiHeadAttention Normalization Rescaling
    UnitNormalization
"""
_ACTIVATIONS: dict[str, Any] = {
    **{name: name for name in ("elu", "exponential", "linear", "relu", "relu6", "selu", "sigmoid")},
    **{name: name for name in ("softmax", "softplus", "softsign", "swish", "tanh")},
    "hard_sigmoid": keras2.keras2_hard_sigmoid,
}
_TF_ACTIVATIONS = {
    **{name: name for name in ("gelu", "leaky_relu", "mish", "silu")},
    "softmax_v2": "softmax",
    "log_softmax_v2": "log_softmax",
}
_WITH_MASKS = {
    "TimeDistributed": keras2.Keras2TimeDistributed,
    "Concatenate": keras2.Keras2Concatenate,
    **dict.fromkeys(keras2.MERGES, keras2.Keras2Merge),
}
_MERGES = {"sum": "Add", "mul": "Multiply", "ave": "Average", "max": "Maximum"}
# The input's shape and the layer's place in a graph are read elsewhere. All is made float32.
_NO_EFFECT = {
    *("batch_input_shape", "input_length", "dtype", "implementation", "dynamic", "time_major"),
    *("query_shape", "key_shape", "value_shape", "robust_masking", "softmax_robust_masking"),
}
_IF_UNSET = {"sparse": False, "causal": False, "num_constants": 0, "groups": 1, "noise_shape": None}
_FOR_TRAINING = {
    "initializer": keras.initializers,
    "regularizer": keras.regularizers,
    "constraint": keras.constraints,
}


class LayerError(ValueError):
    """Says of one layer why it cannot be imported."""

    def __init__(self, layer: str, kind: str, why: str) -> None:
        super().__init__(f"layer {layer!r} ({kind}) {why}")
        self.layer = layer


def translated(entry: Config, stored: H5Model, inner: Callable[[Config], Any]) -> keras.Layer:
    """`inner` makes a layer that this one wraps. Raises ValueError or TypeError if it cannot."""
    name, config = _renamed(entry["class_name"], dict(entry["config"]))
    kind = _layer_class(name, entry.get("module"), stored)
    known = inspect.signature(kind.__init__).parameters
    options: Config = {"mode": name} if kind is keras2.Keras2Merge else {}
    for key, value in config.items():
        family = key.rpartition("_")[2]
        is_unset = key in _IF_UNSET and key not in known and value == _IF_UNSET[key]
        if key in _NO_EFFECT or is_unset or (key == "trainable" and "Dropout" in name):
            continue
        if family in _FOR_TRAINING:
            has_use = key in known or key == "activity_regularizer" or name in _RECURRENT.split()
            if has_use and (found := _for_training(family, value)) is not None:
                options[key] = found
        elif family == "activation":
            options[key] = _activation(value, stored, inner)
        elif key in ("layer", "backward_layer", "cell"):
            options[key] = value and inner(value)
        elif key == "cells":
            options[key] = list(map(inner, value))
        else:
            options[key] = tuple(value) if isinstance(value, list) else value
    if stored.backend == "theano" and options.get("padding") == "same":
        sizes = options.get("kernel_size") or options["pool_size"]
        if max(options["strides"]) > 1 or not all(size % 2 for size in sizes):
            raise ValueError("Theano pads it otherwise than Keras 3 can")
    return kind(**options | {"name": legal_name(options.get("name"))})


def legal_name(name: str | None) -> str | None:
    return name and name.replace("/", ".")


def _renamed(name: str, config: Config) -> tuple[str, Config]:
    """The class and the options as Keras 3 calls them."""
    match name:
        case "CuDNNLSTM":
            name = "LSTM"
        case "CuDNNGRU":
            name, config["reset_after"] = "GRU", True
        case "GRU" | "GRUCell":
            config.setdefault("reset_after", False)
        case "LeakyReLU":
            config["negative_slope"] = config.pop("alpha")
        case "ThresholdedReLU":
            name, config["threshold"] = "ReLU", config.pop("theta")
        case "BatchNormalization" if isinstance(config.get("axis"), list):
            (config["axis"],) = config["axis"]
        case "Merge" if config["mode"] == "concat":
            name, config = "Concatenate", {"name": config["name"], "axis": config["concat_axis"]}
        case "Merge" if config["mode"] in tuple(_MERGES):
            name, config = _MERGES[config["mode"]], {"name": config["name"]}
    if name in ("LSTM", "GRU", "SimpleRNN"):
        config.pop("input_dim", None)
    return name, config


def _layer_class(name: str, module: str | None, stored: H5Model) -> type[keras.Layer]:
    is_keras = (module or "keras").partition(".")[0] in ("keras", "tf_keras", "tensorflow")
    if is_keras and name in _RECURRENT.split():
        return getattr(kgate, name)
    if is_keras and stored.has_masks and name in _WITH_MASKS:
        return _WITH_MASKS[name]
    if is_keras and name in (_IN_ALL_VERSIONS + _IN_TF_KERAS * (not stored.multi_backend)).split():
        return getattr(keras.layers, name)
    raise ValueError("the file does not say what this class does, and Keras 3 lacks it")


def _activation(value: Any, stored: H5Model, inner: Callable[[Config], Any]) -> Any:
    if isinstance(value, dict):
        if isinstance(value["config"], dict):
            return inner(value)
        value = value["config"]
    table = _ACTIVATIONS if stored.multi_backend else _ACTIVATIONS | _TF_ACTIVATIONS
    if value is not None and value not in table:
        raise ValueError(f"the file does not say what its activation {value!r} does")
    return table.get(value)


def _for_training(family: str, value: Any) -> Any:
    """Keras's initializer, regularizer or constraint of that name. Another has no effect here."""
    module = _FOR_TRAINING[family]
    try:
        kind = getattr(module, value["class_name"])
        options = {key: option for key, option in value["config"].items() if key != "dtype"}
        return kind(**options) if issubclass(kind, getattr(module, family.title())) else None
    except (AttributeError, LookupError, TypeError, ValueError):
        return None
