"""The streamer of each class of layer."""

from typing import Any

import keras
from keras import layers
from keras.src.ops.numpy import Amax, Amin, Flip, GetItem, Max, Mean, Min, Sum

from kgate.forecasting import History
from kgate.streaming import convolution, moves, pooling
from kgate.streaming.base import Streamer
from kgate.streaming.recurrent import BothWays, Recurrent, Remembering
from kgate.streaming.stateless import EachStep, Embedded, Tried, Unmasked
from kgate.strided import CausalConv1D, Hold

# These restate a layer's `call` along axis 1, so they serve no subclass that has its own.
_ALONG_TIME: dict[type, type[Streamer]] = {
    layers.Conv1D: convolution.Convolving,
    layers.DepthwiseConv1D: convolution.ByChannel,
    layers.SeparableConv1D: convolution.Separable,
    layers.MaxPooling1D: pooling.Pooling,
    layers.AveragePooling1D: pooling.Pooling,
    layers.GlobalMaxPooling1D: pooling.GlobalPooling,
    layers.GlobalAveragePooling1D: pooling.GlobalPooling,
    layers.Conv2D: convolution.Planar,
    layers.DepthwiseConv2D: convolution.Planar,
    layers.SeparableConv2D: convolution.Planar,
    layers.MaxPooling2D: pooling.Pooling,
    layers.AveragePooling2D: pooling.Pooling,
    layers.GlobalMaxPooling2D: pooling.GlobalPooling,
    layers.GlobalAveragePooling2D: pooling.GlobalPooling,
    layers.ZeroPadding1D: moves.Padding,
    layers.Cropping1D: moves.Cropping,
    layers.UpSampling1D: moves.Upsampling,
    layers.RepeatVector: moves.Repeating,
    layers.Reshape: moves.Reshaping,
    GetItem: moves.Indexing,
    Flip: moves.Flipping,
    **dict.fromkeys((Mean, Sum, Max, Amax, Min, Amin), pooling.Reducing),
}
STREAMERS: dict[type, type[Streamer]] = {
    layers.RNN: Recurrent,
    layers.Bidirectional: BothWays,
    layers.TimeDistributed: EachStep,
    layers.Embedding: Embedded,
    layers.Masking: Unmasked,
    **_ALONG_TIME,
    CausalConv1D: convolution.Convolving,
    History: Remembering,
    Hold: moves.Holding,
    keras.Operation: Tried,
}


def streamer_of(layer: Any) -> Streamer:
    """That of the layer's class, or else of its nearest base class."""
    kind: Any = next(kind for kind in type(layer).__mro__ if kind in STREAMERS)
    if STREAMERS[kind] is _ALONG_TIME.get(kind):
        own = ("call", "convolution_op")
        differs = any(getattr(type(layer), f, None) is not getattr(kind, f, None) for f in own)
        if differs or getattr(layer, "data_format", None) == "channels_first":
            return Tried(layer)
    return STREAMERS[kind](layer)
