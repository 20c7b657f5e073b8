from itertools import product

import numpy as np
import pytest
import soundfile

from export import c
from export.audio import LogMel
from export.plumbing.errors import ExportError, UserError
from tests.export.c import graphs
from tests.export.c.builds import harsh_pcm, replay

OFFSET, SCALE = -8.0, 16.0


def listener(generate, mel):
    return generate(graphs.integer(graphs.gru(mel.bands, 6), offset=OFFSET, scale=SCALE), audio=mel)


def feature_errors(generate, mel, pcm):
    _, features = replay(listener(generate, mel), pcm=pcm)
    features = np.frombuffer(features, np.int16).reshape(-1, mel.bands) / 32768 * SCALE + OFFSET
    return np.abs(features - mel.features(pcm / 32768))


@pytest.mark.parametrize(
    "mel",
    [
        LogMel(8000),
        LogMel(11025, 13),
        LogMel(48000, 64, 20, 32),
        LogMel(200),
        LogMel(16000, 8, 16, 16),
        LogMel(22050, 1),
        LogMel(100, 3, 10, 40),
    ],
    ids=str,
)
def test_features_match_training_from_silence_to_full_scale(generate, mel):
    assert feature_errors(generate, mel, harsh_pcm(mel)).max() < 0.003


def test_features_match_training_on_real_speech(generate, shared_data):
    clips = sorted((shared_data / "spoken_digits" / "recordings").glob("*_0.wav"))
    pcm = np.concatenate([soundfile.read(clip, dtype="int16")[0] for clip in clips])
    assert feature_errors(generate, LogMel(8000), pcm).max() < 0.0015


@pytest.fixture(scope="module")
def usual(generate):
    """A folder for 16 kHz, harsh samples, and the host's bits."""
    folder, pcm = listener(generate, LogMel(16000)), harsh_pcm(LogMel(16000))
    return folder, pcm, replay(folder, pcm=pcm)


@pytest.mark.parametrize(
    ("core", "level"), [("M0", "-O2"), *product(["M4F", "M55"], ["-O0", "-Os", "-O3"])]
)
def test_a_firmwares_flags_leave_the_hosts_bits(arm_tools, usual, core, level):
    folder, pcm, expected = usual
    flags = [level, "-ffast-math", "-ffixed-r9", "-fno-omit-frame-pointer"]
    assert replay(folder, core, pcm=pcm, flags=flags) == expected


def test_a_frame_takes_fewer_instructions_than_cmsis_dsps_in_7_kb(arm_tools, usual):
    most = {"M0": 200_000, "M4F": 25_000, "M55": 10_000}
    for core, cost in c.emulate(usual[0], cores=list(most)).audio.items():
        assert cost.instructions <= most[core] and cost.flash <= 7000 and cost.ram <= 3200


def test_the_host_runner_takes_samples_in_blocks(generate):
    mel = LogMel(8000)
    stream, pcm = c.HostStream(listener(generate, mel)), harsh_pcm(mel) / 32768
    expected = stream.run(mel.features(pcm))
    stream.reset()
    ys = np.concatenate([stream.run_pcm(block) for block in np.split(pcm, [0, 1, 79, 400, 401])])
    np.testing.assert_allclose(ys, expected, atol=2e-3)
    with pytest.raises(UserError, match="mono"):
        stream.run_pcm(np.zeros((100, 2)))


def test_a_front_end_that_does_not_fit_the_model_is_refused(generate):
    with pytest.raises(ExportError, match="40 bands, but the model takes 5"):
        generate(graphs.integer(graphs.gru(5, 6)), audio=LogMel(8000))
