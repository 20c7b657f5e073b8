"""What report.html adds to a run, imports included. It takes the flags of `pipelines.train`.

python -m benchmarks.report [flags]
"""

import sys
import tempfile
import time
from typing import TYPE_CHECKING
from unittest import mock

from pipelines import train
from pipelines.report import write_report
from pipelines.run import stages
from pipelines.run.folder import RunFolder

if TYPE_CHECKING:
    from pipelines.run.outcome import Outcome


def timed_report(outcome: "Outcome", folder: RunFolder) -> None:
    wall, cpu = time.perf_counter(), time.process_time()
    write_report(outcome, folder)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(f"\nreport.html: {wall:.1f} s, {cpu:.1f} CPU s, {folder.report.stat().st_size:,} bytes")


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as run,
        mock.patch.object(stages, "write_report", timed_report),
    ):
        train.main([f"--run_dir={run}", *sys.argv[1:]])
