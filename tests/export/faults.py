"""micro.tflite files, and faults planted in them so that the real runtimes show what they do."""

from dataclasses import replace

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from export.metadata import Metadata
from export.quantize.integer import UNIT_SCALE
from export.stream import Stream
from export.targets.micro import Micro
from export.tflite.flatbuffer import new_operator, new_tensor, op_name, pack, unpack
from kgate.graph import OPS, StepGraph
from tests.export.c import graphs

_TYPES = {schema.TensorType.INT8: np.int8, schema.TensorType.INT32: np.int32}


def zeroing_faults(content):
    """The positions of the ops to zero, by the fault's name: each op, and each type of op."""
    model = unpack(content)
    names = [op_name(model, op) for op in model.subgraphs[0].operators]
    single = {f"{name} {i}": [i] for i, name in enumerate(names)}
    return single | {f"every {n}": [i for i, m in enumerate(names) if m == n] for n in names}


def with_zeroed_ops(content, positions):
    """Those ops give way to a copy of constant zeros."""
    model = unpack(content)
    graph = model.subgraphs[0]
    for position in positions:
        (output,) = graph.operators[position].outputs
        tensor = graph.tensors[output]
        zeros = np.zeros(tensor.shape, _TYPES.get(tensor.type, np.int16))
        corner, shape = np.int32([0 * tensor.shape, tensor.shape])
        inputs = [new_tensor(model, graph, zeros, tensor.quantization.scale, constant=True)]
        inputs += [new_tensor(model, graph, values, constant=True) for values in (corner, shape)]
        graph.operators[position] = new_operator(model, "SLICE", 4, inputs, output)
    return pack(model, Stream(content).metadata)


def micro_file(integer, **metadata):
    known = Metadata(token_count=integer.token_count, **metadata)
    return Micro().content(integer, known)


def micro_ready(graph, steps=40):
    """A hand-made graph in integers, with the scales and separate outputs that micro needs."""
    copies = (graphs.apply("clip", node, bounds=(-np.inf, np.inf)) for node in graph.outputs)
    graph = StepGraph(graph.inputs, tuple(copies))
    integer = graphs.integer(graph, steps)
    scales = {node: np.clip(scale, 2.0**-17, 2.0**-9) for node, scale in integer.scales.items()}
    for node in graph.nodes:
        if OPS[node.op].unit_range or node.op == "slice":
            scales[node] = scales[node.inputs[0]] if node.op == "slice" else UNIT_SCALE
    for state, following in zip(graph.inputs[1:], graph.outputs[1:], strict=True):
        scales[following] = scales[state]
    return replace(integer, scales=scales, partial_scales={n: 4 * s for n, s in scales.items()})
