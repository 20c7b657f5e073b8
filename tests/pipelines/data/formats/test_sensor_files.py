"""A file for each sensor, and the tables that describe a recording."""

import numpy as np
import pytest

from pipelines.data.loading import load_encoded
from pipelines.data.options import DataError
from pipelines.data.plumbing import textfile
from pipelines.data.streaming import stream
from tests.pipelines.data.samples import everything, read, refusal, write

TAKES = [(label, take) for label in ("sit", "walk") for take in range(4)]


def sensor(path, times, size=1, columns="xy"):
    values = size * np.random.default_rng([*str(path)[-24:].encode()]).normal(size=(len(times), 2))
    write(path, [["time", *columns], *zip(times, *values.round(3).T, strict=True)])
    return values.round(3).astype(np.float32)


def takes(root, template, sensors, in_turn=False, size=1, columns=("xy", "xy")):
    """The second sensor is half as fast, and starts later."""
    expected = {}
    for place, (label, take) in enumerate(TAKES):
        fast = 10_000 * place * in_turn + np.arange(0, 400, 10)
        one, other = (root / template.format(label=label, take=take, s=s) for s in sensors)
        a, b = sensor(one, fast, 1, columns[0]), sensor(other, fast[::2] + 3, size, columns[1])
        expected[a[1:].tobytes()] = np.hstack([a[1:], b.repeat(2, axis=0)[:-1]])
    return expected


@pytest.mark.parametrize(
    ("template", "sensors", "how"),
    [
        ("{label}/{take}/{s}.csv", ("Accelerometer", "Gyroscope"), {}),
        ("{label}/take{take}_{s}.csv", ("acc", "gyro"), {}),
        ("{s}/{label}/{take}.csv", ("acc", "gyro"), {}),
        ("{label}/take{take}_{s}_wrist.csv", ("acc", "gyro"), {}),
        ("{label}/take{take}{s}Data.csv", ("Acc", "Gyro"), {}),
        ("{label}/{s}/log_{s}_{take}.csv", ("acc", "gyro"), {}),
        ("{label}/{take}/{s}.csv", ("Druck", "Wind"), {"columns": ("pq", "uv")}),
        ("{label}/{s}-{take}.csv", ("Druck", "Wind"), {"in_turn": True, "size": 50}),
    ],
)
def test_sensors_are_joined_without_looking_ahead(tmp_path, monkeypatch, template, sensors, how):
    expected = takes(tmp_path, template, sensors, **how)
    splits = read(tmp_path)
    assert splits.encoding.labels == ("sit", "walk")
    names = [f"{sensor}.{axis}" for sensor in sensors for axis in "xy"]
    assert [*splits.encoding.features] == ([*"pquv"] if "columns" in how else names)
    assert len(everything(splits)) == len(TAKES)
    monkeypatch.setattr(textfile, "BLOCK_BYTES", 64)
    monkeypatch.setattr("pipelines.data.tables.delimited.HEAD_LINES", 9)
    for example in [*everything(splits), *load_encoded(str(tmp_path), splits.encoding).examples]:
        np.testing.assert_array_equal(example.x, expected[example.x[:, :2].tobytes()])
    assert len(list(stream(str(tmp_path), splits.encoding))) == 39 * len(TAKES)


def test_one_new_recording_is_joined_as_in_training(tmp_path):
    takes(tmp_path, "{label}/{take}/{s}.csv", ("Druck", "Wind"), in_turn=True, size=50)
    assert len(list(stream(str(tmp_path / "sit/2"), read(tmp_path).encoding))) == 39


def test_files_that_may_be_sensors_or_recordings_need_a_choice(tmp_path):
    takes(tmp_path, "{label}/{take}/{s}.csv", ("links", "rechts"), in_turn=True)
    assert "--sensor_files=join" in refusal(tmp_path)
    assert len(read(tmp_path, sensor_files="join").encoding.features) == 4
    assert len(read(tmp_path, sensor_files="apart", label_pattern="^\\w+").encoding.features) == 2


def test_scoring_one_recording_asks_for_its_label(tmp_path):
    takes(tmp_path, "{label}/{take}/{s}.csv", ("acc", "gyro"))
    with pytest.raises(DataError, match="no labels to score on"):
        load_encoded(str(tmp_path / "sit/2"), read(tmp_path).encoding)


def test_the_same_names_in_each_label_folder_are_recordings(tmp_path):
    for label, take in TAKES:
        sensor(tmp_path / label / f"{['ana', 'bo', 'cy', 'di'][take]}.csv", np.arange(40))
    assert len(everything(read(tmp_path))) == len(TAKES)


