"""A document for the terminal. Piped, it is plain text whose lines are never broken."""

from collections.abc import Iterator, Sequence
from typing import IO

import sympy as sp
from rich.console import Console
from rich.text import Text

from symbcpd.report import document as doc
from symbcpd.report.mathematics import plain

_INDENT = "  "
_PAGE = 110
_RULES = "=-"


def show(*blocks: doc.Block, file: IO[str] | None = None) -> None:
    """Print to `file`, or to standard output."""
    console = Console(file=file, highlight=False)
    room = console.width if console.is_terminal else None
    lines = [line for block in blocks for line in _block(block, 0, room)]
    wrapped = (part for line in lines[:-1] for part in _wrapped(line, console, room))
    console.print(Text("\n").join(wrapped), soft_wrap=True)


def text(*blocks: doc.Block) -> str:
    """The blocks as a string, without styles."""
    return "\n".join(line.plain for block in blocks for line in _block(block, 0, None)).rstrip()


def _wrapped(line: Text, console: Console, room: int | None) -> list[Text]:
    """Break a long line between words, keeping its indent, so that no number is cut in two."""
    if room is None or line.cell_len <= room:
        return [line]
    indent = len(line.plain) - len(line.plain.lstrip())
    hanging = " " * (indent + 2 if indent else 0)
    first, *rest = line[indent:].wrap(console, max(20, room - len(hanging)), overflow="fold")
    return [line[:indent] + first, *(Text(hanging) + part for part in rest)]


def _block(block: doc.Block, level: int, room: int | None) -> Iterator[Text]:
    match block:
        case doc.Section(title, blocks):
            heading = Text.assemble(_inline(title), style="bold")
            yield heading
            if level < len(_RULES):
                yield Text(_RULES[level] * min(heading.cell_len, room or 100), style="dim")
            yield Text()
            for inner in blocks:
                yield from _block(inner, level + 1, room)
            return
        case doc.Paragraph(content):
            yield _inline(content)
        case doc.DisplayedFormula(content):
            yield Text(_INDENT) + _inline(content)
        case doc.Equations(lines):
            yield from _equations(lines, room)
        case doc.Items(items, numbered):
            for at, item in enumerate(items, 1):
                yield Text(_INDENT + (f"{at}. " if numbered else "- ")) + _inline(item)
        case doc.DocumentTable():
            yield from _table(block, room)
        case _:
            return
    yield Text()


def _equations(lines: Sequence[doc.EquationLine], room: int | None) -> Iterator[Text]:
    """A reason stands beside its line where there is room, and else under it."""
    margin = 0
    for left, mark, right, reason in lines:
        margin = margin if left is None else len(plain(left)) + 1
        sign = {"": "", "==": "= "}.get(mark, f"{_INDENT * 2 * (mark in '+-*/')}{mark} ")
        row = Text(_INDENT) + _inline(" " * margin if left is None else (left, " ")) + sign + _inline(right)
        note = Text.assemble("[", _inline(reason).plain, "]", style="dim")
        if reason and row.cell_len + note.cell_len + 3 > (room or _PAGE):
            yield from (row, Text(_INDENT * 4 + " " * margin) + note)
        else:
            yield row + "   " + note if reason else row


def _table(table: doc.DocumentTable, room: int | None) -> Iterator[Text]:
    header, *rows = ([_inline(cell) for cell in row] for row in (table.header, *table.rows))
    widths = [max(cell.cell_len for cell in column) for column in zip(header, *rows, strict=True)]
    header = [Text.assemble(cell, style="bold") for cell in header]
    if room is not None and sum(widths) + len(_INDENT) * len(widths) > room:
        # Too wide for columns: each row becomes a short list, so that every digit stays on one line.
        for row in rows:
            for at, (name, cell) in enumerate(zip(header, row, strict=True)):
                if cell:
                    yield Text.assemble(_INDENT * (2 if at else 1), name, ": " if name else "", cell)
        return
    for row in (header, [Text("-" * width, style="dim") for width in widths], *rows):
        line = Text()
        for cell, width in zip(row, widths, strict=True):
            line += Text(_INDENT) + cell + " " * (width - cell.cell_len)
        line.rstrip()
        yield line


def _inline(content: doc.Inline) -> Text:
    line = Text()
    for piece in doc.pieces(content):
        style = (
            "bold"
            if isinstance(piece, doc.Strong)
            else "cyan"
            if isinstance(piece, sp.Basic | doc.Code)
            else None
        )
        line.append(plain(piece) if isinstance(piece, sp.Basic) else doc.printable(piece), style)
    return line
