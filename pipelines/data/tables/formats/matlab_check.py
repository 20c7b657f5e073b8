"""Checks a MATLAB 5 file's structure. SciPy trusts it, and can end the process on a damaged one."""

import math
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pipelines.data.plumbing import limits

_MATRIX, _COMPRESSED = 14, 15
_PLAIN_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
_CELL, _STRUCT, _OBJECT, _SPARSE, _FUNCTION, _OPAQUE = 1, 2, 3, 5, 16, 17
_COMPLEX = 1 << 11


def check_structure(path: Path) -> None:
    """Raises ValueError, or another error of unpacking, unless every variable is what it claims."""
    content = memoryview(np.memmap(path, mode="r").data)
    order = "<" if content[126:128] == b"IM" else ">"
    for kind, body in _elements(content[128:], order):
        if kind == _COMPRESSED:
            claimed = struct.unpack(f"{order}II", zlib.decompressobj().decompress(body, 8))[1] + 8
            limits.check_unpacked(claimed, len(body), path)
            body = memoryview(zlib.decompressobj().decompress(body, claimed))[8:]
        _check_matrix(body, order)


def _elements(content: memoryview, order: str) -> Iterator[tuple[int, memoryview]]:
    while len(content):
        kind, size = struct.unpack_from(f"{order}II", content)
        start, padding = 8, 0 if kind == _COMPRESSED else -size % 8
        if kind >> 16:  # Up to four bytes share the eight with their type and size.
            kind, size, start, padding = kind & 0xFFFF, kind >> 16, 4, 4 - (kind >> 16)
        if padding < 0 or start + size > len(content):
            raise ValueError("a variable is cut short")
        yield kind, content[start : start + size]
        content = content[start + size + padding :]


def _check_matrix(content: memoryview, order: str) -> None:
    """A matrix is flags, a shape and a name, then its values or the matrices that it holds."""
    if not (parts := [*_elements(content, order)]):
        return
    flags = struct.unpack(f"{order}II", parts[0][1])[0]
    form, complex_ = flags & 0xFF, bool(flags & _COMPLEX)
    size = 1 if form == _OPAQUE else math.prod(np.frombuffer(parts[1][1], f"{order}i4").tolist())
    if form in (_STRUCT, _OBJECT):
        plain = 5 + (form == _OBJECT)
        name_length = struct.unpack(f"{order}i", parts[plain - 2][1])[0]
        inner = size * (len(parts[plain - 1][1]) // max(name_length, 1))
    else:
        counts = {_CELL: (3, size), _FUNCTION: (3, 1), _OPAQUE: (4, 1), _SPARSE: (6 + complex_, 0)}
        plain, inner = counts.get(form, (4 + complex_, 0))
    if (
        len(parts) != plain + inner
        or not all(kind in _PLAIN_TYPES for kind, _ in parts[:plain])
        or not all(kind == _MATRIX for kind, _ in parts[plain:])
        or (form != _SPARSE and not 0 <= size <= len(content))
        or (form != _OPAQUE and len(parts[1][1]) < 8)
    ):
        raise ValueError("a variable does not hold what its header says")
    for _, body in parts[plain:]:
        _check_matrix(body, order)
