"""The integer step graph, from which both micro.tflite and the C code are written."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from kgate.graph import Node, StepGraph

UNIT_SCALE = 2.0**-15
UNIT_RANGE_OPS = ("sigmoid", "tanh", "softmax")
_FEW_INPUTS = 16


@dataclass(frozen=True)
class Moments:
    """The mean `[size]` and covariance `[size, size]` of a node over the calibration data."""

    mean: np.ndarray
    covariance: np.ndarray


@dataclass(frozen=True)
class RoundedLinear:
    """A linear node's weights in int8.

    Input `i` contributes `inputs[i] @ (weights[i] * scales[i])`, where `weights[i]` is int8
    `[input size, size]` and `scales[i]` is `[size]`. `bias`, float `[size]`, replaces the node's.
    """

    weights: tuple[np.ndarray, ...]
    scales: tuple[np.ndarray, ...]
    bias: np.ndarray


@dataclass(frozen=True)
class IntegerGraph:
    """A whole model's step, with an int16 scale for each value: `real = int16 * scale`.

    Attributes:
        graph: one linear a gate, with float weights. Slices and constant scaling are folded into
            the weights wherever that is possible.
        scales: a power of two for every node but a token id. Values beyond its range saturate.
            A state and its next value share one. `x`, sigmoid, tanh and softmax have `UNIT_SCALE`.
            A slice has its source's scale; the inputs of any other op may differ from its result.
        partial_scales: for each linear, a scale that holds any of its products and partial sums.
        moments: of every node that a linear reads.
        input_offset, input_scale: the graph's `x` is `(raw - offset) / scale`, `[features]`.
            A NaN becomes 0. Both are empty if `x` is a token id, which only look-ups read.
        output_offset, output_scale: the raw output is `y * scale + offset`, `[outputs]`.
        output_base, output_base_gain: as in `Metadata`.
    """

    graph: "StepGraph"
    scales: Mapping["Node", float]
    partial_scales: Mapping["Node", float]
    moments: Mapping["Node", Moments]
    input_offset: np.ndarray
    input_scale: np.ndarray
    output_offset: np.ndarray
    output_scale: np.ndarray
    output_base: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    output_base_gain: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))

    @property
    def token_count(self) -> int:
        """The number of valid ids if `x` is a token id, otherwise 0."""
        tables = [len(node.weights[0]) for node in self.graph.nodes if node.op == "lookup"]
        return min(tables, default=0)

    def rewritten(self, rule: Callable[["Node", "Node"], "Node"]) -> "IntegerGraph":
        """The graph after `kgate.graph.rewrite`. A node keeps the scales of the one it replaces."""
        from kgate.graph import rewrite

        tables: list[dict[Node, Any]] = [
            dict(table) for table in (self.scales, self.partial_scales, self.moments)
        ]

        def carrying(node: "Node", original: "Node") -> "Node":
            node = rule(node, original)
            for table in tables:
                if original in table:
                    table[node] = table[original]
            return node

        graph = rewrite(self.graph, carrying)
        scales, partial_scales, moments = tables
        return replace(
            self, graph=graph, scales=scales, partial_scales=partial_scales, moments=moments
        )

    def rounded(self, linear: "Node", *, per_row: bool) -> RoundedLinear:
        """Rounds a linear's weights, with one scale for each output or one for each matrix.

        Where a linear reads a node twice, the second matrix takes up the first one's rounding.
        """
        bias = np.zeros(linear.size) if linear.bias is None else linear.bias.astype(np.float64)
        weights, scales = [], []
        errors: dict[Node, np.ndarray] = {}
        for source, matrix in zip(linear.inputs, linear.weights, strict=True):
            exact = matrix + errors.get(source, 0)
            peak = np.abs(exact).max(axis=0 if per_row else None)
            scale = np.full(linear.size, np.where(peak > 0, peak, np.abs(exact).max() or 1.0) / 127)
            if per_row and len(exact) <= _FEW_INPUTS:
                scale = _closest_scales(exact, scale)
            weights.append(_round_together(exact / scale, self.moments[source].covariance))
            scales.append(scale)
            errors[source] = exact - weights[-1] * scale
        # The bias takes up whatever the rounding adds on average.
        bias += sum(self.moments[source].mean @ error for source, error in errors.items())
        return RoundedLinear(tuple(weights), tuple(scales), bias)


def _closest_scales(exact: np.ndarray, finest: np.ndarray) -> np.ndarray:
    """With few inputs, a slightly coarser scale happens to fit an output's weights far better."""
    trials = finest * (127 / np.arange(127, 63, -1))[:, None]
    errors = [np.square(np.rint(exact / scale) * scale - exact).sum(axis=0) for scale in trials]
    return trials[np.argmin(errors, axis=0), np.arange(len(finest))]


def _round_together(weights: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Rounds `[inputs, outputs]` input by input, letting correlated inputs cancel each error.

    This is the update of GPTQ (Frantar et al., 2022). The damping keeps it near plain rounding in
    directions that the calibration data hardly explores.
    """
    damping = 0.03 * np.trace(covariance) / len(covariance) + 1e-12
    factor = np.linalg.cholesky(np.linalg.inv(covariance + damping * np.eye(len(covariance))))
    rounded, errors = np.empty(weights.shape, np.int8), np.empty(weights.shape)
    for i, row in enumerate(weights):
        wanted = row - factor[i, :i] @ errors[:i]
        rounded[i] = np.clip(np.rint(wanted), -127, 127)
        errors[i] = (wanted - rounded[i]) / factor[i, i]
    return rounded


def table_in_int8(table: np.ndarray) -> tuple[np.ndarray, float]:
    """A look-up's table with one scale, and that scale."""
    unit = float(np.abs(table).max() or 1) / 127
    return np.rint(table / unit).astype(np.int8), unit


def power_of_two(value: float) -> float:
    """The next power of two, as a range; 1 for a value that was never anything but zero."""
    return 2.0 ** math.ceil(math.log2(value)) if value > 0 else 1.0


def to_int16(values: np.ndarray) -> np.ndarray:
    """Rounds and saturates. A NaN becomes 0."""
    return np.where(values == values, np.rint(values).clip(-32768, 32767), 0).astype(np.int16)
