"""Fills templates of source code, in which a user's text stays text.

Templates get these filters:

    c_string      a C or C++ string literal that holds the text's UTF-8 bytes
    java_string   a Java string literal
    c_float       a float literal that reads back as the same float32
    plain_float   the same for a person to read, with no exponent
    c_values      numbers as the indented lines of an array's initialiser
    identifiers   for each of some names, distinct words in capitals that any of the languages takes
"""

import json
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import jinja2
import numpy as np

from export.plumbing.errors import UserError

TEMPLATES = Path(__file__).parent / "templates"

_LINE_WIDTH = 96
# Octal escapes end after three digits, where hexadecimal ones would swallow the next letter.
# A question mark could start a trigraph.
_C_BYTES = [
    "\\" + chr(byte) if chr(byte) in '"\\?' else chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}"
    for byte in range(256)
]


def c_string(text: str) -> str:
    """A literal in plain ASCII, so that no compiler's idea of the file's encoding matters."""
    return '"' + "".join(_C_BYTES[byte] for byte in text.encode(errors="surrogateescape")) + '"'


def java_string(text: str) -> str:
    """A literal in plain ASCII. JSON's escapes are a subset of Java's."""
    return json.dumps(text)


def c_float(value: float) -> str:
    return np.format_float_scientific(np.float32(value), trim="0") + "f"


def plain_float(value: float) -> str:
    return np.format_float_positional(np.float32(value), trim="0") + "f"


def c_values(values: Iterable[object]) -> str:
    items = [f"{value}," for value in values]
    width = max(map(len, items))
    step = max(1, _LINE_WIDTH // (width + 1) // 4 * 4)
    return "\n".join(
        "    " + " ".join(item.rjust(width) for item in items[start : start + step])
        for start in range(0, len(items), step)
    )


def identifiers(names: Iterable[str]) -> list[str]:
    """The names' ASCII letters and digits, after their positions if those are not distinct."""
    words = ["_".join(re.findall("[A-Za-z0-9]+", name[:40])).upper() for name in names]
    distinct = all(words) and len(set(words)) == len(words)
    return words if distinct else [f"{i}_{word}".rstrip("_") for i, word in enumerate(words)]


def check_name(name: str) -> None:
    """Refuses a model name that cannot start C identifiers and file names."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise UserError(
            f"The model name {name!r} cannot prefix C functions. Start it with a letter and use "
            "only A-Z, a-z, 0-9 and _."
        )


def render(template: str, folder: Path = TEMPLATES, /, **values: object) -> str:
    """Fills the Jinja template `folder / template`."""
    return _environment(folder).get_template(template).render(values)


@cache
def _environment(folder: Path) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([folder, TEMPLATES]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        char=chr, c_string=c_string, java_string=java_string, c_float=c_float, c_values=c_values
    )
    environment.filters.update(identifiers=identifiers, plain_float=plain_float)
    return environment
