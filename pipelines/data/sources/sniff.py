"""Tells text formats apart by their first lines, for names such as `.txt` that say nothing."""

import re
from collections import Counter
from collections.abc import Callable
from itertools import islice
from pathlib import Path

from pipelines.data.options import DataError, Need
from pipelines.data.recordings import Request
from pipelines.data.textfile import read_lines

_NUMBER = re.compile(r"\"?[-+]?[.,]?\d[-+\d.,:/eETZ]*\"?|nan", re.IGNORECASE)
LABEL_FIRST = re.compile(r"\s*(?:__label__(\S+)|([-+]?\d+(?:\.\d+)?))\s+(\S.*)")


def sniff_format(path: Path, request: Request, archive: bool) -> str:
    """A key of SOURCES, or "" for a file that is not text. `archive`: it is named like UCR's."""
    try:
        head = [line for _, line in islice(read_lines(path, request.options.text_encoding), 400)]
    except DataError:
        return ""
    lines = [line[:10_000] for line in head if line.strip() and not line.startswith("#")]
    if any("\0" in line for line in lines):
        return ""
    if request.need is Need.NEXT_TOKEN or not lines:
        return "text"

    def most(test: Callable[[str], object], share: float = 0.9) -> bool:
        return sum(bool(test(line)) for line in lines) >= share * len(lines)

    if archive and most(lambda line: all(map(_NUMBER.fullmatch, _cells(line)[1:])), 1.0):
        return "ucr"
    width, count = Counter(len(line.split()) for line in lines).most_common(1)[0]
    breaks = sum(not line.strip() for line in head[1:-1])
    starts_with_words = most(lambda line: re.search(r"[^\W\d]", "".join(line.split()[:2])), 0.6)
    columns = width > 1 and count >= 0.95 * len(lines) and not most(lambda x: re.search("[,;]", x))
    if columns and breaks and starts_with_words and not request.options.label_column:
        return "conll"
    if request.options.label_column or most(_is_row_of_numbers, 0.6):
        return "table"
    if most(lambda line: LABEL_FIRST.fullmatch(line) or line.strip().count("\t") == 1):
        return "lines"
    return "text"


def _cells(line: str) -> list[str]:
    return re.split(r"[\s,;|]+", line.strip())


def _is_row_of_numbers(line: str) -> bool:
    cells = _cells(line)
    numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)
    return numbers == len(cells) or (numbers > 1 and 2 * numbers >= len(cells))
