"""What the gates of a cell do over time. They are found in its step graph."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import keras
import numpy as np

from kgate.cells import GRUCell, LSTMCell
from kgate.insight.subject import prepare

if TYPE_CHECKING:
    from kgate.graph import Node

SATURATED = 0.05  # A gate this close to 0 or 1 passes under a fifth of its largest gradient.
_KERAS_GATES = {
    keras.layers.LSTMCell: LSTMCell.gate_names,
    keras.layers.GRUCell: GRUCell.gate_names,
}


@dataclass(frozen=True)
class GateTraces:
    """The gates of one layer on some sequences.

    Attributes:
        values: by gate, `[sequences, time, units]` in the order that the layer reads; NaN after
            the end of a sequence.
        saturation: by gate, the share of its values within 0.05 of 0 or 1.
        half_life: by state, for each unit, the steps after which half of its value is left, at the
            geometric mean of the factor that keeps it. Only states of the form
            `factor * state + ...` have one.
    """

    values: dict[str, np.ndarray]
    saturation: dict[str, float]
    half_life: dict[str, np.ndarray]


def gate_traces(layer: Any, sequences: Iterable[Any]) -> GateTraces:
    """Follows every sigmoid and hard sigmoid of a cell. The arguments are `gradient_flow`'s."""
    import tensorflow as tf

    from kgate.graph import evaluate, freeze

    subject = prepare(layer, sequences)
    states = list(subject.first_states.values())
    specs = [tf.TensorSpec([None, a.shape[-1]]) for a in (subject.inputs, *states)]
    graph = freeze(subject.step, specs)
    gates = sorted(filter(_is_gate, graph.nodes), key=lambda node: node.position)
    names = _KERAS_GATES.get(type(layer.cell), getattr(layer.cell, "gate_names", ()))
    names = names if len(names) == len(gates) else [f"gate_{i}" for i in range(len(gates))]
    pairs = zip(subject.first_states, graph.inputs[1:], graph.outputs[1:], strict=True)
    factors = {name: f for name, old, new in pairs if (f := _keeping_factor(old, new))}

    time, count, _ = subject.inputs.shape
    traces = {n: np.empty((count, time, n.size), np.float32) for n in (*gates, *factors.values())}
    for t, x in enumerate(subject.inputs):
        values = evaluate(graph, [x, *states])
        states = [values[node] for node in graph.outputs[1:]]
        for node, trace in traces.items():
            trace[:, t] = values[node]
    real = np.arange(time) < subject.lengths[:, None]
    for trace in traces.values():
        trace[~real] = np.nan

    named = {name: traces[gate] for name, gate in zip(names, gates, strict=True)}
    return GateTraces(
        named,
        {name: float(np.mean(abs(v[real] - 0.5) > 0.5 - SATURATED)) for name, v in named.items()},
        {name: _half_life(traces[factor][real]) for name, factor in factors.items()},
    )


def _is_gate(node: "Node") -> bool:
    hard = (
        node.op == "multiply"
        and node.inputs[0].bounds == (0, 6)
        and node.inputs[1].op == "constant"
    )
    return node.op == "sigmoid" or hard


def _keeping_factor(old: "Node", new: "Node") -> "Node | None":
    """The `factor` in `new = factor * old + ...`."""
    if new.op == "multiply" and old in new.inputs:
        return new.inputs[1 - new.inputs.index(old)]
    terms = new.inputs if new.op == "add" else ()
    return next(filter(None, (_keeping_factor(old, term) for term in terms)), None)


def _half_life(factors: np.ndarray) -> np.ndarray:
    logs = np.log(np.clip(abs(factors), 1e-7, 1), dtype=np.float64).mean(axis=0)
    with np.errstate(divide="ignore"):
        return np.log(2) / abs(logs)
