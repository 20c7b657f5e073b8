"""Training one cell on one long-memory problem, and scoring it with a rounded state."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import kgate
from kgate.graph import StepGraph, evaluate, freeze
from pipelines.data.sources import synthetic

UNITS, BATCH, UPDATES, RECALLED = 32, 32, 1500, 3
TEST_SEQUENCES = 500


@dataclass(frozen=True)
class Problem:
    """Its answers are the model's outputs at the last `answers` steps.

    Attributes:
        enough: the training loss at which to stop. Each batch is new, so it cannot be overfitted.
        solved: the error below which the problem counts as solved.
    """

    generate: Callable[..., tuple[np.ndarray, np.ndarray]]
    inputs: int
    outputs: int
    answers: int
    loss: Callable
    error: Callable[[np.ndarray, np.ndarray], float]
    error_name: str
    enough: float
    solved: float
    guess: float

    def draw(self, count: int, length: int, seed: Any) -> tuple[np.ndarray, np.ndarray]:
        x, y = self.generate(count, length, seed)
        return x, y[:, -self.answers :].astype(np.float32)


PROBLEMS = {
    "adding": Problem(
        synthetic.adding,
        inputs=2,
        outputs=1,
        answers=1,
        loss=lambda y, outputs: tf.square(y - outputs[..., 0]),
        error=lambda y, outputs: float(np.mean((y - outputs[..., 0]) ** 2)),
        error_name="mean squared error",
        enough=0.001,
        solved=0.01,
        guess=1 / 6,
    ),
    "copy": Problem(
        partial(synthetic.copy, recalled=RECALLED),
        inputs=9,
        outputs=8,
        answers=RECALLED,
        loss=partial(keras.losses.sparse_categorical_crossentropy, from_logits=True),
        error=lambda y, outputs: float(np.mean(y != outputs.argmax(axis=-1))),
        error_name="share of wrong symbols",
        enough=0.02,
        solved=0.05,
        guess=7 / 8,
    ),
}


@dataclass(frozen=True)
class Variant:
    cell: str
    learning_rate: float
    chrono: bool = False

    def model(self, problem: Problem, length: int) -> keras.Sequential:
        options: dict[str, Any] = {"chrono": length} if self.chrono else {}
        rnn = kgate.RNN(kgate.CELLS[self.cell](UNITS, **options), problem.answers > 1)
        head = keras.layers.Dense(problem.outputs)
        return keras.Sequential([keras.Input((None, problem.inputs)), rnn, head])


VARIANTS = {
    "plain RNN": Variant("rnn", 0.003),  # It is unstable at the gated cells' rate.
    "GRU": Variant("gru", 0.02),
    "LSTM": Variant("lstm", 0.02),
    "GRU, chrono": Variant("gru", 0.02, chrono=True),
    "LSTM, chrono": Variant("lstm", 0.02, chrono=True),
}


class Experiment:
    """One variant on one problem. All lengths and seeds share one traced training step."""

    def __init__(self, problem: Problem, variant: Variant) -> None:
        self.problem, self.variant = problem, variant
        self.model = variant.model(problem, length=2)
        rate = keras.optimizers.schedules.CosineDecay(variant.learning_rate, UPDATES, alpha=0.05)
        self.optimizer = keras.optimizers.Adam(rate, global_clipnorm=1.0)
        self.optimizer.build(self.model.trainable_weights)
        specs = tf.TensorSpec((None, None, problem.inputs)), tf.TensorSpec((None, problem.answers))
        self.update = tf.function(self._update, autograph=False).get_concrete_function(*specs)

    def run(self, length: int, seed: int) -> dict[str, float]:
        """Trains from scratch. Gives the updates taken, and the test error for each state type."""
        keras.utils.set_random_seed(seed)
        self.model.set_weights(self.variant.model(self.problem, length).get_weights())
        for variable in self.optimizer.variables:
            variable.assign(tf.zeros_like(variable))
        losses: list[float] = []
        while len(losses) < UPDATES and not (
            losses and np.mean(losses[-20:]) < self.problem.enough
        ):
            batch = self.problem.draw(BATCH, length, (seed, 0, len(losses)))
            losses.append(float(self.update(*batch)))

        graph = self._step_graph()
        _, limits = self._roll(graph, self.problem.draw(100, length, (seed, 1))[0])
        x, y = self.problem.draw(TEST_SEQUENCES, length, (seed, 2))
        errors = {"float": self.problem.error(y, self._roll(graph, x)[0])}
        for bits in (16, 8):
            outputs, _ = self._roll(graph, x, limits, 2 ** (bits - 1) - 1)
            errors[f"int{bits}"] = self.problem.error(y, outputs)
        return {"updates": len(losses), **errors}

    def microseconds_a_step(self, length: int = 200) -> float:
        """Training time for one time step of one batch."""
        batch, times = self.problem.draw(BATCH, length, 0), []
        for _ in range(50):
            start = time.perf_counter()
            self.update(*batch)
            times.append(time.perf_counter() - start)
        return 1e6 * statistics.median(times) / length

    def _update(self, x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        rnn, head = self.model.layers
        with tf.GradientTape() as tape:
            h = rnn(x, training=True)
            h = h[:, -self.problem.answers :] if rnn.return_sequences else h[:, None]
            loss = tf.reduce_mean(self.problem.loss(y, h @ head.kernel + head.bias))
        self.optimizer.apply(tape.gradient(loss, self.model.trainable_weights))
        return loss

    def _step_graph(self) -> StepGraph:
        rnn, head = self.model.layers

        def step(x: tf.Tensor, *states: tf.Tensor) -> list[tf.Tensor]:
            h, after = rnn.cell(x, list(states))
            return [head(h), *after]

        return freeze(step, [tf.TensorSpec((1, n)) for n in (self.problem.inputs, *rnn.state_size)])

    def _roll(
        self, graph: StepGraph, x: np.ndarray, limits: list[float] | None = None, levels: int = 0
    ) -> tuple[np.ndarray, list[float]]:
        """The answers, and each state's largest size. With `limits`, states are rounded to
        `levels` steps on either side of zero; all else stays in floats."""
        states = [np.zeros((len(x), node.size), np.float32) for node in graph.inputs[1:]]
        outputs, largest = [], [0.0] * len(states)
        for t in range(x.shape[1]):
            values = evaluate(graph, [x[:, t], *states])
            y, *states = (values[node] for node in graph.outputs)
            outputs.append(y)
            largest = [max(m, float(abs(s).max())) for m, s in zip(largest, states, strict=True)]
            if limits:
                states = [
                    np.rint(np.clip(state / limit, -1, 1) * levels) * (limit / levels)
                    for state, limit in zip(states, limits, strict=True)
                ]
        return np.stack(outputs[-self.problem.answers :], axis=1), largest
