"""The trials of the TFLite Micro self-test, chosen so that an op that returns zeros fails one.

A trial is one step from made-up inputs *and states*, after which some values of `y` and of the
next states must lie within bounds. No rounding builds up over steps, no gate or softmax can hide
what comes before it, and a slow memory need not be filled first.

Each fault is simulated: one op zeroed, or every op of one type. A *witness* of a fault is a value
that it moves further than correct kernels can, so that a bound fits between. Random trials give
most faults a witness. For each of the rest, a search finds inputs that show it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from export.bundles.simulation import Simulation
from export.quantize.integer import to_int16
from export.tflite.branching import without_branches
from export.tflite.flatbuffer import unpack
from export.tflite.runtimes import LiteRT

# The size of `x` and of the states in the random trials, as shares of their ranges.
_RANDOM_SIZES = ((1 / 4, 1 / 4), (1 / 32, 1 / 32), (1, 1), (1 / 4, 1 / 64), (1 / 64, 1))
_ALWAYS_KEPT = 2
# Of each tensor, a trial checks this many values besides the witnesses, to notice other faults.
_SPOT_CHECKS = 8
# How often a step is simulated with random rounding: as it should be, and with each fault.
_ROUNDINGS = 32
_FAULTY_ROUNDINGS = 6
# The search for a witness ends at this margin. Any above 1 will do if there is no better.
_AMPLE = 4.0
# A smaller effect than this, in counts, is not worth examining.
_VISIBLE = 2.0**-8
_SEARCH_ROUNDS = 16
_SEARCH_WIDTH = 48


@dataclass(frozen=True)
class Trial:
    """From `inputs`, each output at one of `places` must lie from its `low` to its `high`.

    Inputs are `x`, the states and any flags end to end, and outputs `y` and the next states.
    """

    inputs: np.ndarray
    places: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True, eq=False)
class _Step:
    """LiteRT's `outputs` for `inputs`, and how far correct kernels may lie from each."""

    inputs: np.ndarray
    outputs: np.ndarray
    noise: np.ndarray


@dataclass(frozen=True)
class _Witness:
    """A fault moves the output at `place` by at least `margin` times its noise."""

    step: _Step
    place: int
    margin: float


def choose_trials(content: bytes, token_count: int) -> list[Trial]:
    """For micro.tflite's `content`. The same file always gets the same trials."""
    search = _Search(content, token_count)
    steps = [search.examine(inputs) for inputs in search.random_inputs(np.array(_RANDOM_SIZES))]
    for fault in range(len(search.faults)):
        for inputs in search.revealing(fault):
            steps.append(search.examine(inputs))
    witnesses = [witness for witness in search.witnesses.values() if witness.margin > 1]
    kept = {*steps[:_ALWAYS_KEPT], *(witness.step for witness in witnesses)}
    sizes = search.simulation.output_sizes
    return [_trial(step, witnesses, sizes) for step in steps if step in kept]


def _trial(step: _Step, witnesses: list[_Witness], sizes: list[int]) -> Trial:
    tolerance = 4 * step.noise + 16
    tensors = np.split(np.arange(sum(sizes)), np.cumsum(sizes[:-1]))
    places = {p for t in tensors for p in t[np.linspace(0, len(t) - 1, _SPOT_CHECKS, dtype=int)]}
    for witness in (witness for witness in witnesses if witness.step is step):
        place = witness.place
        places.add(place)
        tolerance[place] = min(tolerance[place], max(witness.margin / 2, 1) * step.noise[place])
    chosen = np.array(sorted(places))
    expected, allowed = step.outputs[chosen], np.floor(tolerance[chosen])
    return Trial(step.inputs, chosen, to_int16(expected - allowed), to_int16(expected + allowed))


