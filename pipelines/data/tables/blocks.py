"""A table file as a series of blocks of columns, whatever its format."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from pipelines.data import limits
from pipelines.data.names import tidy
from pipelines.data.options import DataError

_PARQUET_VALUES_AT_ONCE = 1 << 19


@dataclass(frozen=True)
class Block:
    """Some rows of a table. Cells of delimited text are strings, and null where empty.

    Attributes:
        source: The file, for messages.
        columns: The cells under each name.
        lines: The line on which each row starts; for Parquet, its number from 1.
        separator: Between cells; "" for Parquet.
    """

    source: str
    columns: dict[str, pa.Array]
    lines: np.ndarray
    separator: str = ""

    def __len__(self) -> int:
        return len(self.lines)

    def error(self, row: int, name: str, complaint: str) -> DataError:
        """An error that names the file, line, column and value."""
        value = self.columns[name][int(row)].as_py()
        shown = "the empty cell" if value is None else repr(str(value)[:60])
        place = f"{'line' if self.separator else 'row'} {self.lines[row]}"
        return DataError(f"{self.source}, {place}, column {name[:60]!r}: {shown} {complaint}")


def is_text(cells: pa.Array) -> bool:
    return pa.types.is_string(cells.type)


def parquet_blocks(path: Path) -> Iterator[Block]:
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            rows, width = file.metadata.num_rows, max(file.metadata.num_columns, 1)
            limits.FEATURES.check(width, path)
            limits.ROWS.check(rows, path)
            limits.UNPACKED.check(4 * rows * width, path)
            groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
            unpacked = sum(group.total_byte_size for group in groups)
            limits.check_unpacked(unpacked, path.stat().st_size, path)
            done = 0
            for batch in file.iter_batches(_PARQUET_VALUES_AT_ONCE // width, use_threads=False):
                columns = dict(zip(batch.schema.names, map(_plain, batch.columns), strict=True))
                yield Block(str(path), columns, np.arange(done, done + len(batch)) + 1)
                done += len(batch)
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"{path} is not a whole Parquet file: {tidy(str(error))[:200]}") from None


def _plain(cells: pa.Array) -> pa.Array:
    """Numbers and times stay as they are; all else becomes text, as it would be in a CSV file."""
    kind = cells.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_timestamp(kind):
        return cells
    if pa.types.is_duration(kind):
        return cells.cast(pa.int64())
    return cells.cast(pa.string())
