"""The kernels of both integer back ends, at scales that the tests choose, on whole numbers."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from export import c
from export.bundles.simulation import Simulation
from export.c import lowering
from export.quantize.integer import to_int16
from export.quantize.weights import quantize
from export.tflite.flatbuffer import op_name, unpack
from export.tflite.runtimes import LiteRT, TfliteMicro
from kgate.graph import Node, StepGraph, evaluate
from kgate.graph.curves import CURVES, ScalarCurve
from kgate.graph.nodes import apply, mapped
from tests.export.c import graphs
from tests.export.c.builds import harsh_steps, replay
from tests.export.c.conftest import arm_tools, generate  # noqa: F401
from tests.export.faults import micro_file
from tests.export.targets.test_micro import assert_follows_cmsis_rules

EVERY_INT16 = np.arange(-32768, 32768).reshape(64, -1)


def assert_products_fit_cmsis_nn(model):
    """Its multiplier is below 2^7, and it doubles a result in 32 bits before it saturates."""
    (graph,) = model.subgraphs
    for op in (op for op in graph.operators if op_name(model, op) == "FULLY_CONNECTED"):
        x, kernel, offsets, y = (graph.tensors[index] for index in (*op.inputs, *op.outputs))
        weights = model.buffers[kernel.buffer].data.view(np.int8).reshape(kernel.shape)
        bias = model.buffers[offsets.buffer].data.view(np.int64)
        multiplier = float(
            x.quantization.scale[0] * kernel.quantization.scale[0] / y.quantization.scale[0]
        )
        # A step reads sums of squares, which are never negative.
        least = 0 if op.builtinOptions.fusedActivationFunction else -32768
        ends = [weights.astype(int) * end for end in (least, 32767)]
        sums = [bias + pick(ends, axis=0).sum(axis=1) for pick in (np.min, np.max)]
        assert multiplier < 128 and multiplier * np.abs(sums).max() < 2**30


def in_counts(y, x, size, counts):
    """By back end, what `counts` give at a range of `size`; and the exact counts."""
    graph, counts = StepGraph((x,), (y,)), np.asarray(counts, np.int16)
    integer = graphs.with_ranges(graph, {y: size})
    content = micro_file(integer)
    assert_follows_cmsis_rules(content)
    assert_products_fit_cmsis_nn(unpack(content))
    results = {"c": lowering.lower(quantize(integer, lowering.WEIGHTS)).run(counts)}
    litert = LiteRT(content)
    litert.allocate()
    for runtime in (litert, TfliteMicro(content)) if TfliteMicro.installed() else (litert,):
        results[type(runtime).__name__] = np.vstack([runtime(row[None])[0] for row in counts])
    simulation = Simulation(unpack(content))
    faults = np.zeros((len(counts), len(simulation.names)), bool)
    results["simulation"] = simulation.noisy(counts, faults, np.random.default_rng(0))
    exact = evaluate(graph, [counts / 32768])[y] * 32768 / size
    return {name: ys.astype(int) for name, ys in results.items()}, exact.clip(-32768, 32767)


def halves(x):
    return (Node("slice", x.size // 2, (x,), start=start) for start in (0, x.size // 2))


def at_all_levels(rows, size, seed=0):
    """Rows of noise, from a few counts to the whole range."""
    levels = np.geomspace(2, 20_000, rows)[:, None]
    return to_int16(np.random.default_rng(seed).normal(size=(rows, size)) * levels)


@pytest.mark.parametrize(
    ("value", "size"),
    [
        (lambda x: CURVES["Softplus"].value(16 * x), 16),
        (lambda x: CURVES["Selu"].value(8 * x), 16),
        (lambda x: np.sin(4 * x), 1),
        (lambda x: np.log(abs(x) + 1e-6), 16),
        (lambda x: np.sqrt(abs(x)), 1),
        (lambda x: np.where(x > 0.3, x, np.where(x < -0.71, 0.9, -x * x)), 1),
        (lambda x: np.floor(8 * x), 8),
        (lambda x: 0 * x, 1),
        (lambda x: 1 / np.maximum(32768 * x, 1), 1),
    ],
)
def test_a_table_is_good_to_about_a_count_for_every_input(value, size):
    x = Node("input", 1024)
    results, exact = in_counts(mapped(ScalarCurve("f", value), x), x, size, EVERY_INT16)
    for name, ys in results.items():
        assert np.abs(ys - exact).max() <= {"c": 1.5, "simulation": 3}.get(name, 2.5), name


def test_a_table_saturates_at_a_pole_and_holds_still_outside_the_domain():
    x, counts = Node("input", 5), [[-9000, -1, 0, 1, 16384]]
    for name, ys in in_counts(mapped(CURVES["Rsqrt"], x), x, 8, counts)[0].items():
        assert ys[0, :4].min() > 32000 and abs(ys[0, 4] - 4096 * 2**0.5) < 3, name


@pytest.mark.parametrize("op", ["maximum", "minimum"])
@pytest.mark.parametrize("size", [0.25, 1, 4])
def test_an_extreme_is_right_however_far_apart_its_inputs_are(op, size):
    x = Node("input", 64)
    counts = np.vstack([at_all_levels(9, 64), np.resize([-32768, 32767, 32767], 64)])
    results, exact = in_counts(apply(op, *halves(x)), x, size, counts)
    for name, ys in results.items():
        assert np.abs(ys - exact).max() <= (0.5 if name == "c" else 2), name


@pytest.mark.parametrize("length", [1, 7])
def test_a_quotient_is_precise_for_every_divisor(length):
    x = Node("input", 512 * (length + 1))
    a, b = Node("slice", 512 * length, (x,)), Node("slice", 512, (x,), start=512 * length)
    divisors = np.arange(-32768, 32768)[:: 1 if length == 1 else 16].reshape(-1, 512)
    divisors = np.where(divisors == 0, 1, divisors)
    shares = np.random.default_rng(0).uniform(-1, 1, (len(divisors), a.size))
    counts = np.hstack([to_int16(shares * divisors.repeat(length, axis=1)), divisors])
    results, exact = in_counts(Node("quotient", a.size, (a, b)), x, 2, counts)
    del results["simulation"]
    for name, ys in results.items():
        assert (np.abs(ys - exact) <= (1 if name == "c" else 3 + abs(exact) / 1500)).all(), name


def test_a_divisor_that_has_rounded_to_zero_counts_as_one():
    x = Node("input", 6)
    results, _ = in_counts(Node("quotient", 3, tuple(halves(x))), x, 64, [[-900, 0, 2, 0, 0, 0]])
    for name, ys in results.items():
        np.testing.assert_allclose(ys[0], [-32768, 0, 1024], rtol=1e-3, err_msg=name)


@pytest.mark.parametrize(("rows", "length"), [(40, 1), (5, 3), (2, 64), (1, 257), (1, 2000)])
@pytest.mark.parametrize("epsilon", [0, 1e-4])
def test_norms_are_as_precise_for_quiet_rows_as_for_loud_ones(rows, length, epsilon):
    x = Node("input", 2 * rows * length)
    lone = np.eye(1, x.size) * np.array([[0], [1], [-3], [181], [182], [-32768]])
    counts = np.vstack([at_all_levels(40, x.size), lone, np.full(x.size, -32768)])
    longest = 2.0 ** np.ceil(np.log2(2 * length) / 2)
    for y, size in (
        (Node("norm", rows, tuple(halves(x)), epsilon=epsilon), longest),
        (Node("normalize", x.size, (x,), rows=rows, epsilon=epsilon), 1),
    ):
        results, exact = in_counts(y, x, size, counts)
        del results["simulation"]
        for name, ys in results.items():
            allowed = 1 + abs(exact) / 15_000 if name == "c" else 4 + abs(exact) / 400
            wrong = np.abs(ys - exact) > allowed
            assert not wrong.any(), (
                y,
                name,
                np.argwhere(wrong)[:4],
                ys[wrong][:4],
                exact[wrong][:4],
            )


def every_kernel(size=36):
    x = Node("input", size)
    a, b = halves(x)
    sums = Node("sum", 3, (apply("maximum", a, b),))
    norms = Node("norm", 3, (apply("minimum", a, b),), epsilon=0.01)
    parts = (
        *(sums, norms, Node("norm", a.size, (a, b)), mapped(CURVES["Log"], a)),
        *(Node("quotient", a.size, (b, sums)), Node("normalize", x.size, (x,), rows=4)),
    )
    return StepGraph((x,), (Node("concatenate", sum(part.size for part in parts), parts),))


@settings(max_examples=6)
@given(st.integers(0, 2**32), st.sampled_from([2, 20]))
def test_with_any_ranges_the_c_never_overflows(generate, seed, spread):  # noqa: F811
    graph, rng = every_kernel(), np.random.default_rng(seed)
    ranges = {node: 2.0 ** rng.integers(-spread, spread + 1) for node in graph.nodes[1:]}
    integer = graphs.with_ranges(graph, ranges)
    counts = np.vstack([to_int16(harsh_steps(36).clip(-2, 2) * 32768), at_all_levels(20, 36, seed)])
    program = lowering.lower(quantize(integer, lowering.WEIGHTS))
    outputs, _ = replay(generate(integer), steps=counts / 32768)
    expected = (program.run(counts) * program.y.scale).astype(np.float32).ravel()
    np.testing.assert_array_equal(np.frombuffer(outputs, np.float32), expected)


@pytest.mark.usefixtures("arm_tools")
def test_every_core_gives_the_hosts_bits_within_the_footprint(generate):  # noqa: F811
    integer = graphs.integer(every_kernel())
    folder, steps = generate(integer), np.vstack([harsh_steps(36), at_all_levels(20, 36) / 32768])
    expected = replay(folder, steps=steps)
    for core in c.CORTEX_M:
        assert replay(folder, core, steps) == expected, core
    bound, costs = c.footprint(integer), c.emulate(folder, cores=c.CORTEX_M).step.values()
    assert {cost.weights for cost in costs} == {bound.weights}
    assert 0.65 * bound.code < max(cost.code for cost in costs) <= bound.code
    assert max(cost.ram for cost in costs) <= bound.ram
