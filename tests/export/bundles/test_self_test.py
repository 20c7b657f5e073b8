"""The TFLite Micro self-test, against faults that are planted in the file and really run."""

import numpy as np
import pytest
from keras import layers

import export
import kgate
from export.bundles.tflm import tflm_bundle
from export.bundles.trials import choose_trials
from export.plumbing.files import write_files
from export.tflite.flatbuffer import op_name, unpack
from export.tflite.micro import _VERSIONS
from export.tflite.runtimes import LiteRT, TfliteMicro
from kgate.graph import Node, StepGraph
from kgate.graph.curves import CURVES
from kgate.graph.nodes import mapped
from tests.export.c import graphs
from tests.export.doubles.programs import TflmProgram
from tests.export.faults import micro_file, micro_ready, with_zeroed_ops, zeroing_faults
from tests.export.models import TraceCell, noise, sequential


def with_head(recurrent, head, gain=1, bias=0, *rest):
    model = sequential(recurrent, head, *rest)
    head.kernel.assign(head.kernel * gain)
    head.bias.assign(head.bias + bias)
    return model


def slow(recurrent, signs, shortest=2000):
    """Units remember for up to 5,000 steps. `signs` are those of the first gates' biases."""
    model = sequential(recurrent, layers.Dense(3), features=2)
    *matrices, bias = recurrent.get_weights()
    spans = np.log(np.linspace(shortest, 5000, 16))
    bias.reshape(-1)[: 16 * len(signs)] = np.outer(signs, spans).ravel()
    recurrent.set_weights([*matrices, bias])
    return model


MODELS = {
    "saturated softmax": lambda: with_head(kgate.LSTM(32), layers.Dense(5, "softmax"), 60),
    "rare detection": lambda: with_head(kgate.GRU(64), layers.Dense(1, "sigmoid"), 8, -30),
    "rare relu": lambda: with_head(kgate.GRU(32), layers.Dense(1, "relu"), 1, -3, layers.Dense(2)),
    "wide": lambda: sequential(kgate.GRU(8), layers.Dense(300)),
    "tokens": lambda: sequential(
        layers.Embedding(40, 8), kgate.LSTM(8), layers.Dense(40, "softmax"), features=None
    ),
    "chrono lstm": lambda: slow(kgate.LSTM(16), [-1, 1], shortest=2),
    "slow gru": lambda: slow(kgate.GRU(16), [1]),
    "short window": lambda: sequential(
        kgate.GRU(8, return_sequences=True), kgate.LSTM(8), layers.Dense(1), shape=(2, 3)
    ),
    "users cell": lambda: sequential(layers.RNN(TraceCell(8)), layers.Dense(3)),
}


@pytest.mark.parametrize("name", MODELS)
def test_init_fails_if_any_op_returns_zeros(name, require, runtimes, tmp_path):
    require("g++")
    model = MODELS[name]()
    _, length, *features = model.inputs[0].shape
    data = noise(32, length or 20, *features) if features else np.arange(320).reshape(16, 20) % 40
    export.convert(model, data, tmp_path, ["micro"])
    content = (tmp_path / "micro.tflite").read_bytes()
    program = TflmProgram(tmp_path / "tflm", data[0, :2])
    for runtime in runtimes:
        assert program.run(runtime).ready
    for fault, positions in zeroing_faults(content).items():
        printed = program.run(runtimes[-1], with_zeroed_ops(content, positions))
        assert printed.failed and not printed.ready and not printed.stepped, fault


