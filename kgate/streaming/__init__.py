"""How each layer streams, and the walk that carries a whole model's states. Needs TensorFlow."""

from kgate.streaming.base import LayerInputs, Stateful, Streamer
from kgate.streaming.buffers import pushed
from kgate.streaming.chunks import ChunkMode
from kgate.streaming.circuit import FIX_THE_LENGTH, NotStreamable
from kgate.streaming.model import StreamedModel
from kgate.streaming.table import STREAMERS
from kgate.streaming.timetable import Timetable

__all__ = [
    "FIX_THE_LENGTH",
    "STREAMERS",
    "ChunkMode",
    "LayerInputs",
    "NotStreamable",
    "Stateful",
    "StreamedModel",
    "Streamer",
    "Timetable",
    "pushed",
]
