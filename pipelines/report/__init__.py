"""report.html: one page that tells how a run went, and opens offline."""

import logging
import sys
from typing import TYPE_CHECKING

from export.plumbing.errors import first_line
from export.plumbing.files import write_file
from pipelines.run.folder import RunFolder

if TYPE_CHECKING:
    from pipelines.run.outcome import Outcome


def write_report(outcome: "Outcome", folder: RunFolder) -> None:
    """Warns instead of raising: the model and its files are worth more than the page."""
    logging.getLogger("matplotlib").setLevel(logging.ERROR)  # It announces its font cache.
    try:
        folder.report.unlink(missing_ok=True)  # A resumed run's old page tells of other weights.
        from pipelines.report.page import render

        write_file(folder.report, render(outcome, folder))
    except Exception as error:
        print(f"The run has no {folder.report.name}: {first_line(error)}", file=sys.stderr)
