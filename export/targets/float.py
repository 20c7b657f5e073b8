"""float.tflite: the converter's own file, as a reference."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from export.plumbing.errors import UserError
from export.stream import Stream
from export.targets.base import Built, Draft, Runtimes, Target
from export.tflite.branching import with_branches
from export.tflite.flatbuffer import pack, unpack
from export.tflite.runtimes import NO_TFLITE_MICRO, WHOLE_SEQUENCE, TfliteMicro
from export.verification.checks import FLOAT_TOLERANCE

if TYPE_CHECKING:
    from export.stages import Stages


class Float(Target):
    model = "float.tflite"
    tolerance = FLOAT_TOLERANCE

    def accept(self, stages: "Stages") -> None:
        _ = stages.float_file

    def write(self, stages: "Stages", form: None) -> Draft:
        content = pack(
            *with_branches(unpack(stages.float_file), stages.metadata), stages.usual_length
        )
        return Draft({self.model: content}, len(content))

    def open(self, path: Path, name: str) -> Stream:
        return Stream(path)

    def runtimes(self, path: Path, stages: "Stages") -> Runtimes:
        runners = {"LiteRT": Stream(path)}
        if not stages.metadata.streaming:
            return Runtimes(runners, (WHOLE_SEQUENCE,))
        if not TfliteMicro.installed():
            return Runtimes(runners, (NO_TFLITE_MICRO,))
        try:
            return Runtimes(runners | {"TFLite Micro": Stream(path.read_bytes(), "tflm")})
        except UserError as error:  # It has fewer ops than LiteRT.
            return Runtimes(runners, (str(error),))

    def finish(self, stages: "Stages", built: Built) -> Built:
        return with_arena(built)


def with_arena(built: Built) -> Built:
    """With the RAM that TFLite Micro took, if it ran the file."""
    stream = built.runners.get("TFLite Micro")
    if not isinstance(stream, Stream):
        return built
    return replace(built, result=replace(built.result, ram=stream.arena_bytes))
