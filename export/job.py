"""One export's inputs, and the stages that its targets share. Each stage runs at most once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import tensorflow as tf

import kgate
from export.audio import LogMel
from export.calibration import calibrate
from export.chunking import in_chunks
from export.converter import float_content
from export.errors import ExportError
from export.integer import IntegerGraph
from export.metadata import Metadata, shortest
from export.samples import sequence_from_samples, step_from_samples
from export.sequences import channel_means
from export.source import Source
from export.step import NotStreamable, Step, one_step
from export.verification import Yardstick
from kgate.graph import UnsupportedOp, freeze

_FEWEST_ANSWERS = 32


@dataclass(frozen=True)
class Job:
    source: Source
    calibration: Sequence[np.ndarray]
    check: Sequence[np.ndarray]
    given: Metadata
    name: str
    out_dir: Path

    @cached_property
    def step(self) -> Step | NotStreamable:
        """The model's step, or why it has none."""
        try:
            return one_step(self.source.model, self.calibration[0])
        except NotStreamable as obstacle:
            return obstacle

    @property
    def last_only(self) -> bool:
        """Whether only the last of a stream's outputs is the model's answer."""
        return isinstance(self.step, Step) and not self.step.each_step

    @property
    def usual_length(self) -> int:
        """A modest length of sequence that the model takes."""
        return self.source.layout.length or min(256, *map(len, self.check))

    @cached_property
    def metadata(self) -> Metadata:
        """That of a float file."""
        tokens = self.source.layout.token_count
        return replace(
            self.given,
            input_fill=() if tokens else shortest(channel_means(self.calibration)),
            input_offset=(),
            input_scale=(),
            output_offset=(),
            output_scale=(),
            token_count=tokens,
            takes_samples=False,
            streaming=isinstance(self.step, Step),
            window=self.source.window if isinstance(self.step, Step) else 0,
            output_base=(),
            output_base_gain=(),
        )

    @cached_property
    def integer(self) -> IntegerGraph:
        if isinstance(self.step, NotStreamable):
            raise self.step
        try:
            return calibrate(freeze(self.step.function, self.step.specs), self.calibration)
        except UnsupportedOp as error:
            raise ExportError(f"in integers {error}{self.step.origin(error.op)}") from error

    @cached_property
    def float_file(self) -> bytes:
        """The converter's file, which takes features."""
        return self.converted(None)

    def converted(self, front_end: LogMel | None) -> bytes:
        """The converter's file: of the step if there is one, or else of the whole sequence."""
        if isinstance(self.step, Step):
            step = step_from_samples(self.step, front_end) if front_end else self.step
            return float_content(step.function, step.specs)
        example, declared = self.calibration[0], self.source.layout.length
        function = sequence_from_samples(self.source, front_end) if front_end else self.source
        shape = (front_end.hop,) if front_end else example.shape[1:]

        def of_length(length: int | None) -> bytes:
            with kgate.scan_path("keras"), in_chunks(self.source.recurrent):
                spec = tf.TensorSpec([1, length, *shape], example.dtype)
                return float_content(lambda xs: function(xs), [spec])

        try:
            return of_length(None)
        except ExportError:
            if declared is None:
                raise
            return of_length(declared)

    @cached_property
    def expected(self) -> tuple[np.ndarray, ...]:
        """Keras's outputs on `check`."""
        outputs = self._answers(self.check)
        if not all(np.isfinite(ys).all() for ys in outputs):
            raise ExportError("The Keras model's own outputs are not finite. Check its weights.")
        return outputs

    @cached_property
    def yardstick(self) -> Yardstick:
        outputs = self.expected
        if sum(len(ys) if ys.ndim > 1 else 1 for ys in outputs) < _FEWEST_ANSWERS:
            # So few answers do not show how much they vary, so pieces of the data add more.
            length = len(max(self.calibration, key=len))
            length = min(length // 2 + 1, 500) if self.metadata.streaming else length
            random = np.random.default_rng(0)
            usable = [xs for xs in self.calibration if len(xs) >= length]
            drawn = [usable[i] for i in random.integers(len(usable), size=_FEWEST_ANSWERS)]
            starts = [random.integers(len(xs) - length + 1) for xs in drawn]
            pairs = zip(drawn, starts, strict=True)
            outputs += self._answers([xs[start : start + length] for xs, start in pairs])
        return Yardstick.of(outputs)

    def _answers(self, sequences: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
        answers = self.source.answers(sequences)
        if isinstance(self.step, Step):
            return tuple(
                ys.ravel() if self.last_only else ys.reshape(len(ys), -1) for ys in answers
            )
        return tuple(answers)
