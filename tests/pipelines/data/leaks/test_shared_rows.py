"""No row is in two parts, however the windows were cut and saved."""

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from pipelines.data.leaks import likeness
from tests.pipelines.data.samples import everything, parts, read, refusal, write


def windows(stride, channels, count=150, length=24):
    log = np.random.default_rng(0).normal(size=(count * stride + length, channels))
    starts = np.arange(count) * stride
    return np.stack([log[s : s + length] for s in starts]).round(5), np.arange(count) // 6 % 2


def assert_disjoint(splits):
    pairs = [
        {e.x[row : row + 2].tobytes() for e in part for row in range(len(e.x) - 1)}
        for part in parts(splits)
    ]
    assert sum(map(len, pairs)) == len(set().union(*pairs))


@pytest.mark.parametrize(("stride", "channels"), [(1, 3), (6, 1), (12, 1), (20, 3)])
def test_shuffled_windows_that_overlap_share_no_rows_between_parts(tmp_path, stride, channels):
    x, y = windows(stride, channels, count=900 if stride == 1 else 150)
    order = np.random.default_rng(1).permutation(len(x))
    np.savez(tmp_path / "w.npz", x=x[order], y=y[order])
    splits = read(tmp_path / "w.npz")
    assert_disjoint(splits)
    assert len(splits.train) > 0.45 * len(x)


def test_windows_saved_as_files_share_no_rows(tmp_path):
    for index, (rows, label) in enumerate(zip(*windows(8, 2, count=80), strict=True)):
        write(tmp_path / "ab"[label] / f"{index}.csv", [["u", "v"], *rows])
    assert_disjoint(read(tmp_path))


def test_given_parts_of_shuffled_windows_are_refused(tmp_path):
    x, y = windows(4, 2)
    np.savez(tmp_path / "w.npz", x_train=x[::2], y_train=y[::2], x_test=x[1::2], y_test=y[1::2])
    assert "shares rows" in refusal(tmp_path / "w.npz")


def test_a_test_file_that_repeats_the_end_of_training_keeps_those_rows(tmp_path):
    rows = np.random.default_rng(0).normal(size=(500, 2)).round(4)
    write(tmp_path / "train.csv", [["u", "v"], *rows[:420]])
    write(tmp_path / "test.csv", [["u", "v"], *rows[400:]])
    splits = read(tmp_path, "anomaly")
    assert_disjoint(splits)
    assert sum(len(e.x) for part in parts(splits) for e in part) == 500


def starts_of(splits):
    return [[int(e.name.split("#")[1]) for e in part] for part in parts(splits)]


def assert_apart(starts, length):
    for one, other in ((0, 1), (0, 2), (1, 2)):
        assert np.abs(np.subtract.outer(starts[one], starts[other])).min() >= length


