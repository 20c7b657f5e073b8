"""A model's several outputs as the parts of one `y`, with nothing of them lost.

Outputs along one time axis are joined step by step. Otherwise there is one answer for the sequence
so far, which holds the latest step of an output that a stream can give as it goes, and all the
steps of any other.
"""

import math
from collections.abc import Callable, Sequence

import keras
import numpy as np
from keras import KerasTensor, layers, ops

from export.metadata import Part
from export.plumbing.errors import ExportError
from export.verification.reference import Reference
from export.wrapping.inlining import functional

_TRIAL_STEPS = 256
_CHANGED_STEPS = 32


def joined_outputs(
    model: keras.Model,
    names: Sequence[str],
    sequences: Sequence[np.ndarray],
    answers_early: Callable[[], bool],
    comes_whole: Callable[[KerasTensor], bool],
) -> tuple[KerasTensor, tuple[Part, ...]]:
    """`y` and its parts, for a flat functional model of one input.

    `answers_early` tells whether a model of fixed length has answers before its window is full,
    and `comes_whole` whether a stream would give all the steps of such a `y` as one answer.
    """
    x, ys = model.inputs[0], [_as_float(y) for y in model.outputs]
    for name, y in zip(names, ys, strict=True):
        if None in y.shape[2:]:
            raise ExportError(
                f"Output {name!r} has shape {list(y.shape)}, so it has no fixed place among the "
                "others. Give the model a fixed length, or leave that output out."
            )
    if x.shape[1] and all(y.ndim > 2 and y.shape[1] == ys[0].shape[1] for y in ys):
        y, parts = _side_by_side(names, ys, [True] * len(ys), _each_step)
        if comes_whole(y):
            return _side_by_side(names, ys, [False] * len(ys), lambda y, _: _flat(y))
        return y, parts

    trials = _trials(sequences, x.shape[1])
    timed = [y.ndim > 2 if x.shape[1] else None in y.shape[1:2] for y in ys]
    answers = [
        np.stack(Reference(functional(x, y)).answers(trials)) if along else None
        for y, along in zip(ys, timed, strict=True)
    ]
    lengths = {found.shape[1] for found in answers if found is not None}
    grows = [found is not None and _only_last_step_changes(found) for found in answers]
    if len(lengths) == 1 and not x.shape[1] and all(timed):
        return _side_by_side(names, ys, timed, _each_step)
    if x.shape[1]:
        grows = grows if any(grows) and answers_early() else [False] * len(ys)
    elif grows != timed:
        if len(lengths) > 1:
            raise ExportError(
                f"The outputs {list(names)} differ in their numbers of steps, and some depend on "
                "later ones. Give the model a fixed length, or export a model for each output."
            )
        beside = ops.zeros_like(_each_step(ys[timed.index(True)], True)[:, :, :1])
        return _side_by_side(
            names, ys, timed, lambda y, along: _each_step(y, along) if along else _at(y, beside)
        )
    return _side_by_side(names, ys, grows, lambda y, along: _flat(y[:, -1] if along else y))


def _side_by_side(
    names: Sequence[str],
    ys: Sequence[KerasTensor],
    timed: Sequence[bool],
    flat: Callable[[KerasTensor, bool], KerasTensor],
) -> tuple[KerasTensor, tuple[Part, ...]]:
    parts, offset = [], 0
    for name, y, along in zip(names, ys, timed, strict=True):
        shape = y.shape[1 + along :]
        parts.append(Part(name, offset, math.prod(shape), shape, along))
        offset += parts[-1].size
    return ops.concatenate(list(map(flat, ys, timed)), axis=-1), tuple(parts)


def _as_float(y: KerasTensor) -> KerasTensor:
    return y if y.dtype == "float32" else ops.cast(y, "float32")


def _each_step(y: KerasTensor, _: bool) -> KerasTensor:
    return y if y.ndim == 3 else layers.Reshape((-1, math.prod(y.shape[2:])))(y)


def _flat(y: KerasTensor) -> KerasTensor:
    return y if y.ndim == 2 else layers.Reshape((math.prod(y.shape[1:]),))(y)


def _at(y: KerasTensor, zeros: KerasTensor) -> KerasTensor:
    """An answer for the whole sequence, at each step of `zeros`."""
    return ops.expand_dims(_flat(y), 1) + zeros


def _trials(sequences: Sequence[np.ndarray], length: int | None) -> list[np.ndarray]:
    """A sequence, and then copies with other steps of the data in place of its last 1, 2, ..."""
    longest = max(sequences, key=len)
    xs = np.resize(longest, (length or min(max(len(longest), 2), _TRIAL_STEPS), *longest.shape[1:]))
    steps = np.concatenate([one[:_TRIAL_STEPS] for one in sequences[:_CHANGED_STEPS]])
    other = np.random.default_rng(0).choice(steps, len(xs))
    cuts = range(len(xs), max(len(xs) - _CHANGED_STEPS, 0) - 1, -1)
    return [np.concatenate([xs[:cut], other[cut:]]) for cut in cuts]


def _only_last_step_changes(answers: np.ndarray) -> bool:
    """Whether the latest input that an output depends on leaves its earlier steps as they were."""
    errors = np.abs(answers[1:] - answers[0]).reshape(len(answers) - 1, answers.shape[1], -1)
    changed = (errors > 1e-6 * np.abs(answers[0]).reshape(errors.shape[1:]).max(axis=0)).any(axis=2)
    return not changed[changed.any(axis=1).argmax(), :-1].any()
