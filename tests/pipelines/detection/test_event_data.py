"""From files to events, and to the streams that a detector is validated and tested on."""

from types import SimpleNamespace

import numpy as np
import pytest

from export.audio import LogMel
from pipelines.data.detection.clips import active_span
from pipelines.data.detection.streams import Continuation
from pipelines.data.examples import UNLABELLED
from pipelines.data.labels.events import events_of, step_seconds
from pipelines.data.loading import load, load_encoded
from pipelines.data.options import DataError, DataOptions
from tests.pipelines.detection import recordings
from tests.pipelines.detection.recordings import chirp, hiss, write_sound, write_table


def read(data, task="detect", **flags):
    return load(DataOptions(data=str(data), **flags), task)


def names(examples):
    return {example.name for example in examples}


@pytest.fixture(scope="module")
def words(tmp_path_factory):
    return recordings.write_words(tmp_path_factory.mktemp("words"))


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    return recordings.write_logs(tmp_path_factory.mktemp("logs"))


@pytest.fixture(scope="module")
def places(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("places"), np.random.default_rng(1)
    for folder in ("talk/train", "talk/test", "noise/train", "noise/test"):
        for n in range(4):
            write_sound(root / folder / f"{n}.wav", hiss(rng, 1, 0.02))
    return root


def test_the_word_is_found_in_its_clip(words):
    splits = read(words, classes=("up",))
    events = events_of(splits.train)
    assert splits.encoding.labels == ("none", "up") and len(events.start) >= 4
    np.testing.assert_allclose(events.start * 0.02, 0.4, atol=0.045)
    np.testing.assert_allclose(events.stop * 0.02, 0.9, atol=0.065)


def rumble(rng, clip):
    time = np.arange(len(clip)) / recordings.RATE
    return clip + 0.3 * np.sin(2 * np.pi * 50 * time)


def click(rng, clip):
    return clip + np.pad(hiss(rng, 0.005, 0.9), (len(clip) - 840, 800))


def padded(rng, clip):
    return np.pad(clip + hiss(rng, 2, 0.01), (0, 3 * recordings.RATE))


@pytest.mark.parametrize("spoil", [rumble, click, padded])
def test_only_the_word_is_taken_for_the_event(spoil):
    rng, mel = np.random.default_rng(0), LogMel(recordings.RATE, hop_ms=20, window_ms=32)
    word = chirp(rng, "up") / 3 + hiss(rng, 0.5, 0.03)
    clip = spoil(rng, np.pad(word, (3_200, 8_800)) + hiss(rng, 2))
    span = active_span(mel.features(clip), SimpleNamespace(audio=mel))
    np.testing.assert_allclose(np.multiply(span, 0.02), [0.4, 0.9], atol=0.065)


@pytest.mark.parametrize("seconds", [0.02, 1])
@pytest.mark.parametrize(("tone", "noise"), [(1, 0), (0, 0.1), (0, 0)])
def test_a_steady_sound_is_one_event_from_end_to_end(seconds, tone, noise):
    rng, mel = np.random.default_rng(0), LogMel(recordings.RATE, hop_ms=20, window_ms=32)
    x = mel.features(tone * chirp(rng, "flat", seconds) + hiss(rng, seconds, noise))
    start, stop = active_span(x, SimpleNamespace(audio=mel))
    assert start <= 2 and stop == len(x)


@pytest.mark.parametrize("talk", [["talk"], ["talk/train", "talk/test"]])
def test_held_out_background_and_noise_serve_only_their_own_stream(words, places, talk):
    background = tuple(str(places / name) for name in talk)
    splits = read(
        words, classes=("up",), background_data=background, noise_data=(str(places / "noise"),)
    )
    train, validation, test = map(names, (splits.train, splits.validation, splits.test))
    held = {f"{folder}/test/{n}.wav" for folder in ("talk", "noise") for n in range(4)}
    assert held <= test and not held & (train | validation) and not train & validation
    assert {name.split("/")[0] for name in validation} >= {"talk", "noise"}
    assert len(splits.noise) == 3 * 50
    assert not splits.encoding.options.background_data


def test_a_copy_of_test_sound_is_not_trained_on(words, places, tmp_path):
    copy = tmp_path / "copy.wav"
    copy.write_bytes((places / "talk/test/0.wav").read_bytes())
    splits = read(words, classes=("up",), background_data=(str(places / "talk"), str(copy)))
    assert not [name for name in names([*splits.train, *splits.validation]) if "copy" in name]


def test_a_stream_of_sound_is_what_the_front_end_makes_of_its_samples(words, places):
    splits = read(words, classes=("up", "down"), noise_data=(str(places / "noise"),))
    first, *later = splits.test
    assert not isinstance(first, Continuation) and all(isinstance(e, Continuation) for e in later)
    heard = splits.encoding.audio.features(np.concatenate([e.samples() for e in splits.test]))
    np.testing.assert_allclose(np.concatenate([e.x for e in splits.test]), heard, atol=1e-3)


def test_spans_beside_a_long_sound_are_its_events(tmp_path):
    rng = np.random.default_rng(0)
    for n in range(4):
        write_sound(tmp_path / f"{n}.wav", hiss(rng, 1), chirp(rng, "up"), hiss(rng, 1.5))
        (tmp_path / f"{n}.txt").write_text("1.0\t1.5\tup\n")
    splits = read(tmp_path)
    assert splits.encoding.labels == ("none", "up")
    assert [field.tolist() for field in events_of(splits.test)] == [[50], [75], [1]]


def test_several_labels_as_one_class_also_in_later_data(logs):
    splits = read(logs, classes=("left", "right"), one_class="tilt", unlabelled=("shake",))
    assert splits.encoding.labels == ("none", "tilt")
    later = load_encoded(str(logs / "0.csv"), splits.encoding).examples
    assert events_of(later).label.tolist() == [1] * 6
    assert (later[0].y == UNLABELLED).sum() == 3 * 24


def test_sensor_clips_are_played_with_their_background(tmp_path):
    rng = np.random.default_rng(0)
    for n in range(8):
        for kind in ("left", "right"):
            write_table(
                tmp_path / "clips" / kind / f"{n}.csv", recordings.gestures(rng, 1, [kind])[0]
            )
    idle = write_table(tmp_path / "idle.csv", rng.normal(0, 0.3, (1_000, 2)))
    splits = read(tmp_path / "clips", background_data=(str(idle),))
    events = events_of(splits.train)
    np.testing.assert_allclose(events.stop - events.start, 24, atol=6)
    assert "idle.csv[850:1000]" in names(splits.test)


@pytest.mark.parametrize(
    ("clock", "period", "rate", "seconds"),
    [
        ("time", 0.02, 0, 0.02),
        ("time_ms", 20, 0, 0.02),
        ("timestamp", 20, 0, 0),
        ("timestamp", 20, 50, 0.02),
        ("", 0, 0, 0),
        ("", 0, 25, 0.04),
    ],
)
def test_the_rate_is_known_or_said_not_to_be(tmp_path, clock, period, rate, seconds):
    logs = recordings.write_logs(tmp_path, clock=clock, period=period)
    splits = read(logs, classes=("left",), sample_rate=rate)
    assert step_seconds(splits.encoding) == pytest.approx(seconds)
    assert ("--sample_rate" in splits.summary) == (not seconds)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"classes": ("lfet",)}, "--classes names lfet"),
        ({}, "All of the data is events"),
        ({"classes": ("left",), "window": 50}, "--window"),
        ({"classes": ("left",), "unlabelled": ("left",)}, "as --unlabelled"),
        ({"classes": ("left",), "noise_data": ("a.wav",)}, "is for audio"),
        ({"classes": ("left",), "hop_ms": 20.0}, "is for audio"),
        ({"classes": ("left",), "background_data": ("absent",)}, "does not exist"),
        ({"task": "tag", "background_data": ("a.csv",)}, "--task=detect"),
        ({"task": "tag", "one_class": "tilt"}, "--task=detect"),
    ],
)
def test_refusals(logs, flags, message):
    with pytest.raises(DataError, match=message):
        read(logs, **flags)


def test_an_event_is_never_background(words):
    with pytest.raises(DataError, match="--background_data holds nothing to train on"):
        read(words, classes=("up",), background_data=(str(words / "up"),))


def test_noise_from_within_the_data_keeps_to_its_part_and_is_heard_once(words):
    plain = read(words, classes=("up",))
    noisy = read(words, classes=("up",), noise_data=(str(words / "flat"),))
    assert len(noisy.noise) == 60 * sum("flat" in name for name in names(plain.train))
    assert sorted(one.name for one in noisy.test) == sorted(names(plain.test))


def test_a_release_does_not_learn_held_out_background(words, places):
    splits = read(words, classes=("up",), background_data=(str(places / "talk"),), test_fraction=0)
    assert not splits.test and not [name for name in names(splits.train) if "test" in name]


def test_a_phrase_is_the_same_with_underscores(tmp_path):
    rng = np.random.default_rng(0)
    for n in range(6):
        values, labels = recordings.gestures(rng, 3)
        write_table(tmp_path / f"{n}.csv", values, [k.replace("left", "go left") for k in labels])
    splits = read(tmp_path, classes=("go_left",))
    assert splits.encoding.labels == ("none", "go_left") and len(events_of(splits.train).label) == 4
