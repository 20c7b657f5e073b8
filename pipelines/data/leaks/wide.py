"""Tables in which time runs along the rows, so that each row is a whole sequence."""

import numpy as np

from pipelines.data.options import DataError
from pipelines.data.plumbing.names import offer
from pipelines.data.recordings import Corpus, ReadRequest

_FEWEST_COLUMNS = 16
_ROWS = 500
_SMOOTHER = 2


def check_direction(corpus: Corpus, request: ReadRequest) -> None:
    """Stops where neighbouring columns are far more alike than neighbouring rows."""
    longest = max(corpus.recordings, key=len)
    measured = [i for i, column in enumerate(corpus.columns) if column.categories is None]
    is_decided = longest.times is not None or (request.task and request.label_spec.per_step)
    if is_decided or not corpus.label_columns or min(len(measured), len(longest)) < _FEWEST_COLUMNS:
        return
    values = np.nan_to_num(longest.values[:_ROWS, measured].astype(float))
    across, down = (np.abs(np.diff(values, axis=axis)).mean() for axis in (1, 0))
    if down > _SMOOTHER * across:
        label = offer("label_column", [corpus.label_columns[0].name])
        raise DataError(
            f"The {len(measured)} columns of {longest.file.path} follow each other as the steps of "
            "a signal do, and its rows do not. If each row is a sequence, pass --data_format=ucr "
            f"{label}. If each row is one step, name a task with a label at every step, such as "
            "--task=tag."
        )
