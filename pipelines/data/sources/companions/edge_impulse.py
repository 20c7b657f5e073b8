"""The labels and parts of an Edge Impulse export: from its label files, or its file names."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from pipelines.data.options import DataError
from pipelines.data.plumbing.damage import refusing_damage
from pipelines.data.plumbing.names import find_name
from pipelines.data.recordings import TRAIN, File, ReadRequest
from pipelines.data.sources import paths
from pipelines.data.tables.blocks import Block, text_block
from pipelines.data.tables.formats import file_blocks
from pipelines.data.tables.formats.edge_impulse import read_document

_INFO, _SPANS = "info.labels", "structured_labels.labels"
_LABEL = "label"
Spans = tuple[tuple[int, int, str], ...]  # The first row, the last row and the label.


@dataclass(frozen=True)
class _Entry:
    label: str = ""
    part: str = ""
    spans: Spans = ()
    enabled: bool = True


def with_export_labels(files: list[File], data_format: str, request: ReadRequest) -> list[File]:
    """Other data is left as it is."""
    entries = _entries(files)
    if request.options.label_pattern or not (entries or _are_named_by_label(files, data_format)):
        return files
    if not entries and all(re.match(r"-?\d+\.\d+\..+\.", file.path.name) for file in files):
        raise DataError(
            f"A name such as {files[0].path.name} starts with a label that is a whole number or a "
            "decimal. For the first, pass '--label_pattern=(-?\\d+)\\.[^/]*$'. For the second, "
            "pass '--label_pattern=(-?\\d+\\.\\d+)\\.[^/]*$'."
        )
    found = {f: entries.get(_key(f.path)) or _Entry(f.path.name.partition(".")[0]) for f in files}
    used = {file: entry for file, entry in found.items() if entry.enabled}
    if request.labelled and not request.wants(optional=True):
        used = {file: entry for file, entry in used.items() if entry.label or entry.spans}
    request.notes["disabled or unlabelled samples left out"] += len(found) - len(used)
    if not used:
        raise DataError(f"{_INFO} leaves no labelled sample in {request.options.data}.")
    # A label that changes within a sample, or is a measurement, is a column of the sample's table.
    as_column = (
        any(entry.spans for entry in used.values())
        or any(re.fullmatch(r"-?\d+\.\d+", entry.label) for entry in used.values())
        or request.options.label_column == _LABEL
    )
    described, origin = [], _INFO if entries else "file name"
    for file, entry in used.items():
        file = replace(file, folders=(), part=entry.part or file.part)
        if as_column and data_format != "wav":
            request.assembled[file.path] = partial(_labelled_blocks, entry)
        elif entry.spans:
            request.assembled[file.path] = partial(_span_blocks, entry.spans)
        else:
            file = replace(file, label=entry.label, labelled_by=origin)
        described.append(file)
    # Samples that are all for testing, given alone, are all the data there is.
    lone = not request.encoding and len({file.part for file in described}) == 1
    return [replace(file, part=TRAIN) for file in described] if lone else described


def _are_named_by_label(files: list[File], data_format: str) -> bool:
    """As in `training/wave.3f2k1.wav`. Samples in a folder for each label go by that."""
    if len({file.folders for file in files}) > 1:
        return False
    exported = all(file.path.parent.name in ("training", "testing") for file in files)
    dotted = all(re.fullmatch(r"[^.]+\..+\.(?!gz$)\w+", file.path.name) for file in files)
    return dotted and (exported or data_format == "edge_impulse")


def _key(path: Path) -> str:
    return os.path.abspath(path)  # noqa: PTH100  Links must not be followed.


def _entries(files: list[File]) -> dict[str, _Entry]:
    """From the label files beside the samples, and in the folder above."""
    near = {Path(_key(folder)) for folder in {file.path.parent for file in files}}
    entries: dict[str, _Entry] = {}
    for folder in sorted(near | {folder.parent for folder in near}):
        for name, read in ((_INFO, _read_info), (_SPANS, _read_spans)):
            if os.path.isfile(path := folder / name):  # noqa: PTH113  It may be unreadable.
                with refusing_damage(path, "Edge Impulse label file"):
                    read(read_document(path), folder, entries)
    return entries if any(_key(file.path) in entries for file in files) else {}


def _read_info(document: Any, folder: Path, entries: dict[str, _Entry]) -> None:
    for item in document["files"]:
        label = item.get("label") or {}
        entries[_key(folder / item["path"])] = _Entry(
            _text(label.get("label")),
            paths.part_named(item.get("category") or ""),
            _spans(label.get("labels", ())),
            bool(item.get("enabled", True)),
        )


def _read_spans(document: Any, folder: Path, entries: dict[str, _Entry]) -> None:
    for name, spans in document["structuredLabels"].items():
        key = _key(folder / name)
        entries[key] = replace(entries.get(key, _Entry()), spans=_spans(spans))


def _text(label: object) -> str:
    return "" if label is None else str(label)


def _spans(items: Any) -> Spans:
    return tuple((int(i["startIndex"]), int(i["endIndex"]), _text(i["label"])) for i in items)


def _labelled_blocks(
    entry: _Entry, path: Path, wanted: Sequence[str], request: ReadRequest
) -> Iterator[Block]:
    done = 0
    for block in file_blocks(path, [name for name in wanted if name != _LABEL], request):
        labels = np.full(len(block), None if entry.spans else entry.label or None, object)
        for first, last, label in entry.spans:
            labels[max(first - done, 0) : max(last + 1 - done, 0)] = label
        own = find_name(_LABEL, [*block.columns])
        column = {} if own else {_LABEL: pa.array(labels, pa.string())}
        yield replace(block, columns=block.columns | column)
        done += len(block)
    if late := [first for first, _, _ in entry.spans if first >= done]:
        raise DataError(f"{path} has {done:,} rows, but one of its labels starts at {late[0]:,}.")


def _span_blocks(
    spans: Spans, path: Path, wanted: Sequence[str], request: ReadRequest
) -> Iterator[Block]:
    """A sound file's spans, as its table of events."""
    cells = zip(*([*map(str, span)] for span in spans), strict=True)
    columns = dict(zip(("start_sample", "end_sample", _LABEL), cells, strict=True))
    yield text_block(f"The labels of {path}", columns, [*range(1, len(spans) + 1)])
