import json
import tarfile

import pytest

from tests.released.record import ARCHIVE


@pytest.fixture
def released(tmp_path, monkeypatch):
    """Unpacks the archive into the working folder, and gives what the release recorded."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # Since Python 3.11.4.
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads((tmp_path / "recorded.json").read_text())
