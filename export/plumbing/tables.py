"""Tables as aligned text."""

from collections.abc import Mapping, Sequence


def aligned(rows: Sequence[Sequence[str]], figures: bool = False) -> str:
    """With `figures`, all columns but the first are set flush right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    pad = str.rjust if figures else str.ljust
    lines = ("  ".join([name.ljust(first), *map(pad, cells, widths)]) for name, *cells in rows)
    return "\n".join(line.rstrip() for line in lines)


def table(rows: Mapping[str, Mapping[str, str]]) -> str:
    """Cells by row and column, with the columns in the order in which they first appear."""
    columns = list(dict.fromkeys(column for cells in rows.values() for column in cells))
    body = ([name, *(cells.get(column, "") for column in columns)] for name, cells in rows.items())
    return aligned([["", *columns], *body])
