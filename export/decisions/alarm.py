"""The anomaly alarm: a score, a threshold that adapts to normal data, and one event a fault."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from export.decisions.numbers import LARGEST, fixed, is_nan, scaled
from export.decisions.rule import NONE, Values
from export.decisions.sensors import LOSS, SensorWatch, Vigil, is_sparse, watch
from export.plumbing.errors import UserError

LONGEST_WINDOW = 100_000
LONGEST_HOLD_OFF = 10_000_000
HIGHEST_SCORE = 2**29
WHOLE = LARGEST  # 100%, for the settings that are shares.

_LARGEST_GAIN = 3e38
_BINS = 64
_OCTAVE = 1024  # Marks on the histogram's scale.
_SLOWER = 8  # How much longer the hold-off takes above the release level than below it.


@dataclass(kw_only=True)
class Watch(Vigil):
    """The memory of an `Alarm`.

    Attributes:
        forecast: the previous step's, if it `has_forecast`.
        worst: the output that missed most, when one last missed by over the threshold.
        errors: the window's, as a ring in which `oldest` is due to be replaced.
        rest: the errors sum to exactly `score * window + rest`, so the score never drifts.
        warming: the steps of the warm-up that are left.
        recovering: the same after a dead sensor, when they do not even have an error.
        evidence: the score's excess over the threshold, summed.
        hold: what is left of the hold-off. The alarm is on while there is any.
        adapting, skipping: the steps that are left of `adapt` and of `skip`.
        stale: the steps until the score is fit to learn from again.
        counts: a histogram of the marks of the scores learnt, which run from `lowest` to
            `highest`. Bin `i` has those for which `mark >> shift` is `(lowest >> shift) + i`.
        outcome: see `adapted`.
    """

    forecast: list[float]
    has_forecast: list[int]
    worst: int = 0
    errors: list[int]
    oldest: int = 0
    rest: int = 0
    warming: int = 0
    recovering: int = 0
    evidence: int = 0
    hold: int = 0
    adapting: int = 0
    skipping: int = 0
    stale: int = 0
    counts: list[int]
    learnt: int = 0
    lowest: int = 0
    highest: int = 0
    shift: int = 0
    outcome: int = 0


@dataclass(frozen=True)
class Alarm(SensorWatch):
    """The score is how far the latest forecasts missed. While it is over the threshold, the label
    is the output that missed most; else there is none. An event is the start of an alarm. One
    without a label says that a sensor is dead, and the score is then negative until it lives again.

    A step's error is the root mean square of (value - forecast) / unit, and the score is the mean
    of the last `window` errors. With squares, the sharp peaks of a normal signal would drown a
    long, mild departure from it.

    Attributes:
        targets: for each output, the input whose next value it forecasts.
        gains: for each output, `one / unit`.
        bases: for each output, the input without which its forecast does not count; or empty.
        release: the share of the threshold at which the score is plainly normal again.
        hold_off: the steps at or under that level that end an alarm.
        warm_up: the steps after a reset in which the model is not yet trusted to raise one.
        share: of the normal steps that an adapted threshold leaves above it.
    """

    targets: tuple[int, ...]
    gains: tuple[float, ...]
    window: int
    threshold: int
    bases: tuple[int, ...] = ()
    release: int = WHOLE
    hold_off: int = 0
    warm_up: int = 0
    share: int = WHOLE // 100

    one: ClassVar[int] = 2**16
    commands: ClassVar[tuple[str, ...]] = ("adapt", "skip", "adapted", "alarm_is_on", "dead_input")
    no_label: ClassVar[str] = "dead sensor"
    kept: ClassVar[tuple[str, ...]] = (
        *("threshold", "adapting", "skipping", "outcome"),
        *("counts", "learnt", "lowest", "highest", "shift"),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.targets or {len(self.gains), len(self.bases or self.gains)} != {self.outputs}:
            raise UserError("An alarm needs targets, and a gain and any base for each of them.")
        limits = {
            "window": (1, LONGEST_WINDOW),
            "threshold": (0, HIGHEST_SCORE),
            "release": (0, WHOLE),
            "hold_off": (0, LONGEST_HOLD_OFF),
            "warm_up": (0, LARGEST),
            "share": (0, WHOLE - 1),
        }
        for name, (low, high) in limits.items():
            if not low <= (value := getattr(self, name)) <= high:
                raise UserError(f"An alarm's {name} must be from {low} to {high:,}, not {value}.")
        if min(self.targets + self.bases) < 0:
            raise UserError("An alarm's targets and bases count the inputs from 0.")
        if len(self.longest_gaps) not in (0, self.inputs):
            raise UserError("An alarm that watches its inputs must watch its targets and bases.")

    @classmethod
    def of(
        cls,
        targets: Sequence[int],
        unit: Sequence[float],
        window: int,
        threshold: float,
        false_alarm_rate: float,
        **settings: Any,
    ) -> Self:
        """From the figures that a run states."""
        gains = tuple(min(cls.one / one, _LARGEST_GAIN) for one in unit)
        level, share = min(int(threshold * cls.one), HIGHEST_SCORE), int(false_alarm_rate * WHOLE)
        return cls(tuple(targets), gains, window, level, share=share, **settings)

    @property
    def inputs(self) -> int:
        return max(max(self.targets + self.bases) + 1, len(self.longest_gaps))

    @property
    def feeds(self) -> bool:
        return bool(self.longest_gaps)

    @property
    def foreseen(self) -> list[int]:
        return [i for i in self.targets if not is_sparse(self, i)]

    @property
    def outputs(self) -> int:
        return len(self.targets)

    @property
    def fewest_steps(self) -> int:
        """The shortest stretch that `adapt` takes after a reset."""
        return max(self.warm_up, self.window + 1) + _fewest_scores(self)

    def start(self) -> Watch:
        return Watch(
            threshold=self.threshold,
            forecast=[0.0] * self.outputs,
            has_forecast=[0] * self.outputs,
            errors=[0] * self.window,
            warming=self.warm_up,
            counts=[0] * _BINS,
            last=[0.0] * len(self.longest_gaps),
            lost=[0] * len(self.longest_gaps),
            still=[0] * len(self.longest_gaps),
        )

    def fed(self, m: Watch, x: Values, i: int) -> float:
        """A lost value is what the model expected, so that a gap leaves no trace in its state."""
        if not is_nan(x[i]) or m.started == 0 or i >= len(self.longest_gaps):
            return x[i]
        for k in range(len(self.targets)):
            if self.targets[k] == i and not is_sparse(self, i) and not is_nan(m.forecast[k]):
                return m.forecast[k]
        return m.last[i]

    def step(self, m: Watch, x: Values, y: Values) -> int:
        watches = len(self.longest_gaps) > 0
        if watches:
            was_dead = m.dead != NONE
            watch(self, m, x)
            if was_dead or m.dead != NONE:
                _rest(self, m, was_dead)
                return int(not was_dead)
        error = -1 if m.recovering > 0 else _error(self, m, x)
        m.recovering = max(m.recovering - 1, 0)
        if error >= 0 or not watches:  # Zeros for lost values would hide a fault.
            _average(self, m, max(error, 0))
        for i in range(len(self.targets)):
            m.forecast[i] = y[i]
            m.has_forecast[i] = 1
        for i in range(len(self.bases)):
            if is_nan(x[self.bases[i]]):
                m.has_forecast[i] = 0
        event = 0
        m.label = NONE
        if m.adapting > 0:
            _learn(self, m, error)
        else:
            if m.score > m.threshold:
                m.label = m.worst
            if error >= 0 and m.warming == 0:
                event = _sound(self, m)
        m.warming = max(m.warming - 1, 0)
        return event

    def adapt(self, m: Watch, steps: int) -> int:
        """Takes the next so many samples as normal, and then sets the threshold from them. They
        raise no alarm. Returns 1, or 0 if they are too few: then nothing adapts."""
        for i in range(_BINS):
            m.counts[i] = 0
        m.learnt = 0
        m.shift = 0
        m.skipping = 0
        m.stale = self.window
        m.adapting = 0
        m.outcome = -1
        if steps < max(m.warming, self.window + 1) + _fewest_scores(self):
            return 0
        m.adapting = steps
        m.outcome = 0
        m.evidence = 0
        m.hold = 0
        return 1

    def skip(self, m: Watch, steps: int) -> None:
        """While the threshold adapts: the next so many samples are not normal. Leave them out."""
        m.skipping = max(steps, 0)

    def adapted(self, m: Watch) -> int:
        """1 once adapt has set the threshold, and 0 until then. -1 if it has failed and left the
        threshold as it was: too few samples were usable, or their scores were off the scale."""
        return m.outcome

    def alarm_is_on(self, m: Watch) -> int:
        """1 from an event until the signal has been normal for the hold-off, and while a sensor is
        dead; else 0."""
        return int(m.hold > 0 or m.dead != NONE)

    def dead_input(self, m: Watch) -> int:
        """The place in x of a sensor that is dead, since it gives NaN or is stuck; or else -1."""
        return m.dead


def dead_input_at(score: float) -> int:
    """What `dead_input` was at a step with this score."""
    return round(-score * Alarm.one) - 1 if score < 0 else NONE


def _rest(rule: Alarm, m: Watch, was_dead: bool) -> None:
    """A step with a dead sensor. Afterwards the model starts afresh, and an alarm goes on."""
    if not was_dead:
        for i in range(rule.window):
            m.errors[i] = 0
    for i in range(len(rule.targets)):
        m.forecast[i] = m.last[rule.targets[i]]
        m.has_forecast[i] = 0
    m.label = NONE
    m.score = -1 - m.dead
    m.rest = 0
    m.evidence = 0
    m.recovering = rule.warm_up
    if m.adapting > 0:
        _learn(rule, m, -1)


def _miss(rule: Alarm, m: Watch, x: Values, i: int) -> int:
    """One output's, or -1 if it has none. A model that answers NaN has missed by the most."""
    value = x[rule.targets[i]]
    if is_nan(value) or m.has_forecast[i] == 0:
        return -1
    if len(rule.longest_gaps) > 0 and m.lost[rule.targets[i]] > LOSS:
        return -1  # The longer a gap, the longer the model takes to find its place again.
    if is_nan(m.forecast[i]):
        return HIGHEST_SCORE
    return min(abs(fixed(value, m.forecast[i], rule.gains[i])), HIGHEST_SCORE)


