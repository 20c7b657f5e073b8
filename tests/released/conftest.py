import json
import tarfile

import pytest

from tests.released.record import ARCHIVE


@pytest.fixture
def released(tmp_path, monkeypatch):
    """Unpacks the archive into the working folder, and gives what the release recorded."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return json.loads((tmp_path / "recorded.json").read_text())
