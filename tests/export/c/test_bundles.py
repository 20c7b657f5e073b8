"""The generated files as a user's build meets them."""

import zipfile
from pathlib import Path

import numpy as np
import pytest

from export import c
from export.audio import LogMel
from export.c.emulator import run_on
from export.c.tools import run_tool
from export.plumbing.errors import ExportError, UserError
from tests.export.c import graphs
from tests.export.c.builds import STRICT, harsh_pcm

TEXTS = ('say "hi"', "back\\", "*/ /*", "??/ ??=", "two\nlines\r", "été1", "猫🐈", "{{ x }}%s", "")
PEDANTIC = [*STRICT, "-pedantic", "-Wshadow", "-Wconversion", "-Wcast-align", "-Wdouble-promotion"]
LANGUAGES = {"c": ["-xc", "-std=c99"], "c++": ["-xc++", "-std=c++11"]}
MEL = LogMel(8000, bands=11)


@pytest.fixture(scope="module")
def audio_model(generate):
    integer = graphs.integer(graphs.every_op(11), offset=-8.0, scale=16.0)
    return generate(integer, audio=MEL, labels=TEXTS[:5])


@pytest.fixture(scope="module")
def token_model(generate):
    return generate(graphs.integer(graphs.every_op()), "words", vocabulary=TEXTS)


def run_program(folder, source, *arguments):
    (folder / "main.c").write_text(source)
    run_tool("gcc", "-std=c99", *STRICT, "main.c", *arguments, "-o", "main", cwd=folder)
    return run_tool(folder / "main", cwd=folder)


@pytest.mark.parametrize("language", LANGUAGES)
def test_builds_clean_on_the_host(audio_model, token_model, language, tmp_path):
    sources = [*audio_model.glob("model*.c"), *token_model.glob("words*.c")]
    run_tool("gcc", *LANGUAGES[language], *PEDANTIC, "-O2", "-c", *sources, cwd=tmp_path)
    assert len(list(tmp_path.glob("*.o"))) == 4


@pytest.mark.parametrize("core", c.CORTEX_M)
@pytest.mark.parametrize("language", LANGUAGES)
def test_builds_clean_for_arm_and_links_without_a_c_library(
    arm_tools, audio_model, core, language, tmp_path
):
    options = [*c.CORES[core].flags, *LANGUAGES[language], *STRICT, "-O2", "-fno-exceptions"]
    linking = ["-nostdlib", "-lgcc", "-Wl,--entry=model_step,--fatal-warnings"]
    run_tool("arm-none-eabi-gcc", *options, audio_model / "model.c", *linking, cwd=tmp_path)
    _, data, bss = run_tool("arm-none-eabi-size", "a.out", cwd=tmp_path).split("\n")[1].split()[:3]
    assert (data, bss) == ("0", "0"), "a variable outside the caller's structs is not re-entrant"


def test_two_models_link_together(audio_model, token_model, tmp_path):
    source = """#include "model.h"
        #include "words.h"
        #include <stdio.h>
        int main(void) { printf("%d %d", model_self_test(), words_self_test()); }"""
    files = [*audio_model.glob("model*.c"), *token_model.glob("words*.c")]
    assert run_program(tmp_path, source, f"-I{audio_model}", f"-I{token_model}", *files) == "0 0"


def test_any_text_comes_through_intact(generate):
    integer = graphs.integer(graphs.gru(len(TEXTS), 4, outputs=len(TEXTS)))
    folder = generate(integer, features=TEXTS, labels=TEXTS[::-1], vocabulary=TEXTS)
    source = r"""#include "model.h"
        #include <stdio.h>
        static void show(const char *const *texts, int count) {
            for (; count--; texts++, printf(","))
                for (const char *p = *texts; *p; p++) printf("%02x", *p & 255);
        }
        int main(void) {
            show(model_features, MODEL_FEATURES);
            show(model_labels, MODEL_LABELS);
            show(model_vocabulary, MODEL_VOCABULARY);
        }"""
    printed = run_program(folder, source, "model.c").split(",")[:-1]
    assert tuple(bytes.fromhex(text).decode() for text in printed) == TEXTS + TEXTS[::-1] + TEXTS


