"""Rounding an integer graph's weights: the one pass between calibration and every back end."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from export.quantize.integer import IntegerGraph, Moments

if TYPE_CHECKING:
    from kgate.graph import Node

# How much fainter the second copy of a doubled input is.
FAINT = 64
_FEW_INPUTS = 16


@dataclass(frozen=True)
class RoundedLinear:
    """A linear node's weights in whole numbers.

    Input `i` contributes `inputs[i] @ (weights[i] * scales[i])`, where `weights[i]` is int8
    `[input size, size]` and `scales[i]` is `[size]`. `bias`, float `[size]`, replaces the node's.
    A doubled input has twice the rows, of which the second half read `inputs[i] / FAINT`.
    """

    weights: tuple[np.ndarray, ...]
    scales: tuple[np.ndarray, ...]
    bias: np.ndarray

    def real(self, index: int, size: int) -> np.ndarray:
        """The float matrix that input `index`, of `size` values, is in effect multiplied by."""
        first, *second = np.split(self.weights[index], len(self.weights[index]) // size)
        return (first + sum(second) / FAINT) * self.scales[index]


@dataclass(frozen=True)
class RoundedTable:
    """A look-up's int8 `rows`, each times its whole number of `multiples` and times `unit`."""

    rows: np.ndarray
    multiples: np.ndarray
    unit: float

    @property
    def real(self) -> np.ndarray:
        return self.rows * (self.multiples[:, None] * self.unit)


