"""Branches and loops."""

from typing import Any

from export.importers.onnx.elements import CannotImport, Traced
from export.importers.onnx.nodes import OnnxNode


def _if(node: OnnxNode) -> list[Any]:
    if isinstance(node.inputs[0], Traced):
        raise CannotImport("branches on the model's input, which is not supported")
    return node.reader.read(node.get("then_branch" if node.inputs[0].item() else "else_branch"), {})


RULES = {"If": _if}
