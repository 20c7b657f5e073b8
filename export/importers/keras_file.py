"""Reading a .keras file without running or unpickling anything in it."""

import zipfile
from pathlib import Path
from typing import TYPE_CHECKING

from export.plumbing.console import import_tensorflow
from export.plumbing.errors import UserError, first_line

if TYPE_CHECKING:
    import keras

# Unpacked bytes. A .tflite file cannot exceed 2 GB, and Adam's two moments triple the weights.
_LARGEST = {"config.json": 2**26, "model.weights.h5": 6 * 2**30}


def load_keras(path: Path) -> "keras.Model":
    """Loads a .keras file for inference. Classes of your own must be registered with Keras."""
    _check_archive(path)
    import_tensorflow()
    import keras

    import kgate  # noqa: F401  (registers its layers)

    try:
        model = keras.saving.load_model(path.resolve(), compile=False, safe_mode=True)
    except Exception as error:  # Keras passes on whatever its parsers and the layers raise.
        root: BaseException = error
        while root.__cause__ or root.__context__:
            root = root.__cause__ or root.__context__ or root
        raise UserError(f"{path} {_problem(str(error), root)}") from error
    _pass_on_mask(model)
    return model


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
    if "Could not locate" in message:
        name = message.partition("Could not locate ")[2].partition(". ")[0]
        return (
            f"needs the {name}, which is not in the file. Import it in Python, load the model, and "
            "call export.convert on it."
        )
    return f"is damaged, or was saved by a newer Keras ({first_line(root)})."


def _check_archive(path: Path) -> None:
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
