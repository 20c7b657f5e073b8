"""How far back in time a gradient reaches."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from kgate.insight.subject import prepare


def gradient_flow(layer: Any, sequences: Iterable[Any]) -> dict[str, np.ndarray]:
    """For each state, by name, the size of its gradient against the lag.

    `result[name][lag]` is the Frobenius norm of the Jacobian of the state's last value with respect
    to the same state `lag` steps earlier, through the whole recurrence. It is relative to lag 0,
    and a mean over the sequences that are long enough. Lags run from 0 to the longest length.

    Args:
        layer: any `keras.layers.RNN`.
        sequences: the layer's own input: `[sequences, time, features]` or a list of
            `[time, features]`.
    """
    import tensorflow as tf

    subject = prepare(layer, sequences)
    sizes = [state.shape[1] for state in subject.first_states.values()]
    rows = tf.TensorSpec([None, sum(sizes)])
    signature = [tf.TensorSpec([None, subject.inputs.shape[2]]), rows]

    def step(x: tf.Tensor, states: tf.Tensor) -> tf.Tensor:
        return tf.concat(subject.step(x, *tf.split(states, sizes, axis=1))[1:], axis=1)

    def step_back(x: tf.Tensor, states: tf.Tensor, jacobian: tf.Tensor) -> tf.Tensor:
        x, states = (tf.repeat(one, sum(sizes), axis=0) for one in (x, states))
        with tf.GradientTape() as tape:
            tape.watch(states)
            after = step(x, states)
        return tape.gradient(after, states, jacobian, unconnected_gradients="zero")

    forward = tf.function(step, autograph=False).get_concrete_function(*signature)
    backward = tf.function(step_back, autograph=False).get_concrete_function(*signature, rows)
    history = [np.concatenate(list(subject.first_states.values()), axis=1)]
    for x in subject.inputs[:-1]:
        history.append(forward(x, history[-1]).numpy())

    states = np.stack(history)
    totals = np.zeros((len(sizes), len(subject.inputs) + 1))
    counts = np.zeros(len(subject.inputs) + 1)
    together = max(1, 4096 // sum(sizes))  # Bounds the memory: a sequence takes a row per unit.
    for length in np.unique(subject.lengths):
        same = np.flatnonzero(subject.lengths == length)
        for some in np.array_split(same, -(-len(same) // together)):
            inputs, before = subject.inputs[:length, some], states[:length, some]
            totals[:, : length + 1] += _norms(backward, inputs, before, sizes)
        counts[: length + 1] += len(same)
    return dict(zip(subject.first_states, totals / counts, strict=True))


def _norms(
    step_back: Callable, inputs: np.ndarray, states: np.ndarray, sizes: list[int]
) -> np.ndarray:
    """`[states, lags]`: the relative norms, summed over sequences of one length."""
    _, count, size = states.shape
    edges = np.cumsum([0, *sizes])
    # Each row is kept at length 1, with its scale apart: float32 would vanish or overflow.
    jacobian = np.tile(np.eye(size, dtype=np.float32), (count, 1))
    scales = np.ones(count * size)
    norms = [np.full(len(sizes), float(count))]
    for x, before in zip(inputs[::-1], states[::-1], strict=True):
        jacobian = step_back(x, before, jacobian).numpy()
        parts = np.add.reduceat(np.square(jacobian, dtype=np.float64), edges[:-1], axis=1)
        blocks = (np.sqrt(parts) * scales[:, None]).reshape(count, size, -1)
        own = [blocks[:, edges[i] : edges[i + 1], i] for i in range(len(sizes))]
        norms.append(
            np.array([np.hypot.reduce(rows, axis=1).sum() for rows in own]) / np.sqrt(sizes)
        )
        lengths = np.sqrt(parts.sum(axis=1))
        jacobian = (jacobian / np.where(lengths > 0, lengths, 1)[:, None]).astype(np.float32)
        scales *= lengths
    return np.transpose(norms)
