"""Data as Keras's `fit` takes it, an entry for each input, joined into sequences of `x`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import keras
import numpy as np

from export.metadata import Part
from export.plumbing.errors import ExportError
from export.sequences import InputLayout, checked_sequences, in_windows, token_ids
from export.wrapping.inputs import InputParts, input_names

STATES_ADVICE = (
    "The exported step carries its states by itself, so export a model on the same layers "
    "without initial_state and return_state"
)


def only_input(data: Any, model: keras.Model, role: str) -> Any:
    """The sequences for a model of one input, which may stand alone in a dict or a list."""
    if not isinstance(data, Mapping):
        is_entry = isinstance(data, list | tuple) and len(data) == 1 and hasattr(data[0], "ndim")
        declared = getattr(model, "inputs", None)
        return data[0] if is_entry and declared and data[0].ndim == declared[0].ndim > 2 else data
    if len(data) == 1:
        return next(iter(data.values()))
    entries = by_name(data, input_names(model), role)
    return data["x"] if entries is None else entries[0]


def joined_sequences(data: Any, inputs: InputParts, role: str) -> list[np.ndarray]:
    """Float32 `[time, features]` sequences without padding. `role` names `data` in an error."""
    if isinstance(data, Mapping):
        entries = by_name(data, [part.name for part in inputs.parts], role)
        data = data["x"] if entries is None else data
    else:
        data = data if isinstance(data, np.ndarray) else list(data)
        entries = data if _is_by_input(data, inputs, role) else None
    if entries is None:
        one_recording = isinstance(data, np.ndarray) and data.ndim == 2
        sequences = _already_joined([data] if one_recording else data, inputs, role)
    else:
        sequences = _joined(entries, inputs, role)
    for part in inputs.parts:
        for index, xs in enumerate(sequences if part.token_count else ()):
            where = f"Input {part.name!r} of {role} sequence {index}"
            token_ids(xs[:, part.columns], part.token_count, where)
    return _without_padding(sequences, inputs)


def separate(xs: np.ndarray, parts: Sequence[Part]) -> list[np.ndarray]:
    """A joined sequence as a batch of one for each input."""
    values = [xs[:, part.columns].reshape(len(xs), *part.shape) for part in parts]
    return [v[None] if part.each_step else v[:1] for part, v in zip(parts, values, strict=True)]


def by_name(data: Mapping[str, Any], names: Sequence[str], role: str) -> list[Any] | None:
    """An entry for each input, or None if `data["x"]` holds them joined."""
    in_order = [f"arr_{index}" for index in range(len(data))]  # As numpy.savez names them.
    if all(name in data for name in names):
        return [data[name] for name in names]
    if len(data) == len(names) and set(data) == set(in_order):
        return [data[key] for key in in_order]
    if "x" in data and "x" not in names:
        return None
    raise ExportError(
        f"{role} has the keys {list(data)}, but the model's inputs are {list(names)}. Give an "
        "entry of each of those names."
    )


def _is_by_input(data: Sequence[Any] | np.ndarray, inputs: InputParts, role: str) -> bool:
    if isinstance(data, np.ndarray) or len(data) != len(inputs.parts):
        return False
    shapes = [_first_shape(entry) for entry in data]
    as_joined = all(shape == (inputs.size,) for shape in shapes)
    fits = [
        shape is not None and len(shape) >= part.each_step and shape[part.each_step :] == part.shape
        for part, shape in zip(inputs.parts, shapes, strict=True)
    ]
    if as_joined and all(fits) and len(set(map(len, data))) == 1:
        raise ExportError(
            f"{role} could be {len(data)} joined sequences, or an entry for each input. Pass one "
            f"array [sequences, time, {inputs.size}], or a dict with the keys "
            f"{[part.name for part in inputs.parts]}."
        )
    return not as_joined


def _first_shape(entry: Any) -> tuple[int, ...] | None:
    try:
        return np.shape(entry[0])
    except (TypeError, LookupError, ValueError):
        return None


def _already_joined(data: Iterable[Any], inputs: InputParts, role: str) -> list[np.ndarray]:
    order = ", ".join(f"{part.size} of {part.name!r}" for part in inputs.parts)
    try:
        sequences = checked_sequences(data, InputLayout((inputs.size,)), role)
    except ExportError as error:
        states = f" {STATES_ADVICE}." * bool(inputs.states)
        raise ExportError(
            f"{error} A step joins the inputs ({order}); a list or dict with an entry for each "
            f"input serves too.{states}"
        ) from None
    for xs in in_windows(sequences, inputs.length or 0):
        for part in inputs.parts:
            if not part.each_step and (xs[:, part.columns] != xs[0, part.columns]).any():
                raise ExportError(
                    f"Input {part.name!r} has no time axis, yet its columns change within a "
                    f"sequence of {role}. Join the inputs in the model's order ({order}), and "
                    "repeat a constant at each step."
                )
    return sequences


def _joined(entries: Sequence[Any], inputs: InputParts, role: str) -> list[np.ndarray]:
    columns = []
    for part, entry in zip(inputs.parts, entries, strict=True):
        where = f"Input {part.name!r} of {role}:"
        if _first_shape(entry) is None:
            raise ExportError(f"{where} there is no first sequence. Pass [sequences, ...].")
        if not part.each_step:
            _check_constant(entry, part, where)
            entry = ([value] for value in entry)
        columns.append(checked_sequences(entry, InputLayout(part.shape), where))
    if len(set(map(len, columns))) > 1:
        counts = {part.name: len(one) for part, one in zip(inputs.parts, columns, strict=True)}
        raise ExportError(f"The inputs of {role} differ in their numbers of sequences: {counts}.")
    sequences = []
    for index, values in enumerate(zip(*columns, strict=True)):
        pairs = list(zip(inputs.parts, values, strict=True))
        lengths = {part.name: len(xs) for part, xs in pairs if part.each_step}
        if len(set(lengths.values())) > 1:
            raise ExportError(
                f"The inputs of {role} sequence {index} differ in length: {lengths}. A stream "
                "takes a step of each at once, so bring them to one rate, or export two models."
            )
        steps = max(lengths.values())
        flat = [np.broadcast_to(xs.reshape(len(xs), -1), (steps, part.size)) for part, xs in pairs]
        sequences.append(np.hstack(flat))
    return sequences


def _check_constant(entry: Any, part: Part, where: str) -> None:
    shape = _first_shape(entry)
    if shape != part.shape and not {shape, part.shape} <= {(), (1,)}:
        raise ExportError(
            f"{where} a sequence has shape {list(shape or ())}, but the model takes "
            f"{list(part.shape)}, once for each sequence. Give the inputs in the model's order."
        )


def _without_padding(sequences: list[np.ndarray], inputs: InputParts) -> list[np.ndarray]:
    for part, padding in zip(inputs.parts, inputs.paddings, strict=True):
        if padding is not None:
            kept = (xs[(xs[:, part.columns] != padding).any(axis=1)] for xs in sequences)
            if not (sequences := [xs for xs in kept if len(xs)]):
                raise ExportError(
                    f"Every step of input {part.name!r} equals {padding}, which the model masks. "
                    "Pass real data."
                )
    return sequences
