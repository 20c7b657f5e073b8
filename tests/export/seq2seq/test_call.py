"""The one call, in every runner and bundle."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import export
from export import Metadata, Seq2Seq, c
from export.c.text import render
from export.c.tools import run_tool
from export.seq2seq.call import Reading
from tests.export.c.builds import SANITIZERS
from tests.export.c.test_bundles import PEDANTIC, run_sketch
from tests.export.doubles.programs import compile_java, compile_tflm, run_java, run_tflm
from tests.export.seq2seq import pairs
from tests.export.seq2seq.pairs import END, SOURCE, START, TARGET, padded

LIMIT = 5
# Empty, masked, ordinary, too long, and with ids that are out of range.
SOURCES = [[], [0], [3], [5, 0, 12, 7], [9, 4, 4, 1, 8, 2] * 9, [4, SOURCE], [-1, 2**31 - 1]]
ROWS = ", ".join("{" + str(row or [0])[1:-1] + "}" for row in SOURCES)
PRINTING = f"""
    static const int32_t sources[][54] = {{ {ROWS} }};
    static const size_t counts[] = {{ {", ".join(str(len(row)) for row in SOURCES)} }};
    for (int s = 0; s < {len(SOURCES)}; s++) {{
        int32_t *target = new int32_t[LIMIT];
        TRUTH cut;
        const int length = TRANSLATE(sources[s], counts[s], target, LIMIT, &cut);
        fprintf(stderr, "%d %d", length, (int)cut);
        for (int i = 0; i < length; i++) fprintf(stderr, " %d", (int)target[i]);
        fprintf(stderr, "\\n");
        delete[] target;
    }}
