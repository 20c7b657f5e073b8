"""The small tables that a recording app saves beside each recording: the device, the settings."""

import re
from collections import defaultdict
from contextlib import suppress
from itertools import islice

from pipelines.data.options import DataError
from pipelines.data.plumbing.textfile import read_lines
from pipelines.data.recordings import File, ReadRequest
from pipelines.data.sources.companions.peek import Peek, peek
from pipelines.data.sources.paths import find_sidecars

_LARGEST = 1 << 15  # Bytes.
_MOST_ROWS = 100
_FEW_NAMES = 8


def without_descriptions(files: list[File], request: ReadRequest) -> list[File]:
    """Leaves out the files of a name that is always empty, or a short table of other things."""
    by_name = defaultdict(list)
    for file in files:
        by_name[re.sub(r"\d+", "", file.path.name)].append(file)
    sizes = {
        name: max(file.path.stat().st_size if file.path.exists() else 0 for file in same)
        for name, same in by_name.items()
    }
    largest = max(sizes, key=lambda name: sizes[name])
    small = [
        same
        for name, same in by_name.items()
        if sizes[name] <= min(_LARGEST, sizes[largest] / 2)
        if len(same) > 1 or len(by_name) <= _FEW_NAMES
    ]
    if not small or not (main := peek(by_name[largest][0].path, request)) or not main.measured:
        return files
    takes = len(by_name[largest])
    left_out = {file for same in small if _describe(same, main, takes, request) for file in same}
    events = set(find_sidecars(files)[1].values())
    return [file for file in files if file not in left_out or file.path in events]


def _describe(same: list[File], main: Peek, takes: int, request: ReadRequest) -> bool:
    if table := peek(same[0].path, request):
        prose = table.roles.text or "free text" in table.roles.ignored.values()
        wordy = bool(table.roles.categorical or prose) or not table.measured
        unlike = not main.measured_keys & table.measured_keys
        short = len(table.block) <= _MOST_ROWS or not table.roles.time
        return unlike and short and (wordy or len(table.block) == 1)
    with suppress(DataError):
        heads = (islice(read_lines(file.path, request.options.text_encoding), 2) for file in same)
        everywhere = len({file.path.parent for file in same}) == len(same) >= min(takes, 2)
        return everywhere and all(len([*head]) < 2 for head in heads)
    return False