@dataclass(frozen=True)
class WeightFormat:
    """How a back end stores weights.

    Attributes:
        per_row: whether each output, or each row of a table, has a scale; or else each matrix.
        doubled: an x of at most so many channels is read twice, the second time faintly, by weights
            that hold what rounding the first left over. With few inputs their rounding errors do
            not average out, and a long memory adds them up.
        heaviest: the most that the sizes of the weights of a convolution's channel may add up to.
    """

    per_row: bool
    bits: int = 8
    doubled: int = 0
    heaviest: float = np.inf

    @property
    def largest(self) -> int:
        return 2 ** (self.bits - 1) - 1

    def plain(self, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`[inputs, outputs]` rounded to the nearest, with no data to go by; and its scales."""
        scales = self._scales(matrix)
        return np.rint(matrix / scales).astype(np.int8), scales

    def table(self, table: np.ndarray) -> RoundedTable:
        """The unit comes from the whole table, since calibration may not have met every token."""
        peak, multiples = float(np.abs(table).max()) or 1.0, np.ones(len(table), np.int64)
        # With scales by row, 128 units are one count of the int16 result.
        unit = peak / (32760 * 128 if self.per_row else self.largest)
        wanted = table.astype(np.float64) / unit
        if self.per_row:
            least = np.ceil(np.abs(wanted).max(axis=1) / self.largest)
            multiples = np.maximum(least, 1).astype(np.int64)
        return RoundedTable(np.rint(wanted / multiples[:, None]).astype(np.int8), multiples, unit)

    def linear(self, node: "Node", x: "Node", moments: Mapping[Any, Moments]) -> RoundedLinear:
        """Where a linear reads a node twice, the second matrix holds the first one's error."""
        bias = np.zeros(node.size) if node.bias is None else node.bias.astype(np.float64)
        weights, scales = [], []
        errors: dict[Node, np.ndarray] = {}
        for source, matrix in zip(node.inputs, node.weights, strict=True):
            exact = matrix + errors.get(source, 0)
            scale = np.full(node.size, self._scales(exact))
            if self.per_row and len(exact) <= _FEW_INPUTS:
                scale = self._closest_scales(exact, scale)
            rounded = self._round_together(exact / scale, moments[source].covariance)
            errors[source] = exact - rounded * scale
            if source is x and x.size <= self.doubled and node.inputs.count(x) == 1:
                rest = np.rint(errors[x] / scale * FAINT).clip(-self.largest, self.largest)
                errors[x] = errors[x] - rest * scale / FAINT
                rounded = np.vstack([rounded, rest.astype(np.int8)])
            weights.append(rounded)
            scales.append(scale)
        # The bias takes up whatever the rounding adds on average.
        bias += sum(moments[source].mean @ error for source, error in errors.items())
        return RoundedLinear(tuple(weights), tuple(scales), bias)

    def convolution(self, node: "Node", moments: Moments) -> RoundedLinear:
        """The linear of one position. Every back end has a scale for each channel of this."""
        from export.quantize.forms.convolutions import mean_effect

        (x, *_), kernel = node.inputs, node.weights[0]
        centred = {x: Moments(np.zeros(len(kernel)), moments.covariance)}
        for bits in range(self.bits, 1, -1):
            rounded = WeightFormat(True, bits).linear(
                replace(node, size=kernel.shape[1]), x, centred
            )
            if max(np.abs(w).sum(axis=0).max() for w in rounded.weights) <= self.heaviest:
                break
        error = kernel - sum(rounded.real(i, len(kernel)) for i in range(len(node.weights)))
        return replace(rounded, bias=rounded.bias + mean_effect(node, error, moments))

    def _scales(self, matrix: np.ndarray) -> np.ndarray:
        peak = np.abs(matrix).max(axis=0 if self.per_row else None)
        whole = np.abs(matrix).max()
        return np.where(peak > 1e-30, peak, whole if whole > 1e-30 else 1) / self.largest

    def _closest_scales(self, exact: np.ndarray, finest: np.ndarray) -> np.ndarray:
        """With few inputs, a slightly coarser scale may fit an output's weights far better."""
        trials = finest * (self.largest / np.arange(self.largest, self.largest // 2, -1))[:, None]
        errors = [np.square(np.rint(exact / scale) * scale - exact).sum(axis=0) for scale in trials]
        return trials[np.argmin(errors, axis=0), np.arange(len(finest))]

    def _round_together(self, weights: np.ndarray, covariance: np.ndarray | None) -> np.ndarray:
        """Rounds `[inputs, outputs]` input by input, letting correlated inputs cancel each error.

        This is the update of GPTQ (Frantar et al., 2022). The damping keeps it near plain rounding
        in directions that the calibration data hardly explores.
        """
        if covariance is None:
            return np.rint(weights).clip(-self.largest, self.largest).astype(np.int8)
        damping = 0.03 * np.trace(covariance) / len(covariance) + 1e-12
        factor = np.linalg.cholesky(np.linalg.inv(covariance + damping * np.eye(len(covariance))))
        rounded, errors = np.empty(weights.shape, np.int8), np.empty(weights.shape)
        for i, row in enumerate(weights):
            wanted = row - factor[i, :i] @ errors[:i]
            rounded[i] = np.clip(np.rint(wanted), -self.largest, self.largest)
            errors[i] = (wanted - rounded[i]) / factor[i, i]
        return rounded


@dataclass(frozen=True, kw_only=True)
class QuantizedGraph(IntegerGraph):
    """An integer graph with its weights rounded. A back end only lays these out."""

    linears: Mapping["Node", RoundedLinear]
    tables: Mapping["Node", RoundedTable]


def quantize(integer: IntegerGraph, weights: WeightFormat) -> QuantizedGraph:
    from export.quantize.forms.sharing import pooled_moments

    nodes, x = integer.graph.nodes, integer.graph.inputs[0]
    pooled = pooled_moments(integer.graph, integer.moments)

    def rounded(node: "Node") -> RoundedLinear:
        moments = pooled.get(node, integer.moments)
        if node.window:
            return weights.convolution(node, moments[node.window])
        return weights.linear(node, x, moments)

    return QuantizedGraph(
        **{field.name: getattr(integer, field.name) for field in fields(IntegerGraph)},
        linears={n: rounded(n) for n in nodes if n.op == "linear" or (n.window and n.weights)},
        tables={n: weights.table(n.weights[0]) for n in nodes if n.op == "lookup"},
    )
