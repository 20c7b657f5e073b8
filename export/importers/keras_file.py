"""Reading a .keras file without running or unpickling anything in it."""

import math
import re
import threading
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unittest import mock

import h5py

from export.importers.h5 import load_h5
from export.plumbing.console import import_tensorflow
from export.plumbing.errors import UserError, first_line

if TYPE_CHECKING:
    import keras

# Unpacked bytes. A .tflite file cannot exceed 2 GB, and Adam's two moments triple the weights.
_LARGEST = {"config.json": 2**26, "model.weights.h5": 6 * 2**30}
_SPARE_WEIGHTS = 2**20
_LOADING = threading.RLock()


def load_keras(path: Path) -> "keras.Model":
    """Loads a .keras file for inference. Classes of your own must be registered with Keras."""
    if h5py.is_hdf5(path):  # As Keras 2 wrote under any suffix.
        return load_h5(path)
    return saved_by_keras3(path, _checked_size(path))


def saved_by_keras3(
    path: Path, weights: int, classes: dict[str, Any] | None = None
) -> "keras.Model":
    """Keras's own loader, in safe mode.

    Args:
        weights: the most that the file can hold.
        classes: further ones that it may name.
    """
    import_tensorflow()
    import keras

    import kgate  # noqa: F401  (registers its layers)

    try:
        with weights_at_most(weights):
            model = keras.saving.load_model(path.resolve(), classes, compile=False, safe_mode=True)
    except Exception as error:  # Keras passes on whatever its parsers and the layers raise.
        root: BaseException = error
        while root.__cause__ or root.__context__:
            root = root.__cause__ or root.__context__ or root
        raise UserError(f"{path} {_problem(str(error), root)}") from error
    _pass_on_mask(model)
    return model


@contextmanager
def weights_at_most(count: int) -> Iterator[None]:
    """Stops this thread's layers before they take memory for far more weights than a file holds."""
    import keras

    add_weight, thread, left = keras.Layer.add_weight, threading.get_ident(), count + _SPARE_WEIGHTS

    def counted(layer: keras.Layer, *args: Any, **kwargs: Any) -> keras.Variable:
        nonlocal left
        shape = kwargs.get("shape", args[0] if args else None)
        if threading.get_ident() == thread and isinstance(shape, tuple | list):
            left -= abs(math.prod(shape))
            if left < 0:
                raise ValueError(f"a weight of shape {list(shape)} is more than the file holds")
        return add_weight(layer, *args, **kwargs)

    with _LOADING, mock.patch.object(keras.Layer, "add_weight", counted):
        yield


def _pass_on_mask(model: "keras.Model") -> None:
    """Lets the mask of `model(ids, mask=mask)` through Keras's Embedding, which would drop it."""
    import keras

    for ids in getattr(model, "inputs", None) or ():
        for layer in model.layers:
            is_table = type(layer) is keras.layers.Embedding and not layer.mask_zero
            if is_table and getattr(layer, "input", None) is ids:
                layer.supports_masking = True
                layer.compute_mask = lambda inputs, mask=None: mask


def _problem(message: str, root: BaseException) -> str:
    if "safe_mode" in message:
        return (
            "holds code, such as a Lambda layer's, which is never run from a file. Build the model "
            "in Python and call export.convert on it."
        )
    if missing := re.search(r"(?:Could not locate|Unknown) (.*?)\. ", message):
        name = missing[1]
        return (
            f"needs the {name}, which is not in the file. Import it in Python, load the model, and "
            "call export.convert on it."
        )
    return f"is damaged, or was saved by a newer Keras ({first_line(root)})."


def _checked_size(path: Path) -> int:
    """The bytes of weights in a sound archive."""
    advice = 'Save the model with model.save("name.keras").'
    try:
        with zipfile.ZipFile(path) as archive:
            sizes = {entry.filename: entry.file_size for entry in archive.infolist()}
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        raise UserError(f"{path} is not a .keras file, or is cut short. {advice}") from None
    if path.suffix != ".keras" or not _LARGEST.keys() <= sizes.keys():
        raise UserError(f"{path} is not a .keras file. {advice}")
    for name, size in sizes.items():
        # Weights hardly compress, so a file that swells a hundredfold holds something else.
        if size > min(_LARGEST.get(name, 2**26), 2**26 + 100 * path.stat().st_size):
            raise UserError(f"{path} unpacks to {size:,} bytes of {name!r}, which is no model's.")
    if _is_from_keras2(path):
        raise UserError(
            f"{path} was written by Keras 2, some of whose options mean otherwise in Keras 3. "
            'Save it there with model.save("name.h5").'
        )
    return sizes["model.weights.h5"]


def _is_from_keras2(path: Path) -> bool:
    """And holds a recurrent layer, which Keras 3 refuses, or a hard sigmoid, which it misreads."""
    try:
        with zipfile.ZipFile(path) as archive:
            if not re.search(rb'"keras_version": ?"2\.', archive.read("metadata.json")):
                return False
            return bool(re.search(rb'"(time_major|hard_sigmoid)"', archive.read("config.json")))
    except (KeyError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError):
        return False  # Keras's loader says what is wrong with it.
