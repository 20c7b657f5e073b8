"""The element-wise functions that a saved model may name. Truth values are 0.0 and 1.0."""

from collections.abc import Callable, Sequence
from typing import Any

from keras import ops

from kgate.cells.base import Tensor, register


def _test(compare: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda a, b: ops.cast(compare(a, b), a.dtype)


def _elu(x: Tensor, alpha: float) -> Tensor:
    return ops.elu(x) if alpha == 1 else ops.relu(x) + alpha * ops.elu(ops.minimum(x, 0.0))


def _hard_sigmoid(x: Tensor, alpha: float, beta: float) -> Tensor:
    return ops.minimum(ops.relu(alpha * x + beta), 1.0)


_OF_KERAS = (
    *("abs", "add", "ceil", "cos", "divide", "erf", "exp", "floor", "log", "maximum", "minimum"),
    *("multiply", "negative", "power", "relu", "round", "sigmoid", "sign", "sin", "softplus"),
    *("softsign", "sqrt", "square", "subtract", "tanh"),
)

# Each takes its tensors, and then its numbers.
FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(ops, name) for name in _OF_KERAS},
    **{
        name: _test(getattr(ops, name))
        for name in ("equal", "greater", "greater_equal", "less", "less_equal")
    },
    "affine": lambda x, alpha, beta: alpha * x + beta,
    "celu": lambda x, alpha: alpha * ops.elu(x / alpha),
    "elu": _elu,
    "gelu": lambda x: ops.gelu(x, approximate=False),
    "gelu_tanh": lambda x: ops.gelu(x, approximate=True),
    "hard_sigmoid": _hard_sigmoid,
    "hard_swish": lambda x: x * _hard_sigmoid(x, 1 / 6, 0.5),
    "is_true": lambda x: ops.abs(ops.sign(x)),
    "leaky_relu": lambda x, alpha: ops.leaky_relu(x, alpha),
    "mish": lambda x: x * ops.tanh(ops.softplus(x)),
    "not": lambda x: 1 - x,
    "prelu": lambda x, slope: ops.relu(x) + slope * ops.minimum(x, 0.0),
    "reciprocal": lambda x: 1 / x,
    "scaled_tanh": lambda x, alpha, beta: alpha * ops.tanh(beta * x),
    "selu": lambda x, alpha, gamma: gamma * _elu(x, alpha),
    "swish": lambda x, alpha: x * ops.sigmoid(alpha * x),
    "thresholded_relu": lambda x, alpha: ops.where(x > alpha, x, 0.0),
    "truncate": lambda x: ops.sign(x) * ops.floor(ops.abs(x)),
    "where": lambda test, a, b: ops.where(test > 0.5, a, b),
}


def known(function: str) -> str:
    """`function`, if it is one of `FUNCTIONS`."""
    if function not in FUNCTIONS:
        raise ValueError(f"`function` must be one of {sorted(FUNCTIONS)}. Received: {function!r}")
    return function


@register
class Curve:
    """An activation: one of `FUNCTIONS` with its `numbers`, of an input held within `clip` of 0."""

    def __init__(
        self, function: str, numbers: Sequence[float] = (), clip: float | None = None
    ) -> None:
        self.function, self.numbers, self.clip = known(function), tuple(numbers), clip

    def __call__(self, x: Tensor) -> Tensor:
        if self.clip is not None:
            x = ops.minimum(ops.maximum(x, -self.clip), self.clip)
        return FUNCTIONS[self.function](x, *self.numbers)

    def get_config(self) -> dict[str, Any]:
        return {"function": self.function, "numbers": list(self.numbers), "clip": self.clip}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Curve":
        return cls(**config)
