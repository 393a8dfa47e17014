"""Whether a column's cells are labels, truth values or numbers, when no model says so.

No single cell decides what kind a column is, and no two spellings are merged that may be two states.
"""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

from symbcpd.errors import DataError
from symbcpd.formats.cells import Numerals, is_missing_cell, listing, show, unguarded, warn

MOST_NUMERIC_STATES = 20
MOST_LABELS = 1000

Counts = Mapping[Any, int]  # The number of rows that hold each distinct cell.

_LIST_THEM = "give the column's states (states=, --states)"
_MARKERS = {"NA", "na", "N/A", "n/a", "N/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "NULL", "null", "Null"}
"""The spellings of a missing value among labels. "None" and "Na" are too common as states."""
_WITH_UNIT = re.compile(r"[-+]?[$€£¥]\s*-?[\d.,]+|[-+]?[\d.,]+(\s*[%$€£¥°].{0,2}|\s+[^\W\d]{1,3})")


class StrayCellError(DataError):
    """A cell that is unlike the rest of its column. Whoever catches it names the row."""

    def __init__(self, cell: Any, message: str) -> None:
        super().__init__(f"{show(cell)} {message}")
        self.cell = cell


def states_of(counts: Counts, numerals: Numerals, text: bytes | None, name: str) -> list[Any] | None:
    """The labels or truth values of a column, or None if it holds numbers. `text` is its file's, if any."""
    filled = {cell: count for cell, count in counts.items() if not is_missing_cell(cell)}
    truths = {cell for cell in filled if str(cell).lower() in ("true", "false")}
    truths = {cell for cell in truths if text is not None or not isinstance(cell, str)}
    if filled and len(truths) == len(filled):
        return sorted({str(cell).lower() == "true" for cell in truths})
    values = {cell: _value(cell, numerals) for cell in filled if cell not in truths}
    numbers = {cell: value for cell, value in values.items() if math.isfinite(value)}
    if len(numbers) == len(filled):
        has_text = any(isinstance(cell, str) for cell in filled or counts if cell)
        has_text &= bool(filled) or text is None
        if not has_text or (text is not None and not _are_spelled_apart(numbers, counts, name)):
            return None
        words = filled if text is not None else _words(counts, text, name)
    else:
        _refuse_strays(filled, numbers, truths, numerals)
        words = _words(counts, text, name)
    labels = sorted({str(cell) if text is None else unguarded(cell) for cell in words})
    rows = sum(counts.values())
    if len(labels) > min(MOST_LABELS, max(MOST_NUMERIC_STATES, rows // 2)):
        raise DataError(
            f"it has {len(labels):,} different labels in {rows:,} rows, like a column of identifiers. "
            "Leave it out with `nodes`."
        )
    _check_lookalikes(labels, text is not None, name)
    return labels


def _value(cell: Any, numerals: Numerals) -> float:
    """The cell as a number, or infinity if it is none."""
    try:
        # Python would read 1_2 as 12.
        return math.inf if "_" in str(cell) else numerals.read(cell) if isinstance(cell, str) else float(cell)
    except (TypeError, ValueError, OverflowError):
        return math.inf


def are_few(values: set[float]) -> bool:
    """Whether a column of these numbers is a finite node."""
    return len(values) <= (MOST_NUMERIC_STATES if all(value % 1 == 0 for value in values) else 2)


def _refuse_strays(counts: Counts, numbers: dict[Any, float], truths: set[Any], numerals: Numerals) -> None:
    """Refuse text among numbers or truth values, unless it is an ordinary state, as 4+ is after 1, 2, 3."""
    rows = sum(counts.values())
    with_units = [cell for cell in counts if _WITH_UNIT.fullmatch(str(cell))]
    if len(counts) > MOST_NUMERIC_STATES and 2 * sum(counts[cell] for cell in with_units) > rows:
        fix = f"Delete the units, or {_LIST_THEM}."
        raise StrayCellError(with_units[0], f"is a number with a unit, as most cells are. {fix}")
    for cell in counts if len(counts) > 2 else ():
        if isinstance(cell, str) and cell not in numbers and "ambiguous" in (why := numerals.objection(cell)):
            raise StrayCellError(cell, why)
    for usual, kind in ((numbers, "numbers"), (truths, "true or false")):
        strays = [cell for cell in counts if cell not in usual]
        stray_rows = sum(counts[cell] for cell in strays)
        values = set(numbers.values()) if usual is numbers else set()
        is_quantity = len(values) > max(MOST_NUMERIC_STATES, len(strays) / 2)
        is_quantity |= not are_few(values) and 4 * len(values) > rows
        if not is_quantity and 2 * stray_rows >= rows:
            continue
        is_rare = stray_rows <= max(rows // 200, 1 if rows >= 10 else 0)
        are_signs = not any(letter.isalnum() for cell in strays for letter in str(cell))
        if is_quantity or is_rare or are_signs:
            fix = f"Correct it, or leave a missing value empty; if they are all labels, {_LIST_THEM}."
            raise StrayCellError(strays[0], f"stands among {kind}. {fix}")


def _are_spelled_apart(numbers: Mapping[str, float], counts: Counts, name: str) -> bool:
    """Whether equal numbers have different spellings, such as 3.1 and 3.10 or 7 and 007, so are labels.

    1 and 1.0 count as one spelling. It warns if the answer is yes, and raises if the cells leave it unclear.
    """
    rows = sum(counts.values())
    if len(numbers) > MOST_LABELS or (2 * len(numbers) > rows and not are_few(set(numbers.values()))):
        return False
    spellings = defaultdict[float, Counter[str]](Counter)
    for cell, value in numbers.items():
        digits = re.sub(r"[.,]0*$", "", cell) if value % 1 == 0 else cell
        if re.fullmatch(r"\d+([.,]\d+)?", digits):
            spellings[value][digits] += counts[cell]
    twins = [each.most_common() for each in spellings.values() if len(each) > 1]
    common = [each for each in twins if 20 * each[1][1] >= each[0][1] and each[1][1] > 1]
    is_long = len(spellings) > MOST_NUMERIC_STATES
    # Measurements have decimals such as 3.05, and versions and sections have none.
    if not twins or (is_long and any(re.search(r"[.,]0+[1-9]", cell) for cell in numbers)):
        return False
    (usual, _), (other, _), *_ = (common or twins)[0]
    if is_long or not common:
        raise StrayCellError(
            other,
            f"may or may not be the same as {usual!r}. Spell them alike, or {_LIST_THEM}; "
            "or if the column is continuous, give it None in `states` (--continuous).",
        )
    warn(
        f"column {name!r}: {usual!r} and {other!r} are kept apart, so its cells are taken for labels. "
        "If they are numbers, give it None in `states` (--continuous), or spell each one way."
    )
    return True


def _words(counts: Counts, text: bytes | None, name: str) -> list[Any]:
    """The cells that are labels. In memory all text is; in a file, NA may be."""
    if text is None:
        return [cell for cell in counts if (cell if isinstance(cell, str) else not is_missing_cell(cell))]
    words = [cell for cell in counts if cell and cell not in _MARKERS]
    markers = [cell for cell in counts if cell in _MARKERS]
    return words + [marker for marker in markers if _is_label(marker, words, counts, text, name)]


def _is_label(marker: str, words: list[str], counts: Counts, text: bytes, name: str) -> bool:
    """Whether a spelling of a missing value is here a state, as NA is among regions.

    Quotes or empty cells may settle it. Otherwise the user is asked if it could well be a state, or told.
    """
    bare = len(re.findall(rf"{marker}(?<![^,;\t|\n ]{marker}) *(?![^,;\t|\r\n])".encode(), text))
    is_quoted, quotes_labels = (f'"{each}"'.encode() in text for each in (marker, min(words, key=len)))
    if is_quoted and not quotes_labels and not bare:
        return True
    if bare and quotes_labels and not is_quoted:  # as R writes
        return False
    is_yes_or_no = {word.lower() for word in words} <= {"yes", "no", "y", "n"}
    if is_yes_or_no or marker.lower() not in ("na", "null", "n/a"):
        return False
    is_code = marker == "NA" and any(re.fullmatch(r"[A-Z][A-Z/&-]+", word) for word in words)
    has_empty_cells = "" in counts  # and so no need of another spelling for a missing value
    if is_code and has_empty_cells:
        return True
    is_common = counts[marker] >= max(5, 0.8 * sum(counts[word] for word in words) / len(words))
    is_in_other_columns = bare > counts[marker]
    if is_code or ((is_common or has_empty_cells) and not is_in_other_columns):
        like, fix = listing(sorted(words)), f"To say which, {_LIST_THEM}, with or without it."
        raise StrayCellError(marker, f"may be a missing value, or a state like {like}. {fix}")
    warn(f"column {name!r}: {marker!r} is taken for a missing value. If it is a state, {_LIST_THEM}.")
    return False


def _check_lookalikes(labels: list[str], in_text: bool, name: str) -> None:
    """Refuse, or warn of, labels that differ only in case, in their letters' width or by a full stop."""
    keys = [unicodedata.normalize("NFKC", label).casefold().removesuffix(".") for label in labels]
    counts = Counter(keys)
    twins = [label for label, key in zip(labels, keys, strict=True) if counts[key] > 1]
    alike, fix = f"{listing(twins)} look alike", "If they are one, spell it one way"
    # In short codes, such as the genotypes AA, Aa and aa, case is meant.
    if in_text and any(len(label) > 2 or label.lower() == "no" for label in twins):
        raise DataError(f"{alike}. {fix}; if not, {_LIST_THEM}.")
    if twins:
        warn(f"column {name!r}: {alike}, but are taken for different states. {fix}.")
