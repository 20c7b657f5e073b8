"""Microseconds a step of generated C on this machine, beside onnxruntime on one thread.

    python -m benchmarks.host
    CC="gcc -march=x86-64" python -m benchmarks.host  # without AVX2

Both have the same weights, and get the whole stream in one call. The C takes it a step at a time,
whereas onnxruntime multiplies the inputs of all steps at once.
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import export
from export.c import HostStream

INPUTS, OUTPUTS, STEPS, ROUNDS = 40, 10, 100_000, 5
UNITS = (32, 64, 128)
# Where ONNX's gates are among Keras's.
GATES = {"GRU": [0, 1, 2], "LSTM": [0, 3, 1, 2]}

Run = Callable[[np.ndarray], np.ndarray]


def build(cell: str, units: int) -> keras.Model:
    keras.utils.set_random_seed(0)
    layers = [getattr(keras.layers, cell)(units, return_sequences=True)]
    model = keras.Sequential([keras.Input((None, INPUTS)), *layers, keras.layers.Dense(OUTPUTS)])
    random = np.random.default_rng(0)
    model.set_weights([w + random.normal(0, 0.02, w.shape) for w in model.get_weights()])
    return model


def in_onnxruntime(cell: str, model: keras.Model) -> Run:
    """The model as ONNX's own recurrent op, which has a fused kernel."""
    kernel, recurrent, bias, dense, dense_bias = model.get_weights()
    units, gates = len(recurrent), GATES[cell]
    order = np.arange(len(gates) * units).reshape(-1, units)[gates].ravel()
    biases = bias if cell == "GRU" else np.stack([bias, 0 * bias])
    weights = {"W": kernel.T[None, order], "R": recurrent.T[None, order]}
    weights |= {"B": biases[:, order].reshape(1, -1), "D": dense, "d": dense_bias}
    form: dict[str, Any] = {"linear_before_reset": 1} if cell == "GRU" else {}
    graph = helper.make_graph(
        [
            helper.make_node(cell, ["x", "W", "R", "B"], ["h"], hidden_size=units, **form),
            helper.make_node("Reshape", ["h", "shape"], ["rows"]),
            helper.make_node("Gemm", ["rows", "D", "d"], ["y"]),
        ],
        cell,
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [None, 1, INPUTS])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [None, OUTPUTS])],
        [
            numpy_helper.from_array(value, name)
            for name, value in (weights | {"shape": np.array([-1, units])}).items()
        ],
    )
    file = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(file.SerializeToString(), options)
    return lambda xs: session.run(None, {"x": xs[:, None]})[0]


def in_c(model: keras.Model, calibration: np.ndarray) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        export.convert(model, calibration, folder, targets=("c",))
        stream = HostStream(Path(folder) / "c")
    return lambda xs: next(stream.run_each([xs]))


def microseconds(run: Run, xs: np.ndarray) -> float:
    start = time.thread_time()
    run(xs)
    return (time.thread_time() - start) / len(xs) * 1e6


def compare(cell: str, units: int, xs: np.ndarray) -> str:
    model = build(cell, units)
    ours, peer = in_c(model, xs[:800].reshape(8, 100, INPUTS)), in_onnxruntime(cell, model)
    np.testing.assert_allclose(ours(xs[:2000]), peer(xs[:2000]), atol=0.05)
    # In turns, so that both meet the same machine.
    best = np.min([[microseconds(run, xs) for run in (peer, ours)] for _ in range(ROUNDS)], axis=0)
    return f"| {cell} {units} | {best[0]:.2f} | {best[1]:.2f} | {best[0] / best[1]:.2f} |"


def main() -> None:
    xs = np.random.default_rng(0).standard_normal((STEPS, INPUTS), np.float32)
    print("| Model | onnxruntime | `HostStream` | Times as fast |")
    print("|---|---|---|---|")
    for cell in GATES:
        for units in UNITS:
            print(compare(cell, units, xs), flush=True)


if __name__ == "__main__":
    main()
