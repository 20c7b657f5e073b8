"""mobile.tflite: a float file whose large matrices are stored, and multiplied, in int8.

The converter could do this too, but for all matrices or none. A few must stay float: the mel
filters, and any that reads channels of very different sizes, since LiteRT rounds a matrix's input
to 8 bits with one scale.
"""

from collections.abc import Callable, Collection, Iterator

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from export.quantize.weights import WeightFormat
from export.tflite.flatbuffer import new_operator, new_tensor, op_name, unpack

# Below this many weights, rounding the input takes longer than int8 saves.
_SMALLEST = 1024
# The axis of the outputs in these ops' weights. They multiply in floats, so only the file shrinks.
_OUTPUT_AXES = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "TRANSPOSE_CONV": 0, "BATCH_MATMUL": -1}
_WEIGHTS_INPUT = {"FULLY_CONNECTED": 1, "GATHER": 0, **dict.fromkeys(_OUTPUT_AXES, 1)}


def choose_matrices(content: bytes, harm: Callable[[list[bytes]], float]) -> list[bytes]:
    """The matrices to round, each named by its bytes: as many as keep `harm` at or below 1."""
    chosen = list(dict.fromkeys(matrix.tobytes() for *_, matrix in _matrices(unpack(content))))
    if harm(chosen) <= 1:
        return chosen
    chosen.sort(key=lambda matrix: np.nan_to_num(harm([matrix]), nan=np.inf))
    chosen = chosen[:-1]
    while chosen and not harm(chosen) <= 1:
        chosen.pop()
    return chosen


def mobile_model(content: bytes, chosen: Collection[bytes]) -> schema.ModelT:
    """The float file `content`, with the `chosen` matrices in int8."""
    model = unpack(content)
    for graph, operator, matrix in list(_matrices(model)):
        if matrix.tobytes() in chosen:
            rounders = {"FULLY_CONNECTED": _round_weights, "GATHER": _round_table}
            rounders.get(op_name(model, operator), _round_kernel)(model, graph, operator, matrix)
    for graph in model.subgraphs:
        _empty_unread(graph)
    return model


def _matrices(
    model: schema.ModelT,
) -> Iterator[tuple[schema.SubGraphT, schema.OperatorT, np.ndarray]]:
    for graph in model.subgraphs:
        for operator in graph.operators or ():
            position = _WEIGHTS_INPUT.get(op_name(model, operator))
            if position is None:
                continue
            tensor = graph.tensors[operator.inputs[position]]
            data = model.buffers[tensor.buffer].data
            if tensor.type == schema.TensorType.FLOAT32 and np.size(data) >= 4 * _SMALLEST:
                yield graph, operator, np.frombuffer(data, np.float32).reshape(tensor.shape)


def _int8(
    model: schema.ModelT, graph: schema.SubGraphT, matrix: np.ndarray, *, per_row: bool
) -> tuple[int, np.ndarray]:
    rounded, scales = WeightFormat(per_row).plain(matrix.T)
    return new_tensor(model, graph, rounded.T, scales, constant=True), scales


def _round_weights(
    model: schema.ModelT, graph: schema.SubGraphT, operator: schema.OperatorT, matrix: np.ndarray
) -> None:
    x, _, *bias = operator.inputs
    options = operator.builtinOptions
    options.asymmetricQuantizeInputs = True
    inputs = [x, _int8(model, graph, matrix, per_row=True)[0], *bias]
    hybrid = new_operator(model, "FULLY_CONNECTED", 12, inputs, operator.outputs[0], options)
    graph.operators[graph.operators.index(operator)] = hybrid


def _round_kernel(
    model: schema.ModelT, graph: schema.SubGraphT, operator: schema.OperatorT, kernel: np.ndarray
) -> None:
    axis = _OUTPUT_AXES[op_name(model, operator)] % kernel.ndim
    by_output = np.moveaxis(kernel, axis, -1)
    rounded, scales = WeightFormat(per_row=True).plain(by_output.reshape(-1, kernel.shape[axis]))
    rounded = np.moveaxis(rounded.reshape(by_output.shape), -1, axis)
    stored = new_tensor(model, graph, rounded, scales, constant=True)
    graph.tensors[stored].quantization.quantizedDimension = axis
    x, _, *others = operator.inputs
    operator.inputs = [x, new_tensor(model, graph, kernel, constant=False), *others]
    widening = new_operator(model, "DEQUANTIZE", 5, [stored], operator.inputs[1])
    graph.operators.insert(graph.operators.index(operator), widening)


def _round_table(
    model: schema.ModelT, graph: schema.SubGraphT, operator: schema.OperatorT, matrix: np.ndarray
) -> None:
    table, scale = _int8(model, graph, matrix, per_row=False)
    result = graph.tensors[operator.outputs[0]]
    rows = new_tensor(model, graph, np.zeros(result.shape, np.int8), scale, constant=False)
    graph.tensors[rows].shapeSignature = result.shapeSignature
    position = graph.operators.index(operator)
    graph.operators[position : position + 1] = [
        new_operator(
            model, "GATHER", 2, [table, operator.inputs[1]], rows, operator.builtinOptions
        ),
        new_operator(model, "DEQUANTIZE", 2, [rows], operator.outputs[0]),
    ]


def _empty_unread(graph: schema.SubGraphT) -> None:
    """Frees the float matrices. Their tensors stay, empty, so that no index changes."""
    used = {*graph.inputs, *graph.outputs}
    used.update(
        i for operator in graph.operators or () for i in (*operator.inputs, *operator.outputs)
    )
    for index in set(range(len(graph.tensors))) - used:
        graph.tensors[index] = schema.TensorT(shape=[0])