class _Search:
    """Keeps the best witness so far of each of the `faults`, `[faults, ops]`."""

    def __init__(self, content: bytes, token_count: int) -> None:
        self.simulation = Simulation(without_branches(unpack(content)))
        names = np.array(self.simulation.names)
        self.faults = np.vstack(
            [np.eye(len(names), dtype=bool), np.unique(names)[:, None] == names]
        )
        self.witnesses: dict[int, _Witness] = {}
        self._no_fault = np.zeros((1, len(names)), bool)
        self._token_count = token_count
        self._random = np.random.default_rng(0)
        self._litert = LiteRT(content)
        self._litert.allocate()

    def random_inputs(self, shares: np.ndarray) -> np.ndarray:
        """`[rows, inputs]`, given the sizes `[rows, 2]` of `x` and the states."""
        x, *states = self.simulation.input_sizes
        sizes = 32767 * np.repeat(shares, [x, sum(states)], axis=1)
        return self._valid(sizes * self._random.uniform(-1, 1, sizes.shape))

    def examine(self, inputs: np.ndarray) -> _Step:
        """Runs one step, and keeps it as the witness of the faults that it shows best."""
        outputs = self._run(inputs)
        right = self._deviations(inputs, outputs, self._no_fault, _ROUNDINGS)
        step = _Step(inputs, outputs, np.maximum(1.5 * right.max(axis=(0, 1)), 1))
        faults = [fault for fault in range(len(self.faults)) if self._margin(fault) < _AMPLE]
        wrong = self._deviations(inputs, outputs, self.faults[faults], _FAULTY_ROUNDINGS)
        for fault, effects in zip(faults, wrong.min(axis=1), strict=True):
            margins = effects / step.noise
            if margins.max() > self._margin(fault):
                self.witnesses[fault] = _Witness(step, int(margins.argmax()), margins.max())
        return step

    def revealing(self, fault: int) -> Iterator[np.ndarray]:
        """Inputs at which the fault moves an output ever further, until it has an ample witness.

        Each round samples around the best inputs so far, then along the slope of those samples.
        """
        if self._margin(fault) >= _AMPLE:
            return
        random, width = self._random, _SEARCH_WIDTH
        cloud = self.random_inputs(2 ** random.uniform(-6, 2, (width, 2)))
        effects = self._effects(cloud, fault)
        best, effect, shown = cloud[effects.argmax()], effects.max(), _VISIBLE
        for _ in range(_SEARCH_ROUNDS):
            if effect > 1.25 * shown:
                shown = effect
                yield best
            if self._margin(fault) >= _AMPLE or not effect:
                return
            moves = random.normal(size=cloud.shape)
            cloud = self._valid(best + 2 ** random.uniform(8, 13) * moves)
            effects = self._effects(cloud, fault)
            slope = (effects.argsort().argsort() - (width - 1) / 2) @ moves
            line = self._valid(
                best + np.geomspace(64, 65536, 16)[:, None] * slope / np.abs(slope).mean()
            )
            effects = np.hstack([effect, effects, self._effects(line, fault)])
            best, effect = np.vstack([best, cloud, line])[effects.argmax()], effects.max()
        yield best

    def _margin(self, fault: int) -> float:
        return self.witnesses[fault].margin if fault in self.witnesses else 0.0

    def _deviations(
        self, inputs: np.ndarray, outputs: np.ndarray, faults: np.ndarray, roundings: int
    ) -> np.ndarray:
        """How far from `outputs` the step lands, `[faults, roundings, outputs]`."""
        zeroed = np.repeat(faults, roundings, axis=0)
        noisy = self.simulation.noisy(np.tile(inputs, (len(zeroed), 1)), zeroed, self._random)
        return np.abs(noisy - outputs).reshape(len(faults), roundings, len(outputs))

    def _effects(self, inputs: np.ndarray, fault: int) -> np.ndarray:
        """How far the fault moves any output, for each row of `inputs`."""
        zeroed = np.vstack([self._no_fault, self.faults[fault]]).repeat(len(inputs), axis=0)
        right, wrong = np.split(self.simulation.smooth(np.vstack([inputs, inputs]), zeroed), 2)
        return np.abs(wrong - right).max(axis=1)

    def _valid(self, inputs: np.ndarray) -> np.ndarray:
        """Whole numbers within 16 bits. Token ids and flags have no order, so they are drawn."""
        counts = to_int16(inputs).astype(np.int64)
        if self._token_count:
            counts[:, 0] = self._random.integers(self._token_count, size=len(counts))
        if flags := len(self._litert.inputs) - len(self._litert.outputs):
            counts[:, -flags:] = self._random.random((len(counts), flags)) < 0.75
        return counts

    def _run(self, inputs: np.ndarray) -> np.ndarray:
        parts = np.split(inputs, np.cumsum(self.simulation.input_sizes[:-1]))
        pairs = zip(parts, self._litert.inputs, strict=True)
        tensors = [part.astype(t["dtype"]).reshape(t["shape"]) for part, t in pairs]
        return np.concatenate(self._litert(*tensors), axis=None).astype(np.int64)
