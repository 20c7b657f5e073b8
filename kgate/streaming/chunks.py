"""Where a batch of chunks stands in its streams, as a layer behind any stride sees it."""

from dataclasses import dataclass, replace

import tensorflow as tf

from kgate.cells.base import Tensor


@dataclass(frozen=True)
class ChunkMode:
    """How to run a batch of chunks.

    Attributes:
        mask: `[batch, time]`, false where a chunk is padded; None if none is. In a model with a
            stride, padding may stand only at the end.
        every_step: whether a layer that answers once gives, at each step, its answer so far.
        seen: in a model with a stride, `[batch]`: the steps before each chunk, up to whole strides.
    """

    mask: Tensor | None = None
    training: bool = False
    every_step: bool = False
    seen: Tensor = None

    @property
    def lengths(self) -> Tensor:
        return tf.reduce_sum(tf.cast(self.mask, tf.int32), axis=1)

    def strided(self, stride: int) -> "ChunkMode":
        """The same for steps 0, `stride` and so on of each stream."""
        if stride == 1:
            return self
        seen, end = _ceiling(self.seen, stride), _ceiling(self.seen + self.lengths, stride)
        mask = tf.sequence_mask(end - seen, _ceiling(tf.shape(self.mask)[1], stride))
        return replace(self, mask=mask, seen=seen)

    def due(self, stride: int) -> Tensor:
        """`[batch, strided time]`: which of the chunk's steps those are."""
        time = tf.shape(self.mask)[1]
        return tf.minimum(tf.range(0, time, stride) + (-self.seen % stride)[:, None], time - 1)

    def held(self, slow: Tensor, before: Tensor, stride: int) -> tuple[Tensor, Tensor]:
        """The latest of `slow` at every step, and at the end. It was `before` at the start."""
        values, seen = tf.concat([before[:, None], slow], 1), self.seen[:, None]
        steps = tf.minimum(tf.range(tf.shape(self.mask)[1]) + 1, self.lengths[:, None])
        ys = tf.gather(
            values, _ceiling(seen + steps, stride) - _ceiling(seen, stride), batch_dims=1
        )
        return ys, ys[:, -1]


def _ceiling(steps: Tensor, stride: int) -> Tensor:
    return (steps + stride - 1) // stride
