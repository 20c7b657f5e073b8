"""Telling whether two traces of a step compute the same."""

import hashlib
import inspect
from collections.abc import Sequence
from dataclasses import dataclass

import tensorflow as tf
from tensorflow.python.framework.ops import get_gradient_function


@dataclass(frozen=True)
class Signature:
    """All that a run of a step's Python left in a graph, apart from names.

    Attributes:
        digest: of the shapes of the inputs, the ops with their constants, and the outputs.
        captures: the `id` of each tensor or variable that came from outside the graph.
        complete: false if some op stands for more code: a function, or a gradient of its own.
    """

    digest: bytes
    captures: tuple[int, ...]
    complete: bool


def sign(
    inputs: Sequence[tf.Tensor], ops: Sequence[tf.Operation], outputs: Sequence[tf.Tensor]
) -> Signature:
    """The signature of `ops`, which lead from `inputs` to `outputs`."""
    numbers = {op.name: n for n, op in enumerate([*(tensor.op for tensor in inputs), *ops])}

    def numbered(name: str) -> str:
        op, _, index = name.lstrip("^").partition(":")
        return f"{numbers.get(op, op)}:{index}"

    ends = [(t.shape, t.dtype) for t in inputs], [numbered(t.name) for t in outputs]
    digest, complete = hashlib.sha256(repr(ends).encode()), True
    for op in ops:
        node = op.node_def
        node.name = node.device = ""
        node.input[:] = map(numbered, node.input)
        node.ClearField("experimental_debug_info")
        for name, value in list(node.attr.items()):
            is_code = name == "_gradient_op_type" or value.HasField("func") or value.list.func
            complete = complete and not is_code
            if is_code or name.startswith("_"):
                del node.attr[name]
        digest.update(node.SerializeToString(deterministic=True) + bytes(is_silu(op)))
    given = set(map(id, inputs))
    captures = [id(outer) for outer, inner in inputs[0].graph.captures if id(inner) not in given]
    return Signature(digest.digest(), tuple(captures), complete)


def is_silu(op: tf.Operation) -> bool:
    """Whether `op` holds the custom gradient of TensorFlow's silu, which is the true one."""
    function = get_gradient_function(op) if op.type == "IdentityN" else None
    for name in ("tape_grad_fn", "grad_fn"):
        if inspect.isfunction(function):
            function = inspect.getclosurevars(function).nonlocals.get(name)
    return getattr(function, "__qualname__", "").startswith("swish.<locals>.swish_impl.")
