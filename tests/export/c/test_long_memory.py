"""A trained 200-step dependency, through the whole export."""

import keras
import numpy as np

import export
import kgate
from benchmarks.long_memory import adding_problem
from export import c


def test_an_lstm_keeps_its_answer_to_the_adding_problem_and_does_not_drift(tmp_path, require):
    require("gcc")
    keras.utils.set_random_seed(0)
    cell, head = kgate.LSTMCell(16, chrono=200), keras.layers.Dense(1)
    last, each = (
        keras.Sequential([keras.Input((None, 2)), kgate.RNN(cell, return_sequences=every), head])
        for every in (False, True)
    )
    rate = keras.optimizers.schedules.CosineDecay(0.03, 700)
    last.compile(keras.optimizers.Adam(rate, global_clipnorm=1.0), "mse")
    train, (xs, sums) = adding_problem(11200, seed=0), adding_problem(500, seed=1)
    last.fit(*train, batch_size=16, verbose=0)

    result = export.convert(last, train[0][:200], tmp_path, ["c"], check=xs)
    exact, rounded = (
        np.mean((np.ravel(answers) - sums) ** 2)
        for answers in (result.outputs, result.targets["c"].outputs)
    )
    assert exact < 0.005
    assert rounded <= 1.5 * exact + 1e-4

    # The error varies with the input, so early and late windows get the same one.
    endless = np.tile(xs[:100].reshape(20_000, 2), (5, 1))
    errors = c.HostStream(tmp_path / "c").run(endless) - each.predict(endless[None], verbose=0)[0]
    assert np.abs(errors[-20_000:]).mean() < 1.3 * np.abs(errors[:20_000]).mean()
