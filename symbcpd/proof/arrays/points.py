"""Small arrays that meet the assumptions: witnesses, and candidates for a counterexample."""

import itertools
import random
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence

from flint import fmpq, fmpq_mat

from symbcpd.errors import Error
from symbcpd.proof.checker.arithmetic import parts_of, tidy
from symbcpd.proof.checker.arrays.assumptions import LEVELS, definition
from symbcpd.proof.checker.arrays.entries import at_point, whole
from symbcpd.proof.checker.arrays.indices import ARRAY_HEADS
from symbcpd.proof.checker.arrays.shapes import SCALAR, SIZED, ArrayStatement, shape
from symbcpd.proof.checker.terms import Term, Unproved, as_term, replaced
from symbcpd.proof.search.points import Point, is_true_at, points

# The values for the names of sizes, in turn. Unequal ones expose a slip between two sizes.
_SIZES = ((1,), (2,), (2, 3), (3, 2), (2,), (3,), (1, 2), (2, 1), (4, 2, 3), (2, 4, 3), (5, 3, 4), (3, 5, 4))
_LARGE_SIZES = ((6,), (8, 6), (6, 8), (12,))
_MAX_SIZE = 12
_ROUNDS = 8  # of candidates for one array
_RESTARTS = 3


def holds_at(condition: Term, point: Point, wanted: bool = True) -> bool:
    try:
        return is_true_at(at_point(condition, point), {}, wanted)
    except (Unproved, Error):
        return False


def small_points(
    statement: ArrayStatement, *, degenerate: bool = False, seed: int = 0, also: Sequence[Term] = ()
) -> Iterator[Point]:
    """Points that meet the assumptions and `also`, at sizes from 1 up. Singular arrays if `degenerate`."""
    sampler, count = _Sampler(statement, [*statement.assumptions, *also], seed, degenerate), 0
    for trial, sizes in enumerate((*_SIZES, *_LARGE_SIZES)):
        for point in () if count and sizes in _LARGE_SIZES else sampler.at_sizes(sizes, trial):
            count += 1
            yield dict(sorted(point.items(), key=lambda item: item[0].name))


def _random(rows: int, columns: int, draw: Callable[[], int]) -> fmpq_mat:
    return fmpq_mat(rows, columns, [draw() for _ in range(rows * columns)])


def _diagonal(entries: Sequence[int | fmpq]) -> fmpq_mat:
    return fmpq_mat([[x * (i == j) for j, x in enumerate(entries)] for i in range(len(entries))])


def _candidates(rows: int, columns: int, rng: random.Random, *, degenerate: bool) -> Iterator[fmpq_mat]:
    """Matrices of the kinds that assumptions ask for, the least special first."""
    n = max(rows, columns)
    identity = _diagonal([1] * n)
    plain = _random(rows, columns, lambda: rng.choice((-3, -2, -1, 1, 2, 3, 4)))
    positive = _random(rows, columns, lambda: rng.randint(1, 5))
    if degenerate:
        line = _random(rows, 1, lambda: rng.choice((-1, 0, 0, 1)))
        special = rng.sample([line * line.transpose(), identity, -identity, line, plain * 0], 5)
        yield from (each for each in special if (each.nrows(), each.ncols()) == (rows, columns))
    yield from (plain, positive, positive / 6, -positive, positive / sum(positive.entries()), plain / 5)
    yield from (positive * 4, fmpq_mat([[x / sum(row) for x in row] for row in positive.tolist()]))
    yield plain - fmpq_mat(rows, rows, [fmpq(1, rows)] * rows**2) * plain  # centred
    square = _random(n, n, lambda: rng.randint(-2, 2))
    skew = square - square.transpose()
    rotation = ((identity - skew) * (identity + skew).inv()).tolist()  # Cayley's transform
    yield fmpq_mat([row[:columns] for row in rotation[:rows]]) * rng.choice((1, -1))
    if rows == columns:
        gram, line = square * square.transpose() + identity, fmpq_mat([row[:1] for row in rotation])
        yield from (gram, gram * 8, gram / 8, square + square.transpose(), skew, line * line.transpose())
        yield _diagonal(positive.tolist()[0])


def _listed(entries: Sequence[Term], columns: int, *, is_vector: bool) -> Term:
    rows = (Term("List", *entries[at : at + columns]) for at in range(0, len(entries), columns))
    return Term("List", *(entries if is_vector else rows))


