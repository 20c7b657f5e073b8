"""An .h5 file that cannot be taken gets one line, and nothing in it is run or followed."""

import zipfile

import h5py
import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import layers

import export
from tests.export.importers.h5.files import drawn, graph, layer, link, listed, source, write

KERNEL = "model_weights/a/a/kernel:0"
WEIGHTS = {"a": drawn("a", kernel=(3, 2), bias=(2,))}


def head(kind="Dense", **config):
    return listed(layer(kind, "a", **{"units": 2, "batch_input_shape": [None, 5, 3]} | config))


def assert_refused(path, words, **options):
    with pytest.raises(export.UserError, match=words) as raised:
        export.load_model(path, **options)
    assert path.name in str(raised.value)
    assert "\n" not in str(raised.value)


def on_x(entry):
    return graph([source("x", 5, 3), entry], link("a"))


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (head("TimeDistributed", layer=layer("Lambda", "twice")), "'twice' .Lambda. holds code"),
        (head("Attention"), "'a' .Attention.*replacements"),
        (head(activation="gelu"), "'a'.*activation 'gelu'"),
        (head(activation={"class_name": "function", "module": "os", "config": "system"}), "system"),
        (head(shift=1), "'a'.*shift"),
        (head(units=3), "'a'.*shapes"),
        (head(units=10**10), "more than the file holds"),
        (head(batch_input_shape=[10**9, 5, 3]), "damaged"),
        (listed(layer("Dense", "a", units=2)), "shape of its input"),
        (on_x(layer("TFOpLambda", "a", link("x"), function="io.read_file")), "'a'.*io.read_file"),
        (on_x(layer("Dense", "a", [link("a")], units=2)), "damaged.*cycle"),
        ({"class_name": "Model", "config": 3}, "damaged"),
        ([1, 2], "not a whole .h5"),
    ],
)
def test_unfit_configs(config, words, tmp_path):
    assert_refused(write(tmp_path / "m.h5", config, WEIGHTS), words)


def test_unfit_files(tmp_path):
    path = tmp_path / "m.h5"
    good = write(path, head(), WEIGHTS).read_bytes()
    assert_refused(path, "no layer 'b'", replacements={"b": layers.Dense(2)})
    for content in (b"", good[:2000], good[:-1], b"\x80\x04K\x01."):
        path.write_bytes(content)
        assert_refused(path, "not a whole .h5")
    assert_refused(write(path, head(), WEIGHTS, "1.2.2"), "Keras '1.2.2'")
    model = keras.Sequential([keras.Input((5, 3)), layers.Dense(2)])
    model.save_weights(tmp_path / "m.weights.h5")
    assert_refused(tmp_path / "m.weights.h5", "only weights")
    model.add(layers.Lambda(lambda x: x, name="same"))
    model.save(path)
    assert_refused(path, "'same' .Lambda. holds code")
    with zipfile.ZipFile(path := tmp_path / "m.keras", "w") as archive:
        archive.writestr("metadata.json", '{"keras_version": "2.15.0"}')
        archive.writestr("config.json", '{"activation": "hard_sigmoid"}')
        archive.writestr("model.weights.h5", "")
    assert_refused(path, "written by Keras 2")


def test_weights_that_lie_elsewhere_or_swell(tmp_path):
    other = write(tmp_path / "other.h5", head(), WEIGHTS)
    layout = h5py.VirtualLayout((3, 2), np.float32)
    layout[:] = h5py.VirtualSource(other, KERNEL, (3, 2))
    for replace, words in [
        (lambda f: f.__setitem__(KERNEL, h5py.ExternalLink(other, KERNEL)), "links to"),
        (lambda f: f.create_dataset(KERNEL, (3, 2), "f", external=[(other, 0, 24)]), "links to"),
        (lambda f: f.create_virtual_dataset(KERNEL, layout), "links to"),
        (lambda f: f.create_dataset(KERNEL, (10**6, 10**6), "f", chunks=(9, 9)), "unpacks to"),
        (lambda f: f.create_dataset(KERNEL, data="text"), "no numbers"),
    ]:
        with h5py.File(path := write(tmp_path / "m.h5", head(), WEIGHTS), "r+") as file:
            del file[KERNEL]
            replace(file)
        assert_refused(path, words)


@given(st.data())
def test_a_config_with_any_value_anywhere_loads_or_is_refused(tmp_path_factory, data):
    config = value = on_x(layer("Dense", "a", [link("x")], units=2))
    while isinstance(value, dict | list) and value:
        holder = value
        key = data.draw(
            st.sampled_from(list(value) if isinstance(value, dict) else range(len(value)))
        )
        value = holder[key] if data.draw(st.integers(0, 5)) else None
    holder[key] = data.draw(st.sampled_from([None, -1, 10**12, "x", [], {}, [[]]]))
    try:
        export.load_model(write(tmp_path_factory.mktemp("m") / "m.h5", config, WEIGHTS))
    except export.UserError as error:
        assert "\n" not in str(error)


def test_damage_on_which_hdf5_loops(tmp_path, monkeypatch):
    path = write(tmp_path / "m.h5", head(), WEIGHTS)
    assert export.load_model(path).count_params() == 8
    monkeypatch.setattr("export.importers.h5.trial._SECONDS", 0.5)
    content = bytearray(path.read_bytes())
    heap = content.index(b"GCOL") + 16
    content[heap : heap + 16] = bytes(16)  # Free space of no length, in the heap of texts.
    path.write_bytes(content)
    assert_refused(path, "damaged|not a whole")
