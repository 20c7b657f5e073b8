"""Fills templates of source code, in which a user's text stays text.

Templates get these filters:

    c_string      a C or C++ string literal that holds the text's UTF-8 bytes
    java_string   a Java string literal
    c_float       a float literal that reads back as the same float32
    plain_float   the same for a person to read, with no exponent
    c_values      numbers as the indented lines of an array's initialiser
    identifiers   for each of some names, distinct words in capitals that any of the languages takes
"""

import re
from functools import cache
from pathlib import Path

import jinja2

from export.plumbing.errors import UserError
from export.plumbing.literals import (
    c_float,
    c_string,
    c_values,
    identifiers,
    java_string,
    plain_float,
)

TEMPLATES = Path(__file__).parent / "templates"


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
