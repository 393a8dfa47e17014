"""What a claim about arrays says: each part gets a shape, and each product one meaning.

A shape is (rows, columns). A vector is a column, and a scalar has the shape (1, 1). A *shaped* term holds
Array(x, rows, columns) for each array x, so that its shape can be read off it. Besides the user's heads it
may have Block(rows of blocks), diagonal(matrix), unit(i, n), and Part(k, *sizes), which places the k-th part
of a partitioned vector.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, reduce
from typing import NamedTuple

from symbcpd.errors import FormulaError
from symbcpd.proof.checker import terms
from symbcpd.proof.checker.reading import read
from symbcpd.proof.checker.statements import check_call
from symbcpd.proof.checker.terms import BINDERS, CONNECTIVES, Term, build, fresh, replaced

Shape = tuple[Term, Term]
ZERO, ONE = terms.as_term(0), terms.as_term(1)
SCALAR = (ONE, ONE)
PROPERTIES = ("positive_definite", "positive_semidefinite", "symmetric")
DECLARATIONS = {"vector": 2, "matrix": 3} | dict.fromkeys(PROPERTIES, 2)  # with their numbers of arguments
SIZED = ("eye", "ones", "zeros", "Reals", "Simplex")
_OPERATIONS = dict.fromkeys(("inv", "det", "trace", "diag", "norm", "Transpose"), 1)
_OPERATIONS |= {"MatMul": 2, "outer": 2, "Partial": 2}
_ARITIES = DECLARATIONS | _OPERATIONS | dict.fromkeys(SIZED, 1)


def size(term: Term) -> Term:
    """A size, such as n + k or 2*n - 1, in a standard spelling."""
    counts, waiting = Counter[Term](), [(term, 1)]
    for part, times in waiting:
        if part.head == "Add":
            waiting += [(each, times) for each in part.args]
        elif part.head == "Mul" and part.args[0].is_whole:
            waiting.append((build("Mul", *part.args[1:]), times * int(part.args[0].number)))
        elif part.name or part.is_whole:
            counts[part if part.name else ONE] += times * (1 if part.name else int(part.number))
        else:
            raise FormulaError(f"{bare(term)} is no size. Give a name, a whole number or a sum of them.")
    kept = sorted((part for part in counts if counts[part]), key=lambda part: (not part.name, part.name))
    return build("Add", *(part if counts[part] == 1 else counts[part] * part for part in kept))


@lru_cache(maxsize=20_000)
def shape(term: Term) -> Shape:
    head, args = term.head, term.args
    if head in ("det", "trace", "Index", *PROPERTIES, *CONNECTIVES) or not args:
        return SCALAR
    if head in ("Array", "eye", "ones", "unit"):
        return (args[1], args[2]) if head == "Array" else (args[-1], args[-1] if head == "eye" else ONE)
    if head in ("Part", "Block"):
        heights, widths = partition(term) if head == "Block" else (args[1:], [args[1 + int(args[0].number)]])
        return size(build("Add", *heights)), size(build("Add", *widths))
    (rows, columns), last = shape(args[0]), shape(args[-1])
    if head == "Derivative" and last != SCALAR:
        return last if shape(args[0]) == SCALAR else (shape(_column(args[0]))[0], shape(_column(args[2]))[0])
    own = {"Transpose": (columns, rows), "MatMul": (rows, last[1]), "diag": (rows, rows)}
    own["diagonal"] = (rows, ONE)
    return own.get(head) or next((found for found in map(shape, args) if found != SCALAR), SCALAR)


def partition(block: Term) -> tuple[Sequence[Term], Sequence[Term]]:
    """The heights and the widths of the blocks."""
    return [shape(row.args[0])[0] for row in block.args], [shape(part)[1] for part in block.args[0].args]


def places(term: Term) -> Iterator[tuple[Term, ...]]:
    """Each index in a term, with the size of what it points into."""
    for part in term.walk():
        if part.head == "Index":
            yield from zip(part.args[1:], shape(part.args[0]), strict=False)
        elif part.head == "unit":
            yield part.args


def transposed(term: Term) -> Term:
    if term.head == "Transpose":
        return term.args[0]
    return term if shape(term) == SCALAR else Term("Transpose", term)


def matmul(*factors: Term) -> Term:
    return reduce(lambda a, b: Term("MatMul", a, b), factors)


def filled(value: Term, rows: Term, columns: Term) -> Term:
    """The array with this scalar in each place."""
    ones = [Term("ones", rows)] * (rows != 1) + [transposed(Term("ones", columns))] * (columns != 1)
    return value * matmul(*ones) if ones else value


def partial(body: Term, x: Term, point: Term, *place: Term) -> Term:
    """The derivative of `body` in one entry of the array `x`, at `point`."""
    step, (rows, columns) = fresh("t", {*Term("List", body, x, point, *place).walk()}), shape(point)
    units = [Term("unit", place[0], rows)] * (rows != 1 or columns == 1)
    units += [transposed(Term("unit", place[-1], columns))] * (columns != 1)
    return Term("Derivative", replaced(body, {x: point + step * matmul(*units)}), step, 0)


def bare(term: Term) -> Term:
    """A shaped term as a user would write it."""
    if term.head == "Array" or not term.args:
        return bare(term.args[0]) if term.args else term
    if term.head == "MatMul" and term.args[1].head == "unit" and ONE not in shape(term.args[0]):
        return Term("Index", bare(transposed(term.args[0])), bare(term.args[1].args[0]))
    return Term({"Block": "List", "diagonal": "diag"}.get(term.head, term.head), *map(bare, term.args))


def _misfit(need: str, *parts: Term) -> FormulaError:
    names = {SCALAR: "a scalar"} | {(n, ONE): f"a vector of size {n}" for n, _ in map(shape, parts) if n != 1}
    found = (f"{bare(x)!s:.80} is {names.get(shape(x)) or '{} by {}'.format(*shape(x))}" for x in parts)
    return FormulaError(f"{need}, but {' and '.join(found)}. Check the declarations, such as vector(m, n).")


def _column(vector: Term) -> Term:
    if ONE not in shape(vector):
        raise _misfit("a vector is needed", vector)
    return transposed(vector) if shape(vector)[0] == 1 else vector


def shaped(term: Term, arrays: Mapping[Term, Shape]) -> Term:
    """A term as it was read, with the shapes of these arrays put in and checked."""
    head = term.head
    if not term.args:
        if term.name and not term.name.isidentifier():
            raise FormulaError(f"{term} is no plain name, as a claim about arrays needs. Rename it.")
        return Term("Array", term, *arrays[term]) if term in arrays else term
    if head in BINDERS:
        return _binder(term, arrays)
    if head == "List":
        return _block([[shaped(x, arrays) for x in (r.args if r.head == "List" else [r])] for r in term.args])
    if len(args := [shaped(part, arrays) for part in term.args]) != _ARITIES.get(head, len(args)):
        raise FormulaError(f"{head} is given {len(args)} arguments. Give it {_ARITIES[head]}.")
    if head in DECLARATIONS:
        if shape(args[0]) != (size(args[1]), ONE if head == "vector" else size(args[-1])):
            raise _misfit(f"it has {term}", args[0])
        if head.startswith("positive"):
            return Term(head, args[0])
        return Term("==", args[0], transposed(args[0]) if head == "symmetric" else args[0])
    if head in SIZED:
        return filled(ZERO, size(*args), ONE) if head == "zeros" else Term(head, size(*args))
    if head != "Index" and head not in _OPERATIONS:
        return _elementwise(head, args)
    for part in args[:1] if head == "Index" else args[head == "Partial" :]:
        if part.symbols and not part.has("Array", "eye", "ones", "Block"):
            raise _misfit(f"{term!s:.80} needs an array", part)
    return _index(*args) if head == "Index" else _operation(head, args[0], args[-1])


def _binder(term: Term, arrays: Mapping[Term, Shape]) -> Term:
    head, (body, x, *given) = term.head, term.args
    rest, inner = [shaped(part, arrays) for part in given], {a: s for a, s in arrays.items() if a != x}
    if head == "Integral" and len(rest) == 1:
        inner[x] = (rest[0].args[0], ONE)
    elif head == "Derivative":
        inner |= {x: shape(rest[0])} if rest[0].head == "Array" or shape(rest[0]) != SCALAR else {}
    elif len(rest) == 1 or any(shape(end) != SCALAR for end in rest):
        raise FormulaError(f"the range of {x} needs two scalar ends. Write ({x}, lo, hi).")
    shape(found := Term(head, shaped(body, inner), shaped(x, {}), *rest))
    return found


def _block(rows: list[list[Term]]) -> Term:
    """A partitioned array. A plain 0 takes the size of its neighbours."""
    if len({len(row) for row in rows}) != 1:
        raise FormulaError("the rows of a block matrix differ in length. Give each row as many blocks.")
    widths = [next((shape(part)[1] for part in line if part != 0), ONE) for line in zip(*rows, strict=True)]
    for row in rows:
        height = next((shape(part)[0] for part in row if part != 0), ONE)
        for at, width in enumerate(widths):
            row[at] = filled(ZERO, height, width) if row[at] == 0 else row[at]
            if shape(row[at]) != (height, width):
                raise _misfit(f"a block must be {height} by {width}", row[at])
    return Term("Block", *(Term("List", *row) for row in rows))


def _index(array: Term, *indices: Term) -> Term:
    if not 0 < len(indices) < 3 or any(shape(index) != SCALAR for index in indices):
        raise FormulaError(f"{bare(array)} has wrong indices. Write m[i] or A[i, j].")
    if len(indices) == 1 and ONE not in shape(array):  # a row, as a vector
        return matmul(transposed(array), Term("unit", *indices, shape(array)[0]))
    return Term("Index", array if indices[1:] else _column(array), *indices)


def _operation(head: str, a: Term, b: Term) -> Term:
    if head == "MatMul":
        turned = [(transposed(a), b)] * (shape(a)[1] == 1) + [(a, transposed(b))] * (shape(b)[0] == 1)
        fitting = [pair for pair in [(a, b), *turned] if shape(pair[0])[1] == shape(pair[1])[0]]
        if not fitting and SCALAR not in (shape(a), shape(b)):
            raise _misfit("@ needs as many columns on its left as rows on its right", a, b)
        return a * b if SCALAR in (shape(a), shape(b)) else matmul(*fitting[0])
    if head == "Partial":  # a derivative in one entry
        if b.head != "Index" or b.args[0].head != "Array":
            raise _misfit("a derivative is taken in a variable or in one entry", b)
        return partial(a, b.args[0].args[0], *b.args)
    if head in ("Transpose", "norm"):
        return transposed(a) if head == "Transpose" else terms.sqrt(Term("trace", matmul(transposed(a), a)))
    if head == "outer" or (head == "diag" and ONE in shape(a)):
        return Term(head, _column(a)) if head == "diag" else matmul(_column(a), transposed(_column(b)))
    if len(set(shape(a))) > 1:
        raise _misfit(f"{head} needs a square matrix", a)
    return Term("diagonal" if head == "diag" else head, a)


def _elementwise(head: str, args: list[Term]) -> Term:
    """The operands have one shape, or are scalars. A row and a column of one size count as alike."""
    check_call(head, args)
    first = next((part for part in args if shape(part) != SCALAR and head not in CONNECTIVES), None)
    if first is not None and head in ("Max", "Min") and len(args) == 1:
        raise _misfit(f"{head} goes element by element over two arguments or more", first)
    for at, part in enumerate(args):
        if first is not None and shape(part) == SCALAR:
            args[at] = filled(part, *shape(first)) if head == "Add" else part
        elif first is not None and shape(part) != shape(first):
            if ONE not in shape(part) or shape(part) != shape(first)[::-1]:
                raise _misfit("all but @ goes element by element", first, part)
            args[at] = transposed(part)
    return Term(head, *args)


def conjuncts(conditions: Iterable[Term]) -> list[Term]:
    return [part for c in conditions for part in (conjuncts(c.args) if c.head == "And" else [c])]


def declared(assumptions: list[Term]) -> dict[Term, Shape]:
    """The shapes of the names that are declared, or that an equation sets to an array."""
    arrays: dict[Term, Shape] = {}
    for c in (c for c in assumptions if len(c.args) == DECLARATIONS.get(c.head)):
        arrays.setdefault(c.args[0], (size(c.args[1]), ONE if c.head == "vector" else size(c.args[-1])))
    waiting = [part.args for part in assumptions if part.head == "==" and part.args[0].name]
    while ready := [pair for pair in waiting if not any(name in pair[1].symbols for name, _ in waiting)]:
        waiting = [pair for pair in waiting if pair not in ready]
        arrays = {x: own for x, value in ready if (own := shape(shaped(value, arrays))) != SCALAR} | arrays
    return {name: own for name, own in arrays.items() if name.name}


class ArrayStatement(NamedTuple):
    """A shaped claim and its assumptions. These include that sizes and free indices are what they must be."""

    claim: Term
    assumptions: tuple[Term, ...]
    names: frozenset[Term]
    arrays: dict[Term, Shape]

    @classmethod
    def of(cls, text: str, texts: Iterable[str]) -> "ArrayStatement":
        claim, given = read(text), conjuncts(map(read, texts))
        for part in (*conjuncts([claim]), *given):
            if not part.is_condition and part.head not in DECLARATIONS:
                raise FormulaError(f"{part!s:.80} is neither true nor false. Compare two sides.")
        if Term("And", *given).has("Integral", "Limit", "Derivative"):
            raise FormulaError("an assumption holds an integral or the like. Write it in closed form.")
        arrays, names, implied = declared(given), Term("And", claim, *given).symbols, []
        whole = Term("And", *(shaped(terms.unshadowed(part, names), arrays) for part in (claim, *given)))
        sizes = [part.args[0] for part in whole.walk() if part.head in SIZED]
        for n in (n for own in (*arrays.values(), sizes) for n in own if n != 1):
            if not n.symbols <= names - set(arrays) or (n.is_number and n.number < 1):
                raise FormulaError(f"the size {n} is no free scalar of at least 1. Give it another name.")
            implied += [*(Term("integer", name) for name in sorted(n.symbols, key=str)), Term(">=", n, 1)]
        for i, n in (place for place in places(whole) if place[0] in names):
            implied += [Term("integer", i), Term(">=", i, 0), Term("<=", i, n - 1)]
        plain = {Term("==", *[Term("Array", name, *own)] * 2) for name, own in arrays.items()}
        kept = (x for x in dict.fromkeys([*implied, *conjuncts(whole.args[1:])]) if x not in plain)
        return cls(whole.args[0], tuple(kept), names, arrays)
