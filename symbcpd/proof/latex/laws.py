"""Distributions, and what is made of them: densities, divergences, entropies, expectations."""

from typing import TYPE_CHECKING

from symbcpd.errors import FormulaError
from symbcpd.network.language import NAMES
from symbcpd.proof.latex import matrices, notation
from symbcpd.proof.latex.scope import ambiguous
from symbcpd.proof.latex.tokens import Token, Tokens, between, spelled
from symbcpd.proof.statements.shapes import value_shape
from symbcpd.symbolic import trees
from symbcpd.symbolic.parser import SyntaxTree
from symbcpd.symbolic.trees import call, filled, number, text_of

if TYPE_CHECKING:
    from symbcpd.proof.latex.formulas import Formula, Scripts

_ROUND = ("(", "[", r"\{")


def call_on(formula: "Formula", token: Token, scripts: "Scripts", *, is_free: bool) -> SyntaxTree | None:
    """What a name makes of the bracket that stands next, if it is about distributions."""
    name, scope, inside = token.text, formula.scope, formula.peek().parts
    label = spelled(scripts.below or ()).removeprefix("\\")
    if name in ("P", "Pr", "Probability") and is_free and any(x.is_mark(*notation.RELATIONS) for x in inside):
        event = Token("bracket", "[", formula.take().parts, "]")
        return formula.raised(
            expectation(formula, "E", None, [Token("word", "Indicator"), event]), scripts.above
        )
    if name == "KL" or (name == "D" and is_free and (label == "KL" or len(_kl_sides(inside)) == 2)):
        return call("KL", *(law(formula, side) for side in _kl_sides(formula.take().parts)))
    if name == "Entropy" or (name in ("H", "h") and is_free and _is_law(formula, inside)):
        return call("Entropy", law(formula, formula.take().parts))
    is_random = bool(scope.laws) or (bool(label) and formula.peek().opens("[", r"\{"))
    if name in ("Expectation", "Var", "var") or (name == "E" and is_free and is_random):
        found = expectation(
            formula, "Var" if name.lower() == "var" else "E", scripts.below, formula.take().parts
        )
        if formula.peek().is_mark("^") and any(x.is_mark("+", "-") for x in inside) and name.lower() != "var":
            written = f"a power after E({spelled(inside)})"
            raise ambiguous(
                written, "the expectation of the power", "a power of the expectation", "Add brackets."
            )
        return formula.raised(found, scripts.above)
    if name in scope.named_laws and formula.peek().opens("("):
        return call("pdf", scope.named_laws[name], formula.read(formula.take().parts))
    if _family(token) and len(between(inside, "|", ";")) > 1:
        point, *rest = between(formula.take().parts, "|", ";")
        found = _law(formula, token, [x for run in rest for x in run], formula.read(point))
        return call("pdf", found, formula.read(point))
    if _family(token) and token.kind == "word" and name not in ("Beta", "Gamma"):
        raise FormulaError(f"{name}(…) is a distribution, not a number. For its density, write (x \\mid …).")
    return None


def _kl_sides(tokens: Tokens) -> list[list[Token]]:
    return [side for side in between(tokens, r"\|", "|", ",", ";") if side]


def _family(token: Token) -> str | None:
    if token.kind == "letter":
        return {"N": "Normal", "U": "Uniform", "Gamma": "Gamma"}.get(token.text)
    name = token.text.replace("-", "").replace(" ", "")
    return notation.DISTRIBUTIONS.get(name, name if name in NAMES else None)


def is_family(token: Token) -> bool:
    return _family(token) is not None


def is_bare_law(tokens: Tokens) -> bool:
    """Whether the tokens are a distribution, and not its density at a place."""
    is_call = len(tokens) == 2 and tokens[0].kind == "word" and is_family(tokens[0]) and tokens[1].opens("(")
    return is_call and len(between(tokens[1].parts, "|", ";")) == 1


def _is_law(formula: "Formula", tokens: Tokens) -> bool:
    return bool(tokens) and (
        bool(_family(tokens[0])) or tokens[0].text in formula.scope.laws | formula.scope.named_laws
    )


