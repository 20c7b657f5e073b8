"""Encoder-decoders. One step serves both halves, and one call turns tokens into tokens.

Only `call` is needed to run an exported model, and it needs no TensorFlow.
"""

from export.seq2seq.call import Seq2Seq, Translated

__all__ = ["Seq2Seq", "Translated"]
