"""Products of matrices."""

import math
import re
from typing import Any

import numpy as np

from export.importers.onnx.elements import CannotImport, Operand, Traced
from export.importers.onnx.nodes import OnnxNode, reshape, with_rank
from export.importers.onnx.ops.pointwise import add, apply


def dense(node: OnnxNode, x: Traced, kernel: np.ndarray, tie: Any) -> Traced:
    """`x @ kernel`. The kernel's rows are put in the order in which `x` is stored."""
    if x.shape[-1] != len(kernel):
        raise CannotImport(f"multiplies {x.shape[-1]} values by a matrix of {len(kernel)} rows")
    node.signals.reserve([*x.shape[:-1], kernel.shape[1]])
    frame = node.frame([x], [last := x.ndim - 1])
    rows = frame.ids.reshape(-1, len(kernel))
    order = np.argsort(rows.max(0), kind="stable")
    order = order[rows.max(0)[order] != 0]  # Zeros of padding need no weights.
    inputs = frame.signal(Traced(frame.ids[..., order]), *frame.rows, [last])
    shape = (*inputs.shape[:-1], kernel.shape[1])
    tie = (tie, order.tobytes())
    y = node.signals.add("dense", [inputs], shape, inputs.length, [kernel[order]], tie)
    return frame.result(y, [*frame.others, last], {last: kernel.shape[1]})


def _transposed(x: Operand) -> Any:
    return Traced(x.ids.swapaxes(-1, -2)) if isinstance(x, Traced) else x.swapaxes(-1, -2)


def _product(node: OnnxNode, a: Operand, b: Operand, tie: Any) -> Traced:
    if b.ndim == 1:
        return Traced(_product(node, a, reshape(b, (-1, 1)), tie).ids[..., 0])
    if a.ndim == 1:
        return Traced(_product(node, reshape(a, (1, -1)), b, tie).ids[..., 0, :])
    if isinstance(a, np.ndarray) and isinstance(b, Traced):
        return _transposed(_product(node, _transposed(b), _transposed(a), (tie, "from the left")))
    a = with_rank(a, rank := max(a.ndim, b.ndim))
    if isinstance(a, Traced) and isinstance(b, np.ndarray) and set(b.shape[:-2]) <= {1}:
        return dense(node, a, b.reshape(b.shape[-2:]), tie)
    if a.shape[-1] != b.shape[-2]:
        raise CannotImport(f"multiplies matrices of shapes {a.shape} and {b.shape}")
    rows, columns = rank - 2, rank - 1
    frame = node.frame([a, b], [rows, columns])
    groups = [[axis] for axis in (*frame.others, rows, columns)]
    inputs = [frame.signal(x, *groups) for x in frame.operands]
    shape = (*(frame.shape[axis] for axis in frame.others), a.shape[-2], b.shape[-1])
    node.signals.reserve([node.reader.batch, inputs[0].length or 1, *shape])
    y = node.signals.add("product", inputs, shape, inputs[0].length)
    sizes = {rows: a.shape[-2], columns: b.shape[-1]}
    return frame.result(y, [*frame.others, rows, columns], sizes)


def _matmul(node: OnnxNode) -> Traced:
    a, b = node.inputs
    return _product(node, a, b, id(b if isinstance(a, Traced) else a))


def _gemm(node: OnnxNode) -> Any:
    a, b, c = node.inputs[0], node.inputs[1], node.input(2)
    flips = node.get("transA", 0), node.get("transB", 0)
    tie = id(b if isinstance(a, Traced) else a), flips
    a, b = (_transposed(x) if flip else x for x, flip in zip((a, b), flips, strict=True))
    y = apply(node, "multiply", _product(node, a, b, tie), node.get("alpha", 1.0))
    if c is None or (beta := node.get("beta", 1.0)) == 0:
        return y
    if beta != 1:
        c = apply(node, "multiply", c, beta) if isinstance(c, Traced) else beta * c
    return add(node, y, c)


def _einsum(node: OnnxNode) -> Traced:
    """Two operands, of which each axis is in the other or in the result: a product of matrices."""
    named = re.fullmatch(r"(\w+),(\w+)->(\w*)", node.get("equation").replace(" ", ""))
    left, right, result = named.groups() if named else ("", "", "")
    if not named or any((left + right + result).count(a) not in (2, 3) for a in left + right):
        raise CannotImport("is supported only as a product of two tensors, with its result named")
    both, depth = (
        [a for a in left if a in right and (a in result) == kept] for kept in (True, False)
    )
    rows, columns = [a for a in left if a not in right], [a for a in right if a not in left]
    a, b = node.inputs
    sizes: dict[str, int] = {}
    for names, x in ((left, a), (right, b)):
        sizes.update(zip(names, x.shape, strict=True))

    def arranged(x: Operand, names: str, *groups: list[str]) -> Any:
        order = [names.index(name) for group in groups for name in group]
        x = Traced(x.ids.transpose(order)) if isinstance(x, Traced) else x.transpose(order)
        return reshape(x, [math.prod(sizes[name] for name in group) for group in groups])

    kept = [[name] for name in both]
    a, b = arranged(a, left, *kept, rows, depth), arranged(b, right, *kept, depth, columns)
    names = both + rows + columns
    ids = _product(node, a, b, node.proto.output[0]).ids.reshape([sizes[name] for name in names])
    return Traced(ids.transpose([names.index(name) for name in result]))


RULES = {"Einsum": _einsum, "Gemm": _gemm, "MatMul": _matmul}
