import numpy as np
import pytest

from tests.pipelines import toys


@pytest.fixture(scope="session")
def clips(tmp_path_factory):
    """Flags for a small, quick classification of clips in a file."""
    rng = np.random.default_rng(0)
    examples = [toys.classify(rng) for _ in range(90)]
    path = tmp_path_factory.mktemp("clips") / "clips.npz"
    np.savez(path, x=[one.x[:5] for one in examples], y=[one.y for one in examples])
    plain = ["--front=none", "--augment=0", "--patience=0"]
    return [f"--data={path}", "--units=8", "--batch_size=8", "--targets=", *plain]


@pytest.fixture(scope="module")
def no_report():
    from pipelines.run import stages

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stages, "write_report", lambda *_: None)
        yield
