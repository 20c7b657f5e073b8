"""Times a step of mobile.tflite against the stock converter's, and how fast Stream starts and runs.

python -m benchmarks.mobile
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import export
from export.plumbing.console import captured_stderr, import_tensorflow

INPUTS, UNITS, OUTPUTS = 40, 64, 12


def stock_step(cell_name: str) -> bytes:
    """Keras's own cell and a Dense layer, through the converter's dynamic-range quantization."""
    import keras
    import tensorflow as tf

    cell, dense = getattr(keras.layers, f"{cell_name}Cell")(UNITS), keras.layers.Dense(OUTPUTS)

    def step(x: tf.Tensor, *states: tf.Tensor) -> list[tf.Tensor]:
        h, after = cell(x, list(states))
        return [dense(h), *after]

    sizes = [INPUTS, *np.atleast_1d(cell.state_size)]
    step(*(tf.zeros([1, size]) for size in sizes))
    for weight in (*cell.weights, *dense.weights):  # The converter would drop a bias of zeros.
        weight.assign(np.random.default_rng(0).normal(0, 0.1, weight.shape))
    traced = tf.function(step).get_concrete_function(*(tf.TensorSpec([1, n]) for n in sizes))
    with captured_stderr():
        converter = tf.lite.TFLiteConverter.from_concrete_functions([traced])
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        return converter.convert()


def exported(cell_name: str, data: np.ndarray, folder: Path) -> None:
    import keras

    import kgate

    recurrent = getattr(kgate, cell_name)(UNITS)
    model = keras.Sequential([keras.Input((None, INPUTS)), recurrent, keras.layers.Dense(OUTPUTS)])
    for weight in model.weights:
        weight.assign(np.random.default_rng(0).normal(0, 0.1, weight.shape))
    export.convert(model, data, folder)


def invoker(content: bytes) -> Callable[[], None]:
    with captured_stderr():
        interpreter = Interpreter(model_content=content, num_threads=1)
        interpreter.allocate_tensors()
    for details in interpreter.get_input_details():
        noise = np.random.default_rng(0).normal(0, 0.5, details["shape"])
        interpreter.set_tensor(details["index"], noise.astype(np.float32))
    return interpreter.invoke


def seconds(work: Callable[[], object], times: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(times):
        work()
    return (time.perf_counter() - start) / times


def compare(cell_name: str, folder: Path) -> None:
    data = np.random.default_rng(0).normal(size=(100, 100, INPUTS)).astype(np.float32)
    took = seconds(lambda: exported(cell_name, data, folder))
    print(f"{cell_name}: convert, all targets, {took:.1f} s")
    steps = invoker((folder / "mobile.tflite").read_bytes()), invoker(stock_step(cell_name))
    # In turns, so that both meet the same machine.
    rounds = [[seconds(step, 200) for step in steps] for _ in range(500)]
    ours, stock = np.median(rounds, axis=0) * 1e6
    print(f"  invoke: mobile {ours:.2f} us, stock {stock:.2f} us, ratio {ours / stock:.2f}")
    xs = data.reshape(-1, INPUTS)
    for target in ("float", "mobile", "micro"):
        stream = export.Stream(folder / f"{target}.tflite")
        took = min(seconds(partial(stream.run, xs)) for _ in range(3))
        print(f"  Stream.run, {target}: {took / len(xs) * 1e6:.1f} us a step")


def main() -> None:
    import_tensorflow()
    with tempfile.TemporaryDirectory() as temporary:
        for cell_name in ("GRU", "LSTM"):
            compare(cell_name, Path(temporary))
        script = f"import export, sys; export.Stream(sys.argv[1]).step([0] * {INPUTS})"
        command = [sys.executable, "-c", script, f"{temporary}/mobile.tflite"]
        starts = [seconds(lambda: subprocess.run(command, check=True)) for _ in range(5)]
        print(f"Python's start to Stream's first step: {statistics.median(starts):.2f} s")


if __name__ == "__main__":
    main()
