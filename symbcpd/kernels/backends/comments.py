"""Text in the comments of generated source. Users' titles, names and labels reach it only through here."""

import re
import textwrap
from collections.abc import Iterable

WIDTH = 104
_LONGEST = 4000


def harmless(text: str) -> str:
    """Printable ASCII on one line, which can neither end nor continue a C comment or a Python string."""
    text = " ".join(text.split())
    text = text if len(text) <= _LONGEST else f"{text[:_LONGEST]} ..."
    text = re.sub(r"[^ -~]|[\\]", lambda match: f"<U+{ord(match[0]):04X}>", text).replace('"', "'")
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", text)


def paragraphs(texts: Iterable[str]) -> list[str]:
    """Wrapped lines. An empty text is a blank line, and one that starts with a space is indented."""
    lines = []
    for text in texts:
        first, later = ("    ", "        ") if text.startswith(" ") else ("", "")
        wrapped = textwrap.wrap(
            harmless(text), WIDTH, initial_indent=first, subsequent_indent=later, break_on_hyphens=False
        )
        lines += wrapped or [""]
    return lines
