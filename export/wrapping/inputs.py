"""A model's several inputs as the parts of one `x`, `[batch, time, features]`."""

import inspect
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import keras
from keras import KerasTensor, layers, ops, tree

from export.metadata import Part
from export.plumbing.errors import ExportError
from export.verification.masks import padding_value
from export.wrapping.inlining import flat_graph, nodes

# Between an input and its Embedding, these leave ids as they are.
_MOVES = ("Reshape", "Flatten", "Squeeze", "ExpandDims", "Cast", "Identity")


@dataclass(frozen=True)
class InputParts:
    """Where each input lies in `x`, and what the model does with it.

    Attributes:
        length: the number of steps, if the model fixes it.
        paddings: for each input, the value that marks a step as padding, or None.
        states: the inputs that start a recurrent layer which also returns its states.
    """

    parts: tuple[Part, ...]
    length: int | None
    paddings: tuple[float | None, ...]
    states: tuple[Part, ...]

    @classmethod
    def of(cls, original: keras.Model) -> "InputParts":
        model, names = flat_graph(original, symbolic_inputs(original)), input_names(original)
        length = _length(model, names)
        parts, paddings, offset = [], [], 0
        for name, source in zip(names, model.inputs, strict=True):
            each_step = _is_sequence(model, source) and source.shape[1] == length
            shape = source.shape[2 if each_step else 1 :]
            if None in shape:
                raise ExportError(
                    f"Input {name!r} has shape {list(source.shape)}, and only its batch and time "
                    "may be None. Give keras.Input the other sizes."
                )
            if _is_mask(model, source):
                raise ExportError(
                    f"Input {name!r} is a mask, and a stream has no padding. Export the model "
                    "without that input, and leave padded steps out."
                )
            readers = readers_of(model, source)
            tables = [one for one in readers if isinstance(one, layers.Embedding)]
            masks = [v for one in readers if (v := padding_value(one, model)) is not None]
            count = min((table.input_dim for table in tables), default=0)
            parts.append(Part(name, offset, math.prod(shape), shape, each_step, count))
            paddings.append(masks[0] if masks and each_step else None)
            offset += parts[-1].size
        pairs = zip(parts, model.inputs, strict=True)
        states = (part for part, source in pairs if _is_state(model, source))
        return cls(tuple(parts), length, tuple(paddings), tuple(states))

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    def run(self, graph: keras.Model, x: KerasTensor) -> Any:
        """The outputs of a flat model on its parts of `x`. A constant is read at the first step."""
        pairs = list(zip(self.parts, graph.inputs, strict=True))
        values = [_read(x, part, source.dtype) for part, source in pairs]
        constants = {id(v): part for v, part in zip(values, self.parts, strict=True)}

        def call(op: keras.Operation, *args: Any, **kwargs: Any) -> Any:
            part = constants.get(id(args[0])) if args else None
            if part is None or part.each_step or not isinstance(op, layers.Embedding):
                return op(*args, **kwargs)
            # Held as a state, an id would have only the range that calibration has seen.
            return op(_read(x, replace(part, each_step=True), args[0].dtype))[:, 0]

        return graph._run_through_graph(values, lambda op: partial(call, op))


def symbolic_inputs(model: keras.Model) -> Any:
    """New inputs like those of the model, or like those of a subclassed one's first call."""
    if getattr(model, "inputs", None):
        declared = getattr(model, "_functional", model)._inputs_struct
        return tree.map_structure(
            lambda x: keras.Input(x.shape[1:], dtype=x.dtype, name=x.name), declared
        )
    arguments = inspect.signature(model.call).parameters.values()
    needed = [a.name for a in arguments if a.default is a.empty and a.kind < a.VAR_POSITIONAL]
    if len(needed := [name for name in needed if name not in ("training", "mask")]) > 1:
        raise ExportError(
            f"The model's `call` has the arguments {', '.join(needed)}. Export a keras.Model that "
            "calls it on a keras.Input for each, or have it take one list, as `fit` needs."
        )
    shapes = next(iter((model._build_shapes_dict or {}).values()), None) or (None, None)
    numbers = itertools.count()
    return tree.map_shape_structure(
        lambda shape: keras.Input(tuple(shape)[1:], name=f"input_{next(numbers)}"), shapes
    )


def input_names(model: keras.Model) -> list[str]:
    sources = symbolic_inputs(model)
    return leaf_names(sources, [source.name for source in tree.flatten(sources)])


def leaf_names(structure: Any, defaults: Sequence[str]) -> list[str]:
    """A distinct name for each leaf: its keys in dicts, or else its entry of `defaults`."""
    names: list[str] = []
    for (path, _), default in zip(tree.flatten_with_path(structure), defaults, strict=True):
        has_keys = any(isinstance(key, str) for key in path)
        name = stem = ".".join(map(str, path)) if has_keys else default
        while name in names:
            name = f"{stem}_{len(names)}" if name == stem else f"{name}_"
        names.append(name)
    return names


def _read(x: KerasTensor, part: Part, dtype: str) -> KerasTensor:
    columns = part.columns if part.shape else part.offset
    value = x[:, :, columns] if part.each_step else x[:, 0, columns]
    if part.token_count:
        # No runtime on a device checks an index.
        value = ops.clip(value, 0, part.token_count - 1)
    if len(part.shape) > 1:
        value = layers.Reshape((*[-1] * part.each_step, *part.shape))(value)
    return value if dtype == value.dtype else ops.cast(value, dtype)


def _length(model: keras.Model, names: Sequence[str]) -> int | None:
    sequences = [source for source in model.inputs if _is_sequence(model, source)]
    if not sequences:
        raise ExportError(
            f"None of the inputs {', '.join(map(repr, names))} has a time axis. Export a model of "
            "[batch, time, features], with any cell inside an RNN layer: the exported step "
            "carries the states by itself."
        )
    if any(source.shape[1] is None for source in sequences):
        return None
    return max(sequences, key=lambda source: (source.ndim > 2, source.shape[1])).shape[1]


def _is_sequence(model: keras.Model, source: KerasTensor) -> bool:
    """`[batch, n]` is n steps only if a layer gives each of them features, as Embedding does."""
    if source.ndim != 2 or source.shape[1] is None:
        return source.ndim > 1
    return any(
        y.ndim > 2 and y.shape[1] == source.shape[1]
        for node in nodes(model)
        if len(node.input_tensors) == 1 and node.input_tensors[0] is source
        if not isinstance(node.operation, layers.RepeatVector)
        for y in node.outputs
    )


def readers_of(model: keras.Model, tensor: KerasTensor) -> list[keras.Operation]:
    found = []
    for node in nodes(model):
        if any(tensor is given for given in node.input_tensors):
            moves = type(node.operation).__name__ in _MOVES
            found += readers_of(model, node.outputs[0]) if moves else [node.operation]
    return found


def _is_mask(model: keras.Model, source: KerasTensor) -> bool:
    calls = nodes(model)
    casts = [n for n in calls if type(n.operation).__name__ == "Cast"]
    forms = [source, *(n.outputs[0] for n in casts if n.input_tensors[0] is source)]
    masks = tree.flatten([node.arguments.kwargs.get("mask") for node in calls])
    return any(mask is form for mask in masks for form in forms)


def _is_state(model: keras.Model, source: KerasTensor) -> bool:
    readers = readers_of(model, source)
    return source.ndim == 2 and any(getattr(one, "return_state", False) for one in readers)
