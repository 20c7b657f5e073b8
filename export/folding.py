"""Rewriting a step graph for integer arithmetic.

Slicing, scaling and shifting by constants are not carried out where they stand. They pile up, in
float64, in an affine form, until a nonlinear op needs the value. So a sliced product becomes one
linear a gate, normalisation vanishes into the weights, and an offset of 100,000 cancels exactly
instead of passing through 16 bits.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce

import numpy as np

from kgate.graph import Node, Op, StepGraph, UnsupportedOp, rewrite

_Terms = Mapping[Node, np.ndarray]


@dataclass(frozen=True)
class Folded:
    """A graph whose output 0 means `y * output_scale + output_offset`.

    Its outputs are distinct nodes, and each may be given a scale of its own.
    """

    graph: StepGraph
    output_offset: np.ndarray
    output_scale: np.ndarray


@dataclass(frozen=True, eq=False)
class _Affine:
    """`offset + sum(node @ matrix) + sum(node * gain)`, over `products` and `gains`."""

    offset: np.ndarray
    products: _Terms = field(default_factory=dict)
    gains: _Terms = field(default_factory=dict)

    @classmethod
    def of(cls, node: Node) -> "_Affine":
        return cls(np.zeros(node.size), gains={node: np.ones(node.size)})

    @property
    def is_constant(self) -> bool:
        return not self.products and not self.gains

    def __add__(self, other: "_Affine") -> "_Affine":
        products, gains = _merge(self.products, other.products), _merge(self.gains, other.gains)
        return _Affine(self.offset + other.offset, products, gains)

    def __mul__(self, factor: np.ndarray | float) -> "_Affine":
        products = {node: matrix * factor for node, matrix in self.products.items()}
        gains = {node: gain * factor for node, gain in self.gains.items()}
        return _Affine(self.offset * factor, products, gains)

    def __getitem__(self, part: slice) -> "_Affine":
        products = {node: matrix[:, part] for node, matrix in self.products.items()}
        gains = {_slice(node, part): gain[part] for node, gain in self.gains.items()}
        return _Affine(self.offset[part], products, gains)

    @cached_property
    def single(self) -> "_Affine":
        """The same value as `offset + node * gain`, so that further readers share the work."""
        if not self.products and len(self.gains) == 1:
            return self
        whole = replace(self, offset=np.zeros_like(self.offset)).node
        return replace(_Affine.of(whole), offset=self.offset)

    @cached_property
    def node(self) -> Node:
        """The ops that compute this value."""
        products = {node: matrix for node, matrix in self.products.items() if matrix.any()}
        added, taken = [], []
        if products:
            weights = tuple(matrix.astype(np.float32) for matrix in products.values())
            bias = self.offset.astype(np.float32)
            added.append(Node("linear", len(bias), tuple(products), weights, bias))
        for node, gain in self.gains.items():
            if np.allclose(gain, -1, rtol=1e-6):
                taken.append(node)
            else:
                unit = np.allclose(gain, 1, rtol=1e-6)
                added.append(node if unit else _binary("multiply", node, _constant(gain)))
        if not added or (self.offset.any() and not products):
            added.append(_constant(self.offset))
        total = reduce(lambda a, b: _binary("add", a, b), added)
        return reduce(lambda a, b: _binary("subtract", a, b), taken, total)


def fold(graph: StepGraph, input_offset: np.ndarray, input_scale: np.ndarray) -> Folded:
    """Folds `graph`, with `x * input_scale + input_offset` in place of its x.

    Both are empty if x is a token id.
    """
    graph = rewrite(graph, _shorten_blend)
    x = graph.inputs[0]
    tokens = not len(input_scale)
    for node in graph.nodes:
        if (node.op == "lookup") != (tokens and x in node.inputs):
            raise UnsupportedOp("Gather", "of ids that are computed or mixed with other features")
    forms = {node: _Affine.of(node) for node in graph.inputs}
    if not tokens:
        forms[x] = _Affine(input_offset.astype(float), gains={x: input_scale.astype(float)})
    for node in graph.nodes[len(graph.inputs) :]:
        form = _form(node, [forms[source] for source in node.inputs], x)
        uses = [reader.op for reader in graph.readers[node]] + [""] * graph.outputs.count(node)
        shared = len(uses) > 1 and set(uses) != {"slice"} and not form.is_constant
        forms[node] = form.single if shared else form

    y = forms[graph.outputs[0]]
    offset, scale = _output_units(y)
    y = (y + _Affine(-offset)) * (1 / scale)
    outputs: list[Node] = []
    for node in [*(forms[state].node for state in graph.outputs[1:]), y.node]:
        borrowed = node in outputs or node.op in ("input", "slice", "constant", "lookup")
        copy = Node("clip", node.size, (node,), bounds=(-math.inf, math.inf))
        outputs.append(copy if borrowed else node)
    return Folded(StepGraph(graph.inputs, (outputs[-1], *outputs[:-1])), offset, scale)


def _form(node: Node, inputs: list[_Affine], x: Node) -> _Affine:
    match node.op, inputs:
        case "constant", _:
            return _Affine(np.asarray(node.value, float))
        case "add", [a, b]:
            return a + b
        case "subtract", [a, b]:
            return a + b * -1.0
        case "multiply", [a, b] if a.is_constant or b.is_constant:
            return b * a.offset if a.is_constant else a * b.offset
        case "slice", [whole]:
            return whole[node.start : node.start + node.size]
        case "concatenate", _:
            parts = [part.single for part in inputs]
            nodes, gains = zip(*(term for p in parts for term in p.gains.items()), strict=True)
            offset = np.concatenate([part.offset for part in parts])
            return _Affine(offset, gains={replace(node, inputs=nodes): np.concatenate(gains)})
        case "linear", _:
            total = _Affine(np.zeros(node.size) + (0 if node.bias is None else node.bias))
            for form, matrix in zip(inputs, node.weights, strict=True):
                total += _Affine(form.offset @ matrix)
                # Two products in a row stay apart: they may be the factors of a low-rank matrix.
                for source, gain in () if form.is_constant else form.single.gains.items():
                    for part, rows in _products(source, gain[:, None] * matrix, x):
                        total += _Affine(np.zeros(node.size), {part: rows})
            return total
    return _Affine.of(replace(node, inputs=tuple(form.node for form in inputs)))


def _products(source: Node, matrix: np.ndarray, x: Node) -> Iterator[tuple[Node, np.ndarray]]:
    """`source @ matrix` as products that read through concatenations and slices of x."""
    if source.op == "concatenate":
        ends = np.cumsum([part.size for part in source.inputs])
        for part, rows in zip(source.inputs, np.split(matrix, ends[:-1]), strict=True):
            yield from _products(part, rows, x)
    elif source.op == "slice" and source.inputs[0] is x:
        yield x, np.pad(matrix, [(source.start, x.size - source.start - source.size), (0, 0)])
    else:
        yield source, matrix


def _output_units(y: _Affine) -> tuple[np.ndarray, np.ndarray]:
    """An offset and a scale for each output, which bring them all to a like size."""
    sizes = [np.abs(matrix).max(axis=0) for matrix in y.products.values()]
    scale = np.max([np.zeros_like(y.offset), *sizes, *map(np.abs, y.gains.values())], axis=0)
    alike = scale.max() <= 16 * scale.min() and np.abs(y.offset).max() <= 32 * scale.max()
    if alike and not y.gains:
        # Scores stay comparable, so that a caller may take the largest of the raw integers.
        return np.zeros_like(scale), np.ones_like(scale)
    return y.offset, np.where(scale > 0, scale, 1.0)


def _shorten_blend(node: Node, _: Node) -> Node:
    """Turns `z * a + (1 - z) * b` into `b + z * (a - b)`: one op and one rounding fewer."""
    if node.op != "add" or any(part.op != "multiply" for part in node.inputs):
        return node
    for kept, written in (node.inputs, node.inputs[::-1]):
        for rest, b in (written.inputs, written.inputs[::-1]):
            if rest.op != "subtract" or not np.all(rest.inputs[0].value == 1):
                continue
            for z, a in (kept.inputs, kept.inputs[::-1]):
                if z is rest.inputs[1]:
                    return _binary("add", b, _binary("multiply", z, _binary("subtract", a, b)))
    return node


def _slice(node: Node, part: slice) -> Node:
    start, size = part.start, part.stop - part.start
    if size == node.size:
        return node
    if node.op == "slice":
        return Node("slice", size, node.inputs, start=node.start + start)
    return Node("slice", size, (node,), start=start)


def _merge(a: _Terms, b: _Terms) -> _Terms:
    return {node: a.get(node, np.zeros(1)) + b.get(node, np.zeros(1)) for node in {**a, **b}}


def _binary(op: Op, a: Node, b: Node) -> Node:
    return Node(op, a.size, (a, b))


def _constant(value: np.ndarray) -> Node:
    return Node("constant", len(value), value=value.astype(np.float32))
