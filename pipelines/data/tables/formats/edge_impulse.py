"""Edge Impulse's data acquisition format, in JSON or CBOR, as the table of its CSV format."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import cbor2
import numpy as np

from pipelines.data import store
from pipelines.data.options import DataError
from pipelines.data.plumbing import limits
from pipelines.data.plumbing.damage import refusing_damage
from pipelines.data.plumbing.names import tidy
from pipelines.data.recordings import ReadRequest
from pipelines.data.tables.blocks import Block, array_block

_TIME = "timestamp"  # In milliseconds.


def read_document(path: Path) -> Any:
    limits.DOCUMENT.check(path.stat().st_size, path)
    return (cbor2.loads if path.suffix.lower() == ".cbor" else json.loads)(path.read_bytes())


def blocks(path: Path, wanted: Sequence[str], request: ReadRequest) -> Iterator[Block]:
    with refusing_damage(path, "Edge Impulse sample"):
        document = read_document(path)
        if not isinstance(document, Mapping) or "payload" not in document:
            raise DataError(
                f"{path} is not an Edge Impulse sample: it has no payload. Save its numbers as "
                "CSV, or pass --data_format=text if it is prose."
            )
        payload = document["payload"]
        names = [tidy(sensor["name"]) for sensor in payload["sensors"]]
        interval, values = float(payload["interval_ms"]), payload["values"]
        limits.FEATURES.check(len(names), path)
        if not 0 < interval < np.inf or len({_TIME, *names}) <= len(names):
            raise ValueError("interval_ms must be above 0, and each sensor needs its own name")
        for rows in store.spans(len(values), len(names)) if values else ():
            # With one sensor, a row may be a bare number.
            some = [row if isinstance(row, list | tuple) else [row] for row in values[rows]]
            if any(len(row) != len(names) or {list, tuple} & {*map(type, row)} for row in some):
                raise ValueError(f"each row of values must hold {len(names)} numbers")
            times = {_TIME: (rows.start + np.arange(len(some))) * interval}
            columns = dict(zip(names, np.array(some, float).T, strict=True))
            yield array_block(str(path), times | columns, rows.start)
