"""The kinds of file that hold a table. Each gives blocks, so the same rules apply to them all."""

import pkgutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from pipelines.data.recordings import ReadRequest
from pipelines.data.tables.blocks import Block, parquet_blocks

# Takes a file and the names of some columns that it should have.
TableReader = Callable[[Path, Sequence[str], ReadRequest], Iterator[Block]]

# By suffix. Each is imported when it is needed, with its library.
_READERS = {
    ".xlsx": "formats.workbook:blocks",
    ".xlsm": "formats.workbook:blocks",
    ".mat": "formats.matlab:blocks",
    ".json": "formats.edge_impulse:blocks",
    ".cbor": "formats.edge_impulse:blocks",
}


def file_blocks(
    path: Path, wanted: Sequence[str], request: ReadRequest, text: str = "delimited_blocks"
) -> Iterator[Block]:
    if (suffix := path.suffix.lower()) in (".parquet", ".pq"):
        return parquet_blocks(path, request.options.ignore_columns)
    reader = _READERS.get(suffix, f"delimited:{text}")
    return pkgutil.resolve_name(f"pipelines.data.tables.{reader}")(path, wanted, request)


def head_blocks(path: Path, wanted: Sequence[str], request: ReadRequest) -> Iterator[Block]:
    """For a quick look: of a text file, only the first lines."""
    return file_blocks(path, wanted, request, "first_blocks")
