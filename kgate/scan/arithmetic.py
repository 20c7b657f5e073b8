"""Arithmetic on vectors, for the generated kernels. A NaN stays a NaN throughout."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any

from llvmlite import ir

from kgate.scan.vectors import FLOATS, INTS, LANES, primitive, vector


@dataclass(frozen=True)
class _Lanes:
    """An LLVM vector that Python's operators write code for."""

    builder: ir.IRBuilder
    value: ir.Value

    def _raw(self, other: "_Lanes | float") -> ir.Value:
        return other.value if isinstance(other, _Lanes) else FLOATS([float(other)] * LANES)

    def _emit(self, instruction: Callable, a: "_Lanes | float", b: "_Lanes | float") -> "_Lanes":
        return _Lanes(self.builder, instruction(self._raw(a), self._raw(b), flags=["contract"]))

    def __add__(self, other: "_Lanes | float") -> "_Lanes":
        return self._emit(self.builder.fadd, self, other)

    def __sub__(self, other: "_Lanes | float") -> "_Lanes":
        return self._emit(self.builder.fsub, self, other)

    def __rsub__(self, other: float) -> "_Lanes":
        return self._emit(self.builder.fsub, other, self)

    def __mul__(self, other: "_Lanes | float") -> "_Lanes":
        return self._emit(self.builder.fmul, self, other)

    def __truediv__(self, other: "_Lanes") -> "_Lanes":
        return self._emit(self.builder.fdiv, self, other)

    def __rtruediv__(self, other: float) -> "_Lanes":
        return self._emit(self.builder.fdiv, other, self)

    def where(self, test: str, bound: "_Lanes | float", *choices: "_Lanes | float") -> "_Lanes":
        """The first choice where `self <test> bound`, else the second."""
        holds = self.builder.fcmp_ordered(test, self.value, self._raw(bound))
        return _Lanes(self.builder, self.builder.select(holds, *map(self._raw, choices)))

    def clip(self, low: "_Lanes | float", high: "_Lanes | float") -> "_Lanes":
        raised = self.where("<", low, low, self)
        return raised.where(">", high, high, raised)


def _lanewise(formula: Callable[..., _Lanes]) -> Any:
    @wraps(formula)
    def emit(builder: ir.IRBuilder, *values: ir.Value) -> ir.Value:
        return formula(*(_Lanes(builder, value) for value in values)).value

    parameters = list(inspect.signature(formula).parameters.values())
    first = parameters[0].replace(name="builder")
    emit.__signature__ = inspect.Signature([first, *parameters])  # type: ignore[attr-defined]
    return primitive(vector, *[vector] * len(parameters))(emit)


def _expm1(x: _Lanes) -> _Lanes:
    """`exp(x) - 1` to float precision, also near 0, as `2^n * exp(r) - 1` with `|r| < 0.35`."""
    x = x.clip(-80, 80)
    # Adding this rounds to a whole number and leaves n + 127, the exponent of 2^n, in the low bits.
    shifter = 1.5 * 2**23 + 127
    shifted = x * (1 / math.log(2)) + shifter
    n = shifted - shifter
    coarse = 355 / 512  # Near log 2, and short enough that its product with n is exact.
    r = x - n * coarse - n * (math.log(2) - coarse)
    series = r * (1 / math.factorial(7))
    for k in range(6, 0, -1):
        series = (series + 1 / math.factorial(k)) * r
    exponent = x.builder.shl(x.builder.bitcast(shifted.value, INTS), INTS([23] * LANES))
    power = _Lanes(x.builder, x.builder.bitcast(exponent, FLOATS))
    return power * series + (power - 1)


def _tanh(x: _Lanes) -> _Lanes:
    e = _expm1(x + x)
    return e / (e + 2)


add = _lanewise(lambda a, b: a + b)
subtract = _lanewise(lambda a, b: a - b)
multiply = _lanewise(lambda a, b: a * b)
negate = _lanewise(lambda a: a * -1)
sigmoid = _lanewise(lambda x: 1 / (_expm1(x * -1) + 2))
tanh = _lanewise(_tanh)
clip = _lanewise(lambda x, low, high: x.clip(low, high))

# From the gradient g of the result y, the gradient of the input x.
through_sigmoid = _lanewise(lambda g, y: g * y * (1 - y))
through_tanh = _lanewise(lambda g, y: g * (1 - y * y))
through_clip = _lanewise(lambda g, x, low, high: x.where(">", low, x.where("<", high, g, 0), 0))
through_closed_clip = _lanewise(
    lambda g, x, low, high: x.where(">=", low, x.where("<=", high, g, 0), 0)
)
