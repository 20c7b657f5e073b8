"""The vectors and matrices of a MATLAB file as the columns of one table."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io

from pipelines.data import store
from pipelines.data.options import DataError
from pipelines.data.plumbing import limits
from pipelines.data.plumbing.damage import refusing_damage
from pipelines.data.plumbing.names import find_name, listing
from pipelines.data.recordings import ReadRequest
from pipelines.data.tables.blocks import Block, array_block
from pipelines.data.tables.formats.matlab_check import check_structure

_LONGEST_SETTING = 9  # Shorter arrays, up to a 3 by 3 matrix, describe a recording.


def blocks(path: Path, wanted: Sequence[str], request: ReadRequest) -> Iterator[Block]:
    """Time runs along the longer side of a matrix, whose columns are `name_1`, `name_2`, ..."""
    with refusing_damage(path, "MATLAB file"), ExitStack() as stack:
        if h5py.is_hdf5(path):
            arrays = dict(_hdf5_arrays(stack.enter_context(h5py.File(path)), path))
        else:
            arrays = dict(_classic_arrays(path))
        signals = _signals(arrays, path, wanted, request)
        length = max(next(iter(signals.values())).shape)
        width = sum(math.prod(array.shape) // length for array in signals.values())
        limits.ROWS.check(length, path)
        limits.FEATURES.check(width, path)
        for rows in store.spans(length, width):
            columns: dict[str, np.ndarray] = {}
            for name, array in signals.items():
                part = array[rows].T if array.shape[0] == length else array[:, rows]
                columns |= dict(zip(_names(name, array), np.atleast_2d(part), strict=True))
            yield array_block(str(path), columns, rows.start)


def _names(name: str, array: Any) -> list[str]:
    count = math.prod(array.shape) // max(array.shape)
    return [name] if count == 1 else [f"{name}_{n}" for n in range(1, count + 1)]


def _signals(
    arrays: dict[str, Any], path: Path, wanted: Sequence[str], request: ReadRequest
) -> dict[str, Any]:
    """The arrays that run over the same rows."""
    long = {
        name: array
        for name, array in arrays.items()
        if array.size > _LONGEST_SETTING and not find_name(name, request.options.ignore_columns)
    }
    shapes = listing(f"{name} {list(array.shape)}" for name, array in (long or arrays).items())
    if not long or any(array.ndim > 2 for array in long.values()):
        raise DataError(
            f"{path} holds {shapes or 'no plain arrays'}, but signals must be vectors or matrices. "
            "Save a table with writetable, and a stack of sequences as .npz."
        )
    named = [a for n, a in long.items() if any(find_name(w, _names(n, a)) for w in wanted)]
    chosen = named if request.encoding or request.options.feature_columns else []
    if len(lengths := {max(array.shape) for array in chosen or long.values()}) > 1:
        raise DataError(
            f"{path} holds arrays of different lengths: {shapes}. Name those of one length with "
            "--feature_columns, or the others with --ignore_columns."
        )
    signals = {name: array for name, array in long.items() if max(array.shape) in lengths}
    others = [name for name in arrays if name not in signals]
    request.notes[f"other variables not read ({listing(others, 3)})"] += len(others)
    return signals


def _classic_arrays(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        if scipy.io.matlab.matfile_version(file)[0] == 1:
            check_structure(path)
        variables = scipy.io.loadmat(file, simplify_cells=True)
    for name, value in variables.items():
        yield from () if name.startswith("__") else _flattened(name, value)


def _flattened(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    """The fields of a struct go by their own names, after the struct's."""
    if isinstance(value, dict):
        for field, inner in value.items():
            yield from _flattened(f"{name}.{field}", inner)
    elif isinstance(value, np.ndarray) and value.dtype.kind in "biufU":
        yield name, value
    elif isinstance(value, np.ndarray) and all(isinstance(cell, str) for cell in value.flat):
        yield name, value.astype(str)
    else:
        yield name, np.empty(0)


def _hdf5_arrays(group: h5py.Group, path: Path) -> Iterator[tuple[str, Any]]:
    """Version 7.3, whose arrays stay on disk until they are sliced."""
    found: dict[str, Any] = {}
    group.visititems(found.__setitem__)
    for name, item in found.items():
        if isinstance(item, h5py.Dataset) and not name.startswith("#"):
            plain = item.dtype.kind in "biuf" and item.attrs.get("MATLAB_class") != b"char"
            inside = not (item.external or item.is_virtual)
            limits.check_unpacked(item.nbytes, path.stat().st_size, path)
            yield name.replace("/", "."), item if plain and inside else np.empty(0)
