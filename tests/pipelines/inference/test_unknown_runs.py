"""The answer unknown, from `train` to `predict`, an exported file and a fine-tuned run."""

import json

import numpy as np
import pandas as pd

import export
from pipelines import predict, train
from tests.pipelines.tasks.test_unknown import walks


def saved(path, xs):
    tables = [
        pd.DataFrame(x, columns=[*"xyz"]).assign(sequence=index, label="ab"[index % 2])
        for index, x in enumerate(xs)
    ]
    pd.concat(tables).to_csv(path, index=False)
    return f"--data={path}"


def test_a_run_says_unknown_everywhere_and_fine_tuning_teaches_it_more(tmp_path, capsys):
    first, second = tmp_path / "first", tmp_path / "second"
    quick = ["--epochs=1", "--augment=0", "--learning_rate=0.001"]
    data = saved(tmp_path / "walks.csv", walks(24, steps=40))
    train.main([data, f"--run_dir={first}", "--units=4", "--front=none", "--targets=micro", *quick])
    assert json.loads((first / "metrics.json").read_text())["test"]["micro"]["unknown_rate"] == 0
    data = saved(tmp_path / "runs.csv", walks(24, steps=40, size=4))
    more = [f"--init_from={first}", "--rehearse=0", "--targets="]
    train.main([data, f"--run_dir={second}", *more, *quick])

    (calm,), (wild,) = (walks(1, seed=1, steps=40, size=size) for size in (1, 4))
    clips = [calm, wild, calm * [1, 1, 0]]
    data = saved(tmp_path / "new.csv", clips)

    def unknown(*flags):
        capsys.readouterr()
        predict.main([data, *flags])
        return [",unknown," in line for line in sorted(capsys.readouterr().out.splitlines()[1:])]

    assert unknown(f"--run_dir={first}", "--target=micro") == [False, True, True]
    assert unknown(f"--run_dir={first}", "--target=micro", "--nounknown") == [False] * 3
    assert unknown(f"--run_dir={second}") == [False, False, True]
    stream = export.Stream(first / "export" / "micro.tflite")
    labels = stream.decide(np.vstack([*clips, calm])).label[39::40]
    assert (labels < 0).tolist() == [False, True, True, False]
