"""The LSTM, GRU and RNN ops, with all their attributes and inputs."""

import importlib

import keras
import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import numpy_helper
from onnx.backend.test.case import node as node_cases

import export
from tests.export.importers.onnx.graphs import Graph, assert_close, noise, run


def shipped_cases():
    """Importing a module of cases enters them in a list. Collecting all ops' would be slow."""
    for op in ("lstm", "gru", "rnn"):
        importlib.import_module(f"{node_cases.__name__}.{op}")
    return node_cases._NodeTestCases


def batch_first(y, layout):
    """An output of the op as the model gives it, but for the axes of one entry."""
    return np.squeeze(y if layout else np.moveaxis(y, -2, 0))


def assert_outputs(model, inputs, expected, layout):
    for ours, theirs in zip(keras.tree.flatten(model(inputs)), expected, strict=True):
        assert_close(np.squeeze(ours), batch_first(theirs, layout))


@pytest.mark.parametrize("case", shipped_cases(), ids=lambda case: case.name)
def test_a_case_of_the_onnx_package(case, tmp_path):
    (x, *weights), expected = case.data_sets[0]
    model, path = onnx.ModelProto(), tmp_path / "case.onnx"
    model.CopyFrom(case.model)
    onnx.save(model, path)
    with pytest.raises(export.UserError, match=r"the weights 'W', 'R'.* initializers\.$"):
        export.load_model(path)
    names = [port.name for port in model.graph.input[1:]]
    model.graph.initializer.extend(map(numpy_helper.from_array, weights, names))
    onnx.save(model, path)
    layout = any(one.name == "layout" and one.i for one in model.graph.node[0].attribute)
    assert_outputs(export.load_model(path), x if layout else x.swapaxes(0, 1), expected, layout)


def test_the_package_has_cases_of_each_op():
    assert {case.model.graph.node[0].op_type for case in shipped_cases()} == {"LSTM", "GRU", "RNN"}


# How many of alpha and beta each takes.
ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus"), 0),
    **dict.fromkeys(("LeakyRelu", "ThresholdedRelu", "Elu"), 1),
    **dict.fromkeys(("Affine", "ScaledTanh", "HardSigmoid"), 2),
}


@given(st.data())
def test_any_attributes_and_inputs_equal_onnxruntime(tmp_path_factory, data):
    def maybe(value, otherwise=""):
        return value if data.draw(st.booleans()) else otherwise

    g, op = Graph(), data.draw(st.sampled_from(["LSTM", "GRU", "RNN"]))
    direction = data.draw(st.sampled_from(["forward", "reverse", "bidirectional"]))
    sides = 1 + (direction == "bidirectional")
    count = {"LSTM": 3, "GRU": 2, "RNN": 1}[op] * sides
    names = data.draw(st.lists(st.sampled_from(list(ACTIVATIONS)), min_size=count, max_size=count))
    # onnxruntime's RNN reads a number for every activation, whether or not it takes one.
    names = names[:1] * count if op == "RNN" else names
    attributes = {"direction": direction, **maybe({"clip": 0.7}, {})}
    if maybe(True):
        attributes["activations"] = names
        for index, key in enumerate(("activation_alpha", "activation_beta")):
            if taken := sum(ACTIVATIONS[name] > index for name in names):
                attributes[key] = np.linspace(0.2, 0.6, taken).tolist()
    attributes |= maybe({"input_forget": 1}, {}) if op == "LSTM" else {}
    attributes |= maybe({"linear_before_reset": 1}, {}) if op == "GRU" else {}
    x, lengths = noise(4, 3, 2), np.array([4, 1, 3], np.int32)
    inputs, kind = {g.input("x", x.shape): x}, data.draw(st.sampled_from(["", "input", "fixed"]))
    more = [lengths if kind == "fixed" else kind and g.input("lengths", [3], np.int32)]
    inputs |= {"lengths": lengths} if kind == "input" else {}
    starts = maybe(noise(sides, 3, 5), noise(sides, 1, 5).repeat(3, 1))
    more += [maybe(starts)] + ([maybe(-starts), maybe(noise(sides, 15))] if op == "LSTM" else [])
    outputs = g.recurrent(op, "x", 2, 5, *more, sides=sides, **attributes)
    path = g.save(tmp_path_factory.mktemp("op") / "op.onnx", *outputs)
    ours = [x.swapaxes(0, 1), lengths[:, None]] if kind == "input" else x.swapaxes(0, 1)
    assert_outputs(export.load_model(path), ours, run(path, **inputs), layout=0)


def test_a_cell_with_every_option_is_saved_whole(tmp_path):
    g = Graph()
    x, starts = g.input("x", ["time", 1, 2]), noise(1, 1, 5)
    names = ["HardSigmoid", "Elu", "Softsign"]
    options = {"activations": names, "activation_alpha": [0.3, 0.5], "activation_beta": [0.4]}
    y, _, _ = g.recurrent("LSTM", x, 2, 5, "", starts, starts, noise(1, 15), clip=1.0, **options)
    export.load_model(path := g.save(tmp_path / "m.onnx", y)).save(tmp_path / "m.keras")
    xs = noise(2, 6, 2)
    expected = [run(path, x=one[:, None])[0][:, 0, 0] for one in xs]
    assert_close(export.load_model(tmp_path / "m.keras")(xs), expected)


def test_lengths_do_not_reach_the_layers_after_the_op(tmp_path):
    g, x, lengths = Graph(), noise(5, 2, 3), np.array([2, 5], np.int32)
    inputs = g.input("x", ["time", "batch", 3]), g.input("lengths", ["batch"], np.int32)
    y, _ = g.recurrent("GRU", inputs[0], 3, 4, inputs[1])
    path = g.save(tmp_path / "m.onnx", g.ReduceMean(y, [0, 1], keepdims=0))
    ours = export.load_model(path)([x.swapaxes(0, 1), lengths[:, None]])
    assert_close(ours, *run(path, x=x, lengths=lengths))
