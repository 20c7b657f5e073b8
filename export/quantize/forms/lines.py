"""Folding through the ops that only keep or choose a value, whose units they pass on."""

from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np

from export.quantize.forms.affine import Affine
from kgate.graph import Node

# About how far x, whose range has headroom over its extremes, lies below values of unit spread.
_X_ROOM = 16
# A bias this many times its weights would take the bits of their product.
_FAR = 64


def line_form(push: Node, step: Affine) -> Affine:
    """A line keeps its steps in their own units, so that each channel keeps its resolution."""
    offset, gain = _units(_apart(step))
    if len(parts := _parts(step)) > 1:  # One matrix reads them all, so they should be of one size.
        sizes = [np.exp(np.log(np.abs(gain[part])).mean()) for part in parts]
        gain = np.concatenate(
            [gain[p] / np.clip(n, 1, _X_ROOM) for p, n in zip(parts, sizes, strict=True)]
        )
    count = push.size // len(gain)
    offset = offset * (not push.start)  # Zeros that stand for padding must mean zero.
    return Affine(np.tile(offset, count), gains={push.inputs[0]: np.tile(gain, count)})


def moved_form(node: Node, inputs: list[Affine]) -> Affine:
    """The form of one of `TIMING`, in the units of the state that it keeps or moves."""
    if node.op == "rotate":
        offset, gain = (np.roll(values, -node.start) for values in _units(inputs[0]))
        sources = [in_units(inputs[0], inputs[0])]
    elif node.op == "push":
        line, step = inputs
        offset, gain = _units(line)
        sources = [
            in_units(line, line),
            _node(step, offset[-len(step.offset) :], gain[-len(step.offset) :]),
        ]
    else:
        then, otherwise = inputs
        offset, gain = _units(then if otherwise.is_constant else otherwise)
        offset = offset * (not otherwise.is_constant)
        sources = [_node(form, offset, gain) for form in inputs]
    return Affine(offset, gains={replace(node, inputs=tuple(sources)): gain})


def stripped(form: Affine) -> tuple[Affine, np.ndarray, np.ndarray]:
    """`form` without its offset and a positive gain, and those two."""
    offset, gain = _units(form := _apart(form))
    return Affine.of(_node(form, offset, np.abs(gain))), offset, np.abs(gain)


def in_units(form: Affine, like: Affine) -> Node:
    """The node that holds `form` as the node of `like` would."""
    return _node(form, *_units(like))


def _apart(form: Affine) -> Affine:
    """With its units outside its node, if they would take that node's bits."""
    is_far = np.abs(form.offset).max() > _FAR * form.sizes.max() > 0
    return form.single if is_far or form.is_uneven else form


def _node(form: Affine, offset: np.ndarray, gain: np.ndarray) -> Node:
    if not offset.any() and (gain == 1).all():
        return form.node
    return ((form + Affine(-offset)) * (1 / gain)).node


def _parts(form: Affine) -> list[slice]:
    """Where the parts of a form that is one concatenation stand."""
    joined = [node for node in form.gains if node.op == "concatenate"]
    if form.products or len(joined) != len(form.gains) or len(joined) != 1:
        return []
    edges = accumulate((part.size for part in joined[0].inputs), initial=0)
    return [slice(*pair) for pair in pairwise(edges)]


def _units(form: Affine) -> tuple[np.ndarray, np.ndarray]:
    """The offset and gain of a form that is one scaled node. Any other is held as it is."""
    if form.products or len(form.gains) != 1:
        return np.zeros_like(form.offset), np.ones_like(form.offset)
    (gain,) = form.gains.values()
    return form.offset, np.where(gain, gain, 1)
