"""The android/ folder: mobile.tflite, and the Java class that runs it."""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from export.bundles.rendering import rendered
from export.metadata import Metadata
from export.stream import LARGEST_INPUT, Stream
from export.tflite.runtimes import LiteRT

_KNOWN_STEPS = 8
_KNOWN_OUTPUTS = 16
_TEXTS_PER_JAVA_CLASS = 4000


@dataclass(frozen=True)
class KnownAnswers:
    """Made-up inputs `[steps, inputs]`, the first few outputs of each, and their tolerances."""

    xs: np.ndarray
    ys: np.ndarray
    tolerance: np.ndarray


def android_bundle(content: bytes, name: str, spread: np.ndarray) -> dict[str, str | bytes]:
    """The files that run mobile.tflite's `content`, by their path below the export's folder.

    `spread` is roughly how much each of its inputs varies.
    """
    stream, runtime = Stream(content), LiteRT(content)
    metadata = stream.metadata
    steps = _KNOWN_STEPS if metadata.streaming else runtime.inputs[0]["shape"][1]
    xs = _made_up_inputs(metadata, steps, spread)
    ys = np.atleast_1d(stream.run(xs))
    ys = ys.reshape(-1, _row_size(runtime, ys))
    class_name = "".join(word[:1].upper() + word[1:] for word in name.split("_")) + "Stream"
    sources = rendered(
        "android",
        {f"{class_name}.java": "Stream.java", "README.md": "README.md"},
        metadata,
        name=name,
        class_name=class_name,
        outputs=ys.shape[1],
        tensors=len(runtime.inputs),
        known=_known_answers(xs, ys),
        spread=spread,
        largest_input=LARGEST_INPUT,
        texts_per_class=_TEXTS_PER_JAVA_CLASS,
    )
    return {"android/mobile.tflite": content, **sources}


def _row_size(runtime: LiteRT, ys: np.ndarray) -> int:
    """The last axis of the output, unless that is time."""
    return ys.shape[-1] if runtime.outputs[0]["shape_signature"][-1] > 0 or ys.ndim > 1 else 1


def _made_up_inputs(metadata: Metadata, steps: int, spread: np.ndarray) -> np.ndarray:
    """Noise that holds none of the user's data. The Java self-test makes the same numbers."""
    count = steps * (len(metadata.input_fill) or 1)
    seeds = accumulate(range(count), lambda s, _: (s * 1664525 + 1013904223) % 2**32, initial=0)
    noise = np.array(list(seeds)[1:], np.uint32).reshape(steps, -1)
    if metadata.token_count:
        return ((noise >> 1) % metadata.token_count).astype(np.int32)
    signed = (noise.view(np.int32) >> 16).astype(np.float32) / 32768
    return np.array(metadata.input_fill, np.float32) + spread * signed


def _known_answers(xs: np.ndarray, ys: np.ndarray) -> KnownAnswers:
    moved = np.ptp(ys, axis=0) if len(ys) > 1 else np.abs(ys[0])
    # An output that happens to rest is judged like a typical one.
    moved = np.maximum(moved, np.quantile(moved, 0.5, method="lower"))
    # A phone's kernels round each matrix's input to 8 bits in their own way.
    tolerance = 0.1 * moved + 1e-4 * np.abs(ys).max(axis=0)
    return KnownAnswers(xs, ys[:_KNOWN_STEPS, :_KNOWN_OUTPUTS], tolerance[:_KNOWN_OUTPUTS])
