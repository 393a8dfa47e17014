"""What the readers share: a `Scanner` of text, and an `Assembly` of the variables and tables they find."""

import math
import re
import warnings
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from symbcpd.errors import LimitError, ModelError, ModelWarning
from symbcpd.network.cpds import MAX_ENTRIES
from symbcpd.network.layout import Layout
from symbcpd.network.rows import RowRule
from symbcpd.symbolic.reader import suggestion

UNSIGNED = r"(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]{1,4})?"
_NUMBER = re.compile(f"[-+]?{UNSIGNED}")


def numbers(words: Sequence[str]) -> list[Decimal]:
    for word in words:
        if not _NUMBER.fullmatch(word):
            raise ModelError(f"{word!r:.40} is not a number. Write a decimal with a point, such as 0.25.")
    return list(map(Decimal, words))


def unsupported(construct: str, fix: str) -> ModelError:
    return ModelError(f"{construct} is not supported. {fix}.")


def unsupported_node(kind: str) -> ModelError:
    return unsupported(f"a node of type {kind!r:.40}", "Remove it, or make it a chance node with a table")


def misordered_by_pyagrum() -> ModelError:
    return ModelError(
        "pyAgrum wrote this file. Up to version 3.3.1 at least, it lists a table's rows in another order "
        "than this format's, and the file does not show which it has. Save the network from pyAgrum as BIF."
    )


class Assembly:
    """A layout under construction. Variables are declared first, and then each gets its CPD."""

    def __init__(self) -> None:
        self._nodes: dict[str, dict[str, Any]] = {}
        self._entries = 0

    def declare(self, name: str, states: list[Any] | int | None, description: str = "") -> None:
        """A variable with its states or their number; a continuous one has None."""
        if name in self._nodes:
            raise ModelError(f"the variable {name!r:.80} is declared twice. Keep one.")
        if states in ([], 0):
            raise ModelError("it has no states. List them.")
        self._nodes[name] = {"description": description} if description not in ("", name) else {}
        if states is not None:
            self._nodes[name]["states"] = states

    def declares(self, name: str) -> bool:
        return name in self._nodes

    def states(self, name: str) -> Sequence[Any]:
        """The states of a declared variable; none for a continuous one."""
        if name not in self._nodes:
            raise ModelError(
                f"the variable {name!r:.80} is not declared.{suggestion(name, self._nodes)} "
                "Declare it, or correct the name."
            )
        states = self._nodes[name].get("states", [])
        return range(states) if isinstance(states, int) else states

    def shape(self, name: str, parents: Sequence[str]) -> tuple[int, int]:
        """The numbers of rows and columns of a variable's table. One past the size limit is refused."""
        rows, width = math.prod(len(self.states(parent)) or 1 for parent in parents), len(self.states(name))
        if self._entries + rows * (width or 1) > MAX_ENTRIES:
            raise LimitError(
                f"with its table, the file has more than {MAX_ENTRIES:,} probabilities, which is the limit. "
                "Give it fewer parents."
            )
        return rows, width

    def rows(self, name: str, parents: Sequence[str], values: list, by_columns: bool = False) -> list[Any]:
        """A flat table cut into rows; it lists them one after another, or else `by_columns`."""
        rows, width = self.shape(name, parents)
        if len(values) != rows * width:
            raise ModelError(
                f"its table has {len(values):,} numbers, but needs {rows * width:,}: {width} states "
                f"for each of {rows:,} combinations of its parents' states. Correct the table or the parents."
            )
        return [values[k::rows] if by_columns else values[k * width : (k + 1) * width] for k in range(rows)]

    def table(self, name: str, parents: Sequence[str], words: Sequence[str]) -> None:
        """Define a variable by its rows, one after another, with the last parent changing fastest."""
        self.define(name, parents, self.rows(name, parents, numbers(words)))

    def define(self, name: str, parents: Sequence[str], entries: list[Any]) -> None:
        """Set a variable's CPD: probabilities or a distribution for each combination of finite parents."""
        rows, width = self.shape(name, parents)
        if "cpd" in self._nodes[name]:
            raise ModelError(f"the variable {name!r:.80} has two tables. Keep one.")
        self._entries += rows * (width or 1)
        unseen = [at for at, row in enumerate(entries) if type(row) is list and not any(row)]
        if unseen and len(unseen) < len(entries):
            entries = [
                [f"1/{width}"] * width if type(row) is list and not any(row) else row for row in entries
            ]
            self._warn_of_unseen(name, parents, unseen)
        if parents:
            self._nodes[name]["parents"] = list(parents)
        self._nodes[name]["cpd"] = entries if any(map(self.states, parents)) else entries[0]

    def _warn_of_unseen(self, name: str, parents: Sequence[str], rows: list[int]) -> None:
        """Tools that learn from counts leave a row of zeros for parents' states that their data lacked."""
        states = {parent: own for parent in parents if (own := self.states(parent))}
        first = zip(states.items(), np.unravel_index(rows[0], [*map(len, states.values())]), strict=True)
        place = ", ".join(f"{parent}={own[int(at)]!r}" for (parent, own), at in first)
        others = f", like {len(rows) - 1:,} more" * (len(rows) > 1)
        warnings.warn(
            f"node {name!r}: row [{place:.200}] is all zeros{others}, as for states that were never seen. "
            "Such a row is read as uniform. If those states can occur, give it its probabilities.",
            ModelWarning,
            stacklevel=2,
        )

    def layout(self, title: str = "", rows: RowRule = "approximate") -> Layout:
        if not self._nodes:
            raise ModelError("it declares no variable. Check that the file's suffix names its format.")
        for name, node in self._nodes.items():
            if "cpd" not in node:
                raise ModelError(f"node {name!r}: it has no table. Add one, or check that the file is whole.")
        return ({"title": title} if title else {}) | {"rows": rows, "nodes": self._nodes}


class Scanner:
    """Consumes text from the front. The pattern `comment` counts as white space; `string` is quoted text."""

    def __init__(self, text: str, comment: str, string: str) -> None:
        self._text, self._at, self._line = text, 0, 1
        self._blank: Any = re.compile(rf"(?:\s+|{comment})*+")
        self._clause: Any = re.compile(rf'(?:[^;{{}}"/%]+|{string}|{comment}|[/%])*+')
        self._string_or_comment = re.compile(rf"({string})|{comment}")
        self._move(0)

    @property
    def done(self) -> bool:
        return self._at == len(self._text)

    @property
    def place(self) -> str:
        return f"line {self._line}"

    def _move(self, end: int) -> None:
        end = self._blank.match(self._text, end).end()
        self._line += self._text.count("\n", self._at, end)
        self._at = end

    def take(self, pattern: str) -> re.Match[str] | None:
        """Move past `pattern` and the white space after it, if the text goes on with it, in either case."""
        if found := re.compile(pattern, re.IGNORECASE).match(self._text, self._at):
            self._move(found.end())
        return found

    def expect(self, pattern: str, wanted: str) -> re.Match[str]:
        if found := self.take(pattern):
            return found
        if self.done:
            raise ModelError(f"the file ends where {wanted} should follow. Check that it is whole.")
        line = self._text[self._at : self._at + 40].partition("\n")[0]
        raise ModelError(f"{self.place}: {line!r} stands where {wanted} belongs. Correct it there.")

    def until(self, mark: str) -> str:
        """The text before the next semicolon or brace, which must be `mark`, without its comments."""
        found = self._clause.match(self._text, self._at)
        self._move(found.end())
        self.expect(re.escape(mark), repr(mark))
        return self._string_or_comment.sub(lambda part: part[1] or " ", found[0]).strip()
