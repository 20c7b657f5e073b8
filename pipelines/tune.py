"""Searches for the best model that fits a chip, judged on the validation data alone.

python -m pipelines.tune [--flagfile=models/NAME.flags] [--max_flash_kb=N] [--trials=N] [flags]

The flags of pipelines.train say where the search starts. The same command again goes on with the
search, or helps with it if it is still running.
"""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from export.plumbing.console import import_tensorflow, one_line_errors
from pipelines.run.folder import require_named_data
from pipelines.settings.flagfiles import completed, flagfile, training_flags
from pipelines.tuning.folder import BEST, PLOT, TABLE, SearchFolder
from pipelines.tuning.options import Request, TuneOptions


def main(arguments: Sequence[str]) -> None:
    given = read_flags(arguments)
    request = checked(given)
    import_tensorflow()
    from pipelines.training.cluster import connect
    from pipelines.training.job import load_splits
    from pipelines.tuning.search import Search

    cluster = connect(request.config.run.replicas)
    splits = load_splits(request.config)
    print(splits.summary, flush=True)
    search = Search(request, splits, cluster)
    try:
        summary = search.run(given)
    except KeyboardInterrupt:
        raise KeyboardInterrupt("The finished trials are kept. To go on, run this again.") from None
    folder = search.folder.path
    print(f"\n{summary}\n{BEST}, {TABLE} and {PLOT} are in {folder}. To train, test and export:")
    print(f"python -m pipelines.train --flagfile={shlex.quote(str(folder / BEST))}")


def read_flags(arguments: Sequence[str]) -> dict[str, Any]:
    """With --resume, the flags that are left out come from the search's folder."""
    given = completed(training_flags(__doc__).add(TuneOptions).parse(arguments))
    if given.get("resume") and given.get("run_dir"):
        folder = SearchFolder(Path(given["run_dir"]))
        if folder.holds_search:
            return folder.saved_flags() | given
        require_named_data(Request.of(given).config, "search")
        folder.require_empty()
    return given


def checked(given: dict[str, Any]) -> Request:
    """Refuses now what would otherwise fail only after TensorFlow has loaded, or after a trial."""
    request = Request.of(given)
    flagfile(request.config)
    if request.options.storage:
        from pipelines.tuning.study import parse_url

        parse_url(request.options.storage)
    return request


if __name__ == "__main__":
    with one_line_errors():
        main(sys.argv[1:])