"""


@pytest.fixture(scope="module")
def exported(tmp_path_factory, require):
    """A bidirectional model, its padded sources, and its export."""
    require("gcc")
    model, (sources, inputs) = pairs.both_ways(), pairs.ragged()
    names = {"vocabulary": tuple("abcdefghijklm"), "labels": tuple("ABCDEFG")}
    metadata = Metadata(seq2seq=Seq2Seq(START, END, LIMIT), **names)
    data, check = [padded(inputs), padded(sources, "pre")], [inputs[:20], [[], *sources[1:20]]]
    ys = np.asarray(model(data))  # The end is to win some of the first steps.
    behind = np.quantile(np.delete(ys, END, 2).max(axis=2)[:, :3] - ys[:, :3, END], 0.15)
    model.layers[-1].bias.assign_add(behind * np.eye(TARGET)[END])
    folder = tmp_path_factory.mktemp("pair")
    return model, data[1], export.convert(model, data, folder, metadata=metadata, check=check)


def lines(runner):
    """What the drivers print for `SOURCES`."""
    for source in SOURCES:
        try:
            tokens, cut = runner.translate(source)
            yield " ".join(map(str, [len(tokens), int(cut), *tokens]))
        except export.UserError:
            yield "-1 0"


def test_every_target_gives_the_tokens_that_keras_does(exported, runtimes):
    model, x, result = exported
    assert all(target.verified for target in result.targets.values())
    assert [len(ys) for ys in result.outputs] == [len(row) for row in pairs.ragged()[1][:20]]
    folder = result.out_dir
    runners = [export.Stream(folder / "mobile.tflite"), c.HostStream(folder / "c")]
    runners += [export.Stream(folder / "micro.tflite", runtime) for runtime in runtimes]
    for runner in [exact := export.Stream(folder / "float.tflite"), *runners]:
        translated, slack = list(runner.translate_each(x)), 1e-5 if runner is exact else 0.02
        pairs.assert_greedy(lambda y: model([y, x]), translated, [0, END], LIMIT, slack)
    assert exact.metadata.labels == tuple("ABCDEFG") and len(exact.metadata.vocabulary) == SOURCE


def test_a_limit_cuts_only_an_output_that_is_longer(exported):
    _, x, result = exported
    for runner in (
        export.Stream(result.out_dir / "micro.tflite"),
        c.HostStream(result.out_dir / "c"),
    ):
        wholes = [(row, *runner.translate(row, 50)) for row in x]
        source, whole = next((row, tokens) for row, tokens, cut in wholes if len(tokens) > cut * 50)
        for limit in (0, len(whole) - 1, len(whole)):
            tokens, cut = runner.translate(source, limit)
            assert (tokens.tolist(), cut) == (whole[:limit].tolist(), limit < len(whole))
        for source, limit, words in [
            ([3, SOURCE], None, "holds 13, but its ids are from 0 to 12"),
            ([2**32 + 3], None, "its ids are from 0 to 12"),
            ([3] * 7, None, "has 7 tokens, and this export keeps the encoder's steps for 6"),
            ("text", None, "one row of whole token ids"),
            ([1.5], None, "one row of whole token ids"),
            ([3], -1, "limit is from 0"),
        ]:
            with pytest.raises(export.UserError, match=words):
                runner.translate(source, limit)


def test_translating_needs_no_tensorflow(exported):
    code = "import export, sys; export.Stream(sys.argv[1]).translate([3]); print(*sys.modules)"
    command = [sys.executable, "-c", code, exported[2].out_dir / "micro.tflite"]
    assert "tensorflow" not in subprocess.check_output(command, text=True).split()


def test_the_c_is_clean_under_the_sanitizers(exported, tmp_path):
    folder = exported[2].out_dir / "c"
    sources = [folder / "model.c", folder / "model_self_test.c"]
    run_tool("gcc", "-std=c99", *PEDANTIC, "-fsyntax-only", *sources, cwd=tmp_path)
    (tmp_path / "main.cc").write_text(
        '#include <stdio.h>\n#include "model.c"\n#include "model_self_test.c"\n#define TRUTH int\n'
        "#define TRANSLATE(...) model_translate(&state, __VA_ARGS__)\n"
        f"#define LIMIT MODEL_OUTPUT_LIMIT\nint main() {{ {PRINTING} return model_self_test(); }}"
    )
    run_tool("g++", *SANITIZERS, f"-I{folder}", "main.cc", cwd=tmp_path)
    done = subprocess.run(tmp_path / "a.out", capture_output=True, text=True, check=True)
    assert done.stderr.splitlines() == list(lines(c.HostStream(folder)))
    assert done.stderr.count("-1 0") == 3


def test_the_self_test_notices_a_wrong_choice_of_token(exported, tmp_path):
    folder = exported[2].out_dir / "c"
    (tmp_path / "model.c").write_text((folder / "model.c").read_text().replace("best = i;", ";"))
    sources = ["model.c", folder / "model_self_test.c"]
    run_tool("gcc", "-DKGATE_SELF_TEST_MAIN", f"-I{folder}", *sources, cwd=tmp_path)
    assert subprocess.run(tmp_path / "a.out").returncode == 4


def test_the_sketch_and_the_emulator(exported, require, tmp_path):
    require("arm-none-eabi-gcc", "arm-none-eabi-g++", "qemu-system-arm")
    folder, target = exported[2].out_dir / "c", exported[2].targets["c"]
    tokens, cut = c.HostStream(folder).translate([5, 12, 7])
    printed = run_sketch(folder, "M0", b"5, 12 7\r\n4 x\n", tmp_path).splitlines()
    text = " ".join("ABCDEFG"[token] for token in tokens) + " ..." * cut
    assert printed == ["Self-test passed", text, "An id is not below MODEL_SOURCE_TOKENS"]
    measured = c.emulate(folder, cores=["M4F"])
    step, encoder = measured.step["M4F"], measured.encoder["M4F"]
    assert step.flash <= target.size and step.ram <= target.ram
    assert 0.5 < encoder.instructions / step.instructions < 2 and "source token" in measured.table()


def test_the_tflite_micro_bundle(exported, require):
    require("g++")
    folder = exported[2].out_dir
    driver = (
        "#include <stdio.h>\n#define TRUTH bool\n#define TRANSLATE stream.translate\n"
        "const size_t model_bytes = sizeof model_tflm::kModel;\n"
        "#define LIMIT model_tflm::kOutputLimit\nint main() { static model_tflm::Stream stream;\n"
        f"if (stream.translate(0, 0, 0, 0) != -1 || !stream.init()) return 1; {PRINTING} }}"
    )
    program = compile_tflm(folder / "tflm", driver)
    assert run_tflm(program) == list(lines(export.Stream(folder / "micro.tflite")))
    assert "run_both_halves" in (folder / "tflm" / "model_tflm_self_test.cc").read_text()


def test_the_android_class(exported, require, tmp_path):
    require("javac", "java")
    android, sources = exported[2].out_dir / "android", str(SOURCES).translate({91: "{", 93: "}"})
    (tmp_path / "Driver.java").write_text(
        """public final class Driver { public static void main(String[] a) throws Exception {
        try (kgate.ModelStream model = new kgate.ModelStream(new java.io.FileInputStream(a[0]))) {
          System.out.println(model.selfTest());
          for (int[] source : new int[][] %s) try {
            kgate.ModelStream.Translated got = model.translate(source);
            String line = got.tokens.length + (got.cut ? " 1" : " 0");
            for (int token : got.tokens) line += " " + token;
            System.out.println(line);
          } catch (IllegalArgumentException refused) { System.out.println("-1 0"); }
        } } }""".replace("%s", sources)
    )
    compile_java(tmp_path, android / "ModelStream.java", tmp_path / "Driver.java")
    printed = run_java(tmp_path, "Driver", android / "mobile.tflite").splitlines()
    assert printed == ["true", *lines(export.Stream(android / "mobile.tflite"))]


def test_the_loop_of_the_devices_takes_the_same_steps_in_every_setting(require, tmp_path):
    """The decoder here never ends: it always answers 3."""
    require("gcc")
    base = Seq2Seq(START, END, 2, 4, False, None, SOURCE, TARGET, (END,), 0, handover=40)
    calls = [
        replace(base, reverse=reverse, length=length, pad_before=before, readings=readings)
        for reverse in (False, True)
        for length, before in ((0, False), (5, False), (5, True))
        for readings in ((Reading(False, 0, None),), (Reading(False, 0, 13), Reading(True, 14, 27)))
    ]
    (tmp_path / "loops.c").write_text(
        """{% import "translate.j2" as loop_of %}
        #include <stdio.h>
        int main(void) { int target[2]; size_t limit = 2;
        {% for call in calls %}{% for row in sources %} {
          int source[] = { {{ row | join(",") or 0 }} }; size_t count = {{ row | length }};
          {{ loop_of.body(call, ("size_t", "int", "int"), "",
                          'printf("%%d ", %s);', "3", loop_of.returning) }}
          printf("%d %d\\n", (int)length, ended); }
        {% endfor %}{% endfor %} }"""
    )
    (tmp_path / "main.c").write_text(render("loops.c", tmp_path, calls=calls, sources=SOURCES))
    run_tool("gcc", *SANITIZERS, "main.c", cwd=tmp_path)
    printed = iter(run_tool(tmp_path / "a.out", cwd=tmp_path).splitlines())
    for call, source in ((call, source) for call in calls for source in SOURCES):
        steps = []
        tokens, cut = call.translate(lambda ids, s=steps: s.extend(ids) or np.eye(4), source)
        assert (tokens.tolist(), cut) == ([3, 3], True)
        assert next(printed).split() == [*map(str, steps), "2", "0"]


@given(st.lists(st.integers(0, 5), max_size=6), st.booleans(), st.integers(0, 4), st.booleans())
def test_a_pair_comes_back_from_its_steps(source, backwards, length, before):
    readings = Reading(backwards, 0, 6), Reading(True, 7, 13)
    call = Seq2Seq(masked=0, length=length, pad_before=before, readings=readings, handover=14)
    got, inputs = call.pair(call.steps(np.array(source, int), [1, 3]))
    filler = [0] * (length - len(source))
    assert (got.tolist(), inputs.tolist()) == (
        filler + source if before else source + filler,
        [1, 3],
    )
