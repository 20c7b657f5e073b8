"""How each layer streams, and the walk that carries a whole model's states. Needs TensorFlow."""

from kgate.streaming.base import ChunkMode, LayerInputs, NotStreamable, Stateful, Streamer
from kgate.streaming.model import StreamedModel
from kgate.streaming.table import STREAMERS

__all__ = [
    "STREAMERS",
    "ChunkMode",
    "LayerInputs",
    "NotStreamable",
    "Stateful",
    "StreamedModel",
    "Streamer",
]
