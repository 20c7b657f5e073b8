"""A source and a target on each line, with a tab between; in a .csv, a comma or a semicolon."""

import csv
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pipelines.data.options import DataError
from pipelines.data.plumbing.names import find_name, listing, name_key
from pipelines.data.plumbing.textfile import read_lines
from pipelines.data.recordings import ReadRequest
from pipelines.data.tables.layout import HEAD_LINES, is_remark

_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_QUOTED_CELL = re.compile(rf"(?<![^\t\n]){_QUOTED.pattern}(?![^\t\n])")
_NAME = re.compile(r"[^\W\d][\w ()-]{0,39}")
_ONE_WORD = re.compile(r"\w+")
_SOURCE_NAME = re.compile(r"(source|src|input|from|word|spelling)([ _](text|sentence|sequence))?")
_TARGET_NAME = re.compile(
    r"(target|tgt|trg|output|to|translation|pronunciation|phonemes)([ _](text|sentence|sequence))?"
)
_MOST_TITLES = 5
_FEWEST_COMPARED, _MOST_COMPARED = 20, 20_000


class TextPair(NamedTuple):
    line: int
    source: str
    target: str


class _Cells(NamedTuple):
    line: int
    cells: list[str]

    def at(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def read_pairs(path: Path, request: ReadRequest) -> Iterator[TextPair]:
    """Every line but titles and headers. For a blank one, or one side of it, the text is empty."""
    rows = _rows(path, request)
    filled = [row for row in rows if any(row.cells)]
    are_pairs = [sum(map(bool, row.cells)) > 1 for row in filled]
    if not (filled and (request.labelled or 2 * sum(are_pairs) > len(filled))):
        yield from (TextPair(row.line, row.at(0), "") for row in rows)
        return
    if request.labelled and True in are_pairs[: _MOST_TITLES + 1]:
        filled = filled[(titles := are_pairs.index(True)) :]
        request.notes["lines of titles skipped"] += titles
        rows = [row for row in rows if row.line >= filled[0].line]
    header = filled[0].cells if _is_header(filled, request) else []
    source, target = _columns(path, header, filled[bool(header) :], request)
    for row in rows:
        is_lone = len(row.cells) == 1 and row.cells[0] and request.labelled
        if (header and row.cells == header) or (is_lone and is_remark(row.cells[0])):
            request.notes["header and comment lines skipped"] += 1
        elif is_lone:
            raise DataError(
                f"{path}, line {row.line}: expected a source, a tab and a target, but found "
                f"{row.cells[0][:40]!r}. Mend or remove the line."
            )
        else:
            yield TextPair(row.line, row.at(source), row.at(target))


def _rows(path: Path, request: ReadRequest) -> list[_Cells]:
    lines = [line for _, line in read_lines(path, request.options.text_encoding)]
    head = [line for line in lines[:HEAD_LINES] if line.strip()]
    if ".csv" in map(str.lower, path.suffixes):
        separator = max("\t;,", key=lambda mark: sum(mark in _QUOTED.sub("", x) for x in head))
        if separator != "\t":
            return _of_one_width(path, _csv_rows(path, lines, separator), separator)
    # A spreadsheet wraps each cell that holds a quote in more of them. Prose has loose ones.
    text = "\n".join(lines)
    if '"' in text and '"' not in _QUOTED_CELL.sub("", text):
        return _csv_rows(path, lines, "\t")
    return [_Cells(n, [c.strip() for c in line.split("\t")]) for n, line in enumerate(lines, 1)]


def _csv_rows(path: Path, lines: list[str], separator: str) -> list[_Cells]:
    reader = csv.reader(
        (f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=True, strict=True
    )
    try:
        return [
            _Cells(reader.line_num, [cell.replace("\n", " ").strip() for cell in row])
            for row in reader
        ]
    except csv.Error as error:
        raise DataError(f"{path}, line {reader.line_num}: {error}. Mend its quotes.") from None


def _of_one_width(path: Path, rows: list[_Cells], separator: str) -> list[_Cells]:
    """Text may well hold a comma, which without quotes would cut it short."""
    widths = [len(row.cells) for row in rows if len(row.cells) > 1]
    if widths and (odd := next((row for row in rows if len(row.cells) > min(widths)), None)):
        raise DataError(
            f"{path}, line {odd.line} has {len(odd.cells)} cells, where others have {min(widths)}. "
            f"Put quotes round text that holds {separator!r}, or separate the cells by tabs."
        )
    return rows


def _is_header(rows: Sequence[_Cells], request: ReadRequest) -> bool:
    """Whether the first row holds names: known ones, or ones unlike all else in their column."""
    first, options = rows[0].cells, request.options
    given = [n for n in (*options.feature_columns, options.label_column) if n and not n.isdecimal()]
    if any(find_name(name, first) for name in given):
        return True
    if _named(_SOURCE_NAME, first) is not None and _named(_TARGET_NAME, first) is not None:
        return True
    others = rows[1 :: len(rows) // _MOST_COMPARED + 1]
    if len(others) < _FEWEST_COMPARED or not all(map(_NAME.fullmatch, filter(None, first))):
        return False
    are_phrases = not any(_ONE_WORD.fullmatch(cell) for row in others for cell in row.cells[:2])
    if are_phrases and all(map(_ONE_WORD.fullmatch, first[:2])):
        return len(first) > 1
    for column, name in enumerate(first):
        seen = {letter for row in others for letter in row.at(column)}
        if len(name) > 1 and seen and 2 * sum(letter in seen for letter in name) < len(name):
            return len(first) > 1
    return False


def _named(pattern: re.Pattern[str], header: list[str]) -> int | None:
    return next((i for i, name in enumerate(header) if pattern.fullmatch(name_key(name))), None)


def _columns(
    path: Path, header: list[str], rows: Sequence[_Cells], request: ReadRequest
) -> tuple[int, int]:
    """Those that flags or the header name; or else the first two that hold anything."""
    width, options = max((len(row.cells) for row in rows), default=0), request.options
    used = [column for column in range(width) if any(row.at(column) for row in rows)]
    if header and not header[0]:  # The row numbers of a data frame.
        used = used[used[:1] == [0] :]

    def chosen(flag: str, name: str, usual: re.Pattern[str]) -> int | None:
        if found := name and find_name(name, header):
            return header.index(found)
        if name.isdecimal() and int(name) - 1 in used:
            return int(name) - 1
        if name and request.labelled and (header or request.trains):
            names = f", or one of {listing(filter(None, header))}" if header else ""
            raise DataError(f"{path} has no --{flag}={name}. Give a number up to {width}{names}.")
        return _named(usual, header)

    source = chosen("feature_columns", ",".join(options.feature_columns), _SOURCE_NAME)
    target = chosen("label_column", options.label_column, _TARGET_NAME)
    if source is not None and source == target:
        raise DataError(f"Column {source + 1} of {path} cannot be both the source and the target.")
    others = [column for column in used if column not in (source, target)]
    source = source if source is not None else others.pop(0) if others else width
    target = target if target is not None else others.pop(0) if others else width
    if request.labelled:
        request.notes["columns not read (see --feature_columns and --label_column)"] += len(others)
    return source, target
