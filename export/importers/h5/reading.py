"""What an .h5 file holds, read with h5py alone, so that an unfit file is refused quickly."""

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from export.plumbing.errors import UserError, first_line

# A .tflite file cannot exceed 2 GB, and Adam's two moments triple the weights.
_LARGEST_FILE = 6 * 2**30
_LARGEST_WEIGHTS = 2**31
_LARGEST_CONFIG = 2**24
_MOST_ENTRIES = 20_000
_CODE = ("Lambda", "TFSMLayer", "TorchModuleWrapper")

Weights = list[tuple[str, np.ndarray]]


@dataclass(frozen=True)
class H5Model:
    """A whole model's file.

    Attributes:
        version: that of Keras.
        multi_backend: whether that was the Keras of before TensorFlow's, or beside it.
        weights: by the name of each outermost layer, its weights' names and values.
    """

    path: Path
    version: tuple[int, ...]
    multi_backend: bool
    backend: str
    config: dict[str, Any]
    weights: dict[str, Weights]

    @classmethod
    def read(cls, path: Path) -> "H5Model":
        if (size := path.stat().st_size) > _LARGEST_FILE:
            raise UserError(f"{path} has {size:,} bytes, and at most {_LARGEST_FILE:,} are read.")
        try:
            with h5py.File(path, "r", locking=False) as file:
                _check_entries(file, path)
                return cls._of(file, path)
        except UserError:
            raise
        except Exception as error:  # h5py has no one kind of error for damage.
            raise UserError(
                f"{path} is not a whole .h5 file of a Keras model ({first_line(error)}). Copy or "
                "save it again."
            ) from error

    @classmethod
    def _of(cls, file: h5py.File, path: Path) -> "H5Model":
        if "model_config" not in file.attrs:
            only = "only weights" if {"layer_names", "layers"} & {*file.attrs, *file} else "data"
            raise UserError(
                f"{path} holds {only}, and no model. Build the model in the Keras that trained it, "
                'call load_weights, and then model.save("name.h5").'
            )
        group = file["model_weights"]
        about = {**group.attrs, **file.attrs}
        written_by = _text(about.get("keras_version", "1"))
        version = tuple(map(int, re.findall(r"\d+", written_by)[:3]))
        if not (2,) <= version < (4,):
            raise UserError(
                f"{path} was written by Keras {written_by!r}, and Keras 2 and 3 are read. Load it "
                "in one of those, and save it again."
            )
        if len(text := _text(about["model_config"])) > _LARGEST_CONFIG:
            raise UserError(f"{path} describes its layers in {len(text):,} characters: too many.")
        weights = {
            layer: [
                (name, np.asarray(group[layer][name])) for name in _names(group[layer], "weight")
            ]
            for layer in _names(group, "layer")
        }
        multi_backend = version < (2, 4) and not written_by.endswith("-tf")
        backend = _text(about.get("backend", "tensorflow"))
        config = dict(json.loads(text, object_hook=_decoded))
        return cls(path, version, multi_backend, backend, config, weights)

    @property
    def weight_count(self) -> int:
        return sum(value.size for layer in self.weights.values() for _, value in layer)

    @cached_property
    def has_masks(self) -> bool:
        return any(kind == "Masking" or c.get("mask_zero") for kind, c in _objects(self.config))

    def refuse_code(self, replaced: Collection[str]) -> None:
        """Also refuses names in `replaced` that would replace nothing."""
        layers = [(str(c.get("name")), kind) for kind, c in _objects(self.config)]
        if unknown := set(replaced) - {name for name, _ in layers if self.version < (3,)}:
            raise UserError(f"{self.path} has no layer {min(unknown)!r} of Keras 2 to replace.")
        for name, kind in layers:
            if kind in _CODE and name not in replaced:
                raise UserError(
                    f"{self.path}: layer {name!r} ({kind}) holds code, which is never run from a "
                    f"file. {self.advice(name)}"
                )

    def advice(self, layer: str) -> str:
        if self.version >= (3,):
            return "Build the model in Python and call export.convert on it."
        return (
            "In Python, give a Keras 3 layer that does its work: "
            f"export.load_model(path, replacements={{{layer!r}: layer}})."
        )


def _check_entries(file: h5py.File, path: Path) -> None:
    """Looks at each link before any is followed, and at each size before anything is read."""
    links: list[tuple[str, Any]] = []

    def note(name: str, link: Any) -> bool | None:
        links.append((name, link))
        return len(links) > _MOST_ENTRIES or None

    if file.visititems_links(note):
        raise UserError(f"{path} has over {_MOST_ENTRIES:,} entries, which is no model's.")
    size = 0
    for name, link in links:
        entry = file[name] if isinstance(link, h5py.HardLink) else None
        is_array = isinstance(entry, h5py.Dataset)
        if entry is None or (is_array and (entry.external or entry.is_virtual)):
            raise UserError(
                f"{path}: {name!r} links to something else, which is never followed. Save the "
                "model again, with all its weights in the file."
            )
        if is_array and name.startswith("model_weights/"):
            if entry.dtype.kind not in "iuf":
                raise ValueError(f"{name!r} holds no numbers")
            size += entry.nbytes
    # Weights hardly compress, so a file that swells a hundredfold holds something else.
    if size > min(_LARGEST_WEIGHTS, 2**26 + 100 * path.stat().st_size):
        raise UserError(f"{path} unpacks to {size:,} bytes of weights, which no device holds.")


def _text(value: bytes | str) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _names(group: h5py.Group, kind: str) -> list[str]:
    """Keras cuts a long list into numbered attributes."""
    key = f"{kind}_names"
    keys = [key] if key in group.attrs else [f"{key}{i}" for i in range(len(group.attrs))]
    names = [_text(name) for key in keys for name in group.attrs.get(key, ())]
    if len(set(names)) < len(names) or any(name.startswith("/") for name in names):
        raise ValueError(f"the {kind} names of {group.name!r} are not its own")
    return names


def _decoded(entry: dict[str, Any]) -> Any:
    """Undoes the ways in which the versions of Keras 2 put Python's values into JSON."""
    match entry:
        case {"class_name": "__tuple__" | "TensorShape", "items": items}:
            return items
        case {"class_name": "__tuple__", "config": list(items)}:
            return items
        case {"class_name": "__ellipsis__"}:
            return ...
        case {"class_name": "__numpy__" | "__tensor__", "config": {"value": value}}:
            return value
        case {"type": "ndarray", "value": value}:
            return value
    return entry


def _objects(config: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """The class and the config of each layer, at any depth, and of all else that has them."""
    pending = [config]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            if isinstance(value.get("config"), dict):
                yield str(value.get("class_name")), value["config"]
            pending += value.values()
        elif isinstance(value, list):
            pending += value
