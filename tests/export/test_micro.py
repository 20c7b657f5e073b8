"""micro.tflite itself, since TFLite Micro's Python package hides what Arm's kernels refuse."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from keras import layers

import export
import kgate
from export.flatbuffer import op_name, unpack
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
            assert list(tensor.quantization.zeroPoint) == [0]
            assert len(tensor.quantization.scale) == 1
    for operator in graph.operators:
        name, output = op_name(model, operator), graph.tensors[operator.outputs[0]]
        inputs = [graph.tensors[i] for i in operator.inputs if i >= 0]
        assert name not in ("STRIDED_SLICE", "UNIDIRECTIONAL_SEQUENCE_LSTM")
        assert output.type == (TYPES.INT8 if name in ("GATHER", "RESHAPE") else TYPES.INT16)
        if name == "FULLY_CONNECTED":
            assert [t.type for t in inputs] == [TYPES.INT16, TYPES.INT8, TYPES.INT64][: len(inputs)]
        if name in ("LOGISTIC", "TANH", "SOFTMAX"):
            assert output.quantization.scale[0] == 2**-15
        if name == "CONCATENATION":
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
