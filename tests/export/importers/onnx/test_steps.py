"""Files of one step, with their states as inputs and outputs."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import export
import kgate
from export.__main__ import main
from tests.export.importers.onnx.graphs import END, Graph, assert_close, noise, run_steps


@pytest.mark.parametrize(
    ("name", "width", "settings"),
    [
        ("dtln/model_1", 257, {}),
        ("dtln/model_2", 512, {}),
        ("silero_vad/silero_vad_16k_op15", 576, {"sr": np.array(16000)}),
    ],
)
def test_a_published_step_equals_onnxruntime(shared_data, name, width, settings):
    path, xs = shared_data / f"models/{name}.onnx", 0.3 * noise(2, 3, width)
    model = export.load_model(path)
    assert model.input_shape == (None, None, width)
    assert_close(model(xs), run_steps(path, xs, **settings))


def packed_lstm(g, batch=1):
    """An LSTM op, whose two states are interleaved in one tensor."""
    x, state = g.input("x", [batch, 1, 3]), g.input("state", [batch, 4, 2])
    h, c = (g.Unsqueeze(g.Gather(state, index, axis=2), [0]) for index in (0, 1))
    _, h, c = g.recurrent("LSTM", g.Transpose(x, perm=[1, 0, 2]), 3, 4, "", h, c)
    after = g.Transpose(g.Concat(h, c, axis=0), perm=[1, 2, 0])
    return (g.linear(g.Squeeze(h, [0]), 4, 2), [batch, 2]), (after, [batch, 4, 2])


def delay_line(g, batch=1):
    """A convolution that keeps its last inputs."""
    x, cache = g.input("x", [batch, 3, 1]), g.input("cache", [batch, 3, 2])
    window = g.Concat(cache, x, axis=2)
    y = g.Conv(window, g.weight(3, 3, 3), g.weight(3))
    return (y, [batch, 3, 1]), (g.Slice(window, [1], [END], [2]), [batch, 3, 2])


def two_states(g, batch=1):
    x, a, b = (g.input(name, [batch, 3]) for name in ("x", "a", "b"))
    a, b = g.Tanh(g.Add(g.linear(x, 3, 3), b)), g.Mul(g.Sigmoid(a), x)
    return [(name, [batch, 3]) for name in (g.Sub(a, b), a, b)]


def written(path, write, *args):
    g = Graph()
    return g.save(path, *write(g, *args))


@pytest.mark.parametrize("batch", [1, "batch", 5])
@pytest.mark.parametrize("write", [packed_lstm, delay_line, two_states])
def test_a_step_becomes_a_cell(write, batch, tmp_path):
    xs = noise(2, 6, 3)
    model = export.load_model(written(tmp_path / "m.onnx", write, batch))
    assert model.input_shape == (None, None, 3)
    assert_close(model(xs), run_steps(written(tmp_path / "one.onnx", write), xs))


def across_bands(g):
    """A GRU both ways over the bands of one frame, and then one through time for each band."""
    x, h = g.input("x", [1, 3, 2]), g.input("h", [1, 3, 4])
    y, _ = g.recurrent("GRU", g.Transpose(x, perm=[1, 0, 2]), 2, 2, sides=2)
    y, h = g.recurrent("GRU", g.Reshape(y, [1, 3, 4]), 4, 4, "", h)
    return y, (h, [1, 3, 4])


def chunks(g):
    x, h = g.input("x", [3, 1, 2]), g.input("h", [1, 1, 4])
    y, h = g.recurrent("GRU", x, 2, 4, "", h)
    return y, (h, [1, 1, 4])


@pytest.mark.parametrize(("write", "weights"), [(across_bands, 9), (chunks, 3)])
def test_an_op_may_run_along_a_steps_own_axis(write, weights, tmp_path):
    path, xs = written(tmp_path / "m.onnx", write), noise(2, 4, 6)
    model = export.load_model(path, example=(None, 6))
    assert len(model.trainable_weights) == weights
    assert_close(model(xs), run_steps(path, xs))


def test_a_packed_state_is_held_as_its_parts(tmp_path):
    (layer,) = export.load_model(written(tmp_path / "m.onnx", packed_lstm)).layers[1:]
    assert layer.cell.state_size == [4, 4]
    assert not [one for one in layer.cell.step.layers if isinstance(one, kgate.imported.Pick)]


def test_states_in_another_order_are_named(tmp_path):
    g, xs = Graph(), noise(2, 6, 3)
    y, a, b = two_states(g)
    expected = run_steps(g.save(tmp_path / "in_order.onnx", y, a, b), xs)
    path = g.save(tmp_path / "m.onnx", b, y, a)
    assert_close(export.load_model(path, states={"a": a[0], "b": b[0]})(xs), expected)


def test_the_states_of_an_op_are_paired_by_their_part_in_it(tmp_path):
    g, xs = Graph(), noise(2, 6, 3)
    starts = g.input("x", [1, 1, 3]), g.input("h", [1, 1, 4]), g.input("c", [1, 1, 4])
    y, *states = g.recurrent("LSTM", "x", 3, 4, "", *starts[1:])
    h, c = ((state, [1, 1, 4]) for state in states)
    expected = run_steps(g.save(tmp_path / "in_order.onnx", y, h, c), xs)
    assert_close(export.load_model(g.save(tmp_path / "m.onnx", y, c, h))(xs), expected)


def test_a_step_of_a_token_whose_state_is_its_output(tmp_path):
    g, ids = Graph(), np.array([[1, 4, 0, 2], [3, 3, 1, 4]])
    x = g.Gather(g.weight(5, 3), g.input("id", [1], np.int64))
    h = g.Tanh(g.Add(x, g.linear(g.input("h", [1, 3]), 3, 3)))
    expected = run_steps(g.save(tmp_path / "both.onnx", g.Identity(h), h), ids)
    assert_close(export.load_model(g.save(tmp_path / "m.onnx", (h, [1, 3])))(ids), expected)


def test_a_graph_without_time_takes_each_row_as_a_step(tmp_path):
    g, xs = Graph(), noise(2, 6, 3)
    path = g.save(tmp_path / "m.onnx", g.Relu(g.linear(g.input("x", ["batch", 3]), 3, 2)))
    export.load_model(path).save(tmp_path / "m.keras")
    assert_close(export.load_model(tmp_path / "m.keras")(xs), run_steps(path, xs))


def branching(g):
    """As some of Silero's files: a network for each sample rate, and rows of an open size."""
    x, h = g.input("x", ["batch", "samples"]), g.input("h", ["batch", 3])
    branches = {}
    for seed, name in enumerate(("then_branch", "else_branch")):
        one = Graph(seed=seed, prefix=name)
        branches[name] = one.body(one.linear(one.Slice(x, [0], [3], [1]), 3, 3))
    y = g.If(g.Equal(g.input("sr", [], np.int64), 16000), **branches)
    h = g.Tanh(g.Add(y, h))
    return (g.ReduceSum(h, [1]), ["batch", 1]), (h, ["batch", 3])


