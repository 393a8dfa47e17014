"""A file that lists distributions, or pairs of them: lines of text, a table, or JSON.

A distribution holds commas, and people type it without quotes. So a line is split only outside brackets.
"""

import json
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from symbcpd.errors import DataError, located
from symbcpd.formats.files import content_of
from symbcpd.formats.text import to_text
from symbcpd.network.language import NAMES

_TOKEN = re.compile(r'"(?:[^"]|"")*"|#[^\n]*|\|\||\s(?:vs\.?|versus)\s|[^][(),;|\t\n"#\s]+|.', re.DOTALL)
_SEPARATORS = {",", ";", "\t", "|", "||", "vs", "vs.", "versus"}
_PLAIN = str.maketrans("（）［］，；：‖", "()[],;:|", "\0")
_RULE = re.compile(r"[-:=\s]*|```\w*")  # an empty row, or Markdown's
_NAMED = re.compile(r"([^][()=:]+?)\s*[=:~]\s*(\S.*)", re.DOTALL)
_IS_FORMULA = re.compile(rf"\w\(|\b({'|'.join(NAMES)})\s\(|\[|[*/^].*\(", re.DOTALL)
_ROLES = {"p": "p", "q": "q", "distribution": "p", "distributions": "p", "name": "name", "label": "name"}
_FORMS = "Give a distribution on each line, or two for a pair, after a name if you like"


class Entry(NamedTuple):
    """One distribution or a pair, as given. `place` is where a message finds it."""

    name: str | None
    distributions: tuple[Any, ...]
    place: str


class _Row(NamedTuple):
    line: int
    cells: list[str]
    separators: set[str]


def read_entries(path: str) -> list[Entry]:
    """The entries of a file, or for "-" of standard input."""
    with located(path):
        if (text := to_text(content_of(path))) is None:
            raise DataError("the file is not text, but a workbook or the like. Save it as CSV in UTF-8.")
        is_json = path.lower().endswith(".json") or re.match(r'\s*(\{|\[\s*[\[{"])', text)
        entries = _from_json(text) if is_json else entries_in(text)
        if not entries:
            raise DataError(f"it holds no distribution. {_FORMS}.")
    return [entry._replace(place=f"{path}, {entry.place}") for entry in entries]


def entries_in(text: str) -> list[Entry]:
    """Under a header with the columns p and q, or distribution, all others but name are left out.

    >>> entries_in("# two pairs\\nNormal(0, 1), Normal(1, 2)\\ncoins: [0.5, 0.5] vs Bernoulli(0.2)")[1]
    Entry(name='coins', distributions=('[0.5, 0.5]', 'Bernoulli(0.2)'), place='line 3')
    """
    rows = []
    for row in _rows(text := text.translate(_PLAIN), _SEPARATORS):
        if "p" in (roles := [_ROLES.get(cell.casefold()) for cell in row.cells]):
            if twice := [role for role in ("p", "q") if roles.count(role) > 1]:
                raise DataError(f"line {row.line}: two columns are named {twice[0]}. Keep one.")
            below = _rows("\n" * row.line + text.split("\n", row.line)[-1], row.separators or _SEPARATORS)
            return [_under(roles, each) for each in below if each.cells != row.cells]
        rows.append(row)
    first = next((at for at, row in enumerate(rows) if any(map(_is_no_title, row.cells))), len(rows))
    return list(map(_unheaded, rows[first:]))


def _is_no_title(cell: str) -> bool:
    """Whether it is a distribution, or may be a mistyped one, which must not be passed over."""
    return bool(_IS_FORMULA.search(cell) or re.search(rf"\b({'|'.join(NAMES)})\W+\d", cell, re.IGNORECASE))


def _rows(text: str, separators: set[str]) -> Iterator[_Row]:
    """The rows that hold anything. One goes on over a line's end while a bracket or a quote is open."""
    cells, used, depth, line, start = [""], set[str](), 0, 1, 1
    for token in _TOKEN.findall(text + "\n"):
        line += token.count("\n")
        depth += (token in ("(", "[")) - (token in (")", "]"))
        if depth < 0 or token == '"':
            wrong = "a quote is never closed" if token == '"' else f"{token!r} closes no bracket"
            raise DataError(f"line {line}: {wrong}. Correct it.")
        if token.startswith('"') and not cells[-1].strip():
            cells[-1] = token[1:-1].replace('""', '"')
        elif not depth and token == "\n":
            if not _RULE.fullmatch("".join(cells)):
                yield _Row(start, [" ".join(cell.split()) for cell in cells], used)
            cells, used, start = [""], set(), line
        elif not depth and (mark := token.strip() or token) in separators:
            cells.append("")
            used.add(mark)
        elif not token.startswith("#"):
            cells[-1] += token
    if depth:
        raise DataError(f"line {start}: a bracket is never closed. Close it.")


def _under(roles: Sequence[str | None], row: _Row) -> Entry:
    cells = dict(reversed(list(zip(roles, row.cells, strict=False))))
    wanted = [role for role in ("p", "q") if role in roles]
    if lacking := [role for role in wanted if not cells.get(role)]:
        raise DataError(f"line {row.line}: it has no {lacking[0]}. Give one, or delete the line.")
    if any(row.cells[len(roles) :]):
        raise DataError(f"line {row.line}: it has more cells than the header. Quote any that hold a comma.")
    return Entry(cells.get("name") or None, tuple(cells[role] for role in wanted), f"line {row.line}")


def _unheaded(row: _Row) -> Entry:
    name, (first, *others) = None, [cell for cell in row.cells if cell]
    if named := _NAMED.fullmatch(first):
        name, first = named.groups()
    elif others and not _IS_FORMULA.search(first):
        name, first, *others = first, *others
    if len(others) > 1 or not all(map(_IS_FORMULA.search, (first, *others))):
        shown = ", ".join(filter(None, row.cells))
        raise DataError(f"line {row.line}: {shown!r:.80} is not one distribution or two. {_FORMS}.")
    return Entry(name, (first, *others), f"line {row.line}")


def _from_json(text: str) -> list[Entry]:
    try:
        given = json.loads(text, parse_float=Decimal)
    except (ValueError, RecursionError) as error:
        raise DataError(f"it is not valid JSON ({error}). Correct it.") from None
    return entries_of(given)


def entries_of(given: Any) -> list[Entry]:
    """Those of a list, or of a mapping by name. Each is a distribution, a pair, or has the keys p and q."""
    if isinstance(given, dict):
        return [_entry(str(name), item, repr(name)) for name, item in given.items()]
    if isinstance(given, str) or not np.iterable(given):
        raise DataError(f"{given!r:.80} is not a list. Give a list of distributions, or of pairs.")
    return [_entry(None, item, f"item {at}") for at, item in enumerate(given, 1)]


def _entry(name: str | None, item: Any, place: str) -> Entry:
    if isinstance(item, dict) and _is_distribution(item.get("p", 0)):
        own = item.get("name", name)
        return Entry(
            None if own is None else str(own), tuple(item[key] for key in "pq" if key in item), place
        )
    is_pair = isinstance(item, list | tuple) and len(item) == 2 and all(map(_is_distribution, item))
    return Entry(name, tuple(item) if is_pair else (item,), place)


def _is_distribution(part: Any) -> bool:
    """Whether it is more than one probability."""
    if isinstance(part, str):
        return bool(_IS_FORMULA.search(part))
    return hasattr(part, "pspace") or not hasattr(part, "__float__") or getattr(part, "ndim", 0) > 0
