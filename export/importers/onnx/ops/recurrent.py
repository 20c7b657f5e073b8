"""The LSTM, GRU and RNN ops."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from export.importers.onnx.elements import CannotImport, Traced, own_ids, varies
from export.importers.onnx.nodes import Frame, OnnxNode
from export.importers.onnx.ops.pointwise import CURVES
from export.importers.onnx.plan import Planned
from export.importers.onnx.signals import NotStepwise

# Where ONNX has each of Keras's blocks, and the default activations.
_CELLS = {
    "LSTM": ([0, 2, 3, 1], ["Sigmoid", "Tanh", "Tanh"]),
    "GRU": ([0, 1, 2], ["Sigmoid", "Tanh"]),
    "RNN": ([0], ["Tanh"]),
}
_ACTIVATIONS = {
    **{name.lower(): curve for name, curve in CURVES.items()},
    "affine": ("affine", {"alpha": 1.0, "beta": 0.0}),
    "scaledtanh": ("scaled_tanh", {"alpha": 1.0, "beta": 1.0}),
}
_BACKWARDS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _recurrent(node: OnnxNode) -> list[Traced]:
    node.require_constant([1, 2, 3, 7])
    x, batch_first = node.inputs[0], bool(node.get("layout"))
    if not isinstance(x, Traced) or x.ndim != 3:
        raise CannotImport("needs a sequence of three axes that comes from the model's input")
    frame = node.frame([Traced(x.ids.swapaxes(0, 1)) if batch_first else x], [0, 2])
    count, directions = frame.shape[1], _BACKWARDS[node.get("direction", "forward")]
    if count > 1 and not (node.reader.is_in_step and frame.batch.size == 1):
        raise CannotImport("runs over several sequences for each one of the batch")
    if len(node.inputs[1]) != len(directions):
        raise CannotImport("has weights for another number of directions")
    units = node.inputs[2].shape[-1]
    lasts = [
        node.input(place).shape[-1] for place in _states(node) if node.input(place) is not None
    ]
    if node.get("hidden_size", units) != units or len(set(lasts)) > 1:
        raise CannotImport(
            "has weights for another hidden_size. ONNX has no proj_size, so write the cell out "
            "with Linear layers, and export one step of it"
        )
    curves = _activations(node, len(directions))
    cells = [_cell(node, side, curves, frame.shape[2]) for side in range(len(directions))]
    rows = [_one_sequence(node, frame, row, cells, directions) for row in range(count)]
    outputs = [np.stack(parts, -2) for parts in zip(*rows, strict=True)]
    outputs = [frame.batch.at(one.ndim - 2).spread(one).ids for one in outputs]
    return [Traced(np.moveaxis(one, -2, 0) if batch_first else one) for one in outputs]


def _one_sequence(
    node: OnnxNode, frame: Frame, row: int, cells: list[dict[str, Any]], directions: list[bool]
) -> list[np.ndarray]:
    """The ids of its outputs, `[time, directions, units]`, and of its last states."""
    ids, sides = frame.ids[:, row], range(len(cells))
    starts = [[_start(node, place, side, frame, row) for place in _states(node)] for side in sides]
    is_plain = not any(map(any, starts)) and node.input(4) is None and not node.reader.is_in_step
    if is_plain and len(cells) == 2 and cells[0]["curves"] == cells[1]["curves"]:
        results = _both_ways(node, ids, cells[0], cells[1])
    else:
        run = _stepped if node.reader.is_in_step else _looped
        results = list(map(partial(run, node, ids), cells, starts, directions))
    return [np.stack(pair, -2) for pair in zip(*results, strict=True)]


def _states(node: OnnxNode) -> list[int]:
    return [5, 6] if node.op == "LSTM" else [5]


def _activations(node: OnnxNode, sides: int) -> Iterator[tuple[str, list[float]]]:
    """Each takes the next alpha and beta, if it has any."""
    given = {name: iter(node.get(f"activation_{name}", [])) for name in ("alpha", "beta")}
    names = node.get("activations") or _CELLS[node.op][1] * sides
    if len(names) < len(_CELLS[node.op][1]) * sides:
        raise CannotImport("has too few activations")
    for name in names:
        if name.lower() not in _ACTIVATIONS:
            raise CannotImport(f"has the unknown activation {name!r}")
        function, defaults = _ACTIVATIONS[name.lower()]
        yield function, [next(given[key], default) for key, default in defaults.items()]


def _cell(node: OnnxNode, side: int, curves: Iterator[Any], inputs: int) -> dict[str, Any]:
    """The weights, in Keras's layout, and the config of one direction."""
    order, defaults = _CELLS[node.op]
    units = node.inputs[2].shape[-1]

    def blocks(array: np.ndarray, *rest: int) -> np.ndarray:
        return array.reshape(len(order), units, *rest)[order].reshape(-1, *rest).T

    weights = [blocks(node.inputs[1][side], inputs), blocks(node.inputs[2][side], units)]
    reset_after = bool(node.get("linear_before_reset"))
    if node.input(3) is not None:
        biases = np.stack([blocks(half) for half in np.split(node.inputs[3][side], 2)])
        weights.append(biases if reset_after else biases.sum(0))
    if node.input(7) is not None:
        weights.append(node.inputs[7][side].reshape(3, units)[[0, 2, 1]])
    return {
        "weights": weights,
        "tie": object(),
        "op": node.op,
        "units": units,
        "curves": [next(curves) for _ in defaults],
        "clip": node.get("clip"),
        "use_bias": node.input(3) is not None,
        "use_peepholes": node.input(7) is not None,
        "coupled": bool(node.get("input_forget")),
        "reset_after": reset_after,
    }


