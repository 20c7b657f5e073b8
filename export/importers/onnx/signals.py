"""Making signals, and the layers that bring given elements together in one."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from export.importers.onnx.elements import (
    TooLarge,
    constants_of,
    own_ids,
    places,
    signal_numbers,
    varies,
)
from export.importers.onnx.plan import Planned

_MOST_ELEMENTS = 2**25  # Of one tensor.
_MOST_IN_ALL = 2**27
_MOST_SIGNALS = 100_000
_MOST_DELAYS = 64  # Of one signal within one step.

Part = tuple[Planned, np.ndarray, np.ndarray]  # A signal, its elements, and where they go.


class NotStepwise(Exception):
    """Elements are no sequence along the axis that they were asked for."""


class Signals:
    """Every signal of one reading of a graph.

    Attributes:
        name: of the node that new signals belong to.
        has_rolled: whether an unrolled loop has become a layer.
        anchor: any signal that is at hand, from which a constant takes the batch size.
    """

    anchor: Planned

    def __init__(self) -> None:
        self.name, self.has_rolled = "", False
        self._all: list[Planned] = []
        self._made: dict[Any, Planned] = {}
        self._elements = 0

    def __getitem__(self, number: int) -> Planned:
        return self._all[number - 1]

    def reserve(self, shape: Sequence[int]) -> None:
        """To call before making an array."""
        self._elements += (size := math.prod(map(int, shape)))
        if size > _MOST_ELEMENTS or self._elements > _MOST_IN_ALL:
            raise TooLarge(
                f"makes a tensor of {size:,} values, where one may hold {_MOST_ELEMENTS:,} and "
                f"all together {_MOST_IN_ALL:,}. Export the model with a smaller example"
            )

    def add(
        self,
        kind: str,
        inputs: Sequence[Planned],
        shape: Sequence[int],
        length: int | None,
        weights: Sequence[np.ndarray] = (),
        tie: Any = None,
        **config: Any,
    ) -> Planned:
        """A new signal, or the one that is computed in the same way already."""
        shape = tuple(map(int, shape))
        key = (kind, tuple(inputs), shape, length, repr(config))
        if key in self._made and inputs and not weights:
            return self._made[key]
        if len(self._all) >= _MOST_SIGNALS:
            raise TooLarge(f"brings the model to more than {_MOST_SIGNALS:,} layers")
        arrays = tuple(np.asarray(weight, np.float32) for weight in weights)
        signal = Planned(kind, tuple(inputs), shape, length, config, arrays, tie, self.name)
        self._all.append(signal)
        signal.number = len(self._all)
        if not weights:
            self._made[key] = signal
        return signal

    def redefine(self, signal: Planned, kind: str, source: Planned, **config: Any) -> None:
        """Has all that read `signal` get the same values from another layer."""
        signal.kind, signal.inputs, signal.config = kind, (source,), config
        signal.weights, signal.tie = (), None

    def time_axis(self, tensors: Sequence[np.ndarray], but: Collection[int] = ()) -> int | None:
        """The axis along which all these ids, of one rank, are sequences; if there is one."""
        steps = [self._steps(ids) for ids in tensors]
        sizes = np.max([ids.shape for ids in tensors], 0)
        # A few delayed copies side by side are a sequence too, so the longest axis goes first.
        for axis in np.argsort(-sizes, kind="stable").tolist():
            if axis in but or not any(varies(one, axis) for one in steps):
                continue
            try:
                for ids in tensors:
                    if ids.shape[axis] > 1:
                        self.sequence(np.moveaxis(ids, axis, 0), (-1,), needs_time=False)
            except NotStepwise:
                continue
            return axis
        return None

    def is_timed(self, ids: np.ndarray) -> bool:
        return any(signal.length is not None for signal in self.behind(ids))

    def behind(self, ids: np.ndarray) -> list[Planned]:
        return [self[int(n)] for n in np.flatnonzero(np.bincount(signal_numbers(ids).ravel())) if n]

    def _steps(self, ids: np.ndarray) -> np.ndarray:
        steps = np.zeros(ids.shape, np.int64)
        for signal in self.behind(ids):
            if signal.length is not None:
                own = signal_numbers(ids) == signal.number
                steps[own] = places(ids[own]) // signal.size
        return steps

    def vector(self, ids: np.ndarray, shape: Sequence[int]) -> Planned:
        """A signal without time that holds `ids`, in `shape`."""
        ids = ids.ravel()
        parts = []
        for signal in self.behind(ids):
            where = np.flatnonzero(signal_numbers(ids) == signal.number)
            wanted = places(ids[where])
            if signal.length is None:
                parts.append((signal, wanted, where))
            elif len(steps := np.unique(wanted // signal.size)) <= 2:
                for step in steps:
                    one = self.add("step", [signal], signal.shape, None, index=int(step))
                    now = wanted // signal.size == step
                    parts.append((one, wanted[now] % signal.size, where[now]))
            else:
                window = self.add("window", [signal], [signal.length * signal.size], None)
                parts.append((window, wanted, where))
        return self._joined(parts, ids, shape, None)

    def sequence(self, ids: np.ndarray, shape: Sequence[int], needs_time: bool = True) -> Planned:
        """A signal over time that holds `ids`, `[time, ...]`, with `shape` at each step.

        Raises:
            NotStepwise: unless each column follows one element of one signal through time.
        """
        length = len(ids)
        ids = ids.reshape(length, -1)
        numbers = signal_numbers(ids)
        owners = numbers.max(0)
        if np.any((numbers != owners) & (ids != np.where(owners, 0, ids[0]))):
            raise NotStepwise
        if varies(ids[:, owners == 0], 0):
            raise NotStepwise
        parts = []
        for signal in self.behind(ids):
            if length == 1 != signal.length:
                raise NotStepwise
            where = np.flatnonzero(owners == signal.number)
            parts += self._followed(signal, ids[:, where], where)
        if not parts and needs_time:
            raise NotStepwise
        return self._joined(parts, ids.max(0), shape, length) if parts else self.anchor

    def _followed(self, signal: Planned, ids: np.ndarray, where: np.ndarray) -> list[Part]:
        """The columns of one signal, in groups that read the same steps of it."""
        steps, columns = np.divmod(places(ids), signal.size)
        wanted = columns.max(0)
        if np.any((columns != wanted) & (ids != 0)):
            raise NotStepwise
        steps[ids == 0] = -1
        parts: list[Part] = []
        left = np.ones(len(where), bool)
        while left.any():
            if len(parts) == _MOST_DELAYS:
                raise NotStepwise
            pattern = steps[:, np.argmax(left)]
            alike = np.all(steps == pattern[:, None], 0)
            parts.append((self._at_steps(signal, pattern), wanted[alike], where[alike]))
            left &= ~alike
        return parts

    def _at_steps(self, signal: Planned, steps: np.ndarray) -> Planned:
        """Those steps of `signal`, where -1 stands for zeros."""
        real = np.flatnonzero(steps >= 0)
        before, after = int(real[0]), len(steps) - 1 - int(real[-1])
        if len(real) + before + after < len(steps):
            raise NotStepwise
        if before or after:
            inner = self._flat(self._at_steps(signal, steps[real]))
            return self.add("padded", [inner], inner.shape, len(steps), padding=(before, after))
        if signal.length is None or (len(steps) > 1 and not varies(steps, 0)):
            one = self.vector(own_ids(signal).reshape(-1, signal.size)[steps[0]], [signal.size])
            if beside := next((s for s in self._all if s.length == len(steps)), None):
                return self.add("repeated", [one, beside], one.shape, len(steps))
            return self.add("repeated", [one], one.shape, len(steps), times=len(steps))
        if (times := int(np.sum(steps == steps[0]))) > 1:
            if not np.array_equal(np.repeat(steps[::times], times), steps):
                raise NotStepwise
            inner = self._flat(self._at_steps(signal, steps[::times]))
            return self.add("upsampled", [inner], inner.shape, len(steps), size=times)
        if steps[-1] < steps[0]:
            flipped = self.add("flipped", [signal], signal.shape, signal.length)
            return self._at_steps(flipped, signal.length - 1 - steps)
        stride = int(steps[1] - steps[0]) if len(steps) > 1 else 1
        if np.any(np.diff(steps) != stride):
            raise NotStepwise
        start, cut = int(steps[0]), signal.length - 1 - int(steps[-1])
        cut *= cut >= stride
        if cut and (causal := self._chomped(signal, cut)):
            signal, cut = causal, 0
        if (start, cut, stride) == (0, 0, 1):
            return signal
        bounds: dict[str, Any] = {"start": start, "cut": cut, "stride": stride}
        return self.add("steps", [signal], signal.shape, len(steps), **bounds)

    def _chomped(self, signal: Planned, cut: int) -> Planned | None:
        """A convolution that is padded and then cut at its end, as one that waits for nothing."""
        if signal.kind != "convolved" or signal.config["strides"] != (1,):
            return None
        (padded,) = signal.inputs
        before, after = padded.config["padding"] if padded.kind == "padded" else (0, 0)
        if after < cut or padded.length is None or signal.length is None:
            return None
        padding = (before, after - cut)
        x = self.add("padded", padded.inputs, padded.shape, padded.length - cut, padding=padding)
        return self.like(signal, [x], signal.length - cut)

    def like(self, signal: Planned, inputs: Sequence[Planned], length: int | None) -> Planned:
        """The layer of `signal`, on other inputs."""
        return self.add(
            signal.kind, inputs, signal.shape, length, signal.weights, signal.tie, **signal.config
        )

    def _joined(
        self,
        parts: list[Part],
        ids: np.ndarray,
        shape: Sequence[int],
        length: int | None,
    ) -> Planned:
        """Puts the `wanted` elements of each part's signal `where` they go, and constants too."""
        shape = np.broadcast_to(0, len(ids)).reshape(shape).shape
        if len(where := np.flatnonzero(signal_numbers(ids) == 0)):
            beside = parts[0][0] if parts else self.anchor
            values = constants_of(ids[where])
            fixed = self.add("fixed", [beside], values.shape, length, [values], trainable=False)
            parts.append((fixed, np.arange(len(where)), where))
        if len(parts) == 1:
            return self.picked(parts[0][0], parts[0][1], shape)
        parts.sort(key=lambda part: part[2][0])
        pieces = [self.picked(signal, wanted, wanted.shape) for signal, wanted, _ in parts]
        whole = self.add("joined", pieces, ids.shape, length)
        return self.picked(whole, np.argsort(np.concatenate([part[2] for part in parts])), shape)

    def _flat(self, signal: Planned) -> Planned:
        return self.picked(signal, np.arange(signal.size), [signal.size])

    def picked(self, signal: Planned, wanted: np.ndarray, shape: Sequence[int]) -> Planned:
        if tuple(shape) == signal.shape and np.array_equal(wanted, np.arange(signal.size)):
            return signal
        return self.add("picked", [signal], shape, signal.length, runs=_runs(wanted))


def _runs(wanted: np.ndarray) -> list[tuple[int, int, int]]:
    """`wanted` as stretches of `(first, count, stride)`."""
    strides = np.append(np.diff(wanted), 0)
    ends = np.append(np.flatnonzero(np.diff(strides[:-1])) + 1, len(wanted) - 1)
    runs, start = [], 0
    while start < len(wanted):
        end = int(ends[min(int(np.searchsorted(ends, start, "right")), len(ends) - 1)])
        runs.append((int(wanted[start]), end + 1 - start, int(strides[start])))
        start = end + 1
    return runs
