"""For each target: build its files, write them, and run what was written against Keras."""

from bisect import bisect_left
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import numpy as np

from export import c
from export.audio import LogMel
from export.bundles import android_bundle, tflm_bundle
from export.errors import UserError
from export.files import write_files
from export.flatbuffer import pack, unpack
from export.job import Job
from export.micro import micro_metadata, micro_model
from export.mobile import choose_matrices, mobile_model
from export.results import Check, TargetResult
from export.runtimes import TfliteMicro
from export.samples import trial_sound
from export.sequences import sample
from export.stream import Stream
from export.verification import (
    FLOAT_TOLERANCE,
    INT8_TOLERANCE,
    Runner,
    Yardstick,
    cause,
    outputs_of,
)

# The runtime that a file is meant for runs every sequence. The other runs about this many steps.
_SECOND_RUNTIME_STEPS = 20_000
_NO_TFLM = "not run in TFLite Micro, whose Python package is not installed"


def write_float(job: Job) -> TargetResult:
    content = pack(unpack(job.float_file), job.metadata, job.usual_length)
    files = write_files(job.out_dir, {"float.tflite": content})
    runners: dict[str, Runner] = {"LiteRT": Stream(files[0])}
    arena, note = None, ""
    if not job.metadata.streaming:
        note = "takes a whole sequence, in LiteRT only"
    elif not TfliteMicro.installed():
        note = _NO_TFLM
    else:
        try:
            runners["TFLite Micro"] = Stream(files[0], "tflm")
            arena = TfliteMicro(content).arena_bytes
        except UserError as error:  # It has fewer ops than LiteRT.
            note = str(error)
    result = TargetResult("float", files, len(content), arena, notes=(note,) if note else ())
    return _verified(result, job, runners, FLOAT_TOLERANCE)


def write_mobile(job: Job) -> TargetResult:
    chosen = _harmless_matrices(job)
    metadata, mel = job.metadata, job.metadata.audio
    content = from_features = pack(mobile_model(job.float_file, chosen), metadata, job.usual_length)
    spread = np.concatenate(sample(job.calibration, 2000, cut=True)).std(axis=0).ravel()
    if mel:
        spread = np.full(mel.hop, 0.1, np.float32)
        metadata = replace(metadata, takes_samples=True, input_fill=(0,) * mel.hop)
        content = pack(mobile_model(job.converted(mel), chosen), metadata, job.usual_length)
    bundle = android_bundle(content, job.name, spread[: len(metadata.input_fill)])
    files = write_files(job.out_dir, {"mobile.tflite": content, **bundle})
    notes = () if metadata.streaming else ("takes a whole sequence, in LiteRT only",)
    result = TargetResult("mobile", files, len(content), notes=notes)
    if not mel:
        return _verified(result, job, {"LiteRT": Stream(files[0])}, INT8_TOLERANCE)
    # The sequences are features, so they go through the file's twin without the front end.
    twin = Stream(from_features)
    result = replace(result, checks=(_front_end_check(job, files[0], twin, mel),))
    return _verified(result, job, {"LiteRT": twin}, INT8_TOLERANCE)


def write_micro(job: Job) -> TargetResult:
    content = pack(micro_model(job.integer), micro_metadata(job.integer, job.metadata))
    files = write_files(job.out_dir, {"micro.tflite": content})
    result = TargetResult("micro", files, len(content), notes=(_NO_TFLM,))
    try:
        runners: dict[str, Runner] = {"LiteRT": Stream(files[0])}
        if TfliteMicro.installed():
            runners = {"TFLite Micro": Stream(files[0], "tflm"), **runners}
            result = replace(result, ram=TfliteMicro(content).arena_bytes, notes=())
    except UserError as error:
        return replace(result, failure=str(error), notes=())
    result = replace(result, files=files + write_files(job.out_dir, tflm_bundle(content, job.name)))
    return _verified(result, job, runners, INT8_TOLERANCE, _resolution(job))


def write_c(job: Job) -> TargetResult:
    files = write_files(job.out_dir, c.contents(job.integer, job.metadata, job.name))
    footprint = c.footprint(job.integer, job.metadata)
    flash, ram = (
        footprint.flash + footprint.front_end_flash,
        footprint.ram + footprint.front_end_ram,
    )
    result = TargetResult("c", files, flash, ram)
    if c.host_compiler() is None:
        return replace(result, notes=("not run, since this machine has no C compiler",))
    runners: dict[str, Runner] = {"a host build": c.HostStream(files[0].parent, job.name)}
    return _verified(result, job, runners, INT8_TOLERANCE, _resolution(job))


def _verified(
    result: TargetResult,
    job: Job,
    runners: dict[str, Runner],
    tolerance: float,
    resolution: np.ndarray | float = 0.0,
) -> TargetResult:
    """`result` with a check for each runner, and the outputs of the first."""
    checks, outputs = [], []
    sequences, expected = job.check, job.expected
    for runtime, runner in runners.items():
        outputs.append(outputs_of(runner, sequences, last_only=job.last_only))
        checks.append(job.yardstick.check(runtime, outputs[-1], expected, tolerance, resolution))
        count = bisect_left(list(accumulate(map(len, sequences))), _SECOND_RUNTIME_STEPS) + 1
        steps = slice(None if job.last_only else _SECOND_RUNTIME_STEPS)
        sequences = [xs[steps] for xs in sequences[:count]]
        expected = tuple(ys[steps] if np.ndim(ys) else ys for ys in expected[:count])
    checks += result.checks
    return replace(result, checks=tuple(checks), outputs=outputs[0], failure=cause(checks))


def _resolution(job: Job) -> np.ndarray:
    return job.integer.output_scale * job.integer.scales[job.integer.graph.outputs[0]]


def _harmless_matrices(job: Job) -> list[bytes]:
    """Those that can be int8 within half the tolerance, judged on calibration data alone."""
    sequences = sample(job.calibration, 2000, cut=job.source.layout.length is None)

    def outputs(chosen: list[bytes]) -> tuple[np.ndarray, ...]:
        stream = Stream(pack(mobile_model(job.float_file, chosen), job.metadata))
        return outputs_of(stream, sequences)

    exact = outputs([])
    yardstick, allowed = Yardstick.of(exact), INT8_TOLERANCE / 2
    return choose_matrices(
        job.float_file,
        lambda chosen: yardstick.check("", outputs(chosen), exact, allowed).deviation / allowed,
    )


def _front_end_check(job: Job, path: Path, twin: Stream, mel: LogMel) -> Check:
    """The file on a made-up sound, against its twin on training's features of that sound."""
    sound = trial_sound(mel, job.source.layout.length or 200)
    got, expected = outputs_of(Stream(path), [sound]), outputs_of(twin, [mel.features(sound)])
    return job.yardstick.check("LiteRT from samples", got, expected, INT8_TOLERANCE / 2)
