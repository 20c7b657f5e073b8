"""Affine forms: sums of products and scaled nodes, kept in float64 until a value is needed."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce

import numpy as np

from kgate.graph import Node
from kgate.graph.axes.moving import is_one_to_one, picked, take

_Terms = Mapping[Node, np.ndarray]
_UNEVEN = 256


@dataclass(frozen=True, eq=False)
class Affine:
    """`offset + sum(node @ matrix) + sum(node * gain)`, over `products` and `gains`.

    `layer` names where it comes from. A convolution among the `gains` is `pending` while nothing
    else reads it, so that its weights and bias can still take in the gain and the offset.
    """

    offset: np.ndarray
    products: _Terms = field(default_factory=dict)
    gains: _Terms = field(default_factory=dict)
    layer: str = ""
    pending: frozenset[Node] = frozenset()

    @classmethod
    def of(cls, node: Node) -> "Affine":
        return cls(np.zeros(node.size), gains={node: np.ones(node.size)})

    @property
    def is_constant(self) -> bool:
        return not self.products and not self.gains

    def __add__(self, other: "Affine") -> "Affine":
        products, gains = _merge(self.products, other.products), _merge(self.gains, other.gains)
        layer, pending = self.layer or other.layer, self.pending | other.pending
        return Affine(self.offset + other.offset, products, gains, layer, pending)

    def __mul__(self, factor: np.ndarray | float) -> "Affine":
        products = {node: matrix * factor for node, matrix in self.products.items()}
        gains = {node: gain * factor for node, gain in self.gains.items()}
        return Affine(self.offset * factor, products, gains, self.layer, self.pending)

    def __getitem__(self, part: slice) -> "Affine":
        if self.pending:
            return self.single[part]
        products = {node: matrix[:, part] for node, matrix in self.products.items()}
        gains = {_slice(node, part): gain[part] for node, gain in self.gains.items()}
        return Affine(self.offset[part], products, gains, self.layer)

    def take(self, index: np.ndarray) -> "Affine":
        """The elements that a gather names. A product gives up columns, but repeats none."""
        whole = self
        if len(self.pending) == len(self.gains) == 1 and not self.products:
            ((node, gain),) = self.gains.items()
            if fewer := _some_channels(node, index):
                return Affine(
                    self.offset[index], {}, {fewer: gain[index]}, self.layer, frozenset([fewer])
                )
        if self.pending or len(self.gains) > 1 or (self.products and not is_one_to_one(index)):
            whole = self.single
        products = {node: matrix[:, index] for node, matrix in whole.products.items()}
        # The gain of an element that is zero anyway may be any.
        gains = {take(node, index): gain[index] for node, gain in whole.gains.items()}
        return Affine(picked(whole.offset, index, 0), products, gains, self.layer)

    @property
    def sizes(self) -> np.ndarray:
        """Each element's largest weight or gain."""
        weights = [np.abs(matrix).max(axis=0) for matrix in self.products.values()]
        gains = map(np.abs, self.gains.values())
        return np.max([np.zeros_like(self.offset), *weights, *gains], axis=0)

    def at(self, values: _Terms, rows: int) -> np.ndarray:
        """The value `[rows, size]`, given those of the nodes."""
        terms = [values[node] @ matrix for node, matrix in self.products.items()]
        terms += [values[node] * gain for node, gain in self.gains.items()]
        return sum(terms, np.broadcast_to(self.offset, (rows, len(self.offset))))

    @cached_property
    def single(self) -> "Affine":
        """The same value as `offset + node * gain`, so that further readers share the work."""
        if not self.products and len(self.gains) == 1 and not self.pending:
            return self
        whole = replace(self, offset=np.zeros_like(self.offset))
        if self.is_uneven:
            sizes = np.where(self.sizes > 0, self.sizes, self.sizes.max())
            return Affine(self.offset, gains={(whole * (1 / sizes)).node: sizes})
        return replace(Affine.of(whole.node), offset=self.offset)

    @property
    def is_uneven(self) -> bool:
        """Whether in one node the largest elements would leave the smallest few bits."""
        sizes = self.sizes[self.sizes > 0]
        return bool(len(sizes)) and sizes.max() > _UNEVEN * sizes.min()

    def _settled(self) -> "Affine":
        """With all that is the same at every position taken into the pending convolutions."""
        offset, gains = self.offset, {}
        for node, gain in self.gains.items():
            if node in self.pending:
                rows = gain.reshape(-1, node.weights[0].shape[1])
                common = rows[np.abs(rows).argmax(axis=0), np.arange(rows.shape[1])]
                gain = np.divide(rows, common, out=np.ones_like(rows), where=common != 0).ravel()
                bias = offset[: len(common)] * np.allclose(gain, 1, rtol=1e-6)
                offset = offset - np.tile(bias, len(rows))
                weights = ((node.weights[0] * common).astype(np.float32),)
                node = replace(node, weights=weights, bias=bias.astype(np.float32))
            gains[node] = gain
        return Affine(offset, self.products, gains, self.layer)

    def _binary(self, op: str, a: Node, b: Node) -> Node:
        return Node(op, a.size, (a, b), layer=self.layer)

    @cached_property
    def node(self) -> Node:
        """The ops that compute this value."""
        if self.pending:
            return self._settled().node
        products = {node: matrix for node, matrix in self.products.items() if matrix.any()}
        added, taken = [], []
        if products:
            weights = tuple(matrix.astype(np.float32) for matrix in products.values())
            bias = self.offset.astype(np.float32)
            added.append(
                Node("linear", len(bias), tuple(products), weights, bias, layer=self.layer)
            )
        for node, gain in self.gains.items():
            if np.allclose(gain, -1, rtol=1e-6):
                taken.append(node)
            else:
                unit = np.allclose(gain, 1, rtol=1e-6)
                added.append(node if unit else self._binary("multiply", node, _constant(gain)))
        if not added or (self.offset.any() and not products):
            added.append(_constant(self.offset))
        total = reduce(partial(self._binary, "add"), added)
        return reduce(partial(self._binary, "subtract"), taken, total)


def _slice(node: Node, part: slice) -> Node:
    start, size = part.start, part.stop - part.start
    if size == node.size:
        return node
    if node.op == "slice":
        return Node("slice", size, node.inputs, start=node.start + start)
    return Node("slice", size, (node,), start=start)


def _some_channels(node: Node, index: np.ndarray) -> Node | None:
    """The convolution that gives `index` of this one, if that is some channels at each position."""
    depth = node.weights[0].shape[1]
    starts = np.arange(0, node.size, depth)[:, None]
    if node.op != "convolution" or len(index) % len(starts) or not is_one_to_one(index):
        return None
    channels = index.reshape(len(starts), -1) - starts
    if (channels != channels[0]).any() or channels.max() >= depth:
        return None
    return replace(node, size=len(index), weights=(node.weights[0][:, channels[0]],))


def _merge(a: _Terms, b: _Terms) -> _Terms:
    return {node: a.get(node, np.zeros(1)) + b.get(node, np.zeros(1)) for node in {**a, **b}}


def _constant(value: np.ndarray) -> Node:
    return Node("constant", len(value), value=value.astype(np.float32))
