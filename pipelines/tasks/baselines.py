"""What a model is compared with: an answer without memory, and itself when never reset."""

from collections.abc import Callable

import numpy as np

from export.runner import Runner


class Memoryless(Runner):
    state = None

    def __init__(self, answer: Callable[[np.ndarray], np.ndarray]) -> None:
        self._answer = answer

    @classmethod
    def always(cls, output: np.ndarray) -> "Memoryless":
        return cls(lambda x: np.broadcast_to(output, (len(x), len(output))))

    def reset(self) -> None:
        """There is nothing to forget."""

    def run(self, xs: np.ndarray) -> np.ndarray:
        return self._answer(xs)


class NeverReset(Runner):
    """Runs sequences back to back, as a device does that is not told where they start."""

    state = None  # It is only ever scored, and never switched between sequences.

    def __init__(self, runner: Runner) -> None:
        runner.reset()
        self._runner, self.hop = runner, runner.hop

    def reset(self) -> None:
        """Keeps the state."""

    def run(self, xs: np.ndarray) -> np.ndarray:
        return self._runner.run(xs)
