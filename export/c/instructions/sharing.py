"""Layers with the same weights have one table, if they also work at the same scales."""

from collections import defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from export.quantize.weights import RoundedLinear

if TYPE_CHECKING:
    from kgate.graph import Node

# No layer gives up more of its resolution than this factor, to share a table.
_COARSER = 16


def common_scales(
    linears: Mapping["Node", RoundedLinear], scales: Mapping["Node", float]
) -> dict["Node", list[float]]:
    """For each layer that shares a table, the scale of its output and those of its inputs."""
    alike = defaultdict(list)
    for node, layer in linears.items():
        arrays = (*layer.weights, *layer.scales, layer.bias)
        alike[tuple((array.shape, array.tobytes()) for array in arrays)].append(node)
    found: dict[Node, list[float]] = {}
    for nodes in (nodes for nodes in alike.values() if len(nodes) > 1):
        own = np.array([[scales[each] for each in (node, *node.inputs)] for node in nodes])
        if (own.max(axis=0) <= _COARSER * own).all():
            found |= dict.fromkeys(nodes, own.max(axis=0).tolist())
    return found
