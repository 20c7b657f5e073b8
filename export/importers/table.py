"""The importer of each kind of model file."""

import importlib
import inspect
from pathlib import Path
from typing import TYPE_CHECKING, Any

from export.plumbing.errors import UserError

if TYPE_CHECKING:
    import keras

# A suffix, and the `module:function` that makes a Keras model of `(path, **options)`.
IMPORTERS = {
    ".keras": "export.importers.keras_file:load_keras",
    ".onnx": "export.importers.onnx:load_onnx",
}


def load_model(path: str | Path, **options: Any) -> "keras.Model":
    """An ordinary Keras model from a file. Nothing in the file is run or unpickled.

    Args:
        path: a file with one of the suffixes in `IMPORTERS`.
        options: those of that importer.
    """
    path = Path(path)
    if not path.is_file():
        raise UserError(f"There is no file {path}.")
    if path.suffix.lower() not in IMPORTERS:
        raise UserError(
            f"{path} is none of {', '.join(IMPORTERS)}. Save a Keras model with "
            'model.save("name.keras"), and a PyTorch model with torch.onnx.export.'
        )
    module, _, function = IMPORTERS[path.suffix.lower()].partition(":")
    importer = getattr(importlib.import_module(module), function)
    try:
        inspect.signature(importer).bind(path, **options)
    except TypeError as error:
        raise UserError(f"The importer of {path} {error}. Leave that option out.") from None
    return importer(path, **options)
