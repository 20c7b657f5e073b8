"""Recurrent loops that stay quick on long sequences, for files that take a whole sequence.

Each turn of a LiteRT loop copies every tensor that the loop holds, which is the whole sequence and
all outputs so far, so time grows with the square of the length. An outer loop that hands Keras's
loop one chunk at a time makes those copies small inside and rare outside.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import tensorflow as tf
from keras import layers, tree

_CHUNK_STEPS = 256


@contextmanager
def in_chunks(recurrent: Sequence[layers.RNN]) -> Iterator[None]:
    """Within it, these layers trace to nested loops."""
    try:
        for layer in recurrent:
            vars(layer)["inner_loop"] = partial(_outer_loop, layer, layer.inner_loop)
        yield
    finally:
        for layer in recurrent:
            vars(layer).pop("inner_loop", None)


def _outer_loop(
    layer: layers.RNN,
    inner_loop: Callable[..., Any],
    sequences: tf.Tensor,
    initial_state: list[Any],
    mask: tf.Tensor | None,
    training: bool = False,
) -> tuple[tf.Tensor, tf.Tensor, list[Any]]:
    if mask is not None and not layer.zero_output_for_mask:
        # A masked step repeats the output before it, which may lie in another chunk.
        return inner_loop(sequences, initial_state, mask, training)
    length, mask = tf.shape(sequences)[1], tree.flatten(mask)[0]
    size = layer.compute_output_shape(sequences.shape)
    size = (size[0] if layer.return_state else size)[-1]

    def turn(done: tf.Tensor, last: tf.Tensor, outputs: tf.Tensor, *states: tf.Tensor) -> list[Any]:
        steps = tf.range(done, tf.minimum(done + _CHUNK_STEPS, length))
        if layer.go_backwards:
            steps = length - 1 - steps[::-1]
        chunk, part = (x if x is None else tf.gather(x, steps, axis=1) for x in (sequences, mask))
        before = tree.pack_sequence_as(initial_state, states)
        newest, new, after = inner_loop(chunk, before, part, training)
        outputs = tf.concat([outputs, new], axis=1) if layer.return_sequences else outputs
        pairs = zip([newest, *tree.flatten(after)], [last, *states], strict=True)
        last, *states_after = (tf.ensure_shape(now, was.shape) for now, was in pairs)
        return [done + _CHUNK_STEPS, last, outputs, *states_after]

    # The outputs start with a row to throw away, since LiteRT mishandles empty tensors.
    start = [
        tf.constant(0),
        tf.zeros([1, size]),
        tf.zeros([1, 1, size]),
        *tree.flatten(initial_state),
    ]
    shapes = [value.shape for value in start]
    shapes[2] = tf.TensorShape([1, None, size])
    _, last, outputs, *states = tf.while_loop(lambda done, *_: done < length, turn, start, shapes)
    outputs = (
        tf.reshape(outputs[:, 1:], [1, sequences.shape[1] or -1, size])
        if layer.return_sequences
        else last[:, None]
    )
    return last, outputs, tree.pack_sequence_as(initial_state, states)
