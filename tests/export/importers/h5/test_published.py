"""Three models that others trained with Keras 2."""

import keras
import numpy as np
import pytest

import export
import kgate
from benchmarks.published import KERAS2_FILES, keras2
from export.__main__ import main


@pytest.mark.parametrize("name", KERAS2_FILES)
def test_it_equals_keras_2_and_every_target_is_within_3_percent(name, shared_data, tmp_path):
    folder = shared_data / "models" / name
    expected = np.load(folder / "expected.npz")
    with kgate.scan_path("keras"):
        ys = export.load_model(folder / KERAS2_FILES[name])(expected["x"])
    got = np.concatenate(keras.tree.flatten(ys), axis=-1)
    np.testing.assert_allclose(got, expected["y"], rtol=0, atol=1e-4)

    def in_this_process(path, _, out_dir):
        main(
            [f"--model={path}", f"--calibration={folder / 'expected.npz'}", f"--out_dir={out_dir}"]
        )

    figures = keras2(name, shared_data, tmp_path, in_this_process)
    assert len(figures) == 4
    assert max(figures.values()) < 3
