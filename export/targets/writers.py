"""For each target: build its files in memory, and run them against Keras."""

import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from export import c
from export.audio import LogMel
from export.bundles import android_bundle, tflm_bundle
from export.plumbing.errors import UserError
from export.plumbing.files import write_files
from export.quantize.integer import IntegerGraph
from export.results import Check, TargetResult
from export.runner import Runner
from export.sequences import sample_indices
from export.stages import Stages
from export.stream import Stream
from export.tflite.flatbuffer import pack, unpack
from export.tflite.micro import micro_metadata, micro_model
from export.tflite.mobile import choose_matrices, mobile_model
from export.tflite.runtimes import TfliteMicro
from export.tflite.samples import trial_sound
from export.verification import diagnosis
from export.verification.checks import FLOAT_TOLERANCE, INT8_TOLERANCE, outputs_of
from export.verification.remedies import Attempt, Search

# The runtime that a file is meant for runs every sequence. The other runs some, until it has
# run this many steps.
_SECOND_RUNTIME_STEPS = 10_000
_NO_TFLM = "not run in TFLite Micro, whose Python package is not installed"
_WHOLE = "takes a whole sequence, in LiteRT only"

Runners = dict[str, Runner]


@dataclass(frozen=True)
class Built:
    """A target's verdict, and its files by their path below the export's folder."""

    result: TargetResult
    contents: Mapping[str, str | bytes]
    integer: IntegerGraph | None = None


def build_float(stages: Stages) -> Built:
    content = pack(unpack(stages.float_file), stages.metadata, stages.usual_length)
    runners: Runners = {"LiteRT": Stream(content)}
    arena, note = None, ""
    if not stages.metadata.streaming:
        note = _WHOLE
    elif not TfliteMicro.installed():
        note = _NO_TFLM
    else:
        try:
            runners["TFLite Micro"] = Stream(content, "tflm")
            arena = TfliteMicro(content).arena_bytes
        except UserError as error:  # It has fewer ops than LiteRT.
            note = str(error)
    result = TargetResult("float", (), len(content), arena, notes=(note,) if note else ())
    result = verified(result, stages, runners, FLOAT_TOLERANCE)
    return Built(_explained(result, stages, runners), {"float.tflite": content})


def build_mobile(stages: Stages) -> Built:
    def twin(chosen: list[bytes]) -> bytes:
        """The sequences are features, so they go through a file without the front end."""
        return packed(tuple(chosen))

    @lru_cache(maxsize=2)
    def packed(chosen: tuple[bytes, ...]) -> bytes:
        return pack(mobile_model(stages.float_file, chosen), stages.metadata, stages.usual_length)

    def verify(chosen: list[bytes]) -> TargetResult:
        return verified(
            TargetResult("mobile"), stages, {"LiteRT": Stream(twin(chosen))}, INT8_TOLERANCE
        )

    # Most models show on a few short pieces which matrices must stay float.
    most = stages.reference.layout.length or 500
    lengths = [min(len(xs), most) for xs in stages.calibration]
    pieces = [stages.calibration[index][:most] for index in sample_indices(lengths, 2000)]
    chosen = _harmless_matrices(stages, pieces, twin)
    if (result := verify(chosen)).strain > 1 and chosen:
        chosen = choose_matrices(stages.float_file, lambda some: verify(some).strain)
        result = verify(chosen)
    content, metadata, mel = twin(chosen), stages.metadata, stages.metadata.audio
    result = _explained(result, stages, {"LiteRT": Stream(content)})

    spread = np.concatenate(pieces).std(axis=0).ravel()
    if mel:
        spread, from_features = np.full(mel.hop, 0.1, np.float32), Stream(content)
        metadata = replace(metadata, takes_samples=True, input_fill=(0,) * mel.hop)
        content = pack(mobile_model(stages.converted(mel), chosen), metadata, stages.usual_length)
        check = _front_end_check(stages, Stream(content), from_features, mel)
        failure = diagnosis.failure(stages, [check])
        failure = result.failure or (failure and f"{failure}; it begins in the audio front end")
        result = replace(result, checks=(*result.checks, check), failure=failure)
    bundle = android_bundle(content, stages.name, spread[: len(metadata.input_fill)])
    result = replace(result, size=len(content), notes=() if metadata.streaming else (_WHOLE,))
    return Built(result, {"mobile.tflite": content, **bundle})


