"""Public data sets, unchanged, give the counts that their makers publish."""

import numpy as np

from tests.pipelines.data.samples import everything, joined, parts, read, refusal, write


def steps(examples):
    return sum(len(example.x) for example in examples)


def test_activity_recordings_are_split_by_person(shared_data):
    splits = read(shared_data / "har", label_column="activity", classes=tuple("123456"))
    assert (steps(splits.train + splits.validation), steps(splits.test)) == (797_484, 325_288)
    assert sum(len({e.name.split("_")[1] for e in part}) for part in parts(splits)) == 30
    assert splits.encoding.labels == tuple("123456") and len(splits.encoding.features) == 6


def test_heartbeats_come_from_their_annotation_files(shared_data):
    folder = shared_data / "heart" / "mitbih"
    flags = {"label_column": "symbol", "label_filter": "is_beat=1", "samples_per_step": 10}
    assert "--ignore_columns=V1" in refusal(folder, **flags)
    splits = read(folder, classes=("V",), other_class="other", ignore_columns=("V1", "V5"), **flags)
    labels = np.concatenate([example.y[example.labelled] for example in splits.test])
    assert (len(labels), labels.sum()) == (13_631, 2_274)


def test_air_quality_is_split_by_year_and_knows_its_gaps(shared_data):
    path = shared_data / "forecasting" / "beijing_pm25.csv"
    splits = read(path, label_column="pm2.5", validation_from="2013", test_from="2014-01-01")
    assert [steps(part) for part in parts(splits)] == [26_304, 8_760, 8_760]
    assert joined(splits, "missing")[:, splits.encoding.targets].sum() == 2_067
    names = [column.name for column in splits.encoding.columns]
    assert names == ["pm2.5", "DEWP", "TEMP", "PRES", "cbwd", "Iws", "Is", "Ir"]


def test_dirty_temperatures_are_named_and_once_mended_equal_the_clean_ones(shared_data, tmp_path):
    dirty = shared_data / "forecasting" / "daily-min-temperatures-dirty.csv"
    assert "line 567" in refusal(dirty) and "'?0.2'" in refusal(dirty)
    mended = write(tmp_path / "mended.csv", dirty.read_bytes().replace(b"?", b""))
    clean = read(dirty.with_name("daily-min-temperatures.csv"))
    np.testing.assert_array_equal(joined(read(mended)), joined(clean))


def test_text_sets_keep_their_official_splits(shared_data):
    assert [*map(len, parts(read(shared_data / "sentiment")))] == [6_920, 872, 1_821]
    assert [*map(len, parts(read(shared_data / "tagging" / "wnut17")))] == [3_394, 1_009, 1_287]
    treebank = read(shared_data / "tagging" / "ud_ewt")
    assert [*map(steps, parts(treebank))] == [204_577, 25_147, 25_094]
    assert len(joined(read(shared_data / "text"))) == 1_115_394


def test_other_sets_need_no_flags_but_the_target(shared_data):
    oil = read(shared_data / "forecasting" / "ETTh1.csv", label_column="OT")
    assert oil.encoding.task == "forecast" and joined(oil).shape == (17_420, 7)
    beats = everything(read(shared_data / "heart" / "ecg5000"))
    assert np.bincount([beat.y for beat in beats]).tolist() == [292, 177, 10, 19, 2]


def test_speakers_of_commands_are_in_one_part_each(shared_data):
    splits = read(shared_data / "speech_commands_mini")
    speakers = [
        {e.name.split("_nohash")[0][-8:] for e in p if "nohash" in e.name} for p in parts(splits)
    ]
    assert sum(map(len, speakers)) == 233 and len(everything(splits)) == 900
