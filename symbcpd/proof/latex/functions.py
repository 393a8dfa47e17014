"""Whatever is applied to arguments: elementary and special functions, and those that a paper defines."""

from typing import TYPE_CHECKING

from symbcpd.errors import FormulaError
from symbcpd.proof.latex import laws, matrices, notation, operators
from symbcpd.proof.latex.scope import Scope, ambiguous
from symbcpd.proof.latex.tokens import Token, Tokens, between, spelled, walk
from symbcpd.symbolic import trees
from symbcpd.symbolic.parser import SyntaxTree
from symbcpd.symbolic.reader import FUNCTIONS
from symbcpd.symbolic.trees import call, filled, joined, listing, number, text_of

if TYPE_CHECKING:
    from symbcpd.proof.latex.formulas import Formula, Scripts

_ROUND = ("(", "[", r"\{")
_CIRCULAR = ("sin", "cos", "tan", "sinh", "cosh")
_ZERO = Token("number", "0")
_STANDARD_NORMAL = "exp(-x^2/2)/sqrt(2*pi)"
_LETTERS = {  # For a letter, its mark (a subscript n, or primes) and its count of arguments (a, b, x).
    ("Gamma", "", 1): "gamma(x)",
    ("Gamma", "'", 1): "gamma(x)*digamma(x)",
    ("Gamma", "''", 1): "gamma(x)*(digamma(x)^2 + trigamma(x))",
    ("Gamma", "", 2): "uppergamma(b, x)",
    ("gamma", "", 2): "lowergamma(b, x)",
    ("B", "", 2): "beta(b, x)",
    ("beta", "", 2): "beta(b, x)",
    ("B", "n", 2): "betainc(b, x, 0, n)",
    ("B", "", 3): "betainc(b, x, 0, a)",
    ("I", "n", 2): "betainc(b, x, 0, n)/beta(b, x)",
    **{(psi, "", 1): "digamma(x)" for psi in ("psi", "Psi")},
    **{(psi, "'", 1): "trigamma(x)" for psi in ("psi", "Psi")},
    **{(psi, "n", 1): "polygamma(n, x)" for psi in ("psi", "Psi")},
    ("psi", "''", 1): "polygamma(2, x)",
    ("zeta", "", 1): "zeta(x)",
    ("zeta", "", 2): "zeta(b, x)",
    ("Phi", "", 1): "Phi(x)",
    ("phi", "", 1): _STANDARD_NORMAL,
    ("varphi", "", 1): _STANDARD_NORMAL,
    ("I", "n", 1): "besseli(n, x)",
    ("K", "n", 1): "besselk(n, x)",
    ("J", "n", 1): "besselj(n, x)",
    ("E", "n", 1): "expint(n, x)",
    ("Li", "n", 1): "polylog(n, x)",
}
_USUALLY_FUNCTIONS = frozenset(["f", "g", "h", "F", "G", "p", "q", "P", "Q", "M", "H", "L", "Z"])
_WRITE_OUT = r"Write the function out, or write \cdot."


def call_at(formula: "Formula") -> SyntaxTree | None:
    """The function that stands next, applied to its arguments; None if none does."""
    token, start = formula.peek(), formula.at
    if token.is_mark(r"\prescript"):
        return _hypergeometric(formula)
    is_indicator = token[:2] == ("number", "1") and (token.is_bold or formula.peek(1).is_mark("_"))
    if token.kind not in ("letter", "word") and not is_indicator:
        return None
    formula.take()
    scripts, name = formula.scripts(), "Indicator" if is_indicator else token.text
    if token.kind == "word" and name in notation.OPEN_FUNCTIONS:
        return _open_call(formula, notation.OPEN_FUNCTIONS[name], scripts, start)
    found, key = None, spelled([token, *(scripts.below or ())])
    if formula.peek().opens("(") and key in formula.scope.functions and not scripts.primes:
        found = formula.raised(_defined(formula, *formula.scope.functions[key]), scripts.above)
    elif name == "Indicator":
        found = _indicator(formula, scripts)
    elif formula.peek().opens(*_ROUND):
        found = _closed_call(formula, token, scripts, start)
    elif name == "Expectation":
        found = laws.expectation(formula, "E", scripts.below, _next_factor(formula))
    if found is None:
        formula.at = start
    return found


