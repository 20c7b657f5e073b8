"""What a caller must know of a model, which each header and class states in its own language.

Names are in capitals. C puts the model's name before them, and C++ writes them as `kLabelDelay`.
"""

import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, repeat

import numpy as np

from export.decisions.ctc.greedy import CtcGreedy
from export.decisions.ctc.tail import tail_steps
from export.decisions.rule import NONE
from export.metadata import Metadata
from export.origins import Origins, without_origin
from export.schedule import StepSchedule

# Nobody picks among more by name, and a Java class has room for few more.
_MOST_NAMES = 4096
_LONGEST_WORD = 40
_LONGEST_LIST_OF_ONE_VALUE = 256


@dataclass(frozen=True)
class Constant:
    name: str
    value: int | float | tuple[float, ...]
    remark: str


@dataclass(frozen=True)
class Enumeration:
    """Constants `{name}_{word}`, which count from 0."""

    name: str
    words: list[str]
    remark: str


@dataclass(frozen=True)
class Facts:
    constants: tuple[Constant, ...]
    enumerations: tuple[Enumeration, ...]

    @classmethod
    def of(cls, metadata: Metadata, schedule: StepSchedule | None) -> "Facts":
        samples = _samples_per_step(metadata)
        channels = _channels(metadata, samples) if samples else []
        constants = [*_pace(metadata, samples, len(channels)), *_answers(metadata, schedule)]
        place = "in x" if samples == 1 else "in a row. x holds a step's rows, oldest first"
        labels = _bare(metadata.labels, Origins.of(metadata).outputs)
        names = [
            ("CHANNEL", channels, f"The place of each input {place}."),
            ("LABEL", labels, "The place of each class or other output in y."),
        ]
        enumerations = [
            Enumeration(name, words(texts), remark)
            for name, texts, remark in names
            if 0 < len(texts) <= _MOST_NAMES
        ]
        return cls(tuple(constants), tuple(enumerations))


def scales(side: str, offsets: np.ndarray, units: np.ndarray) -> Iterator[Constant]:
    """What the int16 values of "INPUT" or "OUTPUT" mean, given both by channel."""
    for name, values in {"OFFSET": offsets, "SCALE": units}.items():
        remark = f"{side.lower()} at an int16 of 0" if name == "OFFSET" else "worth of one count"
        if len(values) > _LONGEST_LIST_OF_ONE_VALUE and (values == values[0]).all():
            yield Constant(f"{side}_{name}", float(values[0]), f"The {remark}, for all alike.")
        else:
            yield Constant(f"{side}_{name}S", tuple(values.tolist()), f"The {remark}, by channel.")


def words(texts: Sequence[str]) -> list[str]:
    """For each text, the end of an identifier. All differ, and none depends on the texts' order.

    Texts that would share a word each get their own checksum after it, so that no word comes to
    mean another text when one is added. Only what is added here is in lower case.
    """
    plain = [_word(text) for text in texts]
    uses = Counter([*plain, "DELAY"])  # LABEL_DELAY is a constant.
    marked = [
        word if uses[word] == 1 else f"{word}_x{zlib.crc32(ascii(text).encode()):08x}"
        for word, text in zip(plain, texts, strict=True)
    ]
    uses = Counter(marked)
    return [word if uses[word] == 1 else f"{word}_n{i}" for i, word in enumerate(marked)]


def _word(text: str) -> str:
    """Latin letters and digits in capitals. A text with none is spelt in code points."""
    bare = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    parts = re.findall("[A-Za-z0-9]+", re.sub(r"^-(?=\d)", "minus ", bare))
    word = "_".join(parts).upper() or "_".join(f"u{ord(c):04x}" for c in text) or "empty"
    return word[:_LONGEST_WORD].rstrip("_")


def _samples_per_step(metadata: Metadata) -> int:
    """Or 0 for sound, for tokens, and for an older run that may have had several."""
    if metadata.audio or metadata.vocabulary or metadata.token_count:
        return 0
    samples = metadata.count("samples_per_step")
    if samples and len(metadata.features) % samples == 0:
        return samples
    return 0 if "task" in metadata.extra and "[0]" in "".join(metadata.features[:1]) else 1


