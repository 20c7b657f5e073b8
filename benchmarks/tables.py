"""Time to load a long table, in a fresh process: `python -m benchmarks.tables [ROWS ...]`."""

import multiprocessing
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from pipelines.data.loading import load
from pipelines.data.options import DataOptions

CHANNELS = 6
FORMS = ("plain.csv", "european.csv", "plain.parquet")
_ROWS_AT_ONCE = 250_000


def batches(rows: int) -> Iterator[pa.Table]:
    """A 50 Hz log: a timestamp, six channels with a few gaps, and a label that is a word."""
    random = np.random.default_rng(0)
    for start in range(0, rows, _ROWS_AT_ONCE):
        index = np.arange(start, min(start + _ROWS_AT_ONCE, rows))
        columns = {"time": pa.array(np.datetime64("2024-01-13T00:00:00.000") + 20 * index)}
        for channel in range(CHANNELS):
            values = random.normal(size=len(index)).round(4)
            columns[f"sensor_{channel}"] = pa.array(values, mask=random.random(len(index)) < 1e-4)
        columns["activity"] = pa.array(["walk", "sit", "run"]).take(index // 500 % 3)
        yield pa.table(columns)


def european(table: pa.Table) -> pa.Table:
    """Day-first dates and decimal commas."""
    columns = {
        n: pc.replace_substring(table[n].cast("string"), ".", ",") for n in table.schema.names
    }
    columns["time"] = pc.replace_substring_regex(columns["time"], r"^(....)-(..)-(..)", r"\3/\2/\1")
    return pa.table(columns)


def write(path: Path, rows: int) -> None:
    tables, separator = batches(rows), ","
    if path.stem == "european":
        tables, separator = map(european, tables), ";"
    first = next(tables)
    if path.suffix == ".parquet":
        writer = pyarrow.parquet.ParquetWriter(path, first.schema)
    else:
        options = pyarrow.csv.WriteOptions(delimiter=separator, quoting_style="none")
        writer = pyarrow.csv.CSVWriter(path, first.schema, write_options=options)
    with writer:
        writer.write(first)
        for table in tables:
            writer.write(table)


def measure(warm_up: Path, path: Path) -> tuple[float, float]:
    """Wall seconds and CPU seconds to load `path`."""
    load(DataOptions(data=str(warm_up)))
    wall, cpu = time.perf_counter(), time.process_time()
    load(DataOptions(data=str(path)))
    return time.perf_counter() - wall, time.process_time() - cpu


def run(form: str, rows: int, folder: Path) -> tuple[float, float]:
    warm_up, path = folder / "small" / form, folder / form
    warm_up.parent.mkdir(exist_ok=True)
    write(warm_up, 5_000)
    write(path, rows)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, warm_up, path).result()


def main() -> None:
    print("| Table | Rows | Seconds | CPU seconds |")
    print("|---|---|---|---|")
    for rows in [int(text) for text in sys.argv[1:]] or [1_000_000, 10_000_000]:
        for form in FORMS:
            with tempfile.TemporaryDirectory() as folder:
                wall, cpu = run(form, rows, Path(folder))
            print(f"| {form} | {rows:,} | {wall:.1f} | {cpu:.1f} |")


if __name__ == "__main__":
    main()