def test_a_setting_picks_a_branch(tmp_path):
    path, xs = written(tmp_path / "m.onnx", branching), noise(2, 6, 5)
    with pytest.raises(export.UserError, match=r"needs the input 'sr'.* --values=sr="):
        export.load_model(path)
    for rate in (8000, 16000):
        model = export.load_model(path, values={"sr": rate}, example=(None, 5))
        assert_close(model(xs), run_steps(path, xs, sr=np.array(rate)))


def test_the_command_takes_the_options_and_the_width_of_the_data(tmp_path):
    path, xs = written(tmp_path / "m.onnx", branching), noise(8, 20, 5)
    np.save(tmp_path / "x.npy", xs)
    flags = [f"--model={path}", f"--calibration={tmp_path}/x.npy", f"--out_dir={tmp_path}/out"]
    main([*flags, "--values=sr=8000", "--targets=float"])
    expected = run_steps(path, xs[:1], sr=np.array(8000))[0]
    assert_close(export.Stream(tmp_path / "out/float.tflite").run(xs[0]), expected)


def gru_cell(g, x, h):
    """As PyTorch writes nn.GRUCell."""
    (xr, xz, xn), (hr, hz, hn) = (
        g.Split(g.linear(one, 3, 9), axis=1, num_outputs=3, outputs=3) for one in (x, h)
    )
    new = g.Tanh(g.Add(xn, g.Mul(hn, g.Sigmoid(g.Add(xr, hr)))))
    return g.Add(g.Mul(g.Sub(h, new), g.Sigmoid(g.Add(xz, hz))), new)


