"""Formulas as a person would have written them: no factor of 1 or term of 0, and one line in a fraction.

No variable is cancelled or collected, so a formula keeps its meaning and its domain.
"""

from fractions import Fraction
from functools import reduce

from symbcpd.symbolic.parser import SyntaxTree
from symbcpd.symbolic.trees import call, filled, joined, negated, number

_ZERO, _ONE, _HALF = number(0), number(1), filled("1/2")
_ROOT_TWO, _ROOT_PI, _ROOT_TWO_PI = map(filled, ("sqrt(2)", "sqrt(pi)", "sqrt(2*pi)"))
_MOST_DIGITS = 30


def tidied(tree: SyntaxTree) -> SyntaxTree:
    """The tree, with its plain arithmetic done.

    >>> from symbcpd.symbolic.trees import text_of
    >>> text_of(tidied(filled("sqrt(2)*exp(-(-0 + x)^2/(2*1^2))/(2*sqrt(pi)*s) + -1*(-m + x)^1")))
    'exp(-x^2/2)/(sqrt(2*pi)*s) - (x - m)'
    """
    tree = tree._replace(parts=tuple(map(tidied, tree.parts)))
    if tree.kind == "sum":
        return _sum(tree)
    if tree.kind == "negative" or (tree.kind == "product" and "@" not in tree.marks):
        return _product(tree)
    return _power(*tree.parts) if tree.kind == "power" else tree


def sign_and_size(tree: SyntaxTree) -> tuple[bool, SyntaxTree]:
    """Whether a term begins with a minus sign, and the term without it."""
    if tree.kind == "product" and tree.parts[0].kind == "negative":
        return True, tree._replace(parts=(tree.parts[0].parts[0], *tree.parts[1:]))
    return (True, tree.parts[0]) if tree.kind == "negative" else (False, tree)


def _whole(tree: SyntaxTree) -> int | None:
    is_short = tree.kind == "number" and tree.text.isdigit() and len(tree.text) <= _MOST_DIGITS
    return int(tree.text) if is_short else None


def _sum(tree: SyntaxTree) -> SyntaxTree:
    terms: list[tuple[bool, SyntaxTree]] = []
    for mark, part in zip(("+", *tree.marks), tree.parts, strict=True):
        is_open = mark == "+" and part.kind == "sum"
        for inner_mark, inner in (
            zip(("+", *part.marks), part.parts, strict=True) if is_open else [(mark, part)]
        ):
            is_negative, size = sign_and_size(inner)
            terms.append((is_negative != (inner_mark == "-"), size))
    if len(wholes := [term for term in terms if _whole(term[1]) is not None]) > 1:
        total = sum(-int(size.text) if is_negative else int(size.text) for is_negative, size in wholes)
        terms = [*(term for term in terms if term not in wholes), (total < 0, number(abs(total)))]
    terms = [term for term in terms if term[1] != _ZERO] or [(False, _ZERO)]
    is_negative, first = terms.pop(next((at for at, term in enumerate(terms) if not term[0]), 0))
    found = negated(first) if is_negative else first
    if not terms:
        return found
    return SyntaxTree("sum", "", (found, *(x for _, x in terms)), tuple("-" if x else "+" for x, _ in terms))


def _product(tree: SyntaxTree) -> SyntaxTree:
    above: list[SyntaxTree] = []
    below: list[SyntaxTree] = []
    ratio = Fraction(1)

    def gather(part: SyntaxTree, is_below: bool) -> None:
        nonlocal ratio
        if part.kind == "negative":
            ratio = -ratio
            gather(part.parts[0], is_below)
        elif part.kind == "sum" and sign_and_size(part.parts[0])[0]:  # then all its terms are negative
            ratio = -ratio
            gather(
                SyntaxTree(
                    "sum", "", (sign_and_size(part.parts[0])[1], *part.parts[1:]), ("+",) * len(part.marks)
                ),
                is_below,
            )
        elif whole := _whole(part):
            ratio = ratio / whole if is_below else ratio * whole
        elif (
            part.kind == "product" and "@" not in part.marks and not (is_below and _divides_by_formula(part))
        ):
            for mark, inner in zip(("*", *part.marks), part.parts, strict=True):
                gather(inner, is_below != (mark == "/"))
        else:
            (below if is_below else above).append(part)

    gather(tree, False)
    side = above if _ROOT_PI in above else below
    if _ROOT_TWO in above and _ROOT_PI in side and (side is above or ratio.denominator % 2 == 0):
        side[side.index(_ROOT_PI)] = _ROOT_TWO_PI  # which SymPy takes apart
        above.remove(_ROOT_TWO)
        ratio *= 1 if side is above else 2
    above = [number(abs(ratio.numerator))] * (abs(ratio.numerator) != 1 or not above) + above
    below = [number(ratio.denominator)] * (ratio.denominator != 1) + below
    top, *bottom = (reduce(lambda a, b: joined(a, "*", b), side) for side in (above, below) if side)
    found = joined(top, "/", bottom[0]) if bottom else top
    return negated(found) if ratio < 0 and found != _ZERO else found


def _divides_by_formula(product: SyntaxTree) -> bool:
    return any(
        mark == "/" and not _whole(part) for mark, part in zip(product.marks, product.parts[1:], strict=True)
    )


def _power(base: SyntaxTree, exponent: SyntaxTree) -> SyntaxTree:
    if exponent == _ONE or (base == _ONE and not exponent.parts):
        return base
    is_negative, size = sign_and_size(exponent)
    if is_negative and (_whole(size) or size == _HALF):
        return joined(_ONE, "/", _power(base, size))
    return call("sqrt", base) if exponent == _HALF else SyntaxTree("power", "", (base, exponent))
