"""One line for a file that a library fails on."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from export.plumbing.errors import UserError
from pipelines.data.options import DataError
from pipelines.data.plumbing.names import tidy


@contextmanager
def refusing_damage(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # A damaged archive or header raises a dozen kinds.
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise DataError(f"{path} is not a whole {kind}: {tidy(reason)[:200]}.") from None
