"""Everything that the C files of one model are written from."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from export.bundles.facts import Constant, Facts, scales
from export.c.front_end import FrontEnd, front_end
from export.c.instructions import functions
from export.c.lowering import WEIGHTS, lower
from export.c.memory import Memory, allocate
from export.c.program import Program
from export.c.text import TEMPLATES, check_name, render
from export.decisions.translation import Translation, translate
from export.metadata import Metadata, Part
from export.origins import Origins
from export.plumbing.errors import ExportError
from export.quantize.integer import IntegerGraph
from export.quantize.level import Level
from export.quantize.weights import quantize
from export.schedule import StepSchedule
from export.seq2seq import Seq2Seq

_MAX_TOKENS = 65536
_WORTH_A_DIVISION = 128
# The kernels that each kind of instruction needs, in the order in which they build on each other.
_KERNELS = {
    "sum": {"sum", "linear", "convolution", "accumulate"},
    "linear": {"linear", "convolution", "accumulate"},
    "accumulate": {"accumulate"},
    "activation": {"activation"},
    "lookup": {"lookup"},
    "softmax": {"softmax"},
    **functions.KERNELS,
    "move": {"move"},
    "window": {"convolution", "depthwise", "largest", "average"},
    **{kind: {kind} for kind in ("convolution", "depthwise", "largest", "average", "dot")},
}


@dataclass(frozen=True)
class Conversions:
    """float32 by channel: `2 * x_q = (x - x_offset) * x_gain`, `y = (y_q + y_offset) * y_gain`.

    The C rounds by halving, so `x_gain` is doubled.
    """

    x_offset: np.ndarray
    x_gain: np.ndarray
    y_offset: np.ndarray
    y_gain: np.ndarray

    @property
    def keep_order(self) -> bool:
        """Whether a larger int16 of `y` always stands for a larger output."""
        return bool(self.y_gain[0] > 0 and not np.ptp(self.y_gain) and not np.ptp(self.y_offset))

    @property
    def tables(self) -> dict[str, np.ndarray]:
        """What is stored of each. A value for each channel at many positions is stored once."""
        from kgate.graph.axes.blocks import period

        short = {
            name: values[: period(values)] for name, values in vars(self).items() if len(values)
        }
        return vars(self) | {
            name: values
            for name, values in short.items()
            if len(values) + _WORTH_A_DIVISION <= len(getattr(self, name))
        }


@dataclass(frozen=True)
class Model:
    """`texts` holds those of the feature names, labels and vocabulary that the model has.

    `window` is the number of steps after which it starts afresh, or 0 if it never does.
    """

    name: str
    program: Program
    memory: Memory
    conversions: Conversions
    level: Level | None
    window: int
    token_count: int
    front_end: FrontEnd | None
    texts: dict[str, tuple[str, ...]]
    origins: Origins
    origin_limits: dict[int, float]
    parts: dict[str, tuple[Part, ...]]
    facts: Facts
    scales: tuple[Constant, ...]
    decision: Translation | None
    seq2seq: Seq2Seq | None = None

    @property
    def schedule(self) -> StepSchedule | None:
        return self.program.schedule and self.program.schedule.with_flags(self.program.flags)

    @property
    def kernels(self) -> list[str]:
        kinds = {instruction.kind for instruction in self.program.instructions}
        return [kernel for kernel, users in _KERNELS.items() if users & kinds]

    def render(self, template: str, folder: Path = TEMPLATES, **values: object) -> str:
        shorthands = {"NAME": self.name.upper(), "at": self.memory.places, "kernels": self.kernels}
        values |= {"layers": self.program.layers, "schedule": self.schedule}
        return render(template, folder, **vars(self), **shorthands, **values)


def check_tokens(count: int) -> None:
    if count > _MAX_TOKENS:
        raise ExportError(
            f"C takes token ids of 16 bits, and this model has {count:,} tokens, where at most "
            f"{_MAX_TOKENS:,} fit"
        )


def plan(integer: IntegerGraph, metadata: Metadata, name: str) -> Model:
    check_name(name)
    check_tokens(integer.token_count)
    program = lower(quantize(integer, WEIGHTS))
    x_scale = integer.input_scale.astype(np.float64) * program.x.scale
    y_scale = integer.output_scale.astype(np.float64) * program.y.scale
    conversions = (integer.input_offset, 2 / x_scale, integer.output_offset / y_scale, y_scale)
    if metadata.audio and metadata.audio.bands != len(x_scale):
        raise ExportError(
            f"The audio front end has {metadata.audio.bands} bands, but the model takes "
            f"{len(x_scale)} features. Give the LogMel that the model was trained with."
        )
    texts = {
        "features": metadata.features,
        "labels": metadata.labels,
        "vocabulary": metadata.vocabulary,
    }
    return Model(
        name,
        program,
        allocate(program),
        Conversions(*(values.astype(np.float32) for values in conversions)),
        Level.of(integer.output_base, integer.output_base_gain, integer.input_offset),
        metadata.window,
        integer.token_count,
        front_end(metadata.audio, integer.input_offset, x_scale) if metadata.audio else None,
        {kind: values for kind, values in texts.items() if values},
        Origins.of(metadata),
        Origins.of(metadata).limits(integer.input_offset, 2**15 * x_scale),
        metadata.parts,
        Facts.of(metadata, program.schedule),
        (
            *(() if integer.token_count else scales("INPUT", integer.input_offset, x_scale)),
            *scales("OUTPUT", integer.output_offset, y_scale),
        ),
        translate(metadata.decision, feeding=metadata.is_fed) if metadata.decision else None,
        seq2seq=metadata.seq2seq,
    )
