"""Texts and numbers as they stand in generated source code, where a user's text stays text."""

import json
import re
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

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


def shortest(values: ArrayLike) -> tuple[float, ...]:
    """float32 values with no more digits than they need, since metadata takes flash."""
    return tuple(float(str(value)) for value in np.asarray(values, np.float32))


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
