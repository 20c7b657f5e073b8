"""Tells text formats apart by their first lines, for names such as `.txt` that say nothing."""

import re
from collections import Counter
from collections.abc import Callable
from itertools import islice
from pathlib import Path

from pipelines.data.names import name_key
from pipelines.data.options import DataError, Need
from pipelines.data.recordings import Request
from pipelines.data.sources.line_forms import find_line_form
from pipelines.data.tables.layout import HEAD_LINES, find_layout, is_remark
from pipelines.data.textfile import read_lines

_NUMBER = re.compile(r"\"?[-+]?[.,]?\d[-+\d.,:/eETZ]*\"?|nan", re.IGNORECASE)


def sniff_format(path: Path, request: Request, archive: bool, known: str) -> str:
    """A key of SOURCES, or "" for a file that is not text.

    `archive` says that it is named like a UCR file, and `known` what its suffix alone suggests.
    """
    options = request.options
    try:
        head = [line for _, line in islice(read_lines(path, options.text_encoding), HEAD_LINES)]
    except DataError:
        return known
    lines = [line.strip()[:10_000] for line in head if line.strip() and not is_remark(line)]
    if sum(line.count("\0") for line in lines) > len(lines) / 2:
        return known
    if request.need is Need.NEXT_TOKEN or not lines:
        return "text"

    def most(test: Callable[[str], object], share: float = 0.9) -> bool:
        return sum(bool(test(line)) for line in lines) >= share * len(lines)

    numbers = most(_is_row_of_numbers, 0.6)
    if archive and numbers and not find_layout(head, (), str(path)).headed:
        return "ucr"
    label = name_key(options.label_column)
    if known or (label and not label.isdecimal() and label in name_key(" ".join(lines[:20]))):
        return "table"
    width, count = Counter(len(line.split()) for line in lines).most_common(1)[0]
    columns = width > 1 and count >= 0.95 * len(lines) and not most(lambda x: re.search("[,;]", x))
    words = most(lambda line: re.search(r"[^\W\d]", "".join(line.split()[:2])), 0.6)
    if columns and words and sum(not line.strip() for line in head[1:]) > 1:
        return "conll"
    return "table" if numbers else "lines" if find_line_form(lines, request.need) else "text"


def _is_row_of_numbers(line: str) -> bool:
    cells = re.split(r"[\s,;|]+", line)
    numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)
    return numbers == len(cells) or (numbers > 1 and 2 * numbers >= len(cells))
