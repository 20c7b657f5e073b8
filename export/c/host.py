"""Runs generated C on this machine."""

import ctypes
import os
import shlex
import shutil
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from export.c.text import render
from export.c.tools import run_tool
from export.origins import Origins
from export.plumbing.errors import ExportError, UserError
from export.quantize.integer import to_int16
from export.runner import Runner, with_origins

_PROBE = "#include <stdint.h>\nint32_t probe(void) { for (int32_t i = 42;;) return i; }\n"
_CALL_PROBE = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).probe())"
_PROBE_SECONDS = 30


def host_compiler() -> str | None:
    """The first of `$CC`, cc, gcc and clang whose output runs here, as a shell would read it.

    None if there is none. Firmware builds often leave a cross compiler in `$CC`.
    """
    commands = map(_resolve, [os.environ.get("CC", ""), "cc", "gcc", "clang"])
    return next((command for command in commands if command and _output_runs(command)), None)


class HostStream(Runner):
    """Compiles `folder/{name}.c` once, and streams through it as `export.Stream` does."""

    def __init__(self, folder: Path | str, name: str = "model") -> None:
        self._library = _compile(Path(folder).resolve(), name)
        self.inputs, self.outputs, self.audio_hop, size = (
            ctypes.c_size_t.in_dll(self._library, f"kgate_{field}").value
            for field in ("inputs", "outputs", "hop", "bytes")
        )
        self._state = np.zeros(size, np.uint8)
        if hasattr(self._library, f"{name}_input_origins"):
            sides = {f"{name}_input_origins": self.inputs, f"{name}_output_origins": self.outputs}
            tables = ((ctypes.c_int64 * n).in_dll(self._library, key) for key, n in sides.items())
            self.origins = Origins(*(tuple(map(float, table)) for table in tables))
        self.reset()

    @property
    def state(self) -> np.ndarray:
        """A copy of all that the stream remembers. Assign it back to go on from there."""
        return self._state.copy()

    @state.setter
    def state(self, saved: np.ndarray) -> None:
        self._state[:] = saved

    @property
    def answered(self) -> bool:
        """Whether the latest sample got a new answer."""
        return bool(self._state[:4].any())

    def reset(self) -> None:
        """Starts a new sequence."""
        self._library.kgate_reset(self._state.ctypes)

    @with_origins
    def run(self, xs: np.ndarray) -> np.ndarray:
        """Goes on from the present state: `[time, inputs]` or ids `[time]` to `[time, outputs]`."""
        return self._steps("kgate_run", xs, np.float32)

    def run_q(self, xs: np.ndarray) -> np.ndarray:
        """`run` through `model_step_q`, with int16 in and out."""
        return self._steps("kgate_run_q", xs, np.int16)

    def run_pcm(self, pcm: np.ndarray) -> np.ndarray:
        """A block of samples, int16 or float in [-1, 1], to the steps that it completes."""
        if not self.audio_hop:
            raise UserError("This model has no audio front end. Give it features, with run().")
        pcm = np.asarray(pcm)
        if pcm.ndim != 1 or not (pcm.dtype == np.int16 or pcm.dtype.kind == "f"):
            raise UserError(f"Give mono int16 or float samples, got {pcm.dtype} {pcm.shape}.")
        samples = np.ascontiguousarray(pcm if pcm.dtype == np.int16 else to_int16(pcm * 32768))
        ys = np.zeros((len(samples) // self.audio_hop + 1, self.outputs), np.float32)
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


class FromSamples(Runner):
    """An audio model's whole chain, which takes `[time, hop]` samples."""

    def __init__(self, stream: HostStream) -> None:
        self._stream, self.hop = stream, stream.audio_hop

    @property
    def state(self) -> np.ndarray:
        return self._stream.state

    @state.setter
    def state(self, saved: np.ndarray) -> None:
        self._stream.state = saved

    def reset(self) -> None:
        self._stream.reset()

    def run(self, xs: np.ndarray) -> np.ndarray:
        return self._stream.run_pcm(xs.ravel())


def _compile(folder: Path, name: str) -> ctypes.CDLL:
    compiler = host_compiler()
    if compiler is None:
        raise ExportError(
            "Running generated C needs a C compiler for this machine. Install gcc or clang."
        )
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        source = render("host.c.j2", name=name, NAME=name.upper())
        library = _build(compiler, source, Path(temporary), "-iquote", folder, folder / f"{name}.c")
        return ctypes.CDLL(str(library))


def _build(
    compiler: str, source: str, scratch: Path, *arguments: str | Path, timeout: float | None = None
) -> Path:
    """A shared library in `scratch`. Warnings are off, as `$CC` may hold a project's -Werror."""
    (scratch / "host.c").write_text(source)
    options = ["-O2", "-w", "-shared", "-fPIC", "-o", "host.so", "host.c"]
    run_tool(*shlex.split(compiler), *options, *arguments, cwd=scratch, timeout=timeout)
    return scratch / "host.so"


def _resolve(command: str) -> str | None:
    """`command` with the full path of its program, or None if there is no such program."""
    try:
        program, *arguments = [command] if shutil.which(command) else shlex.split(command)
    except ValueError:  # No words, or an open quote.
        return None
    found = shutil.which(program)
    return found and shlex.join([str(Path(found).absolute()), *arguments])


@cache
def _output_runs(compiler: str) -> bool:
    """Tries a small library in another process, since loading a wrong one can end this one."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        scratch = Path(temporary)
        try:
            library = _build(compiler, _PROBE, scratch, timeout=_PROBE_SECONDS)
            call = [sys.executable, "-I", "-S", "-c", _CALL_PROBE]
            return run_tool(*call, library, cwd=scratch, timeout=_PROBE_SECONDS).strip() == "42"
        except ExportError:
            return False
