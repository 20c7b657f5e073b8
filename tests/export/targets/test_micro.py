"""micro.tflite itself, since TFLite Micro's Python package hides what Arm's kernels refuse."""

from itertools import combinations

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from keras import layers

import export
import kgate
from export.tflite.flatbuffer import op_name, unpack
from kgate.graph import Node, StepGraph
from tests.export.c import graphs
from tests.export.faults import micro_file, micro_ready
from tests.export.models import TraceCell, noise, sequential

TYPES = schema.TensorType
RECURRENT = {
    "gru": (lambda: kgate.GRU(64), 29_000),
    "lstm": (lambda: kgate.LSTM(64), 37_000),
    "users_cell": (lambda: layers.RNN(TraceCell(64)), 29_000),
}


@pytest.fixture(scope="module", params=RECURRENT)
def exported(request, tmp_path_factory):
    recurrent, limit = RECURRENT[request.param]
    model = sequential(recurrent(), layers.Dense(12, activation="softmax"), features=40)
    folder = tmp_path_factory.mktemp(request.param)
    export.convert(model, noise(8, 20, 40), folder, ["float", "mobile", "micro"])
    return folder, limit


def test_size(exported):
    folder, limit = exported
    assert (folder / "micro.tflite").stat().st_size <= limit


def assert_follows_cmsis_rules(content):
    model = unpack(content)
    (graph,) = model.subgraphs
    for tensor in graph.tensors:
        assert tensor.type in (TYPES.INT8, TYPES.INT16, TYPES.INT32, TYPES.INT64)
        if tensor.type != TYPES.INT32:
            assert set(tensor.quantization.zeroPoint) == {0}
    for operator in graph.operators:
        name, output = op_name(model, operator), graph.tensors[operator.outputs[0]]
        inputs = [graph.tensors[i] for i in operator.inputs if i >= 0]
        assert name not in ("STRIDED_SLICE", "UNIDIRECTIONAL_SEQUENCE_LSTM")
        # Bytes are only gathered, on their way from a table or an int16 to an int16.
        if name == "CAST":
            casts = [(TYPES.INT8, TYPES.INT16), (TYPES.INT16, TYPES.INT32)]
            assert (inputs[0].type, output.type) in casts
            continue
        assert output.type == (TYPES.INT8 if name == "GATHER" else TYPES.INT16) or (
            output.type == TYPES.INT8 and name in ("RESHAPE", "QUANTIZE")
        )
        # Only a convolution's weights and bias may have a scale for each channel.
        for tensor in (output, *inputs[: 1 if name.endswith("CONV_2D") else None]):
            assert tensor.type == TYPES.INT32 or len(tensor.quantization.scale) == 1
        if name == "CONV_2D":  # CMSIS-NN adds up the products of the last position in 32 bits.
            weights = model.buffers[inputs[1].buffer].data.view(np.int8).astype(int)
            assert np.abs(weights).reshape(output.shape[-1], -1).sum(axis=1).max() < 2**16
        if name.endswith("POOL_2D"):
            assert output.shape[0] == 1
        if name == "FULLY_CONNECTED" or name.endswith("CONV_2D"):
            assert [t.type for t in inputs] == [TYPES.INT16, TYPES.INT8, TYPES.INT64][: len(inputs)]
        if name in ("LOGISTIC", "TANH", "SOFTMAX"):
            assert output.quantization.scale[0] == 2**-15
        if name in ("PAD", "RESHAPE", "SLICE", "TRANSPOSE") or name.endswith("POOL_2D"):
            assert inputs[0].quantization.scale[0] == output.quantization.scale[0]
            assert inputs[0].type == output.type and len(output.shape) <= 5
        if name == "CONCATENATION":
            assert len(inputs) <= 10
            assert {t.quantization.scale[0] for t in inputs} == {output.quantization.scale[0]}


def test_cmsis_nn_rules(exported):
    assert_follows_cmsis_rules((exported[0] / "micro.tflite").read_bytes())


def test_cmsis_nn_rules_with_a_look_up(word_model):
    assert_follows_cmsis_rules((word_model[2].out_dir / "micro.tflite").read_bytes())


