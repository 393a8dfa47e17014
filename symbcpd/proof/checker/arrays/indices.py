"""Arrays that are built entry by entry, and derivatives, rewritten as sums over indices of matrix algebra."""

from symbcpd.proof.checker.arrays.shapes import (
    ONE,
    PROPERTIES,
    SCALAR,
    SIZED,
    ZERO,
    bare,
    matmul,
    partial,
    shape,
)
from symbcpd.proof.checker.terms import BINDERS, INFINITIES, RANGED, Term, Unproved, build, fresh, replaced

_CONSTANT = ("eye", "ones", "unit", "Part")
_TO_SCALAR = ("Index", "MatMul", "trace", "det")
ARRAY_HEADS = (*_CONSTANT, *_TO_SCALAR, "Array", "Block", "inv", "diag", "diagonal", *SIZED, *PROPERTIES)


def is_algebraic(term: Term) -> bool:
    """Whether an array is built by matrix algebra alone."""
    arrays = [part for part in term.args if shape(part) != SCALAR or part.head == "List"]
    is_linear = term.head in ("Add", "MatMul", "Transpose", "inv", "Block", "List", "Array")
    if shape(term) != SCALAR and (is_linear or (term.head == "Mul" and len(arrays) == 1)):
        return all(map(is_algebraic, arrays))
    return term.head in _CONSTANT or shape(term) == SCALAR


def entry(term: Term, i: Term, j: Term = ZERO) -> Term:
    """One entry of an array, with the indices moved inwards as far as matrix algebra."""
    head, args = term.head, term.args
    if is_algebraic(term):
        return term if shape(term) == SCALAR else Term("Index", term, i, j)
    if head == "MatMul":
        return _inner_product(term, i, j)
    if head in ("Transpose", "diagonal", "Array"):
        return entry(args[0], *{"Transpose": (j, i), "diagonal": (i, i), "Array": (i, j)}[head])
    if head == "diag":
        return Term("Index", Term("eye", shape(term)[0]), i, j) * entry(args[0], i)
    if head == "inv" and args[0].head == "diag":  # the determinants keep it undefined where it is
        return entry(Term("diag", 1 / args[0].args[0]), i, j) * Term("det", *args) / Term("det", *args)
    if head == "Derivative" and shape(args[2]) != SCALAR:
        if shape(args[0]) == SCALAR:
            return partial(*args, i, j)
        return partial(entry(args[0], *((ZERO, i) if shape(args[0])[0] == 1 else (i, ZERO))), *args[1:], j)
    if head in ("inv", "Block") or (head in BINDERS and args[1] in i.symbols | j.symbols):
        raise Unproved(f"it has no rule for the entries of {bare(term)}")
    return Term(head, *(entry(part, i, j) for part in args))


def _inner_product(term: Term, i: Term, j: Term) -> Term:
    (left, right), k = term.args, fresh("r", {*term.walk(), *i.symbols, *j.symbols})
    return Term("Sum", entry(left, i, k) * entry(right, k, j), k, 0, shape(left)[1] - 1)


def lowered(term: Term) -> Term | None:
    """An entry, a trace, a product or a determinant in its entries, if its arrays are not algebraic."""
    if term.head not in _TO_SCALAR or shape(term) != SCALAR or all(map(is_algebraic, term.args)):
        return None
    head, array, k = term.head, term.args[0], fresh("r", set(term.walk()))
    if head in ("Index", "MatMul"):
        return entry(*term.args) if head == "Index" else _inner_product(term, ZERO, ZERO)
    if head == "det" and array.head != "diag":
        raise Unproved(f"it has no rule for the determinant of {bare(array)}")
    return Term("Sum" if head == "trace" else "Product", entry(array, k, k), k, 0, shape(array)[0] - 1)


def changes_arrays(term: Term, t: Term) -> bool:
    return any(part.head in (*ARRAY_HEADS, *RANGED) and t in part.symbols for part in term.walk())


def differential(term: Term, t: Term) -> Term:
    """The derivative of a scalar or an algebraic array; defined only where each part is differentiable."""
    head, args, u = term.head, term.args, fresh("u", set(term.walk()))
    if t not in term.symbols or term == t:
        return ONE if term == t else 0 * term
    if (lower := lowered(term)) is not None:
        return differential(lower, t)
    if head == "Derivative" and (t in args[0].symbols - {args[1]} or changes_arrays(*args[:2])):
        return differential(replaced(differential(*args[:2]), {args[1]: args[2]}), t)
    if head in ("Add", "Block", "List"):
        return Term(head, *(differential(part, t) for part in args))
    varying = [at for at, part in enumerate(args) if t in part.symbols and (head != "Derivative" or at == 2)]
    slopes = {at: differential(args[at], t) for at in varying}
    is_finite = head in ("Sum", "Product") and not set(args) & set(INFINITIES)
    is_linear = head in ("Transpose", "trace", "Index", "Array") or (is_finite and head == "Sum")
    if head in ("Mul", "MatMul") or (is_linear and varying == [0]):
        return build("Add", *(Term(head, *args[:at], slopes[at], *args[at + 1 :]) for at in varying))
    if is_finite and varying == [0]:
        return term * Term("Sum", slopes[0] / args[0], *args[1:])
    if head in ("inv", "det"):
        change = matmul(inverse := Term("inv", *args), slopes[0])
        return -matmul(change, inverse) if head == "inv" else term * Term("trace", change)
    if (varying[1:] and head != "Pow") or head in (*ARRAY_HEADS, *RANGED, "Piecewise", "Limit"):
        raise Unproved(f"it has no derivative of {bare(term)}")
    outer = (Term("Derivative", Term(head, *args[:at], u, *args[at + 1 :]), u, args[at]) for at in varying)
    return build("Add", *(each * slope for each, slope in zip(outer, slopes.values(), strict=True)))
