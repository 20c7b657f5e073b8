"""The compiled scan in place of a layer's loop."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any

import keras
import tensorflow as tf
from keras import tree

from kgate.cells.base import Tensor, call_cell
from kgate.graph import UnsupportedOp, trace
from kgate.graph.tracing import Trace
from kgate.scan.batch import Options
from kgate.scan.bridge import scan
from kgate.scan.program import Program, compile_graph

_MASKS = ("_dropout_mask", "_recurrent_dropout_mask")
_SETTING = (int, float, str, FunctionType)

# For each cell and way of calling it: its kernels, or why it has none.
_compiled: weakref.WeakKeyDictionary[Any, dict[str, tuple[Trace, Program] | str]]
_compiled = weakref.WeakKeyDictionary()


class Unsupported(Exception):
    """The compiled scan cannot run this cell; the message says why."""


def compiled_loop(
    layer: keras.layers.RNN, sequences: Tensor, states: list[Tensor], mask: Any, training: bool
) -> tuple[Tensor, Tensor, list[Tensor]]:
    """What `layer.inner_loop` returns: the last output, all outputs and the last states."""
    cell = layer.cell
    parts = cell._flatten_layers()
    masks = [[getattr(part, name, None) for name in _MASKS] for part in parts]
    dropout_masks = [m for m in tree.flatten(masks) if m is not None]
    # Tracing reads the cell's Python attributes, so a change to one calls for another trace.
    settings = [
        {k: v for k, v in vars(part).items() if k[0] != "_" and isinstance(v, _SETTING)}
        for part in parts
    ]
    sizes = [t.shape[-1] for t in (sequences, *tree.flatten(states), *dropout_masks)]
    key = repr((bool(training), sizes, settings))
    known = _compiled.setdefault(cell, {})
    if key not in known:
        known[key] = _compile(cell, sizes, states, masks, training)
    found = known[key]
    if isinstance(found, str):
        raise Unsupported(found)

    traced, program = found
    parameters = traced.parameters(*map(tf.convert_to_tensor, cell.weights))
    options = Options(layer.go_backwards, layer.return_sequences, layer.zero_output_for_mask)
    y, *last = scan(
        program, options, sequences, mask, tree.flatten(states), dropout_masks, parameters
    )
    last_output = y[:, -1] if layer.return_sequences else tf.squeeze(y, 1)
    return last_output, y, tree.pack_sequence_as(states, last)


def _compile(
    cell: keras.layers.Layer, sizes: list[int], states: list[Tensor], masks: list, training: bool
) -> tuple[Trace, Program] | str:
    count = len(tree.flatten(states))

    def step(x: Tensor, *others: Tensor) -> list[Tensor]:
        given = iter(others[count:])
        stand_ins = tree.map_structure(lambda m: None if m is None else next(given), masks)
        with _using_masks(cell, stand_ins):
            y, after = call_cell(cell, x, tree.pack_sequence_as(states, others[:count]), training)
        if tree.is_nested(y) or y.shape.rank != 2:
            raise UnsupportedOp("an output", "other than one vector")
        if [state.shape for state in tree.flatten(after)] != [s.shape for s in others[:count]]:
            raise UnsupportedOp("states", "that change their shape")
        return [y, *tree.flatten(after)]

    try:
        traced = trace(step, [tf.TensorSpec([None, size]) for size in sizes], cell.weights)
        return traced, compile_graph(traced.graph)
    except UnsupportedOp as error:
        return str(error)
    except (TypeError, ValueError, AttributeError) as error:
        # Such as an `if` on a tensor. If the cell is simply wrong, Keras's loop raises this again.
        return f"tracing the cell raised {type(error).__name__}"


@contextmanager
def _using_masks(cell: keras.layers.Layer, masks: list) -> Iterator[None]:
    """Has the cells read `masks` as their dropout masks."""
    slots = [(vars(part), name) for part in cell._flatten_layers() for name in _MASKS]
    before = [
        (attributes, name, attributes[name]) for attributes, name in slots if name in attributes
    ]
    for (attributes, name), mask in zip(slots, (m for pair in masks for m in pair), strict=True):
        if name in attributes:
            attributes[name] = mask
    try:
        yield
    finally:
        for attributes, name, mask in before:
            attributes[name] = mask
