import pytest

import kgate


@pytest.fixture(autouse=True)
def keras_loop():
    """Each new cell would have its kernels compiled, for a few steps' use."""
    with kgate.scan_path("keras"):
        yield