def _next_factor(formula: "Formula") -> Tokens:
    """The tokens of a letter or a modulus, with its scripts."""
    start = formula.at
    if formula.take().is_mark("|"):
        while formula.peek().kind != "end" and not formula.take().is_mark("|"):
            continue
    formula.scripts()
    return formula.tokens[start : formula.at]


def _defined(formula: "Formula", parameters: Tokens, body: Tokens) -> SyntaxTree:
    """A function that the text defines, at the arguments that stand next."""
    scope, given = formula.scope, list(map(formula.read, between(formula.take().parts, ",", ";", "|")))
    names = [formula.bound_name(run).text for run in between(parameters, ",", ";", "|")]
    if len(names) != len(given):
        raise FormulaError(f"a function of {', '.join(names)} is given {len(given)} arguments. Match them.")
    with scope.binding({name: scope.shape(value) for name, value in zip(names, given, strict=True)}):
        return trees.substituted(formula.read(body), dict(zip(names, given, strict=True)))


def applied(name: str, argument: SyntaxTree, scope: Scope) -> SyntaxTree:
    rank = len(scope.shape(argument))
    if name in ("det", "trace", "logdet", "diag"):
        if not rank:
            raise FormulaError(f"{text_of(argument):.80} is no matrix. Declare it, as in matrix(A, n, n).")
        return filled("log(det(A))", A=argument) if name == "logdet" else call(name, argument)
    units = {"i", "j"} & trees.free_names(argument) if name == "exp" else set()
    if unit := next((unit for unit in units if not scope.is_variable(unit)), None):
        fix = "Claims are real, so write cos and sin; or assume something of the variable."
        raise ambiguous(f"the {unit} in an exponent", "the imaginary unit", "a variable", fix)
    if rank == 2:
        written = f"{name}({text_of(argument)})"
        raise ambiguous(written, "a function of the matrix", "of each element", "Write it with an index.")
    return argument if name == "Re" else call(name, argument)


def root(base: SyntaxTree, order: SyntaxTree | None, scope: Scope) -> SyntaxTree:
    if order is None:
        return applied("sqrt", base, scope)
    is_odd = order.text.isdigit() and int(order.text) % 2
    if is_odd and base.kind != "number" and not scope.says("x > 0", x=base):
        return filled("sign(x)*Abs(x)^(1/n)", x=base, n=order)
    return filled("x^(1/n)", x=base, n=order)


def double_factorial(n: SyntaxTree) -> SyntaxTree:
    even, odd = "2^(n/2)*factorial(n/2)", "2^((n + 1)/2)*gamma(n/2 + 1)/sqrt(pi)"
    first, *rest = n.parts if n.kind == "sum" else [n]
    is_doubled = first.marks == ("*",) and first.parts[0] == number(2)
    offsets = [*rest, *[first] * (not is_doubled)]
    if all(offset.text.isdigit() for offset in offsets):
        return filled(odd if sum(int(offset.text) for offset in offsets) % 2 else even, n=n)
    return filled(f"Piecewise(({even}, integer(n/2)), ({odd}, integer((n + 1)/2)))", n=n)


