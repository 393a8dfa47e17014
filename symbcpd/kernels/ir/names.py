"""Identifiers and comments for generated source. Users' names and titles reach it only through here."""

import re
import textwrap
from collections.abc import Hashable, Iterable

WIDTH = 104
_LONGEST_NAME, _LONGEST_TEXT = 40, 4000


class Names:
    """Gives each thing an ASCII identifier of its own, as like its name as the language allows."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self._taken = set(reserved)
        self._given: dict[Hashable, str] = {}
        self._tried: dict[str, int] = {}

    def __call__(self, thing: Hashable, name: str) -> str:
        """
        >>> names = Names(reserved=["lambda"])
        >>> [names(text, text) for text in ["lambda", "X[t-1]", "X(t-1)", "2 + 2", "lambda"]]
        ['lambda_2', 'X_t_1', 'X_t_1_2', 'v2_2', 'lambda_2']
        """
        if thing not in self._given:
            stem = re.sub("[^A-Za-z0-9]+", "_", name).strip("_")[:_LONGEST_NAME]
            identifier = stem = stem if stem[:1].isalpha() else f"v{stem}"
            while identifier in self._taken:
                self._tried[stem] = self._tried.get(stem, 1) + 1
                identifier = f"{stem}_{self._tried[stem]}"
            self._taken.add(identifier)
            self._given[thing] = identifier
        return self._given[thing]

    def alias(self, thing: Hashable, identifier: str) -> str:
        """Let a thing share the identifier of another."""
        return self._given.setdefault(thing, identifier)


def _harmless(text: str) -> str:
    """Printable ASCII on one line, which can neither end nor continue a C comment or a Python string."""
    text = " ".join(text.split())
    text = text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]} ..."
    text = re.sub(r"[^ -~]|[\\]", lambda match: f"<U+{ord(match[0]):04X}>", text).replace('"', "'")
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", text)


def paragraphs(texts: Iterable[str]) -> list[str]:
    """Wrapped lines. An empty text is a blank line, and one that starts with a space is indented."""
    lines = []
    for text in texts:
        indent = "    " * text.startswith(" ")
        wrapper = textwrap.TextWrapper(WIDTH, indent, subsequent_indent=2 * indent, break_on_hyphens=False)
        lines += wrapper.wrap(_harmless(text)) or [""]
    return lines
