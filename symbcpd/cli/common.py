"""The arguments, and the ways to split and print them, that several commands share."""

import argparse
import re
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any

from symbcpd.errors import Error

if TYPE_CHECKING:
    from symbcpd.report.document import Block


_LIST: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
_SHARED: dict[str, dict[str, Any]] = {
    "model": {"metavar": "MODEL", "help": "a model file, or an example's name"},
    "data": {"metavar": "DATA", "help": "a CSV, TSV or Parquet file, or - for standard input"},
    "--observed": _LIST
    | {"metavar": "NODE", "help": "the nodes to take from the data (default: all it has)"},
    "--exact": {"action": "store_true", "help": "compute in rationals and formulas"},
    "--digits": {"type": int, "default": 30, "metavar": "N", "help": "significant digits (default 30)"},
}


def add_shared(parser: argparse.ArgumentParser, *names: str, **settings: Any) -> None:
    for name in names:
        parser.add_argument(name, **_SHARED[name], **settings)


def add_list(parser: Any, flag: str, metavar: str, meaning: str) -> None:
    """An option that takes one or more values, and may be repeated."""
    parser.add_argument(flag, metavar=metavar, help=meaning, **_LIST)


def chosen(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    """The options of these names that have a value, as keyword arguments."""
    return {name: value for name in names if (value := getattr(args, name, None)) is not None}


def emit(
    args: argparse.Namespace, fields: Callable[[], Any], blocks: Callable[[], Sequence["Block"]]
) -> None:
    """Print `fields()` as JSON if that was asked for, and else `blocks()` for the terminal."""
    if args.json:
        print_json(fields())
    else:
        from symbcpd.report.terminal import show

        try:
            show(*blocks())
        except SystemExit:  # Rich answers a closed pipe with status 1, which here means "refuted".
            raise BrokenPipeError from None


def print_json(fields: Any) -> None:
    from symbcpd.formats.output import to_json

    print(to_json(fields).decode())


def allow_leading_minus(parser: argparse.ArgumentParser) -> None:
    """A formula may begin with a minus sign, which argparse otherwise allows only in a number."""
    parser._negative_number_matcher = re.compile(r"-[^-]")


def assignment(text: str) -> tuple[str, str]:
    """Split NAME=VALUE.

    >>> assignment("Rain[t-1] = yes")
    ('Rain[t-1]', 'yes')
    """
    name, equals, value = text.partition("=")
    if not (equals and name.strip() and value.strip()):
        raise Error(f"{text!r:.80} does not give a name a value. Write NAME=VALUE.")
    return name.strip(), value.strip()


def names_in(words: Sequence[str], known: Collection[str] = ()) -> list[str] | None:
    """The names in an option, set apart by spaces or commas; None if it has none. `known` ones stay whole."""
    return [name for word in words for name in ([word] if word in known else listed(word))] or None


def listed(text: str) -> list[str]:
    """The parts between commas that stand outside brackets.

    >>> listed("1, Min(a, b)")
    ['1', 'Min(a, b)']
    """
    parts, depth = [""], 0
    for piece in re.split(r"([][(),])", text):
        depth += (piece in ("(", "[")) - (piece in (")", "]"))
        if piece == "," and not depth:
            parts.append("")
        else:
            parts[-1] += piece
    return [part.strip() for part in parts if part.strip()]
