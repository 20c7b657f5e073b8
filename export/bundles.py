"""The tflm/ and android/ folders: a .tflite file with the code that runs it, and a self-test."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from export.c.text import render
from export.flatbuffer import op_name, unpack
from export.metadata import Metadata
from export.runtimes import LiteRT
from export.stream import LARGEST_INPUT, Stream

_TEMPLATES = Path(__file__).parent / "templates"
_KNOWN_STEPS = 8
_KNOWN_OUTPUTS = 16
_TEXTS_PER_JAVA_CLASS = 4000
# With CMSIS-NN these kernels have an int16-only form, which leaves their other code out of flash.
_INT16_KERNELS = ("ADD", "FULLY_CONNECTED", "SOFTMAX")


@dataclass(frozen=True)
class KnownAnswers:
    """Made-up inputs `[steps, inputs]`, the first few outputs of each, and their tolerances."""

    xs: np.ndarray
    ys: np.ndarray
    tolerance: np.ndarray


@dataclass(frozen=True)
class Arena:
    """TFLite Micro's arena needs at most `bytes + pointers * sizeof(void*)`."""

    bytes: int
    pointers: int


def tflm_bundle(content: bytes, name: str) -> dict[str, str]:
    """The files that run micro.tflite's `content`, by their path below the export's folder."""
    model, stream = unpack(content), Stream(content)
    metadata = stream.metadata
    spread = np.array(metadata.input_scale, np.float32) / 8
    xs = _made_up_inputs(metadata, _KNOWN_STEPS, metadata.input_offset, spread)
    values = _interface(content, metadata) | {
        "content": content,
        "size": len(content),
        "ops": sorted({_registration(op_name(model, op)) for op in model.subgraphs[0].operators}),
        "arena": _arena(model),
        "known": _known_answers(xs, stream.run(xs), 0.02, 4 * stream.output_unit),
        "scaling": {
            "InputOffset": metadata.input_offset,
            "InputUnit": stream.input_unit,
            "OutputOffset": metadata.output_offset,
            "OutputUnit": stream.output_unit,
        },
    }
    files = {
        f"{name}_tflm.h": "stream.h",
        f"{name}_tflm.cc": "stream.cc",
        f"{name}_tflm_data.cc": "data.cc",
        f"{name}_tflm_self_test.cc": "self_test.cc",
        "README.md": "README.md",
    }
    return _rendered("tflm", files, name=name, **values)


def android_bundle(content: bytes, name: str, spread: np.ndarray) -> dict[str, str | bytes]:
    """The same for mobile.tflite. `spread` is roughly how much each of its inputs varies."""
    stream = Stream(content)
    metadata = stream.metadata
    values = _interface(content, metadata)
    steps = _KNOWN_STEPS if metadata.streaming else LiteRT(content).inputs[0]["shape"][1]
    xs = _made_up_inputs(metadata, steps, metadata.input_fill, spread)
    ys = np.atleast_1d(stream.run(xs))
    ys = ys.reshape(-1, values["outputs"] if metadata.streaming else _row_size(content, ys))
    class_name = "".join(word[:1].upper() + word[1:] for word in name.split("_")) + "Stream"
    values |= {
        "class_name": class_name,
        "outputs": ys.shape[1],
        # A phone's kernels round each matrix's input to 8 bits in their own way.
        "known": _known_answers(xs, ys, 0.1, 1e-4 * np.abs(ys).max(axis=0)),
        "spread": spread,
        "largest_input": LARGEST_INPUT,
        "texts_per_class": _TEXTS_PER_JAVA_CLASS,
    }
    files = {f"{class_name}.java": "Stream.java", "README.md": "README.md"}
    return {"android/mobile.tflite": content, **_rendered("android", files, name=name, **values)}


def _rendered(folder: str, templates: dict[str, str], **values: object) -> dict[str, str]:
    return {
        f"{folder}/{file}": render(f"{folder}/{template}.j2", _TEMPLATES, **values)
        for file, template in templates.items()
    }


def _interface(content: bytes, metadata: Metadata) -> dict:
    runtime = LiteRT(content)
    sizes = [int(s["shape"].prod()) * np.dtype(s["dtype"]).itemsize for s in runtime.inputs[1:]]
    return {
        "metadata": metadata,
        "inputs": len(metadata.input_fill or metadata.input_offset),
        "outputs": int(runtime.outputs[0]["shape"].prod()),
        "states": list(zip(accumulate(sizes, initial=0), sizes, strict=False)),
        "state_bytes": sum(sizes),
        "texts": {
            "Features": metadata.features,
            "Labels": metadata.labels,
            "Vocabulary": metadata.vocabulary,
        },
    }


def _row_size(content: bytes, ys: np.ndarray) -> int:
    """The last axis of a whole sequence's output, unless that is time."""
    signature = LiteRT(content).outputs[0]["shape_signature"]
    return ys.shape[-1] if signature[-1] > 0 or ys.ndim > 1 else 1


def _made_up_inputs(
    metadata: Metadata, steps: int, centre: Sequence[float], spread: np.ndarray
) -> np.ndarray:
    """Noise that holds none of the user's data. The Java self-test makes the same numbers."""
    count = steps * (len(centre) or 1)
    seeds = accumulate(range(count), lambda s, _: (s * 1664525 + 1013904223) % 2**32, initial=0)
    noise = np.array(list(seeds)[1:], np.uint32).reshape(steps, -1)
    if metadata.token_count:
        return ((noise >> 1) % metadata.token_count).astype(np.int32)
    signed = (noise.view(np.int32) >> 16).astype(np.float32) / 32768
    return np.array(centre, np.float32) + spread * signed


def _known_answers(xs: np.ndarray, ys: np.ndarray, share: float, floor: np.ndarray) -> KnownAnswers:
    """Each output may be off by `floor`, plus a `share` of how far the outputs move."""
    moved = np.ptp(ys, axis=0) if len(ys) > 1 else np.abs(ys[0])
    # An output that happens to rest is judged like a typical one.
    tolerance = share * np.maximum(moved, np.quantile(moved, 0.5, method="lower")) + floor
    return KnownAnswers(xs, ys[:_KNOWN_STEPS, :_KNOWN_OUTPUTS], tolerance[:_KNOWN_OUTPUTS])


def _registration(op: str) -> str:
    kernel = f"tflite::Register_{op}_INT16()" if op in _INT16_KERNELS else ""
    return f"Add{op.title().replace('_', '')}({kernel})"


def _arena(model: schema.ModelT) -> Arena:
    """From the file alone, since TFLite Micro's Python package exists for few machines."""
    graph = model.subgraphs[0]
    operators, tensors = graph.operators, graph.tensors
    born = dict.fromkeys(graph.inputs, 0) | {op.outputs[0]: t for t, op in enumerate(operators)}
    last = {i: t for t, op in enumerate(operators) for i in op.inputs}
    last |= dict.fromkeys(graph.outputs, len(operators))
    live = np.zeros(len(operators) + 1, int)
    for index, start in born.items():
        live[start : last.get(index, start) + 1] += 2 * np.prod(tensors[index].shape) + 16
    # The memory planner's scratch space shares the place of the activations.
    head = max(int(live.max()) * 5 // 4, 56 * len(tensors))
    tables = 2100 * sum(op_name(model, op) == "SOFTMAX" for op in operators)
    return Arena(
        bytes=head + tables + 72 * len(operators) + 512,
        pointers=10 * len(operators) + 4 * len(tensors) + 32 * len(graph.inputs) + 64,
    )