def _defined(condition: Term) -> dict[Term, Term]:
    """A name with its value, if the condition gives it one that is made from arrays."""
    for name, value in (condition.args, condition.args[::-1]) if condition.head == "==" else ():
        if name.name and value.has("Array") and name not in value.symbols and shape(value) == SCALAR:
            return {name: value}
    return definition(condition)


class _Sampler:
    """Gives the sizes their values, then the scalars, then one array after another."""

    def __init__(
        self, statement: ArrayStatement, conditions: list[Term], seed: int, degenerate: bool
    ) -> None:
        self.statement, self.conditions, self.degenerate = statement, conditions, degenerate
        self.rng, arrays = random.Random(seed), statement.arrays
        sized = [
            part.args[0] for part in Term("And", statement.claim, *conditions).walk() if part.head in SIZED
        ]
        self.sizes = sorted(Term("List", *sized, *itertools.chain(*arrays.values())).symbols, key=str)
        self.defined = {
            x: value for x, value in ChainMap(*map(_defined, conditions)).items() if x not in self.sizes
        }
        definite = [condition.args[0] for condition in conditions if condition.head in LEVELS]
        self.definite = {matrix.args[0] for matrix in definite if matrix.head == "Array"}
        rows = (pair for matrix in definite if matrix.head == "Block" for pair in enumerate(matrix.args))
        self.corners = {name for at, row in rows for name in row.args[at].symbols}  # chosen last, and large
        free = set(arrays) - set(self.defined)
        self.order = sorted(free, key=lambda x: (x in self.corners, x not in self.definite, x.name))

    def at_sizes(self, sizes: Sequence[int], trial: int) -> Iterator[Point]:
        fixed = {name: as_term(n) for name, n in zip(self.sizes, itertools.cycle(sizes), strict=False)}
        others = self.statement.names - {*self.statement.arrays, *fixed, *self.defined}
        plain = [c for c in self.conditions if not c.has(*ARRAY_HEADS) and c.symbols <= {*others, *fixed}]
        found = list(points(others, [replaced(condition, fixed) for condition in plain], 3 + trial))
        is_varied = trial > 3 or self.degenerate
        for scalars in self.rng.sample(found, min(2, len(found))) if is_varied else found[:1]:
            tries = (self._with_arrays(fixed | scalars) for _ in range(_RESTARTS))
            yield from itertools.islice((point for point in tries if point is not None), 1)

    def _with_arrays(self, scalars: Point) -> Point | None:
        point = self._completed(scalars, None)
        for name in self.order:
            if point is None:
                return None
            tries = (self._completed(point | {name: value}, point) for value in self._values(name, point))
            point = next((each for each in tries if each is not None), None)
        return point if point is not None and set(point) == self.statement.names else None

    def _values(self, name: Term, point: Point) -> Iterator[Term]:
        own = self.statement.arrays[name]
        try:
            rows, columns = (whole(at_point(n, point), 1, _MAX_SIZE) for n in own)
        except Unproved:
            return
        degenerate = self.degenerate and self.rng.random() < 0.7
        for _ in range(_ROUNDS):
            for matrix in _candidates(rows, columns, self.rng, degenerate=degenerate):
                if name not in self.definite | self.corners or (
                    matrix == matrix.transpose() and matrix[0, 0] >= 0
                ):
                    entries = (matrix + _diagonal([30] * rows) if name in self.corners else matrix).entries()
                    yield _listed(list(map(as_term, entries)), columns, is_vector=own[1] == 1)

    def _completed(self, point: Point, before: Point | None) -> Point | None:
        """The point with each name that can now be worked out; None if an assumption that is due fails."""
        while ready := [
            x for x, value in self.defined.items() if x not in point and value.symbols <= set(point)
        ]:
            columns = self.statement.arrays.get(name := ready[0], SCALAR)[1]
            try:
                entries = list(map(tidy, parts_of(at_point(self.defined[name], point), "And")))
                value = _listed(entries, whole(at_point(columns, point)), is_vector=columns == 1)
            except (Unproved, Error):
                return None
            point = point | {name: value if name in self.statement.arrays else entries[0]}
        due = (
            c
            for c in self.conditions
            if c.symbols <= set(point) and (before is None or c.symbols - set(before))
        )
        return point if all(holds_at(condition, point) for condition in due) else None
