"""What follows a recording, so that a model that streams can give its last tokens."""

import numpy as np

from export.audio import LogMel
from export.metadata import Metadata
from export.schedule import StepSchedule


def tail_steps(metadata: Metadata, schedule: StepSchedule | None) -> int:
    """What the model has learnt to wait, and what its convolutions look ahead."""
    ahead = schedule.delay if schedule and not metadata.window else 0
    return metadata.count("label_delay") + ahead


def with_tail(xs: np.ndarray, steps: int, mel: LogMel | None, are_samples: bool) -> np.ndarray:
    """Sound `[time, size]` goes on with silence, and another signal with its last reading."""
    if not mel:
        return np.concatenate([xs, np.repeat(xs[-1:], steps, axis=0)])
    silence = np.full((steps, *xs.shape[1:]), 0 if are_samples else np.log(mel.floor), xs.dtype)
    return np.concatenate([xs, silence])
