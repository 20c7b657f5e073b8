"""What makes the c/ folder a CMake library, a Zephyr module, an ESP-IDF component and a PlatformIO
library."""

from pathlib import PurePosixPath

from export.bundles.rendering import TEMPLATES
from export.c.text import render

BUILD_FILES = ("CMakeLists.txt", "zephyr/module.yml", "library.json")


def build_files(name: str) -> dict[str, str]:
    return {
        file: render(f"cmake/{PurePosixPath(file).name}.j2", TEMPLATES, name=name)
        for file in BUILD_FILES
    }
