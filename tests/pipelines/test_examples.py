"""The committed example runs must stay readable, and go on giving their recorded outputs."""

import json
from pathlib import Path

import numpy as np
import pytest

from pipelines.inference.devices import open_runner
from pipelines.run.folder import RunFolder

EXAMPLES = Path(__file__).parents[2] / "models" / "examples"
RELEASED = Path(__file__).parents[1] / "released" / "spoken_digits"


def probe(encoding):
    """Thirty steps in which each feature swings about its mean at its own pace."""
    waves = np.sin(np.outer(np.arange(30), 0.05 * np.arange(1, len(encoding.mean) + 1)))
    return (encoding.mean + waves * encoding.deviation).astype(np.float32)


@pytest.mark.parametrize("path", [EXAMPLES / "quickstart", EXAMPLES / "spoken_digits", RELEASED])
@pytest.mark.parametrize(("target", "tolerance"), [("keras", 1e-4), ("micro", 1e-2)])
def test_an_example_gives_its_recorded_outputs(path, target, tolerance):
    folder = RunFolder(path)
    task = folder.load_task()
    recorded = json.loads((folder.path / "recorded.json").read_text())
    outputs = open_runner(folder, task, target).run(probe(task.encoding))
    np.testing.assert_allclose(outputs[4::5], recorded[target], atol=tolerance)


@pytest.mark.parametrize("path", [EXAMPLES / "spoken_digits", RELEASED])
def test_the_digit_example_hears_real_recordings(path, shared_data, capsys):
    from pipelines import predict

    clip = shared_data / "spoken_digits" / "recordings" / "7_theo_0.wav"
    predict.main([f"--run_dir={path}", f"--data={clip}", "--target=micro"])
    _, row = capsys.readouterr().out.splitlines()
    assert row.split(",")[-2] == "7"
