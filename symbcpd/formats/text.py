"""A file's bytes as text."""

import codecs
from contextlib import suppress

GZIP = b"\x1f\x8b"
_ARCHIVES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", GZIP)
"""How zip files (and so .xlsx), older Office files and gzip files begin."""


def to_text(content: bytes) -> str | None:
    """A file in UTF-8, UTF-16 or Windows-1252 as text, with line feeds for line ends; None for an archive."""
    if content.startswith(_ARCHIVES):
        return None
    has_mark = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    for encoding in ("utf-16" if has_mark else "utf-8", "windows-1252", "latin-1"):  # The last never fails.
        with suppress(UnicodeError):
            text = content.removeprefix(codecs.BOM_UTF8).decode(encoding)
            break
    if "\r" not in text:
        return text
    # The first is what Python's csv module writes on Windows, unless it is told not to.
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
