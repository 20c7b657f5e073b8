"""The rule for each ONNX op: from a node with the values of its inputs, those of its outputs."""

from collections.abc import Callable
from typing import Any

from export.importers.onnx.nodes import OnnxNode
from export.importers.onnx.ops import (
    control,
    moves,
    pointwise,
    products,
    recurrent,
    reductions,
    sliding,
)

RULES: dict[str, Callable[[OnnxNode], Any]] = {
    op: rule
    for family in (control, moves, pointwise, products, recurrent, reductions, sliding)
    for op, rule in family.RULES.items()
}

# Any other op is folded where all its inputs are constants.
ALWAYS = {*control.RULES, "Constant", "Identity"}
