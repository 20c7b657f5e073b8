"""An op from outside the packages: one class, and one entry in the table."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import kgate
from export import ExportError
from export.quantize.calibration import Calibration
from export.quantize.integer import UNIT_SCALE
from export.quantize.measuring.channels import Channels
from kgate.graph import OPS, ElementwiseOp, UnsupportedOp, elementwise, evaluate, expand, freeze
from kgate.graph.nodes import apply, scaled
from tests.kgate.support import assert_close, normal, randomise, results


class SineOp(ElementwiseOp):
    name = "sine"
    traced_from = elementwise("Sin")

    def value(self, node, x):
        return np.sin(x)

    def bounds(self, node, x):
        return -1.0, 1.0

    def gradient(self, node, g, y, x):
        return [g * np.cos(x)]


@pytest.fixture
def add(monkeypatch):
    monkeypatch.delitem(OPS["function"].traced_from, "Sin")  # As if kgate did not have it.
    return lambda op: monkeypatch.setitem(OPS, op.name, op)


def layer_of(activation=keras.ops.sin):
    return randomise(kgate.RNN(kgate.GRUCell(5, activation=activation), return_sequences=True), 3)


def step_graph(layer):
    return freeze(lambda x, h: layer.cell(x, [h]), [tf.TensorSpec([None, n]) for n in (3, 5)])


def assert_trains_as_in_keras(layer):
    x, mask = normal(4, 6, 3), normal(4, 6, seed=1) > -1
    compiled = results(layer, x, mask)
    assert layer.last_path.name == "compiled", layer.last_path
    with kgate.scan_path("keras"):
        assert_close(compiled, results(layer, x, mask))


def calibrated_range(layer):
    sequences = list(3 * normal(8, 20, 3))
    calibration = Calibration.of(step_graph(layer), sequences, Channels.of(sequences), False)
    integer = calibration.integer()
    (node,) = (node for node in integer.graph.nodes if node.op == "sine")
    return integer.scales[node] / UNIT_SCALE


def test_a_cell_with_it_trains_in_the_compiled_scan_with_the_gradients_of_keras(add):
    layer = layer_of()
    layer(normal(4, 6, 3))
    assert layer.last_path.name == "keras" and "Sin" in layer.last_path.reason
    add(SineOp())
    assert_trains_as_in_keras(layer)


def test_it_is_traced_and_evaluated(add):
    layer, x, h = layer_of(), normal(4, 3), normal(4, 5, seed=1)
    with pytest.raises(UnsupportedOp, match="Sin"):
        step_graph(layer)
    add(SineOp())
    graph = step_graph(layer)
    assert "sine" in {node.op for node in graph.nodes}
    assert_close([evaluate(graph, [x, h])[graph.outputs[0]]], [layer.cell(x, [h])[0]])


@pytest.mark.parametrize(("bound", "expected"), [(1.0, 1), (2.0, 2), (np.inf, 4)])
def test_its_bounds_narrow_the_range_that_the_data_and_its_headroom_ask_for(add, bound, expected):
    class Bounded(SineOp):
        def bounds(self, node, x):
            return -bound, 1.0

    add(Bounded())
    assert calibrated_range(layer_of()) == expected


def test_an_op_without_bounds_is_an_error(add):
    class Boundless(ElementwiseOp):
        name, value, gradient = "sine", SineOp.value, SineOp.gradient

    class Undefined(SineOp):
        def bounds(self, node, x):
            return np.nan, 1.0

    with pytest.raises(TypeError, match=r"Boundless.*bounds"):
        add(Boundless())
    add(Undefined())
    with pytest.raises(ExportError, match="sine has no bounds"):
        calibrated_range(layer_of())


def test_a_changed_definition_gets_new_kernels(add):
    class Scaled(SineOp):
        def value(self, node, x):
            return factor * np.sin(x)

    layer, x = kgate.SimpleRNN(1, keras.ops.sin, kernel_initializer="ones"), normal(4, 1, 1)
    for factor in (1, 2):
        add(Scaled())
        assert_close([layer(x)], [factor * np.sin(x[:, 0])])


def test_it_may_take_over_a_tensorflow_op_and_have_two_inputs(add):
    class DivideOp(ElementwiseOp):
        name = "divide"
        traced_from = elementwise("RealDiv")

        def value(self, node, a, b):
            return a / b

        def bounds(self, node, a, b):
            return -np.inf, np.inf

        def gradient(self, node, g, y, a, b):
            return [g / b, -g * y / b]

    add(DivideOp())
    assert_trains_as_in_keras(layer_of(lambda x: x / (1 + x * x)))


def test_it_may_state_itself_in_other_ops(add):
    class TripleOp(SineOp):
        name = "triple"

        def value(self, node, x):
            return 3 * x

        def expanded(self, node):
            (x,) = node.inputs
            return apply("add", x, apply("double", x))

    class DoubleOp(SineOp):
        name, traced_from = "double", {}

        def expanded(self, node):
            return scaled(node.inputs[0], 2)

    add(TripleOp())
    add(DoubleOp())

    def step(x):
        with tf.name_scope("mine"):
            return tf.sin(x)

    graph, x = expand(freeze(step, [tf.TensorSpec([None, 3])])), normal(4, 3)
    assert [node.op for node in graph.nodes] == ["input", "constant", "multiply", "add"]
    assert {node.layer for node in graph.nodes[1:]} == {"mine"}
    assert_close([evaluate(graph, [x])[graph.outputs[0]]], [3 * x])
