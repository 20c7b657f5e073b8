"""Events in an endless stream: a wake word, a keyword or a gesture."""

from dataclasses import dataclass

from export.decisions.numbers import fixed
from export.decisions.rule import NONE, Rule, Values, Verdict
from export.plumbing.errors import UserError

ONE = Rule.one
_LONGEST_SMOOTHING = 2**12


@dataclass(kw_only=True)
class Listening(Verdict):
    recent: list[int]
    sums: list[int]
    place: int = 0
    quiet: int = 0


@dataclass(frozen=True)
class Detector(Rule):
    """An event is a label's smoothed probability reaching the threshold. `label` says which.

    Attributes:
        labels: the outputs that are looked for.
        threshold: a probability, times `one`.
        smoothing: the score is the mean of so many samples' probabilities.
        hold_off: the next event comes only after so many samples below the threshold.
    """

    labels: tuple[int, ...]
    threshold: int
    smoothing: int = 1
    hold_off: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if min(self.labels, default=-1) < 0 or self.hold_off < 1:
            raise UserError("A Detector needs the indices of its labels, and a hold_off from 1 on.")
        if not 1 <= self.smoothing <= _LONGEST_SMOOTHING:
            raise UserError(f"A Detector smooths over 1 to {_LONGEST_SMOOTHING} samples.")

    @property
    def outputs(self) -> int:
        return max(self.labels) + 1

    def start(self) -> Listening:
        sums = [0] * len(self.labels)
        return Listening(threshold=self.threshold, recent=sums * self.smoothing, sums=sums)

    def step(self, m: Listening, x: Values, y: Values) -> int:
        best = 0
        for k in range(len(self.labels)):
            probability = min(max(fixed(y[self.labels[k]], 0.0, ONE), 0), ONE)
            at = k * self.smoothing + m.place
            m.sums[k] += probability - m.recent[at]
            m.recent[at] = probability
            if m.sums[k] > m.sums[best]:
                best = k
        m.place = m.place + 1 if m.place + 1 < self.smoothing else 0
        m.score = m.sums[best] // self.smoothing

        if m.score < m.threshold:
            m.label = NONE
            m.quiet = max(m.quiet - 1, 0)
            return 0
        is_new = m.quiet == 0
        m.label = self.labels[best]
        m.quiet = self.hold_off
        return 1 if is_new else 0