def _error(rule: Alarm, m: Watch, x: Values) -> int:
    """The root mean square of the misses, or -1 if there is none."""
    outputs = len(rule.targets)
    largest = -1
    for i in range(outputs):
        miss = _miss(rule, m, x, i)
        if miss > max(largest, m.threshold):
            m.worst = i
        largest = max(largest, miss)
    if largest <= 0 or outputs == 1:
        return largest
    shift = 0  # Small misses would lose their digits in the squares.
    while largest <= HIGHEST_SCORE >> (shift + 1):
        shift += 1
    mean = 0
    rest = 0
    for i in range(outputs):
        miss = max(_miss(rule, m, x, i), 0) << shift
        rest += scaled(miss, miss, HIGHEST_SCORE)
        mean += rest // outputs
        rest %= outputs
    root = largest << shift
    while root > 0:  # Newton's method, from above.
        lower = (root + scaled(mean, HIGHEST_SCORE, root)) >> 1
        if lower >= root:
            break
        root = lower
    return root >> shift


def _average(rule: Alarm, m: Watch, error: int) -> None:
    m.rest += error - m.errors[m.oldest]
    m.score += m.rest // rule.window
    m.rest %= rule.window
    m.errors[m.oldest] = error
    m.oldest = m.oldest + 1 if m.oldest + 1 < rule.window else 0


