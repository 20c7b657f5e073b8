"""An embedding that passes its mask on."""

from typing import Any

import keras

from kgate.cells.base import Tensor, register


@register
class Embedding(keras.layers.Embedding):
    """A `keras.layers.Embedding` that keeps the mask of its ids, so no id need stand for padding.

    With `mask_zero` it makes its own mask instead, as Keras's does.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.supports_masking = True

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor | None:
        return super().compute_mask(inputs) if self.mask_zero else mask
