import pytest

from export.importers import h5
from export.importers.h5.reading import H5Model


@pytest.fixture(autouse=True)
def _in_this_process(request, monkeypatch):
    """A process for each of some sixty sound files would double the time of these tests."""
    if "damage" not in request.node.name:
        monkeypatch.setattr(h5, "read_with_care", H5Model.read)
