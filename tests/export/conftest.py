import numpy as np
import pytest

import export


@pytest.fixture(scope="session")
def runtimes():
    from export.tflite.runtimes import TfliteMicro

    return ("litert", "tflm") if TfliteMicro.installed() else ("litert",)


@pytest.fixture(scope="session")
def classifier(tmp_path_factory):
    """An LSTM on channels of very different sizes, its data, and its export with awkward names."""
    from keras import layers

    import kgate
    from tests.export.models import AWKWARD, noise, normalization, sequential

    data = noise(12, 40, 6) * np.float32([50, 0.01, 1, 1, 0, 3]) + np.float32([1e5, 0, 0, 5, 7, 0])
    model = sequential(normalization(data), kgate.LSTM(32), layers.Dense(5, activation="softmax"))
    metadata = export.Metadata(features=(*AWKWARD, "f"), labels=AWKWARD, extra={"task": [1, "a"]})
    folder = tmp_path_factory.mktemp("classifier")
    return model, data, export.convert(model, data, folder, metadata=metadata)


@pytest.fixture(scope="session")
def word_model(tmp_path_factory):
    """A GRU over more token ids than one Java class can list, its data, and its export."""
    from keras import layers

    import kgate
    from tests.export.models import AWKWARD, sequential

    words = (*AWKWARD, *(f"w{i}" for i in range(8995)))
    data = np.random.default_rng(0).integers(1, len(words), (12, 30))
    embedding = layers.Embedding(len(words), 8, mask_zero=True)
    model = sequential(
        embedding, kgate.GRU(8, return_sequences=True), layers.Dense(3), features=None
    )
    embedding.embeddings.assign(embedding.embeddings * 50)
    folder, metadata = tmp_path_factory.mktemp("words"), export.Metadata(vocabulary=words)
    return model, data, export.convert(model, data, folder, metadata=metadata, name="word_tags")


@pytest.fixture(scope="session")
def listener(tmp_path_factory):
    """An audio model, a recording that it was not calibrated on, and its export."""
    from keras import layers

    import kgate
    from export.audio import LogMel
    from tests.export.models import noise, normalization, sequential

    mel = LogMel(8000)
    swell = np.geomspace(1e-4, 0.2, 4000, dtype=np.float32)
    data = [mel.features(noise(4000, seed=seed) * swell) for seed in range(8)]
    recurrent = kgate.GRU(16, return_sequences=True)
    model = sequential(normalization(data), recurrent, layers.Dense(4), features=mel.bands)
    folder, metadata = tmp_path_factory.mktemp("listener"), export.Metadata(audio=mel)
    result = export.convert(model, data, folder, ["mobile"], metadata=metadata)
    return model, noise(4000, seed=99) * swell, result


@pytest.fixture(scope="session")
def windowed_listener(tmp_path_factory):
    """An audio model of five steps, a recording of three such windows, and its export."""
    from tests.export.models import exported_listener

    return exported_listener(tmp_path_factory.mktemp("windowed_listener"), window_ms=25)


@pytest.fixture(scope="session")
def tagger(tmp_path_factory):
    """A bidirectional model, its data, and its export to the default targets."""
    from keras import layers

    import kgate
    from tests.export.models import noise, sequential

    both = kgate.Bidirectional(kgate.LSTM(16, return_sequences=True), name="both_ways")
    model, data = sequential(both, layers.Dense(3)), noise(6, 20, 6)
    return model, data, export.convert(model, data, tmp_path_factory.mktemp("tagger"))
