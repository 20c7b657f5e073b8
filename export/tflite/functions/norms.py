"""Norms and quotients in micro.tflite, from nothing but MUL and FULLY_CONNECTED.

Each row is first multiplied by a power of two that makes it fill 16 bits, which loses nothing. A
staircase then guesses one over its length, and Newton's method mends the guess.
"""

from __future__ import annotations

import math
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from export.quantize.integer import UNIT_SCALE, power_of_two
from export.tflite.functions.arithmetic import Arithmetic

if TYPE_CHECKING:
    from export.tflite.micro import _OpWriter, _Tensor
    from kgate.graph import Node

# A value below 2^-7.5 of the range has a square of nothing, so one round gains 7 bits at most.
_OCTAVES = np.arange(1, 8)
_ROUNDS = 2
# That of a unit vector and of Newton's factors, which may pass 1.
_NEAR_ONE = 2 * UNIT_SCALE
# Newton's method always falls short. These are half of what it lacks at most, step by step.
_SHORTFALLS = (0.008, 0.00004)
# As a multiplier, 1 itself would make a kernel double the square of -32768, and overflow.
_ALMOST_ONE = 0.999
_SHORT_ROW, _LONG_ROW = 128, 512
_FINER = 64
# Times three weights of 127, this climbs the whole range in one count. Any more would overflow
# in CMSIS-NN, which holds twice a product's result in 32 bits before it saturates.
_STEEPNESS = 86


def norm(writer: _OpWriter, node: Node, *parts: _Tensor) -> _Tensor:
    ops = Arithmetic(writer)
    rows = _Lengths(ops, _joined(ops, parts, node.size, node.epsilon))
    # A row's length is its product with its own direction.
    along = ops.multiply(rows.filled, rows.direction(_NEAR_ONE), rows.filled.scale)
    scale = along.scale * power_of_two(1.01 * math.sqrt(rows.width))
    length = ops.product(along, np.ones((1, rows.width)), 1.0, scale)
    return ops.mover.flat(ops.multiply(length, rows.inverse_gain(), writer.scales[node]))


