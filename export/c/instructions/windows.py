"""The instructions that work along axes, with code that is the same for any size."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from export.c.instructions import rounding
from export.c.program import Instruction, Linear, Values, Vector
from export.quantize.weights import RoundedLinear

if TYPE_CHECKING:
    from kgate.graph.axes.windows import Window


@dataclass(frozen=True, eq=False)
class Scratch(Instruction):
    """Does nothing. Its output is working memory for the instruction that has it as an input."""

    def run(self, values: Values) -> np.ndarray:
        return np.zeros(self.output.size, np.int64)


@dataclass(frozen=True, eq=False)
class Sliding(Instruction):
    window: "Window"

    @property
    def depth(self) -> int:
        """The outputs at each position."""
        return self.output.size // self.window.positions

    def patches(self, values: Values, padding: int = 0) -> np.ndarray:
        """`[positions, taps, channels]`."""
        return self.window.patches(values[self.inputs[0]][None], padding)[0]


@dataclass(frozen=True, eq=False)
class Convolution(Sliding):
    """At each position, copies the patch to the input of `layer`, and that one's output back."""

    layer: Linear

    def run(self, values: Values) -> np.ndarray:
        patches = self.patches(values).reshape(self.window.positions, -1)
        return self.layer.run({self.layer.inputs[0]: patches}).ravel()

    @property
    def weight_bytes(self) -> int:
        return self.layer.weight_bytes

    @property
    def kernel_layer(self) -> Linear:
        return self.layer


@dataclass(frozen=True, eq=False)
class Depthwise(Sliding):
    """The arithmetic of `layer`, each of whose rows reads the taps of its own channel."""

    layer: Linear

    def run(self, values: Values) -> np.ndarray:
        patches = self.patches(values).repeat(self.depth // self.window.channels, axis=2)
        terms = (patches[:, None] * self.weights.transpose(1, 2, 0)).sum(axis=2) * self.scales.T
        return ((terms >> 16).sum(axis=1) + self.bias >> self.layer.shift).ravel()

    @property
    def weights(self) -> np.ndarray:
        """`[depth, terms, taps]`."""
        return np.stack([matrix.weights.T for matrix in self.layer.matrices], axis=1)[: self.depth]

    @property
    def scales(self) -> np.ndarray:
        """`[depth, terms]`."""
        return np.stack([matrix.scales for matrix in self.layer.matrices], axis=1)[: self.depth]

    @property
    def bias(self) -> np.ndarray:
        return self.layer.bias[: self.depth]

    @property
    def weight_bytes(self) -> int:
        return self.weights.size + 2 * self.scales.size + 4 * self.depth


@dataclass(frozen=True, eq=False)
class Largest(Sliding):
    def run(self, values: Values) -> np.ndarray:
        return self.patches(values, -32768).max(axis=1).ravel()


@dataclass(frozen=True, eq=False)
class Average(Sliding):
    def run(self, values: Values) -> np.ndarray:
        counts = (self.window.pixels >= 0).sum(axis=1, keepdims=True)
        return ((self.patches(values).sum(axis=1) + counts // 2) // counts).ravel()


@dataclass(frozen=True, eq=False)
class Dot(Instruction):
    """`shape` is that of the graph's op. A sum is scaled by `multiplier / 2^shift`."""

    shape: tuple[int, ...]
    multiplier: int
    shift: int

    def run(self, values: Values) -> np.ndarray:
        a, b = (values[v].reshape(self.shape[0], -1, self.shape[-1]) for v in self.inputs)
        return (((a @ b.swapaxes(1, 2)) * self.multiplier >> self.shift - 1) + 1 >> 1).ravel()


def dot(a: Vector, b: Vector, shape: tuple[int, ...], scale: float) -> Dot:
    # With a multiplier of 15 bits, rows of up to 2^18 values fit 64 bits.
    scale = max(scale, a.scale * b.scale)
    ratio = a.scale * b.scale / scale
    shift = min(14 - math.floor(math.log2(ratio)), 62)
    return Dot(Vector(math.prod(shape[:3]), scale), (a, b), shape, round(ratio * 2**shift), shift)


def pooling(op: str, x: Vector, window: "Window") -> Sliding:
    output = Vector(window.positions * window.channels, x.scale)
    return (Largest if op == "max_pool" else Average)(output, (x,), window)


def convolution(
    op: str,
    x: Vector,
    window: "Window",
    rounded: RoundedLinear,
    scale: float,
    emit: Callable[[Instruction], Vector],
) -> Sliding:
    patch = Vector(len(rounded.weights[0]), x.scale)
    layer = rounding.linear([patch] * len(rounded.weights), rounded, scale)
    output = Vector(window.positions * layer.output.size, layer.output.scale)
    if op == "depthwise":
        return Depthwise(output, (x,), window, layer)
    scratch = (emit(Scratch(vector, ())) for vector in (patch, layer.output))
    return Convolution(output, (x, *scratch), window, layer)
