"""The one interface through which a model is scored, be it Keras, a device file or a baseline."""

import abc
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from pipelines.data.examples import Example, Step


class Runner(abc.ABC):
    """A model with a state. `x` is raw `[time, features]` or token ids `[time]`."""

    state: Any = None
    streams = True  # If not, `run` must be given whole sequences.

    def example_input(self, example: Example) -> np.ndarray:
        """The `x` that this model takes. A device file may take audio samples instead."""
        return example.x

    def step_input(self, step: Step) -> np.ndarray:
        """One step of `example_input`."""
        return step.x

    @abc.abstractmethod
    def reset(self) -> None:
        """Returns to the start state."""

    @abc.abstractmethod
    def run(self, x: np.ndarray) -> np.ndarray:
        """Goes on from the current state, and returns `[time, outputs]`."""

    def run_each(self, xs: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        """The outputs for each sequence, run from the start state."""
        for x in xs:
            self.reset()
            yield self.run(x)


class Rule(Runner):
    """A baseline without memory."""

    def __init__(self, answer: Callable[[np.ndarray], np.ndarray]) -> None:
        self._answer = answer

    @classmethod
    def always(cls, output: np.ndarray) -> "Rule":
        return cls(lambda x: np.broadcast_to(output, (len(x), len(output))))

    def reset(self) -> None:
        """There is nothing to forget."""

    def run(self, x: np.ndarray) -> np.ndarray:
        return self._answer(x)


class NeverReset(Runner):
    """Runs sequences back to back, as a device does that is not told where they start."""

    def __init__(self, runner: Runner) -> None:
        runner.reset()
        self._runner = runner

    def example_input(self, example: Example) -> np.ndarray:
        return self._runner.example_input(example)

    def reset(self) -> None:
        """Keeps the state."""

    def run(self, x: np.ndarray) -> np.ndarray:
        return self._runner.run(x)
