"""Integrals, sums, products, limits and derivatives: their variables, and how far each one reaches."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from symbcpd.errors import FormulaError
from symbcpd.proof.latex import notation
from symbcpd.proof.latex.scope import Scope, ambiguous
from symbcpd.proof.latex.tokens import Token, Tokens, between, spelled
from symbcpd.proof.statements.shapes import bound_shapes, value_shape
from symbcpd.symbolic import trees
from symbcpd.symbolic.parser import SyntaxTree
from symbcpd.symbolic.trees import call, filled, free_names, joined, listing, number, text_of

if TYPE_CHECKING:
    from symbcpd.proof.latex.formulas import Formula, Scripts

_INTEGRALS = {r"\int": 1, r"\iint": 2, r"\iiint": 3}
_RANGED = {r"\sum": "Sum", r"\prod": "Product"}
OPERATORS = (*_INTEGRALS, *_RANGED, r"\lim")
_LINE = (filled("-oo"), filled("oo"))
_SIZE_TO_FIND = SyntaxTree("label", "size of the variable")
_ONE = Token("number", "1")
_WITHOUT_LIMITS = r"Give \int its limits, or the space that it covers."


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
    if token.text in _INTEGRALS:
        return _integral(formula, _INTEGRALS[token.text], scripts)
    if not scripts.below:
        raise FormulaError(f"{token.text} has no subscript. Name its variable there.")
    if token.text == r"\lim":
        return _limit(formula, scripts.below)
    return _ranged(formula, _RANGED[token.text], scripts.below, scripts.above, start)


def _name_in(formula: "Formula", tokens: Tokens) -> SyntaxTree:
    """The variable that an operator binds."""
    first = tokens[0].text if tokens else ""
    with formula.scope.binding({first: ()}):
        found = formula.read([token._replace(is_bold=False) for token in tokens])
    if not trees.is_variable(found):
        raise FormulaError(f"{spelled(tokens):.40} is no variable. Give a name, such as x.")
    return found


# Integrals


class _Differential(NamedTuple):
    """Where a dx stands: in the run of tokens itself, or in the numerator at `fraction`."""

    fraction: int | None
    start: int
    stop: int
    variable: Tokens
    size: Tokens | None  # the n of d^n x
    is_square: bool = False  # as in d sigma^2


def _differential_at(tokens: Tokens, at: int, fraction: int | None = None) -> _Differential | None:
    if tokens[at].text != "d" or tokens[at].kind == "mark" or (at and tokens[at - 1].is_mark("^", "_")):
        return None
    first, size = at + 1, None
    if len(tokens) > at + 3 and tokens[first].is_mark("^"):
        first, size = at + 3, tokens[at + 2].parts or [tokens[at + 2]]
    if first == len(tokens):
        return None
    inner = tokens[first].parts if tokens[first].opens("{") else [tokens[first]]
    if not inner or inner[0].kind != "letter" or (inner[0].is_spaced and tokens[at].kind == "letter"):
        return None
    stop = first + 1
    while stop < len(tokens) and tokens[stop].is_mark("_", "'"):
        stop += 2 if tokens[stop].text == "_" else 1
    variable = [*inner, *tokens[first + 1 : stop]]
    if stop == len(tokens) or not tokens[stop].is_mark("^"):
        return _Differential(fraction, at, stop, variable, size)
    is_variance = inner[0].text == "sigma" and spelled(tokens[stop + 1 : stop + 2]).strip("{}") == "2"
    return _Differential(fraction, at, stop + 2, variable, size, is_square=True) if is_variance else None


def _differentials(tokens: Tokens, start: int) -> Iterator[_Differential]:
    """The differentials from `start` on that no later integral takes."""
    later = 0
    for at in range(start, len(tokens)):
        token, found = tokens[at], [_differential_at(tokens, at)]
        later += _INTEGRALS.get(token.text, 0)
        is_numerator = token.opens("{") and tokens[at - 1].is_mark(r"\frac")
        if is_numerator and not (at + 1 < len(tokens) and _orders(tokens[at + 1].parts)):
            found = [_differential_at(token.parts, inner, at) for inner in range(len(token.parts))]
            found = found[: -sum(_INTEGRALS.get(part.text, 0) for part in token.parts) * len(found) or None]
        for each in filter(None, found):
            if later and not _leads(tokens, start, each):
                later -= 1
            else:
                yield each


def _leads(tokens: Tokens, start: int, found: _Differential) -> bool:
    """Whether it stands right after its integral sign, as physicists put it."""
    return found.fraction is None and found.start == start


def _integral(formula: "Formula", count: int, scripts: "Scripts") -> SyntaxTree:
    scope, tokens, taken = formula.scope, formula.tokens, list[_Differential]()
    below = scripts.below or ()
    if count == 1 and spelled(below).replace("{", "").replace("}", "") in ("R^2", "R^3"):
        count = len(list(_differentials(tokens, formula.at))[: int(spelled(below).rstrip("}")[-1])]) or 1
    stop: int | None = None
    for _ in range(count):
        if (found := next(_differentials(tokens, formula.at), None)) is None:
            raise FormulaError(r"an integral has no differential. End it with dx, outside any bracket.")
        taken.append(found)
        if found.fraction is None:
            stop = found.start
            del tokens[found.start : found.stop]
        else:
            parts = tokens[found.fraction].parts
            rest = (*parts[: found.start], *parts[found.stop :])
            tokens[found.fraction] = tokens[found.fraction]._replace(parts=rest or (_ONE,))
    variables = [_name_in(formula, found.variable) for found in taken]
    pairs = zip(variables, taken, strict=True)
    spans = [_span(formula, variable, found, scripts, count) for variable, found in pairs]
    is_bounded = stop is not None and stop > formula.at
    if not is_bounded and not formula.sees_factor():
        tokens.insert(formula.at, _ONE)
    with scope.binding(bound_shapes(call("Integral", _LINE[0], *spans), scope.shapes)):
        if stop is not None and is_bounded:
            inside = tokens[formula.at : stop]
            is_cut = stop < len(tokens) and tokens[stop].is_mark("/")  # as in x\,dx/(1 + x)
            body = (
                formula.term() if is_cut else formula.read(inside[: -1 if inside[-1].is_mark("*") else None])
            )
            formula.at = max(formula.at, stop)
        else:
            body = formula.term()
    scope.integrated += variables
    scope.unlimited += [] if below else variables
    for variable, span in zip(variables, spans, strict=True):
        if (
            any(x.variable == taken[0].variable for x in _differentials(tokens[: formula.at], 0))
            and count == 1
        ):
            raise ambiguous(
                f"d{variable.text}", "a differential", "a product", r"Write \mathrm{d} and \cdot."
            )
        if not below and len(span.parts) == 3 and not _decays(body):
            raise ambiguous(
                rf"\int … d{variable.text}", "an antiderivative", "all of the line", _WITHOUT_LIMITS
            )
    for at, (variable, found) in enumerate(zip(variables, taken, strict=True)):
        if found.is_square:
            square = trees.name(trees.fresh_name(f"{variable.text}_squared", free_names(body)))
            body = trees.replaced(body, filled("x^2", x=variable), square)
            body = trees.substituted(body, {variable.text: call("sqrt", square)})
            spans[at] = listing(square, *spans[at].parts[1:])
        if spans[at].parts[1] == call("Reals", _SIZE_TO_FIND):
            size = _size_in(body, variable, scope) or scope.only_size(variable.text)
            body, spans[at] = (trees.replaced(part, _SIZE_TO_FIND, size) for part in (body, spans[at]))
    if body[:2] == ("call", "Integral"):
        return call("Integral", *body.parts, *spans)
    return call("Integral", body, *spans)


def _size_in(body: SyntaxTree, vector: SyntaxTree, scope: Scope) -> SyntaxTree | None:
    """The size that a vector must have, from what it is added to, multiplied by or distributed as."""
    for part in trees.walk(body):
        if vector not in part.parts:
            continue
        at = part.parts.index(vector)
        shapes = [scope.shape(other) for other in part.parts if part.kind == "sum"]
        if part[:2] == ("call", "pdf"):
            shapes.append(value_shape(part.parts[0], scope.shapes))
        if at and part.marks[at - 1 : at] == ("@",):
            shapes.append(scope.shape(part.parts[at - 1])[-1:])
        if part.marks[at : at + 1] == ("@",):
            shapes.append(scope.shape(part.parts[at + 1])[:1])
        if sizes := [size for shape in shapes for size in shape if size.kind != "label"]:
            return sizes[0]
    return None


def _decays(body: SyntaxTree) -> bool:
    """Whether it holds a density or a Gaussian factor, so that its integral is over the whole line."""
    exponents = [part for part in trees.walk(body) if part[:2] == ("call", "exp")]
    is_gaussian = any(x.kind == "power" and x.parts[1] == number(2) for e in exponents for x in trees.walk(e))
    return is_gaussian or any(part[:2] == ("call", "pdf") for part in trees.walk(body))


def _span(
    formula: "Formula", variable: SyntaxTree, found: _Differential, scripts: "Scripts", count: int
) -> SyntaxTree:
    """(x, lo, hi) or (x, space)."""
    below, above, scope = list(scripts.below or ()), scripts.above, formula.scope
    below = between(below, "=", r"\in")[-1]
    if below and above:
        return listing(variable, formula.read(below), formula.read(above))
    if len(below) in (1, 3) and below[0].opens("[", "(") and len(ends := between(below[0].parts, ",")) == 2:
        return listing(variable, *map(formula.read, ends))
    head, rest = below[0] if below else Token("set", "R"), formula.inner(below[1:]).scripts()
    if head[:2] == ("set", "R") and spelled(rest.below or rest.above or ()) in ("+", ">0", ">=0", "++"):
        if not (rest.below and rest.above) or count > 1:
            return listing(variable, number(0), _LINE[1])
    elif head[:2] == ("set", "R") and not above:
        size = rest.above if count == 1 else None
        if size := size or found.size:
            return listing(variable, call("Reals", formula.read(size)))
        if count > 1 or not (found.variable[0].is_bold or scope.shape(variable)):
            is_vector = not below and variable.text in scope.transposed
            return listing(variable, *[call("Reals", _SIZE_TO_FIND)] if is_vector else _LINE)
        sizes = scope.shape(variable) or (_SIZE_TO_FIND,)
        return listing(variable, call("Reals", *sizes))
    elif head.text in ("Delta", "S", "S_cal", "simplex", "Simplex") and not above:
        written = formula.read(given) if (given := rest.below or rest.above) else None
        if written and written.marks == ("-",) and written.parts[1] == number(1):
            written = written.parts[0]  # the simplex of dimension K - 1 has K coordinates
        return listing(variable, call("Simplex", written or scope.only_size("the simplex")))
    raise FormulaError(
        f"the range {spelled(below):.60} of an integral is not read. "
        r"Give both limits, an interval, \mathbb{R}^n or the simplex \Delta_K."
    )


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
        if hi == _LINE[1] or lo not in (number(0), number(1)) or free_names(hi) & set(scope.bound):
            raise FormulaError(f"{array.text} has an index, but is no array. Assume vector({array.text}, n).")
        is_one_less = hi.marks == ("-",) and hi.parts[1] == number(1)
        sizes.append(hi if lo == number(1) else hi.parts[0] if is_one_less else joined(hi, "+", number(1)))
    scope.assume([call("vector" if len(sizes) == 1 else "matrix", array, *sizes)])


def _ends(formula: "Formula", below: Tokens, above: Tokens | None) -> tuple[Tokens, SyntaxTree, SyntaxTree]:
    """The indices of a sum, and the ends that they share."""
    marks = [token.text for token in below if token.is_mark(*notation.RELATIONS, r"\in")]
    first, *others = between(below, *notation.RELATIONS, r"\in")
    if marks == [r"\in"] and spelled(others[0]) == "Z":
        return first, *_LINE
    if marks in (["="], [">="], [">"]) and (above or marks != ["="]):
        lo = formula.read(others[0])
        return (
            first,
            joined(lo, "+", number(1)) if marks == [">"] else lo,
            formula.read(above) if above else _LINE[1],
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
    indices = [_name_in(formula, run) for run in runs]
    with scope.binding({index.text: () for index in indices}, (lo, hi)):
        body = _product_body(formula, indices, start) if name == "Product" else formula.signed()
    for end in (lo, hi):  # A letter that ends a sum is a whole number, which goes without saying.
        is_size = any(end in shape for shape in scope.shapes.values())
        if trees.is_variable(end) and end.text not in scope.bound and not is_size:
            is_new = end.text not in scope.assumed and lo.kind == "number"
            scope.assume([call("integer", end), *[filled("n >= lo", n=end, lo=lo)] * is_new])
    for index in reversed(indices):
        shifted = _counted_from_zero(body, index) if lo == number(1) else None
        body = call(
            name, shifted or body, listing(index, *(number(0), less_one(hi)) if shifted else (lo, hi))
        )
    return body


def _counted_from_zero(body: SyntaxTree, index: SyntaxTree) -> SyntaxTree | None:
    """The body with i for i - 1, if it uses its index only to choose elements."""
    place, stand_in = less_one(index), SyntaxTree("label", index.text)

    def replaced(tree: SyntaxTree, new: SyntaxTree) -> SyntaxTree:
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
    """Refuse a term that has the variable of a sum or a limit before it, which ended at the + or -."""
    for at, term in enumerate(terms[:-1]):
        last = term
        while last.kind in ("product", "negative"):
            last = last.parts[-1]
        if last.kind == "call" and last.text in (*_RANGED.values(), "Limit"):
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
    variable, place, side = _name_in(formula, halves[0]), halves[1], arrows[below[len(halves[0])].text]
    if len(place) > 1 and (sign := spelled(place[-1].parts or place[-1:])) in ("+", "-"):
        side, place = sign, place[:-2] if place[-2].is_mark("^", "_") else place[:-1]
    with formula.scope.binding({variable.text: ()}):
        body = formula.signed()
    end = formula.read(place)
    if end in _LINE:
        return call("Limit", body, variable, end)
    only_positive = (
        call("log", variable),
        call("sqrt", variable),
        SyntaxTree("power", "", (variable, variable)),
    )
    if end == number(0) and side == "+-" and any(part in only_positive for part in trees.walk(body)):
        side = "+"  # a limit is taken within the function's domain
    return call("Limit", body, variable, end, SyntaxTree("label", side))


def _is_d(token: Token) -> bool:
    return token.text in ("d", r"\partial") and not token.parts


def _orders(denominator: Tokens) -> list[Tokens]:
    """The variables under a derivative's line, each with any order; none if it is a plain denominator."""
    if len(denominator) < 2 or not _is_d(denominator[0]) or denominator[1].kind != "letter":
        return []
    runs: list[list[Token]] = []
    for token in denominator:
        runs.append([]) if _is_d(token) else runs[-1].append(token)
    return list(runs)


