"""The android/ folder: mobile.tflite, and the Java class that runs it."""

from dataclasses import replace

import numpy as np

from export.bundles.known_answers import (
    KnownAnswers,
    known_translation,
    made_up_inputs,
    made_up_steps,
)
from export.bundles.rendering import rendered
from export.decisions.translation import translate
from export.origins import Origins
from export.stream import LARGEST_INPUT, Stream
from export.tflite.runtimes import LiteRT

_KNOWN_STEPS = 8
_KNOWN_OUTPUTS = 16
_TEXTS_PER_JAVA_CLASS = 4000


def android_bundle(content: bytes, name: str, spread: np.ndarray) -> dict[str, str | bytes]:
    """The files that run mobile.tflite's `content`, by their path below the export's folder.

    `spread` is roughly how much each of its inputs varies.
    """
    stream, runtime = Stream(content).without_origins(), LiteRT(content)
    metadata = stream.metadata
    # A made-up id beside features is no whole number. The file cuts it to one.
    stream.metadata = replace(metadata, input_parts=())
    steps = _KNOWN_STEPS if metadata.streaming else runtime.inputs[0]["shape"][1]
    skipped = 0
    if schedule := metadata.schedule:  # The steps that are checked must be past the first answer.
        skipped = max(schedule.delay + 3 * schedule.stride - steps, 0)
    steps += skipped
    xs = made_up_inputs(steps, metadata.input_fill, spread, metadata.token_count)
    unanswered = schedule.delay if schedule else 0
    if call := metadata.seq2seq:
        xs = made_up_steps(call, _KNOWN_STEPS)
        skipped = unanswered = len(xs) - _KNOWN_STEPS
    ys = _rows(runtime, stream.run(xs))
    tolerance = _tolerance(ys[unanswered:])
    first = slice(_KNOWN_OUTPUTS)
    class_name = "".join(word[:1].upper() + word[1:] for word in name.split("_")) + "Stream"
    sources = rendered(
        "android",
        {f"{class_name}.java": "Stream.java", "README.md": "README.md"},
        metadata,
        name=name,
        class_name=class_name,
        outputs=ys.shape[1],
        tensors=len(runtime.inputs),
        results=len(runtime.outputs),
        skipped=skipped,
        decision=metadata.decision and translate(metadata.decision, ".", metadata.is_fed),
        has_history=stream.has_history,
        known=KnownAnswers(xs, ys[skipped:][:_KNOWN_STEPS, first], tolerance[first]),
        translated=call and known_translation(call, lambda ids: next(stream.run_each([ids]))),
        spread=spread,
        origin_limits=Origins.of(metadata).limits(metadata.input_fill, 4 * spread),
        largest_input=LARGEST_INPUT,
        texts_per_class=_TEXTS_PER_JAVA_CLASS,
    )
    return {"android/mobile.tflite": content, **sources}


def _rows(runtime: LiteRT, ys: np.ndarray) -> np.ndarray:
    """A row is the last axis of the output, unless that is time."""
    ys = np.atleast_1d(ys)
    wide = runtime.outputs[0]["shape_signature"][-1] > 0 or ys.ndim > 1
    return ys.reshape(-1, ys.shape[-1] if wide else 1)


def _tolerance(ys: np.ndarray) -> np.ndarray:
    moved = np.ptp(ys, axis=0) if len(ys) > 1 else np.abs(ys[0])
    # An output that happens to rest is judged like a typical one.
    moved = np.maximum(moved, np.quantile(moved, 0.5, method="lower"))
    # A phone's kernels round each matrix's input to 8 bits in their own way.
    return 0.1 * moved + 1e-4 * np.abs(ys).max(axis=0)