def test_constants_are_aligned(exported):
    content = (exported[0] / "micro.tflite").read_bytes()
    start = np.frombuffer(content, np.uint8).ctypes.data
    model = schema.Model.GetRootAs(content)
    buffers = [model.Buffers(i) for i in range(1, model.BuffersLength())]
    assert {(buffer.DataAsNumpy().ctypes.data - start) % 16 for buffer in buffers} == {0}


@pytest.mark.parametrize("target", ["float", "mobile", "micro"])
def test_states_line_up_for_a_byte_copy(exported, target):
    path = exported[0] / f"{target}.tflite"
    interpreter = Interpreter(str(path))
    inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()
    states = [f"state_{i}" for i in range(len(inputs) - 1)]
    assert [details["name"] for details in inputs] == ["x", *states]
    assert [details["name"] for details in outputs] == ["y", *(f"next_{s}" for s in states)]
    for before, after in zip(inputs[1:], outputs[1:], strict=True):
        assert list(before["shape"]) == list(after["shape"])
        assert (before["dtype"], before["quantization"]) == (after["dtype"], after["quantization"])
    zeros = {details["name"]: np.zeros(details["shape"], details["dtype"]) for details in inputs}
    assert interpreter.get_signature_runner("step")(**zeros)["y"].shape == (1, 12)
    model = unpack(path.read_bytes())
    names = {op_name(model, operator) for operator in model.subgraphs[0].operators}
    assert not names & {"WHILE", "CUSTOM", "VAR_HANDLE"}


def streamed(graph, runtime, steps=40):
    """The file's ops, its outputs, and those of the float graph."""
    content, xs = micro_file(micro_ready(graph)), graphs.sample_inputs(graph, steps)
    assert_follows_cmsis_rules(content)
    model = unpack(content)
    names = [op_name(model, operator) for operator in model.subgraphs[0].operators]
    expected = graphs.run_float(graph, xs)[graph.outputs[0]]
    return names, export.Stream(content, runtime).run(xs), expected


ENDS = [-np.inf, -40, -3, -1, -0.3, 0, 0.3, 1, 3, 6, 40, np.inf]


@pytest.mark.parametrize("source", ["input", "add", "subtract", "multiply", "linear", "shared"])
def test_any_clip_is_exact_without_the_newer_ops(source, runtimes):
    x, seven = Node("input", 256), graphs.constant(7, 256)
    wide = graphs.apply("multiply", x, seven)
    value = {
        "input": x,
        "add": graphs.apply("add", wide, x),
        "subtract": graphs.apply("subtract", wide, x),
        "linear": Node("linear", 256, (x,), (7 * np.eye(256, dtype=np.float32),)),
    }.get(source, wide)
    for bounds in combinations(ENDS, 2):
        y = graphs.apply("clip", value, bounds=bounds)
        y = Node("concatenate", 512, (y, value)) if source == "shared" else y
        for runtime in runtimes:
            names, got, expected = streamed(StepGraph((x,), (y,)), runtime, steps=2)
            assert not {"RELU", "RELU6", "MAXIMUM", "MINIMUM"} & set(names)
            size = max(8, np.abs(expected).max())
            np.testing.assert_allclose(got, expected, atol=size * 2**-12, err_msg=str(bounds))


def test_a_relu_after_a_product_costs_no_op():
    x = Node("input", 8)
    product = graphs.linear(np.random.default_rng(0), 40, x)
    relu = graphs.apply("clip", product, bounds=(0, np.inf))
    names, got, _ = streamed(StepGraph((x,), (relu,)), "litert")
    assert set(names) <= {"FULLY_CONNECTED", "QUANTIZE"} and got.min() == 0


@pytest.mark.parametrize("inputs", [2, 9])
def test_a_second_matrix_on_the_same_input_adds_precision(inputs, runtimes):
    graph = graphs.gru(inputs, 16)
    errors = []
    for variant in (graph, graphs.with_second_matrices(graph)):
        _, got, expected = streamed(variant, runtimes[-1])
        errors.append(np.std(got - expected))
    assert errors[1] < errors[0] / 4