@pytest.mark.parametrize("name", ["my model", "2fast", "modèle", "../up", "a\n", ""])
def test_a_name_that_is_no_identifier_is_refused(generate, name):
    with pytest.raises(UserError, match="cannot prefix C functions"):
        generate(graphs.integer(graphs.gru(2, 2)), name)


def test_only_the_kernels_in_use_are_written(generate):
    source = (generate(graphs.integer(graphs.gru(4, 8))) / "model.c").read_text()
    assert "tanh_table" in source
    assert not any(word in source for word in ("softmax", "lookup", "fft"))


@pytest.mark.parametrize(
    ("part", "right", "wrong"),
    [
        (1, "(TANH, m", "(SIGMOID, m"),
        (2, "+ Y_OFFSET(i)", "+ 1"),
        (3, "* 128 + (rise", "* 127 + (rise"),
    ],
)
def test_the_self_test_names_a_broken_part(audio_model, tmp_path, part, right, wrong):
    (tmp_path / "model.c").write_text((audio_model / "model.c").read_text().replace(right, wrong))
    sources = ["model.c", audio_model / "model_self_test.c"]
    run_tool("gcc", "-DKGATE_SELF_TEST_MAIN", f"-I{audio_model}", *sources, cwd=tmp_path)
    with pytest.raises(ExportError, match=f"exit status {part}"):
        run_tool(tmp_path / "a.out", cwd=tmp_path)


def run_sketch(folder, core, serial, scratch, *flags):
    """Installs the .zip and builds its example as the IDE would: C++, with -Os."""
    with zipfile.ZipFile(folder.parent / "arduino" / "model.zip") as archive:
        archive.extractall(scratch)
    assert "name=model\n" in (scratch / "model" / "library.properties").read_text()
    (scratch / "serial.bin").write_bytes(serial)
    stand_in = Path(__file__).with_name("arduino_stand_in.h")
    sketch = ["-xc++", "-include", stand_in, "model/examples/Streaming/Streaming.ino"]
    options = [*STRICT, "-Os", "-Imodel/src", *flags]
    compiler = ["arm-none-eabi-g++", *c.CORES[core].flags, "-std=gnu++11", "-fno-exceptions"]
    run_tool(*compiler, *options, *sketch, "-c", "-o", "sketch.o", cwd=scratch)
    return run_on(core, *options, "sketch.o", *scratch.glob("model/src/*.c"), cwd=scratch)


def test_the_arduino_example_streams_numbers(arm_tools, generate, tmp_path):
    folder = generate(graphs.integer(graphs.gru(2, 5)))
    first, *lines = run_sketch(folder, "M0", b"0.5 -0.25\r\n0.1,0.2\n", tmp_path).splitlines()
    assert first == "Self-test passed"
    expected = c.HostStream(folder).run([[0.5, -0.25], [0.1, 0.2]])
    np.testing.assert_allclose(np.loadtxt(lines), expected, atol=1e-4)


def test_the_arduino_example_prints_the_outputs_for_audio(arm_tools, audio_model, tmp_path):
    pcm = harsh_pcm(MEL)
    ys = c.HostStream(audio_model).run_pcm(pcm)
    first, *lines = run_sketch(audio_model, "M4F", pcm.tobytes(), tmp_path).splitlines()
    assert first == "Self-test passed"
    np.testing.assert_allclose(np.loadtxt(lines), ys, atol=1e-4)


def test_the_arduino_example_links_where_serial_is_in_the_tinyusb_library(
    arm_tools, audio_model, tmp_path
):
    (tmp_path / "Adafruit_TinyUSB.h").write_text("Port Serial;\n")
    printed = run_sketch(audio_model, "M4F", b"", tmp_path, "-DUSE_TINYUSB", "-I.", "-Ofast")
    assert printed == "Self-test passed\n"


def test_avr_is_neither_claimed_nor_built_for(token_model, tmp_path):
    properties = (token_model.parent / "arduino" / "library.properties").read_text()
    claimed = dict(line.split("=") for line in properties.splitlines())["architectures"].split(",")
    assert "nrf52" in claimed and not {"*", "avr", "megaavr"} & set(claimed)
    with pytest.raises(ExportError, match="AVR is not supported"):
        run_tool("gcc", "-D__AVR__", "-c", token_model / "words.c", cwd=tmp_path)
