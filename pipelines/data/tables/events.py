"""Labels kept beside a recording, as in `100_annotations.csv`: single events, or spans."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from pipelines.data import store
from pipelines.data.options import DataError
from pipelines.data.plumbing.names import listing
from pipelines.data.recordings import Notes, ReadRequest
from pipelines.data.tables.blocks import Block
from pipelines.data.tables.cells import Numbers
from pipelines.data.tables.clocks import is_date_column, unix_unit
from pipelines.data.tables.roles import Roles, assign_labels, require, words_of
from pipelines.data.tables.rows import RowDecoder, Rows, open_table
from pipelines.data.tables.times import Times

_ROW = re.compile(r"(.*_)?(sample|row|index|frame)(_.*)?")
_POSITION = re.compile(_ROW.pattern + r"|time|timestamp|t|date|datetime")
_START = re.compile(r"(start|begin|first|from|onset)(_.*)?")
_END = re.compile(r"(end|stop|last|to|offset)(_.*)?")


class Events:
    """Reads files of events. Rows count from 0, and a span includes both its ends."""

    def __init__(self, example: Path, request: ReadRequest) -> None:
        self._request = request
        first, _ = open_table(example, (), replace(request, notes=Notes()))
        self.roles = Roles()
        assign_labels(self.roles, first, request)
        self._positions = _position_columns(first, request)
        self.roles.ignored = dict.fromkeys(first.columns, "")
        self.decoder = RowDecoder(self.roles, request)
        self._dtype = np.float32 if self.roles.categorical else np.float64

    def labels(self, path: Path, rows: Rows, times: Times) -> np.ndarray:
        """Float `[rows, label columns]` for a recording, NaN where no event falls."""
        labels = store.empty((len(rows.values), len(self.roles.labels)), self._dtype)
        labels.fill(np.nan)
        numbers = Numbers(self._request.options)
        for block in open_table(path, self.roles.labels, self._request)[1]:
            events = next(self.decoder.decode(iter([block])))[1].labels
            assert events is not None
            places = [self._rows(block, name, rows, times, numbers) for name in self._positions]
            starts, stops = self._span(places)
            if (outside := (starts < 0) | (starts >= len(labels)) | (stops < starts)).any():
                name = require(block, self._positions[0], "from --event_column")
                complaint = f"is outside the recording's {len(labels):,} rows, or after its end."
                raise block.error(int(outside.argmax()), name, complaint)
            for index in np.flatnonzero(~np.isnan(events[:, 0])):
                span = labels[starts[index] : stops[index] + 1]
                self._request.notes["events that overwrite another"] += int(
                    not np.isnan(span).all()
                )
                span[:] = events[index]
        return labels

    def _span(self, places: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
        """The first and last row of each event, from the `_rows` of its one or two positions."""
        return places[0][0], places[-1][len(places) - 1]

    def _rows(
        self, block: Block, name: str, rows: Rows, times: Times, numbers: Numbers
    ) -> tuple[np.ndarray, np.ndarray]:
        """The first row at or after each position, and the last row at or before it."""
        name = require(block, name, "from --event_column")
        dated = is_date_column(block.columns[name])
        numbers.settle(block, [] if dated else [name])
        positions = times.read(block, [name], numbers)
        if rows.times is not None and not _ROW.fullmatch(words_of(name)):
            if times.dated and not (dated or unix_unit(positions[0])):
                raise block.error(0, name, "is a number, but the recording's times are dates.")
            if (rows.times[1:] < rows.times[:-1]).any():
                raise DataError(f"{block.source} gives times, so its recording must be in order.")
            after = np.searchsorted(rows.times, positions)
            return after, np.searchsorted(rows.times, positions, "right") - 1
        timely = dated or "time" in words_of(name)
        if (fraction := (positions % 1 != 0) | timely).any():
            complaint = "is not a row number, and the recording has no time column."
            raise block.error(int(fraction.argmax()), name, complaint)
        return positions.astype(np.int64), positions.astype(np.int64)


def _position_columns(block: Block, request: ReadRequest) -> list[str]:
    if request.options.event_column:
        return list(request.options.event_column[:2])
    start, end, position = (
        [name for name in block.columns if pattern.fullmatch(words_of(name))][:1]
        for pattern in (_START, _END, _POSITION)
    )
    if not (found := start + end if start and end else position or start):
        raise DataError(
            f"{block.source}: name the column that says where each event is with --event_column. "
            f"It has {listing(block.columns)}."
        )
    return found