@pytest.mark.parametrize(("length", "bout"), [(40, 12), (100, 12), (20, 98)])
def test_shuffled_windows_are_split_in_the_shares_asked_for(tmp_path, length, bout):
    order = np.random.default_rng(1).permutation(392)
    np.savez(tmp_path / "w.npz", x=windows(5, 2, 392, length)[0][order], y=order // bout % 4)
    starts = [5 * order[part] for part in starts_of(read(tmp_path / "w.npz"))]
    assert_apart(starts, length)
    sizes = np.array([*map(len, starts)])
    np.testing.assert_allclose(sizes / sizes.sum(), [0.7, 0.15, 0.15], atol=0.025)
    assert sizes.sum() > 340


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    "scaled",
    [
        lambda x: (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True),
        lambda x: ((x - x.min(1, keepdims=True)) / np.ptp(x, 1, keepdims=True)).round(5),
        lambda x: x - x[:, :1],
        lambda x: x / np.abs(x).max((1, 2), keepdims=True),
    ],
)
def test_windows_that_were_normalised_one_by_one_share_no_rows(tmp_path, scaled, channels):
    log = np.random.default_rng(0).normal(size=(5_000, channels)).cumsum(axis=0)
    order = np.random.default_rng(1).permutation(150)
    x = np.stack([log[24 * n : 24 * n + 48] for n in order])
    np.savez(tmp_path / "w.npz", x=scaled(x), y=order // 6 % 2)
    assert_apart([24 * order[part] for part in starts_of(read(tmp_path / "w.npz"))], 48)


def test_a_column_of_rare_marks_neither_hides_normalised_windows_nor_is_compared(tmp_path):
    random = np.random.default_rng(0)
    log = np.column_stack([random.normal(size=5_000).cumsum(), random.random(5_000) < 0.02])
    order = random.permutation(150)
    x = np.stack([log[24 * n : 24 * n + 48] for n in order])
    x -= x.mean(1, keepdims=True)
    assert likeness.restless_columns(list(x)).tolist() == [0]
    np.savez(tmp_path / "w.npz", x=x, y=order // 6 % 2)
    assert_apart([24 * order[part] for part in starts_of(read(tmp_path / "w.npz"))], 48)


def test_normalised_waves_of_one_pitch_are_not_the_same_rows(tmp_path):
    phases = np.random.default_rng(0).uniform(0, 7, (200, 1))
    x = np.sin(phases + np.outer(np.arange(200) % 2 + 1, np.arange(60) / 4))[..., None]
    np.savez(tmp_path / "w.npz", x=x / x.std(1, keepdims=True), y=np.arange(200) % 2)
    assert [*map(len, parts(read(tmp_path / "w.npz")))] == [140, 30, 30]


def save_clip(path, sound, rate=8_000):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, sound, rate)


@pytest.mark.parametrize(("rate", "levelled"), [(8_000, False), (22_050, True)])
def test_clips_cut_from_one_sound_share_none_of_it(tmp_path, rate, levelled):
    sound, stride = np.random.default_rng(0).normal(0, 0.1, 14 * rate), rate // 5 + 3
    for n in range(60):
        clip = sound[n * stride :][: 3 * stride]
        clip = 0.9 * clip / np.abs(clip).max() if levelled else clip
        save_clip(tmp_path / "ab"[n // 3 % 2] / f"{n}.wav", clip, rate)
    splits = read(tmp_path)
    assert_apart([[int(e.name[2:-4]) for e in part] for part in parts(splits)], 3)
    assert len(everything(splits)) >= 50


def test_a_quieter_copy_of_a_test_clip_is_not_trained_on_but_a_common_beep_is(tmp_path):
    random = np.random.default_rng(0)
    clips = random.normal(0, 0.1, (24, 8_000))
    clips[:, :1_500] = clips[0, :1_500]
    for n, clip in enumerate(clips):
        save_clip(tmp_path / ("test" if n < 4 else "train") / "ab"[n % 2] / f"{n}.wav", clip)
    save_clip(tmp_path / "train/a/copy.flac", clips[2, 333:] / 2)
    names = {example.name for example in everything(read(tmp_path))}
    assert len(names) == 24 and "train/a/copy.flac" not in names


def test_a_forecast_is_tested_later_than_it_was_trained_in_named_parts_too(tmp_path):
    def save(part, start, rows):
        values = np.random.default_rng(start).normal(size=rows).round(3)
        hours = np.datetime64("2024-01-01T00:00") + 60 * (start + np.arange(rows))
        write(tmp_path / part / "load.csv", [["when", "load"], *zip(hours, values, strict=True)])

    save("train", 100, 400)
    for start in (0, 200):
        save("test", start, 90)
        assert "before the training part ends" in refusal(tmp_path, "forecast")
    assert read(tmp_path, "anomaly").test
    for start, rows in ((480, 380), (500, 400)):
        save("test", start, 90)
        splits = read(tmp_path, "forecast")
        assert len(splits.train[0].x) + len(splits.validation[0].x) == rows


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.integers(3, 24), st.integers(1, 9), st.integers(1, 4), st.booleans())
def test_windows_of_several_logs_are_apart_and_keep_every_class(
    tmp_path_factory, stride, logs, channels, scaled
):
    random, count = np.random.default_rng(stride), 300
    starts = stride * np.arange(count) + 100 * (np.arange(count) * logs // count)
    log, order = random.normal(size=(starts[-1] + 40, channels)), random.permutation(count)
    x = np.stack([log[start : start + 40] for start in starts[order]])
    path = tmp_path_factory.mktemp("windows") / "w.npz"
    np.savez(path, x=x / x.std(1, keepdims=True) if scaled else x, y=order // 50 % 3)
    splits = read(path)
    assert_apart([starts[order[part]] for part in starts_of(splits)], 40)
    assert all({int(one.y) for one in part} == {0, 1, 2} for part in parts(splits))
    assert len(splits.train) > 0.55 * len(everything(splits))


def test_many_copies_of_one_sequence_stay_together(tmp_path):
    x = np.random.default_rng(0).normal(size=(60, 20, 2))[np.arange(90).clip(30) - 30]
    np.savez(tmp_path / "w.npz", x=x, y=(np.arange(90).clip(30)) % 2)
    splits = read(tmp_path / "w.npz")
    assert_disjoint(splits)
    assert len(everything(splits)) == 90


def test_a_table_with_a_window_in_each_row_is_not_taken_for_one_series(tmp_path):
    log = np.convolve(np.random.default_rng(0).normal(size=3000), np.hanning(12)).round(4)
    starts = np.random.default_rng(1).permutation(150) * 16
    rows = [[*log[start : start + 32], "ab"[start // 96 % 2]] for start in starts]
    path = write(tmp_path / "wide.csv", [[*(f"v{i}" for i in range(32)), "label"], *rows])
    assert "--data_format=ucr --label_column=label" in refusal(path)
    assert "--data_format=ucr" in refusal(path, "classify")
    assert_disjoint(read(path, data_format="ucr", label_column="label"))
    assert read(path, "tag").train[0].x.shape[1] == 32


def test_a_slowly_changing_spectrum_in_each_row_is_one_series(tmp_path):
    time, band = np.ogrid[:600, :24]
    noise = np.random.default_rng(0).normal(0, 0.05, (600, 24))
    levels = np.sin(band / 4 + np.cumsum(noise[:, :1], axis=0) + time / 9) + noise
    rows = [[*row, "ab"[index // 30 % 2]] for index, row in enumerate(levels.round(4))]
    path = write(tmp_path / "bands.csv", [[*(f"b{i}" for i in range(24)), "label"], *rows])
    assert read(path).train[0].x.shape[1] == 24
