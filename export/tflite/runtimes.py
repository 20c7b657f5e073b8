"""LiteRT and TFLite Micro behind one call: all input tensors in, all output tensors out."""

import importlib.util
import re
from collections.abc import Sequence

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from export.plumbing.console import captured_stderr
from export.plumbing.errors import UserError, first_line

NO_TFLITE_MICRO = "not run in TFLite Micro, whose Python package is not installed"
WHOLE_SEQUENCE = "takes a whole sequence, in LiteRT only"


class LiteRT:
    """Building one also checks the whole flatbuffer, which TFLite Micro never does."""

    def __init__(self, content: bytes) -> None:
        with captured_stderr():
            self._interpreter = Interpreter(model_content=content, num_threads=1)
        self.inputs = self._interpreter.get_input_details()
        self.outputs = self._interpreter.get_output_details()
        self._inputs = [details["index"] for details in self.inputs]
        self._outputs = [details["index"] for details in self.outputs]

    def allocate(self, x_shape: Sequence[int] | None = None) -> None:
        if x_shape is not None:
            self._interpreter.resize_tensor_input(self._inputs[0], x_shape, strict=True)
        with captured_stderr():  # It announces XNNPACK.
            self._interpreter.allocate_tensors()

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]:
        interpreter = self._interpreter
        for index, value in zip(self._inputs, inputs, strict=True):
            interpreter.set_tensor(index, value)
        interpreter.invoke()
        return list(map(interpreter.get_tensor, self._outputs))


class TfliteMicro:
    """TFLite Micro's own interpreter, with its reference kernels."""

    def __init__(self, content: bytes) -> None:
        if not self.installed():
            raise UserError(
                "The tflite-micro package is not installed; it exists for Linux on x86-64 only. "
                'Use runtime="litert".'
            )
        from tflite_micro import runtime

        shapes = LiteRT(content).inputs
        self._indices = range(len(LiteRT(content).outputs))
        try:
            with captured_stderr() as printed:
                self._interpreter = runtime.Interpreter.from_bytes(
                    content, arena_size=2**20 + len(content)
                )
                # Some kernels look at their types only when they run.
                self(*(np.full(d["shape"], d["dtype"] == np.bool_, d["dtype"]) for d in shapes))
        except RuntimeError as error:
            cause = next(filter(None, map(str.strip, printed)), first_line(error))
            raise RuntimeError(cause) from error

    @staticmethod
    def installed() -> bool:
        return importlib.util.find_spec("tflite_micro") is not None

    @property
    def arena_bytes(self) -> int:
        """What this machine's build uses. A 32-bit device needs somewhat less."""
        with captured_stderr() as printed:
            self._interpreter.print_allocations()
        return int(re.findall(r"Arena allocation total (\d+) bytes", "\n".join(printed))[0])

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]:
        interpreter = self._interpreter
        for index, value in enumerate(inputs):
            interpreter.set_input(value, index)
        interpreter.invoke()
        return list(map(interpreter.get_output, self._indices))