def _channels(metadata: Metadata, samples: int) -> list[str]:
    """The names in one row."""
    names = _bare(metadata.features, Origins.of(metadata).inputs)
    row = names[: len(names) // samples]
    return [name.removesuffix("[0]") for name in row] if samples > 1 else row


def _bare(names: Sequence[str], origins: Sequence[float]) -> list[str]:
    """An origin changes with the data, so it is no part of an identifier."""
    return list(map(without_origin, names, chain(origins, repeat(0))))


def _pace(metadata: Metadata, samples: int, channels: int) -> Iterator[Constant]:
    if mel := metadata.audio:
        yield Constant("SAMPLE_RATE", mel.sample_rate, "Mono samples a second.")
        yield Constant("HOP", mel.hop, "Samples a step.")
        yield Constant("STEP_SECONDS", mel.hop / mel.sample_rate, "From one step to the next.")
        return
    if channels:
        yield Constant("CHANNELS", channels, "Values in one row of readings.")
    if samples:
        yield Constant("SAMPLES_PER_STEP", samples, "Rows that one step takes.")
    if seconds := float(metadata.stated("period_seconds")):
        rate = _rate(seconds)
        yield Constant("SAMPLE_RATE", rate, "Rows a second in training. Keep to it.")
        yield Constant("PERIOD_SECONDS", seconds, "From one row to the next.")
        if samples:
            yield Constant("STEP_SECONDS", seconds * samples, "From one step to the next.")
    elif period := float(metadata.stated("period")):
        yield Constant("PERIOD", period, "From one row to the next, in the time column's unit.")


def _rate(period: float) -> float:
    """The roundest that fits. A run keeps four digits of the period, so 360 Hz has 0.002778."""
    rates = (float(f"{1 / period:.{digits}g}") for digits in range(1, 5))
    return next((rate for rate in rates if float(f"{1 / rate:.4g}") == period), 1 / period)


def _text(metadata: Metadata, rule: CtcGreedy, tail: int) -> Iterator[Constant]:
    filler = "silence, each HOP samples of 0," if metadata.audio else "the last reading"
    remark = f"Steps of {filler} to give after a recording, before the flush."
    yield Constant("TEXT_TAIL", tail, remark)
    remark = "Steps from a word's end to its event: TEXT_TAIL, and the decoder's longest wait."
    yield Constant("TEXT_DELAY", tail + rule.text_delay, remark)
    if rule.space != NONE:
        remark = "A word for which the model gives no space ends after so many steps of blanks."
        yield Constant("TEXT_PAUSE", min(rule.pause * rule.every, 2**31 - 1), remark)


def _answers(metadata: Metadata, schedule: StepSchedule | None) -> Iterator[Constant]:
    if call := metadata.seq2seq:
        yield Constant("SOURCE_TOKENS", call.source_tokens, "The ids of a source are below this.")
        yield Constant(
            "OUTPUT_LIMIT", call.limit or 0, "The most tokens that an output should need."
        )
        if call.source_limit:
            yield Constant("SOURCE_LIMIT", call.source_limit, "The most tokens of a source.")
        yield Constant("START_TOKEN", call.start or 0, "The decoder's first input.")
        yield Constant("END_TOKEN", -1 if call.end is None else call.end, "It ends an output.")
        return
    if metadata.streaming:
        delay, stride = (int(schedule.delay), int(schedule.stride)) if schedule else (0, 1)
        yield Constant("DELAY", delay, "Steps before the first answer, which give zeros.")
        yield Constant("STRIDE", stride, "Steps from one answer to the next.")
        if metadata.window:
            remark = "Steps in a window. The step after a full one starts a new one by itself."
            yield Constant("WINDOW", int(metadata.window), remark)
        else:
            remark = "Steps in which the slowest layers run once. Between, their result is held."
            yield Constant("CYCLE", schedule.cycle if schedule else 1, remark)
    remark = "An answer is about the input of so many steps before."
    yield Constant("LABEL_DELAY", metadata.count("label_delay"), remark)
    if isinstance(rule := metadata.decision, CtcGreedy) and metadata.streaming:
        yield from _text(metadata, rule, tail_steps(metadata, schedule))
    if horizon := metadata.count("horizon"):
        yield Constant("HORIZON", horizon, "Steps ahead that y forecasts, the nearest first.")
