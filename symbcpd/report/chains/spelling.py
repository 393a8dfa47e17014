"""The checker's terms as people write them."""

from contextlib import suppress
from decimal import Decimal
from functools import reduce

from symbcpd.errors import Error
from symbcpd.proof.checker.terms import Term
from symbcpd.symbolic import trees
from symbcpd.symbolic.parser import SyntaxTree, parse_tree
from symbcpd.symbolic.tidying import sign_and_size, tidied

_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}
_ZERO = trees.number(0)


def tree_of(term: Term) -> SyntaxTree:
    """A term's tree, tidied, with each coefficient before its integral and x < 1 for x - 1 < 0.

    >>> from symbcpd.proof.checker.reading import read
    >>> trees.text_of(tree_of(read("Sum(k, (k, 0, n))*a/2 - 1 < 0")))
    'a/2*Sum(k, (k, 0, n)) < 1'
    """
    try:
        return _arranged(tidied(_opened(parse_tree(str(_with_intervals(term))))))
    except Error:  # past the parser's limits
        return SyntaxTree("label", "…")


def _with_intervals(term: Term) -> Term:
    if not term.has("Enclosed"):
        return term
    return (
        Term("Interval", term)
        if term.head == "Enclosed"
        else Term(term.head, *map(_with_intervals, term.args))
    )


def _opened(tree: SyntaxTree) -> SyntaxTree:
    """A symbol that stands for a formula in arrays becomes that formula, and nested ranges join."""
    if tree.kind == "quoted" and any(mark in tree.text for mark in "([@"):
        with suppress(Error):
            return _opened(parse_tree(tree.text))
    parts = tuple(map(_opened, tree.parts))
    if tree.text == "gamma" and parts in ((trees.number(1),), (trees.number(2),)):
        return trees.number(1)
    is_nested = tree.kind == "call" and tree.text in trees.RANGED and parts[0][:2] == tree[:2]
    return tree._replace(
        parts=(*parts[0].parts, *parts[1:]) if is_nested or tree.text == "Interval" else parts
    )


def _arranged(tree: SyntaxTree) -> SyntaxTree:
    tree = tree._replace(parts=tuple(map(_arranged, tree.parts)))
    if tree.kind == "comparison" and tree.parts[1:] == (_ZERO,) and "-" in tree.parts[0].marks:
        return _across(tree.parts[0], tree.marks[0])
    if tree.kind != "product" or "@" in tree.marks:
        return tree
    is_negative, size = sign_and_size(tree)
    factors = list(zip(("*", *size.marks), size.parts, strict=True))
    last = [(mark, part) for mark, part in factors if mark == "*" and trees.bound_by(part)]
    first = [factor for factor in factors if factor not in last]
    first = [("*", trees.number(1))] * bool(first and first[0][0] == "/") + first
    found = _decimal(size) or reduce(
        lambda a, b: trees.joined(a, *b), [*first, *last][1:], [*first, *last][0][1]
    )
    return trees.negated(found) if is_negative else found


def _decimal(fraction: SyntaxTree) -> SyntaxTree | None:
    """A fraction that was probably typed as a decimal, as one."""
    top, bottom, *others = (part.text for part in fraction.parts)
    if (
        others
        or fraction.marks != ("/",)
        or not (top.isdigit() and bottom.isdigit())
        or not 2 < len(bottom) < 20 > len(top)
    ):
        return None
    is_decimal = int(bottom) % 5 == 0 and 10 ** (len(bottom) + 2) % int(bottom) == 0
    return SyntaxTree("number", f"{Decimal(top) / Decimal(bottom):f}") if is_decimal else None


def _across(difference: SyntaxTree, mark: str) -> SyntaxTree:
    """A difference compared with 0, as a comparison of its two kinds of terms."""
    signs = ("-" if sign_and_size(difference.parts[0])[0] else "+", *difference.marks)
    terms = [(sign, sign_and_size(part)[1]) for sign, part in zip(signs, difference.parts, strict=True)]
    groups = ([part for sign, part in terms if sign == wanted] or [_ZERO] for wanted in "+-")
    left, right = (reduce(lambda a, b: trees.joined(a, "+", b), group) for group in groups)
    if not trees.free_names(left) and trees.free_names(right):
        return SyntaxTree("comparison", "", (right, left), (_MIRRORED[mark],))
    return SyntaxTree("comparison", "", (left, right), (mark,))


def unordered(tree: SyntaxTree) -> object:
    """What two formulas share if they differ only in the order of their terms, factors or sides."""

    def signed(part: SyntaxTree, mark: str, is_below: bool) -> list[str]:
        if part.kind == "product" and "@" not in part.marks:
            pairs = zip(("*", *part.marks), part.parts, strict=True)
            return [x for own, inner in pairs for x in signed(inner, own, is_below != (mark == "/"))]
        if part.kind == "negative":
            return ["-", *signed(part.parts[0], mark, is_below)]
        return [] if part == trees.number(1) else [repr((is_below != (mark == "/"), key(part)))]

    def key(part: SyntaxTree) -> object:
        if part.kind == "comparison" and part.marks in ((">",), (">=",)):
            return key(part._replace(parts=part.parts[::-1], marks=(_MIRRORED[part.marks[0]],)))
        if part.kind == "sum":
            terms = zip(("+", *part.marks), part.parts, strict=True)
            return sorted(sorted(["-"] * (mark == "-") + signed(x, "*", False)) for mark, x in terms)
        if part.kind == "product" and "@" not in part.marks:
            return sorted(signed(part, "*", False))
        return (part.kind, part.text, part.marks, *map(key, part.parts))

    return key(tidied(tree))
