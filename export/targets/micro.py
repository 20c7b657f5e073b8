"""micro.tflite and tflm/: int8 weights and int16 values, for TFLite Micro."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from export.quantize.integer import IntegerGraph
from export.quantize.weights import WeightFormat, quantize
from export.stream import Stream
from export.targets.base import Built, Bundle, Draft, IntegerTarget, Runtimes
from export.targets.float import with_arena
from export.tflite.branching import with_branches
from export.tflite.flatbuffer import pack
from export.tflite.runtimes import NO_TFLITE_MICRO, TfliteMicro

if TYPE_CHECKING:
    from export.metadata import Metadata
    from export.stages import Stages

_SOURCES = ("{}_tflm.h", "{}_tflm.cc", "{}_tflm_data.cc", "{}_tflm_self_test.cc", "README.md")


class Micro(IntegerTarget):
    model = "micro.tflite"
    bundles = (Bundle("tflm", "_tflm.h", _SOURCES),)
    # With int16 inputs CMSIS-NN refuses weight scales by row, and sums a convolution in 32 bits.
    weights = WeightFormat(per_row=False, doubled=4, heaviest=2**16 - 1)

    @property
    def ops(self) -> Collection[str]:
        from export.tflite import micro

        return micro.OPS

    def content(self, integer: IntegerGraph, metadata: "Metadata") -> bytes:
        from export.tflite import micro
        from export.tflite.joining import join_inputs

        x = integer.graph.inputs[0]
        joined = join_inputs(integer, apart=[x] if x.size <= self.weights.doubled else [])
        model = micro.micro_model(quantize(joined, self.weights))
        return pack(*with_branches(model, micro.micro_metadata(joined, metadata)))

    def write(self, stages: "Stages", form: IntegerGraph) -> Draft:
        content = self.content(form, stages.metadata)
        return Draft({self.model: content}, len(content))

    def open(self, path: Path, name: str) -> Stream:
        return Stream(path, "tflm" if TfliteMicro.installed() else "litert")

    def runtimes(self, path: Path, stages: "Stages") -> Runtimes:
        if not TfliteMicro.installed():
            return Runtimes({"LiteRT": Stream(path)}, (NO_TFLITE_MICRO,))
        return Runtimes({"TFLite Micro": Stream(path, "tflm"), "LiteRT": Stream(path)})

    def finish(self, stages: "Stages", built: Built) -> Built:
        from export.bundles.tflm import tflm_bundle

        content = built.contents[self.model]
        if not built.runners or isinstance(content, str):
            return built
        bundle = tflm_bundle(content, stages.name)
        return replace(with_arena(built), contents={**built.contents, **bundle})
