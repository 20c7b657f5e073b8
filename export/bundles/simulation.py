"""micro.tflite's ops in NumPy, many steps side by side, with faults or with random rounding.

Values are in counts of their tensor's scale, as float64. A step's *inputs* are `x`, the states and
any flags end to end, and its *outputs* are `y` and the next states.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from export.bundles.shaped_ops import SHAPED, on_rows
from export.tflite.flatbuffer import dtype_of, op_name
from export.tflite.micro import FUSED_BOUNDS

# By how many counts the kernels that interpolate in a table may miss the exact value, before
# rounding. The others may round either way, and a product may cut its multiplier to 15 bits.
_TABLE_ERRORS = {"CAST": 0.0, "LOGISTIC": 2.0, "TANH": 3.5, "SOFTMAX": 2.5}
_PRODUCTS = ("FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D", "BATCH_MATMUL")
_PRODUCT_ERROR = 2.0**-15
# Unrounded values pass their limits by a trace, so that a search can tell how far off they are.
_TRACE = 2.0**-24
_MOST_VALUES = 2**21


@dataclass(frozen=True)
class _Op:
    name: str
    inputs: list[int]
    output: int
    size: int
    bounds: tuple[float, float]
    error: float
    value: Callable[..., np.ndarray]


class Simulation:
    """Attributes: `names` of the ops in order, and the `input_sizes` and `output_sizes`."""

    def __init__(self, model: schema.ModelT) -> None:
        graph = model.subgraphs[0]
        sizes = [int(np.prod(tensor.shape)) for tensor in graph.tensors]
        self._inputs, self._outputs = list(graph.inputs), list(graph.outputs)
        self.input_sizes = [sizes[index] for index in graph.inputs]
        self.output_sizes = [sizes[index] for index in graph.outputs]
        self._scales = [
            float(t.quantization.scale[0]) if t.quantization else 1.0 for t in graph.tensors
        ]
        self._constants = {
            index: np.frombuffer(data, dtype_of(tensor)).reshape(tensor.shape) * _units(tensor)
            for index, tensor in enumerate(graph.tensors)
            if (data := model.buffers[tensor.buffer].data) is not None
        }
        self._indices: set[int] = set()  # What a CAST reads, through nothing but differences.
        for op in reversed(graph.operators):
            name = op_name(model, op)
            if name == "CAST" or (name == "SUB" and op.outputs[0] in self._indices):
                self._indices.update(op.inputs)
        self._ops = []
        for op in graph.operators:
            bounds = FUSED_BOUNDS[getattr(op.builtinOptions, "fusedActivationFunction", 0)]
            output, inputs = op.outputs[0], [index for index in op.inputs if index >= 0]
            low, high = np.clip(np.divide(bounds, self._scales[output]), -32768, 32767)
            error = self._error(name := op_name(model, op), inputs, output)
            shapes = [graph.tensors[index].shape for index in inputs]
            value = on_rows(name, op.builtinOptions, shapes) if name in SHAPED else _VALUES[name]
            if name == "CAST":  # It keeps the counts.
                value = partial(np.multiply, self._scales[output] / self._scales[inputs[0]])
            self._ops.append(_Op(name, inputs, output, sizes[output], (low, high), error, value))
        self.names = [op.name for op in self._ops]
        self._most_rows = max(1, _MOST_VALUES // sum(op.size for op in self._ops))

    def smooth(self, inputs: np.ndarray, zeroed: np.ndarray) -> np.ndarray:
        """`[rows, inputs]` to `[rows, outputs]`. The ops `zeroed[rows, ops]` return zeros.

        Nothing is rounded but the index of a table, so that the least change of an input shows.
        """
        return self._run(inputs, zeroed, _softly_limited)

    def noisy(
        self, inputs: np.ndarray, zeroed: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        """The same, but each op errs at random as far as a correct kernel may."""

        def finish(op: _Op, counts: np.ndarray) -> np.ndarray:
            error = op.error + _PRODUCT_ERROR * (op.name in _PRODUCTS) * np.abs(counts)
            return np.rint(counts + error * random.uniform(-1, 1, counts.shape)).clip(*op.bounds)

        return self._run(inputs, zeroed, finish)

    def _error(self, name: str, inputs: list[int], output: int) -> float:
        source, last = inputs[0], inputs[-1]
        # The sum that finds the piece of a table is half a count off any tie.
        is_index = output in self._indices and self._scales[source] == 2 * self._scales[last]
        if name == "ADD" and is_index:
            return 0.0
        # Dropping many bits, kernels differ only at a tie. A slow state keeps the bits dropped.
        if name == "QUANTIZE" and 16 * self._scales[source] <= self._scales[output]:
            return 1 / 8
        return _TABLE_ERRORS.get(name, 0.5)

    def _run(
        self,
        inputs: np.ndarray,
        zeroed: np.ndarray,
        finish: Callable[[_Op, np.ndarray], np.ndarray],
    ) -> np.ndarray:
        results, scales = [np.empty((0, sum(self.output_sizes)))], self._scales
        for start in range(0, len(inputs), self._most_rows):
            rows = slice(start, start + self._most_rows)
            parts = np.split(inputs[rows], np.cumsum(self.input_sizes[:-1]), axis=1)
            real = self._constants | {
                index: part * scales[index] for index, part in zip(self._inputs, parts, strict=True)
            }
            for op, faulty in zip(self._ops, zeroed[rows].T, strict=True):
                value = op.value(*(real[index] for index in op.inputs))
                counts = np.broadcast_to(value / scales[op.output], (len(faulty), op.size))
                real[op.output] = finish(op, counts) * scales[op.output]
                real[op.output][faulty] = 0
            results.append(np.hstack([real[index] / scales[index] for index in self._outputs]))
        return np.vstack(results)


def _units(tensor: schema.TensorT) -> np.ndarray | float:
    """The scale of a constant, or that of each of its channels."""
    if not tensor.quantization:
        return 1.0
    behind = len(tensor.shape) - 1 - tensor.quantization.quantizedDimension
    return np.array(tensor.quantization.scale, float).reshape(-1, *[1] * behind)


def _softly_limited(op: _Op, counts: np.ndarray) -> np.ndarray:
    counts = counts if op.error else np.rint(counts)
    held = counts.clip(*op.bounds)
    if op.bounds[0] == 0:  # What counts of a relu is how near it is to firing.
        return held + _TRACE / (1 + np.abs(counts))
    return held + _TRACE * (counts - held)


_VALUES: dict[str, Callable[..., np.ndarray]] = {
    "ADD": np.add,
    "CAST": lambda x: x,
    "LOGISTIC": lambda x: 1 / (1 + np.exp(np.minimum(-x, 700))),
    "QUANTIZE": lambda x: x,
    "SELECT_V2": np.where,
    "SUB": np.subtract,
    "TANH": np.tanh,
}