def law(formula: "Formula", tokens: Tokens, variable: SyntaxTree | None = None) -> SyntaxTree:
    """A distribution, or a random variable's."""
    if tokens and _family(tokens[0]) and tokens[-1].opens(*_ROUND):
        return _law(formula, tokens[0], between(tokens[-1].parts, "|", ";")[-1], variable)
    if tokens and tokens[0].text == "chi":
        below = (rest := formula.inner(tokens[1:])).scripts().below
        return call("ChiSquared", formula.read(below or rest.peek().parts))
    name = formula.read([x._replace(is_bold=False) for x in tokens if not x.opens("(")]).text
    if name not in (known := formula.scope.laws | formula.scope.named_laws):
        raise FormulaError(
            f"{spelled(tokens):.60} is no distribution that is known. "
            rf"Write it out, or assume one, as in {spelled(tokens):.20} \sim \mathcal{{N}}(0, 1)."
        )
    return known[name]


def _law(formula: "Formula", head: Token, inside: Tokens, variable: SyntaxTree | None) -> SyntaxTree:
    family, scope, given = str(_family(head)), formula.scope, []
    for run in between(inside, ","):
        *key, value = between(run, "=")
        found = formula.read(value)
        given.append(SyntaxTree("keyword", "".join(x.text for x in key[0]), (found,)) if key else found)
    if len(given) != 2 or any(part.kind == "keyword" for part in given):
        return call(family, *given)
    first, second = matrices.alike([*given, *filter(None, [variable])], scope)[:2]
    written = f"{head.text}({', '.join(map(text_of, given))})"
    if family == "Gamma" and second.text not in ("theta", "1"):
        if head.text != "Gam" and second.text != "lambda":
            fix = r"Name it, as in \mathrm{scale} = 1/b."
            raise ambiguous(written, f"the rate {text_of(second)}", f"the scale {text_of(second)}", fix)
        second = filled("1/rate", rate=second)
    if family != "Normal" and not (family == "LogNormal" and second.kind == "power"):
        return call(family, first, second)
    if scope.shape(second):
        return call("MultivariateNormal", first, second)
    if any(map(scope.shape, filter(None, [first, variable]))):
        matrices.check_declared([second], scope)
    if second.text.partition("_")[0] in ("sigma", "s", "sd"):
        raise ambiguous(
            written, f"the variance {second.text}", f"the sd {second.text}", "Write the variance."
        )
    if second.kind == "power" and second.parts[1] == number(2):
        sd = second.parts[0]
        is_positive = sd.kind == "number" or scope.says("s > 0", s=sd) or scope.says("0 < s", s=sd)
        return call(family, first, sd if is_positive else call("Abs", sd))
    return call(family, first, second if second == number(1) else call("sqrt", second))


def expectation(formula: "Formula", name: str, below: Tokens | None, inside: Tokens) -> SyntaxTree:
    """Over the variable in the subscript, or else over the random variable in the bracket."""
    scope, laws = formula.scope, dict(formula.scope.laws)
    if below and len(halves := between(below, r"\sim")) == 2:
        variable = formula.read([x._replace(is_bold=False) for x in halves[0]])
        laws = {variable.text: law(formula, halves[1])}
    elif below and _family(below[0]) and len(halves := between(below[-1].parts, "|", ";")) == 2:
        laws = {formula.read([x._replace(is_bold=False) for x in halves[0]]).text: law(formula, below)}
    elif below and (named := scope.named_laws.get(below[0].text)) and below[0].text in scope.functions:
        laws = {formula.bound_name(scope.functions[below[0].text][0]).text: named}
    elif below and (named := scope.named_laws.get(below[0].text)):
        laws = dict.fromkeys(laws, named)
    with scope.binding({key: value_shape(found, scope.shapes) for key, found in laws.items()}):
        body = formula.read(inside)
        is_array = bool(scope.shape(body))
    random = [key for key in laws if key in trees.free_names(body)]
    if not random and not (below and len(laws) == 1):
        raise FormulaError(
            f"the expectation of {text_of(body):.80} has no random variable. "
            r"Write \mathbb{E}_{x \sim \mathcal{N}(0, 1)}, or assume x \sim \mathcal{N}(0, 1)."
        )
    if len(random) > 1:
        subject = f"the law of {random[0]} and {random[1]}"
        raise ambiguous(subject, "independent variables", "dependent ones", "Nest the expectations.")
    key = random[0] if random else next(iter(laws))

    def mean(of: SyntaxTree) -> SyntaxTree:
        return call("Expectation", of, trees.name(key), laws[key])

    if name != "Var":
        return mean(body)
    if is_array:
        raise FormulaError("the variance of an array is not read. Write it as an expectation.")
    return filled("a - b^2", a=mean(filled("x^2", x=body)), b=mean(body))
