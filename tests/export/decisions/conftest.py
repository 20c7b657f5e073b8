import pytest


@pytest.fixture
def all_languages(require):
    require("gcc", "g++", "java", "arm-none-eabi-gcc", "qemu-system-arm")
