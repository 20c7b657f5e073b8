"""Token ids among the channels of a float x. Such a channel's int16 is the id itself."""

from dataclasses import replace

import numpy as np

from export.plumbing.errors import ExportError
from export.quantize.integer import UNIT_SCALE
from kgate.graph import Node, StepGraph, UnsupportedOp, rewrite

WHOLE_NUMBERS = 1 / UNIT_SCALE  # The range at which a count is worth 1.
# micro clips by rescaling to the bound and back, which leaves larger ids a count short.
_MOST_IDS = 2**14


def with_ids_in_range(graph: StepGraph) -> StepGraph:
    """Each look-up reads a channel of x through one clip, since no runtime checks an index."""

    def rule(node: Node, _: Node) -> Node:
        if node.op != "lookup":
            return node
        (index,), rows = node.inputs, len(node.weights[0])
        low, high = 0.0, rows - 1.0
        while index.op == "clip":
            low, high = max(low, index.bounds[0]), min(high, index.bounds[1])
            (index,) = index.inputs
        start = 0
        while index.op == "slice":
            start, (index,) = start + index.start, index.inputs
        if index is not graph.inputs[0]:
            raise UnsupportedOp("Gather", "of ids that are computed, or kept from an earlier step")
        if rows > _MOST_IDS:
            raise ExportError(
                f"in integers an input beside others has at most {_MOST_IDS:,} token ids, and "
                f"layer {node.layer!r} has {rows:,}"
            )
        channel = Node("slice", 1, (index,), start=start)
        return replace(node, inputs=(Node("clip", 1, (channel,), bounds=(low, high)),))

    return rewrite(graph, rule)


def counting_ids(
    graph: StepGraph, offset: np.ndarray, scale: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The offset and the scale of x, with those of whole numbers for each channel of ids."""
    channels = [clip.inputs[0].start for clip in _indices(graph)]
    is_id = np.isin(np.arange(len(offset)), channels)
    return np.where(is_id, 0, offset), np.where(is_id, WHOLE_NUMBERS, scale)


def id_ranges(folded: StepGraph) -> dict[Node, float]:
    """For the nodes between a channel of x and a look-up."""
    return {node: WHOLE_NUMBERS for clip in _indices(folded) for node in (clip, *clip.inputs)}


def _indices(graph: StepGraph) -> list[Node]:
    return [n.inputs[0] for n in graph.nodes if n.op == "lookup" and n.inputs[0].op == "clip"]
