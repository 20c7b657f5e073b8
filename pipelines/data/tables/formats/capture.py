"""What a serial monitor or plotter saves: arrival times, `name:value` pairs, line terminators."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from pipelines.data.plumbing.names import find_name, listing, tidy
from pipelines.data.recordings import Notes, ReadRequest
from pipelines.data.tables.blocks import Block, text_block

RECEIVED = "received"
_MOMENT = r"(?:\d{4}-\d\d-\d\d[ T])?\d\d?:\d\d:\d\d(?:[.:]\d+)?"
_ARRIVAL = re.compile(rf"^(?:({_MOMENT}) -?>|\[({_MOMENT})\]) ?", re.MULTILINE)
_DECIMAL = r"[-+]?(?:\d+(?:[.,]\d+|\.)?|\.\d+)(?:[eE][-+]?\d+)?"
_PAIR = re.compile(
    r"(?<![\w.])([^\W\d][\w.]{0,60}(?: ?[(\[][^)\]]{1,12}[)\]])?)[\"']? *[:=]\s*[\"']?"
    rf"(?:({_DECIMAL})(?:[^\W\d_a-fA-Fx][a-zA-Z]{{0,3}}|[CFA])?(?![\w.:-])"
    r"|([\w.:+-]++)(?! *[:=]))"
)
_STRAY_NUMBER = re.compile(r"(?<![\w^])\d")
_MOST_STRAY_WORDS = 3
_LONGEST_READING = 10_000


def without_arrivals(text: str) -> str:
    return _ARRIVAL.sub("", text)


def readings(line: str) -> dict[str, str]:
    """The values on a line such as `ax:0.98, ay:-0.02`; none if it is any other kind of line.

    Words before the first name qualify all of them, as in `Gyro x: 1, y: 2`.
    """
    if len(line) > _LONGEST_READING or not (":" in line or "=" in line):
        return {}
    pairs, rest = [*_PAIR.finditer(line := tidy(line))], _PAIR.sub(" ", line)
    wordy = len(re.findall(r"[^\s,;|\"'{}]+", rest)) > len(pairs) + _MOST_STRAY_WORDS
    if not any(pair[2] for pair in pairs) or wordy or _STRAY_NUMBER.search(rest):
        return {}
    heading, values, seen = re.findall(r"\w+", line[: pairs[0].start()]), {}, Counter[str]()
    for pair in pairs:
        seen[name := " ".join([*heading, pair[1]])] += 1
        values[name if seen[name] == 1 else f"{name}_{seen[name]}"] = pair[2] or pair[3]
    return values


def reading_names(lines: Sequence[str]) -> list[str]:
    """The names that recur, if most lines below any banner are readings under them."""
    if not any(re.search(r"[^\d\s] *[:=]", line) for line in lines[len(lines) // 2 - 1 :]):
        return []  # The quick answer, for a folder of many small tables.
    found = [readings(line) for line in lines if line.strip()]
    counts = Counter(name for values in found for name in values)
    names = [name for name, count in counts.items() if count > max(counts.values()) // 2]
    lower = found[len(found) // 2 :]
    recur = len(found) == 1 or max(counts.values(), default=0) > 1
    mostly = 2 * sum(any(name in values for name in names) for values in lower) > len(lower)
    return names if recur and mostly else []


def reading_blocks(
    texts: Iterator[str], names: list[str], source: str, notes: Notes
) -> Iterator[Block]:
    """A row for each round of the names, whether they are on one line or on several."""
    row, number = dict[str, str](), 0
    for text in texts:
        rows = {}
        for line in text.removesuffix("\n").split("\n"):
            number += 1
            values = readings(line)
            if others := [name for name in values if name not in names]:
                notes[f"lines whose other values were not read ({listing(others, 3)})"] += 1
            if len(others) == len(values):
                notes["lines without a reading skipped"] += bool(line.strip()) and not others
                continue
            if row and (names[0] in values or row.keys() & values.keys()):
                rows[number - 1], row = row, {}
            row |= {name: value for name, value in values.items() if name not in others}
            if len(row) == len(names):
                rows[number], row = row, {}
        if rows:
            columns = {name: [cells.get(name) for cells in rows.values()] for name in names}
            yield text_block(source, columns, list(rows))
    notes["cut last lines skipped"] += bool(row)


def is_terminated(lines: Sequence[str]) -> bool:
    """Whether rows end in a semicolon that is not their separator."""
    filled = [line.strip() for line in lines if line.strip()]
    ended = [line for line in filled if line.endswith(";") and line.count(";") == 1]
    # In `20,7;` the comma is a decimal mark.
    several = sum(not re.fullmatch(r"[^,\s]*(,\d+)?;", line) for line in ended)
    return 2 * several > len(filled)


def without_terminators(text: str) -> str:
    return re.sub(r",?;[ \t]*\n?", "\n", text)


class Arrivals:
    """Takes the times that a monitor puts before lines off them, and gives them back as a column.

    They say when the computer got a line. So they are kept only if no two are the same, as they
    are when lines come in bursts, and the device sends no clock of its own.
    """

    def __init__(self, request: ReadRequest) -> None:
        self._request, self._line = request, 1
        self._times: dict[int, str] = {}

    def strip(self, text: str) -> str:
        for number, line in enumerate(text.split("\n"), self._line):
            if found := _ARRIVAL.match(line):
                self._times[number] = re.sub(r"(:\d\d:\d\d):", r"\1.", found[1] or found[2])
        self._line += text.count("\n")
        return without_arrivals(text)

    def restore(self, blocks: Iterator[Block]) -> Iterator[Block]:
        keep = None
        for block in blocks:
            times = [self._times.pop(line, None) for line in block.lines.tolist()]
            keep = self._are_wanted(block, times) if keep is None else keep
            if keep:
                yield replace(block, columns=block.columns | {RECEIVED: pa.array(times, "string")})
            else:
                self._request.notes["times of arrival left out"] += len(block)
                yield block

    def _are_wanted(self, block: Block, times: list[str | None]) -> bool:
        if (named := self._request.options.time_column) or self._request.encoding:
            return bool(find_name(RECEIVED, named))
        clocked = any(_rises(block.texts(name, count=100)) for name in block.columns)
        return not clocked and None not in times and len(set(times)) == len(times)


def _rises(cells: list[str | None]) -> bool:
    try:
        return bool((np.diff(np.array(cells, float)) > 0).all())
    except ValueError:
        return False