def _open_call(formula: "Formula", name: str, scripts: "Scripts", start: int) -> SyntaxTree:
    """A function such as log, whose argument may have no brackets."""
    below, above, primes = scripts
    if spelled(above or ()) == "-1":
        if f"a{name}" not in FUNCTIONS:
            raise ambiguous(formula.since(start), f"1/{name}", f"the inverse of {name}", "Write it out.")
        name, above = f"a{name}", None
    if primes or (below and name != "log"):
        raise FormulaError(f"{formula.since(start):.40} is not read. Write the function out.")
    if formula.peek().opens(*_ROUND, "{"):
        bracket = formula.take()
        argument = formula.read(bracket.parts)
        is_clear = name in ("exp", "det") or not argument.parts
        is_matrix = bool(formula.scope.shape(argument))
        power = spelled(formula.peek(1).parts or [formula.peek(1)])
        if formula.peek().is_mark("^", "'") and is_matrix and not is_clear and not power.isdigit():
            formula.at -= 1
            argument = _bare_argument(formula, name, start)
        elif formula.peek().is_mark("^") and is_matrix and not is_clear:
            readings = f"the {name} of a power", f"a power of the {name}"
            raise ambiguous(f"a power after {formula.since(start)}", *readings, "Add brackets.")
        elif formula.peek().is_mark("^", "!") and not is_clear:
            formula.at -= 1
            whole = formula.factor()
            outer = whole._replace(parts=(call(name, argument), *whole.parts[1:]))
            raise ambiguous(formula.since(start), call(name, whole), outer, "Add brackets.")
        elif name in _CIRCULAR and argument.kind == "sum" and formula.peek().kind == "letter":
            ahead = formula.inner(formula.tokens[formula.at :])
            if not formula.peek().is_spaced and trees.is_variable(factor := ahead.factor()):
                formula.at += ahead.at  # older books write sin(n + 1)x for sin((n + 1)x)
                raise _reach(formula, name, argument, "*", factor, start)
    else:
        argument = _bare_argument(formula, name, start)
    found = applied(name, argument, formula.scope)
    if below and spelled(below) != "e":
        found = joined(found, "/", call("log", formula.read(below)))
    return formula.raised(found, above)


def _bare_argument(formula: "Formula", name: str, start: int) -> SyntaxTree:
    """As in sin 2x or log 2 pi e: numbers and letters side by side, up to the next function."""
    if formula.peek().is_mark("-") and formula.take():
        return trees.negated(_bare_argument(formula, name, start))
    is_run = formula.peek().kind in ("number", "letter") or name in ("trace", "det")
    factors = [formula.factor()]
    is_run &= (
        factors[0].kind != "call" or factors[0] == filled("exp(1)") or bool(formula.scope.shape(factors[0]))
    )
    while formula.sees_factor() and not (formula.peek().kind == "word" or operators.is_next(formula)):
        token, before = formula.peek(), formula.at
        is_plain = token.kind in ("number", "letter") and not (
            token.text == "e" and formula.peek(1).is_mark("^")
        )
        if token.is_spaced and not (is_plain and is_run):
            break
        factors.append(factor := formula.factor())
        if (
            token.kind == "letter"
            and factor.kind == "call"
            and factor.text not in ("exp", "inv", "factorial")
        ):
            formula.at = before
            return matrices.product(factors[:-1], formula.scope)
        if not formula.scope.shape(factor) and (token.is_spaced or not (is_plain and is_run)):
            raise _reach(formula, name, matrices.product(factors[:-1], formula.scope), "*", factor, start)
    argument = matrices.product(factors, formula.scope)
    is_closed = formula.peek(-1).is_mark("|") or formula.peek(-1).kind == "bracket"
    if formula.peek().is_mark("/") and formula.peek(1).kind != "word" and not is_closed and formula.take():
        raise _reach(formula, name, argument, "/", formula.factor(), start)
    return argument


def _reach(
    formula: "Formula", name: str, first: SyntaxTree, mark: str, rest: SyntaxTree, start: int
) -> Exception:
    readings = call(name, joined(first, mark, rest)), joined(call(name, first), mark, rest)
    return ambiguous(formula.since(start), *readings, "Put the argument in brackets.")


