"""The .h5 files of Keras 2 and Keras 3."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from export.importers.h5.trial import read_with_care
from export.plumbing.console import import_tensorflow

if TYPE_CHECKING:
    import keras


def load_h5(path: Path, replacements: "Mapping[str, keras.Layer] | None" = None) -> "keras.Model":
    """The model of a file that `model.save` wrote, with the meanings of the Keras that wrote it.

    Args:
        replacements: for Keras 2, layers to put in place of the file's, by name: for a Lambda or
            a class of the user's own. Each gets the weights of the one that it replaces.
    """
    stored = read_with_care(path)
    stored.refuse_code(replacements or {})
    import_tensorflow()
    from export.importers.h5.loading import from_keras2, from_keras3

    return (
        from_keras3(stored) if stored.version >= (3,) else from_keras2(stored, replacements or {})
    )
