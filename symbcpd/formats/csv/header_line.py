"""Which line of a text file is its header, and what stands between its cells."""

import csv
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from symbcpd.errors import DataError
from symbcpd.formats.cells import decimal_marks

SEPARATORS = ";\t|,"
"""In a tie the comma loses, since it may be a decimal mark."""


class TextLine(NamedTuple):
    position: int
    separator: str
    cells: list[str]


def find_header(top: list[str], wanted: Callable[[str], bool] | None) -> TextLine:
    """The line among a file's first that names the most `wanted` columns; without names, the likeliest.

    Titles and decimal commas can mislead a guess from the shape of the rows; the names of nodes cannot.

    >>> top = ["Rain, by day;;", ";A;B", "1;1,5;2,5"]
    >>> find_header(top, "A".__eq__) == find_header(top, None) == (1, ";", ["", "A", "B"])
    True
    """
    lines = []
    for position, text in enumerate(top):
        for separator in SEPARATORS if text.strip() else "":
            with suppress(csv.Error):
                # numpy.savetxt writes its header as a comment.
                reader = csv.reader([text.removeprefix("# ")], delimiter=separator, skipinitialspace=True)
                lines.append(TextLine(position, separator, next(reader, [])))
    if not lines:
        raise DataError("the file is empty. It needs a header that names nodes, then a line for each row.")
    header = (wanted and _by_names(lines, cache(wanted))) or _by_shape(lines)
    # Where there is one column, a comma can only belong to its cell.
    return header if len(header.cells) > 1 else header._replace(separator="\t")


def _by_names(lines: list[TextLine], wanted: Callable[[str], bool]) -> TextLine | None:
    best = max(lines, key=lambda line: (sum(map(wanted, line.cells)), len(line.cells)))
    return best if any(map(wanted, best.cells)) else None


def _by_shape(lines: list[TextLine]) -> TextLine:
    """The first line that fills most of the columns that the usual line has."""
    shapes = Counter((line.separator, len(line.cells)) for line in lines if len(line.cells) > 1)
    usual = max(shapes, key=lambda shape: (shapes[shape], -SEPARATORS.index(shape[0])), default=("", 0))
    own = [line for line in lines if line.separator == usual[0]]
    if 2 * shapes[usual] < len(own):
        return lines[0]
    # R and pandas leave the first column unnamed, so it does not count.
    filled = [{at for at, cell in enumerate(line.cells) if at and cell.strip()} for line in own]
    used = {at for at in set().union(*filled) if at < usual[1]}
    for line, names in zip(own, filled, strict=True):
        is_number = line.position > 0 and decimal_marks(line.separator.join(line.cells))
        if 2 * len(names) >= len(used) and len(line.cells) > max(used, default=0) and not is_number:
            return line
    return lines[0]
