"""Finding the sums of squares in a step. In 16 bits a square keeps only half of the value's bits.

So a function of such a sum becomes one of its root, which the op `norm` takes in one go.
"""

import math
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from export.quantize.functions.algebra import Algebra, are_equal, moved, substituted, times
from kgate.graph import Node, StepGraph
from kgate.graph.axes.moving import gather, take
from kgate.graph.curves import CURVES
from kgate.graph.nodes import apply, constant, mapped, scaled
from kgate.graph.ops.reductions import log_softmax


@dataclass(frozen=True)
class _Squares:
    """`offset` plus, for each term, the sum of each row of `weights * base^2`."""

    offset: np.ndarray
    terms: tuple[tuple[Node, np.ndarray], ...] = ()


def with_norms(graph: StepGraph) -> StepGraph:
    return substituted(graph, _NormFinder().rule)


class _NormFinder:
    def __init__(self) -> None:
        self.algebra = Algebra()

    def rule(self, node: Node) -> Node:
        if node.curve is None:
            return node
        (x,), name = node.inputs, node.curve.name
        if name == "Log" and x.op == "softmax":
            return log_softmax(x.inputs[0], x.rows)
        root = self.root(x)
        if name in ("Sqrt", "Rsqrt"):
            root = root or mapped(CURVES["Sqrt"], x)
            return root if name == "Sqrt" else apply("divide", constant(1, x.size), root)
        return replace(node, inputs=(apply("multiply", root, root),)) if root else node

    def root(self, node: Node) -> Node | None:
        """The square root of `node`, if that is a sum of several squares."""
        if node.op == "clip" and node.bounds[1] > 0:
            root = self.root(node.inputs[0])
            low, high = np.sqrt(np.maximum(node.bounds, 0)).tolist()
            if root is None or (low, high) == (0, math.inf):
                return root
            return replace(node, inputs=(root,), bounds=(low, high))
        found = self.squares(node)
        if found is None or sum(base.size for base, _ in found.terms) <= node.size:
            return None
        if np.ptp(found.offset) or found.offset[0] < 0:
            return None
        unit = float(max(weights.max() for _, weights in found.terms))
        if not unit:
            return None
        parts = [times(base, np.sqrt(weights / unit)) for base, weights in found.terms]

        def join(a: Node, b: Node) -> Node:
            pair: tuple[Node, ...] = (a, b)
            if a.size != b.size:
                pair = tuple(
                    p if p.size == node.size else Node("norm", node.size, (p,)) for p in pair
                )
            return Node("norm", node.size, pair)

        norm = reduce(join, parts) if len(parts) > 1 else Node("norm", node.size, (parts[0],))
        return times(replace(norm, epsilon=float(found.offset[0]) / unit), math.sqrt(unit))

    def squares(self, node: Node) -> _Squares | None:
        """With no negative weight."""
        form = self.algebra.form(node)
        offset, terms = form.offset, []
        for part, gain in form.gains.items():
            if (found := self._part(part)) is None:
                return None
            offset = offset + gain * found.offset
            terms += [(b, w * gain.repeat(b.size // node.size)) for b, w in found.terms]
        terms = self._centred(terms) if len(terms) == 2 else terms
        return None if any((w < 0).any() for _, w in terms) else _Squares(offset, tuple(terms))

    def _part(self, node: Node) -> _Squares | None:
        if node.op == "multiply":
            ratio = self.algebra.ratio(*node.inputs)
            return (
                None if ratio is None else _Squares(np.zeros(node.size), ((node.inputs[1], ratio),))
            )
        is_relu = node.op == "clip" and node.bounds == (0, math.inf)
        move = moved(node)
        found = self.squares(node.inputs[0]) if is_relu or move or node.op == "sum" else None
        if found is None:
            return None
        if move:
            count, index = move[0].size, move[1]
            places = [np.arange(b.size).reshape(count, -1)[index].ravel() for b, _ in found.terms]
            pairs = zip(found.terms, places, strict=True)
            return _Squares(found.offset[index], tuple((take(b, i), w[i]) for (b, w), i in pairs))
        if is_relu:
            return found if found.offset.min() >= 0 else None
        return replace(found, offset=found.offset.reshape(node.size, -1).sum(axis=1))

    def _centred(self, terms: list[tuple[Node, np.ndarray]]) -> list[tuple[Node, np.ndarray]]:
        """`mean(x^2) - mean(x)^2` as `mean((x - mean(x))^2)`."""
        (mean, taken), (x, weights) = sorted(terms, key=lambda term: term[0].size)
        length, values = x.size // mean.size, self.algebra.probe(x)
        if length == 1 or x.size % mean.size or not (taken < 0).all():
            return terms
        means = values.reshape(len(values), mean.size, -1).mean(axis=-1)
        if np.abs([means, self.algebra.probe(mean)]).max() < 1e-5 * np.abs(values).max():
            return [(x, weights)]
        expected = weights.reshape(mean.size, -1)[:, 0] * length * np.square(means)
        is_even = are_equal(weights, weights[::length].repeat(length))
        if not (is_even and are_equal(-taken * np.square(self.algebra.probe(mean)), expected)):
            return terms
        centre = scaled(Node("sum", mean.size, (x,)), 1 / length)
        return [(apply("subtract", x, gather([centre], np.arange(x.size) // length)), weights)]
