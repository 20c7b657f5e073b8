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
    ],
    ids=str,
)
def test_features_match_training_from_silence_to_full_scale(generate, mel):
    assert feature_errors(generate, mel, harsh_pcm(mel)).max() < 0.02


def test_features_match_training_on_real_speech(generate, shared_data):
    clips = sorted((shared_data / "spoken_digits" / "recordings").glob("*_0.wav"))
    pcm = np.concatenate([soundfile.read(clip, dtype="int16")[0] for clip in clips])
    assert feature_errors(generate, LogMel(8000), pcm).max() < 0.003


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
