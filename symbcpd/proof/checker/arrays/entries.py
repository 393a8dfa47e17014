"""A claim written out entry by entry, at sizes that are numbers. It uses none of the matrix algebra."""

from collections.abc import Callable, Iterable, Mapping
from itertools import combinations, product
from typing import Any

from flint import fmpq_mat

from symbcpd.proof.checker.arrays.shapes import ONE, ZERO, shape
from symbcpd.proof.checker.terms import BINDERS, MINUS_OO, OO, Term, Unproved, as_term, build, fresh, relation

MAX_SIZE, MAX_ORDER = 64, 6  # of any array or sum; of an integral, or a determinant that holds symbols
Entries = list[list[Term]]
Point = Mapping[Term, Entries]
"""A value for each name; that of a scalar has one row and one column."""


def at_point(term: Term, values: Mapping[Term, Term]) -> Term:
    """A scalar or a condition written out, given a number, a list or a list of lists for each name."""
    rows = {name: value.args if value.head == "List" else [value] for name, value in values.items()}
    return _scalar(term, {x: [list(r.args) if r.head == "List" else [r] for r in rows[x]] for x in rows})


def whole(value: Term, least: int = 1, most: int = MAX_SIZE) -> int:
    if not value.is_whole or not least <= value.number <= most:
        raise Unproved(f"the size or index {value} is no whole number from {least} to {most}")
    return int(value.number)


def _scalar(term: Term, point: Point) -> Term:
    """A comparison of arrays is that of every entry."""
    found = [x for row in _entries(term, point) for x in row]
    return found[0] if len(found) == 1 else Term("And", *found)


def _table(rows: int, columns: int, at: Callable[[int, int], Any]) -> Entries:
    return [[as_term(at(i, j)) for j in range(columns)] for i in range(rows)]


def _cofactor(a: Entries, i: int, j: int) -> Term:
    return (-1) ** (i + j) * _determinant([row[:j] + row[j + 1 :] for row in a[:i] + a[i + 1 :]])


def _determinant(a: Entries) -> Term:
    if all(x.is_number for row in a for x in row):
        return as_term(fmpq_mat([[x.number for x in row] for row in a]).det())
    return build("Add", *(a[0][j] * _cofactor(a, 0, j) for j in range(whole(ONE * len(a), 1, MAX_ORDER))))


def _definite(a: Entries, mark: str) -> Term:
    """Sylvester's criterion: symmetry, and the signs of the leading minors or of all principal ones."""
    n = whole(ONE * len(a), 1, 2 * MAX_ORDER)
    sets = (c for k in range(1, n + 1) for c in combinations(range(k if mark == ">" else n), k))
    minors = (relation(_determinant([[a[i][j] for j in c] for i in c]), mark) for c in sets)
    return Term("And", *(relation(a[i][j], "==", a[j][i]) for i, j in combinations(range(n), 2)), *minors)


def _entries(term: Term, point: Point) -> Entries:
    head = term.head
    if not term.args:
        return point.get(term, [[term]])
    rows, columns = (whole(_scalar(n, point)) for n in shape(term))
    if head in BINDERS:
        return (_derivative if head == "Derivative" else _bound)(term, point, rows, columns)
    if head == "Block":
        lines = [zip(*(_entries(part, point) for part in row.args), strict=True) for row in term.args]
        return [[x for piece in line for x in piece] for row in lines for line in row]
    if head in ("And", "Or", "Not"):
        return [[Term(head, *(_scalar(part, point) for part in term.args))]]
    a, *others = args = [_entries(part, point) for part in term.args]
    if head == "Array" and [len(row) for row in a] != [columns] * rows:
        raise Unproved(f"the value of {term.args[0]} has the wrong shape")
    place = [*(index[0][0] for index in others), ZERO]
    determinant = _determinant(a) if head in ("inv", "det") else ONE
    rules: dict[str, Callable[[int, int], Any]] = {
        "Array": lambda i, j: a[i][j],
        "Index": lambda i, j: a[whole(place[0], 0, len(a) - 1)][whole(place[1], 0, len(a[0]) - 1)],
        "Transpose": lambda i, j: a[j][i],
        "MatMul": lambda i, j: build("Add", *(x * row[j] for x, row in zip(a[i], args[1], strict=True))),
        "inv": lambda i, j: _cofactor(a, j, i) / determinant,
        "det": lambda i, j: determinant,
        "trace": lambda i, j: build("Add", *(row[k] for k, row in enumerate(a))),
        "eye": lambda i, j: int(i == j),
        "ones": lambda i, j: 1,
        "unit": lambda i, j: int(i == whole(a[0][0], 0, rows - 1)),
        "diag": lambda i, j: a[i][0] * int(i == j),
        "diagonal": lambda i, j: a[i][i],
        "Part": lambda i, j: int(i - j == sum(map(whole, place[: whole(a[0][0], 0)]))),
        "positive_definite": lambda i, j: _definite(a, ">"),
        "positive_semidefinite": lambda i, j: _definite(a, ">="),
    }
    each = rules.get(head, lambda i, j: build(head, *(x[i % len(x)][j % len(x[0])] for x in args)))
    return _table(rows, columns, each)


def _fresh(name: str, point: Point, taken: Iterable[Term] = ()) -> Term:
    used = (s for rows in point.values() for row in rows for x in row for s in x.symbols)
    return fresh(name, {*point, *taken, *used})


def _derivative(term: Term, point: Point, rows: int, columns: int) -> Entries:
    """Each entry of the body in each entry of the variable, which runs faster."""
    (body, x, at), t, slopes = term.args, _fresh("t", point), []
    centre = _entries(at, point)
    for a, b in product(range(len(centre)), range(len(centre[0]))):
        moved = [[t if (i, j) == (a, b) else c for j, c in enumerate(row)] for i, row in enumerate(centre)]
        values = (y for row in _entries(body, {**point, x: moved}) for y in row)
        slopes.append([Term("Derivative", y, t, centre[a][b]) for y in values])
    flat = [slope for line in zip(*slopes, strict=True) for slope in line]
    return _table(rows, columns, lambda i, j: flat[i * columns + j])


def _bound(term: Term, point: Point, rows: int, columns: int) -> Entries:
    head, (body, x, *rest) = term.head, term.args
    if len(rest) == 1:
        ranges, vector, is_simplex = list[tuple[Term, ...]](), list[Term](), rest[0].head == "Simplex"
        for k in range(whole(_scalar(rest[0].args[0], point), 1, MAX_ORDER) - is_simplex):
            ends = (ZERO, 1 - build("Add", *vector)) if is_simplex else (MINUS_OO, OO)
            vector.append(_fresh(f"{x.name}{k}", point, vector))
            ranges.append((vector[-1], *ends))
        vector += [1 - build("Add", *vector)] * is_simplex
    else:
        lo, hi = (_scalar(end, point) for end in rest)
        if head in ("Sum", "Product") and lo.is_whole and hi.is_whole:
            parts = [_entries(body, {**point, x: [[lo + k]]}) for k in range(whole(hi - lo + 1, 0))]
            join = "Add" if head == "Sum" else "Mul"
            return _table(rows, columns, lambda i, j: build(join, *(part[i][j] for part in parts)))
        vector = [_fresh(x.name, point)]
        ranges = [(*vector, lo, hi)]
    found = _entries(body, {**point, x: [[y] for y in vector]})
    for span in reversed(ranges):
        found = [[Term(head, y, *span) for y in row] for row in found]
    return found
