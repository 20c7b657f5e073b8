"""Step graphs: a cell's `call`, traced once, in a form that every back end can read."""

from kgate.graph.evaluate import evaluate
from kgate.graph.lowering import UnsupportedOp, stated
from kgate.graph.nodes import Node, StepGraph
from kgate.graph.ops import OPS, ElementwiseOp, Op
from kgate.graph.passes import expand, fuse_linears, rewrite
from kgate.graph.rows import elementwise
from kgate.graph.tracing import freeze, trace

__all__ = [
    "OPS",
    "ElementwiseOp",
    "Node",
    "Op",
    "StepGraph",
    "UnsupportedOp",
    "elementwise",
    "evaluate",
    "expand",
    "freeze",
    "fuse_linears",
    "rewrite",
    "stated",
    "trace",
]
