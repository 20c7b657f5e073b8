"""A Keras model as export sees it: what it takes, and what it answers over whole sequences."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops, tree
from numpy.typing import ArrayLike

import kgate
from export.plumbing.errors import ExportError, first_line
from export.sequences import InputLayout, checked_sequences, without_padding
from export.verification.masks import padding_value

# Keras's loop shares no code with the export, so it is the better witness. Past this many turns
# of it, kgate's compiled scan is quicker even counting its compilation.
_SLOW_LOOP_STEPS = 30_000
_STEPS_AT_ONCE = 20_000


class Reference:
    """A model of one input and one output, but for `outputs`. `recurrent` lists its RNN layers."""

    def __init__(self, model: keras.Model) -> None:
        if not isinstance(model, keras.Model) or not model.built:
            raise ExportError(
                "export takes a built Keras model. Start it with keras.Input, or call it once."
            )
        self.model = model
        self._layers = list(model._flatten_layers())
        self.recurrent = [layer for layer in self._layers if isinstance(layer, layers.RNN)]
        self._inputs = getattr(model, "inputs", None) or []

    @cached_property
    def layout(self) -> InputLayout:
        tables = [layer for layer in self._layers if isinstance(layer, layers.Embedding)]
        paddings = (padding_value(layer, self.model) for layer in (*tables, *self._layers))
        padding = next((value for value in paddings if value is not None), None)
        shape = self._inputs[0].shape if self._inputs else None
        ids = shape is None or tuple(shape[2:]) in ((), (1,))
        if ids and len({table.input_dim for table in tables}) > 1:
            tables = self._reading_the_input(tables) or tables
        return InputLayout(
            step_shape=shape and tuple(shape[2:]),
            length=shape and shape[1],
            token_count=min((table.input_dim for table in tables), default=0) if ids else 0,
            padding=padding,
        )

    def _reading_the_input(self, tables: list[layers.Embedding]) -> list[layers.Embedding]:
        """Those that look up the model's ids, and not, say, each step's position."""
        found = []

        def watched(table: layers.Embedding, inputs: tf.Tensor) -> tf.Tensor:
            if tf.reduce_all(tf.cast(inputs, tf.int32) == 1):
                found.append(table)
            return type(table).call(table, inputs)

        shape = self._inputs[0].shape[1:] if self._inputs else (None,)
        # The user's code may raise anything, and is judged on the user's data.
        with _called_as(tables, watched), kgate.scan_path("keras"), suppress(Exception):
            self(tf.ones([1, *(size or 2 for size in shape)], tf.int32))
        return found

    @property
    def window(self) -> int:
        """The fixed number of steps after which the model starts afresh, or 0 if it never does."""
        carries_on = any(layer.stateful for layer in self.recurrent)
        return 0 if carries_on else self.layout.length or 0

    def real_steps(self, sequences: Iterable[ArrayLike], role: str) -> list[np.ndarray]:
        """The checked sequences, without the steps that Keras would mask."""
        checked, padding = checked_sequences(sequences, self.layout, role), self.layout.padding
        return checked if padding is None else without_padding(checked, padding)

    def __call__(self, xs: tf.Tensor) -> tf.Tensor:
        """The model's answer to `[batch, time, ...]`, from its start state. Changes nothing."""
        xs = tf.cast(xs, self._inputs[0].dtype) if self._inputs else xs
        return self.outputs(xs)[0]

    def outputs(self, inputs: Any) -> list[tf.Tensor]:
        """The same for any structure of inputs and of outputs."""
        # Keras's own layers draw dropout masks even for inference. The scope drops their seeds.
        with self._without_carried_state(), self._with_every_step(), keras.StatelessScope():
            # `call` skips the check of a declared length, which a stream does not have.
            kwargs = {"training": False} if self.model._call_has_training_arg else {}
            # The context tells the layers to which `call` does not pass `training` on.
            self.model._get_call_context().set_value("training", False)
            try:
                outputs = self.model.call(inputs, **kwargs)
            finally:
                self.model._maybe_reset_call_context()
            return [tf.cast(y, tf.float32) for y in tree.flatten(outputs)]

    def answers_so_far(self, sequences: Sequence[np.ndarray]) -> list[np.ndarray]:
        """`answers` of a model that streams and answers at each step.

        What comes after a step cannot change its answer, so sequences of nearly one length are
        made as long as each other, and take one run of Keras's loop.
        """
        lengths = sorted({len(xs) for xs in sequences})
        longer = dict.fromkeys(lengths, lengths[-1])
        for length, next_length in reversed(list(pairwise(lengths))):
            longer[length] = longer[next_length] if longer[next_length] <= 2 * length else length
        repeated = [np.resize(xs, (longer[len(xs)], *xs.shape[1:])) for xs in sequences]
        return [ys[: len(xs)] for xs, ys in zip(sequences, self.answers(repeated), strict=True)]

    def answers(self, sequences: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The model's answer to each sequence. Nothing is padded, so no mask can matter."""
        by_length = defaultdict(list)
        for index, xs in enumerate(sequences):
            by_length[len(xs)].append(index)
        batches = [
            indices[start : start + size]
            for length, indices in by_length.items()
            for size in [max(_STEPS_AT_ONCE // length, 32)]
            for start in range(0, len(indices), size)
        ]
        slow = sum(len(sequences[batch[0]]) for batch in batches) > _SLOW_LOOP_STEPS
        length = next(iter(by_length)) if len(by_length) == 1 else None
        spec = tf.TensorSpec([None, length, *sequences[0].shape[1:]], sequences[0].dtype)
        answers: dict[int, np.ndarray] = {}
        try:
            with kgate.scan_path("compiled" if slow else "keras"):
                function = tf.function(self.__call__).get_concrete_function(spec)
                for batch in batches:
                    ys = function(tf.constant(np.stack([sequences[i] for i in batch]))).numpy()
                    answers.update(zip(batch, ys, strict=True))
        except (ValueError, tf.errors.OpError) as error:
            lengths = f"{min(by_length)} to {max(by_length)}" if length is None else length
            raise ExportError(
                f"The Keras model itself fails on sequences of {lengths} steps "
                f"({first_line(error.__cause__ or error)}). Pass sequences that it takes."
            ) from error
        return [answers[index] for index in range(len(sequences))]

    @contextmanager
    def _without_carried_state(self) -> Iterator[None]:
        """Lets stateful and unrolled layers take any batch and length, from their start state."""
        before = [(layer.stateful, layer.unroll) for layer in self.recurrent]
        try:
            for layer in self.recurrent:
                layer.stateful = layer.unroll = False
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*does not support masking")
                yield
        finally:
            for layer, (stateful, unroll) in zip(self.recurrent, before, strict=True):
                layer.stateful, layer.unroll = stateful, unroll

    def _with_every_step(self) -> AbstractContextManager[None]:
        """Traced with no fixed length, TimeDistributed takes the batch size for the length."""
        wrappers = [one for one in self._layers if type(one).call is layers.TimeDistributed.call]
        return _called_as(wrappers, _steps_as_batch)


@contextmanager
def _called_as(parts: Sequence[layers.Layer], call: Callable[..., Any]) -> Iterator[None]:
    """Gives each layer `call(layer, ...)` in place of its own for a while."""
    try:
        for layer in parts:
            vars(layer)["call"] = partial(call, layer)
        yield
    finally:
        for layer in parts:
            vars(layer).pop("call", None)


def _steps_as_batch(
    wrapper: Any, xs: tf.Tensor, training: bool | None = None, mask: tf.Tensor | None = None
) -> tf.Tensor:
    """The wrapped layer on each step of `[batch, time, ...]`."""
    layer = wrapper.layer

    def joined(tensor: tf.Tensor) -> tf.Tensor:
        return tf.reshape(tensor, [-1, *ops.shape(tensor)[2:]])

    kwargs = {"mask": joined(mask)} if mask is not None and layer._call_has_mask_arg else {}
    ys = layer(joined(xs), training=training, **kwargs)
    return tf.reshape(ys, [*ops.shape(xs)[:2], *ops.shape(ys)[1:]])
