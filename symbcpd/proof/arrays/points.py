"""Small arrays that meet the assumptions: witnesses, and candidates for a counterexample."""

import itertools
import random
from collections import ChainMap
from collections.abc import Callable, Iterator

from flint import fmpq, fmpq_mat

from symbcpd.errors import Error
from symbcpd.proof.checker.arithmetic import tidy
from symbcpd.proof.checker.arrays.assumptions import LEVELS, definition
from symbcpd.proof.checker.arrays.entries import at_point
from symbcpd.proof.checker.arrays.indices import ARRAY_HEADS
from symbcpd.proof.checker.arrays.shapes import SCALAR, SIZED, ArrayStatement, shape
from symbcpd.proof.checker.terms import Term, Unproved, as_term, replaced
from symbcpd.proof.search.points import Point, is_true_at, points

_SIZES = ((1,), (2,), (2, 3), (3, 2), (2,), (3,), (1, 2), (2, 1), (4, 2, 3), (2, 4, 3), (5, 3, 4), (3, 5, 4))
_TRIES = 8  # for one array


def holds_at(condition: Term, point: Point, wanted: bool = True) -> bool:
    try:
        return is_true_at(at_point(condition, point), {}, wanted)
    except (Unproved, Error):
        return False


def _random(rows: int, columns: int, draw: Callable[[], int | fmpq]) -> fmpq_mat:
    return fmpq_mat(rows, columns, [draw() for _ in range(rows * columns)])


def _identity(n: int) -> fmpq_mat:
    return fmpq_mat(n, n, [int(i == j) for i in range(n) for j in range(n)])


def _candidates(rows: int, columns: int, rng: random.Random, *, degenerate: bool) -> Iterator[fmpq_mat]:
    """Matrices of the kinds that assumptions ask for, the least special first."""
    for _ in range(_TRIES):
        plain = _random(rows, columns, lambda: rng.choice((-3, -2, -1, 1, 2, 3, 4)))
        positive = _random(rows, columns, lambda: rng.randint(1, 5))
        if degenerate:
            line = _random(rows, 1, lambda: rng.choice((-1, 0, 0, 1)))
            special = [plain * 0, line * line.transpose(), _identity(rows), -_identity(rows), line]
            yield from (each for each in rng.sample(special, 3) if each.ncols() == columns)
        yield from (plain, positive, positive / 6, -positive, positive / sum(positive.entries()), plain / 5)
        yield (
            fmpq_mat([[x / sum(row) for x in row] for row in positive.tolist()])
            if columns > 1
            else positive + positive
        )
        n = max(rows, columns)
        square = _random(n, n, lambda: rng.randint(-2, 2))
        skew = square - square.transpose()
        rotation = (_identity(n) - skew) * (_identity(n) + skew).inv()  # Cayley's transform
        yield fmpq_mat([row[:columns] for row in rotation.tolist()[:rows]]) * rng.choice((1, -1))
        yield plain - fmpq_mat(rows, rows, [fmpq(1, rows)] * rows**2) * plain
        if rows == columns:
            gram = square * square.transpose() + _identity(n)
            line = fmpq_mat([row[:1] for row in rotation.tolist()])
            yield from (gram, gram * 8, gram / 8, square + square.transpose(), skew, line * line.transpose())
            yield fmpq_mat(
                [[x * (i == j) for j, x in enumerate(row)] for i, row in enumerate(positive.tolist())]
            )


def _listed(rows: list[list[Term]], is_vector: bool) -> Term:
    return Term("List", *(row[0] if is_vector else Term("List", *row) for row in rows))