def lstm_cell(g, x, h, c):
    """As PyTorch writes nn.LSTMCell."""
    sums = g.Add(g.linear(x, 3, 12), g.linear(h, 3, 12))
    i, f, new, o = g.Split(sums, axis=1, num_outputs=4, outputs=4)
    c = g.Add(g.Mul(g.Sigmoid(f), c), g.Mul(g.Sigmoid(i), g.Tanh(new)))
    return g.Mul(g.Sigmoid(o), g.Tanh(c)), c


@settings(max_examples=8)
@given(st.permutations(range(6)))
def test_the_states_of_written_out_cells_are_paired_in_any_order(tmp_path_factory, order):
    g, xs, folder = Graph(), noise(1, 4, 3), tmp_path_factory.mktemp("cells")
    x, *before = (g.input(name, [1, 3]) for name in "xabcde")
    first = lstm_cell(g, x, *before[:2])
    second = lstm_cell(g, first[0], *before[2:4])
    third = gru_cell(g, second[0], before[4])
    outputs = [(name, [1, 3]) for name in (g.linear(third, 3, 3), *first, *second, third)]
    expected = run_steps(g.save(folder / "in_order.onnx", *outputs), xs)
    path = g.save(folder / "m.onnx", *(outputs[index] for index in order))
    assert_close(export.load_model(path)(xs), expected)


def test_a_state_before_data_of_its_shape_is_asked_about(tmp_path):
    g = Graph()
    h, x = g.input("h", [1, 3]), g.input("x", [1, 3])
    h = gru_cell(g, x, h)
    path = g.save(tmp_path / "m.onnx", (g.linear(h, 3, 2), [1, 2]), (h, [1, 3]))
    with pytest.raises(export.UserError, match=f"'h' may be a state, or data. Give --states=h={h}"):
        export.load_model(path)


def test_a_filters_states_keep_their_order(tmp_path):
    """Each is added into the other's next value, with no gate."""
    g, xs = Graph(), noise(1, 6, 3)
    x, a, b = (g.input(name, [1, 3]) for name in "xab")
    y = g.Add(x, a)
    outputs = y, g.Add(g.Mul(y, 0.5), b), g.Sub(x, g.Mul(y, 0.3))
    path = g.save(tmp_path / "m.onnx", *((name, [1, 3]) for name in outputs))
    assert_close(export.load_model(path)(xs), run_steps(path, xs))


def test_a_written_out_cell_beside_an_op_that_starts_at_zero(tmp_path):
    g, xs = Graph(), noise(1, 4, 8)
    _, bands = g.recurrent("GRU", g.Reshape(g.input("x", [1, 8]), [4, 1, 2]), 2, 3)
    h = gru_cell(g, g.Squeeze(bands, [0]), g.input("h", [1, 3]))
    path = g.save(tmp_path / "m.onnx", (g.linear(h, 3, 2), [1, 2]), (h, [1, 3]))
    assert_close(export.load_model(path)(xs), run_steps(path, xs))
