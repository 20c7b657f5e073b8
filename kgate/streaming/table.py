"""The streamer of each class of layer."""

from typing import Any

import keras
from keras import layers

from kgate.streaming.base import Streamer
from kgate.streaming.recurrent import BothWays, Recurrent
from kgate.streaming.stateless import EachStep, Embedded, Tried, Unmasked

STREAMERS: dict[type, type[Streamer]] = {
    layers.RNN: Recurrent,
    layers.Bidirectional: BothWays,
    layers.TimeDistributed: EachStep,
    layers.Embedding: Embedded,
    layers.Masking: Unmasked,
    keras.Operation: Tried,
}


def streamer_of(layer: Any) -> Streamer:
    """That of the layer's class, or else of its nearest base class."""
    return next(STREAMERS[kind] for kind in type(layer).__mro__ if kind in STREAMERS)(layer)
