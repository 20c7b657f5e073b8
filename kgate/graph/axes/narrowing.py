"""Making a window no wider than it need be."""

from dataclasses import replace

import numpy as np

from kgate.graph.axes.moving import ZERO, gather, index_of, owners, take
from kgate.graph.axes.windows import Sweep, Window
from kgate.graph.nodes import Node, constant

# Padding this low stands for minus infinity.
_LOWEST = -1e30


def narrowed(node: Node, window: Window) -> Node:
    """The window does its own padding, has no tap that meets nothing else, and at a single
    position is a linear."""
    (source,), op = node.inputs, node.op
    if op != "average_pool":
        source, window = _unpadded(source, window, is_maximum=op == "max_pool")
    if not node.weights:
        return replace(node, inputs=(source,), window=_stacked(window))
    if (window.pixels == ZERO).all():
        return constant(0, node.size)
    (down, rows), (across, columns) = _used(window.down), _used(window.across)
    depth = node.weights[0].shape[1]
    kernel = node.weights[0].reshape(window.down.taps, window.across.taps, -1)[rows, columns]
    window = _stacked(replace(window, down=down, across=across))
    node = replace(node, inputs=(source,), weights=(kernel.reshape(-1, depth),), window=window)
    if op == "depthwise" or window.positions > 1:
        return node
    places = window.patches(np.arange(source.size)[None], ZERO)
    return replace(node, op="linear", inputs=(take(source, places),), window=None)


def _unpadded(source: Node, window: Window, *, is_maximum: bool) -> tuple[Node, Window]:
    """Takes over the padding that a gather in front of the window adds."""
    if source.op != "gather":
        return source, window
    index = index_of(source)
    is_padding = index == ZERO
    if is_maximum:
        lowest = [
            n.op == "constant" and np.all(np.asarray(n.value) <= _LOWEST) for n in source.inputs
        ]
        is_padding = np.array([*lowest, False])[owners(source.inputs, index)]
    real = ~is_padding.reshape(window.shape)
    if real.all() or not real.any():
        return source, window
    rows, columns = (np.flatnonzero(real.any(axis=axes)) for axes in ((0, 2, 3), (0, 1, 3)))
    inner = index.reshape(window.shape)[:, rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    down = replace(window.down, size=inner.shape[1], before=window.down.before + int(rows[0]))
    across = replace(
        window.across, size=inner.shape[2], before=window.across.before + int(columns[0])
    )
    if not all(sweep.inside.any(axis=1 if is_maximum else None).all() for sweep in (down, across)):
        return source, window
    return gather(source.inputs, inner), replace(window, down=down, across=across)


def _used(sweep: Sweep) -> tuple[Sweep, slice]:
    """Without the taps at either end that only ever meet padding; and those that are left."""
    used = np.flatnonzero(sweep.inside.any(axis=0)).tolist()
    taps, before = used[-1] + 1 - used[0], sweep.before - used[0] * sweep.dilation
    dilation = sweep.dilation if taps > 1 else 1
    return replace(sweep, taps=taps, dilation=dilation, before=before), slice(used[0], used[-1] + 1)


def _stacked(window: Window) -> Window:
    """With the images one below the other, if no tap can then reach from one into the next."""
    down, images = window.down, window.images
    if down.size != down.outputs * down.stride or not down.inside.all():
        return window
    taller = replace(down, size=images * down.size, outputs=images * down.outputs)
    return replace(window, images=1, down=taller)
