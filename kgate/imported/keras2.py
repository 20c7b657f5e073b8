"""What a model that was imported from Keras 2 needs, where Keras 3 means something else."""

from functools import reduce
from typing import Any

from keras import layers, ops

from kgate.cells.base import Tensor, register

MERGES = {
    "Add": ops.add,
    "Average": ops.add,
    "Maximum": ops.maximum,
    "Minimum": ops.minimum,
    "Multiply": ops.multiply,
    "Subtract": ops.subtract,
}


@register
def keras2_hard_sigmoid(x: Tensor) -> Tensor:
    """`0.2 x + 0.5`, held between 0 and 1. Keras 3's `hard_sigmoid` has a slope of 1/6."""
    return ops.clip(x * 0.2 + 0.5, 0.0, 1.0)


@register
class Keras2TimeDistributed(layers.TimeDistributed):
    """Passes its mask on."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.supports_masking = True


@register
class Keras2Merge(layers.Add):
    """One of the `MERGES`. A step is masked if it is in any input; in Keras 3, only if in all."""

    def __init__(self, mode: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.mode = mode

    def _merge_function(self, inputs: list[Tensor]) -> Tensor:
        total = reduce(MERGES[self.mode], inputs)
        return total * (1 / len(inputs)) if self.mode == "Average" else total

    def compute_mask(self, inputs: list[Tensor], mask: Any = None) -> Tensor | None:
        return _in_all(mask)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "mode": self.mode}


@register
class Keras2Concatenate(layers.Concatenate):
    """Masks as `Keras2Merge` does."""

    def compute_mask(self, inputs: list[Tensor], mask: Any = None) -> Tensor | None:
        if self.axis in (-1, len(inputs[0].shape) - 1):
            return _in_all(mask)
        return super().compute_mask(inputs, mask)


def _in_all(masks: list[Tensor | None] | None) -> Tensor | None:
    given = [mask for mask in masks or () if mask is not None]
    return reduce(ops.logical_and, given) if given else None
