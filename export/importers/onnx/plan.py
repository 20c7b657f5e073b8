"""The layers that a model will have, as plain data that is cheap to make, compare and drop."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(eq=False)
class Planned:
    """The output of one layer: `[batch, *shape]`, or `[batch, length, *shape]` if it has a length.

    Attributes:
        kind: names the function in `building` that makes the layer.
        tie: is equal for the uses of one set of weights.
        name: the ONNX node, or input, that it comes from.
    """

    kind: str
    inputs: tuple["Planned", ...]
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
    def steps(self) -> int:
        return self.length or 1

    @property
    def lead(self) -> int:
        return 1 if self.length is None else 2

    def is_like(self, other: "Planned") -> bool:
        """Whether the two are the same layer, whatever their inputs and lengths."""
        ours, theirs = (
            (s.kind, s.shape, len(s.inputs), len(s.weights), s.config) for s in (self, other)
        )
        return ours == theirs and all(map(np.array_equal, self.weights, other.weights))


@dataclass(frozen=True, eq=False, repr=False)
class Subplan:
    """Signals that lead from `inputs` to `outputs`. Two are equal if just their lengths differ."""

    inputs: tuple[Planned, ...]
    outputs: tuple[Planned, ...]

    def signals(self) -> list[Planned]:
        """Those that the outputs need, each after its inputs."""
        return ancestors(self.outputs, self.inputs)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Subplan):
            return NotImplemented
        ours, theirs = ([*plan.inputs, *plan.signals()] for plan in (self, other))
        twins = dict(zip(ours, theirs, strict=False))
        return len(ours) == len(theirs) and all(
            a.is_like(b) and tuple(map(twins.get, a.inputs)) == b.inputs for a, b in twins.items()
        )


def ancestors(outputs: Iterable[Planned], stop: Iterable[Planned] = ()) -> list[Planned]:
    """`outputs` and what they are computed from, short of `stop`; each after its inputs."""
    seen, found = set(stop), []
    waiting = [(signal, False) for signal in reversed(list(outputs))]
    while waiting:
        signal, is_ready = waiting.pop()
        if is_ready:
            found.append(signal)
        elif signal not in seen:
            seen.add(signal)
            waiting += [(signal, True), *((one, False) for one in reversed(signal.inputs))]
    return found