def build_micro(stages: Stages) -> Built:
    def content_of(integer: IntegerGraph) -> bytes:
        return pack(micro_model(integer), micro_metadata(integer, stages.metadata))

    def runners(content: bytes) -> Runners:
        first = {"TFLite Micro": Stream(content, "tflm")} if TfliteMicro.installed() else {}
        return {**first, "LiteRT": Stream(content)}

    def verify(integer: IntegerGraph) -> TargetResult:
        content = contents[id(integer.graph)] = content_of(integer)
        result = TargetResult("micro", (), len(content), notes=(_NO_TFLM,))
        try:
            opened = runners(content)
        except UserError as error:
            return replace(result, failure=str(error), notes=())
        if TfliteMicro.installed():
            result = replace(result, ram=TfliteMicro(content).arena_bytes, notes=())
        return verified(result, stages, opened, INT8_TOLERANCE)

    contents: dict[int, bytes] = {}
    best = _remedied(stages, verify)
    content = contents[id(best.integer.graph)]
    if not best.result.checks:
        return Built(best.result, {"micro.tflite": content})
    result = _explained(best.result, stages, runners(content), best.integer)
    return Built(result, {"micro.tflite": content, **tflm_bundle(content, stages.name)})


def build_c(stages: Stages) -> Built:
    def verify(integer: IntegerGraph) -> TargetResult:
        files, size = (
            c.contents(integer, stages.metadata, stages.name),
            c.footprint(integer, stages.metadata),
        )
        flash, ram = size.flash + size.front_end_flash, size.ram + size.front_end_ram
        result = TargetResult("c", (), flash, ram)
        if c.host_compiler() is None:
            built[id(integer.graph)] = files, {}
            return replace(
                result, notes=("not run, since no C compiler here builds for this machine",)
            )
        with tempfile.TemporaryDirectory() as scratch:
            sources = write_files(Path(scratch), {n: v for n, v in files.items() if n[:2] == "c/"})
            runners: Runners = {"a host build": c.HostStream(sources[0].parent, stages.name)}
        built[id(integer.graph)] = files, runners
        return verified(result, stages, runners, INT8_TOLERANCE)

    built: dict[int, tuple[Mapping[str, str | bytes], Runners]] = {}
    best = _remedied(stages, verify)
    files, runners = built[id(best.integer.graph)]
    return Built(_explained(best.result, stages, runners, best.integer), files, best.integer)


def verified(
    result: TargetResult, stages: Stages, runners: Runners, tolerance: float
) -> TargetResult:
    """`result` with a check for each runner, and the outputs of the first."""
    checks, outputs = [], []
    sequences, expected = stages.check, stages.expected
    for runtime, runner in runners.items():
        outputs.append(outputs_of(runner, sequences, last_only=stages.last_only))
        lengths = [len(xs) for xs in sequences]
        checks.append(stages.scales.check(runtime, outputs[-1], expected, lengths, tolerance))
        count = int(np.searchsorted(np.cumsum(lengths), _SECOND_RUNTIME_STEPS)) + 1
        sequences, expected = sequences[:count], expected[:count]
    failure = diagnosis.failure(stages, checks) or stages.judge(outputs[0], stages.expected)
    return replace(result, checks=tuple(checks), outputs=outputs[0], failure=failure)


def _remedied(stages: Stages, verify: Callable[[IntegerGraph], TargetResult]) -> Attempt:
    best = Search(stages.ranges, verify, partial(diagnosis.blame, stages)).best(stages.integer)
    return replace(best, result=replace(best.result, notes=(*best.result.notes, *best.notes)))


def _explained(
    result: TargetResult, stages: Stages, runners: Runners, integer: IntegerGraph | None = None
) -> TargetResult:
    if not result.failure:
        return result
    origin = diagnosis.origin(stages, result, runners, integer)
    return replace(result, failure=f"{result.failure}; {origin}")


def _harmless_matrices(
    stages: Stages, pieces: list[np.ndarray], file: Callable[[list[bytes]], bytes]
) -> list[bytes]:
    """Those that can be int8 within half the tolerance."""
    exact, lengths = outputs_of(Stream(file([])), pieces), [len(xs) for xs in pieces]
    scales = stages.scales_of(pieces, exact)

    def harm(chosen: list[bytes]) -> float:
        got = outputs_of(Stream(file(chosen)), pieces)
        check = scales.check("", got, exact, lengths, INT8_TOLERANCE / 2)
        return check.deviation / check.tolerance

    return choose_matrices(stages.float_file, harm)


def _front_end_check(stages: Stages, stream: Stream, twin: Stream, mel: LogMel) -> Check:
    """The file on a made-up sound, against its twin on training's features of that sound."""
    steps = stages.reference.layout.length or 200
    sound = trial_sound(mel, steps)
    got, expected = outputs_of(stream, [sound]), outputs_of(twin, [mel.features(sound)])
    return stages.scales.check("LiteRT from samples", got, expected, [steps], INT8_TOLERANCE / 2)
