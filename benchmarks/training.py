"""Whole `Model.fit` steps of kgate's layers beside Keras's and, if it is installed, PyTorch's.

python -m benchmarks.training             the grid
python -m benchmarks.training --off_grid  odd sizes, a batch of one, very long sequences
"""

import argparse
import importlib.util
import statistics
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import kgate

CLASSES = 12
ROUNDS = 3
ROUND_SECONDS = 0.35


@dataclass(frozen=True)
class Case:
    cell: str
    shape: tuple[int, int, int, int]  # Batch, time, inputs, units.
    masked: bool = False  # Lengths from time / 2 to time, and recurrent dropout 0.2.
    layers: int = 1
    bidirectional: bool = False

    def __str__(self) -> str:
        notes = ["masked"] * self.masked + ["stacked"] * (self.layers > 1)
        return " ".join([self.cell, *notes, *["bidirectional"] * self.bidirectional])


SIZES = [(32, 128, 9, 32), (64, 100, 40, 64), (64, 100, 40, 128), (64, 100, 128, 256)]
GRID = [
    *(Case(c, size, m) for m in (False, True) for c in ("LSTM", "GRU") for size in SIZES),
    Case("GRU", SIZES[1], layers=2),
    Case("LSTM", SIZES[1], bidirectional=True),
]
OFF_GRID = [
    Case("LSTM", (1, 100, 40, 64)),
    Case("GRU", (1, 100, 128, 256)),
    Case("GRU", (8, 2000, 3, 24), masked=True),
    Case("LSTM", (32, 2000, 9, 32)),
    Case("LSTM", (37, 53, 13, 45), masked=True),
    Case("GRU", (512, 20, 7, 100)),
    Case("LSTM", (16, 5, 1, 8)),
    Case("LSTM", (32, 50, 300, 512)),
]

Batch = tuple[np.ndarray, np.ndarray, np.ndarray]  # Sequences, lengths, labels.
Timer = Callable[[int], float]  # Trains for some steps, and gives the median seconds of one.


class StepTimes(keras.callbacks.Callback):
    """Notes when each step ends."""

    def __init__(self) -> None:
        super().__init__()
        self.ends: list[float] = []
        self.async_safe = False  # Or Keras calls this later, from another thread.

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.ends.append(time.perf_counter())


def keras_timer(case: Case, batch: Batch, library: Any, jit_compile: bool = False) -> Timer:
    _, steps, inputs, units = case.shape
    sequences, lengths, labels = batch
    x = values = keras.Input((steps, inputs))
    mask = keras.Input((steps,), dtype="bool")
    for left in reversed(range(case.layers)):
        layer = getattr(library, case.cell)(
            units, return_sequences=left > 0, recurrent_dropout=0.2 * case.masked
        )
        layer = library.Bidirectional(layer) if case.bidirectional else layer
        x = layer(x, mask=mask if case.masked else None)
    logits = keras.layers.Dense(CLASSES)(x)
    model = keras.Model((values, mask) if case.masked else values, logits)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(), loss, jit_compile=jit_compile)
    given = (sequences, np.arange(steps) < lengths[:, None]) if case.masked else sequences
    data = tf.data.Dataset.from_tensors((given, labels))

    def timer(count: int) -> float:
        times = StepTimes()
        model.fit(data.repeat(count + 1), callbacks=[times], verbose=0, shuffle=False)
        return float(np.median(np.diff(times.ends)))

    return timer


def torch_timer(case: Case, batch: Batch) -> Timer:
    """PyTorch's layers have no recurrent dropout, so in masked cases they do less work."""
    import torch

    _, _, inputs, units = case.shape
    sequences, lengths, labels = map(torch.from_numpy, batch)
    directions = 1 + case.bidirectional
    rnn = getattr(torch.nn, case.cell)(
        inputs, units, case.layers, batch_first=True, bidirectional=case.bidirectional
    )
    dense = torch.nn.Linear(directions * units, CLASSES)
    optimizer = torch.optim.Adam([*rnn.parameters(), *dense.parameters()])

    def step() -> float:
        start = time.perf_counter()
        x: Any = sequences
        if case.masked:
            x = torch.nn.utils.rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=False)
        _, state = rnn(x)
        h = state[0] if case.cell == "LSTM" else state
        logits = dense(torch.cat(list(h[-directions:]), dim=-1))
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(logits, labels).backward()
        optimizer.step()
        return time.perf_counter() - start

    return lambda count: statistics.median(step() for _ in range(count))


def measure(case: Case, names: list[str]) -> dict[str, float]:
    """Milliseconds a step. The rivals take turns, and each is given its best round."""
    rng = np.random.default_rng(0)
    size, steps, inputs, _ = case.shape
    batch = (
        rng.normal(size=(size, steps, inputs)).astype(np.float32),
        rng.integers(steps // 2, steps + 1, size),
        rng.integers(CLASSES, size=size),
    )
    makers = {
        "kgate": lambda: keras_timer(case, batch, kgate),
        "keras": lambda: keras_timer(case, batch, keras.layers),
        "xla": lambda: keras_timer(case, batch, keras.layers, jit_compile=True),
        "torch": lambda: torch_timer(case, batch),
    }
    timers = {name: makers[name]() for name in names}
    counts = {name: max(3, round(ROUND_SECONDS / timer(3))) for name, timer in timers.items()}
    rounds = [{name: timer(counts[name]) for name, timer in timers.items()} for _ in range(ROUNDS)]
    return {name: 1000 * min(times[name] for times in rounds) for name in names}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--off_grid", action="store_true")
    warnings.filterwarnings("ignore", ".*mask attached")  # The benchmark passes masks by hand.
    cases = OFF_GRID if parser.parse_args().off_grid else GRID
    names = ["kgate", "keras", "xla", *["torch"] * bool(importlib.util.find_spec("torch"))]

    print("| Model | Batch, time, inputs, units |", *(f"{name}, ms |" for name in names), end=" ")
    print("vs Keras | vs PyTorch |\n" + "|---" * (len(names) + 4) + "|")
    ratios: dict[str, list[float]] = {"Keras": [], "Keras, masked, to 128 units": [], "PyTorch": []}
    for case in cases:
        ms = measure(case, names)
        gains = {"Keras": min(ms["keras"], ms["xla"]) / ms["kgate"]}
        if "torch" in ms:
            gains["PyTorch"] = ms["torch"] / ms["kgate"]
        figures = [f"{value:.1f}" for value in (*ms.values(), *gains.values())]
        print("|", " | ".join([str(case), str(case.shape)[1:-1], *figures]), "|", flush=True)
        if case.masked and case.shape[-1] <= 128:
            gains["Keras, masked, to 128 units"] = gains["Keras"]
        for rival, gain in gains.items():
            ratios[rival].append(gain)
    for rival, values in ratios.items():
        if values:
            mean = statistics.geometric_mean(values)
            print(f"Against {rival}: geometric mean {mean:.2f}, least {min(values):.2f}")


if __name__ == "__main__":
    main()