def _derivative(formula: "Formula") -> SyntaxTree | None:
    start = formula.at
    if formula.peek().is_mark(r"\partial") and formula.take():
        below, above, _ = formula.scripts()
        if not below:
            raise FormulaError(r"\partial has no variable. Write \frac{\partial}{\partial x} or \partial_x.")
        top: Tokens = ()
        runs: list[Tokens] = [[*below, *([Token("mark", "^"), *above] if above else [])]]
    else:
        top, runs = formula.peek(1).parts, _orders(formula.peek(2).parts)
        if not (formula.peek().is_mark(r"\frac") and top and _is_d(top[0]) and runs):
            return None
        top, formula.at = top[3:] if top[1:2] and top[1].is_mark("^") else top[1:], formula.at + 3
    given = []
    for run in runs:
        variable, *order = between(run, "^")
        found = formula.read(variable)
        given.append(listing(found, formula.read(order[0])) if order else found)
    is_bracketed = not top and formula.peek().opens("(", "[", r"\{") and not formula.peek(1).is_mark("^")
    body = formula.read(top) if top else formula.factor() if is_bracketed else formula.term(stops_at_bar=True)
    if is_bracketed and formula.sees_factor():
        rest = text_of(formula.term(), 5)
        readings = f"Derivative({text_of(body, 5)}*{rest})", f"Derivative({text_of(body)})*{rest}"
        raise ambiguous(formula.since(start), *readings, "Put the other factor first, or bracket both.")
    if trees.is_variable(body) and body not in given:
        raise FormulaError(f"{body.text} is differentiated, but is no formula. Write it out.")
    return call("Derivative", body, *given)


def evaluated(formula: "Formula", body: SyntaxTree, scripts: "Scripts") -> SyntaxTree:
    """F|_{x=a}, or [F]_a^b in the variable of the last integral."""
    *named, place = between(scripts.below or (), "=")
    candidates = [_name_in(formula, named[0])] if named else formula.scope.integrated[-1:]
    if not candidates or not place:
        raise FormulaError("a formula is evaluated at a place, but of no variable. Write _{x=a}.")

    def at(tokens: Tokens, side: str) -> SyntaxTree:
        end = formula.read(between(tokens, "=")[-1])
        has_derivative = any(part[:2] == ("call", "Derivative") for part in trees.walk(body))
        if scripts.above is None and body[:2] == ("call", "Derivative"):
            return call("Subs", body, candidates[0], end)
        if scripts.above is None and not has_derivative:
            return trees.substituted(body, {candidates[0].text: end})
        return call("Limit", body, candidates[0], end, *[SyntaxTree("label", side)] * (end not in _LINE))

    return joined(at(scripts.above, "-"), "-", at(place, "+")) if scripts.above else at(place, "+-")
