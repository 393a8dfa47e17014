"""Products, powers and sums of arrays. Papers write column vectors; the formula language has plain ones."""

from collections.abc import Sequence
from functools import reduce

from symbcpd.errors import FormulaError
from symbcpd.proof.latex.scope import ANY_SIZE, Scope, ambiguous
from symbcpd.symbolic import trees
from symbcpd.symbolic.parser import SyntaxTree
from symbcpd.symbolic.trees import call, joined, text_of

IDENTITY = call("eye", ANY_SIZE)
"""An identity matrix, until its neighbours give it a size."""
_MAX_POWER = 8


def alike(parts: Sequence[SyntaxTree], scope: Scope) -> list[SyntaxTree]:
    """The terms of a sum or the sides of an equation, whose identity matrices take the others' size."""
    sizes = [size for part in parts for size in scope.shape(part) if size != ANY_SIZE]
    return [scope.sized(part, sizes[0]) if sizes else part for part in parts]


def is_row(tree: SyntaxTree, scope: Scope) -> bool:
    """Whether it is a transposed vector. Such a one keeps its `.T` until it is multiplied."""
    return tree.kind == "transpose" and len(scope.shape(tree)) == 1


def transposed(tree: SyntaxTree, scope: Scope) -> SyntaxTree:
    if not scope.shape(tree):
        raise FormulaError(
            f"{text_of(tree):.80} is transposed, but is no array. "
            "Declare its arrays, as in vector(x, n), matrix(A, k, n) or positive_definite(S, n)."
        )
    return tree.parts[0] if is_row(tree, scope) else SyntaxTree("transpose", "", (tree,))


def column(tree: SyntaxTree, scope: Scope) -> SyntaxTree:
    return tree.parts[0] if is_row(tree, scope) else tree


def added(terms: Sequence[SyntaxTree], marks: Sequence[str], scope: Scope) -> SyntaxTree:
    terms = alike(terms, scope)
    if len({len(scope.shape(term)) for term in terms}) > 1:
        lowest = min(terms, key=lambda term: len(scope.shape(term)))
        raise FormulaError(f"{text_of(lowest):.80} is added to a larger array. Declare each array in it.")
    rows = all(is_row(term, scope) for term in terms)
    total = SyntaxTree("sum", "", tuple(column(term, scope) for term in terms), tuple(marks))
    return transposed(total, scope) if rows else total


def product(factors: Sequence[SyntaxTree], scope: Scope) -> SyntaxTree:
    """Factors side by side: numbers multiply, and arrays make matrix products in their order."""
    if any(len(scope.shape(factor)) == 2 for factor in factors):
        check_declared(factors, scope)
    numbers: list[SyntaxTree] = []
    chain: SyntaxTree | None = None
    for factor in factors:
        if scope.shape(factor):
            factor = chain = factor if chain is None else _matrix_product(chain, factor, scope)
            if scope.shape(chain):
                continue
            chain = None
        numbers.append(factor)
    whole = reduce(lambda a, b: joined(a, "*", b), [*numbers, *([column(chain, scope)] if chain else [])])
    return transposed(whole, scope) if chain and is_row(chain, scope) else whole


def check_declared(factors: Sequence[SyntaxTree], scope: Scope) -> None:
    """A capital beside an array is more likely one itself, whose declaration was forgotten."""
    for factor in factors:
        base = factor.parts[0] if factor.kind == "power" else factor
        if base.kind == "name" and base.text[0].isupper() and not scope.is_variable(base.text):
            fix = "Declare the matrix, or assume something of the number."
            raise ambiguous(f"{base.text} beside an array", "a matrix", "a number", fix)


def _matrix_product(left: SyntaxTree, right: SyntaxTree, scope: Scope) -> SyntaxTree:
    for one, other in ((left, right), (right, left)):
        if (
            ANY_SIZE in scope.shape(one)
            and (size := scope.shape(other)[0 if one is left else -1]) != ANY_SIZE
        ):
            left, right = scope.sized(left, size), scope.sized(right, size)
    is_column = len(scope.shape(left)) == 1 and not is_row(left, scope)
    if is_column and is_row(right, scope):
        return call("outer", left, right.parts[0])
    if is_column or is_row(right, scope):
        raise FormulaError(
            f"{text_of(left):.80} cannot be multiplied by {text_of(right):.80}, as vectors are columns. "
            r"Transpose one with ^\top."
        )
    whole = joined(column(left, scope), "@", right)
    return transposed(whole, scope) if is_row(left, scope) and scope.shape(whole) else whole


def power(base: SyntaxTree, exponent: SyntaxTree, scope: Scope) -> SyntaxTree:
    if exponent == trees.filled("-1"):
        return call("inv", base)
    if exponent.kind == "negative":
        return power(call("inv", base), exponent.parts[0], scope)
    if len(scope.shape(base)) == 2 and exponent.text.isdigit() and 0 < int(exponent.text) <= _MAX_POWER:
        return product([base] * int(exponent.text), scope)
    written = text_of(SyntaxTree("power", "", (base, exponent)))
    fix = "Write it with products, a norm or an index."
    raise ambiguous(written, "a power of the whole array", "of each element", fix)


def barred(inner: SyntaxTree, scope: Scope) -> SyntaxTree:
    """|x|: a number's modulus, a vector's length or a matrix's determinant."""
    rank = len(scope.shape(inner))
    return call("det", inner) if rank == 2 else norm(inner, scope)


def norm(inner: SyntaxTree, scope: Scope, kind: str = "") -> SyntaxTree:
    inner, rank = column(inner, scope), len(scope.shape(inner))
    if not rank:
        return inner if inner[:2] == ("call", "sqrt") else call("Abs", inner)
    if (rank, kind) in ((1, ""), (1, "2")):
        return call("sqrt", joined(inner, "@", inner))
    if (rank, kind) == (2, "F"):
        return trees.filled("sqrt(trace(A.T @ A))", A=inner)
    fix = r"Write \|x\|_2 or \|A\|_F, or spell the norm out."
    raise ambiguous(f"the norm of {text_of(inner)}", "the Euclidean norm", "another", fix)