def test_the_double_has_every_op_and_the_self_test_can_be_skipped(require, tmp_path):
    require("g++")
    content = micro_file(micro_ready(graphs.every_op()))
    on_axes = micro_file(micro_ready(graphs.on_axes()))
    x = Node("input", 6)
    normalised = StepGraph((x,), (mapped(CURVES["Elu"], Node("normalize", 6, (x,))),))
    functions = micro_file(micro_ready(normalised))
    models = [unpack(content), unpack(on_axes), unpack(functions)]
    written = {op_name(m, op) for m in models for op in m.subgraphs[0].operators}
    assert written == set(_VERSIONS) - {"SELECT_V2"}  # That one becomes an IF, tested with those.
    write_files(tmp_path / "axes", tflm_bundle(on_axes, "model"))
    steps = graphs.sample_inputs(graphs.on_axes(), 2)
    assert TflmProgram(tmp_path / "axes" / "tflm", steps).run().ready
    write_files(tmp_path / "functions", tflm_bundle(functions, "model"))
    steps = graphs.sample_inputs(normalised, 2)
    assert TflmProgram(tmp_path / "functions" / "tflm", steps).run().ready
    write_files(tmp_path, tflm_bundle(content, "model"))
    program = TflmProgram(tmp_path / "tflm", np.arange(2))
    assert program.run().ready
    faulty = with_zeroed_ops(content, zeroing_faults(content)["every MUL"])
    printed = program.run(instead=faulty, self_test=False)
    assert printed.ready and printed.stepped and printed.failed


def stepper(content, runtime="litert"):
    """From `x` and the states end to end, to `y` and the next states end to end."""
    litert = LiteRT(content)
    litert.allocate()
    invoke = TfliteMicro(content) if runtime == "tflm" else litert
    ends = np.cumsum([tensor["shape"].prod() for tensor in litert.inputs])

    def step(inputs):
        parts = np.split(inputs.astype(np.int16)[None], ends[:-1], axis=1)
        return np.concatenate(invoke(*parts), axis=None).astype(int)

    return step


def passes(step, trials):
    outputs = [step(trial.inputs)[trial.places] for trial in trials]
    return all(((t.low <= y) & (y <= t.high)).all() for t, y in zip(trials, outputs, strict=True))


def test_in_a_memory_that_never_fills_only_a_harmless_fault_passes(runtimes, tmp_path):
    """Its state is so small that some recurrent products are worth less than a count of tanh."""
    data = noise(32, 20, 2)
    export.convert(slow(kgate.LSTM(16), [-1, 1]), data, tmp_path, ["micro"])
    content = (tmp_path / "micro.tflite").read_bytes()
    trials, right = choose_trials(content, 0), export.Stream(content).run(data.reshape(-1, 2))
    assert all(passes(stepper(content, runtime), trials) for runtime in runtimes)
    for fault, positions in zeroing_faults(content).items():
        if passes(stepper(faulty := with_zeroed_ops(content, positions)), trials):
            error = export.Stream(faulty).run(data.reshape(-1, 2)) - right
            assert (np.sqrt(np.mean(error**2, axis=0)) < 0.02 * right.std(axis=0)).all(), fault


@pytest.mark.parametrize("graph", [graphs.gru(40, 32), graphs.lstm(9, 64)])
def test_even_a_lost_matrix_of_rounding_errors_is_noticed(graph, runtimes):
    y = graphs.apply("softmax", graphs.apply("multiply", graph.outputs[0], graphs.constant(30, 3)))
    graph = graphs.with_second_matrices(StepGraph(graph.inputs, (y, *graph.outputs[1:])))
    content = micro_file(micro_ready(graph))
    trials = choose_trials(content, 0)
    assert all(passes(stepper(content, runtime), trials) for runtime in runtimes)
    for fault, positions in zeroing_faults(content).items():
        assert not passes(stepper(with_zeroed_ops(content, positions)), trials), fault


@pytest.mark.parametrize("seed", range(40))
def test_in_a_random_graph_only_a_harmless_fault_passes(seed, runtimes):
    content = micro_file(micro_ready(graphs.random_graph(seed), steps=4))
    trials, right = choose_trials(content, 0), stepper(content)
    assert all(passes(stepper(content, runtime), trials) for runtime in runtimes)
    random = np.random.default_rng(seed)
    for fault, positions in zeroing_faults(content).items():
        wrong = stepper(with_zeroed_ops(content, positions))
        if passes(wrong, trials):
            for size in np.geomspace(100, 32767, 50):
                inputs = random.uniform(-size, size, len(trials[0].inputs))
                assert np.abs(wrong(inputs) - right(inputs)).max() <= 16, fault
