"""Programs made of a generated bundle, a double of its runtime's API, and a driver."""

import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from export.c.text import c_float, render
from tests.export.doubles.serve import serve

DOUBLES = Path(__file__).parent


def literal(xs, nan, infinity):
    if xs.ndim:
        return "{" + ", ".join(literal(x, nan, infinity) for x in xs) + "}"
    if xs.dtype.kind == "i":
        return str(xs)
    return nan if np.isnan(xs) else "-" * int(xs < 0) + infinity if np.isinf(xs) else c_float(xs)


@dataclass(frozen=True)
class Printed:
    """What `init`, `self_test` and a first `step` returned, the texts, and the outputs."""

    ready: bool
    failed: int
    stepped: bool
    texts: tuple[str, ...]
    ys: np.ndarray


class TflmProgram:
    """Builds the tflm/ bundle in `folder` with a driver that steps through `xs`."""

    def __init__(self, folder, xs, texts="", flags=()):
        headers = folder / "tensorflow/lite/micro"
        headers.mkdir(parents=True, exist_ok=True)
        for header in DOUBLES.glob("*.h"):
            shutil.copy(header, headers)
        name = next(folder.glob("*_tflm.h")).name.removesuffix("_tflm.h")
        values = {"xs": xs, "literal": literal(xs, "NAN", "INFINITY")}
        driver = render("driver.cc.j2", DOUBLES, name=name, texts=texts, **values)
        includes = "".join(f'#include "{path.name}"\n' for path in folder.glob("*.cc"))
        (folder / "all.cpp").write_text(includes + driver)
        options = ["-std=c++17", "-trigraphs", "-Wall", "-Wextra", "-Werror", "-I.", *flags]
        subprocess.run(["g++", *options, "all.cpp", "-o", "driver"], cwd=folder, check=True)
        self._path = folder / "driver"

    def run(self, runtime="litert", instead=None, *, self_test=True):
        command, pipe = [self._path, *["untested"] * (not self_test)], subprocess.PIPE
        with self._path.with_name("printed").open("w+") as log:
            with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log) as driver:
                serve(driver.stdout, driver.stdin, runtime, instead)
            assert driver.returncode == 0
            log.seek(0)
            verdicts, words, *rows = log.read().splitlines()
        ready, failed, stepped = map(int, verdicts.split())
        texts = tuple(bytes.fromhex(word).decode() for word in words.split())
        ys = np.float32([row.split() for row in rows])
        return Printed(bool(ready), failed, bool(stepped), texts, ys)
