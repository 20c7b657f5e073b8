"""Functions of one number, each with its gradient, in NumPy that the scan can compile."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
_ERF_SLOPE = 2 / math.sqrt(math.pi)


def _flat(g: Any, y: Any, x: Any) -> Any:
    return 0.0


@dataclass(frozen=True, eq=False)
class ScalarCurve:
    """`y = value(x)`. `gradient(g, y, x)` is that of x, from the gradient `g` of y."""

    name: str
    value: Callable[[Any], Any]
    gradient: Callable[[Any, Any, Any], Any] = _flat


def power(exponent: float) -> ScalarCurve:
    return ScalarCurve(
        "Pow", lambda x: x**exponent, lambda g, y, x: g * exponent * x ** (exponent - 1)
    )


def _elu(name: str, scale: float, alpha: float) -> ScalarCurve:
    return ScalarCurve(
        name,
        lambda x: scale * np.where(x > 0, x, alpha * np.expm1(x)),
        lambda g, y, x: g * np.where(y < 0, y + scale * alpha, scale),
    )


# A copy that no gradient passes through.
DETACHED = ScalarCurve("StopGradient", lambda x: x)

# By the type of the TensorFlow op.
CURVES = {
    curve.name: curve
    for curve in (
        ScalarCurve("Sqrt", np.sqrt, lambda g, y, x: 0.5 * g / y),
        ScalarCurve("Rsqrt", lambda x: 1 / np.sqrt(x), lambda g, y, x: -0.5 * g * y * y * y),
        ScalarCurve("Exp", np.exp, lambda g, y, x: g * y),
        ScalarCurve("Expm1", np.expm1, lambda g, y, x: g * np.exp(x)),
        ScalarCurve("Log", np.log, lambda g, y, x: g / x),
        ScalarCurve("Log1p", np.log1p, lambda g, y, x: g / (1 + x)),
        _elu("Elu", 1.0, 1.0),
        _elu("Selu", _SELU_SCALE, _SELU_ALPHA),
        ScalarCurve(
            "Softplus",
            lambda x: np.maximum(x, 0) + np.log1p(np.exp(-abs(x))),
            lambda g, y, x: g * -np.expm1(-y),
        ),
        ScalarCurve(
            "Softsign", lambda x: x / (1 + abs(x)), lambda g, y, x: g / np.square(1 + abs(x))
        ),
        ScalarCurve("Erf", special.erf, lambda g, y, x: g * _ERF_SLOPE * np.exp(-x * x)),
        ScalarCurve("Erfc", special.erfc, lambda g, y, x: g * -_ERF_SLOPE * np.exp(-x * x)),
        ScalarCurve("Sin", np.sin, lambda g, y, x: g * np.cos(x)),
        ScalarCurve("Cos", np.cos, lambda g, y, x: -g * np.sin(x)),
        ScalarCurve("Tan", np.tan, lambda g, y, x: g * (1 + y * y)),
        ScalarCurve("Asin", np.arcsin, lambda g, y, x: g / np.sqrt(1 - x * x)),
        ScalarCurve("Acos", np.arccos, lambda g, y, x: -g / np.sqrt(1 - x * x)),
        ScalarCurve("Atan", np.arctan, lambda g, y, x: g / (1 + x * x)),
        ScalarCurve("Sinh", np.sinh, lambda g, y, x: g * np.cosh(x)),
        ScalarCurve("Cosh", np.cosh, lambda g, y, x: g * np.sinh(x)),
        ScalarCurve("Asinh", np.arcsinh, lambda g, y, x: g / np.cosh(y)),
        ScalarCurve("Acosh", np.arccosh, lambda g, y, x: g / np.sinh(y)),
        ScalarCurve("Atanh", np.arctanh, lambda g, y, x: g / (1 - x * x)),
        ScalarCurve("Sign", lambda x: np.where(x > 0, 1, np.where(x < 0, -1, x))),
        ScalarCurve("Floor", np.floor),
        ScalarCurve("Ceil", np.ceil),
        ScalarCurve("Round", np.rint),
        ScalarCurve("Rint", np.rint),
        ScalarCurve("IsFinite", lambda x: np.where(abs(x) < math.inf, 1.0, 0.0)),
        ScalarCurve("IsInf", lambda x: np.where(abs(x) >= math.inf, 1.0, 0.0)),
        ScalarCurve("IsNan", lambda x: np.where(abs(x) >= 0, 0.0, 1.0)),
    )
}
