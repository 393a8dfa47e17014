"""Integrals: where each one's differential stands, and the range that it covers."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from symbcpd.errors import FormulaError
from symbcpd.proof.latex.scope import Scope, ambiguous
from symbcpd.proof.latex.tokens import Token, Tokens, between, derivative_variables, spelled
from symbcpd.proof.statements.shapes import bound_shapes, value_shape
from symbcpd.symbolic import trees
from symbcpd.symbolic.parser import SyntaxTree
from symbcpd.symbolic.tidying import tidied
from symbcpd.symbolic.trees import call, filled, free_names, listing, number

if TYPE_CHECKING:
    from symbcpd.proof.latex.formulas import Formula, Scripts

SIGNS = {r"\int": 1, r"\iint": 2, r"\iiint": 3}
LINE = (filled("-oo"), filled("oo"))
_SIZE_TO_FIND = SyntaxTree("label", "size of the variable")
_ONE = Token("number", "1")
_WITHOUT_LIMITS = r"Give \int its limits, or the space that it covers."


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
    if stop >= len(tokens) or not tokens[stop].is_mark("^"):
        return _Differential(fraction, at, stop, variable, size)
    is_variance = inner[0].text == "sigma" and spelled(tokens[stop + 1 : stop + 2]).strip("{}") == "2"
    return _Differential(fraction, at, stop + 2, variable, size, is_square=True) if is_variance else None


def _differentials(tokens: Tokens, start: int) -> Iterator[_Differential]:
    """The differentials from `start` on that no later integral takes."""
    later = 0
    for at in range(start, len(tokens)):
        token, found = tokens[at], [_differential_at(tokens, at)]
        later += SIGNS.get(token.text, 0)
        is_numerator = token.opens("{") and tokens[at - 1].is_mark(r"\frac")
        if is_numerator and not (at + 1 < len(tokens) and derivative_variables(tokens[at + 1].parts)):
            found = [_differential_at(token.parts, inner, at) for inner in range(len(token.parts))]
            found = found[: -sum(SIGNS.get(part.text, 0) for part in token.parts) * len(found) or None]
        for each in filter(None, found):
            if later and not _leads(tokens, start, each):
                later -= 1
            else:
                yield each


def _leads(tokens: Tokens, start: int, found: _Differential) -> bool:
    """Whether it stands right after its integral sign, as physicists put it."""
    return found.fraction is None and found.start == start


def integral(formula: "Formula", count: int, scripts: "Scripts") -> SyntaxTree:
    scope, tokens, taken = formula.scope, formula.tokens, list[_Differential]()
    below = scripts.below or ()
    if formula.peek().is_mark(r"\dots"):
        below, scripts = _repeated(formula, scripts)
    if sides := _box(below):
        if count not in (1, len(sides)):
            raise FormulaError(f"{spelled(below):.60} does not fit {count} integral signs. Match them.")
        count = len(sides)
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
    variables = [formula.bound_name(found.variable) for found in taken]
    limits = [scripts._replace(below=side) for side in sides] or [scripts] * count
    spans = [_span(formula, *each, count) for each in zip(variables, taken, limits, strict=True)]
    is_bounded = stop is not None and stop > formula.at
    if not is_bounded and not formula.sees_factor():
        tokens.insert(formula.at, _ONE)
    with scope.binding(bound_shapes(call("Integral", LINE[0], *spans), scope.shapes)):
        if stop is not None and is_bounded:
            inside = tokens[formula.at : stop]
            is_cut = stop < len(tokens) and tokens[stop].is_mark("/")  # as in x\,dx/(1 + x)
            body = (
                formula.term() if is_cut else formula.read(inside[: -1 if inside[-1].is_mark("*") else None])
            )
            formula.at = max(formula.at, stop)
        else:
            body = formula.term()
    if formula.at < len(tokens) and _differential_at(tokens, formula.at) and not scope.is_variable("d"):
        raise FormulaError(r"there are more differentials than integrals. Give each its \int.")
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
    if not below and count == 1 and (mean := _as_expectation(body, variables[0])):
        return mean
    whole = call("Integral", *(body.parts if body[:2] == ("call", "Integral") else [body]), *spans)
    scope.unclosed += [] if is_bounded else [whole]
    return whole


def _box(below: Tokens) -> list[Tokens]:
    r"""The intervals of a range such as [0, 1] \times [0, 2] or [0, 1]^2; none for any other."""
    sides: list[Tokens] = []
    for side, *power in (between(run, "^") for run in between(below, "*")):
        times = spelled(power[0]).strip("{}") if power else "1"
        if len(side) != 1 or len(between(side[0].parts, ",")) != 2 or times not in ("1", "2", "3"):
            return []
        sides += [side] * int(times)
    return sides


def _repeated(formula: "Formula", scripts: "Scripts") -> tuple[Tokens, "Scripts"]:
    r"""The range of \int \dots \int f dx_1 \dots dx_n, whose tokens become those of f dx."""
    tokens = formula.tokens
    is_whole = {spelled(scripts.below or ()), spelled(scripts.above or ()).lstrip("+")} <= {
        "",
        r"-\infty",
        r"\infty",
    }
    if is_whole and formula.take() and formula.take().is_mark(r"\int") and formula.scripts() == scripts:
        *_, first, last = [
            None,
            None,
            *filter(None, (_differential_at(tokens, at) for at in range(len(tokens)))),
        ]
        is_listed = first and last and spelled(tokens[first.stop : last.start]) == r"\dots"
        if first and last and is_listed and spelled(first.variable[1:]).strip("_{}") == "1":
            tokens[first.start + 2 : last.stop] = []
            space = [Token("set", "R"), Token("mark", "^"), *last.variable[2:]]
            return space, scripts._replace(below=space, above=None)
    raise FormulaError(r"the dots between integrals are not read. Write \int_{\mathbb{R}^n} … dx.")


def _as_expectation(body: SyntaxTree, variable: SyntaxTree) -> SyntaxTree | None:
    """An integral without limits covers the support of a density in it, if that is not the whole space."""
    for mark, factor in (
        zip(("*", *body.marks), body.parts, strict=True) if body.kind == "product" else [("*", body)]
    ):
        if mark == "*" and factor[:2] == ("call", "pdf") and factor.parts[1] == variable:
            law = factor.parts[0]
            if law.text not in ("Normal", "MultivariateNormal") and variable.text not in free_names(law):
                return call("Expectation", _without(body, factor), variable, law)
    return None


def _without(product: SyntaxTree, factor: SyntaxTree) -> SyntaxTree:
    if product == factor:
        return number(1)
    at = product.parts.index(factor)
    return tidied(product._replace(parts=(*product.parts[:at], number(1), *product.parts[at + 1 :])))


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
    if len(below) == 1 and below[0].opens("[", "(") and len(ends := between(below[0].parts, ",")) == 2:
        return listing(variable, *map(formula.read, ends))
    head, rest = below[0] if below else Token("set", "R"), formula.inner(below[1:]).scripts()
    if head[:2] == ("set", "R") and spelled(rest.below or rest.above or ()) in ("+", ">0", ">=0", "++"):
        if not (rest.below and rest.above) or count > 1:
            return listing(variable, number(0), LINE[1])
    elif head[:2] == ("set", "R") and not above:
        size = rest.above if count == 1 else None
        if size := size or found.size:
            return listing(variable, call("Reals", formula.read(size)))
        if count > 1 or not (found.variable[0].is_bold or scope.shape(variable)):
            is_vector = not below and variable.text in scope.transposed
            return listing(variable, *[call("Reals", _SIZE_TO_FIND)] if is_vector else LINE)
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
