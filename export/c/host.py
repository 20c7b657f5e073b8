"""Runs generated C on this machine."""

import ctypes
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np

from export.c.text import render
from export.c.tools import run_tool
from export.errors import ExportError, UserError
from export.integer import to_int16


def host_compiler() -> str | None:
    """The C compiler that `$CC` names, or else a usual one, or None if there is none."""
    names = [os.environ.get("CC"), "cc", "gcc", "clang"]
    return next(filter(None, map(shutil.which, filter(None, names))), None)


class HostStream:
    """Compiles `folder/{name}.c` once, and streams through it as `export.Stream` does."""

    def __init__(self, folder: Path | str, name: str = "model") -> None:
        self._library = _compile(Path(folder).resolve(), name)
        self.inputs, self.outputs, self._hop, size = (
            ctypes.c_size_t.in_dll(self._library, f"kgate_{field}").value
            for field in ("inputs", "outputs", "hop", "bytes")
        )
        self._state = np.zeros(size, np.uint8)
        self.reset()

    @property
    def state(self) -> np.ndarray:
        """A copy of all that the stream remembers. Assign it back to go on from there."""
        return self._state.copy()

    @state.setter
    def state(self, saved: np.ndarray) -> None:
        self._state[:] = saved

    def reset(self) -> None:
        """Starts a new sequence."""
        self._library.kgate_reset(self._state.ctypes)

    def step(self, x: np.ndarray) -> np.ndarray:
        """Raw features `[inputs]`, or a token id, to `[outputs]`."""
        return self.run(np.reshape(x, (1, -1)))[0]

    def run(self, xs: np.ndarray) -> np.ndarray:
        """Goes on from the present state: `[time, inputs]` or ids `[time]` to `[time, outputs]`."""
        return self._steps("kgate_run", xs, np.float32)

    def run_q(self, xs: np.ndarray) -> np.ndarray:
        """`run` through `model_step_q`, with int16 in and out."""
        return self._steps("kgate_run_q", xs, np.int16)

    def run_pcm(self, pcm: np.ndarray) -> np.ndarray:
        """A block of samples, int16 or float in [-1, 1], to the steps that it completes."""
        if not self._hop:
            raise UserError("This model has no audio front end. Give it features, with run().")
        pcm = np.asarray(pcm)
        if pcm.ndim != 1 or not (pcm.dtype == np.int16 or pcm.dtype.kind == "f"):
            raise UserError(f"Give mono int16 or float samples, got {pcm.dtype} {pcm.shape}.")
        samples = np.ascontiguousarray(pcm if pcm.dtype == np.int16 else to_int16(pcm * 32768))
        ys = np.empty((len(samples) // self._hop + 1, self.outputs), np.float32)
        return ys[: self._call("kgate_run_pcm", samples, ys)]

    def _steps(self, function: str, xs: np.ndarray, dtype: type) -> np.ndarray:
        xs = np.ascontiguousarray(xs, dtype)
        if xs.size != len(xs) * self.inputs:
            raise UserError(f"The model takes {self.inputs} values a step, got shape {xs.shape}.")
        ys: np.ndarray = np.empty((len(xs), self.outputs), dtype)
        self._call(function, xs, ys)
        return ys

    def _call(self, function: str, xs: np.ndarray, ys: np.ndarray) -> int:
        count = ctypes.c_size_t(len(xs))
        return self._library[function](self._state.ctypes, xs.ctypes, count, ys.ctypes)


def _compile(folder: Path, name: str) -> ctypes.CDLL:
    compiler = host_compiler()
    if compiler is None:
        raise ExportError("Running generated C needs a C compiler. Install gcc or clang.")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        scratch = Path(temporary)
        (scratch / "host.c").write_text(render("host.c.j2", name=name, NAME=name.upper()))
        options = ["-O2", "-shared", "-fPIC", "-iquote", str(folder), "-o", "host.so"]
        run_tool(compiler, *options, "host.c", folder / f"{name}.c", cwd=scratch)
        return ctypes.CDLL(str(scratch / "host.so"))
