"""Tells text formats apart by their first lines, for names such as `.txt` that say nothing."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path

from pipelines.data.names import name_key
from pipelines.data.options import DataError, Need
from pipelines.data.recordings import Request
from pipelines.data.tables.layout import HEAD_LINES, find_layout, is_remark
from pipelines.data.textfile import read_lines

_NUMBER = re.compile(r"\"?[-+]?[.,]?\d[-+\d.,:/eETZ]*\"?|nan", re.IGNORECASE)
_MARKED_LABEL = re.compile(r"__label__\S+|[-+]?\d+(\.\d+)?")


@dataclass(frozen=True)
class LineForm:
    """How a line holds its label and its text."""

    separator: str
    label_last: bool

    def split(self, line: str) -> tuple[str, str]:
        """The label and the text; the text is empty if the line has no separator."""
        if self.separator not in line:
            return line, ""
        if self.label_last:
            text, _, label = line.rpartition(self.separator)
        else:
            label, _, text = line.partition(self.separator)
        text = text.strip()
        quoted = self.separator != " " and re.fullmatch(r'"((?:[^"]|"")*+)"', text)
        return label.strip(' "'), quoted[1].replace('""', '"') if quoted else text


LINE_FORMS = [LineForm(*form) for form in product("\t;, ", (False, True))][:-1]


def find_line_form(lines: list[str], need: Need | None) -> LineForm | None:
    """The form under which nearly all lines have a text, and a label that is short and recurs."""
    for form in LINE_FORMS:
        pairs = [pair for pair in map(form.split, lines) if pair[1]]
        labels, texts = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        if len(pairs) < 0.9 * len(lines) or sum(map(len, labels)) > sum(map(len, texts)):
            continue
        marked = sum(bool(_MARKED_LABEL.fullmatch(label)) for label in labels) >= 0.9 * len(lines)
        recurring = len(lines) >= 20 and len(set(labels)) <= len(lines) / 5
        # Lines of prose may well start with the same few words.
        likely = form.separator != " " or need is Need.SEQUENCE_CLASS
        if form.separator == "\t" or marked or (recurring and likely):
            return form
    return None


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