def _sound(rule: Alarm, m: Watch) -> int:
    """1 if an alarm starts. The brief, slight excesses of normal data start none."""
    threshold = min(max(m.threshold, 0), HIGHEST_SCORE)
    release = scaled(threshold, rule.release, WHOLE)
    enough = scaled(threshold - release, rule.window, 1)
    full = rule.hold_off * _SLOWER + 1
    m.evidence = max(min(m.evidence, enough) + m.score - threshold, 0)
    if m.evidence > enough:
        was_off = m.hold == 0
        m.hold = full
        return int(was_off)
    if m.score <= release:
        m.hold = 0 if m.hold <= _SLOWER + 1 else m.hold - _SLOWER
    elif m.score <= threshold:
        m.hold = max(m.hold - 1, 0)
    elif m.hold > 0:
        # A flag wins back several steps, but normal data's flags must win far fewer than pass.
        m.hold = min(m.hold + scaled(_SLOWER, WHOLE // 12, max(rule.share, WHOLE // 100)), full)
    return 0


def _fewest_scores(rule: Alarm) -> int:
    """Enough to have one above the threshold, and to be more than a few windows' chance."""
    fewest = max(10 * rule.window, 100)
    return fewest if rule.share == 0 else max(fewest, min(WHOLE // rule.share, WHOLE >> 1))


def _learn(rule: Alarm, m: Watch, error: int) -> None:
    """A score is left out while its window holds a skipped step, or the zeros of a gap."""
    if m.skipping > 0:
        m.skipping -= 1
        m.stale = rule.window
    elif error < 0:
        m.stale = min(m.stale + 1, rule.window)
    elif m.stale > 0:
        m.stale -= 1
    elif m.warming == 0:
        _count(m, _mark(m.score))
    m.adapting -= 1
    if m.adapting == 0:
        m.outcome = -1
        if m.learnt >= _fewest_scores(rule):
            threshold = _score_at(_quantile(m, scaled(m.learnt, rule.share, WHOLE)))
            if threshold < HIGHEST_SCORE:
                m.threshold = threshold
                m.outcome = 1


def _mark(score: int) -> int:
    """A logarithm, straight within each octave."""
    shift = 0
    while score >> shift >= 2 * _OCTAVE:
        shift += 1
    return shift * _OCTAVE + (score >> shift)


def _score_at(mark: int) -> int:
    shift = max(mark // _OCTAVE - 1, 0)
    return (mark - shift * _OCTAVE) << shift


def _count(m: Watch, mark: int) -> None:
    """The bins widen to just span the marks, so the order of the scores does not matter."""
    if m.learnt == 0:
        m.lowest = mark
        m.highest = mark
    m.learnt += 1
    m.highest = max(m.highest, mark)
    lowest = min(m.lowest, mark)
    while (m.highest >> m.shift) - (lowest >> m.shift) >= _BINS:
        odd = (m.lowest >> m.shift) & 1
        for i in range(_BINS):
            _move(m, i, (i + odd) >> 1)
        m.shift += 1
    up = (m.lowest >> m.shift) - (lowest >> m.shift)
    if up > 0:
        for i in range(up, _BINS):
            _move(m, _BINS - 1 - i, _BINS - 1 - i + up)
    m.lowest = lowest
    m.counts[(mark >> m.shift) - (lowest >> m.shift)] += 1


def _move(m: Watch, source: int, target: int) -> None:
    count = m.counts[source]
    m.counts[source] = 0
    m.counts[target] += count


def _quantile(m: Watch, above: int) -> int:
    """The mark that has so many above it, if those of a bin are spread evenly."""
    i = _BINS - 1
    while m.counts[i] <= above:
        above -= m.counts[i]
        i -= 1
    first = (m.lowest >> m.shift) + i
    bottom = max(first << m.shift, m.lowest)
    top = min((first + 1) << m.shift, m.highest + 1)
    return top - scaled(top - bottom, above, m.counts[i])