def _start(node: OnnxNode, position: int, side: int, frame: Frame, row: int) -> Planned | None:
    """An initial state, or None for zeros."""
    value, units = node.input(position), node.inputs[2].shape[-1]
    if value is None:
        return None
    rows = (value.ids if isinstance(value, Traced) else value).take(side, node.get("layout", 0))
    batch, count = frame.batch, frame.shape[1]
    if rows.shape != (batch.size * count, units):
        raise CannotImport(f"has an initial state of shape {value.shape}, which does not fit")
    rows = rows[row::count]
    if isinstance(value, Traced):
        first = batch.at(0).first(Traced(rows))
        assert isinstance(first, Traced)
        return node.signals.vector(first.ids, [units]) if rows.any() else None
    return _fixed(node, rows, trainable=True) if rows.any() else None


def _fixed(node: OnnxNode, rows: np.ndarray, trainable: bool) -> Planned:
    """Rows that differ tie the model to the file's batch size."""
    weights = [rows if varies(rows, 0) else rows[0]]
    anchor = [node.signals.anchor]
    return node.signals.add("fixed", anchor, rows.shape[1:], None, weights, trainable=trainable)


def _lengths(node: OnnxNode, steps: int) -> list[Planned]:
    lengths = node.input(4)
    if isinstance(lengths, Traced):
        frame = node.frame([lengths])
        return [frame.signal(frame.operands[0], [0])]
    if lengths is None or np.all(lengths == steps):
        return []
    if lengths.shape != (node.reader.batch,) or lengths.min() < 0 or lengths.max() > steps:
        raise CannotImport("has sequence lengths that do not fit its input")
    node.reader.is_sized = True
    return [_fixed(node, lengths[:, None], trainable=False)]


def _filled(node: OnnxNode, starts: list[Planned | None], units: int) -> list[Planned]:
    return [one or node.signals.vector(np.zeros(units, np.int64), [units]) for one in starts]


def _looped(
    node: OnnxNode, ids: np.ndarray, cell: dict[str, Any], starts: list[Any], backwards: bool
) -> list[np.ndarray]:
    """The ids of a recurrent layer's outputs, `[time, units]`, and of its last states."""
    signals, units = node.signals, cell["units"]
    x = _as_sequence(node, ids)
    given = _filled(node, starts, units) if any(starts) else []
    lengths = _lengths(node, len(ids))
    config: dict[str, Any] = {"go_backwards": backwards, "starts": len(given), **cell}
    if given and all(one.kind == "fixed" and one.weights[0].ndim == 1 for one in given):
        weights = [*(one.weights[0] for one in given), *cell["weights"]]
        config, given = config | {"weights": weights, "starts": 0, "is_started": True}, []
    layer = signals.add("recurrent", [x, *given, *lengths], [units], len(ids), **config)
    ys = own_ids(signals.add("item", [layer], [units], len(ids), index=0))
    states = [
        own_ids(signals.add("item", [layer], [units], None, index=index))
        for index in range(1, 1 + len(starts))
    ]
    return [ys[::-1] if backwards else ys, states[0] if lengths else ys[-1], *states[1:]]


def _both_ways(
    node: OnnxNode, ids: np.ndarray, forward: dict[str, Any], backward: dict[str, Any]
) -> list[list[np.ndarray]]:
    """As `_looped` for each direction, of one `Bidirectional` layer."""
    signals, units, count = node.signals, forward["units"], len(_states(node))
    config: dict[str, Any] = forward | {"is_two_way": True}
    config |= {"weights": forward["weights"] + backward["weights"]}
    x, shape = _as_sequence(node, ids), [2 * units]
    layer = signals.add("recurrent", [x], shape, len(ids), starts=0, **config)
    ys = np.split(own_ids(signals.add("item", [layer], shape, len(ids), index=0)), 2, axis=1)
    states = [
        own_ids(signals.add("item", [layer], [units], None, index=1 + index))
        for index in range(2 * count)
    ]
    return [[ys[0], *states[:count]], [ys[1], *states[count:]]]


def _as_sequence(node: OnnxNode, ids: np.ndarray) -> Planned:
    """A signal whose steps are the rows of `ids`, even if they are not the input's steps."""
    try:
        return node.signals.sequence(ids, [ids[0].size])
    except NotStepwise:
        whole = node.signals.vector(ids, [len(ids), ids[0].size])
        return node.signals.add("as_steps", [whole], [ids[0].size], len(ids))


def _stepped(
    node: OnnxNode, ids: np.ndarray, cell: dict[str, Any], starts: list[Any], backwards: bool
) -> list[np.ndarray]:
    """As `_looped`, within one step of the model: a call of the cell for each row."""
    signals, units = node.signals, cell["units"]
    if _lengths(node, len(ids)):
        raise CannotImport("has sequence lengths within one step of the model")
    states, ys = _filled(node, starts, units), []
    for row in ids[::-1] if backwards else ids:
        inputs = [signals.vector(row, row.shape), *states]
        step = signals.add("cell", inputs, [units], None, **cell)
        states = [signals.add("item", [step], [units], None, index=i) for i in range(len(states))]
        ys.append(own_ids(states[0]))
    return [np.stack(ys[::-1] if backwards else ys), *map(own_ids, states)]


RULES = dict.fromkeys(_CELLS, _recurrent)
