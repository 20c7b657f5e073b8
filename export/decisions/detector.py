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
    wait: int = 0
    quiet: int = 0


@dataclass(frozen=True)
class Detector(Rule):
    """An event is the labels' smoothed probability reaching the threshold. `label` says which.

    Their probabilities are added up, so that an event between two labels is not lost.

    Attributes:
        labels: the outputs that are looked for.
        threshold: a probability, times `one`.
        smoothing: the score is the mean over so many samples.
        hold_off: the next event comes only after so many samples below the threshold.
        every: it reads the outputs at the first sample and then at each so many: a model's stride.
    """

    labels: tuple[int, ...]
    threshold: int
    smoothing: int = 1
    hold_off: int = 1
    every: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if min(self.labels, default=-1) < 0 or self.hold_off < 1:
            raise UserError("A Detector needs the indices of its labels, and a hold_off from 1 on.")
        count, rest = divmod(self.smoothing, self.every) if self.every > 0 else (0, 0)
        if rest or not 1 <= count <= _LONGEST_SMOOTHING:
            raise UserError(
                f"A Detector smooths over 1 to {_LONGEST_SMOOTHING} times `every` samples."
            )

    @property
    def outputs(self) -> int:
        return max(self.labels) + 1

    def start(self) -> Listening:
        sums = [0] * len(self.labels)
        recent = sums * (self.smoothing // self.every)
        return Listening(threshold=self.threshold, recent=recent, sums=sums)

    def step(self, m: Listening, x: Values, y: Values) -> int:
        if m.wait > 0:
            m.wait -= 1
            if m.label == NONE:
                m.quiet = max(m.quiet - 1, 0)
            return 0
        m.wait = self.every - 1

        count = self.smoothing // self.every
        best = 0
        total = 0
        for k in range(len(self.labels)):
            probability = min(max(fixed(y[self.labels[k]], 0.0, ONE), 0), ONE)
            at = k * count + m.place
            m.sums[k] += probability - m.recent[at]
            m.recent[at] = probability
            total = min(total + m.sums[k], count * ONE)
            if m.sums[k] > m.sums[best]:
                best = k
        m.place = m.place + 1 if m.place + 1 < count else 0
        m.score = total // count

        if m.score < m.threshold:
            m.label = NONE
            m.quiet = max(m.quiet - 1, 0)
            return 0
        is_new = m.quiet == 0
        m.label = self.labels[best]
        m.quiet = self.hold_off
        return 1 if is_new else 0
