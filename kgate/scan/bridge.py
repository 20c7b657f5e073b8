"""A program as a differentiable TensorFlow op."""

import weakref
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import record

from kgate.scan.batch import ForwardPass, LoopOptions
from kgate.scan.memory import zeros
from kgate.scan.program import ScanProgram

# Forward passes that await their backward pass. A run is a Python object, so the graph carries a
# ticket for it. TensorFlow holds on to the ticket's array, and the run goes when that does.
_runs: dict[int, ForwardPass] = {}


def scan(
    program: ScanProgram,
    options: LoopOptions,
    x: tf.Tensor,
    mask: tf.Tensor | None,
    states: Sequence[tf.Tensor],
    dropout_masks: Sequence[tf.Tensor],
    parameters: Sequence[tf.Tensor],
) -> list[tf.Tensor]:
    """y as `[batch, time or 1, outputs]`, and then the last states."""
    mask = tf.constant(True) if mask is None else mask
    sources = [x, *states, *parameters]
    keep, wants_x = record.should_record_backprop(sources), record.should_record_backprop([x])
    batch, time = x.shape[0], x.shape[1] if options.return_sequences else 1
    y, *last = program.plan.graph.outputs
    shapes = [(batch, time, y.size), *((batch, node.size) for node in last)]
    held: list[np.ndarray] = []  # An eager tensor copies its array, so that ticket is held here.
    eager = tf.executing_eagerly()

    def forward(x: np.ndarray, mask: np.ndarray, *operands: np.ndarray) -> list[np.ndarray]:
        run = ForwardPass(program, options, x, mask, operands, keep)
        ticket = zeros(2).view(np.int64)
        if keep:
            ticket[0] = key = id(ticket)
            _runs[key] = run
            weakref.finalize(ticket, _runs.pop, key)
            held.extend([ticket] if eager else [])
        outputs, run.outputs = run.outputs, []
        return [ticket, *outputs]

    def backward(ticket: np.ndarray, *gradients: np.ndarray) -> list[np.ndarray]:
        return _runs[int((held[0] if eager else ticket)[0])].backward(gradients, wants_x)

    def both(x: np.ndarray, mask: np.ndarray, *rest: np.ndarray) -> list[np.ndarray]:
        run = ForwardPass(program, options, x, mask, rest[: -len(shapes)], keep=True)
        return run.backward(rest[-len(shapes) :], wants_x=True)

    @tf.custom_gradient
    def op(x: tf.Tensor, *others: tf.Tensor) -> tuple[list[tf.Tensor], Callable]:
        inputs = [x, mask, *others[: len(states)], *dropout_masks, *others[len(states) :]]
        ticket, *outputs = tf.numpy_function(
            forward, inputs, [tf.int64] + [tf.float32] * len(shapes)
        )

        def gradient(*upstream: tf.Tensor) -> list[tf.Tensor | None]:
            upstream = tuple(map(tf.convert_to_tensor, upstream))
            kinds = [tf.float32] * len(sources)
            found = [None] * len(sources)
            if keep:
                found = _shaped(
                    tf.numpy_function(backward, [ticket, *upstream], kinds), sources, not wants_x
                )
            if not eager and not wants_x:
                # A tape outside this function may yet ask for more than the tapes inside it watch.
                # That takes a second run, which TensorFlow prunes if nothing reads it.
                again = _shaped(
                    tf.numpy_function(both, [*inputs, *upstream], kinds, stateful=False), sources
                )
                found = [a if b is None else b for a, b in zip(again, found, strict=True)]
            return _first_order_only(found, [*sources, *upstream])

        return list(map(tf.ensure_shape, outputs, shapes)), gradient

    return op(*sources)


def _shaped(
    gradients: list[tf.Tensor], sources: list[tf.Tensor], without_x: bool = False
) -> list[tf.Tensor | None]:
    for gradient, source in list(zip(gradients, sources, strict=True))[without_x:]:
        gradient.set_shape(source.shape)
    return [None, *gradients[1:]] if without_x else list(gradients)


def _first_order_only(
    gradients: list[tf.Tensor | None], causes: list[tf.Tensor]
) -> list[tf.Tensor | None]:
    """Differentiating a callback would silently give nothing, so make it an error."""

    def refuse(*_: tf.Tensor) -> None:
        raise NotImplementedError(
            "The compiled scan has first derivatives only. "
            'Call the layer within `with kgate.scan_path("keras"):`.'
        )

    @tf.custom_gradient
    def guard(*_: tf.Tensor) -> tuple[list[tf.Tensor], Callable]:
        return [tf.identity(gradient) for gradient in gradients if gradient is not None], refuse

    if not record.could_possibly_record():
        return gradients
    guarded = iter(guard(*causes))
    return [None if gradient is None else next(guarded) for gradient in gradients]
