"""Ridge regression from sums, judged by holding out each stretch of the rows in turn."""

from dataclasses import dataclass

import numpy as np

_FOLDS = 4
# As shares of each feature's own sum of squares. The least keeps the weights fit for 8 bits, and
# the most leaves next to nothing of them.
_PENALTIES = (1e-4, 3e-3, 0.1, 3.0, 1e3)


@dataclass(frozen=True, eq=False)
class Sums:
    """For each stretch: `x'x` `[folds, n, n]`, `x'y` `[folds, n, outputs]` and the sum of `y^2`."""

    xx: np.ndarray
    xy: np.ndarray
    yy: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, y: np.ndarray) -> "Sums":
        pairs = zip(np.array_split(x, _FOLDS), np.array_split(y, _FOLDS), strict=True)
        sums = ((a.T @ a, a.T @ b, np.square(b).sum()) for a, b in pairs)
        return cls(*map(np.array, zip(*sums, strict=True)))

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(self.xx + other.xx, self.xy + other.xy, self.yy + other.yy)

    def only(self, features: np.ndarray) -> "Sums":
        return Sums(self.xx[:, features[:, None], features], self.xy[:, features], self.yy)

    def weights(self, penalty: float) -> np.ndarray:
        """`[n, outputs]`, from all the rows."""
        return _solved(self.xx.sum(axis=0), self.xy.sum(axis=0), penalty)

    def held_out(self, penalty: float) -> np.ndarray:
        """`[folds, n, outputs]`, each from the other stretches."""
        return _solved(self.xx.sum(axis=0) - self.xx, self.xy.sum(axis=0) - self.xy, penalty)

    def errors(self, weights: np.ndarray) -> np.ndarray:
        """The sum of squares that each stretch is left with under its own of `weights`."""
        return self.yy + np.sum(weights * (self.xx @ weights - 2 * self.xy), axis=(1, 2))

    def best(self) -> tuple[float, float]:
        """The least held-out error, and its penalty."""
        return min((self.errors(self.held_out(one)).sum(), one) for one in _PENALTIES)


def _solved(xx: np.ndarray, xy: np.ndarray, penalty: float) -> np.ndarray:
    # The constant holds down a feature that has hardly moved, and whose weight would be huge.
    return np.linalg.solve(xx + penalty * np.eye(xx.shape[-1]) * (xx + 1), xy)
