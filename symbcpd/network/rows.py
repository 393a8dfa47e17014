"""Rows of probabilities that do not quite sum to 1: which are rescaled, and which refused."""

import warnings
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, Literal, NamedTuple

from gmpy2 import mpq

from symbcpd.errors import ModelError, ModelWarning
from symbcpd.network.variables import Exact, shown
from symbcpd.symbolic.balls import sign, to_float

SILENT_MISS = Fraction(1, 10**6)
LARGEST_MISS = Fraction(1, 100)
_MOST_PLACES = 7

RowRule = Literal["probabilities", "approximate", "weights"]
"""What a model's rows of numbers are. "approximate" ones may miss 1 by `LARGEST_MISS` for any reason, as
in other tools' files; "weights" may have any sum but 0."""


class Rescaling(NamedTuple):
    """A row that was divided by its `total`. `place` is spelled only if a note needs it."""

    place: Any
    total: Exact
    entries: Sequence[Any] = ()  # its formulas, if it has any


def total_of(row: Sequence[Exact]) -> Exact:
    if not all(type(entry) is Fraction for entry in row):
        return sum(row)
    total = sum(map(mpq, row))  # a large table loads 1.5 to 1.9 times as fast as with Fraction's sum
    return Fraction(int(total.numerator), int(total.denominator))


def needs_rescaling(row: Sequence[Exact], total: Exact, rule: RowRule = "probabilities") -> bool:
    """Whether a row of constants does not sum to 1. It is refused unless `rule` allows the difference."""
    excess: Any = total - 1
    if excess == 0 or (not isinstance(excess, Fraction) and not sign(excess) and sign(total) == 1):
        return False
    if rule == "weights":
        if total == 0:
            raise ModelError("its weights are all 0. Make at least one positive.")
        return True
    size = abs(excess) if isinstance(excess, Fraction) else abs(to_float(excess))
    allowed = LARGEST_MISS if rule == "approximate" else 0
    if size < SILENT_MISS or size <= allowed or size <= min(LARGEST_MISS, sum(map(_half_last_digit, row))):
        return True
    raise ModelError(f"the probabilities sum to {shown(total)}, not 1. Correct them so that they do.")


def _half_last_digit(entry: Exact) -> Fraction:
    """How far rounding can have moved an entry; 0, 1 and fractions such as 1/3 were not rounded."""
    if isinstance(entry, Fraction) and entry.denominator > 1:
        for places in range(1, _MOST_PLACES + 1):
            if 10**places % entry.denominator == 0:
                return Fraction(1, 2 * 10**places)
    return Fraction(0)


def note_on(place: str, rescalings: Sequence[Rescaling], rule: RowRule = "probabilities") -> dict[str, str]:
    """The report's sentence on a CPD's rescaled rows, keyed by `place`. A change of 1e-6 or more warns."""
    if not rescalings:
        return {}
    if rule == "weights":
        return {place: "its rows are weights, and each was divided by its sum."}
    visible = next((each for each in rescalings if abs(each.total - 1) >= SILENT_MISS), None)
    row = str((visible or rescalings[0]).place) or "its row"
    excuse = ", as rounding explains," if rule == "probabilities" else ""
    change = f"summed to {shown(visible.total)}{excuse}" if visible else "missed 1 by under 1e-6"
    others = f", as were {len(rescalings) - 1:,} more" if len(rescalings) > 1 else ""
    note = f"{row} {change} and was rescaled{others}."
    if visible:
        warnings.warn(f"{place}: {note}", ModelWarning, stacklevel=2)
    return {place: note}
