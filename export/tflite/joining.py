"""A pass for micro.tflite: `x @ W + h @ U` as one product of `[x, h]`, where that is harmless.

In TFLite Micro, a second product and the ADD after it cost more than the multiplications. But a
joined matrix has one int8 scale. So the input with the smaller weights is scaled down until both
halves fill that scale, and only the gates whose halves then nearly match are joined.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from export.quantize.forms.sharing import reuses
from export.quantize.integer import IntegerGraph, Moments
from kgate.graph import Node

# How much coarser either half of a joined matrix may be rounded than it would be alone.
_COARSER = 1.5

_Gains = tuple[float, float]


def join_inputs(integer: IntegerGraph, apart: Collection[Node]) -> IntegerGraph:
    """Linears that read a node of `apart` are left as they are, and so are shared matrices."""
    shared = [node.inputs[number] for node, number in reuses(integer.graph)]
    factors = _factors(integer, [*apart, *shared])
    scales: dict[Node, float] = {}
    moments: dict[Node, Moments] = {}
    joints = {}

    def joint(sources: tuple[Node, ...], originals: tuple[Node, ...], gains: _Gains) -> Node:
        own = [integer.scales[original] for original in originals]
        scale, parts = float(np.multiply(own, gains).max()), []
        for source, source_scale, gain in zip(sources, own, gains, strict=True):
            factor = Node("constant", source.size, value=np.full(source.size, gain))
            scaled = Node("multiply", source.size, (source, factor))
            scales.update({factor: gain / 2**14, scaled: scale})
            parts.append(source if gain == 1 and source_scale == scale else scaled)
        node = Node("concatenate", sum(part.size for part in parts), tuple(parts))
        scales[node] = scale
        moments[node] = _side_by_side([integer.moments[original] for original in originals], gains)
        return node

    def rule(node: Node, original: Node) -> Node:
        if not (gains := factors.get(original)):
            return node
        if node.inputs not in joints:
            joints[node.inputs] = joint(node.inputs, original.inputs, gains)
        weights = np.vstack([w / gain for w, gain in zip(node.weights, gains, strict=True)])
        return replace(node, inputs=(joints[node.inputs],), weights=(weights,))

    joined = integer.rewritten(rule)
    return replace(
        joined, scales={**joined.scales, **scales}, moments={**joined.moments, **moments}
    )


def _factors(integer: IntegerGraph, apart: Collection[Node]) -> dict[Node, _Gains]:
    """For each linear to join, what its two inputs are multiplied by. One of the two is 1."""
    ratios: dict[tuple[Node, ...], dict[Node, float]] = defaultdict(dict)
    for node in integer.graph.nodes:
        if node.op == "linear" and len(node.inputs) == len(set(node.inputs) - set(apart)) == 2:
            first, second = (float(np.abs(weights).max()) for weights in node.weights)
            ratios[node.inputs][node] = second / first
    factors: dict[Node, _Gains] = {}
    for (a, b), by_gate in ratios.items():
        values = np.array(list(by_gate.values()))
        near = np.abs(np.log(values / values[:, None])) <= np.log(_COARSER)
        chosen = near[near.sum(axis=1).argmax()]
        ratio = float(np.sqrt(values[chosen].min() * values[chosen].max()))
        # The input whose last bit counts for more is used as it is, which saves an op.
        first_is_coarser = integer.scales[a] >= ratio * integer.scales[b]
        gains = (1.0, ratio) if first_is_coarser else (1 / ratio, 1.0)
        factors |= {node: gains for node, joined in zip(by_gate, chosen, strict=True) if joined}
    return factors


def _side_by_side(parts: list[Moments], gains: _Gains) -> Moments:
    (a, b), (gain_a, gain_b) = parts, gains
    mean = np.concatenate([a.mean * gain_a, b.mean * gain_b])
    if a.covariance is None or b.covariance is None:
        return Moments(mean, None)
    corner = np.zeros((len(a.mean), len(b.mean)))
    covariance = np.block(
        [[a.covariance * gain_a**2, corner], [corner.T, b.covariance * gain_b**2]]
    )
    return Moments(mean, covariance)
