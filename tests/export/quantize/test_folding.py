import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from export.metadata import Metadata
from export.quantize.calibration import Calibration
from export.quantize.forms.folding import fold
from export.quantize.measuring.channels import Channels
from export.stream import Stream
from export.targets.micro import Micro
from kgate.graph import Node, StepGraph, evaluate

OPS = ("linear", "add", "subtract", "multiply", "scale", "shift", "tanh", "shuffle", "blend")


def random_graph(ops, seed):
    """A step of one state, all of whose values have four elements."""
    random = np.random.default_rng(seed)
    nodes = [Node("input", 4), Node("input", 4)]

    def constant(value):
        return Node("constant", 4, value=np.full(4, value, np.float32))

    for op in ops:
        a, b = nodes[-1], nodes[random.integers(len(nodes))]
        if op == "linear":
            node = Node(op, 4, (a,), (random.normal(0, 0.5, (4, 4)).astype(np.float32),))
        elif op in ("scale", "shift"):
            kind = "multiply" if op == "scale" else "add"
            node = Node(kind, 4, (a, constant(random.normal(size=4))))
        elif op == "shuffle":
            parts = Node("slice", 3, (a,), start=1), Node("slice", 1, (b,), start=2)
            node = Node("concatenate", 4, parts)
        elif op == "blend":
            z = Node("sigmoid", 4, (a,))
            written = Node("multiply", 4, (Node("subtract", 4, (constant(1), z)), a))
            node = Node("add", 4, (Node("multiply", 4, (z, b)), written))
        else:
            node = Node(op, 4, (a,) if op == "tanh" else (a, b))
        nodes.append(node)
    state = Node("tanh", 4, (nodes[random.integers(len(nodes))],))
    return StepGraph(tuple(nodes[:2]), (nodes[-1], state))


@settings(max_examples=150)
@given(st.lists(st.sampled_from(OPS), max_size=8), st.integers(0, 999))
def test_folding_keeps_the_meaning(ops, seed):
    graph, random = random_graph(ops, seed), np.random.default_rng(seed)
    x, state = random.normal(size=(2, 5, 4))
    offset, scale = random.normal(size=4), random.uniform(0.5, 2, 4)
    folded = fold(graph, offset, scale)
    before = evaluate(graph, [x * scale + offset, state])
    after = evaluate(folded.recurrence, [x, state])
    y = folded.outputs([x, state])
    np.testing.assert_allclose(y, before[graph.outputs[0]], rtol=1e-3, atol=1e-3)
    np.testing.assert_allclose(
        after[folded.recurrence.outputs[0]], before[graph.outputs[1]], atol=1e-3
    )


@settings(max_examples=12)
@given(st.lists(st.sampled_from(OPS), min_size=3, max_size=6), st.integers(0, 999))
def test_any_graph_runs_in_integers(runtimes, ops, seed):
    graph = random_graph(ops, seed)
    xs = np.random.default_rng(seed).uniform(-1, 1, (300, 4)).astype(np.float32)
    integer = Calibration.of(graph, [xs], Channels.of([xs])).integer()
    expected, state = [], np.zeros((1, 4), np.float32)
    for x in xs[:40]:
        values = evaluate(graph, [x[None], state])
        y, state = (values[node] for node in graph.outputs)
        expected.append(y[0])
    content = Micro().content(integer, Metadata())
    for runtime in runtimes:
        error = np.abs(Stream(content, runtime).run(xs[:40]) - expected).max()
        assert error <= 0.03 * np.abs(expected).max() + 1e-3
