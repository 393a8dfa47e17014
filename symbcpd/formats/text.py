"""A file's bytes as text."""

_ARCHIVES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")
"""How zip files (and so .xlsx), older Office files and gzip files begin."""


def to_text(content: bytes) -> str | None:
    """The text of a file in UTF-8, UTF-16 or Windows-1252; None for an archive or a workbook."""
    from bs4 import UnicodeDammit

    if content.startswith(_ARCHIVES):
        return None
    return UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup
