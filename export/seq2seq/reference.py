"""What Keras answers for pairs, with teacher forcing."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf
from keras import tree

import kgate
from export.seq2seq.halves import Half, Halves
from export.verification.reference import Reference
from export.wrapping.inlining import own_failure
from export.wrapping.inputs import symbolic_inputs

_VALUES_AT_ONCE = 2**22

Pair = tuple[np.ndarray, np.ndarray]


class PairReference(Reference):
    def __init__(self, halves: Halves) -> None:
        super().__init__(halves.graph)
        self.halves = halves

    @property
    def window(self) -> int:
        return 0

    def forced(self, pairs: Iterable[Pair]) -> list[np.ndarray]:
        """`[decoder steps, outputs]` for each. No source is padded here, so no mask can matter."""
        by_length = defaultdict(list)
        for index, (source, target) in enumerate(pairs):
            is_empty = not len(source)  # Keras takes no such sequence, but a masked step.
            source = np.array([self.halves.source.masked]) if is_empty else source
            by_length[len(source)].append((index, source, target))
        answers: dict[int, np.ndarray] = {}
        for group in by_length.values():
            steps = max(len(target) for *_, target in group)
            size = max(_VALUES_AT_ONCE // (steps * self.halves.outputs), 1)
            for start in range(0, len(group), size):
                indices, sources, targets = zip(*group[start : start + size], strict=True)
                # What comes after a step of the decoder cannot change its answer.
                longer = [np.resize(target, steps) for target in targets]
                ys = self._guarded(self._traced, np.stack(sources), np.stack(longer))
                answers |= {i: y[: len(t)] for i, y, t in zip(indices, ys, targets, strict=True)}
        return [answers[index] for index in range(len(answers))]

    def as_given(self, sources: Sequence[np.ndarray], targets: Sequence[np.ndarray]) -> np.ndarray:
        """The answers of the user's own model for one batch, padding and all."""
        own = Reference(self.halves.model)
        return self._guarded(
            lambda *ids: self._run(own, *ids), np.stack(sources), np.stack(targets)
        )

    @cached_property
    def _traced(self) -> Any:
        ids = tf.TensorSpec([None, None], tf.int32)
        return tf.function(lambda a, b: self._run(self, a, b), [ids, ids], autograph=False)

    def _run(self, reference: Reference, sources: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        def fed(half: Half, ids: tf.Tensor) -> tf.Tensor:
            return tf.cast(tf.one_hot(ids, half.tokens) if half.one_hot else ids, half.tensor.dtype)

        inputs = [fed(self.halves.source, sources), fed(self.halves.target, targets)]
        inputs = inputs[::-1] if self.halves.source.index else inputs
        return reference.outputs(tree.pack_sequence_as(self._structure, inputs))[0]

    @cached_property
    def _structure(self) -> Any:
        return tree.map_structure(lambda _: 0, symbolic_inputs(self.halves.model))

    def _guarded(self, function: Any, *ids: np.ndarray) -> np.ndarray:
        try:
            with kgate.scan_path("keras"):
                return function(*(tf.constant(one, tf.int32) for one in ids)).numpy()
        except Exception as error:  # From the user's own code.
            raise own_failure(error) from error
