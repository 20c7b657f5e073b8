import pytest

from export.metadata import Metadata
from export.plumbing.files import write_files
from export.targets.c import GeneratedC


@pytest.fixture(scope="session")
def generate(tmp_path_factory, require):
    """Writes an IntegerGraph's files into a new folder, and returns the c/ folder in it."""
    require("gcc")

    def write(integer, name="model", **metadata):
        folder = tmp_path_factory.mktemp("generated")
        write_files(folder, GeneratedC().draft(integer, Metadata(**metadata), name).contents)
        return folder / "c"

    return write


@pytest.fixture(scope="session")
def arm_tools(require):
    require("arm-none-eabi-gcc", "arm-none-eabi-g++", "qemu-system-arm")
