import keras
import numpy as np
import pytest

import kgate
from pipelines.training.datasets import datasets_of
from tests.pipelines import toys

TASKS = {
    "classify": {"class_weights": True},
    "regress": {},
    "tag": {"label_delay": 2, "max_length": 32},
    "forecast": {"horizon": 2, "max_length": 32},
    "anomaly": {"max_length": 32},
    "language_model": {"max_length": 32},
}


def own_model(job, data):
    tokens = bool(data.encoding.vocabulary)
    x = keras.Input([None], dtype="int32") if tokens else keras.Input([None, 2])
    mask = keras.Input([None], dtype="bool")
    first = (
        keras.layers.Embedding(data.outputs, 4)
        if tokens
        else keras.layers.Normalization(
            mean=data.encoding.mean, variance=np.square(data.encoding.deviation)
        )
    )
    hidden = kgate.GRU(4, return_sequences=job.task.per_step)(first(x), mask=mask)
    return keras.Model([x, mask], keras.layers.Dense(data.outputs)(hidden))


@pytest.mark.parametrize("task", TASKS)
def test_keras_fits_them_and_padding_counts_for_nothing(task):
    job = toys.job(task, **TASKS[task])
    data = datasets_of(job)
    model, classes = own_model(job, data), task in ("classify", "tag", "language_model")
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True) if classes else "mse"
    model.compile(keras.optimizers.Adam(0.05), loss)
    before = model.evaluate(data.validation, verbose=0)
    model.fit(data.train, verbose=0, shuffle=False)
    assert model.evaluate(data.validation, verbose=0) < before

    (x, mask), y, weight = next(one for one in data.test.as_numpy_iterator() if not one[0][1].all())
    x, y, losses = x.copy(), y.copy(), []
    for filling in (1, 2):
        x[~mask] = filling
        if job.task.per_step:
            assert not weight[~mask].any()
            y[~mask] = filling % 2
        model.reset_metrics()
        losses.append(model.test_on_batch((x, mask), y, weight))
    assert losses[0] == losses[1]


def test_held_out_parts_have_each_known_target_once_and_unchanged():
    job = toys.job("forecast", horizon=2, max_length=32, noise=1.0)
    batches = list(datasets_of(job).validation.as_numpy_iterator())
    x = np.concatenate([x[mask] for (x, mask), _, _ in batches])
    y = np.concatenate([y[weight > 0] for _, y, weight in batches])
    examples = job.splits.validation
    np.testing.assert_array_equal(x, np.concatenate([one.x for one in examples]))
    ahead = [np.hstack([one.x[1:-1], one.x[2:]]) for one in examples]
    np.testing.assert_array_equal(y, np.concatenate(ahead))


def test_each_pass_is_new_and_the_seed_repeats_them():
    def passes():
        train = datasets_of(toys.job("classify", noise=0.1)).train
        assert len(train) == 32
        return [next(train.as_numpy_iterator())[0][0][:, 0].tolist() for _ in range(2)]

    first, second = passes()
    assert first != second and passes() == [first, second]
