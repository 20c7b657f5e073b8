"""Compiling generated source, once for each machine."""

import hashlib
import importlib.util
import os
import sys
import tempfile
import threading
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba import types

from kgate.scan import arithmetic, vectors
from kgate.scan.source import FUNCTIONS

_SIGNATURE = types.void(types.int64, types.CPointer(types.int64), *[types.int64] * 6)
_lock = threading.Lock()


def compile_source(text: str) -> tuple[Any, ...]:
    """The compiled functions of a generated module, from the disk where they have been before."""
    with _lock:
        return _compile(text)


@cache
def _compile(text: str) -> tuple[Any, ...]:
    # Numba notices a change to the generated file only, not to what that inlines.
    inlined = [Path(str(module.__file__)).read_bytes() for module in (vectors, arithmetic)]
    identity = repr((text, inlined, vectors.MACHINE, numba.__version__))
    name = f"kgate_step_{hashlib.sha256(identity.encode()).hexdigest()[:24]}"
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    try:
        return _load(Path(os.environ.get("KGATE_CACHE_DIR") or f"{home}/kgate"), name, text)
    except Exception:  # A read-only home or a damaged cache costs only a compilation.
        with tempfile.TemporaryDirectory() as folder:
            return _load(Path(folder), name, text)


def _load(folder: Path, name: str, text: str) -> tuple[Any, ...]:
    path = folder / f"{name}.py"
    if not path.exists() or path.read_text() != text:
        # Other runs see the file whole or not at all. Numba writes its own files the same way.
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as draft:
            draft.write(text)
        Path(draft.name).replace(path)
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return tuple(numba.cfunc(_SIGNATURE, cache=True)(getattr(module, f)) for f in FUNCTIONS)
