"""A number at every step, from the files to the targets and on to `predict`'s rows."""

import numpy as np

from pipelines.data.loading import load_encoded
from pipelines.data.streaming import stream
from pipelines.inference.answers import answers, header
from tests.pipelines.data.samples import joined, noise_rows, read, refusal, write
from tests.pipelines.data.test_large_numbers import task_of

FLAGS = {"label_column": "wear", "feature_columns": ("a", "b")}


def log(path, wear):
    rows = zip(noise_rows(len(wear), 0), wear, strict=True)
    return write(path / "log.csv", [["a", "b", "wear"], *([*row, value] for row, value in rows)])


def test_a_step_takes_its_last_known_value_exactly(tmp_path):
    wear = [("" if i % 4 > 0 else 3_000_000_001 + i) for i in range(400)]
    splits = read(log(tmp_path, wear), samples_per_step=2, **FLAGS)
    expected = np.array([value or np.nan for value in wear[::2]], float)
    np.testing.assert_array_equal(joined(splits, "y")[:, 0] + np.float64(wear[0]), expected)
    assert task_of(splits).metadata().extra["output_origin"] == [wear[0]]
    assert task_of(splits).metadata().extra["samples_per_step"] == 2
    (again,) = load_encoded(str(tmp_path), splits.encoding).examples
    np.testing.assert_array_equal(again.y, joined(splits, "y"))


def test_each_step_of_a_file_without_the_label_gets_an_answer(tmp_path):
    splits = read(log(tmp_path, np.arange(200) / 2), label_column="wear", ignore_columns=("wear",))
    task, new = task_of(splits), write(tmp_path / "new.csv", [["a", "b"], *noise_rows(9, 1)])
    steps = stream(str(new), splits.encoding)
    rows = list(answers(task, task.baseline(splits.train), steps, every_step=False, block=4))
    assert header(task)[-1] == "wear" and [row[-1] for row in rows] == [139 / 4] * 9


def test_a_function_of_the_label_is_no_input_but_a_noisy_sensor_is(tmp_path):
    noise = np.array(noise_rows(400, 0))
    wear = 50 + noise[:, 0].cumsum()
    rows = np.column_stack([np.log(wear), 1 / wear, wear + noise[:, 1] / 10, wear]).round(5)
    path = write(tmp_path / "log.csv", [["a", "b", "c", "wear"], *rows])
    assert read(path, "estimate", label_column="wear").encoding.features == ("c",)


def test_labels_that_are_words_or_absent_are_refused(tmp_path):
    assert "not a plain number" in refusal(log(tmp_path, ["lo", "hi"] * 50), "estimate", **FLAGS)
    assert "No row has a value" in refusal(log(tmp_path, [""] * 100), "estimate", **FLAGS)
