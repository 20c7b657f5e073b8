"""Numbers too large for float32 to hold their steps, which a model counts from an origin."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from export.metadata import Metadata
from export.plumbing.errors import UserError


@dataclass(frozen=True)
class Origins:
    """The model takes `x - inputs`, and its `y` means `y + outputs`. Both are whole numbers.

    Each is empty where all would be 0.
    """

    inputs: tuple[float, ...] = ()
    outputs: tuple[float, ...] = ()

    @classmethod
    def of(cls, metadata: Metadata) -> "Origins":
        keys = ("input_origin", "output_origin")
        return cls(*(tuple(map(float, metadata.extra.get(key, ()))) for key in keys))

    def __bool__(self) -> bool:
        return any(self.inputs) or any(self.outputs)

    def taken_off(self, xs: ArrayLike, *, first: bool) -> np.ndarray:
        """The user's own `[time, features]` as the model takes them.

        A stream's `first` step shows whether the caller has taken the origins off already.
        """
        xs, origins = np.asarray(xs), np.array(self.inputs)
        if not origins.any() or xs.dtype.kind not in "biuf" or not xs.ndim or not xs.size:
            return xs
        if xs.size != len(xs) * len(origins):
            return xs  # The runner refuses it in its own words.
        xs = xs.reshape(len(xs), -1)
        narrow = xs.dtype.kind == "f" and xs.dtype.itemsize < 8
        wrong = origins != 0 if narrow else first & (np.abs(xs[0]) < np.abs(origins) / 4)
        if wrong.any():
            channel = int(wrong.argmax())
            raise UserError(
                f"Input {channel} was near {origins[channel]:.0f} in training, but got "
                f"{xs[0, channel]} as {xs.dtype}. Give the full reading, with no origin taken "
                "off, as float64 or as integers: float32 would lose its steps."
            )
        return xs - origins

    def counted_from(self, data: Any) -> Any:
        """Sequences as the model takes them, be they that already or the user's full readings."""
        origins = np.array(self.inputs)
        if not origins.any() or data is None or isinstance(data, Mapping):
            return data
        data = data if isinstance(data, Sequence | np.ndarray) else list(data)
        first = np.asarray(data[0] if len(data) else ())
        if first.dtype.kind not in "iuf" or first.shape[1:] != origins.shape:
            return data  # The export refuses it in its own words.
        if not (np.abs(first - origins) < np.abs(origins) / 4).any():
            return data
        return [self.taken_off(xs, first=True) for xs in data]

    def limits(self, usual: ArrayLike, reach: ArrayLike) -> dict[int, float]:
        """By input that has an origin, the value past which it is a full reading by mistake.

        That is halfway to the origin, or further if the calibrated `usual +- reach` goes there.
        """
        origins = np.array(self.inputs)
        if not origins.any():
            return {}
        sizes = np.maximum(np.abs(origins) / 2, np.abs(usual) + 2 * np.asarray(reach))
        return {int(i): float(np.copysign(sizes[i], origins[i])) for i in origins.nonzero()[0]}


def less_origin(name: str, origin: float) -> str:
    """What a model's input or output holds, such as `wh - 250000000`."""
    return f"{name} {'-' if origin > 0 else '+'} {abs(origin):.0f}" if origin else name


def without_origin(name: str, origin: float) -> str:
    """Undoes `less_origin`."""
    return name.removesuffix(less_origin("", origin))
