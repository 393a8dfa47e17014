"""Sums, products, limits and derivatives: their variables, and how far each one reaches."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from symbcpd.errors import FormulaError
from symbcpd.proof.latex import integrals, notation
from symbcpd.proof.latex.integrals import LINE
from symbcpd.proof.latex.scope import Scope, ambiguous
from symbcpd.proof.latex.tokens import Token, Tokens, between, derivative_variables, is_d, spelled
from symbcpd.symbolic import trees
from symbcpd.symbolic.parser import SyntaxTree
from symbcpd.symbolic.trees import call, filled, free_names, joined, listing, number, text_of

if TYPE_CHECKING:
    from symbcpd.proof.latex.formulas import Formula, Scripts

_RANGED = {r"\sum": "Sum", r"\prod": "Product"}
OPERATORS = (*integrals.SIGNS, *_RANGED, r"\lim")


def is_next(formula: "Formula") -> bool:
    return formula.peek(formula.peek().is_mark("*", "/")).is_mark(*OPERATORS)


def operator_at(formula: "Formula") -> SyntaxTree | None:
    """The operator that stands next, with all that it reaches; None if none does."""
    token = formula.peek()
    if token.text not in OPERATORS:
        return _derivative(formula)
    start = formula.at
    formula.take()
    scripts = formula.scripts()
    if token.text in integrals.SIGNS:
        return integrals.integral(formula, integrals.SIGNS[token.text], scripts)
    if not scripts.below:
        raise FormulaError(f"{token.text} has no subscript. Name its variable there.")
    if token.text == r"\lim":
        return _limit(formula, scripts.below)
    return _ranged(formula, _RANGED[token.text], scripts.below, scripts.above, start)


# Sums and products


def less_one(tree: SyntaxTree) -> SyntaxTree:
    if tree.kind == "number" and tree.text.isdigit():
        return number(int(tree.text) - 1)
    return (
        tree.parts[0] if tree.marks == ("+",) and tree.parts[1] == number(1) else joined(tree, "-", number(1))
    )


def declare(array: SyntaxTree, indices: Sequence[str], scope: Scope) -> None:
    """Declare the array that has an element for each value of these indices."""
    sizes = []
    for lo, hi in (scope.bound[index] for index in indices):
        if hi == LINE[1] or lo not in (number(0), number(1)) or free_names(hi) & set(scope.bound):
            raise FormulaError(f"{array.text} has an index, but is no array. Assume vector({array.text}, n).")
        is_one_less = hi.marks == ("-",) and hi.parts[1] == number(1)
        sizes.append(hi if lo == number(1) else hi.parts[0] if is_one_less else joined(hi, "+", number(1)))
    scope.inferred.append(call("vector" if len(sizes) == 1 else "matrix", array, *sizes))
    scope.assume(scope.inferred[-1:])


def _ends(formula: "Formula", below: Tokens, above: Tokens | None) -> tuple[Tokens, SyntaxTree, SyntaxTree]:
    """The indices of a sum, and the ends that they share."""
    marks = [token.text for token in below if token.is_mark(*notation.RELATIONS, r"\in")]
    first, *others = between(below, *notation.RELATIONS, r"\in")
    if marks == [r"\in"] and spelled(others[0]) == "Z":
        return first, *LINE
    if marks in (["="], [">="], [">"]) and (above or marks != ["="]):
        lo = formula.read(others[0])
        return (
            first,
            joined(lo, "+", number(1)) if marks == [">"] else lo,
            formula.read(above) if above else LINE[1],
        )
    if len(marks) == 2 and set(marks) <= {"<", "<="} and not above:
        lo, hi = formula.read(first), formula.read(others[1])
        return (
            others[0],
            joined(lo, "+", number(1)) if marks[0] == "<" else lo,
            less_one(hi) if marks[1] == "<" else hi,
        )
    if marks:
        raise FormulaError(f"the range {spelled(below):.60} is not read. Write _{{k=1}}^{{n}}.")
    return (
        first,
        number(1),
        formula.read(above) if above else formula.scope.only_size(f"the range of {spelled(first)}"),
    )


def _ranged(formula: "Formula", name: str, below: Tokens, above: Tokens | None, start: int) -> SyntaxTree:
    written, lo, hi = _ends(formula, below, above)
    runs, scope = between(written, ","), formula.scope
    runs = [[x] for x in written] if all(x.kind == "letter" for x in written) else runs
    indices = [formula.bound_name(run) for run in runs]
    with scope.binding({index.text: () for index in indices}, (lo, hi)):
        body = _product_body(formula, indices, start) if name == "Product" else formula.signed()
    _assume_whole(lo, hi, scope)
    for index in reversed(indices):
        shifted = _counted_from_zero(body, index) if lo == number(1) else None
        body = call(
            name, shifted or body, listing(index, *(number(0), less_one(hi)) if shifted else (lo, hi))
        )
    return body


def _assume_whole(lo: SyntaxTree, hi: SyntaxTree, scope: Scope) -> None:
    """A letter in an end such as n or 2n - 1 is a whole number, which goes without saying."""
    sizes = {name for shape in scope.shapes.values() for size in shape for name in free_names(size)}
    for end in (lo, hi):
        parts = list(trees.walk(end))
        if all(
            x.kind in ("name", "number", "sum", "product", "negative") and "/" not in x.marks for x in parts
        ):
            letters = sorted(free_names(end) - sizes - set(scope.bound))
            is_new = letters and not free_names(end) & {*scope.assumed, *scope.bound} and lo.kind == "number"
            least = filled("n >= lo", n=end, lo=lo if trees.is_variable(end) else less_one(lo))
            scope.assume([*(call("integer", trees.name(x)) for x in letters), *[least] * bool(is_new)])


def _counted_from_zero(body: SyntaxTree, index: SyntaxTree) -> SyntaxTree | None:
    """The body with i for i - 1, if it uses its index only to choose elements."""
    place, stand_in = less_one(index), SyntaxTree("label", index.text)

    def replaced(tree: SyntaxTree, new: SyntaxTree) -> SyntaxTree:
        if index.text not in free_names(tree):  # an inner sum may bind the same letter
            return tree
        parts = (
            new if tree.kind == "index" and part == place else replaced(part, new) for part in tree.parts
        )
        return tree._replace(parts=tuple(parts))

    is_only_place = index.text in free_names(body) - free_names(replaced(body, stand_in))
    return replaced(body, index) if is_only_place else None


def _product_body(formula: "Formula", indices: Sequence[SyntaxTree], start: int) -> SyntaxTree:
    """A product reaches to the end of the term, or to another operator; its last factor must need it."""
    names = {index.text for index in indices}
    body = formula.term(stops_at_operator=True)
    if is_next(formula):
        ahead = formula.inner(formula.tokens[formula.at :])
        mark = ahead.take().text if ahead.peek().is_mark("*", "/") else "*"
        if free_names(rest := ahead.term()) & names:
            formula.tokens[formula.at :] = ahead.tokens[ahead.at :]
            return joined(body, mark, rest)
    if (
        body.kind == "product"
        and not free_names(body.parts[-1]) & names
        and not formula.peek(-1).opens("{", "(", "[")
    ):
        inner = (
            body._replace(parts=body.parts[:-1], marks=body.marks[:-1])
            if len(body.parts) > 2
            else body.parts[0]
        )
        outside = f"Product({text_of(inner)}){body.marks[-1]}{text_of(body.parts[-1], 5)}"
        raise ambiguous(formula.since(start), f"Product({text_of(body)})", outside, "Add brackets.")
    return body


def check_reach(terms: Sequence[SyntaxTree], marks: Sequence[str], scope: Scope) -> None:
    """Refuse a term that has the variable of an operator before it, which ended at the + or -."""
    for at, term in enumerate(terms[:-1]):
        last = term
        while last.kind in ("product", "negative"):
            last = last.parts[-1]
        if last.kind == "call" and (last.text in (*_RANGED.values(), "Limit") or last in scope.unclosed):
            name = last.parts[1].text if last.text == "Limit" else last.parts[1].parts[0].text
            if name in free_names(terms[at + 1]) and name not in scope.bound:
                rest, body = f"{marks[at]} {text_of(terms[at + 1])}", text_of(last.parts[0])
                readings = f"{last.text}({body} {rest})", f"{last.text}({body}) {rest}"
                raise ambiguous(
                    f"the reach of the {last.text.lower()} over {name}", *readings, "Add brackets."
                )


# Limits and derivatives


def _limit(formula: "Formula", below: Tokens) -> SyntaxTree:
    arrows = {r"\to": "+-", r"\downarrow": "+", r"\searrow": "+", r"\uparrow": "-", r"\nearrow": "-"}
    if len(halves := between(below, *arrows)) != 2:
        raise FormulaError(rf"the subscript {spelled(below):.60} of \lim is not read. Write x \to a.")
    variable, place, side = formula.bound_name(halves[0]), halves[1], arrows[below[len(halves[0])].text]
    if len(place) > 1 and (sign := spelled(place[-1].parts or place[-1:])) in ("+", "-"):
        side, place = sign, place[:-2] if place[-2].is_mark("^", "_") else place[:-1]
    with formula.scope.binding({variable.text: ()}):
        body = formula.signed()
    end = formula.read(place)
    if end in LINE:
        return call("Limit", body, variable, end)
    only_positive = (
        call("log", variable),
        call("sqrt", variable),
        SyntaxTree("power", "", (variable, variable)),
    )
    if end == number(0) and side == "+-" and any(part in only_positive for part in trees.walk(body)):
        side = "+"  # a limit is taken within the function's domain
    return call("Limit", body, variable, end, SyntaxTree("label", side))


def _derivative(formula: "Formula") -> SyntaxTree | None:
    start = formula.at
    if formula.peek().is_mark(r"\partial") and formula.take():
        below, above, _ = formula.scripts()
        if not below:
            raise FormulaError(r"\partial has no variable. Write \frac{\partial}{\partial x} or \partial_x.")
        top: Tokens = ()
        order = spelled(above or [Token("number", "1")])
        runs: list[Tokens] = [[*below, *([Token("mark", "^"), *above] if above else [])]]
    else:
        top, runs = formula.peek(1).parts, derivative_variables(formula.peek(2).parts)
        if not (formula.peek().is_mark(r"\frac") and top and is_d(top[0])):
            return None
        bottom = formula.peek(2).parts
        is_in_function = len(bottom) > 2 and is_d(bottom[0]) and bottom[1].kind == "word"
        if not runs and is_in_function and not formula.scope.is_variable("d"):
            raise FormulaError(f"{spelled(bottom[1:]):.40} is no variable. Differentiate in one.")
        if not runs:
            return None
        has_order = len(top) > 2 and top[1].is_mark("^")
        order = spelled(top[2].parts or top[2:3]) if has_order else "1"
        top, formula.at = top[3:] if has_order else top[1:], formula.at + 3
    given = []
    for run in runs:
        variable, *power = between(run, "^")
        found = formula.read(variable)
        given.append(listing(found, formula.read(power[0])) if power else found)
    is_bracketed = not top and formula.peek().opens("(", "[", r"\{") and not formula.peek(1).is_mark("^")
    body = formula.read(top) if top else formula.factor() if is_bracketed else formula.term(stops_at_bar=True)
    if is_bracketed and formula.sees_factor():
        rest = text_of(formula.term(), 5)
        readings = f"Derivative({text_of(body, 5)}*{rest})", f"Derivative({text_of(body)})*{rest}"
        raise ambiguous(formula.since(start), *readings, "Put the other factor first, or bracket both.")
    if trees.is_variable(body) and body not in given:
        raise FormulaError(f"{body.text} is differentiated, but is no formula. Write it out.")
    if order == "1" and len(given) == 1 and given[0].parts[1:] == (number(2),):  # in the variable's square
        x = given[0].parts[0]
        return joined(call("Derivative", body, x), "/", filled("2*x", x=x))
    found = call("Derivative", body, *given)
    if order != str(len(trees.derivative_parts(found)[1])):
        raise FormulaError(f"the orders above and below {formula.since(start):.80} differ. Make them agree.")
    return found


def evaluated(formula: "Formula", body: SyntaxTree, scripts: "Scripts") -> SyntaxTree:
    """F|_{x=a}, or [F]_a^b in the variable of the last integral."""
    *named, place = between(scripts.below or (), "=")
    candidates = [formula.bound_name(named[0])] if named else formula.scope.integrated[-1:]
    if not candidates or not place:
        raise FormulaError("a formula is evaluated at a place, but of no variable. Write _{x=a}.")

    def at(tokens: Tokens, side: str) -> SyntaxTree:
        end = formula.read(between(tokens, "=")[-1])
        has_derivative = any(part[:2] == ("call", "Derivative") for part in trees.walk(body))
        if scripts.above is None and body[:2] == ("call", "Derivative"):
            return call("Subs", body, candidates[0], end)
        if scripts.above is None and not has_derivative:
            return trees.substituted(body, {candidates[0].text: end})
        return call("Limit", body, candidates[0], end, *[SyntaxTree("label", side)] * (end not in LINE))

    return joined(at(scripts.above, "-"), "-", at(place, "+")) if scripts.above else at(place, "+-")
