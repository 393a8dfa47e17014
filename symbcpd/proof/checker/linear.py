"""The signs that a linear expression takes under linear inequalities, by Fourier-Motzkin elimination."""

from collections.abc import Iterable

from flint import fmpq

from symbcpd.proof.checker.forms import FormAtom

Row = dict[str, fmpq]
"""The coefficient of each variable, with the constant term under the empty name."""
_MAX_ROWS = 400
_VALUE = "`value"


def row_of(atom: FormAtom) -> Row | None:
    """The coefficients of an atom that is linear in plain symbols."""
    terms = atom.args if atom.head == "Add" else (atom.form,)
    for term in terms:
        if term.powers or sum(map(abs, term.factors.values())) > 1:
            return None
        if any(part.args or not part.symbols or n < 0 for part, n in term.factors.items()):
            return None
    return {term.shape: term.number for term in terms}


def linear_signs(row: Row, known: Iterable[tuple[Row, frozenset[int]]]) -> frozenset[int] | None:
    """A set that holds each sign of `row` where the known rows have their signs; None if that takes long."""
    bounds = [*known, (row | {_VALUE: fmpq(-1)}, frozenset([0]))]
    # Each is a row that is at least 0, and whether it is more.
    rows = [
        ({name: side * c for name, c in each.items()}, 0 not in signs)
        for each, signs in bounds
        for side in (1, -1)
        if -side not in signs
    ]
    while names := sorted({name for each, _ in rows for name in each} - {"", _VALUE}):
        sides = {x: [[r for r in rows if side * r[0].get(x, 0) > 0] for side in (1, -1)] for x in names}
        name = min(names, key=lambda x: len(sides[x][0]) * len(sides[x][1]))
        rows = [each for each in rows if name not in each[0]]
        for above, is_strict in sides[name][0]:
            for below, is_also in sides[name][1]:
                total = {
                    x: above.get(x, 0) / above[name] - below.get(x, 0) / below[name] for x in above | below
                }
                rows.append(({x: c for x, c in total.items() if c}, is_strict or is_also))
        if len(rows) > _MAX_ROWS:
            return None
    found = {-1, 0, 1}
    for each, is_strict in rows:
        if (slope := each.get(_VALUE, 0)) and (constant := each.get("", 0)) <= 0:
            found -= {-1 if slope > 0 else 1, *[0] * (is_strict or constant < 0)}
    return frozenset(found)
