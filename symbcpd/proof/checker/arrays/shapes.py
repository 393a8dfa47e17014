"""What a claim about arrays says: each part gets a shape, and each product one meaning.

A shape is (rows, columns). A vector is a column, and a scalar has the shape (1, 1). A *shaped* term holds
Array(x, rows, columns) for each array x, so that its shape can be read off it. Besides the user's heads it
may have Block(rows of blocks), diagonal(matrix), unit(i, n), and Part(k, *sizes), which places the k-th part
of a partitioned vector.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from symbcpd.errors import FormulaError
from symbcpd.proof.checker.terms import (
    BINDERS,
    CONNECTIVES,
    Term,
    as_term,
    build,
    fresh,
    replaced,
    unshadowed,
)

Shape = tuple[Term, Term]
ONE = as_term(1)
SCALAR = (ONE, ONE)
PROPERTIES = ("positive_definite", "positive_semidefinite", "symmetric")
DECLARATIONS = {"vector": 2, "matrix": 3} | dict.fromkeys(PROPERTIES, 2)
"""Each with the number of its arguments."""
REGIONS = ("Reals", "Simplex")
_OPERATIONS = dict.fromkeys(("inv", "det", "trace", "diag", "eye", "ones", "zeros", "norm", *REGIONS), 1)
_OPERATIONS |= {"Transpose": 1, "MatMul": 2, "outer": 2}


def size(term: Term) -> Term:
    """A size, such as n + k or 2*n - 1, in a standard spelling."""
    counts, waiting = Counter[Term](), [(term, 1)]
    while waiting:
        part, times = waiting.pop()
        if part.head == "Add":
            waiting += [(each, times) for each in part.args]
        elif part.head == "Mul" and part.args[0].is_whole:
            waiting.append((build("Mul", *part.args[1:]), times * int(part.args[0].number)))
        elif part.name or part.is_whole:
            counts[part if part.name else ONE] += times * (1 if part.name else int(part.number))
        else:
            raise FormulaError(f"{term} is no size. Give a name, a whole number or a sum of them.")
    kept = sorted((part for part in counts if counts[part]), key=lambda part: (not part.name, part.name))
    return build("Add", *(part if counts[part] == 1 else counts[part] * part for part in kept))


@lru_cache(maxsize=20_000)
def shape(term: Term) -> Shape:
    head, args = term.head, term.args
    if head == "Array":
        return args[1], args[2]
    if head in ("eye", "ones", "unit"):
        return args[-1], args[-1] if head == "eye" else ONE
    if head == "Part":
        return size(build("Add", *args[1:])), args[1 + int(args[0].number)]
    if head == "Block":
        heights, widths = partition(term)
        return size(build("Add", *heights)), size(build("Add", *widths))
    if head in ("det", "trace", "Index", *PROPERTIES, *CONNECTIVES) or not args:
        return SCALAR
    (rows, columns), last = shape(args[0]), shape(args[-1])
    if head == "Derivative" and last != SCALAR:
        return last if (rows, columns) == SCALAR else (length(args[0]), length(args[-1]))
    own = {
        "Transpose": (columns, rows),
        "MatMul": (rows, last[1]),
        "diag": (rows, rows),
        "diagonal": (rows, ONE),
    }
    return own.get(head) or next((found for found in map(shape, args) if found != SCALAR), SCALAR)


def length(vector: Term) -> Term:
    rows, columns = shape(vector)
    if ONE not in (rows, columns):
        raise FormulaError(f"{bare(vector)} is {_words(vector)}, where a vector belongs. Check its shape.")
    return columns if rows == 1 else rows


def partition(block: Term) -> tuple[list[Term], list[Term]]:
    """The heights and the widths of the blocks."""
    return [shape(row.args[0])[0] for row in block.args], [shape(part)[1] for part in block.args[0].args]


def transposed(term: Term) -> Term:
    return (
        term
        if shape(term) == SCALAR
        else term.args[0]
        if term.head == "Transpose"
        else Term("Transpose", term)
    )


def matmul(first: Term, *rest: Term) -> Term:
    for factor in rest:
        first = Term("MatMul", first, factor)
    return first


def filled(value: Term, rows: Term, columns: Term) -> Term:
    """The array with this scalar in each place."""
    ones = [Term("ones", rows)] * (rows != 1) + [transposed(Term("ones", columns))] * (columns != 1)
    return value * matmul(*ones) if ones else value


def bare(term: Term) -> Term:
    """A shaped term as a user would write it."""
    if term.head == "Array":
        return bare(term.args[0])
    head = {"Block": "List", "diagonal": "diag"}.get(term.head, term.head)
    return Term(head, *map(bare, term.args)) if term.args else term


def _words(term: Term) -> str:
    rows, columns = shape(term)
    if columns == 1:
        return "a scalar" if rows == 1 else f"a vector of size {rows}"
    return f"a matrix of {rows} rows and {columns} columns"


def _misfit(left: Term, verb: str, right: Term) -> FormulaError:
    return FormulaError(
        f"{bare(left)}, {_words(left)}, cannot be {verb} {bare(right)}, {_words(right)}. "
        "Check the sizes and transposes; @ is the matrix product, and * goes element by element."
    )


def shaped(term: Term, arrays: Mapping[Term, Shape]) -> Term:
    """A term as it was read, with the shapes of these arrays put in and checked."""
    head = term.head
    if not term.args:
        if term.name and not term.name.isidentifier():
            raise FormulaError(f"{term} is no plain name, as a claim about arrays needs. Rename it.")
        return Term("Array", term, *arrays[term]) if term in arrays else term
    if head in ("Array", "Block", "Part", "unit", "diagonal"):
        raise FormulaError(f"{head!r} is not a function of the formula language. Write * for a product.")
    if head in BINDERS:
        return _binder(term, arrays)
    if head == "Partial" and len(term.args) == 2:  # a derivative in one entry
        body, entry = (shaped(part, arrays) for part in term.args)
        if entry.head != "Index" or entry.args[0].head != "Array":
            raise FormulaError(
                f"a derivative is taken in {bare(entry)}. Give a variable or one entry of one."
            )
        return partial(body, entry.args[0].args[0], entry.args[0], *entry.args[1:])
    if head == "List":
        rows = [row.args if row.head == "List" else (row,) for row in term.args]
        return _block([[shaped(part, arrays) for part in row] for row in rows])
    if len(term.args) != (count := (DECLARATIONS | _OPERATIONS).get(head, len(term.args))):
        raise FormulaError(f"{head} is given {len(term.args)} arguments. Give it {count}.")
    args = [shaped(part, arrays) for part in term.args]
    if head in DECLARATIONS:
        sizes = [size(part) for part in args[1:]]
        if shape(args[0]) != (sizes[0], ONE if head == "vector" else sizes[-1]):
            raise FormulaError(
                f"{term} cannot hold, as {term.args[0]} is {_words(args[0])}. Correct the size."
            )
        if head == "symmetric":
            return Term("==", args[0], transposed(args[0]))
        return Term(head, args[0]) if head in PROPERTIES else Term("True")
    if head in ("eye", "ones", "zeros", *REGIONS):
        return 0 * Term("ones", size(*args)) if head == "zeros" else Term(head, size(*args))
    if head == "Index" or head in _OPERATIONS:
        for part in args[:1] if head == "Index" else args:
            if part.symbols and not part.has("Array", "eye", "ones", "Block"):
                raise FormulaError(
                    f"{part} is used as an array, but is a scalar. "
                    "Declare each array, as in vector(m, n), matrix(A, k, n) or positive_definite(S, n)."
                )
        return _index(*args) if head == "Index" else _operation(head, args[0], args[-1])
    return _elementwise(head, args)


def partial(body: Term, x: Term, point: Term, *place: Term) -> Term:
    """The derivative of `body` in one entry of the array `x`, at `point`."""
    step, (rows, columns) = fresh("t", {*body.walk(), *point.walk(), *place}), shape(point)
    units = [Term("unit", place[0], rows)] * (rows != 1)
    units += [transposed(Term("unit", place[-1], columns))] * (columns != 1)
    return Term("Derivative", replaced(body, {x: point + step * matmul(*units)}), step, 0)


def _binder(term: Term, arrays: Mapping[Term, Shape]) -> Term:
    body, x, *given = term.args
    rest, inner = [shaped(part, arrays) for part in given], {a: s for a, s in arrays.items() if a != x}
    if term.head == "Integral" and len(rest) == 1:
        inner[x] = (rest[0].args[0], ONE)
    elif term.head == "Derivative" and shape(rest[0]) != SCALAR:
        inner[x] = shape(rest[0])
    elif (len(rest) == 1 and term.head != "Derivative") or any(shape(end) != SCALAR for end in rest):
        raise FormulaError(
            f"the range of {x} has no scalar ends. Write (x, lo, hi), or integrate over Reals(n)."
        )
    shaped(x, {})
    shape(found := Term(term.head, shaped(body, inner), x, *rest))
    return found


def _block(rows: list[list[Term]]) -> Term:
    """A partitioned array. A plain 0 takes the size of its neighbours."""
    if len({len(row) for row in rows}) != 1:
        raise FormulaError("the rows of a block matrix differ in length. Give each row as many blocks.")
    heights = [next((shape(part)[0] for part in row if part != 0), ONE) for row in rows]
    widths = [next((shape(part)[1] for part in line if part != 0), ONE) for line in zip(*rows, strict=True)]
    for row, height in zip(rows, heights, strict=True):
        for at, width in enumerate(widths):
            row[at] = filled(row[at], height, width) if row[at] == 0 else row[at]
            if shape(row[at]) != (height, width):
                raise FormulaError(
                    f"the block {bare(row[at])} is {_words(row[at])}. Make it {height} by {width}."
                )
    return Term("Block", *(Term("List", *row) for row in rows))


def _index(array: Term, *indices: Term) -> Term:
    rows, columns = shape(array)
    if not 0 < len(indices) < 3 or any(shape(index) != SCALAR for index in indices):
        raise FormulaError(f"{bare(array)} has wrong indices. Write m[i] or A[i, j].")
    if len(indices) == 2:
        return Term("Index", array, *indices)
    if ONE in (rows, columns):
        return Term("Index", transposed(array) if rows == 1 else array, *indices)
    return matmul(transposed(array), Term("unit", *indices, rows))  # a row, as a vector


def _operation(head: str, a: Term, b: Term) -> Term:
    rows, columns = shape(a)
    if head == "MatMul":
        if SCALAR in (shape(a), shape(b)) and columns != shape(b)[0]:
            return a * b
        turned = [(transposed(a), b)] * (columns == 1) + [(a, transposed(b))] * (shape(b)[0] == 1)
        for left, right in [(a, b), *turned]:
            if shape(left)[1] == shape(right)[0]:
                return matmul(left, right)
        raise _misfit(a, "multiplied by", b)
    if head == "Transpose":
        return transposed(a)
    if head == "norm":
        return Term("trace", matmul(transposed(a), a)) ** (ONE / 2)
    if head == "outer" or (head == "diag" and ONE in (rows, columns)):
        a, b = (part if shape(part)[0] == length(part) else transposed(part) for part in (a, b))
        return Term(head, a) if head == "diag" else matmul(a, transposed(b))
    if rows != columns:
        raise FormulaError(f"{head} is taken of {bare(a)}, which is {_words(a)}. Give a square matrix.")
    return Term("diagonal" if head == "diag" else head, a)


def _elementwise(head: str, args: list[Term]) -> Term:
    """The operands have one shape, or are scalars. A row and a column of one size count as alike."""
    first = next((part for part in args if shape(part) != SCALAR), None)
    for at, part in enumerate(args):
        if first is None or head in CONNECTIVES or shape(part) == shape(first):
            continue
        if shape(part) == SCALAR:
            args[at] = filled(part, *shape(first)) if head == "Add" else part
        elif ONE in shape(part) and shape(part) == shape(first)[::-1]:
            args[at] = transposed(part)
        else:
            raise _misfit(first, "combined with", part)
    return Term(head, *args)


def conjuncts(conditions: Iterable[Term]) -> list[Term]:
    return [part for c in conditions for part in (conjuncts(c.args) if c.head == "And" else [c])]


def declared(assumptions: Sequence[Term]) -> dict[Term, Shape]:
    """The shapes of the names that are declared, or that an equation sets to an array."""
    arrays: dict[Term, Shape] = {}
    parts = conjuncts(assumptions)
    for part in parts:
        if len(part.args) == DECLARATIONS.get(part.head) and part.args[0].name:
            columns = ONE if part.head == "vector" else size(part.args[-1])
            arrays.setdefault(part.args[0], (size(part.args[1]), columns))
    waiting = [part.args for part in parts if part.head == "==" and part.args[0].name]
    while ready := [pair for pair in waiting if not any(name in pair[1].symbols for name, _ in waiting)]:
        for name, value in ready:
            waiting.remove((name, value))
            if (found := shape(shaped(value, arrays))) != SCALAR:
                arrays.setdefault(name, found)
    return arrays


class ArrayStatement(NamedTuple):
    """A shaped claim and its assumptions. These include that sizes and free indices are what they must be."""

    claim: Term
    assumptions: tuple[Term, ...]
    names: frozenset[Term]
    arrays: dict[Term, Shape]

    @classmethod
    def of(cls, claim: Term, assumptions: Sequence[Term]) -> "ArrayStatement":
        arrays, names = declared(assumptions), claim.symbols.union(*(part.symbols for part in assumptions))
        stated, *assumed = (shaped(unshadowed(part, names), arrays) for part in (claim, *assumptions))
        parts = [part for whole in (stated, *assumed) for part in whole.walk()]
        sizes = {n for found in arrays.values() for n in found}
        sizes |= {part.args[0] for part in parts if part.head in ("eye", "ones", *REGIONS)}
        implied = []
        for n in sorted(sizes, key=str):
            if not n.symbols <= names - set(arrays) or (n.is_number and n.number < 1):
                raise FormulaError(
                    f"the size {n} is no free scalar of at least 1. Give the size another name."
                )
            implied += [Term("integer", name) for name in sorted(n.symbols, key=str)]
            implied += [Term(">=", n, 1)] * (not n.is_number)
        for part in parts:
            places = zip(part.args[1:], shape(part.args[0]), strict=False) if part.head == "Index" else []
            for i, n in [(part.args[0], part.args[1])] if part.head == "unit" else places:
                if i in names:
                    implied += [Term("integer", i), Term(">=", i, 0), Term("<=", i, n - 1)]
        kept = (part for part in dict.fromkeys([*implied, *conjuncts(assumed)]) if part.head != "True")
        return cls(stated, tuple(kept), names, arrays)
