"""From a step as it was traced to one of the ops that the integer back ends have."""

from functools import partial

import numpy as np

from export.quantize.functions.algebra import Algebra, substituted
from export.quantize.functions.centring import with_centred_weights
from export.quantize.functions.chains import with_tables
from export.quantize.functions.norms import with_norms
from export.quantize.functions.quotients import dividing_last, with_quotients
from kgate.graph import OPS, Node, StepGraph, UnsupportedOp
from kgate.graph.axes.moving import gather
from kgate.graph.curves import ScalarCurve
from kgate.graph.nodes import apply, constant, mapped

_FINITE_TESTS = ("IsFinite", "IsInf", "IsNan")
_CHOICES = ("maximum", "minimum", "greater", "where")


def for_integers(graph: StepGraph) -> StepGraph:
    """The same values. A graph of sums, products, gates and clips stays as it is."""
    graph = substituted(graph, partial(_decided, Algebra()))
    graph = with_tables(dividing_last(with_norms(graph)))
    graph = with_quotients(substituted(graph, _without_choices))
    return with_centred_weights(graph)


def _decided(algebra: Algebra, node: Node) -> Node:
    """Without the choices that no input can change, such as guards against infinity."""
    if node.curve and node.curve.name in _FINITE_TESTS:
        is_stored = node.inputs[0].op not in ("function", "divide")
        return constant(float(node.curve.value(0.0)), node.size) if is_stored else node
    if node.op not in _CHOICES:
        return node
    with np.errstate(invalid="ignore"):
        forms = [algebra.form(source) for source in node.inputs]
    if all(form.is_constant for form in forms):
        return constant(OPS[node.op].value(node, *(form.offset for form in forms)), node.size)
    if node.op == "where" and forms[0].is_constant:
        return gather(node.inputs[1:], np.arange(node.size) + node.size * (forms[0].offset == 0))
    return node


def _without_choices(node: Node) -> Node:
    if node.op == "greater":
        step = ScalarCurve("comparison", lambda x: OPS["greater"].value(node, x, 0))
        return mapped(step, apply("subtract", *node.inputs))
    if node.op == "where":
        truth, a, b = node.inputs
        if any(np.isinf(side.value).any() for side in (a, b) if side.value is not None):
            raise UnsupportedOp("SelectV2", "between a value and infinity")
        otherwise = apply("subtract", constant(1, node.size), truth)
        return apply("add", apply("multiply", truth, a), apply("multiply", otherwise, b))
    return node
