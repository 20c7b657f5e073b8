"""What a detector is to answer at each step. Times are shares of an event's usual length."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.ndimage import maximum_filter1d, uniform_filter1d
from scipy.special import logsumexp

from pipelines.data import store
from pipelines.data.examples import UNLABELLED
from pipelines.data.labels.events import NOTHING, LabelRuns
from pipelines.tasks.heads import ClassHead

# Around an event's end: where the answer is due, and where either answer will do. Before that it
# must wait, or "turn o" would be taken for "turn on".
_DUE_BEFORE, _DUE_AFTER = 0.15, 0.25
_FREE_BEFORE, FREE_AFTER = 0.4, 0.7
_SLACK, _HELD, _NEAR = 0.2, 0.08, 0.35  # Either way.
_POOLED_STEPS = 32
_FALSE = 6  # How much more a sure false accept counts: in life, events are far rarer than here.


@dataclass(frozen=True, eq=False)
class EventHead(ClassHead):
    """Where an event is due, its best moment a little earlier or later counts.

    The end of a word or a gesture is known only roughly. A model that had to hit it would hedge.
    A moment is a few steps, so that the answer outlasts the smoothing. Which event it is must be
    right at every step nearby that raises one, as the rule takes the first.
    """

    reach: int = 1

    def losses(self, y: Any, outputs: Any) -> Any:
        import tensorflow as tf

        if self.lacking:
            outputs = tf.where(self.lacking, -1e4, outputs)
        logs = tf.nn.log_softmax(outputs)
        event = tf.reduce_logsumexp(logs[..., NOTHING + 1 :], axis=-1, keepdims=True)
        due = self._pooled(tf.nn.max_pool1d, self._pooled(tf.nn.avg_pool1d, event, _HELD), _SLACK)
        due = due[..., 0]
        if self.size > 2:
            which = logs - event
            raised = self._pooled(tf.nn.avg_pool1d, tf.exp(event) * which, _NEAR)
            due += tf.reduce_sum((which + raised) * tf.one_hot(y, self.size), axis=-1)
        idle = logs[..., NOTHING] * (1 + _FALSE * tf.stop_gradient(tf.exp(event[..., 0])))
        return -tf.where(y == NOTHING, idle, due)

    def _pooled(self, pool: Any, values: Any, share: float) -> Any:
        """A long event's answers are held for many steps, so a few of those stand for all."""
        import tensorflow as tf

        if (every := self.reach // _POOLED_STEPS) < 2:
            return pool(values, _width(share, self.reach), 1, "SAME")
        some = pool(values[:, ::every], _width(share, self.reach // every), 1, "SAME")
        return tf.gather(some, tf.range(tf.shape(values)[1]) // every, axis=1)


def mean_loss(predicted: np.ndarray, ids: np.ndarray, weight: np.ndarray, reach: int) -> float:
    """That of `EventHead`, from probabilities `[time, classes]`."""

    def total(predicted: np.ndarray, ids: np.ndarray, weight: np.ndarray) -> float:
        logs = np.log(np.maximum(predicted, 1e-12))
        event = logsumexp(logs[:, NOTHING + 1 :], axis=1, keepdims=True)
        held = uniform_filter1d(event[:, 0], _width(_HELD, reach))
        which = logs - event
        which += uniform_filter1d(np.exp(event) * which, _width(_NEAR, reach), axis=0)
        due = maximum_filter1d(held, _width(_SLACK, reach)) + which[np.arange(len(ids)), ids]
        idle = logs[:, NOTHING] * (1 + _FALSE * np.exp(event[:, 0]))
        return -np.where(ids == NOTHING, idle, due) @ weight

    return float(store.total(total, predicted, ids, weight) / max(weight.sum(), 1))


def _width(share: float, reach: int) -> int:
    return 2 * round(share * reach) + 1


def step_targets(runs: LabelRuns, reach: int) -> tuple[np.ndarray, np.ndarray]:
    """The int32 class and the float32 weight of each step, both `[time]`."""
    ids, weight = np.full(runs.stop[-1], NOTHING, np.int32), np.ones(runs.stop[-1], np.float32)
    marked = [run for run in zip(*(field.tolist() for field in runs), strict=True) if run[2]]
    for start, stop, label in marked:
        before = math.ceil(_FREE_BEFORE * min(stop - start, reach))
        first = start if label == UNLABELLED else stop - before
        weight[first : stop + math.ceil(FREE_AFTER * reach)] = 0
    for start, stop, label in marked:
        if label != UNLABELLED:
            before = math.ceil(_DUE_BEFORE * min(stop - start, reach))
            due = slice(stop - before, stop + math.ceil(_DUE_AFTER * reach))
            ids[due], weight[due] = label, 1
    return ids, weight
