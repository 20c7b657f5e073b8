"""The instructions for functions, extremes, sums of rows, quotients and norms.

As in `program`, each `run` states bit for bit what its kernel computes.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from export.c.program import Instruction, Values, Vector
from export.quantize.functions.tables import Segments, look_up, tabulate

if TYPE_CHECKING:
    from export.c.lowering import _Instructions
    from kgate.graph import Node

# A window of a table is worth so many pieces, for its bytes and for the time to pass it by.
_WINDOW_COST = 24
# A sum of squares is kept in units of 2^-8, so that its root has 4 bits below the inputs' last.
_ROOT_BITS = 4


@dataclass(frozen=True, eq=False)
class Tabulated(Instruction):
    windows: tuple[Segments, ...]

    in_place = True

    def run(self, values: Values) -> np.ndarray:
        return look_up(self.windows, values[self.inputs[0]])

    @property
    def table(self) -> np.ndarray:
        """For each window: its first input, last piece and shift; its values and rises in turn."""
        rows = [
            [w.start, len(w.values) - 1, w.shift, *np.stack([w.values, w.rises], 1).ravel()]
            for w in self.windows
        ]
        return np.concatenate(rows)

    @property
    def weight_bytes(self) -> int:
        return 2 * len(self.table)


@dataclass(frozen=True, eq=False)
class Extreme(Instruction):
    larger: bool

    in_place = True

    def run(self, values: Values) -> np.ndarray:
        a, b = (values[source] for source in self.inputs)
        return np.maximum(a, b) if self.larger else np.minimum(a, b)


@dataclass(frozen=True, eq=False)
class Total(Instruction):
    """The sum of each row, times `2^(16 - shift)`."""

    shift: int

    def run(self, values: Values) -> np.ndarray:
        sums = values[self.inputs[0]].reshape(self.output.size, -1).sum(axis=1)
        return (sums << 16) + 2**self.shift // 2 >> self.shift


@dataclass(frozen=True, eq=False)
class Quotient(Instruction):
    """Each row of the first input over an element of the second, times `2^(shift + 16)`.

    A divisor of 0 counts as 1.
    """

    shift: int

    in_place = True

    def run(self, values: Values) -> np.ndarray:
        a, b = (values[source] for source in self.inputs)
        gains = _shifted(_inverse(np.maximum(np.abs(b), 1)), self.shift)
        return _amplified(a, np.where(b < 0, -gains, gains))


@dataclass(frozen=True, eq=False)
class Norm(Instruction):
    """Of each of `rows`, which runs through all inputs: the root of `epsilon` and its squares."""

    rows: int
    epsilon: int
    shift: int

    def run(self, values: Values) -> np.ndarray:
        roots, exponents = self.roots(values)
        return _shifted(roots, exponents + self.shift)

    def roots(self, values: Values) -> tuple[np.ndarray, np.ndarray]:
        """Each in 16 bits, and the power of two that it is to be multiplied by."""
        squares = sum(np.square(values[x]).reshape(self.rows, -1).sum(axis=1) for x in self.inputs)
        totals = [self.epsilon + (int(s) << 2 * _ROOT_BITS) or 1 for s in np.ravel(squares)]
        exponents = [(total.bit_length() - 31) // 2 for total in totals]
        leading = np.array([t << 32 >> 32 + 2 * e for t, e in zip(totals, exponents, strict=True)])
        roots = (leading >> 17) + 32768
        for _ in range(3):
            roots = roots + leading // roots + 1 >> 1
        return roots, np.array(exponents)


@dataclass(frozen=True, eq=False)
class Normalize(Norm):
    """Each row over its norm."""

    in_place = True

    def run(self, values: Values) -> np.ndarray:
        roots, exponents = self.roots(values)
        return _amplified(values[self.inputs[0]], _shifted(_inverse(roots), self.shift - exponents))


def _inverse(values: np.ndarray) -> np.ndarray:
    """In units of 2^-32."""
    return (2**32 - 2) // values


def _shifted(values: np.ndarray, shift: np.ndarray | int) -> np.ndarray:
    """`values * 2^shift`, rounded, and held within an int32."""
    up, down = np.clip(shift, 0, 31), np.clip(-shift, 0, 62)
    rounded = np.where(down > 31, 0, (values << up) + (1 << down >> 1) >> down)
    return np.minimum(rounded, 2**31 - 1)


def _amplified(x: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Each row times its gain, which is in units of 2^-16."""
    return (x.reshape(len(gains), -1) * gains[:, None] + 32768 >> 16).ravel()


