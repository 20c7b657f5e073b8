"""A sheet of an Excel workbook as delimited text, so that titles and units are found as in CSV."""

import csv
import io
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from datetime import timedelta
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.utils import get_column_letter

from pipelines.data.options import DataError
from pipelines.data.plumbing import limits
from pipelines.data.plumbing.damage import refusing_damage
from pipelines.data.plumbing.names import find_name, listing, tidy
from pipelines.data.recordings import ReadRequest
from pipelines.data.tables.blocks import Block, text_block
from pipelines.data.tables.cells import Numbers
from pipelines.data.tables.delimited import text_blocks
from pipelines.data.tables.layout import HEAD_LINES

_CELLS_AT_ONCE = 1 << 17
_MOST_ROWS = limits.SizeLimit(1 << 20, "rows in a sheet", "Excel cannot have written it.")


def blocks(path: Path, wanted: Sequence[str], request: ReadRequest) -> Iterator[Block]:
    return text_blocks(_texts(path, wanted, request), str(path), wanted, request)


def _texts(path: Path, wanted: Sequence[str], request: ReadRequest) -> Iterator[str]:
    with refusing_damage(path, "Excel workbook"), path.open("rb") as file:
        members = zipfile.ZipFile(file).infolist()
        limits.check_unpacked(sum(m.file_size for m in members), path.stat().st_size, path)
        with warnings.catch_warnings(action="ignore"):  # About styles and extensions.
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        with closing(book):
            sheets = {sheet.title: _rows(sheet, path) for sheet in book.worksheets}
            heads = {title: [*islice(rows, HEAD_LINES)] for title, rows in sheets.items()}
            title = _choose(heads, path, wanted, request)
            width = max(map(len, heads[title]), default=1)
            limits.FEATURES.check(width, path)
            mark = _decimal_mark(heads[title], path, request)
            rows = chain(heads[title], sheets[title])
            while some := [*islice(rows, max(_CELLS_AT_ONCE // (width or 1), HEAD_LINES))]:
                writer = csv.writer(text := io.StringIO(), delimiter="\t", lineterminator="\n")
                writer.writerows(
                    [*(_spelled(cell, mark) for cell in row), *[""] * (width - len(row))]
                    for row in some
                )
                yield text.getvalue()


def _rows(sheet: Any, path: Path) -> Iterator[list[Any]]:
    """Each row up to its last value."""
    sheet.reset_dimensions()  # Some programs state them wrongly.
    for number, cells in enumerate(sheet.iter_rows(values_only=True), 1):
        _MOST_ROWS.check(number, path)
        row = list(cells)
        while row and row[-1] is None:
            row.pop()
        yield row


def _decimal_mark(head: list[list[Any]], path: Path, request: ReadRequest) -> str:
    """That of the numbers that are stored as text, about which the true numbers say nothing."""
    columns = {
        get_column_letter(place): [cell if isinstance(cell, str) else None for cell in cells]
        for place, cells in enumerate(zip_longest(*head), 1)
    }
    numbers = Numbers(request.options)
    numbers.settle(text_block(str(path), columns, [*range(1, len(head) + 1)]), [*columns])
    return numbers.mark


def _spelled(cell: Any, mark: str = ".") -> str:
    cell = cell.total_seconds() if isinstance(cell, timedelta) else cell
    if isinstance(cell, float):
        return str(cell).replace(".", mark)
    return "" if cell is None else tidy(cell) if isinstance(cell, str) else str(cell)


def _choose(
    heads: dict[str, list[list[Any]]], path: Path, wanted: Sequence[str], request: ReadRequest
) -> str:
    """The sheet that is named, or the only one with the wanted columns or with rows of numbers."""
    if (asked := request.options.sheet) and (len(heads) > 1 or not request.encoding):
        if title := find_name(asked, [*heads]):
            return title
        raise DataError(f"{path} has no sheet {asked!r} (from --sheet). It has {listing(heads)}.")

    def has_wanted(title: str) -> bool:
        rows = ([*map(_spelled, row)] for row in heads[title])
        return any(all(find_name(name, row) for name in wanted) for row in rows)

    def has_numbers(title: str) -> bool:
        return sum(any(isinstance(c, int | float) for c in row) for row in heads[title]) > 5

    titles = [*heads]
    for test in (lambda title: any(heads[title]), has_wanted, has_numbers):
        titles = [*filter(test, titles)] or titles
    if len(titles) > 1 and any(heads[titles[0]]):
        raise DataError(
            f"{path} has tables on several sheets: {listing(titles)}. Name one, as in "
            f"--sheet={titles[0]!r}, or save each as a file of its own."
        )
    others = [title for title in heads if title != titles[0] and any(heads[title])]
    request.notes[f"other sheets not read ({listing(others, 3)})"] += len(others)
    return titles[0]
