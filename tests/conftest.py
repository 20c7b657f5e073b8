"""What every test shares: seeded hypothesis settings, and outside things that tests need."""

import gc
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from export.plumbing.console import collect_less_garbage

collect_less_garbage()
# Set before NumPy is imported. Its threads wait by spinning, on a core that another worker needs.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
settings.register_profile(
    "kgate",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("kgate")


def pytest_collection_finish():
    gc.freeze()  # All that is imported by now stays, so no collection need look at it.


def _missing(reason):
    """Skips on a user's machine. CI must have everything, so there it fails."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real data sets beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        _missing("the real data sets are not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def require():
    """`require("gcc", ...)` goes on only if those programs are installed."""

    def check(*programs):
        for program in programs:
            if not shutil.which(program):
                _missing(f"{program} is not installed")

    return check
