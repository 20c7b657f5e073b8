"""Edge Impulse exports: samples, the labels in their names, and label files."""

import json
import re

import cbor2
import numpy as np
import pytest
import soundfile

from pipelines.data.loading import load_encoded
from pipelines.data.streaming import stream
from tests.pipelines.data.samples import everything, read, refusal, write

X = np.random.default_rng(0).normal(size=(12, 30, 2)).astype(np.float32)
PARTS = ["training"] * 10 + ["testing"] * 2
LABELS = ["idle", "wave"] * 6


def sample(path, values):
    sensors = [{"name": name, "units": "g"} for name in "uv"]
    payload = {"interval_ms": 16, "sensors": sensors, "values": values}
    document = {"protected": {"ver": "v1"}, "signature": "0", "payload": payload}
    return write(path, (cbor2.dumps if path.suffix == ".cbor" else json.dumps)(document))


def export(root, suffix, label_of=None):
    names = [f"{PARTS[n]}/{'s' if label_of else LABELS[n]}.{n:02}k.{suffix}" for n in range(12)]
    for name, x in zip(names, X, strict=True):
        if suffix == "wav":
            soundfile.write(write(root / name, b""), np.tile(x.ravel() / 9, 40), 8000)
        elif suffix == "csv":
            write(root / name, [["timestamp", *"uv"], *([16 * t, *row] for t, row in enumerate(x))])
        else:
            sample(root / name, x.tolist())
    if label_of:
        files = [
            {"path": p, "category": PARTS[n], "label": label_of(n)} for n, p in enumerate(names)
        ]
        write(root / "info.labels", json.dumps({"version": 1, "files": files}))
    return names


@pytest.mark.parametrize("suffix", ["json", "cbor", "wav", "csv"])
@pytest.mark.parametrize("label_of", [None, lambda n: {"type": "label", "label": LABELS[n]}])
def test_an_export_has_its_labels_and_its_test_part(tmp_path, suffix, label_of):
    names = export(tmp_path, suffix, label_of)
    splits = read(tmp_path)
    assert splits.encoding.labels == ("idle", "wave")
    assert [(e.name, e.y) for e in splits.test] == [(names[10], 0), (names[11], 1)]
    assert [e.y for e in load_encoded(str(tmp_path / "testing"), splits.encoding).examples] == [
        0,
        1,
    ]
    steps = [step.x for step in stream(str(tmp_path / names[11]), splits.encoding)]
    np.testing.assert_allclose(steps, splits.test[1].x if suffix == "wav" else X[11], atol=1e-4)


def spans(last):
    return [
        {"label": "idle", "startIndex": 0, "endIndex": last // 3},
        {"label": "wave", "startIndex": last // 3 + 1, "endIndex": last},
    ]


@pytest.mark.parametrize("beside", [False, True])
def test_labels_that_change_within_a_sample(tmp_path, beside):
    label = {"type": "unlabeled"} if beside else {"type": "multi-label", "labels": spans(29)}
    names = export(tmp_path, "cbor", lambda n: label)
    for part in {*PARTS} if beside else ():
        listed = {name.split("/")[1]: spans(29) for name in names if name.startswith(part)}
        write(
            tmp_path / part / "structured_labels.labels", json.dumps({"structuredLabels": listed})
        )
    splits = read(tmp_path)
    assert splits.encoding.features == ("u", "v")
    assert all(example.y.tolist() == [0] * 10 + [1] * 20 for example in everything(splits))


def test_spans_of_a_sound_count_its_samples(tmp_path):
    export(tmp_path, "wav", lambda n: {"type": "multi-label", "labels": spans(2399)})
    assert read(tmp_path).test[0].y.tolist() == [0] * 10 + [1] * 20


@pytest.mark.parametrize("values", [[[1, 2], [3]], [["a", "b"]], [], 7, [[{}, 1]]])
def test_a_malformed_sample_is_named(tmp_path, values):
    assert "a.json" in refusal(sample(tmp_path / "a.json", values), "anomaly")


@pytest.mark.parametrize(
    "content", ['{"rows": [1, 2]}', '{"payload": {"val', "[" * 100_000], ids=len
)
@pytest.mark.parametrize("name", ["a.json", "a.cbor"])
def test_other_documents_are_not_prose(tmp_path, name, content):
    assert name in refusal(write(tmp_path / name, content))


def test_a_null_label_is_no_class(tmp_path):
    export(tmp_path, "json", lambda n: {"type": "label", "label": LABELS[n] if n else None})
    splits = read(tmp_path)
    assert (splits.encoding.labels, len(everything(splits))) == (("idle", "wave"), 11)


def test_cbor_may_announce_itself_with_a_tag(tmp_path):
    path = sample(tmp_path / "a.cbor", X[0].tolist())
    write(path, b"\xd9\xd9\xf7" + path.read_bytes())
    np.testing.assert_array_equal(read(path, "anomaly").train[0].x[:9], X[0, :9])


def test_names_that_may_start_with_a_decimal_label_stop_and_ask(tmp_path):
    for n, x in enumerate(X):
        sample(tmp_path / PARTS[n] / f"{n % 2}.{n + 1}.{n:02}k.json", x.tolist())
    whole, decimal = re.findall(r"'--label_pattern=(.*?)'", refusal(tmp_path))
    assert read(tmp_path, label_pattern=whole).encoding.labels == ("0", "1")
    labels = [one.y.item() for one in everything(read(tmp_path, "regress", label_pattern=decimal))]
    np.testing.assert_allclose(sorted(labels), sorted(float(f"{n % 2}.{n + 1}") for n in range(12)))
