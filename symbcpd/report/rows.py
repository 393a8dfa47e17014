"""Tables in which equal rows are shown once."""

import math
from collections.abc import Iterable, Iterator, Sequence

from symbcpd.report import document as doc

MOST_LISTED = 12
Line = tuple[Sequence[str], Sequence[doc.Inline]]
"""The values of the parents in one row of a table, and its other cells."""


def some(texts: Sequence[str]) -> str:
    """The first few, and how many more there are."""
    rest = len(texts) - MOST_LISTED
    return ", ".join(texts[:MOST_LISTED]) + (f" and {rest:,} more" if rest > 0 else "")


def merged(lines: Iterable[Line]) -> Iterator[list[doc.Inline]]:
    """Each distinct row once, with the values at which it holds.

    Where those are not every combination of some values of each parent, the rest follow on their own lines.

    >>> list(merged([(["a", "1"], ["x"]), (["a", "2"], ["x"]), (["b", "1"], ["y"]), (["b", "2"], ["x"])]))
    [['a', '1, 2', 'x'], ['b', '2', 'as above'], ['b', '1', 'y']]
    """
    groups: dict[tuple[doc.Inline, ...], list[Sequence[str]]] = {}
    for key, row in lines:
        groups.setdefault(tuple(row), []).append(key)
    for cells, keys in groups.items():
        for at, block in enumerate(_blocks(keys)):
            yield [*map(some, block), *(("as above", *[""] * (len(cells) - 1)) if at else cells)]


def _blocks(keys: list[Sequence[str]]) -> Iterator[list[list[str]]]:
    """Lists of values, one for each parent, whose combinations together are `keys`."""
    values = [list(dict.fromkeys(column)) for column in zip(*keys, strict=True)]
    if math.prod(map(len, values)) <= len(keys):
        yield values
        return
    at = next(at for at, column in enumerate(values) if len(column) > 1)
    for value in values[at]:
        yield from _blocks([each for each in keys if each[at] == value])
