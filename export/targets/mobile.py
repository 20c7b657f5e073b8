"""mobile.tflite and android/: a float file whose large matrices are int8 where that is harmless."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from export.audio import LogMel
from export.results import TargetResult
from export.sequences import sample_indices
from export.stream import Stream
from export.targets.base import Attempt, Built, Bundle, Draft, Runtimes, Target
from export.tflite.branching import with_branches
from export.tflite.flatbuffer import pack
from export.tflite.mobile import choose_matrices, mobile_model
from export.tflite.runtimes import WHOLE_SEQUENCE
from export.verification.checks import outputs_of

if TYPE_CHECKING:
    from export.stages import Stages

_NO_DECISION = "holds no decision: that reads the features, which stay inside this file"


class Mobile(Target):
    """Its form is the matrices to round. The sequences to check are features, so a draft has no
    audio front end; `finish` adds it."""

    model = "mobile.tflite"
    bundles = (Bundle("android", "Stream.java", ("{}Stream.java", "mobile.tflite", "README.md")),)

    def accept(self, stages: "Stages") -> None:
        _ = stages.float_file

    def write(self, stages: "Stages", form: Sequence[bytes]) -> Draft:
        content = _from_features(stages, form)
        return Draft({self.model: content}, len(content))

    def open(self, path: Path, name: str) -> Stream:
        return Stream(path)

    def runtimes(self, path: Path, stages: "Stages") -> Runtimes:
        notes = () if stages.metadata.streaming else (WHOLE_SEQUENCE,)
        return Runtimes({"LiteRT": Stream(path)}, notes)

    def choose(self, stages: "Stages", attempt: Attempt) -> Built:
        built = attempt(self._harmless_on_pieces(stages))
        if built.result.strain <= 1 or not built.form:
            return built
        return attempt(choose_matrices(stages.float_file, lambda some: attempt(some).result.strain))

    def finish(self, stages: "Stages", built: Built) -> Built:
        from export.bundles.android import android_bundle

        content, result, mel = built.contents[self.model], built.result, stages.metadata.audio
        if not built.runners or isinstance(content, str):
            return built
        spread = np.concatenate(_pieces(stages)).std(axis=0).ravel()
        spread = spread[: len(stages.metadata.input_fill)]
        if mel:
            spread = np.full(mel.hop, 0.1, np.float32)
            metadata = replace(stages.metadata, takes_samples=True, input_fill=(0,) * mel.hop)
            if metadata.decision and metadata.decision.inputs:
                metadata = replace(metadata, decision=None)
                result = replace(result, notes=(*result.notes, _NO_DECISION))
            model = mobile_model(stages.converted(mel), built.form)
            content = pack(*with_branches(model, metadata), stages.usual_length)
            result = self._with_front_end_check(stages, replace(built, result=result), content, mel)
        contents = {self.model: content, **android_bundle(content, stages.name, spread)}
        return replace(built, contents=contents, result=replace(result, size=len(content)))

    def _harmless_on_pieces(self, stages: "Stages") -> list[bytes]:
        """Most models show on a few short pieces which matrices can be int8 with room to spare."""
        pieces = _pieces(stages)

        def answers(chosen: list[bytes]) -> tuple[np.ndarray, ...]:
            stream = Stream(_from_features(stages, chosen)).without_origins()
            return outputs_of(stream, pieces, schedule=stages.schedule)

        exact = answers([])
        scales, lengths = stages.scales_of(pieces, exact), [len(xs) for xs in pieces]

        def harm(chosen: list[bytes]) -> float:
            return scales.check("", answers(chosen), exact, lengths, self.tolerance / 2).nearness

        return choose_matrices(stages.float_file, harm)

    def _with_front_end_check(
        self, stages: "Stages", built: Built, content: bytes, mel: LogMel
    ) -> TargetResult:
        """The whole file on a made-up sound, against the draft on training's features of it."""
        from export.tflite.samples import trial_sound
        from export.verification import diagnosis

        steps, result = stages.reference.layout.length or 199 + stages.shortest, built.result
        sound = trial_sound(mel, steps)
        got = outputs_of(Stream(content).without_origins(), [sound])
        expected = outputs_of(built.runners["LiteRT"], [mel.features(sound)])
        check = stages.scales.check(
            "LiteRT from samples", got, expected, [steps], self.tolerance / 2
        )
        failure = diagnosis.failure(stages, [check])
        failure = result.failure or (failure and f"{failure}; it begins in the audio front end")
        return replace(result, checks=(*result.checks, check), failure=failure)


def _from_features(stages: "Stages", chosen: Sequence[bytes]) -> bytes:
    model = mobile_model(stages.float_file, chosen)
    return pack(*with_branches(model, stages.metadata), stages.usual_length)


def _pieces(stages: "Stages") -> list[np.ndarray]:
    most = stages.reference.layout.length or 499 + stages.shortest
    lengths = [min(len(xs), most) for xs in stages.calibration]
    return [stages.calibration[index][:most] for index in sample_indices(lengths, 2000)]