def small_points(statement: ArrayStatement, *, degenerate: bool = False, seed: int = 0) -> Iterator[Point]:
    """Points that meet the assumptions, at sizes from 1 up. Singular and zero arrays if `degenerate`."""
    rng, arrays = random.Random(seed), statement.arrays
    parts = (part for whole in (statement.claim, *statement.assumptions) for part in whole.walk())
    sized = [part.args[0] for part in parts if part.head in SIZED]
    sizes = sorted(
        {name for n in (*sized, *itertools.chain(*arrays.values())) for name in n.symbols}, key=str
    )
    defined = dict(ChainMap(*map(_defined, statement.assumptions)))
    plain = [c for c in statement.assumptions if not c.has(*ARRAY_HEADS) and not c.symbols & set(defined)]
    for trial, pattern in enumerate(_SIZES):
        fixed = {name: as_term(n) for name, n in zip(sizes, itertools.cycle(pattern), strict=False)}
        others = statement.names - {*arrays, *fixed, *defined}
        found = list(points(others, [replaced(condition, fixed) for condition in plain], 3 + trial))
        for scalars in rng.sample(found, min(2, len(found))) if trial > 3 or degenerate else found[:1]:
            tries = (_with_arrays(statement, fixed | scalars, defined, rng, degenerate) for _ in range(3))
            if point := next(filter(None, tries), None):
                yield dict(sorted(point.items(), key=lambda item: item[0].name))


def _defined(condition: Term) -> dict[Term, Term]:
    """A name with its value, if the condition gives it one that is made from arrays."""
    name, value = condition.args if condition.head == "==" else (condition, condition)
    is_scalar = name.name and value.has("Array") and name not in value.symbols and shape(value) == SCALAR
    return {name: value} if is_scalar else definition(condition)


def _with_arrays(
    statement: ArrayStatement, point: Point, defined: dict[Term, Term], rng: random.Random, degenerate: bool
) -> Point | None:
    definite = {
        c.args[0].args[0] for c in statement.assumptions if c.head in LEVELS and c.args[0].head == "Array"
    }
    blocks = (c.args[0] for c in statement.assumptions if c.head in LEVELS and c.args[0].head == "Block")
    corners = {x for block in blocks for at, row in enumerate(block.args) for x in row.args[at].symbols}
    free = sorted(
        set(statement.arrays) - set(defined), key=lambda x: (x in corners, x not in definite, x.name)
    )
    if not free:
        return _completed(statement, point, defined, set())
    for name in free:
        try:
            rows, columns = (int(at_point(n, point).number) for n in statement.arrays[name])
        except (Unproved, TypeError):
            return None
        if not 0 < rows * columns <= 64:
            return None
        for matrix in _candidates(rows, columns, rng, degenerate=degenerate and rng.random() < 0.7):
            if name in definite | corners and (matrix != matrix.transpose() or matrix[0, 0] < 0):
                continue
            if name in corners:
                matrix += _identity(rows) * 30
            value = _listed(
                [list(map(as_term, row)) for row in matrix.tolist()], statement.arrays[name][1] == 1
            )
            if found := _completed(
                statement, point | {name: value}, defined, set(point) if name != free[0] else set()
            ):
                point = found
                break
        else:
            return None
    return point if set(point) == statement.names else None


def _completed(
    statement: ArrayStatement, point: Point, defined: dict[Term, Term], old: set[Term]
) -> Point | None:
    """The point with each name that can now be worked out; None if an assumption that is due fails."""
    while ready := [
        name for name, value in defined.items() if name not in point and value.symbols <= set(point)
    ]:
        try:
            found = at_point(defined[name := ready[0]], point)
        except (Unproved, Error):
            return None
        columns = statement.arrays.get(name, SCALAR)[1]
        entries, width = (
            list(map(tidy, found.args if found.head == "And" else [found])),
            int(at_point(columns, point).number),
        )
        lines = [entries[at : at + width] for at in range(0, len(entries), width)]
        point = point | {name: _listed(lines, columns == 1) if name in statement.arrays else entries[0]}
    due = (c for c in statement.assumptions if c.symbols <= set(point) and not (old and c.symbols <= old))
    return point if all(holds_at(condition, point) for condition in due) else None
