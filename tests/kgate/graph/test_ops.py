"""Each member of the table of ops agrees with itself: its bounds and gradient fit its value."""

import itertools

import numpy as np
import pytest

from kgate.graph import OPS, Node
from kgate.graph.axes.windows import Sweep, Window
from kgate.graph.curves import CURVES
from tests.kgate.support import normal

A, B, LARGE, WIDE, ID = (Node("input", size) for size in (2, 2, 2, 3, 1))
SQUARE, PADDED = Node("input", 4), Window(1, Sweep(1, 1), Sweep(2, 2, 2), 2)
W, U = normal(2, 4), normal(3, 4, seed=1)
NODES = [
    Node("constant", 3, value=np.float32([-2, 0, 1])),
    Node("linear", 4, (A, WIDE), (W, U), bias=normal(4, seed=2)),
    Node("linear", 4, (A,), (W,)),
    Node("lookup", 4, (ID,), (U,)),
    *(Node(op, 2, (A, B)) for op in ("add", "subtract", "multiply")),
    *(Node(op, 3, (WIDE,)) for op in ("sigmoid", "tanh", "softmax")),
    Node("clip", 2, (A,), bounds=(0.5, 1.5)),
    Node("clip", 2, (A,), bounds=(1, np.inf), closed=True),
    *(Node("function", 2, (A,), curve=CURVES[name]) for name in ("Elu", "Exp", "Softplus")),
    *(Node(op, 2, (A, B)) for op in ("maximum", "minimum", "greater")),
    *(Node(op, 2, (A, LARGE)) for op in ("divide", "quotient")),
    Node("where", 2, (LARGE, A, B)),
    Node("sum", 1, (WIDE,)),
    Node("norm", 1, (LARGE,), epsilon=0.1),
    Node("normalize", 2, (A,), rows=2, epsilon=0.1),
    Node("slice", 1, (WIDE,), start=2),
    Node("push", 3, (WIDE, A), start=1),
    Node("rotate", 3, (WIDE,), start=-1),
    Node("strip", 2, (A,)),
    Node("restore", 2, (A, B)),
    Node("concatenate", 7, (A, WIDE, B)),
    Node("gather", 6, (A, WIDE), index=np.array([4, 0, -1, 0, 2, 3])),
    Node("convolution", 8, (SQUARE,), (W,), normal(4), window=Window.of_rows(2, 2)),
    Node("depthwise", 4, (SQUARE,), (W,), window=Window(1, Sweep(1, 1), Sweep(2, 1, 2), 2)),
    *(Node(op, 4, (SQUARE,), window=PADDED) for op in ("max_pool", "average_pool")),
    Node("dot", 2, (SQUARE, B), shape=(1, 2, 1, 2)),
    Node("softmax", 4, (SQUARE,), rows=2),
]
INTERVALS = {LARGE: (0.25, 3.0), A: (-0.5, 2.0), B: (-3.0, 1.0), WIDE: (-4.0, 2.5), ID: (0, 2.9)}
INTERVALS[SQUARE] = (-1.0, 3.0)


def random_inputs(node, rows):
    rng = np.random.default_rng(0)
    return [rng.uniform(*INTERVALS[source], (rows, source.size)) for source in node.inputs]


def test_every_op_that_has_a_value_is_tried():
    assert {node.op for node in NODES} == set(OPS) - {"input", "choose"}


def test_a_choice_goes_by_each_rows_kind_of_pass():
    node, kinds = Node("choose", 2, (A, B), when=frozenset({0, 2})), np.arange(5)[:, None]
    op, (a, b), g = OPS["choose"], random_inputs(node, 5), normal(5, 2)
    first = np.isin(kinds, [0, 2])
    np.testing.assert_array_equal(y := op.value(node, a, b, kinds), np.where(first, a, b))
    np.testing.assert_array_equal(op.gradient(node, g, y, a, b, kinds), [g * first, g * ~first])
    assert op.bounds(node, INTERVALS[A], INTERVALS[B]) == (-3.0, 2.0)


def test_no_tensorflow_op_is_named_twice():
    named = [kind for op in OPS.values() for kind in op.traced_from]
    assert len(named) == len(set(named))


@pytest.mark.parametrize("node", NODES, ids=repr)
def test_bounds_hold_the_values_and_are_tight(node):
    op, intervals = OPS[node.op], [INTERVALS[source] for source in node.inputs]
    ends = [INTERVALS[source] for source in node.inputs for _ in range(source.size)]
    edges = np.cumsum([source.size for source in node.inputs], dtype=int)
    corners = np.split(np.array(list(itertools.product(*ends))), edges, axis=1)[:-1]
    values = op.value(node, *map(np.vstack, zip(corners, random_inputs(node, 200), strict=True)))
    low, high = op.bounds(node, *intervals)
    if op.unit_range:
        assert -1 <= low <= values.min() and values.max() <= high <= 1
    else:
        assert (low, high) == pytest.approx((values.min(), values.max()), rel=1e-6)


@pytest.mark.parametrize("node", [node for node in NODES if node.inputs], ids=repr)
def test_a_gradient_is_the_slope_of_the_value(node):
    op, inputs, g = OPS[node.op], random_inputs(node, 30), normal(30, node.size)
    gradients = op.gradient(node, g, op.value(node, *inputs), *inputs)
    for x, gradient in zip(inputs, gradients, strict=True):
        step = 1e-6 * normal(*x.shape, seed=3).astype(float)
        after, before = (
            op.value(node, *(a + sign * step if a is x else a for a in inputs)) for sign in (1, -1)
        )
        slope = (g * (after - before)).sum(axis=1) / 2
        np.testing.assert_allclose((gradient * step).sum(axis=1), slope, rtol=1e-5, atol=1e-13)


@pytest.mark.parametrize("name", [name for name, op in OPS.items() if op.saturation < np.inf])
def test_past_its_saturation_a_value_moves_by_less_than_a_bit(name):
    op, node = OPS[name], Node(name, 2, (A,))
    there, far = (op.value(node, np.array([[-x, x]])) for x in (op.saturation, 1e3))
    assert np.abs(there - far).max() < 2**-15
