"""micro.tflite beside Keras on one long stream: whether its error grows, and its states fit."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np

import export
from export.sequences import sample_indices
from export.tflite.runtimes import LiteRT
from export.verification.checks import INT8_TOLERANCE, OutputScales
from kgate.streaming import StreamedModel
from pipelines.data import store
from pipelines.report import charts
from pipelines.report.parts import Panel, Section, Table
from pipelines.run.outcome import Outcome
from pipelines.training.fit import Trained

_TITLE = "Integers against floats"
_BLOCKS = 100
# The stream is as long as this many multiplications allow, within these numbers of steps a block.
_WORK, _BLOCK_STEPS = 1e9, (5, 50)
_INT16_MAX = np.iinfo(np.int16).max
_ERROR_LIMITS = (1e-6, 1e4)


@dataclass(frozen=True)
class StateDrift:
    """One state of the integer model.

    Attributes:
        limit: The largest value that its int16 holds.
        used: `[time]`, its largest unit as a share of `limit`.
        clipped: `[time]`, how many of its units are saturated.
    """

    name: str
    limit: float
    used: np.ndarray
    clipped: np.ndarray


@dataclass(frozen=True)
class Drift:
    """`errors` is `[time]`: the root mean square error, as a share of how much outputs vary."""

    errors: np.ndarray
    states: list[StateDrift]


def sections(outcome: Outcome) -> Iterator[Section]:
    micro = outcome.export.targets.get("micro")
    if not (micro and micro.checks):
        yield Section(_TITLE, "This run has no micro.tflite that runs, so nothing was compared.")
        return
    if not outcome.trained.runner.streams:
        yield Section(_TITLE, "The model takes whole sequences, so no endless stream was compared.")
        return
    drift = measure(outcome.trained, micro.files[0], _stream(outcome))
    clipped = ", ".join(state.name for state in drift.states if state.clipped.any())
    yield Section(
        _TITLE,
        f"micro.tflite ran in LiteRT beside Keras for {len(drift.errors):,} steps of "
        f"{'test' if outcome.scores else 'validation'} sequences, back to back and never reset. "
        + (f"Saturated: {clipped}." if clipped else "No state saturated."),
        [_error(drift.errors), _headroom(drift.states), _saturation(drift.states)],
    )


def measure(trained: Trained, micro: Path, x: np.ndarray) -> Drift:
    """Runs the file and the Keras model over `x`, each from its start state."""
    stream, runner = export.Stream(micro).without_origins(), trained.runner
    runner.reset()
    exact, float_states = [], []
    for block in np.array_split(x, _BLOCKS):
        exact.append(runner.run(block))
        float_states.append(np.asarray(runner.state)[0])
    # With a stride, both runners also remember where they stand, after the model's own states.
    names = _state_names(trained.model)
    steps = ((stream.step(step), stream.state[: len(names)]) for step in x)
    outputs, visited = zip(*steps, strict=True)

    expected = np.concatenate(exact)
    errors = (np.stack(outputs) - expected) / OutputScales.of(expected).unit(INT8_TOLERANCE)
    histories = [np.abs(np.concatenate(one), dtype=np.int32) for one in zip(*visited, strict=True)]
    edges = np.cumsum([history.shape[1] for history in histories])
    states = map(
        _state,
        names,
        [tensor["quantization"][0] for tensor in LiteRT(micro.read_bytes()).inputs[1:]],
        histories,
        np.split(np.abs(float_states), edges, axis=1),
    )
    return Drift(np.sqrt(np.square(errors).mean(axis=1)), list(states))


def _state(name: str, scale: float, counts: np.ndarray, floats: np.ndarray) -> StateDrift:
    """`counts` and `floats` are magnitudes, `[time, units]` and `[blocks, units]`."""
    limit = scale * (_INT16_MAX + 1)
    # A tanh fills a range of exactly 1, and loses nothing at its ends.
    bounded = limit == 1 and floats.max() <= 1
    clipped = (counts >= _INT16_MAX).sum(axis=1) * (not bounded)
    return StateDrift(name, limit, counts.max(axis=1) / _INT16_MAX, clipped)


def _state_names(model: keras.Model) -> list[str]:
    """Where several layers have states, or one is used again, the uses are numbered."""
    step = keras.ops.zeros([1, 1, *model.input.shape[2:]], model.input.dtype)
    owners, uses = StreamedModel(model, step).state_layers, []
    while owners:
        layer = model.get_layer(owners[0])
        uses.append(layer.cell.state_names if isinstance(layer, keras.layers.RNN) else [owners[0]])
        owners = owners[len(uses[-1]) :]
    return [
        f"{name} of layer {number}" if len(uses) > 1 else name
        for number, names in enumerate(uses, 1)
        for name in names
    ]


def _stream(outcome: Outcome) -> np.ndarray:
    """Test inputs back to back, and over again if there are too few."""
    layers = outcome.trained.model.layers
    work = sum(one.count_params() for one in layers if not isinstance(one, keras.layers.Embedding))
    steps = _BLOCKS * int(np.clip(_WORK / work / _BLOCKS, *_BLOCK_STEPS))
    test = outcome.job.splits.shown
    most = steps // min(len(test), 8)
    pieces = store.Lazy(lambda one: outcome.trained.task.inputs(one.x[:most])[:most], test)
    x = np.concatenate([pieces[i] for i in sample_indices(list(map(len, pieces)), steps)])
    return np.resize(x, (steps, *x.shape[1:]))


def _error(errors: np.ndarray) -> Panel:
    steps, blocks = _in_blocks(errors.clip(*_ERROR_LIMITS))
    typical, worst = np.sqrt(np.square(blocks).mean(axis=1)), blocks.max(axis=1)
    axes = charts.new_axes("step")
    axes.plot(steps, typical, label="root mean square", zorder=3)
    axes.plot(steps, worst, linewidth=0.8, label="worst step")
    axes.axhline(INT8_TOLERANCE, **charts.GUIDE)
    charts.use_decades(axes, [*typical, *worst, INT8_TOLERANCE])
    charts.as_percent(axes)
    first, last = (np.sqrt(np.square(half).mean()) for half in np.array_split(errors, 2))
    return Panel(
        "Output error over a long stream",
        charts.finished(axes),
        f"As a share of how much the outputs vary: {first:.2%} in the first half and {last:.2%} in "
        "the second. A level line means that rounding does not build up. Verification allows a "
        "root mean square up to about the dashed line.",
    )


def _headroom(states: list[StateDrift]) -> Panel:
    axes = charts.new_axes("step")
    fullest = sorted(states, key=lambda state: -state.used.max())[:2]
    for state in fullest:
        steps, blocks = _in_blocks(state.used)
        axes.plot(steps, blocks.max(axis=1), label=state.name)
    axes.axhline(1, **charts.GUIDE)
    axes.set(ylim=(0, 1.05), yticks=np.linspace(0, 1, 5))
    charts.as_percent(axes)
    return Panel(
        "Share of the int16 range in use",
        charts.finished(axes),
        "The largest unit of the fullest states. At 100% a state stops at its limit, and does not "
        "wrap around. That does harm only if the error rises at the same steps.",
    )


def _saturation(states: list[StateDrift]) -> Panel:
    rows = [
        [
            state.name,
            f"±{state.limit:.4g}",
            f"{state.used.max() * state.limit:.3g}",
            _episodes(state.clipped),
        ]
        for state in states
    ]
    return Panel(
        "Saturation",
        Table(["state", "range", "peak", "saturated"], rows),
        "The range was chosen on training data. If a state saturates and the error grows, reset "
        "the model between events, or train on longer sequences.",
    )


def _episodes(clipped: np.ndarray) -> str:
    if not len(steps := np.flatnonzero(clipped)):
        return "never"
    return f"on {len(steps):,} steps from step {steps[0]:,}; units at once: {clipped.max()}"


def _in_blocks(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The last step of each block, and `values` as `[blocks, steps]`."""
    blocks = values.reshape(_BLOCKS, -1)
    return blocks.shape[1] * np.arange(1, _BLOCKS + 1), blocks
