"""Files of one step, with their states as inputs and outputs."""

import numpy as np
import pytest

import export
from tests.export.importers.onnx.graphs import assert_close, noise, run_steps


@pytest.mark.parametrize(
    ("name", "width", "settings"),
    [
        ("dtln/model_1", 257, {}),
        ("dtln/model_2", 512, {}),
        ("silero_vad/silero_vad_16k_op15", 576, {"sr": np.array(16000)}),
    ],
)
def test_a_published_step_equals_onnxruntime(shared_data, name, width, settings):
    path, xs = shared_data / f"models/{name}.onnx", 0.3 * noise(2, 3, width)
    model = export.load_model(path)
    assert model.input_shape == (None, None, width)
    assert_close(model(xs), run_steps(path, xs, **settings))
