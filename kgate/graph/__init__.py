"""Step graphs: a cell's `call`, traced once, in a form that every back end can read."""

from kgate.graph.evaluate import evaluate
from kgate.graph.lowering import UnsupportedOp
from kgate.graph.nodes import Node, Op, StepGraph
from kgate.graph.passes import fuse_linears, rewrite
from kgate.graph.tracing import freeze, trace

__all__ = [
    "Node",
    "Op",
    "StepGraph",
    "UnsupportedOp",
    "evaluate",
    "freeze",
    "fuse_linears",
    "rewrite",
    "trace",
]
