"""A model's outputs one by one: the scale that each is judged on, and how each gets its 16 bits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from export.quantize.forms.affine import Affine
from export.quantize.forms.folding import Folded, are_alike, places, products_of
from export.quantize.integer import power_of_two
from export.quantize.measuring.channels import Channels
from kgate.graph import OPS, Node, StepGraph

# An activation that hardly ever moves is judged on this share of how much its neighbours do.
_SHARE_OF_NEIGHBOURS = 0.1
# Sixteen bits, less what the runtimes' sigmoid, tanh and softmax lose, resolve a tenth of this.
_FINEST = 2.0**-10
# A value is well resolved if its size is within this factor of the scale that it is judged on.
_RESOLVED = 64


@dataclass(frozen=True)
class Levels:
    """The inputs that the outputs follow directly, as a forecast does its latest value.

    Attributes:
        direct: `[inputs, outputs]`, in raw units.
        base, gain: for each output, the input that moves it most, and its entry of `direct`.
        change: how much each output's direct terms change from step to step.
    """

    direct: np.ndarray
    base: np.ndarray
    gain: np.ndarray
    change: np.ndarray

    @classmethod
    def of(cls, folded: Folded, channels: Channels, input_scale: np.ndarray) -> "Levels | None":
        x = folded.recurrence.inputs[0]
        forms = [_reading(x, part) for part in folded.parts]
        if not any(x in form.products for form in forms):
            return None
        direct = np.hstack([f.products.get(x, np.zeros((x.size, len(f.offset)))) for f in forms])
        gains = direct / input_scale[:, None]
        base = np.abs(gains * channels.span[:, None]).argmax(axis=0)
        gain = gains[base, np.arange(len(base))]
        # Normalising and its inverse, with constants in float32, miss 1 by a rounding.
        gain = np.where(np.isclose(gain, 1, rtol=0, atol=1e-6), 1, gain).astype(np.float32)
        return cls(gains, base, gain, np.linalg.norm(gains * channels.change[:, None], axis=0))

    def terms(self, xs: np.ndarray) -> np.ndarray:
        """What is carried outside the 16 bits: raw `[rows, inputs]` to `[rows, outputs]`."""
        return xs[:, self.base].astype(float) * self.gain

    def scales(self, xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
        """How much each output varies apart from its direct terms."""
        return np.maximum((ys - xs @ self.direct).std(axis=0), self.change)

    def are_large(self, channels: Channels, xs: np.ndarray, ys: np.ndarray) -> bool:
        """Whether 16 bits would drown some output's changes, now or as its level goes on rising."""
        rising = np.abs(channels.drift) > channels.change / 2
        span = np.abs(self.gain) * (channels.span * np.where(rising, 16, 1))[self.base]
        return bool((span > _RESOLVED * self.scales(xs, ys)).any())


@dataclass(frozen=True)
class Outputs:
    """A whole step, whose raw output is `y * scale + offset`, apart from any level."""

    graph: StepGraph
    offset: np.ndarray
    scale: np.ndarray


@dataclass(frozen=True)
class Reach:
    """The least and the largest outputs `[2, outputs]` on some data, and the room to leave."""

    ends: np.ndarray
    headroom: float


