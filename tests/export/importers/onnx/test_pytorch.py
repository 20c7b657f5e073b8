"""What PyTorch's exporters write beside the layers themselves."""

import numpy as np
import onnx
import pytest
from onnx import helper

import export
from tests.export.importers.onnx.graphs import Graph, assert_close, noise, run
from tests.export.importers.onnx.test_refusals import refusal


def time_first(g, x):
    return g.Transpose(x, perm=[1, 0, 2])


@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize("last", [0, 1])
def test_the_place_of_an_extreme_with_ties(op, last, tmp_path):
    g, xs = Graph(), noise(3, 7, 4).round()
    x = g.input("x", ["batch", 7, 4])
    ys = (getattr(g, op)(x, axis=a, keepdims=a < 0, select_last_index=last) for a in (-1, 1))
    path = g.save(tmp_path / "m.onnx", *(g.Cast(y, to=1) for y in list(ys)))
    got = export.load_model(path, time_axis=1)(xs)
    for ours, theirs in zip(got, run(path, x=xs), strict=True):
        assert_close(ours, theirs)


def test_zero_states_of_an_old_opset(tmp_path):
    def write(start):
        g = Graph(opset=7)
        y, _ = g.recurrent("GRU", time_first(g, g.input("x", [1, 5, 3])), 3, 4, "", start(g))
        return g.save(tmp_path / "m.onnx", y)

    xs = noise(1, 5, 3)
    (expected,) = run(write(lambda g: ""), x=xs)
    path = write(lambda g: g.ConstantFill([1, 1, 4], input_as_shape=1))
    assert_close(export.load_model(path)(xs)[0], expected.squeeze())


def packed(path, batch):
    """`pack_padded_sequence` with `enforce_sorted=False`."""
    g = Graph()
    x, lengths = g.input("x", [batch, 5, 3]), g.input("lengths", [batch], np.int64)
    lengths, order = g.TopK(lengths, [batch], axis=-1, outputs=2)
    back = g.ScatterElements(np.zeros(batch, np.int64), order, np.arange(batch))
    _, h = g.recurrent("GRU", time_first(g, g.Gather(x, order)), 3, 4, g.Cast(lengths, to=6))
    return g.save(path, g.Gather(h, back, axis=1))


def test_sequences_that_are_sorted_to_be_packed(tmp_path):
    path, xs, lengths = packed(tmp_path / "m.onnx", 3), noise(3, 5, 3), np.array([2, 5, 3])
    assert "an example of one sequence" in refusal(path)
    (expected,) = run(path, x=xs, lengths=lengths)
    assert_close(export.load_model(packed(path, 1))([xs, lengths[:, None]]), expected[0])


def with_functions(path, bodies):
    """Function `f0` of the input; each body names the ops and functions that it chains."""

    def node(op, x, y):
        return helper.make_node(op, [x], [y], domain="own" if op[0] == "f" else "")

    g = Graph()
    g.nodes.append(node("f0", g.input("x", [1, 5, 3]), "y"))
    model = onnx.load(g.save(path, g.linear("y", 3, 2)))
    model.opset_import.append(helper.make_opsetid("own", 1))
    for index, ops in enumerate(bodies):
        nodes = [node(op, f"t{at}", f"t{at + 1}") for at, op in enumerate(ops)]
        ends = ["t0"], [f"t{len(ops)}"]
        model.functions.append(
            helper.make_function("own", f"f{index}", *ends, nodes, model.opset_import)
        )
    onnx.save(model, path)
    return path


def test_functions_are_written_out(tmp_path):
    path, xs = with_functions(tmp_path / "m.onnx", [["f1", "Neg", "f1"], ["Tanh"]]), noise(1, 5, 3)
    assert_close(export.load_model(path)(xs), *run(path, x=xs))


@pytest.mark.parametrize(
    ("bodies", "cause"),
    [
        ([["f1"], ["f0"]], "calls itself"),
        ([*([f"f{depth + 1}"] * 2 for depth in range(80)), ["Tanh"]], "more than the 20,000 nodes"),
        ([["Det"]], "(Det) is not supported"),
    ],
)
def test_functions_that_are_refused(bodies, cause, tmp_path):
    assert cause in refusal(with_functions(tmp_path / "m.onnx", bodies))


def test_a_projection_is_named(tmp_path):
    g = Graph()
    starts = np.zeros((1, 1, 2)), np.zeros((1, 1, 4))
    y, *_ = g.recurrent("LSTM", time_first(g, g.input("x", [1, 5, 3])), 3, 2, "", *starts)
    assert "no proj_size" in refusal(g.save(tmp_path / "m.onnx", y))


def normalised_whole(path, steps):
    """As nn.GroupNorm, which mixes all steps, before a GRU."""
    g = Graph()
    x = g.Reshape(g.Transpose(g.input("x", [1, steps, 4]), perm=[0, 2, 1]), [1, 2, -1])
    x = g.Reshape(g.InstanceNormalization(x, np.ones(2), np.zeros(2)), [1, 4, steps])
    return g.save(path, g.recurrent("GRU", g.Transpose(x, perm=[2, 0, 1]), 4, 3)[1])


def test_time_is_found_behind_a_layer_that_mixes_all_steps(tmp_path):
    path, xs = normalised_whole(tmp_path / "m.onnx", 9), noise(1, 9, 4)
    assert_close(export.load_model(path)(xs), run(path, x=xs)[0][0])
    path, xs = normalised_whole(path, 4), noise(1, 4, 4)
    assert "time may be axis 1 or 2" in refusal(path)
    assert_close(export.load_model(path, time_axis=1)(xs), run(path, x=xs)[0][0])
