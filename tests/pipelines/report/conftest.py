import dataclasses

import pytest

from pipelines.report import page
from pipelines.run.folder import RunFolder
from pipelines.run.outcome import deploy
from tests.pipelines import toys


@pytest.fixture(scope="session")
def outcome(tmp_path_factory):
    """A stacked LSTM with its micro.tflite, whose labels look like markup."""
    encoding = toys.encoding("classify", labels=("<b>&", "$x$", '猫"><i>'))
    data = dataclasses.replace(toys.splits("classify"), encoding=encoding)
    flags = {"cell": "lstm", "layers": 2, "targets": ("micro",), "metric": "f1:<b>&"}
    folder = RunFolder(tmp_path_factory.mktemp("run"))
    return deploy(*toys.trained("classify", data=data, **flags), folder)


@pytest.fixture
def only(monkeypatch):
    """Leaves the page with just the chapters named, which saves drawing the others."""

    def keep(*titles):
        monkeypatch.setattr(page, "CHAPTERS", {title: page.CHAPTERS[title] for title in titles})

    return keep