def own_scales(folded: Folded, levels: Levels | None, xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    """What each output's error is measured against, from raw rows of inputs and of outputs.

    That is its standard deviation. It is less for an output that follows an input, and more for
    one that a saturated activation holds still. `folded` is without its outputs' clips.
    """
    spread = ys.std(axis=0, dtype=float)
    floors = []
    for part, place in zip(folded.parts, places(folded.parts), strict=True):
        own, node = ys[:, place], _lone_node(part)
        is_unit = node is not None and OPS[node.op].unit_range
        at_an_end = (own == own.min(axis=0)) | (own == own.max(axis=0))
        squashed = is_unit or node in folded.recurrence.outputs
        typical = np.sqrt(np.mean(np.square(spread[place] / _nonzero(part.sizes))))
        least = _SHARE_OF_NEIGHBOURS * typical * (squashed or at_an_end.mean(axis=0) > 0.75)
        if node and is_unit and not (node.op == "softmax" and _is_flat(part, own)):
            least = max(least, _FINEST)
        added = np.abs(own.mean(axis=0, dtype=float) - part.offset)
        floors.append(np.maximum(_FINEST * added, part.sizes * least))
    scales = np.maximum(spread, np.concatenate(floors))
    if levels is None:
        return scales
    return np.where(levels.change > 0, np.minimum(scales, levels.scales(xs, ys)), scales)


def with_units(
    folded: Folded,
    reaches: Sequence[Reach],
    spread: np.ndarray,
    levels: Levels | None,
    x_offset: np.ndarray,
) -> Outputs:
    """Gives each output an offset and a scale, so that none takes another's resolution.

    Args:
        reaches, spread: of the raw outputs, less the terms of `levels`.
        levels: what to leave out of the graph, if anything.
    """
    ys = np.concatenate([reach.ends for reach in reaches])
    headroom = np.repeat([reach.headroom for reach in reaches], 2)[:, None]
    parts, offsets, scales = [], [], []
    for part, place in zip(folded.parts, places(folded.parts), strict=True):
        if levels is not None and levels.gain[place].any():
            base, gain = levels.base[place], levels.gain[place]
            part = _without(folded.recurrence.inputs[0], part, base, gain * x_offset[base])
        offset, scale = _units(part, ys[:, place], spread[place])
        node = _lone_node(part)
        if len(folded.parts) > 1 and not (node and (OPS[node.op].unit_range or node.op == "input")):
            # The parts end up in one tensor, whose range is that of a probability.
            scale = scale * power_of_two(np.abs((ys[:, place] - offset) / scale * headroom).max())
        parts.append(((part + Affine(-offset)) * (1 / scale)).node)
        offsets.append(offset)
        scales.append(scale)
    y = parts[0] if len(parts) == 1 else Node("concatenate", ys.shape[1], tuple(parts))
    return Outputs(folded.graph(y), np.concatenate(offsets), np.concatenate(scales))


def _units(part: Affine, ys: np.ndarray, spread: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An offset and a scale for each output of a part, which bring them all to a like size."""
    sizes = _nonzero(part.sizes)
    if _lone_node(part):
        return part.offset, sizes
    choices = [(part.offset, sizes)]
    if are_alike(part.sizes) and not part.gains:
        # Scores stay comparable, so that a caller may take the largest of the raw integers.
        choices.insert(0, (np.zeros_like(sizes), np.ones_like(sizes)))
    for offset, scale in choices:
        if np.abs((ys - offset) / scale).max() <= 2 * _RESOLVED * (spread / scale).min():
            return offset, scale
    low, high = ys.min(axis=0), ys.max(axis=0)
    return (low + high) / 2, np.maximum((high - low) / 2, _FINEST * sizes)


def _is_flat(softmax: Affine, ys: np.ndarray) -> bool:
    """Whether even the likeliest class has few counts, so that its answer lies in small values."""
    return len(softmax.offset) > 32 and ((ys - softmax.offset) / softmax.sizes).max() < 1 / 32


def _lone_node(part: Affine) -> Node | None:
    """The node of which a part is a scaled and shifted copy, or a slice, if there is one."""
    if part.products or len(part.gains) != 1:
        return None
    (node,) = part.gains
    return node.inputs[0] if OPS[node.op].keeps_scale(node) else node


def _reading(x: Node, part: Affine) -> Affine:
    """`part`, with all that it takes straight from x as one product."""
    result = replace(part, gains={})
    for node, gain in part.gains.items():
        if node is x or (node.op == "slice" and node.inputs[0] is x):
            result += Affine(np.zeros(len(gain)), dict(products_of(node, np.diag(gain), x)))
        else:
            result += Affine(np.zeros(len(gain)), gains={node: gain})
    return result


def _without(x: Node, part: Affine, base: np.ndarray, offset: np.ndarray) -> Affine:
    """`part`, less `offset` and less what each output takes from its channel `base` of x."""
    part = _reading(x, part)
    matrix = part.products[x].copy()
    matrix[base, np.arange(len(base))] = 0
    return replace(part, offset=part.offset - offset, products={**part.products, x: matrix})


def _nonzero(sizes: np.ndarray) -> np.ndarray:
    return np.where(sizes > 0, sizes, sizes.max() or 1.0)
