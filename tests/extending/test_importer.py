"""A kind of model file that kgate has never seen: the weights of a linear layer, as text."""

import keras
import numpy as np

import export
from export.importers.table import IMPORTERS
from tests.export.models import noise


def load_matrix(path):
    matrix = np.loadtxt(path)
    dense = keras.layers.Dense(matrix.shape[1], use_bias=False)
    model = keras.Sequential([keras.Input((None, len(matrix))), dense])
    model.set_weights([matrix])
    return model


def test_its_path_exports(tmp_path, monkeypatch):
    monkeypatch.setitem(IMPORTERS, ".txt", f"{__name__}:load_matrix")
    matrix, xs = noise(3, 2), noise(4, 9, 3)
    np.savetxt(tmp_path / "model.txt", matrix)
    export.convert(tmp_path / "model.txt", xs, tmp_path, ["float"])
    ys = export.Stream(tmp_path / "float.tflite").run(xs[0])
    np.testing.assert_allclose(ys, xs[0] @ matrix, atol=1e-5)
