"""What the generated C does around the integer step: restarting a window, and adding a level."""

import numpy as np
import pytest

from export import c
from export.c.tools import run_tool
from export.metadata import Metadata
from export.plumbing.errors import ExportError
from kgate.graph import Node, StepGraph
from tests.export.c import graphs
from tests.export.c.builds import replay
from tests.export.c.test_bundles import LANGUAGES, PEDANTIC

PLAIN = graphs.integer(graphs.gru(3, 8, outputs=5))


def outputs(folder, xs, core="host", flags=()):
    """From a build that has also passed its self-test."""
    return np.frombuffer(replay(folder, core, xs, flags=flags)[0], np.float32).reshape(len(xs), -1)


@pytest.mark.parametrize("window", [1, 3, 20])
@pytest.mark.parametrize("graph", [graphs.lstm(3, 9), graphs.every_op(3)])
def test_the_step_after_a_full_window_starts_afresh(generate, graph, window):
    integer, xs = graphs.integer(graph), graphs.sample_inputs(graph, 3 * window)
    endless, expected = c.HostStream(generate(integer)), []
    for part in np.split(xs, 3):
        endless.reset()
        expected += list(endless.run(part))
    folder = generate(integer, window=window)
    assert f"#define MODEL_WINDOW {window} /*" in (folder / "model.h").read_text()
    np.testing.assert_array_equal(outputs(folder, xs), expected)
    stream = c.HostStream(folder)
    stream.run(xs[:2])
    stream.reset()
    np.testing.assert_array_equal(stream.run(xs), expected)


@pytest.mark.parametrize("flags", [[], ["-O3", "-ffast-math"]])
@pytest.mark.parametrize("level", [1e5, 1e7])
def test_the_level_is_added_in_float(generate, level, flags):
    integer, xs = graphs.with_level(PLAIN, level), graphs.level_steps(level)
    raw = np.where(np.isnan(xs), integer.input_offset, xs).clip(-1e15, 1e15).astype(float)
    change = c.HostStream(generate(PLAIN)).run((raw - integer.input_offset) / integer.input_scale)
    expected = change + raw[:, integer.output_base] * integer.output_base_gain
    got = outputs(generate(integer), xs, flags=flags)
    assert (np.abs(got - expected) <= np.spacing(np.abs(got)) + 1e-6).all()


def test_every_core_adds_the_level_alike(generate, arm_tools):
    folder, xs = generate(graphs.with_level(PLAIN, 50), window=7), graphs.level_steps(50)
    expected = outputs(folder, xs)
    for core in c.CORTEX_M:
        got = outputs(folder, xs, core, ["-ffp-contract=fast"])
        np.testing.assert_array_equal(got, expected, core)


def test_a_forecast_can_be_written_over_its_input(generate):
    folder = generate(graphs.with_level(PLAIN, 1e5))
    x = [100_001, 3, -99_998]
    (folder / "main.c").write_text(
        f"""#include "model.h"
        #include <stdio.h>
        int main(void) {{
            static model_state state;
            float both[] = {{{x[0]}, {x[1]}, {x[2]}, 0, 0}};
            model_step(&state, both, both);
            for (int i = 0; i < 5; i++) printf("%.9g ", both[i]);
        }}"""
    )
    run_tool("gcc", "main.c", "model.c", "-o", "main", cwd=folder)
    printed = run_tool(folder / "main", cwd=folder).split()
    np.testing.assert_array_equal(np.float32(printed), c.HostStream(folder).step(x))


def test_dequantize_without_the_raw_input_does_not_compile(generate):
    def build(folder):
        source = "void f(const int16_t *y_q, float *y) { model_dequantize(y_q, y); }"
        (folder / "old.c").write_text(f'#include "model.h"\n{source}\n')
        run_tool("gcc", "-c", "old.c", cwd=folder)

    build(generate(PLAIN))
    with pytest.raises(ExportError, match="too few arguments"):
        build(generate(graphs.with_level(PLAIN, 1e5)))


@pytest.mark.parametrize(
    ("right", "wrong", "part"),
    [("small + large", "large + 0 * small", 2), ("state->steps == MODEL_WINDOW", "0", 1)],
)
def test_the_self_test_covers_both(generate, right, wrong, part):
    folder = generate(graphs.with_level(PLAIN, 1e6), window=500)
    (folder / "model.c").write_text((folder / "model.c").read_text().replace(right, wrong))
    main = '#include <stdio.h>\n#include "model.h"\nint main() { printf("%d", model_self_test()); }'
    (folder / "main.c").write_text(main)
    run_tool("gcc", "main.c", "model.c", "model_self_test.c", "-o", "main", cwd=folder)
    assert run_tool(folder / "main", cwd=folder) == str(part)


@pytest.mark.parametrize("language", LANGUAGES)
def test_builds_clean(generate, language):
    folder = generate(graphs.with_level(PLAIN, 1e5), window=7)
    run_tool("gcc", *LANGUAGES[language], *PEDANTIC, "-O2", "-c", *folder.glob("*.c"), cwd=folder)


@pytest.mark.parametrize(("level", "window"), [(0, 1000), (1e5, 0)])
def test_the_footprint_allows_for_what_they_add(generate, arm_tools, level, window):
    def flash(integer, window, core):
        folder = generate(integer, window=window)
        options = [*c.CORES[core].flags, "-O2", "-c", "model.c"]
        run_tool("arm-none-eabi-gcc", *options, cwd=folder)
        return int(run_tool("arm-none-eabi-size", "model.o", cwd=folder).split("\n")[1].split()[0])

    integer = graphs.with_level(PLAIN, level) if level else PLAIN
    allowed = c.footprint(integer, Metadata(window=window)).flash - c.footprint(PLAIN).flash
    added = max(flash(integer, window, core) - flash(PLAIN, 0, core) for core in c.CORTEX_M)
    assert allowed / 2 < added <= allowed


def test_a_linear_may_read_one_input_twice(generate):
    """The second matrix holds what the first lacks, here more than any rounding."""
    rng, x = np.random.default_rng(0), Node("input", 21)
    graph = StepGraph((x,), (graphs.linear(rng, 6, x, x),))
    xs = graphs.sample_inputs(graph, 20)
    expected = graphs.run_float(graph, xs)[graph.outputs[0]]
    np.testing.assert_allclose(outputs(generate(graphs.integer(graph)), xs), expected, atol=0.01)
