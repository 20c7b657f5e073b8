"""The layers that a model will have, as plain data that is cheap to make, compare and drop."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(eq=False)
class Signal:
    """The output of one layer: `[batch, *shape]`, or `[batch, length, *shape]` if it has a length.

    Attributes:
        kind: names the function in `building` that makes the layer.
        tie: is equal for the uses of one set of weights.
        name: the ONNX node, or input, that it comes from.
    """

    kind: str
    inputs: tuple["Signal", ...]
    shape: tuple[int, ...]
    length: int | None
    config: dict[str, Any] = field(default_factory=dict)
    weights: tuple[np.ndarray, ...] = ()
    tie: Any = None
    name: str = ""
    number: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def lead(self) -> int:
        return 1 if self.length is None else 2


@dataclass(frozen=True)
class Subplan:
    """Signals that lead from `inputs` to `outputs`."""

    inputs: tuple[Signal, ...]
    outputs: tuple[Signal, ...]

    def signals(self) -> list[Signal]:
        """Those that the outputs need, each after its inputs."""
        return ancestors(self.outputs, self.inputs)


def ancestors(outputs: Iterable[Signal], stop: Iterable[Signal] = ()) -> list[Signal]:
    """`outputs` and what they are computed from, short of `stop`, in the order of their making."""
    seen, waiting, found = set(stop), list(outputs), []
    while waiting:
        if (signal := waiting.pop()) not in seen:
            seen.add(signal)
            found.append(signal)
            waiting += signal.inputs
    return sorted(found, key=lambda signal: signal.number)