def normalize(writer: _OpWriter, node: Node, x: _Tensor) -> _Tensor:
    ops = Arithmetic(writer)
    rows = _Lengths(ops, _joined(ops, (x,), node.rows, node.epsilon))
    places = np.arange(rows.filled.size).reshape(node.rows, -1)[:, : x.size // node.rows]
    return ops.mover.gather([rows.direction(writer.scales[node])], places.ravel())


def quotient(writer: _OpWriter, node: Node, a: _Tensor, b: _Tensor) -> _Tensor:
    """Each divisor is a row of one value, whose direction is its sign. One of 0 counts as 1."""
    ops, scale = Arithmetic(writer), writer.scales[node]
    square = ops.multiply(b, b, b.scale**2 / _ALMOST_ONE)
    is_zero = ops.subtract(ops.filled(b, 1, square.scale), square, square.scale, relu=True)
    b = ops.add(
        b, ops.multiply(is_zero, ops.filled(b, 1, b.scale / square.scale), b.scale), b.scale
    )
    rows = _Lengths(ops, ops.mover.shaped(b, (b.size, 1)))
    inverse = rows.guess
    for factor in (*rows.factors, rows.direction(_NEAR_ONE)):
        inverse = ops.multiply(inverse, factor, inverse.scale)
    # The gain multiplies the dividend too, which then is the result times a filled divisor.
    a = ops.mover.shaped(a, (b.size, a.size // b.size))
    a = ops.multiply(a, rows.gain(), scale * rows.range)
    return ops.mover.flat(ops.multiply(a, inverse, scale))


def _joined(ops: Arithmetic, parts: tuple[_Tensor, ...], count: int, epsilon: float) -> _Tensor:
    """`count` rows through all parts. The root of `epsilon` is one more column, if it shows."""
    root = math.sqrt(epsilon)
    scale = max(*(part.scale for part in parts), power_of_two(root / 32767) if root else 0)
    columns = [ops.rescaled(part, scale) for part in parts]
    if counts := round(root / scale):
        columns.append(ops.mover.constant(np.full(count, counts, np.int16), scale))
    whole = ops.mover.join(columns, count)
    return ops.mover.shaped(whole, (count, whole.size // count))


class _Lengths:
    """Writes the ops that measure each row of `x`.

    Attributes:
        filled: `x` times `gain()`, with a length of a third of its `range` or more.
        guess: times all `factors`, one over the length of `filled`.
    """

    def __init__(self, ops: Arithmetic, x: _Tensor) -> None:
        self.ops, self.range, self.width = ops, x.scale / UNIT_SCALE, ops.shape(x)[1]
        self._octaves, self._gains = [], []
        for _ in range(_ROUNDS):
            self._octaves.append(self._room(x))
            self._gains.append(ops.product(self._octaves[-1], [2 ** (_OCTAVES - 1)], 1.0, 1.0, 1.0))
            x = ops.multiply(x, self._gains[-1], x.scale)
        self.filled, self.guess = x, self._guess(x)
        self.factors: list[_Tensor] = []
        factor = self.guess
        for shortfall in (0.0,) * (self.width > _LONG_ROW) + _SHORTFALLS:
            self._almost = x = ops.multiply(x, factor, _NEAR_ONE)
            factor = self._newton(x, 1.5 + shortfall, is_last=shortfall == _SHORTFALLS[-1])
            self.factors.append(factor)

    def direction(self, scale: float) -> _Tensor:
        """Each row over its length."""
        return self.ops.multiply(self._almost, self.factors[-1], scale)

    def gain(self) -> _Tensor:
        return reduce(lambda a, b: self.ops.multiply(a, b, 1.0), self._gains)

    def inverse_gain(self) -> _Tensor:
        unit = 2.0 ** -_OCTAVES[-1]
        weights = [-(2.0**-_OCTAVES) / unit]
        parts = [self.ops.product(octaves, weights, unit, unit, 1.0) for octaves in self._octaves]
        return reduce(lambda a, b: self.ops.multiply(a, b, a.scale * b.scale), parts)

    def _newton(self, x: _Tensor, start: float, *, is_last: bool) -> _Tensor:
        """`start - |x|^2 / 2`, which brings each row's length nearer to 1."""
        ops, weights = self.ops, -np.ones((1, self.width))
        squares = ops.multiply(x, x, _NEAR_ONE)
        if not is_last or self.width <= _SHORT_ROW:
            return ops.product(squares, weights, 0.5, _NEAR_ONE, start)
        # The squares of a long row have few counts, so their small parts are taken apart.
        small = ops.multiply(x, x, _NEAR_ONE / _FINER)
        rest = ops.subtract(
            squares, ops.filled(x, 32768 // _FINER, _NEAR_ONE), _NEAR_ONE, relu=True
        )
        first = ops.product(small, weights, 0.5, _NEAR_ONE, start)
        return ops.add(first, ops.product(rest, weights, 0.5, _NEAR_ONE), _NEAR_ONE)

    def _squares(self, x: _Tensor) -> _Tensor:
        return self.ops.multiply(x, x, x.scale * self.range)

    def _room(self, x: _Tensor) -> _Tensor:
        """For each octave, 1 if no value of the row would saturate so much higher, or else 0."""
        squares = self._squares(x)
        # Three copies of the sum make a step that one count climbs.
        sums = self.ops.product(squares, np.ones((3, self.width)), 1.0, squares.scale)
        return self._below(sums, np.ones((len(_OCTAVES), 3)), 32768 / 4.0**_OCTAVES)

    def _below(self, x: _Tensor, reads: np.ndarray, limits: np.ndarray) -> _Tensor:
        """1 where the counts that a row of `reads` picks are below their limit, or else 0."""
        unit = _STEEPNESS * UNIT_SCALE / x.scale
        bias = 127 * reads.sum(axis=1) * limits * unit * x.scale
        return self.ops.product(x, -127 * reads, unit, UNIT_SCALE, bias, relu=True)

    def _guess(self, x: _Tensor) -> _Tensor:
        """One over each row's length, in steps of a quarter octave."""
        most = power_of_two(self.width)  # As a share of the range squared, and the least is 1/8.
        squares = self._squares(x)
        weights = np.outer([1, _FINER], np.ones(self.width))
        sums = self.ops.product(squares, weights, 1.0, squares.scale * most)
        edges = most * 2.0 ** (-np.arange(1, 2 * math.log2(8 * most)) / 2)
        is_fine = edges < most / _FINER
        limits = edges / most * 32768 * np.where(is_fine, _FINER, 1)
        steps = self._below(sums, np.stack([~is_fine, is_fine], axis=1), limits)
        levels = (np.r_[most, edges] * 2**-0.25) ** -0.5 / self.range
        unit = np.diff(levels).max() / 126
        rises = np.diff(np.rint((levels - levels[0]) / unit))
        return self.ops.product(steps, [rises], unit, 4 * UNIT_SCALE / self.range, levels[0])
