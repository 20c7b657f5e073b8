"""The one call: a source's tokens in, and the likeliest token at each step out.

The exported step takes one id, whose range says what to do with it: encode a source token, hand
the states over, or decode a target token. `translate.j2` is this loop for the devices.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from export.plumbing.errors import UserError

MOST_TOKENS = 2**15 - 1  # Of one output. A device counts them in an int.
SHORT_SOURCE = 3  # Tokens that every export takes, as its self-test does.


class Translated(NamedTuple):
    """The int32 `tokens`, without start and end, and whether the limit `cut` them short."""

    tokens: np.ndarray
    cut: bool


class Reading(NamedTuple):
    """One reading of the source. Its token `t` is the step's id `first + t`.

    `masked` is the step's id for the masked token, or None if that is left out.
    """

    backwards: bool
    first: int
    masked: int | None


@dataclass(frozen=True)
class Seq2Seq:
    """The first six fields are the caller's to give; `convert` fills in the rest.

    Attributes:
        start: the decoder's first input.
        end: the answer that ends an output. `convert` takes -1 to say that none does.
        limit: the most tokens of an output, unless a call says otherwise.
        unknown: the source id that stands in for any that is out of range. If None, a source with
            such an id is refused.
        reverse: whether the model was given its sources last token first. The call then turns
            them round.
        source_limit: the most tokens of a source, if the encoder must keep its steps, as one with
            a layer on top of a `Bidirectional` does. `convert` makes it None for any other.
        source_tokens, target_tokens: the number of ids that each half takes.
        stops: all the answers that end an output: `end`, and one that the decoder masks.
        masked: the source id that the model masks.
        padding, length, pad_before: if the model counts its padding, the call fills a source up
            to `length` with that id, as in training.
        readings: one, or more for a bidirectional encoder.
        handover: the step's id that starts the decoder. Target token `t` is `handover + 1 + t`.
    """

    start: int | None = None
    end: int | None = None
    limit: int | None = None
    unknown: int | None = None
    reverse: bool = False
    source_limit: int | None = None

    source_tokens: int = 0
    target_tokens: int = 0
    stops: tuple[int, ...] = ()
    masked: int | None = None
    padding: int = 0
    length: int = 0
    pad_before: bool = False
    readings: tuple[Reading, ...] = ()
    handover: int = 0

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Seq2Seq":
        readings = tuple(Reading(*reading) for reading in fields["readings"])
        return cls(**{**fields, "stops": tuple(fields["stops"]), "readings": readings})

    def translate(
        self, run: Callable[[np.ndarray], np.ndarray], source: ArrayLike, limit: int | None = None
    ) -> Translated:
        """`run` is that of a stream at its start: the step's ids `[time]` to `[time, outputs]`."""
        ids, limit = source_ids(source), checked_limit(self.limit if limit is None else limit)
        if self.unknown is not None:
            ids = np.where((ids >= 0) & (ids < self.source_tokens), ids, self.unknown)
        self.check_source(ids)
        tokens: list[int] = []
        ys = run(self.steps(ids[::-1] if self.reverse else ids, [self.start or 0]))
        while (token := int(ys[-1].argmax())) not in self.stops and len(tokens) < limit:
            tokens.append(token)
            ys = run(np.array([self.handover + 1 + token]))
        return Translated(np.array(tokens, np.int32), token not in self.stops)

    def check_source(self, ids: np.ndarray) -> None:
        if self.source_limit is not None and len(ids) > self.source_limit:
            raise UserError(
                f"The source has {len(ids):,} tokens, and this export keeps the encoder's steps "
                f"for {self.source_limit:,}. Export with a larger source_limit."
            )
        if len(strange := ids[(ids < 0) | (ids >= self.source_tokens)]):
            raise UserError(
                f"The source holds {strange[0]}, but its ids are from 0 to "
                f"{self.source_tokens - 1}. To have another id stand in, export with "
                "Seq2Seq(unknown=...) or --unknown_token."
            )

    def steps(self, source: np.ndarray, decoder_input: ArrayLike) -> np.ndarray:
        """The step's ids for a pair as `fit` takes it. Each id of the second gets an answer."""
        if len(source) < self.length:
            filler = np.full(self.length - len(source), self.padding, source.dtype)
            source = np.concatenate([filler, source] if self.pad_before else [source, filler])
        parts = []
        for backwards, first, masked in self.readings:
            ids = source[::-1] if backwards else source
            is_masked = ids == self.masked
            ids = first + ids
            parts.append(ids[~is_masked] if masked is None else np.where(is_masked, masked, ids))
        parts += [np.array([self.handover]), np.add(decoder_input, self.handover + 1)]
        return np.concatenate(parts).astype(np.int32)

    def pair(self, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What `steps` was given, with the padding that counts."""
        at, (backwards, first, masked) = int(np.argmax(steps == self.handover)), self.readings[0]
        ids = steps[: at // len(self.readings)][:: -1 if backwards else 1]
        source = np.where(ids == masked, self.masked or 0, ids - first)
        return source, steps[at + 1 :] - self.handover - 1


def source_ids(source: ArrayLike) -> np.ndarray:
    """As int32 `[time]`. An id beyond those bits is out of any range, and stays so."""
    ids = np.asarray(source)
    if ids.ndim != 1 or ids.dtype.kind not in "iuf" or (ids != np.floor(ids)).any():
        raise UserError(
            f"A source is one row of whole token ids, but got {ids.dtype} of shape "
            f"{list(ids.shape)}. Look each token up in the vocabulary."
        )
    return ids.astype(float).clip(-(2**31), 2**31 - 1).astype(np.int32)


def checked_limit(limit: Any) -> int:
    if not isinstance(limit, Integral) or not 0 <= int(limit) <= MOST_TOKENS:
        raise UserError(f"The output's limit is from 0 to {MOST_TOKENS:,} tokens, not {limit!r}.")
    return int(limit)
