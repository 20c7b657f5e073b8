"""Labels and counters keep every digit, though the model computes in float32."""

import numpy as np
import pytest

from pipelines.data.loading import load_encoded
from pipelines.data.streaming import stream
from pipelines.settings.config import TaskOptions
from pipelines.tasks import TASKS
from tests.pipelines.data.samples import everything, joined, noise_rows, read, write
from tests.pipelines.data.test_streaming import pipe

CODES = [31_000_001, 31_000_002, 31_000_003, 900_000_000_001]


def task_of(splits):
    return TASKS[splits.encoding.task](splits.encoding, TaskOptions())


def trials(path, labels):
    rows = [row for n, label in enumerate(labels) for row in noise_rows(5, n, n, label)]
    return write(path / "log.csv", [["a", "b", "trial", "label"], *rows])


def test_large_labels_stay_apart(tmp_path):
    x = np.random.default_rng(0).normal(size=(40, 5, 2))
    np.savez(tmp_path / "set.npz", x=x, y=CODES * 10)
    for path in (trials(tmp_path, CODES * 10), tmp_path / "set.npz"):
        assert read(path).encoding.labels == tuple(map(str, CODES))


def test_large_numbers_are_regressed_exactly(tmp_path):
    labels = (700_000_000 + np.random.default_rng(0).permutation(40)).tolist()
    splits = read(trials(tmp_path, labels), "regress")
    answer = task_of(splits).decoder()
    assert sorted(answer(None, one.y)[0] for one in everything(splits)) == sorted(labels)


@pytest.mark.parametrize("flags", [{"label_column": "wh"}, {"task": "forecast"}])
def test_a_large_counter_loses_no_step(tmp_path, monkeypatch, flags):
    counter = 3_000_000_000 + np.random.default_rng(0).integers(1, 9, 200).cumsum()
    path = write(tmp_path / "meter.csv", [["time", "wh"], *enumerate(counter)])
    splits = read(path, **flags)
    task, x = task_of(splits), joined(splits)
    np.testing.assert_array_equal(x[:, 0], counter - counter[0])
    np.testing.assert_array_equal(load_encoded(str(path), splits.encoding).examples[0].x, x)
    pipe(monkeypatch, ["time,wh\n", f"0,{counter[-1] + 1}\n"])
    (step,) = stream("-", splits.encoding)
    assert task.decoder()(step, step.x) == (counter[-1] + 1,)
    metadata = task.metadata()
    assert metadata.features == (f"wh - {counter[0]}",)
    assert metadata.extra["input_origin"] == metadata.extra["output_origin"] == [counter[0]]
    assert metadata.extra["period"] == 1


def test_a_counter_in_an_array_loses_no_step(tmp_path):
    x = 3_000_000_000 + np.random.default_rng(0).integers(1, 9, (20, 6, 1)).cumsum(axis=1)
    np.savez(tmp_path / "set.npz", x=x, y=np.arange(20) % 2)
    splits = read(tmp_path / "set.npz")
    assert sorted(np.add(joined(splits), splits.encoding.origins).flat) == sorted(x.flat)
