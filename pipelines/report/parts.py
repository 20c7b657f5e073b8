"""What a page is made of. Each kind of body has a macro of its name in `bodies.html.j2`.

Labels, column names and tokens are set only as HTML, never drawn. So the browser's fonts show any
script, and one escaping rule covers them all.
"""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Chart:
    """An SVG picture, as a data URI."""

    uri: str


@dataclass(frozen=True)
class Captioned:
    """A chart under texts, each at its share of the width."""

    chart: Chart
    marks: Sequence[tuple[float, str]]


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class CountMatrix:
    """`counts` is `[rows, columns]`. A row's own column has the same index."""

    rows: Sequence[str]
    columns: Sequence[str]
    counts: Sequence[Sequence[int]]


@dataclass(frozen=True)
class Passage:
    """Tokens, each with the bits that it cost, and what stands between two of them."""

    tokens: Sequence[tuple[str, float]]
    gap: str


@dataclass(frozen=True)
class Comparison:
    """For each named example, stretches of the truth and of the answer that correspond."""

    rows: Sequence[tuple[str, Sequence[tuple[str, str]]]]
    gap: str


@dataclass(frozen=True)
class Panel:
    """`caption` says how to read the body. A wide panel takes two columns where there is room."""

    title: str
    body: Chart | Captioned | Table | CountMatrix | Passage | Comparison
    caption: str
    wide: bool = False


@dataclass(frozen=True)
class Section:
    title: str
    lead: str
    panels: Sequence[Panel] = ()
