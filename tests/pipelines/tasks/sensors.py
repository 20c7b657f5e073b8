"""Made-up quantities to estimate. Each gives two inputs and its labels, for so many steps."""

import numpy as np
from scipy.signal import lfilter

from pipelines.data.examples import Example, Splits
from tests.pipelines import toys


def _load(rng, steps, lasting):
    return np.repeat(rng.uniform(0, 2, steps // lasting + 1), lasting)[:steps]


def charge(rng, steps):
    """It starts full, and the voltage gives its level only when averaged."""
    current = _load(rng, steps, 10)
    level = 100 - 90 * current.cumsum() / steps
    voltage = level / 30 - 2 - 0.5 * current + rng.normal(0, 0.3, steps)
    return np.c_[voltage, current], level


def temperature(rng, steps):
    """A winding that starts cold, and follows its losses with a lag."""
    current = _load(rng, steps, 40)
    return np.c_[current, rng.normal(size=steps)], 20 + lfilter([1], [1, -0.97], current**2)


def life(rng, steps):
    """Machines last unequally long, and shake more as their end nears."""
    left = np.arange(int(steps * rng.uniform(0.6, 1.4)))[::-1]
    return np.c_[3 * np.exp(-left / steps), 0 * left] + rng.normal(0, 0.3, (len(left), 2)), left


def wear(rng, steps):
    """Only the size of a vibration shows it, which a mean over a stride would erase."""
    level = np.linspace(*rng.uniform(0, 100, 2), steps)
    return rng.normal(size=(steps, 2)) * (0.3 + level[:, None] / 50), level


def no_memory(rng, steps):
    x = rng.normal(size=(steps, 2))
    return x, 3 * x[:, 0] + np.abs(x[:, 1])


def slow_and_fast(rng, steps):
    x, level = charge(rng, steps)
    return x, np.c_[level, 40 * x[:, 1] + 20 * x[:, 0]]


def few_labels(rng, steps):
    x, level = charge(rng, steps)
    return x, np.where(rng.random(steps) < 0.02, level, np.nan)


def bursts(rng, steps):
    """Zero on most rows, so that the median alone would be a poor answer."""
    x = rng.normal(size=(steps, 2))
    return x, 100.0 * (x[:, 0] > 1.5)


def recording(quantity, steps, rng):
    x, y = quantity(rng, steps)
    return Example(quantity.__name__, toys.raw(x), np.float32(y).reshape(len(x), -1))


def splits(quantity, steps, count=12):
    rng = np.random.default_rng(0)
    parts = [[recording(quantity, steps, rng) for _ in range(n)] for n in (count, 3, 4)]
    labels = ("slow", "fast")[: parts[0][0].y.shape[1]]
    return Splits(*parts, toys.encoding("estimate", labels=labels))
