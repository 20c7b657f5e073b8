"""Writing ONNX files by hand, and running them in onnxruntime."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from benchmarks.published import in_onnxruntime

END = 2**63 - 1


class Graph:
    """`g.Relu(x)` adds a node and gives its output's name. An array or a list is an initializer."""

    def __init__(self, opset=20, seed=0, prefix=""):
        self.opset, self.prefix, self.random = opset, prefix, np.random.default_rng(seed)
        self.nodes, self.inputs, self.initializers = [], [], []

    def input(self, name, shape, dtype=np.float32):
        self.inputs.append(_port(name, shape, dtype))
        return name

    def weight(self, *shape):
        return self.constant(self.random.normal(0, 0.4, shape))

    def constant(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        name = f"{self.prefix}w{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(array, name))
        return name

    def __getattr__(self, op):
        def add(*inputs, outputs=1, **attributes):
            name = f"/{self.prefix}{op}_{len(self.nodes)}"
            names = [f"{name}_output_{index}" for index in range(outputs)]
            given = list(map(self.constant, inputs))
            self.nodes.append(helper.make_node(op, given, names, name, **attributes))
            return names if outputs > 1 else names[0]

        return add

    def linear(self, x, inputs, units):
        return self.Add(self.weight(units), self.MatMul(x, self.weight(inputs, units)))

    def recurrent(self, op, x, inputs, units, *more, sides=1, **attributes):
        """`more` are the op's inputs from `sequence_lens` on."""
        rows = {"LSTM": 4, "GRU": 3, "RNN": 1}[op] * units
        weights = [self.weight(sides, rows, n) for n in (inputs, units)]
        attributes |= {"direction": "bidirectional"} if sides == 2 else {}
        inputs = (x, *weights, self.weight(sides, 2 * rows), *more)
        outputs = 3 if op == "LSTM" else 2
        return getattr(self, op)(*inputs, outputs=outputs, hidden_size=units, **attributes)

    def body(self, *outputs):
        ports = list(map(helper.make_empty_tensor_value_info, outputs))
        return helper.make_graph(self.nodes, "graph", self.inputs, ports, self.initializers)

    def save(self, path, *outputs):
        """An output is a name, or a name and its shape."""
        graph = self.body()
        graph.output.extend(_port(*((o, None) if isinstance(o, str) else o)) for o in outputs)
        opsets = [helper.make_opsetid("", self.opset)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
        return path


def _port(name, shape, dtype=np.float32):
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, shape)


def run(path, **inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    # The op that it fuses from Transpose and MatMul gives wrong products with a vector.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options).run(None, inputs)


def run_steps(path, xs, **settings):
    return np.stack(list(map(in_onnxruntime(path, **settings), xs)))


def noise(*shape):
    return np.random.default_rng(1).normal(size=shape).astype(np.float32)


def assert_close(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4)
