"""What one cell of a table means: a missing value, a number or a label."""

import math
import re
import unicodedata
import warnings
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np

from symbcpd.errors import DataWarning

MISSING_SPELLINGS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"})
"""How R, pandas, spreadsheets and databases write a missing value, in lower case."""

_SPACES = " \u00a0\u202f\u2009'’"
_OTHER_MARK = {".": ",", ",": "."}
_NUMBERS = {
    mark: re.compile(rf"[-+−]?(\d*|[1-9]\d{{0,2}}([{other}{_SPACES}]\d{{3}})+)([{mark}]\d*)?([eE][-+]?\d+)?")
    for mark, other in _OTHER_MARK.items()
}
_PLAIN = {
    mark: str.maketrans({mark: ".", "−": "-"} | dict.fromkeys(other + _SPACES))
    for mark, other in _OTHER_MARK.items()
}


def tidy(text: str) -> str:
    """Text without invisible differences: no outer spaces, and accents in Unicode's composed form."""
    return unicodedata.normalize("NFC", text.strip())


def is_missing_cell(cell: object) -> bool:
    """Whether this is None, NaN, pandas' NA, or text that stands for one of them."""
    text = str(cell).strip().lower()
    # pandas' NaT and NumPy's masked entries print so, but as text these may be labels.
    return text in MISSING_SPELLINGS or (text in ("nat", "--") and not isinstance(cell, str))


class Numerals(NamedTuple):
    """How a file writes numbers: with a decimal point or a decimal comma."""

    decimal: str = "."
    certain: bool = False
    """Whether some cell proves the decimal mark. Until one does, 1,234 is not taken for a thousand."""

    def read(self, text: str) -> float:
        """The number that `text` spells, NaN for a missing value, and else infinity.

        >>> Numerals(",", certain=True).read("−1.234,5"), Numerals().read("NA"), Numerals().read("1,234")
        (-1234.5, nan, inf)
        """
        if _OTHER_MARK[self.decimal] not in text:
            try:
                return float(text.replace(",", "."))
            except ValueError:
                if is_missing_cell(text):
                    return math.nan
        elif not self.certain:
            return math.inf
        if _NUMBERS[self.decimal].fullmatch(text.strip()):
            with suppress(ValueError):
                return float(text.translate(_PLAIN[self.decimal]))
        return math.inf

    def objection(self, text: str) -> str:
        """Why `text` is no finite number, and what to write."""
        marks = decimal_marks(text.strip())
        if len(marks) == 2 and _OTHER_MARK[self.decimal] in text:
            return (
                "is ambiguous: its mark may set off decimals or thousands. "
                "Save the file with commas between cells, decimal points and no thousands separators."
            )
        if marks == [_OTHER_MARK[self.decimal]]:
            return "does not use the decimal mark of the other cells. Use one mark throughout."
        return "is not a finite number. Write a number such as -1.5, or leave a missing value empty."


def decimal_marks(text: str) -> list[str]:
    """The decimal marks under which `text` is a number.

    >>> decimal_marks("1,5"), decimal_marks("1,234"), decimal_marks("1,234.5")
    ([','], ['.', ','], ['.'])
    """
    return [mark for mark, pattern in _NUMBERS.items() if pattern.fullmatch(text)]


def infer_numerals(cells: Iterable[str], usual: str) -> Numerals:
    """Take the decimal mark from the first cell that allows only one, or else the `usual` one."""
    for cell in cells:
        marks = decimal_marks(cell.strip())
        if len(marks) == 1:
            return Numerals(marks[0], certain=True)
    return Numerals(usual)


def as_text(label: str) -> str:
    """A label with a leading apostrophe if a spreadsheet would otherwise run it as a formula.

    >>> as_text("=1+1"), as_text("yes"), as_text("+")
    ("'=1+1", 'yes', '+')
    """
    start = label.lstrip()
    return f"'{label}" if len(start) > 1 and start[0] in "=+-@" else label


def unguarded(text: str) -> str:
    """A label without the apostrophe that `as_text` adds.

    >>> unguarded("'=1+1"), unguarded("'s-Hertogenbosch")
    ('=1+1', "'s-Hertogenbosch")
    """
    return text[1:] if text[:1] == "'" and as_text(text[1:]) == text else text


def show(cell: object) -> str:
    """A cell as a message quotes it."""
    text = repr(cell.item() if isinstance(cell, np.generic) else cell)
    return text if len(text) <= 60 else f"{text[:57]}..."


def listing(cells: Iterable[object]) -> str:
    """The first dozen cells, for a message."""
    shown = [show(cell) for cell in islice(cells, 13)]
    return ", ".join(shown if len(shown) < 13 else [*shown[:12], "..."])


def warn(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=3)
