"""Cuts long recordings between their events, so that each event keeps what is around it."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

import numpy as np

from pipelines.data.labels.events import NOTHING, SHORTEST_REACH, LabelRuns
from pipelines.data.recordings import Recording

METHOD = "by time, between events"
_MARGIN = 4  # In usual events: what stays with one on either side, if the next is not nearer.


def held_out(
    recordings: list[Recording], fraction: float
) -> tuple[list[Recording], list[Recording]]:
    """What is kept; and the last events of each class, with the last of the rows far from any."""
    kept, held = _dealt(recordings, lambda n: [max(n - max(round(fraction * n), 1), 1)], parts=2)
    return kept, held


def in_folds(recordings: list[Recording], folds: int) -> list[list[Recording]]:
    return _dealt(recordings, lambda n: [-(-n * k // folds) for k in range(1, folds)], folds)


def _dealt(
    recordings: list[Recording], edges: Callable[[int], Sequence[int]], parts: int
) -> list[list[Recording]]:
    """`edges` says how many of a class's stretches come before each part but the first."""
    events = [_events(one) for one in recordings]
    lengths = np.concatenate([one.stop - one.start for one in events])
    margin = _MARGIN * max(int(np.median(lengths)) if len(lengths) else 0, SHORTEST_REACH)
    each = [[*_stretches(own, len(r), margin)] for r, own in zip(recordings, events, strict=True)]
    totals, seen = Counter(label for own in each for *_, label in own), Counter[int]()
    bounds = {label: edges(total) for label, total in totals.items()}

    def part_of(stretch: tuple[int, int, int]) -> int:
        seen[label := stretch[2]] += 1
        return sum(seen[label] > bound for bound in bounds[label])

    dealt: list[list[Recording]] = [[] for _ in range(parts)]
    for recording, own in zip(recordings, each, strict=True):
        for part, group in groupby(own, part_of):
            together = list(group)
            dealt[part].append(recording.cut(together[0][0], together[-1][1]))
    return dealt


def _events(recording: Recording) -> LabelRuns:
    return LabelRuns.of(np.broadcast_to(np.asarray(recording.labels), len(recording))).events


def _stretches(events: LabelRuns, rows: int, margin: int) -> Iterator[tuple[int, int, int]]:
    """Start, stop and class of the pieces that cover a recording. Each holds one event or none."""
    starts, stops, labels = (field.tolist() for field in events)
    done = 0
    for start, stop, label, following in zip(starts, stops, labels, [*starts[1:], 0], strict=False):
        while start - done >= 2 * margin:
            yield done, (done := done + margin), NOTHING
        end = (stop + following + 1) // 2 if following else rows
        yield done, (done := stop + margin if end - stop >= 2 * margin else end), label
    while done < rows:
        yield done, (done := done + margin if rows - done >= 2 * margin else rows), NOTHING
