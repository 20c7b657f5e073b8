"""Last passes over the ops of micro.tflite."""

import copy
from collections import defaultdict

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from export.tflite.flatbuffer import new_operator, new_tensor, op_name

# The ops that LiteRT may let write over their input.
_IN_PLACE = {"ADD", "SUB", "MUL", "DIV", "SOFTMAX", "RESHAPE"}


def drop_unread(graph: schema.SubGraphT) -> None:
    """Takes out the ops that turned out not to be needed, and their tensors."""
    needed, kept = set(graph.outputs), []
    for operator in reversed(graph.operators):
        if operator.outputs[0] in needed:
            kept.append(operator)
            needed.update(operator.inputs)
    order = sorted((needed | set(graph.inputs)) - {-1})
    number = {old: new for new, old in enumerate(order)} | {-1: -1}
    graph.tensors, graph.operators = [graph.tensors[old] for old in order], kept[::-1]
    for owner in (graph, *kept):
        owner.inputs = [number[old] for old in owner.inputs]
        owner.outputs = [number[old] for old in owner.outputs]


def guard_reshapes(model: schema.ModelT, slice_version: int) -> None:
    """Copies a tensor that LiteRT would overwrite while it is still needed.

    A RESHAPE shares its input's memory. Before an op works in place, LiteRT counts the readers of
    its input and of the first tensor in that memory, but not of those in between.
    """
    (graph,) = model.subgraphs
    writers = {operator.outputs[0]: op_name(model, operator) for operator in graph.operators}
    readers = defaultdict(list)
    for operator in graph.operators:
        for index in operator.inputs:
            readers[index].append(op_name(model, operator))
    for operator in [op for op in graph.operators if op_name(model, op) == "RESHAPE"]:
        source, overwritten = operator.inputs[0], _IN_PLACE & {*readers[operator.outputs[0]]}
        if overwritten and writers.get(source) in _IN_PLACE and len(readers[source]) > 1:
            shape = np.array(graph.tensors[source].shape, np.int32)
            whole = [new_tensor(model, graph, part, constant=True) for part in (0 * shape, shape)]
            operator.inputs[0] = len(graph.tensors)
            graph.tensors.append(copy.copy(graph.tensors[source]))
            copying = new_operator(
                model, "SLICE", slice_version, [source, *whole], operator.inputs[0]
            )
            graph.operators.insert(graph.operators.index(operator), copying)
