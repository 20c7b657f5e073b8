"""What integer export costs on a dependency of 200 steps: the adding problem.

python -m benchmarks.long_memory
"""

import tempfile

import numpy as np

import export
from export.plumbing.console import import_tensorflow
from export.verification.checks import outputs_of
from pipelines.data.sources.synthetic import adding

STEPS, UNITS, BATCHES = 200, 32, 2500


def adding_problem(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    xs, sums = adding(count, STEPS, seed)
    return xs, sums[:, 0]


def errors(cell: str, seed: int, units: int = UNITS, batches: int = BATCHES) -> dict[str, float]:
    """Trains and exports a model. Returns the mean squared error of each form of it."""
    import keras

    import kgate

    keras.utils.set_random_seed(seed)
    recurrent = kgate.RNN(kgate.CELLS[cell](units, chrono=STEPS))
    model = keras.Sequential([keras.Input((None, 2)), recurrent, keras.layers.Dense(1)])
    schedule = keras.optimizers.schedules.CosineDecay(0.02, batches)
    model.compile(keras.optimizers.Adam(schedule, global_clipnorm=1.0), "mse")
    xs, ys = adding_problem(16 * batches, seed)
    model.fit(xs, ys, batch_size=16, verbose=0)

    test_xs, test_ys = adding_problem(batches // 5, seed + 100)
    with tempfile.TemporaryDirectory() as folder:
        result = export.convert(model, xs[:200], folder, ["micro", "c"], check=test_xs)
        micro = result.targets["micro"]
        outputs = {
            "Keras": result.outputs,
            "micro, LiteRT": outputs_of(
                export.Stream(micro.files[0]), list(test_xs), last_only=True
            ),
            f"micro, {micro.checks[0].runtime}": micro.outputs,
            "c": result.targets["c"].outputs,
        }
    return {name: float(np.mean((np.ravel(y) - test_ys) ** 2)) for name, y in outputs.items() if y}


if __name__ == "__main__":
    import_tensorflow()
    for cell in ("gru", "lstm"):
        for seed in range(3):
            print(
                cell,
                seed,
                *(f"{name}: {e:.2e}" for name, e in errors(cell, seed).items()),
                sep="  ",
            )
