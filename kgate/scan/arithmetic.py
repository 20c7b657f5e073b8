"""Arithmetic on vectors, for the generated kernels. A NaN stays a NaN throughout."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any

from llvmlite import ir
from numba.core import cgutils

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


def _extreme(test: str, a: _Lanes, b: _Lanes) -> _Lanes:
    return a.where(test, b, a, b.where(test, a, b, a + b))


def _comparison(test: str) -> Callable[[_Lanes, _Lanes], _Lanes]:
    return lambda a, b: a.where(test, b, 1, 0)


def _from_c(name: str, *operands: _Lanes) -> _Lanes:
    """A function of the C library, called for each lane in turn."""
    builder, result = operands[0].builder, FLOATS(None)
    kind = ir.FunctionType(FLOATS.element, [FLOATS.element] * len(operands))
    function = cgutils.get_or_insert_function(builder.module, kind, f"{name}f")
    function.attributes.add("readnone")  # So that LLVM shares a call that a formula repeats.
    for lane in map(INTS.element, range(LANES)):
        value = builder.call(function, [builder.extract_element(x.value, lane) for x in operands])
        result = builder.insert_element(result, value, lane)
    return _Lanes(builder, result)


def _unary_from_c(name: str) -> Callable[[_Lanes], _Lanes]:
    return lambda x: _from_c(name, x)


_FORMULAS: dict[str, Callable[..., _Lanes]] = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "divide": lambda a, b: a / b,
    "negative": lambda a: a * -1,
    "square": lambda a: a * a,
    "absolute": lambda a: a.where("<", 0, a * -1, a),
    "maximum": lambda a, b: _extreme(">=", a, b),
    "minimum": lambda a, b: _extreme("<=", a, b),
    "clip": lambda x, low, high: x.clip(low, high),
    # A truth is 1 or 0, which LLVM turns back into a mask.
    "less": _comparison("<"),
    "less_equal": _comparison("<="),
    "greater": _comparison(">"),
    "greater_equal": _comparison(">="),
    "where": lambda truth, a, b: truth.where("!=", 0, a, b),
    "expm1": _expm1,
    "tanh": _tanh,
    "power": lambda a, b: _from_c("pow", a, b),
    **{f: _unary_from_c(f) for f in ("sqrt", "exp", "log", "log1p", "erf", "erfc")},
    **{f: _unary_from_c(f) for f in ("sin", "cos", "tan", "sinh", "cosh", "floor", "ceil", "rint")},
    **{f"arc{f}": _unary_from_c(f"a{f}") for f in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
}
# What an element-wise op may be written in, by the names of NumPy and `scipy.special`.
VECTOR_FUNCTIONS = {name: _lanewise(formula) for name, formula in _FORMULAS.items()}
