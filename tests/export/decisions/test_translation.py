from dataclasses import dataclass

import numpy as np
import pytest

from export.decisions.numbers import LARGEST, fixed, is_nan, scaled
from export.decisions.rule import Rule, Values, Verdict
from export.decisions.translation import translate
from export.plumbing.errors import ExportError, UserError
from tests.export.c.builds import harsh_steps
from tests.export.decisions.languages import assert_alike_everywhere

STEP = -7


@dataclass(kw_only=True)
class Scratchpad(Verdict):
    last: list[float]
    counts: list[int]
    nothing: list[int]
    level: float = 0.5
    steps: int = 3


def root(value: int) -> int:
    found = 0
    while (found + 1) * (found + 1) <= value:
        found += 1
    return found


def is_odd(value: int) -> bool:
    return value & 1 == 1


def _count(rule: Rule, m: Scratchpad, x: Values, k: int) -> None:
    if is_nan(x[k]):
        return
    m.counts[k] += is_odd(fixed(x[k], m.last[k], rule.gains[k]))
    m.last[k] = x[k]


@dataclass(frozen=True)
class Everything(Rule):
    """Uses all of the subset."""

    gains: tuple[float, ...]
    sizes: tuple[int, ...]
    none: tuple[int, ...] = ()
    unused: int = 1
    gain: float = 1e5

    commands = ("nudge", "steps_so_far")
    kept = ("threshold", "counts")
    inputs, outputs = 2, 1

    def start(self):
        return Scratchpad(threshold=5, last=[0.0] * 2, counts=[0] * 2, nothing=[])

    def nudge(self, m: Scratchpad, by: int, times: int) -> None:
        """Moves the threshold."""
        m.threshold += by * times

    def steps_so_far(self, m: Scratchpad) -> int:
        """Since the reset."""
        return m.steps

    def step(self, m: Scratchpad, x: Values, y: Values) -> int:
        for k in range(len(self.none)):
            m.nothing[k] = self.none[k]
        for k in range(len(self.gains)):
            _count(self, m, x, k)
        value = fixed(y[0], m.level, self.gain)
        kept = y[0]
        m.level = kept if not is_nan(kept) else 0.25
        small = value >> 12
        total = value // STEP % 1000 + value % STEP + (small << 3) - -small + small // 5
        total //= 3
        for k in range(1, 9):
            if k % 2:
                continue
            if k > m.steps:
                break
            total -= self.sizes[k // 8] | k
        is_large = abs(value) == LARGEST
        if is_large and m.steps:
            m.label = 1
        elif -1000 < small <= 0 or False:
            m.label = 2
        else:
            m.label = int(small > 0) + root(min(max(small, 0), 500))
        m.steps += 1
        m.score = total + scaled(value, -value, 3000) + m.counts[0] - m.counts[1] + m.threshold
        return total > m.threshold


def test_all_of_the_subset_gives_the_same_bits_everywhere(all_languages, tmp_path):
    steps = harsh_steps(3, 300)
    commands = [(20, "nudge", [-30, 4]), (50, "reset", []), (60, "steps_so_far", [])]
    rule = Everything((1e6, 3.3), (5, 70_000))
    rows = assert_alike_everywhere(rule, steps[:, :2], steps[:, 2:], tmp_path, commands)
    assert len(np.unique(rows[:, 0])) > 3 and 0.1 < rows[:, 2].mean() < 0.9


def test_a_float_becomes_an_integer_by_cutting_and_saturating():
    values = [1.99, -1.99, np.nan, np.inf, -1e30]
    assert [fixed(v, 0.0, 1.0) for v in values] == [1, -1, 0, LARGEST, -LARGEST]
    assert [scaled(7, k, 2) for k in (1, -1, 2**31 - 1)] == [3, -3, LARGEST]


class Divides(Everything):
    def step(self, m: Scratchpad, x: Values, y: Values) -> int:
        return m.steps / 2


class AddsFloats(Everything):
    def step(self, m: Scratchpad, x: Values, y: Values) -> int:
        m.level = x[0] + y[0]
        return 0


class ComparesFloats(Everything):
    def step(self, m: Scratchpad, x: Values, y: Values) -> int:
        return y[0] > 0


class MeasuresMemory(Everything):
    def step(self, m: Scratchpad, x: Values, y: Values) -> int:
        return len(m.counts)


class OrAsValue(Everything):
    def step(self, m: Scratchpad, x: Values, y: Values) -> int:
        return m.steps or 5


class CountsFromTheEnd(Everything):
    def step(self, m: Scratchpad, x: Values, y: Values) -> int:
        return m.counts[-1]


@pytest.mark.parametrize(
    "kind", [Divides, AddsFloats, ComparesFloats, MeasuresMemory, OrAsValue, CountsFromTheEnd]
)
def test_what_could_differ_between_languages_is_refused(kind):
    with pytest.raises(ExportError, match=f"{kind.__name__}.step cannot be written in C"):
        translate(kind((1, 1), (1, 1)))


@pytest.mark.parametrize("settings", [((np.nan,), ()), ((1e39,), ()), ((), (2**31,)), ((), (0.5,))])
def test_settings_that_32_bits_cannot_hold_are_refused(settings):
    with pytest.raises(UserError, match="32 bits"):
        Everything(*settings)
