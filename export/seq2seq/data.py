"""Pairs of a source and a decoder input, as `fit` takes them, and what they show of the tokens."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from export.plumbing.errors import ExportError
from export.seq2seq.halves import Half, Halves
from export.sequences import token_ids
from export.wrapping.data import by_name

Rows = Sequence[np.ndarray]  # Of int32 ids.
_NEARLY_ALL = 0.95


class NotTokens(ExportError):
    """The model may be an encoder-decoder, but it or its data is not of tokens to tokens."""


class Filler(NamedTuple):
    token: int
    before: bool

    def off(self, ids: np.ndarray) -> np.ndarray:
        real = np.flatnonzero(ids != self.token)
        if not len(real):
            return ids[:0]
        return ids[real[0] :] if self.before else ids[: real[-1] + 1]


@dataclass(frozen=True)
class Pairs:
    sources: Rows
    targets: Rows

    @classmethod
    def read(cls, data: Any, halves: Halves, role: str) -> "Pairs":
        """`role` names `data` in an error."""
        both = halves.source, halves.target
        names = [half.name for half in sorted(both, key=lambda half: half.index)]
        entries = by_name(data, names, role) if isinstance(data, Mapping) else data
        if not isinstance(entries, list | tuple) or len(entries) != 2:
            raise NotTokens(
                f"Give {role} as the `x` of `fit`: [sources, decoder_inputs], in the order of the "
                f"inputs {names}, and no targets."
            )
        sources, targets = (_rows(entries[half.index], half, role) for half in both)
        if len(sources) != len(targets) or not sources:
            raise ExportError(
                f"{role} has {len(sources):,} sources and {len(targets):,} decoder inputs. Pass "
                "some pairs of the training data."
            )
        return cls(sources, targets)


def _rows(entry: Any, half: Half, role: str) -> list[np.ndarray]:
    where = f"Input {half.name!r} of {role}"
    if not half.tokens or (not isinstance(entry, Sequence) and not hasattr(entry, "shape")):
        raise NotTokens(
            f"{where} is not tokens. An encoder-decoder takes sequences of ids [batch, time] into "
            "an Embedding, or one-hot steps. For a signal to tokens, see --task=transcribe."
        )
    if getattr(entry, "ndim", 0) > 1 and None not in entry.shape:
        return list(_ids(np.asarray(entry), half, where, 2))
    return [
        _ids(np.asarray(row), half, f"{where}, sequence {i},", 1) for i, row in enumerate(entry)
    ]


def _ids(xs: np.ndarray, half: Half, where: str, axes: int) -> np.ndarray:
    if xs.dtype.kind not in "biuf":
        raise NotTokens(f"{where} holds {xs.dtype} values, not numbers.")
    if xs.ndim < axes or xs.shape[axes:] != (half.tokens,) * half.one_hot:
        wanted = f"[time, {half.tokens}]" if half.one_hot else "[time]"
        raise NotTokens(f"{where} has shape {list(xs.shape)}, but a sequence is {wanted}.")
    if not half.one_hot:
        return token_ids(xs, half.tokens, where)
    ones = np.count_nonzero(xs == 1, axis=-1)
    if (ones > 1).any() or ones.sum() != np.count_nonzero(xs):
        raise NotTokens(
            f"{where} is not one-hot, and an encoder-decoder takes only tokens. For a signal to "
            "tokens, see --task=transcribe."
        )
    return np.where(ones, xs.argmax(axis=-1), half.tokens).astype(np.int32)


def padding_of(rows: Rows, masked: int | None) -> Filler | None:
    """The token that fills rows up to one length: at one end, in runs that differ.

    It is the masked one, or one that stands nowhere else, or else most rows have it.
    """
    if len({len(row) for row in rows}) > 1 or not len(rows[0]):
        return None
    found: dict[Filler, int] = {}
    for before in (False, True):
        table = np.stack(rows)[:, :: 1 if before else -1]
        for token in np.unique(table[:, 0]).tolist() if masked is None else [masked]:
            is_token = table[table[:, 0] == token] == token
            runs = np.logical_and.accumulate(is_token, axis=1).sum(axis=1)
            if len(runs) and (len(runs) < len(table) or np.ptp(runs)):
                is_likely = token == masked or 2 * len(runs) >= len(table)
                if is_likely or (
                    (runs.max() > 1 or not token) and runs.sum() == np.sum(table == token)
                ):
                    found[Filler(token, before)] = runs.sum()
    return max(found, key=found.__getitem__, default=None)


def even_padding(rows: Rows, token: int) -> Filler | None:
    """If the rows are of one length, and all have that token at the same end."""
    if len({len(row) for row in rows}) > 1 or not len(rows[0]):
        return None
    ends = (before for before in (False, True) if all(row[before - 1] == token for row in rows))
    return next((Filler(token, before) for before in ends), None)


def start_of(targets: Rows, stated: int | None, role: str) -> int:
    """The token that every decoder input begins with."""
    firsts = [int(row[0]) if len(row) else None for row in targets]
    start = firsts[0] if stated is None else stated
    for index, first in enumerate(firsts):
        if first != start or first is None:
            begins = "is empty" if first is None else f"begins with {first}"
            raise ExportError(
                f"Decoder input {index} of {role} {begins}, but each must begin with the start "
                f"token{'' if start is None else f', {start}'}. Pass the decoder's inputs as `fit` "
                "takes them, not its targets."
            )
    return int(targets[0][0])


def end_of(targets: Rows, answers: Rows, padding: Filler | None) -> int | None:
    """The one token that can mark where outputs end, or None if they are of one length without it.

    `answers` are the model's likeliest tokens after each step of `targets`. A token that every
    output ends in may also be a part of it, as a full stop is.
    """
    read = Counter(np.concatenate([row[1:] for row in targets]).tolist())
    early = Counter(np.concatenate([row[:-1] for row in answers]).tolist())
    finals = Counter(int(row[-1]) for row in answers)
    ((answer, times),) = finals.most_common(1)
    ((last, rows),) = Counter(int(row[-1]) for row in targets).most_common(1)
    is_final = 2 * times > len(targets) and not read[answer] and early[answer] < times
    longest = max(map(len, targets))
    if padding is None and all(len(row) == longest for row in targets):
        is_read = read[last] == rows == len(targets)
        if not is_read and not (is_final and times >= _NEARLY_ALL * len(targets)):
            return None
        if (token := last if is_read else answer) == targets[0][0]:
            return token
        raise _unsettled(
            f"All outputs are of one length, and have id {token} once, at or near their end. If "
            "that is the end token, state it; if it is a part of the output, state -1"
        )
    # Shifting padded targets by a step takes the end off the longest.
    ended = all(row[-1] == last or len(row) == longest for row in targets)
    is_read = ended and read[last] == rows > len(targets) / 2
    if is_final and is_read and padding and answer == padding.token:
        raise _unsettled(
            f"The outputs end in id {last}, and then the model answers the padding, {answer}. If "
            f"{last} is the end token, state it; if it is a part of the output, state {answer}"
        )
    rivals = sum(count for token, count in finals.items() if not read[token]) - times
    if is_final and rivals <= (1 - _NEARLY_ALL) * len(targets):
        return answer
    if is_read:
        return last
    raise _unsettled(
        "Neither the calibration data nor the model's answers show which token ends an output. "
        "State it, or -1 for none"
    )


def _unsettled(choices: str) -> ExportError:
    return ExportError(f"{choices}, with --end_token or Metadata(seq2seq=Seq2Seq(end=...)).")