def _octaves(ratio: float) -> int:
    return math.floor(math.log2(ratio))


def _tabulated(steps: _Instructions, node: Node, scale: float) -> Instruction:
    x = steps.vector(node.inputs[0])
    windows = tabulate(node.curve, x.scale, scale, _WINDOW_COST)
    return Tabulated(Vector(node.size, scale), (x,), windows)


def _extreme(steps: _Instructions, node: Node, scale: float) -> Instruction:
    # Saturating each input first does to the result what saturating that would.
    inputs = tuple(steps.at_scale(source, scale) for source in node.inputs)
    return Extreme(Vector(node.size, scale), inputs, node.op == "maximum")


def _total(steps: _Instructions, node: Node, scale: float) -> Instruction:
    x = steps.vector(node.inputs[0])
    octaves = min(max(_octaves(x.scale / scale), -32), 15)
    return Total(Vector(node.size, x.scale * 2.0**-octaves), (x,), 16 - octaves)


def _quotient(steps: _Instructions, node: Node, scale: float) -> Instruction:
    a, b = map(steps.vector, node.inputs)
    octaves = _octaves(a.scale / b.scale / scale)
    return Quotient(Vector(node.size, a.scale / b.scale * 2.0**-octaves), (a, b), octaves - 16)


def _norm(steps: _Instructions, node: Node, scale: float) -> Instruction:
    unit = max(steps.scales[source] for source in node.inputs)
    while node.epsilon > (2**24 * unit) ** 2:
        unit *= 2
    inputs = tuple(steps.at_scale(source, unit) for source in node.inputs)
    epsilon = round(node.epsilon / unit**2 * 4**_ROOT_BITS)
    if node.op == "normalize":
        octaves = _octaves(1 / scale)
        output = Vector(node.size, 2.0**-octaves)
        return Normalize(output, inputs, node.rows, epsilon, octaves + _ROOT_BITS - 16)
    octaves = _octaves(unit / scale)
    output = Vector(node.size, unit * 2.0**-octaves)
    return Norm(output, inputs, node.size, epsilon, octaves - _ROOT_BITS)


# By op: what computes a node at a scale, or at the nearest coarser one that it can.
BUILDERS: dict[str, Callable[[_Instructions, Node, float], Instruction]] = {
    "function": _tabulated,
    "maximum": _extreme,
    "minimum": _extreme,
    "sum": _total,
    "quotient": _quotient,
    "norm": _norm,
    "normalize": _norm,
}
# The kernels, in the order in which they build on each other: the kinds of instruction that need
# each, and its bytes at most. Those of `gain` are the compiler's division on a Cortex-M0.
_KERNELS = {
    "tabulated": ({"tabulated"}, 120),
    "extreme": ({"extreme"}, 160),
    "total": ({"total"}, 120),
    "gain": ({"quotient", "norm", "normalize"}, 380),
    "quotient": ({"quotient"}, 160),
    "root": ({"norm", "normalize"}, 120),
    "norm": ({"norm"}, 160),
    "normalize": ({"normalize"}, 240),
}
KERNELS = {f"functions/{name}": kinds for name, (kinds, _) in _KERNELS.items()}
KERNEL_BYTES = {f"functions/{name}": size for name, (_, size) in _KERNELS.items()}
ROOT_STACK_BYTES = 32