def _closed_call(formula: "Formula", token: Token, scripts: "Scripts", start: int) -> SyntaxTree | None:
    """A name before a bracket: a function, or None for a factor."""
    name, scope, inside = token.text, formula.scope, formula.peek().parts
    label = spelled(scripts.below or ()).removeprefix("\\")
    is_free = token.kind == "word" or not (scope.is_variable(name) or scope.is_variable(f"{name}_{label}"))
    if (found := laws.call_on(formula, token, scripts, is_free=is_free)) is not None:
        return found
    runs = between(inside, ",", ";")
    if token.kind == "word" and (known := notation.CLOSED_FUNCTIONS.get(name, name)) in FUNCTIONS:
        formula.take()
        return formula.raised(call(known, *map(formula.read, runs)), scripts.above)
    below, above, primes = scripts
    if above and len(above) == 1 and above[0].opens("(") and name.lower() == "psi":
        below, above = above[0].parts, None
    key = ("B" if name == "Beta" else name, "n" * bool(below) + "'" * primes, len(runs))
    is_product = len(runs) == 1 and (not is_free or (name in scope.bare and not below))
    if key in _LETTERS and (not is_product or name in ("Gamma", "Phi")) and not scope.shape(trees.name(name)):
        if spelled(above or ()) == "-1":
            raise ambiguous(formula.since(start), f"1/{name}", f"the inverse of {name}", "Write it out.")
        formula.take()
        values = dict(zip("xba", map(formula.read, reversed(runs)), strict=False))
        return formula.raised(filled(_LETTERS[key], n=formula.read(below or [_ZERO]), **values), above)
    is_unseen = is_free and name not in scope.bare and name not in ("e", "pi") and above is None
    is_alone = len(inside) == 1 and name != "pi" and above is None
    is_alone = is_alone and (inside[0].kind == "letter" or (inside[0].kind == "number" and is_free))
    if len(runs) > 1 or (
        formula.peek().opens("(") and (is_alone or (is_unseen and (primes or name in _USUALLY_FUNCTIONS)))
    ):
        formula.take()
        if len(runs) > 1 or token.kind == "word":
            raise FormulaError(f"{formula.since(start):.80} is no function that is known. Write it out.")
        product = joined(trees.name(name), "*", formula.read(inside))
        raise ambiguous(formula.since(start), f"a function {name}", product, _WRITE_OUT)
    if token.kind == "word" and not scope.is_variable(name):
        raise FormulaError(f"{name:.40} is no function that is known. {_WRITE_OUT}")
    return None


def _hypergeometric(formula: "Formula") -> SyntaxTree:
    """{}_pF_q(a…; b…; z)."""
    formula.take()
    formula.scripts()
    if formula.take().text != "F" or not formula.scripts().below or not formula.peek().opens(*_ROUND):
        raise FormulaError("a subscript follows nothing. Write {}_2F_1(a, b; c; z), or remove it.")
    if len(groups := between(formula.take().parts, ";")) != 3:
        raise FormulaError("a hypergeometric function has three groups. Write {}_2F_1(a, b; c; z).")
    lists = (
        [formula.read(x) for x in between(run, ",") if spelled(x) not in ("", "-")] for run in groups[:2]
    )
    return call("hyper", *(listing(*items) for items in lists), formula.read(groups[2]))


def _indicator(formula: "Formula", scripts: "Scripts") -> SyntaxTree | None:
    given = scripts.below or (formula.take().parts if formula.peek().opens(*_ROUND) else ())
    if len(given) == 1 and len(ends := between(given[0].parts, ",")) == 2 and formula.peek().opens("("):
        low, high = "<=" if given[0].text == "[" else "<", "<=" if given[0].closing == "]" else "<"
        given = [*ends[0], Token("mark", low), *formula.take().parts, Token("mark", high), *ends[1]]
    if not any(x.is_mark(*notation.RELATIONS) for run in walk(given) for x in run):
        return None
    condition = formula.comparison(given[0].parts if len(given) == 1 else given)
    return filled("Piecewise((1, c), (0, True))", c=condition)
