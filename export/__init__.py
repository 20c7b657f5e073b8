"""A Keras model in, verified device files out.

Names load on first use, so that `export.Stream` needs neither TensorFlow nor Keras.
"""

import importlib
from typing import TYPE_CHECKING, Any

from export.plumbing.errors import ExportError, UserError, VerificationError

if TYPE_CHECKING:
    from export.conversion import convert
    from export.importers.table import load_model
    from export.metadata import Metadata
    from export.results import Export
    from export.seq2seq import Seq2Seq
    from export.stream import Stream

__all__ = [
    "Export",
    "ExportError",
    "Metadata",
    "Seq2Seq",
    "Stream",
    "UserError",
    "VerificationError",
    "convert",
    "load_model",
]

_MODULES = {
    "Export": "results",
    "Metadata": "metadata",
    "Seq2Seq": "seq2seq",
    "Stream": "stream",
    "convert": "conversion",
    "load_model": "importers.table",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'export' has no attribute {name!r}")
    return getattr(importlib.import_module(f"export.{_MODULES[name]}"), name)
