"""The forecasts that a model is compared with, beside the last value."""

from typing import Any

import numpy as np

from export.runner import Runner
from pipelines.data import store
from pipelines.data.examples import Encoding
from pipelines.tasks.forecasting.linear import LinearForecast


class SeasonalNaive(Runner):
    """Each target as it was one season before; its last value until that has been seen."""

    state: Any = None

    def __init__(self, targets: np.ndarray, season: int, horizon: int) -> None:
        """`targets` are features, `[samples of a step, columns]`."""
        self._targets, self._season, self._horizon = targets, season, horizon
        self.reset()

    def reset(self) -> None:
        self.state = np.full((self._season - 1, *self._targets.shape), np.nan, np.float32)

    def run(self, xs: np.ndarray) -> np.ndarray:
        now = xs[:, self._targets]
        line = np.concatenate([self.state, now])
        self.state = line[len(xs) :]
        earlier = line[np.arange(len(xs))[:, None] + np.arange(self._horizon) % self._season]
        return np.where(np.isnan(earlier), now[:, None, -1:], earlier).reshape(len(xs), -1)


class LinearRunner(Runner):
    state: Any = None

    def __init__(self, linear: LinearForecast, encoding: Encoding) -> None:
        self._linear, self._encoding = linear, encoding
        self._kernels = linear.kernels[linear.groups] * linear.scales[:, None, None]
        self.reset()

    def reset(self) -> None:
        self.state = self._linear.lookback.start(len(self._linear.columns))

    def run(self, xs: np.ndarray) -> np.ndarray:
        columns, rows, units = self._kernels.shape
        blocks = store.spans(len(xs), columns * (rows + units))
        return store.join(self._block(xs[block]) for block in blocks)

    def _block(self, xs: np.ndarray) -> np.ndarray:
        linear = self._linear
        mean, deviation = np.array(self._encoding.mean), np.array(self._encoding.deviation)
        x = (xs - mean) / deviation
        history, self.state = linear.lookback.run(x[:, linear.columns] * linear.gains, self.state)
        y = (history.swapaxes(0, 1) @ self._kernels).transpose(1, 2, 0)
        y += (x @ linear.direct + linear.bias).reshape(y.shape)
        y = y * deviation[linear.columns] + mean[linear.columns]
        return y.reshape(len(x), -1).astype(np.float32)
