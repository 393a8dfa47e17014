"""What several commands share."""

import argparse
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from symbcpd.errors import Error

if TYPE_CHECKING:
    from symbcpd.api.model import Model
    from symbcpd.report.document import Block


def emit(
    options: argparse.Namespace, fields: Callable[[], Any], blocks: Callable[[], Sequence["Block"]]
) -> None:
    """Print `fields()` as JSON if that was asked for, and else `blocks()` for the terminal."""
    if options.json:
        from symbcpd.formats.output import to_json

        print(to_json(fields()).decode())
    else:
        from symbcpd.report.terminal import show

        try:
            show(*blocks())
        except SystemExit:  # Rich answers a closed pipe with status 1, which here means "refuted".
            raise BrokenPipeError from None


def allow_leading_minus(parser: argparse.ArgumentParser) -> None:
    """A formula may begin with a minus sign, which argparse otherwise allows only in a number."""
    parser._negative_number_matcher = re.compile(r"-[^-]")


def assignment(text: str) -> tuple[str, str]:
    """
    >>> assignment("Rain[t-1] = yes")
    ('Rain[t-1]', 'yes')
    """
    name, equals, value = text.partition("=")
    if not (equals and name.strip() and value.strip()):
        raise Error(f"{text!r:.80} does not give a name a value. Write NAME=VALUE.")
    return name.strip(), value.strip()


def node_names(words: list[str] | None, model: "Model") -> list[str] | None:
    """The names in an option, which may be set apart by spaces or by commas."""
    if words is None:
        return None
    parts = ([word] if word in model.nodes else word.split(",") for word in words)
    return [name.strip() for names in parts for name in names]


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
