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


@pytest.fixture(scope="session")
def strided(tmp_path_factory):
    """Two strided convolutions before a GRU, its data, and its export."""
    from keras import layers

    from tests.export.models import noise, sequential

    front = [layers.Conv1D(n, 5, 2, "causal", activation="relu") for n in (32, 48)]
    model, data = sequential(*front, layers.GRU(64), layers.Dense(6)), noise(16, 60, 6)
    metadata = export.Metadata(labels=tuple("abcdef"))
    folder = tmp_path_factory.mktemp("strided")
    return model, data, export.convert(model, data, folder, metadata=metadata)


@pytest.fixture(scope="session")
def whole_window(tmp_path_factory):
    """A model that answers only when its five steps are in, a longer sequence, and its export."""
    from keras import layers

    from tests.export.models import noise, sequential

    parts = [
        layers.Conv1D(4, 3, padding="same", dilation_rate=2),
        layers.Bidirectional(layers.LSTM(5, return_sequences=True)),
        layers.Flatten(),
    ]
    model, data = sequential(*parts, layers.Dense(2), shape=(5, 3)), noise(200, 5, 3)
    folder, metadata = tmp_path_factory.mktemp("whole_window"), export.Metadata(labels=("a", "b"))
    return model, data.reshape(1, -1, 3), export.convert(model, data, folder, metadata=metadata)