def test_a_missing_sensor_and_another_clock_are_refused(tmp_path):
    takes(tmp_path, "{label}/{take}/{s}.csv", ("acc", "gyro"))
    sensor(path := tmp_path / "walk/3/gyro.csv", np.arange(9000, 9400, 20))
    assert "share no time" in refusal(tmp_path)
    sensor(path, np.arange(0, 400_000, 20_000))
    assert "different units" in refusal(tmp_path)
    path.unlink()
    assert "no file for gyro" in refusal(tmp_path)


@pytest.mark.parametrize(
    "settings",
    ["Modell,A\nSystem,B\n", "".join(f"Wert {n},{n % 7}\n" for n in range(150))],
    ids=["short", "long"],
)
def test_tables_that_describe_a_recording_are_skipped(tmp_path, settings):
    for label, take in TAKES:
        sensor(tmp_path / f"{label}/{take}/Rohdaten.csv", np.arange(400))
        write(tmp_path / f"{label}/{take}/über/Gerät.csv", "was,wert\n" + settings)
        write(tmp_path / f"{label}/{take}/Notizen.csv", "")
    splits = read(tmp_path)
    assert (len(everything(splits)), splits.encoding.labels) == (len(TAKES), ("sit", "walk"))
    assert "other files not read" in splits.summary
    assert len(list(stream(str(tmp_path / "sit/0"), splits.encoding))) == 400
    assert "matches no file" in refusal(tmp_path, file_pattern="nothing")


def side_by_side(root, template, names, clock):
    for place, (label, take) in enumerate(TAKES):
        for name in names:
            sensor(root / template.format(label=label, take=take, s=name), clock(place))


@pytest.mark.parametrize(
    ("template", "names", "clock"),
    [
        ("{label}/{take}/{s}.csv", ("links", "rechts"), lambda n: np.arange(40)),
        ("{label}/{take}/{s}.csv", ("imu1", "imu2"), lambda n: 100 * n + np.arange(40)),
        ("{label}/{take}_{s}.csv", ("links", "rechts"), lambda n: np.arange(40 + 3 * n)),
        (
            "{label}/{take}_{s}.csv",
            ("links", "rechts"),
            lambda n: 10 * np.arange(40) + np.random.default_rng(n).integers(0, 3, 40),
        ),
    ],
)
def test_like_readings_on_one_clock_are_asked_about(tmp_path, template, names, clock):
    side_by_side(tmp_path, template, names, clock)
    assert "--sensor_files=join" in refusal(tmp_path)
    splits = read(tmp_path, sensor_files="join")
    assert splits.encoding.features == tuple(f"{name}.{axis}" for name in names for axis in "xy")


@pytest.mark.parametrize(
    ("template", "names"),
    [
        ("{label}/{s}_{take}.csv", ("ana", "bo")),
        ("{label}/user{take}/{s}.csv", ("1", "2")),
        ("{label}/user{take}/{s}.csv", ("trial1", "trial2")),
    ],
)
def test_takes_of_one_length_are_recordings(tmp_path, template, names):
    side_by_side(tmp_path, template, names, lambda n: np.arange(40))
    assert len(everything(read(tmp_path))) == 2 * len(TAKES)


def test_labelled_files_on_one_clock_are_asked_about(tmp_path):
    for take in range(4):
        for name in ("links", "rechts"):
            values = np.random.default_rng([take, len(name)]).normal(size=60).round(3)
            rows = [[100 * take + t, x, "ab"[t // 10 % 2]] for t, x in enumerate(values)]
            write(tmp_path / f"{take}_{name}.csv", [["time", "x", "label"], *rows])
    assert "--sensor_files=join" in refusal(tmp_path)
    assert read(tmp_path, sensor_files="join").encoding.features == ("links.x", "rechts.x")


def test_the_first_recording_may_have_idle_columns_and_a_later_one_extra_ones(tmp_path):
    takes(tmp_path, "{label}/{take}/{s}.csv", ("acc", "gyro"))
    for name, title, cell in (("sit/0/gyro.csv", "", ""), ("walk/3/acc.csv", "z", "1")):
        head, *lines = (tmp_path / name).read_text().splitlines()
        write(tmp_path / name, [[head, title], *([line, cell] for line in lines)])
    splits = read(tmp_path)
    assert len(splits.encoding.features) == 4 and "not read (z): 1" in splits.summary
