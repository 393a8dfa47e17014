"""A scanner that consumes text from the front, one regular expression at a time."""

import re
from typing import Any

from symbcpd.errors import ModelError


class Scanner:
    """`comment` is the pattern of a comment, which counts as white space; `string` that of quoted text."""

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
