"""Text as terms. Any name may be called here; `statements` says which calls have a meaning."""

from decimal import Decimal, InvalidOperation
from functools import lru_cache
from itertools import pairwise

from flint import fmpq

from symbcpd.errors import FormulaError, LimitError, located
from symbcpd.proof.checker.terms import FALSE, MAX_DIGITS, OO, PI, RANGED, TRUE, Term, as_term, build, symbol
from symbcpd.symbolic.parser import SyntaxTree, excerpt, parse_tree

CONSTANTS = {"pi": PI, "oo": OO, "EulerGamma": Term("EulerGamma")}
CONSTANTS |= {"True": TRUE, "False": FALSE, "true": TRUE, "false": FALSE}
SIDES = {"+": 1, "-": -1, "+-": 0}
_HEADS = {"ln": "log", "abs": "Abs", "ceil": "ceiling", "arctan": "atan", "min": "Min", "max": "Max"}
_HEADS |= {"Eq": "==", "Ne": "!=", "Lt": "<", "Le": "<=", "Gt": ">", "Ge": ">="}
_PLAIN = ("list", "index", "transpose", "and", "or", "not")
_RESERVED = ("Number", "Symbol", "Add", "Mul", "Pow", "List", "Index", "MatMul", "Transpose", "Enclosed")
_MAX_ORDER = 20


@lru_cache(maxsize=1024)
def read(text: str) -> Term:
    """A formula or a condition, with nothing evaluated.

    >>> read("Sum(x[i]/2, (i, 0, n))").args
    (x[i]/2, i, 0, n)
    """
    with located(lambda: f"formula {excerpt(text)}"):
        return term_of(parse_tree(text))


def term_of(tree: SyntaxTree) -> Term:
    kind, text, marks = tree.kind, tree.text, tree.marks
    if kind == "number":
        return _number(text)
    if kind in ("name", "quoted"):
        return CONSTANTS[text] if kind == "name" and text in CONSTANTS else symbol(text)
    if kind == "call":
        return _call(text, tree.parts)
    parts = [term_of(part) for part in tree.parts]
    if kind in _PLAIN:
        return Term(kind.title(), *parts)
    if kind in ("negative", "power"):
        return -parts[0] if kind == "negative" else parts[0] ** parts[1]
    if kind == "comparison":
        links = [Term(mark, *sides) for mark, sides in zip(marks, pairwise(parts), strict=True)]
        return links[0] if len(links) == 1 else Term("And", *links)
    if kind not in ("sum", "product"):
        raise FormulaError(f"the {kind} {text!r:.40} stands where a number belongs. Give a formula.")
    found = parts[:1]
    for mark, part in zip(marks, parts[1:], strict=True):
        if mark == "@":
            found = [Term("MatMul", build("Mul", *found), part)]
        else:
            found.append(-part if mark == "-" else part**-1 if mark == "/" else part)
    return build("Add" if kind == "sum" else "Mul", *found)


def _number(text: str) -> Term:
    try:
        if len(text) <= MAX_DIGITS and abs((number := Decimal(text)).adjusted()) <= MAX_DIGITS:
            return as_term(fmpq(*number.as_integer_ratio()))
    except InvalidOperation:
        pass
    raise LimitError(f"a number is past the limit of {MAX_DIGITS:,} digits. Shorten it.")


def _call(name: str, trees: tuple[SyntaxTree, ...]) -> Term:
    if name in _RESERVED or name in CONSTANTS:
        raise FormulaError(f"{name!r} is not a function of the formula language. Write * for a product.")
    if name == "Limit":
        side = trees[3].text if len(trees) == 4 and trees[3].kind == "label" else "+" * (len(trees) == 3)
        if side not in SIDES:
            raise FormulaError('Limit needs a point. Write Limit(f, x, a), with "+", "-" or "+-" for a side.')
        body, x, point = map(term_of, trees[:3])
        return Term(name, body, _variable(x), point, SIDES[side])
    first, *rest = args = [term_of(tree) for tree in trees]
    if name in RANGED:
        if not rest or any(span.head != "List" or not _is_range(span) for span in rest):
            raise FormulaError(f"{name} needs a range with both ends. Write {name}(f, (x, lo, hi)).")
        for span in rest:
            first = Term(name, first, _variable(span.args[0]), *span.args[1:])
        return first
    if name == "Derivative":
        return _derivative(first, rest)
    if name == "Subs" and first.head == "Derivative" and len(rest) == 2 and first.args[1:] == (rest[0],) * 2:
        return Term("Derivative", first.args[0], *rest)
    if name == "Piecewise":
        if any(pair.head != "List" or len(pair.args) != 2 for pair in args):
            raise FormulaError("Piecewise takes pairs. Write Piecewise((a, x < 0), (b, True)).")
        return Term(name, *(part for pair in args for part in pair.args))
    if name == "hyper":
        if len(args) != 3:
            raise FormulaError("hyper takes two lists and a number. Write hyper([a, b], [c], z).")
        upper, lower = (part.args if part.head == "List" else (part,) for part in args[:2])
        return Term(name, len(upper), *upper, *lower, args[2])
    if name in ("log", "ln") and len(args) == 2:
        return Term("log", first) / Term("log", *rest)
    return first ** fmpq(1, 2) if name == "sqrt" and not rest else Term(_HEADS.get(name, name), *args)


def _is_range(span: Term) -> bool:
    return len(span.args) == 3 or (len(span.args) == 2 and span.args[1].head in ("Reals", "Simplex"))


def _derivative(body: Term, given: list[Term]) -> Term:
    """Each variable may be followed by its order, or stand in a pair with it."""
    variables: list[Term] = []
    for part in (part for item in given for part in (item.args if item.head == "List" else [item])):
        if variables and part.is_whole and 1 <= part.number <= _MAX_ORDER:
            variables += variables[-1:] * int(part.number - 1)
        else:
            variables.append(part)
    if not variables or not all(x.name or x.head == "Index" for x in variables):
        raise FormulaError(
            f"Derivative needs a variable, and an order from 1 to {_MAX_ORDER}. Write Derivative(f, x, 2)."
        )
    for x in variables:
        body = Term("Derivative", body, x, x) if x.name else Term("Partial", body, x)
    return body


def _variable(given: Term) -> Term:
    if not given.name:
        raise FormulaError("the variable is not a plain name. Give a name, such as x.")
    return given
