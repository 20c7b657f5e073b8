"""The c/ folder in other people's build systems."""

import json
from pathlib import Path

import pytest

from export import c
from export.audio import LogMel
from export.c.tools import run_tool
from tests.export.c import graphs

STAND_INS = Path(__file__).parents[1] / "doubles" / "cmake"
PROGRAM = """#include "model.h"
#include "wake.h"
int main() { return model_self_test() + wake_self_test() + MODEL_LABEL_ON + WAKE_LABEL_ON - 1; }
"""
PLAIN = """add_subdirectory("${FIRST}" first)
add_subdirectory("${SECOND}" second)
target_link_libraries(app kgate::model kgate::wake)
"""
# Under Zephyr and ESP-IDF, one is a module or a component, and one is added as any library is.
WAYS = {
    "plain": PLAIN,
    "Zephyr": f"""include("{STAND_INS}/zephyr.cmake")
        add_module(${{SECOND}})
        add_subdirectory(${{FIRST}} first)
        target_link_libraries(app kgate::model)""",
    "ESP-IDF": f"""include("{STAND_INS}/esp_idf.cmake")
        add_component(${{FIRST}} first)
        set(COMPONENT_DIR ${{CMAKE_CURRENT_LIST_DIR}})
        add_subdirectory(${{SECOND}} second)
        target_link_libraries(app kgate::wake)""",
}


@pytest.fixture(scope="module")
def folders(generate):
    audio = graphs.integer(graphs.gru(11, 4, outputs=2), offset=-8.0, scale=16.0)
    return {
        "FIRST": generate(graphs.integer(graphs.gru(3, 4, outputs=2)), labels=("on", "off")),
        "SECOND": generate(audio, "wake", audio=LogMel(8000, bands=11), labels=("off", "on")),
    }


def build(folder, lines, main, **settings):
    """A project that enables only the language of its `main`."""
    language = "C" if main.endswith(".c") else "CXX"
    start = f"cmake_minimum_required(VERSION 3.20)\nproject(app {language})\n"
    (folder / "CMakeLists.txt").write_text(f"{start}add_executable(app {main})\n{lines}\n")
    (folder / main).write_text(PROGRAM)
    options = [f"-D{key}={value}" for key, value in settings.items()]
    run_tool("cmake", "-Werror=dev", "-Werror=deprecated", "-B", "build", *options, ".", cwd=folder)
    run_tool("cmake", "--build", "build", cwd=folder)
    return folder / "build" / "app"


@pytest.mark.parametrize("way", WAYS)
def test_two_named_models_link_into_one_program(way, folders, require, tmp_path):
    require("cmake", "make", "g++")
    main = "main.cpp" if way == "plain" else "main.c"
    run_tool(build(tmp_path, WAYS[way], main, **folders), cwd=tmp_path)


def test_they_link_for_a_cortex_m(folders, require, arm_tools, tmp_path):
    require("cmake", "make")
    toolchain = {
        "CMAKE_SYSTEM_NAME": "Generic",
        "CMAKE_C_COMPILER": "arm-none-eabi-gcc",
        "CMAKE_C_FLAGS": " ".join([*c.CORES["M4F"].flags, "--specs=nosys.specs"]),
    }
    program = build(tmp_path, PLAIN, "main.c", **folders, **toolchain)
    code = run_tool("arm-none-eabi-objdump", "--disassemble", program, cwd=tmp_path)
    assert "<wake_step_q>:" in code and "<model_step_q>:" in code and "smlad" in code


def test_platformio_builds_the_models_sources_and_none_of_the_users(folders):
    manifest = json.loads((folders["SECOND"] / "library.json").read_text())
    sources = [f"+<{path.name}>" for path in sorted(folders["SECOND"].glob("*.c"))]
    assert (manifest["name"], manifest["build"]["srcFilter"]) == ("wake", ["-<*>", *sources])
