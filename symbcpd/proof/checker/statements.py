"""A claim and its assumptions as terms about single numbers: calls checked, and lists written out."""

from collections.abc import Iterable
from typing import NamedTuple

from symbcpd.errors import FormulaError, located
from symbcpd.proof.checker.facts import Facts
from symbcpd.proof.checker.functions import FUNCTIONS, NAMES, entry
from symbcpd.proof.checker.meaning import assuming
from symbcpd.proof.checker.reading import read
from symbcpd.proof.checker.terms import BINDERS, CONNECTIVES, OPPOSITE, TRUE, Term, build, symbol, unshadowed
from symbcpd.symbolic.parser import excerpt, suggestion

_ARITIES = dict.fromkeys(OPPOSITE, 2) | {"Not": 1, "integer": 1, "sqrt": 0}
_OF_ARRAYS: tuple[str, ...] = (
    "vector",
    "matrix",
    "positive_definite",
    "positive_semidefinite",
    "symmetric",
    "Reals",
    "Simplex",
)
_OF_ARRAYS += ("Transpose", "inv", "det", "trace", "eye", "diag", "outer", "norm", "ones", "zeros")
_OTHERS: tuple[str, ...] = ("Add", "Mul", "Pow", "Max", "Min", "Piecewise", "And", "Or", *BINDERS)


class Statement(NamedTuple):
    """A claim and its assumptions as written, with the symbols that are free in them."""

    claim: Term
    assumptions: tuple[Term, ...]
    names: frozenset[Term]

    def facts(self) -> Facts:
        return assuming(Facts(self.names), self.assumptions)


def read_statement(claim: str, assumptions: Iterable[str]) -> Statement:
    stated, *assumed = conditions = [_condition(text) for text in (claim, *assumptions)]
    if any(condition.has(*BINDERS) for condition in assumed):
        raise FormulaError("an assumption holds an integral, a sum or the like. Write it in closed form.")
    names = frozenset().union(*(condition.symbols for condition in conditions))
    return Statement(unshadowed(stated, names), tuple(assumed), names)


def has_arrays(*texts: str) -> bool:
    """Whether a claim or its assumptions need the rules in `arrays`."""
    return any(read(text).has(*_OF_ARRAYS) for text in texts)


def _condition(text: str) -> Term:
    if not (found := read_scalar(text)).is_condition:
        raise FormulaError(
            f"{excerpt(text)} says nothing that is true or false. Compare two sides, as in a == b or s > 0."
        )
    return found


def read_scalar(text: str) -> Term:
    """A formula or a condition in which each name is a single number, as is an entry such as m[0].

    >>> read_scalar("[1, 2] @ [x, m[0]]")
    x + 2*`m[0]`
    """
    found = read(text)
    with located(lambda: f"formula {excerpt(text)}"):
        return _single(_spelled_out(found))


def _single(term: Term) -> Term:
    if term.head == "List":
        raise FormulaError("a list stands where a single number belongs. Index it.")
    return term


def _spelled_out(term: Term) -> Term:
    if not term.args:
        return term
    head, args = term.head, [_spelled_out(part) for part in term.args]
    if head == "Index":
        return _element(*args)
    if head == "MatMul":
        return _matrix_product(*args)
    if head in ("Max", "Min") and len(args) == 1:
        args = _entries(args[0])
    check_call(head, args)
    for at, part in enumerate(args):
        if head in CONNECTIVES or (head == "Piecewise" and at % 2):
            if not part.is_condition:
                raise FormulaError(f"{part!s:.80} stands where a condition belongs. Compare it, as in x > 0.")
        elif part.is_condition:
            args[at] = Term("Piecewise", 1, part, 0, TRUE)
    return _each(head, args)


def check_call(head: str, args: list[Term]) -> None:
    if head in ("Integral", "Sum", "Product") and len(args) != 4:
        raise FormulaError(f"{head} needs a range with both ends. Write {head}(f, (x, lo, hi)).")
    if head in (*_OTHERS, "List") or entry(head, args) or _ARITIES.get(head) == len(args):
        return
    if counts := [str(n or 1) for name, n in (*FUNCTIONS, *_ARITIES.items()) if name == head]:
        raise FormulaError(f"{head} is given {len(args)} arguments. Give it {' or '.join(counts)}.")
    hint = suggestion(head, (*NAMES, *_OTHERS[3:], "sqrt")) or " Write * for a product."
    raise FormulaError(f"{head!r} is not a function of the formula language.{hint}")


def _each(head: str, args: list[Term]) -> Term:
    """An operation on numbers, or element by element on lists."""
    sizes = {len(part.args) for part in args if part.head == "List"}
    if head == "List" or not sizes or head in (*BINDERS, *OPPOSITE, "integer"):
        return build(head, *(args if head == "List" else map(_single, args)))
    if len(sizes) > 1:
        raise FormulaError("it joins lists of different lengths. Give them one shape.")
    rows = ([part.args[at] if part.head == "List" else part for part in args] for at in range(min(sizes)))
    return Term("List", *(_each(head, row) for row in rows))


def _entries(term: Term) -> list[Term]:
    return [leaf for part in term.args for leaf in _entries(part)] if term.head == "List" else [term]


def _element(array: Term, *indices: Term) -> Term:
    if not all(index.is_whole for index in indices):
        raise FormulaError(
            "an index in a claim is not a whole number. Declare the array, as in vector(m, n)."
        )
    if array.name:
        return symbol(f"{array.name}[{', '.join(map(str, indices))}]")
    for index in indices:
        if array.head != "List" or not 0 <= index.number < len(array.args):
            raise FormulaError(f"{array!s:.80} has no entry {index!s:.20}. Indices count from 0.")
        array = array.args[int(index.number)]
    return array


def _matrix_product(left: Term, right: Term) -> Term:
    if left.head == "List" and left.args and left.args[0].head == "List":
        return Term("List", *(_matrix_product(row, right) for row in left.args))
    if (left.head, right.head) != ("List", "List") or len(left.args) != len(right.args):
        raise FormulaError(
            "@ needs as many columns on its left as rows on its right. Write them out, or declare the arrays."
        )
    return _each("Add", [_each("Mul", list(pair)) for pair in zip(left.args, right.args, strict=True)])
