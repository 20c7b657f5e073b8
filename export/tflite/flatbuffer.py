"""What every .tflite file has in common: its tensor names, signature and metadata."""

import copy
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from export.metadata import METADATA_NAME, Metadata

IDENTIFIER = b"TFL3"
OP_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_TYPE_NAMES = {code: name for name, code in vars(schema.TensorType).items() if name.isupper()}


class _AlignedBuffer(schema.BufferT):
    """Python's packer aligns bytes to 4, and kernels read int64 biases and vectors in place."""

    def Pack(self, builder: flatbuffers.Builder) -> int:
        if self.data is not None:
            builder.Prep(16, len(self.data))
        return super().Pack(builder)


def unpack(content: bytes) -> schema.ModelT:
    return schema.ModelT.InitFromPackedBuf(content, 0)


def pack(model: schema.ModelT, metadata: Metadata, length: int = 1) -> bytes:
    """The file's bytes. Names the inputs and outputs of `model`, and replaces its metadata.

    A file that takes a whole sequence starts out sized for `length` steps, since Android allocates
    before the caller can resize, and a convolution fails on a single step.
    """
    graph = model.subgraphs[0]
    x = graph.tensors[graph.inputs[0]]
    if x.shapeSignature is not None:
        x.shape = [length if size < 0 else size for size in x.shapeSignature]
    # A cell that delays a state returns an input, which carrying the states over would overwrite.
    separate_outputs(model, graph, graph.inputs)
    states = [f"state_{i}" for i in range(len(graph.outputs) - 1)]
    flags = [f"flag_{i}" for i in range(len(graph.inputs) - len(graph.outputs))]

    def named(names: list[str], indices: Any) -> list[schema.TensorMapT]:
        maps = [schema.TensorMapT(name, int(i)) for name, i in zip(names, indices, strict=True)]
        for entry in maps:
            graph.tensors[entry.tensorIndex].name = entry.name
        return maps

    for tensor in (tensor for subgraph in model.subgraphs for tensor in subgraph.tensors):
        tensor.name = None  # They would take a tenth of a small model's flash.
    signature = schema.SignatureDefT(
        outputs=named(["y", *(f"next_{state}" for state in states)], graph.outputs),
        inputs=named(["x", *states, *flags], graph.inputs),
        signatureKey="step" if metadata.streaming else "sequence",
    )
    model.signatureDefs, model.description = [signature], "kgate"

    # Renumbering drops buffers that nothing reads. By convention, buffer 0 is the empty one.
    contents: dict[bytes, int] = {b"": 0}
    for tensor in (tensor for subgraph in model.subgraphs for tensor in subgraph.tensors):
        data = model.buffers[tensor.buffer].data
        tensor.buffer = contents.setdefault(b"" if data is None else bytes(data), len(contents))
    model.metadata = [schema.MetadataT(METADATA_NAME, len(contents))]
    model.buffers = [
        _AlignedBuffer(np.frombuffer(data, np.uint8) if data else None)
        for data in (*contents, metadata.to_json().encode())
    ]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), IDENTIFIER)
    return bytes(builder.Output())


def separate_outputs(model: schema.ModelT, graph: schema.SubGraphT, taken: Any = ()) -> None:
    """Copies an output that is also another output, or one of the tensors `taken`."""
    graph.outputs, graph.operators = list(graph.outputs), graph.operators or []
    for position, index in enumerate(graph.outputs):
        if index in (*taken, *graph.outputs[:position]):
            tensor = graph.tensors[index]
            shape = tensor.shape if tensor.shapeSignature is None else tensor.shapeSignature
            inputs = [index, new_tensor(model, graph, np.array(shape, np.int32), constant=True)]
            graph.outputs[position] = len(graph.tensors)
            graph.operators.append(new_operator(model, "RESHAPE", 1, inputs, len(graph.tensors)))
            graph.tensors.append(copy.copy(tensor))


def stored_metadata(content: bytes) -> bytes | None:
    """The JSON that `pack` stored, if any."""
    model = schema.Model.GetRootAs(content)
    for entry in map(model.Metadata, range(model.MetadataLength())):
        if entry.Name() == METADATA_NAME.encode() and entry.Buffer() < model.BuffersLength():
            return bytes(model.Buffers(entry.Buffer()).DataAsNumpy())
    return None


def op_name(model: schema.ModelT, operator: schema.OperatorT) -> str:
    code = model.operatorCodes[operator.opcodeIndex]
    return OP_NAMES[max(code.builtinCode, code.deprecatedBuiltinCode)]


def all_operators(model: schema.ModelT) -> list[schema.OperatorT]:
    return [operator for graph in model.subgraphs for operator in graph.operators or ()]


def dtype_of(tensor: schema.TensorT) -> np.dtype:
    return np.dtype(_TYPE_NAMES[tensor.type].lower())


def new_tensor(
    model: schema.ModelT,
    graph: schema.SubGraphT,
    like: np.ndarray,
    scale: np.ndarray | float | None = None,
    *,
    constant: bool,
) -> int:
    """Adds a tensor of the shape and type of `like`, with a zero point of 0. Returns its index."""
    tensor = schema.TensorT(list(like.shape), getattr(schema.TensorType, like.dtype.name.upper()))
    if constant:
        tensor.buffer = len(model.buffers)
        model.buffers.append(schema.BufferT(like.tobytes()))
    if scale is not None:
        scales = np.atleast_1d(scale).astype(np.float32)
        zeros = np.zeros(len(scales), np.int64)
        tensor.quantization = schema.QuantizationParametersT(scale=scales, zeroPoint=zeros)
    graph.tensors.append(tensor)
    return len(graph.tensors) - 1


def new_operator(
    model: schema.ModelT,
    name: str,
    version: int,
    inputs: list[int],
    output: int,
    options: Any = None,
) -> schema.OperatorT:
    """An operator for the caller to place, whose code is registered in `model`."""
    code = getattr(schema.BuiltinOperator, name)
    known = [(entry.builtinCode, entry.version) for entry in model.operatorCodes]
    if (code, version) not in known:
        known.append((code, version))
        model.operatorCodes.append(
            schema.OperatorCodeT(min(code, 127), version=version, builtinCode=code)
        )
    operator = schema.OperatorT(known.index((code, version)), inputs, [output])
    if options is not None:
        kind = type(options).__name__.removesuffix("T")
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, kind)
        operator.builtinOptions = options
    return operator
