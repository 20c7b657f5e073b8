"""Tells clocks from the readings that look like them, by the columns beside them."""

from dataclasses import replace

import numpy as np

from pipelines.data.options import DataError, DataOptions
from pipelines.data.tables.blocks import Block
from pipelines.data.tables.cells import Numbers
from pipelines.data.tables.clocks import first_numbers, is_unix_time, ticks, unix_unit
from pipelines.data.tables.times import Times


def is_meter(block: Block, name: str, clock: list[str], options: DataOptions) -> bool:
    """Whether numbers of the size of Unix time do not keep step with a real clock."""
    values = first_numbers(block.columns[name])
    if not is_unix_time(values):
        return False
    seconds, verdicts = values / unix_unit(values[0]), []
    for order in [options.date_order] if options.date_order else ["dmy", "mdy"]:
        times = Times(replace(options, date_order=order))
        try:
            real = times.past_midnight(times.read(block, clock, Numbers(options)))[: len(seconds)]
        except DataError:
            continue
        steps = np.abs(np.diff(real))
        # A date of birth or of calibration is no clock to judge by.
        if len(real) == len(seconds) and np.mean(steps > 0) >= 0.02:
            drift = np.ptp(np.quantile(seconds - real, [0.05, 0.95]))
            verdicts.append(drift > np.ptp(real) / 20 + np.median(steps[steps > 0]))
    return bool(verdicts) and all(verdicts)


def refuse_restarting_clock(block: Block, name: str, label: str) -> None:
    """Stops at a column that ticks, and starts over wherever the label changes."""
    if not ticks(block.columns[name], restarts=True):
        return
    restarts = np.diff(first_numbers(block.columns[name])) < 0
    labels = np.array(block.texts(label, count=len(restarts) + 1), object)
    if len(labels) <= len(restarts):
        return
    changes = labels[1:] != labels[:-1]
    if changes.any() and restarts[changes].all():
        raise DataError(
            f"{block.source}, column {name!r} starts over wherever the label changes. If it is "
            "each trial's clock, number the trials in a column for --sequence_column, or pass "
            f"--ignore_columns={name} to read them as one. If it is a reading, list the inputs "
            "in --feature_columns."
        )
