"""Each distribution of the model language as syntax trees: its density, its range and its conditions."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate
from typing import Any, NamedTuple

import sympy as sp

from symbcpd.errors import Error, FormulaError
from symbcpd.network.distributions.families import FAMILIES
from symbcpd.network.distributions.record import X
from symbcpd.network.language import NAMES, DistributionReader, arguments_of, signature_of
from symbcpd.proof.checker.meaning import ClaimEvaluator, holds
from symbcpd.proof.checker.statements import read_statement
from symbcpd.proof.checker.terms import Unproved
from symbcpd.proof.statements.shapes import Shape, shape_of, value_shape
from symbcpd.symbolic import trees
from symbcpd.symbolic.parser import SyntaxTree, parse_tree
from symbcpd.symbolic.reader import suggestion
from symbcpd.symbolic.tidying import tidied
from symbcpd.symbolic.trees import call, filled, free_names, joined, listing, number, text_of
from symbcpd.symbolic.writing import write

_MINUS_OO, _OO = filled("-oo"), filled("oo")
_SQUARE = "(x - mean) @ inv({0}) @ (x - mean)"
_OF_ANY_SIZE = {  # The region, the density in x of size size, and the conditions.
    "MultivariateNormal": ("Reals", f"exp(-({_SQUARE.format('cov')})/2)/sqrt((2*pi)^size*det(cov))", ()),
    "MultivariateT": (
        "Reals",
        "gamma((nu + size)/2)/(gamma(nu/2)*sqrt((nu*pi)^size*det(shape)))"
        f"*(1 + {_SQUARE.format('shape')}/nu)^(-(nu + size)/2)",
        ("nu > 0",),
    ),
    "Normal": (
        "Reals",
        "Product((exp(-(x - mean)^2/(2*sd^2))/(sqrt(2*pi)*sd))[i], (i, 0, size - 1))",
        ("sd > 0",),
    ),
    "Dirichlet": (
        "Simplex",
        "gamma(Sum(a[i], (i, 0, size - 1)))/Product(gamma(a[i]), (i, 0, size - 1))"
        "*Product(x[i]^(a[i] - 1), (i, 0, size - 1))",
        ("a > 0",),
    ),
    "Multinomial": (
        None,
        "factorial(n)*Product(p[i]^x[i]/factorial(x[i]), (i, 0, size - 1))",
        ("p >= 0", "Sum(p[i], (i, 0, size - 1)) == 1"),
    ),
}


@dataclass(frozen=True)
class Context:
    """What holds at one place in a claim."""

    facts: tuple[SyntaxTree, ...]
    shapes: Mapping[str, Shape]

    def given(self, facts: Iterable[SyntaxTree]) -> "Context":
        return replace(self, facts=(*self.facts, *facts))

    def binding(self, shapes: Mapping[str, Shape]) -> "Context":
        """Inside an operator, whose variables hide any others of their names."""
        facts = tuple(fact for fact in self.facts if not free_names(fact) & shapes.keys())
        return Context(facts, {**self.shapes, **shapes})

    def shows(self, condition: SyntaxTree) -> bool:
        """Whether the condition plainly follows."""
        if condition in self.facts:
            return True
        arrays = {name for name, shape in self.shapes.items() if shape}
        facts = [text_of(fact) for fact in self.facts if not free_names(fact) & arrays]
        with suppress(Unproved, Error):
            statement = read_statement(text_of(condition), facts)
            known = statement.facts()
            return not free_names(condition) & arrays and holds(
                ClaimEvaluator().evaluated(statement.claim, known), known
            )
        return False

    def open(self, conditions: Iterable[SyntaxTree]) -> list[SyntaxTree]:
        """Those of the conditions that do not plainly follow."""
        return [condition for condition in dict.fromkeys(conditions) if not self.shows(condition)]


class Law(NamedTuple):
    """A distribution at the value x."""

    density: SyntaxTree
    """Its density or mass, for x in the support."""
    spans: Sequence[SyntaxTree]
    """The ranges that cover the support, innermost first."""
    is_count: bool
    conditions: Sequence[SyntaxTree] = ()
    """What its arguments must satisfy."""
    support: Sequence[SyntaxTree] = ()
    """The conditions for x to lie in the support."""
    positive_if: Sequence[SyntaxTree] = ()
    """Conditions under which the density is nowhere 0 inside the support."""
    row: Sequence[SyntaxTree] = ()
    """For a categorical distribution, the probabilities of 0, 1, …"""

    def anywhere(self, context: Context) -> SyntaxTree:
        """The density at any x."""
        if not (doubts := context.open(self.support)):
            return self.density
        whole = call("And", *doubts) if shape_of(doubts[0], context.shapes) else trees.conjunction(doubts)
        return filled("Piecewise((p, inside), (0, True))", p=self.density, inside=whole)


def inside(spans: Sequence[SyntaxTree], *, is_count: bool, is_open: bool = True) -> list[SyntaxTree]:
    """The conditions for each variable to lie in its range."""
    found, equal = [], "=" * (is_count or not is_open)
    for x, lo, hi in (span.parts for span in spans if len(span.parts) == 3):
        found += [call("integer", x)] * is_count
        found += [filled(f"x >{equal} lo", x=x, lo=lo)] * (lo != _MINUS_OO)
        found += [filled(f"x <{equal} hi", x=x, hi=hi)] * (hi != _OO)
    return found


def arguments(law: SyntaxTree) -> dict[str, SyntaxTree]:
    """A distribution's arguments by name."""
    if law.kind != "call" or law.text not in NAMES:
        hint = suggestion(law.text, NAMES) or " Give one such as Normal(m, s)."
        raise FormulaError(f"{text_of(law):.80} is no distribution of the model language.{hint}")
    given = (part if isinstance(part, SyntaxTree) else _tree(part) for part in arguments_of(law))
    return dict(zip(signature_of(law.text), given, strict=True))


def total(terms: Iterable[SyntaxTree]) -> SyntaxTree:
    return reduce(lambda a, b: joined(a, "+", b), terms)


def entries(vector: SyntaxTree, role: str) -> tuple[SyntaxTree, ...]:
    if vector.kind != "list":
        raise FormulaError(f"{role} must be listed. Write them in [ and ].")
    return vector.parts


def row_conditions(row: Sequence[SyntaxTree]) -> list[SyntaxTree]:
    return [*(filled("p >= 0", p=p) for p in row), filled("total == 1", total=total(row))]


def law_at(law: SyntaxTree, x: SyntaxTree, context: Context) -> Law:
    """A distribution at `x`, which is a list of names if its size is written out."""
    given = arguments(law)
    if law.text == "Mixture":
        return _mixture(*given.values(), x=x, context=context)
    if law.text == "Truncated":
        return _truncated(*given.values(), x=x, context=context)
    if law.text in ("Density", "Mass", "Normalised"):
        return _by_formula(law.text, *given.values(), x=x)
    if law.text in ("Categorical", "Softmax"):
        return _categorical(law.text, *given.values(), x=x, context=context)
    if not (shape := value_shape(law, context.shapes)):
        if law.text not in FAMILIES:
            raise FormulaError(f"{law.text} is given no vector. List one, or declare it, as in vector(m, n).")
        return _family_member(law.text, given, x)
    if law.text not in _OF_ANY_SIZE:
        raise FormulaError(f"{law.text} is given an array. Give it numbers, such as m[i].")
    if x.kind == "list" and not any(map(context.shapes.get, free_names(listing(law, x)))):
        return _written_out(law, x)
    return _of_any_size(law.text, given, x, shape[0], context)


def _tree(expr: Any, values: Mapping[str, SyntaxTree] | None = None) -> SyntaxTree:
    return tidied(trees.substituted(parse_tree(write(sp.S(expr))), values or {}))


def _condition(relation: sp.Basic, values: Mapping[str, SyntaxTree] | None = None) -> SyntaxTree:
    if isinstance(relation, sp.Eq) and relation.rhs.func is sp.floor:
        return call("integer", _tree(relation.lhs, values))
    return _tree(relation, values)


def _family_member(name: str, given: Mapping[str, SyntaxTree], x: SyntaxTree) -> Law:
    entry, values = FAMILIES[name], {**given, X.name: x}
    is_count, (lo, hi, is_open) = entry.kind == "count", entry.support
    spans = [listing(x, _tree(lo, values), _tree(hi, values))]
    conditions = [each.relation for each in entry.conditions if each.relation.args[0] != entry.point_at_zero]
    conditions += [sp.Gt(entry.point_at_zero, 0, evaluate=False)] if entry.point_at_zero else []
    bases = [part.base for part in entry.density.atoms(sp.Pow) if part.exp.has(X) and is_count]
    return Law(
        _tree(entry.density, values),
        spans,
        is_count,
        [_condition(each, values) for each in conditions],
        [] if entry.periodic else inside(spans, is_count=is_count, is_open=is_open),
        [filled("base > 0", base=_tree(base, values)) for base in sp.ordered(bases)],
    )


def _by_formula(
    name: str, formula: SyntaxTree, variable: SyntaxTree, lo: SyntaxTree, hi: SyntaxTree, *, x: SyntaxTree
) -> Law:
    is_count, spans = name == "Mass", [listing(x, lo, hi)]
    density = trees.substituted(formula, {variable.text: x})
    is_positive = [filled("p > 0", p=density)]
    mass = call("Sum" if is_count else "Integral", formula, listing(variable, lo, hi))
    conditions = [] if name == "Normalised" else [filled("mass == 1", mass=mass)]
    density = joined(density, "/", mass) if name == "Normalised" else density
    return Law(
        density, spans, is_count, conditions, inside(spans, is_count=is_count, is_open=False), is_positive
    )


def _categorical(name: str, given: SyntaxTree, *, x: SyntaxTree, context: Context) -> Law:
    if given.kind != "list" and len(shape := shape_of(given, context.shapes)) == 1:
        size = shape[0]
        spans = [listing(x, number(0), filled("size - 1", size=size))]
        weights = given if name == "Categorical" else call("exp", given)
        whole = filled("Sum(p[i], (i, 0, size - 1))", p=weights, size=size)
        density, support = filled("p[x]", p=weights, x=x), inside(spans, is_count=True)
        if name == "Softmax":
            return Law(joined(density, "/", whole), spans, True, (), support)
        return Law(density, spans, True, [filled("p > 0", p=given), filled("a == 1", a=whole)], support)
    row: Sequence[SyntaxTree] = entries(given, f"{name}'s entries")
    conditions = row_conditions(row) if name == "Categorical" else []
    if name == "Softmax":
        row = [joined(call("exp", logit), "/", total(call("exp", each) for each in row)) for logit in row]
    cases = [listing(p, filled("x == k", x=x, k=number(k))) for k, p in enumerate(row)]
    density = call("Piecewise", *cases, filled("[0, True]"))
    if x.kind == "number" and x.text.isdigit() and int(x.text) < len(row):
        density = row[int(x.text)]
    return Law(density, [listing(x, number(0), number(len(row) - 1))], True, conditions, row=row)


def _mixture(weights: SyntaxTree, components: SyntaxTree, *, x: SyntaxTree, context: Context) -> Law:
    row = entries(weights, "Mixture's weights")
    laws = [law_at(each, x, context) for each in entries(components, "Mixture's components")]
    if len(laws) != len(row) or len({law.is_count for law in laws}) > 1:
        raise FormulaError(f"Mixture has {len(row)} weights. Give it as many distributions, all of one kind.")
    first, conditions = laws[0], [*row_conditions(row), *(each for law in laws for each in law.conditions)]
    if not all(law.spans == first.spans and law.support == first.support for law in laws):
        if len(first.spans) > 1 or len(first.spans[0].parts) != 3:
            raise FormulaError("Mixture's components lie in different spaces. Give them all the same.")
        lows, highs = zip(*(law.spans[0].parts[1:] for law in laws), strict=True)
        spans = [listing(x, _extreme("Min", lows, context), _extreme("Max", highs, context))]
        first = first._replace(spans=spans, support=inside(spans, is_count=first.is_count, is_open=False))
    within = context.given(first.support)
    density = total(joined(weight, "*", law.anywhere(within)) for weight, law in zip(row, laws, strict=True))
    return Law(density, first.spans, first.is_count, conditions, first.support, [filled("p > 0", p=density)])


def _extreme(which: str, ends: Sequence[SyntaxTree], context: Context) -> SyntaxTree:
    """The Min or the Max of the ends of ranges."""
    winner, loser, mark = (_MINUS_OO, _OO, "<=") if which == "Min" else (_OO, _MINUS_OO, ">=")
    finite = [end for end in dict.fromkeys(ends) if end != loser]
    if winner in ends or not finite:
        return winner if finite else loser
    for end in finite:
        if not context.open(filled(f"a {mark} b", a=end, b=other) for other in finite if other != end):
            return end
    return call(which, *finite)


def _truncated(inner: SyntaxTree, lo: SyntaxTree, hi: SyntaxTree, *, x: SyntaxTree, context: Context) -> Law:
    if value_shape(inner, context.shapes):
        raise FormulaError("Truncated is given a distribution of vectors. Give it one of numbers.")
    other = trees.name(trees.fresh_name("u", free_names(listing(inner, lo, hi, x))))
    whole, again = law_at(inner, x, context), law_at(inner, other, context.binding({other.text: ()}))
    _, first, last = whole.spans[0].parts
    if whole.is_count:
        lo = lo if lo == _MINUS_OO or context.shows(call("integer", lo)) else call("ceiling", lo)
        hi = hi if hi == _OO or context.shows(call("integer", hi)) else call("floor", hi)
    if whole.support or whole.row:  # an angle's density has no ends
        lo, hi = _extreme("Max", [first, lo], context), _extreme("Min", [last, hi], context)
    spans, mass = (
        [listing(x, lo, hi)],
        call("Sum" if whole.is_count else "Integral", again.density, listing(other, lo, hi)),
    )
    is_ordered = [filled("lo <= hi", lo=lo, hi=hi)] * (lo != _MINUS_OO and hi != _OO)
    support = inside(spans, is_count=whole.is_count, is_open=False)
    is_positive = [filled("p > 0", p=whole.density)] if whole.row else whole.positive_if
    density = joined(whole.density, "/", mass)
    return Law(density, spans, whole.is_count, [*whole.conditions, *is_ordered], support, is_positive)


def _of_any_size(
    name: str, given: Mapping[str, SyntaxTree], x: SyntaxTree, size: SyntaxTree, context: Context
) -> Law:
    region, formula, conditions = _OF_ANY_SIZE[name]
    values = {**given, "x": x, "size": size}
    if name == "Normal" and not shape_of(given["sd"], context.shapes):
        formula = "exp(-((x - mean) @ (x - mean))/(2*sd^2))/(2*pi*sd^2)^(size/2)"
    if given.get("mean") == number(0):
        formula = formula.replace("(x - mean)", "x")
    spans = [listing(x, call(region, size))] if region else []
    on_simplex = ("x > 0", "Sum(x[i], (i, 0, size - 1)) == 1")
    counts = ("x >= 0", "integer(x)", "Sum(x[i], (i, 0, size - 1)) == n")
    support = () if region == "Reals" else on_simplex if region else counts
    lists = ([filled(each, **values) for each in texts] for texts in (conditions, support))
    return Law(filled(formula, **values), spans, not region, *lists)


def _written_out(law: SyntaxTree, x: SyntaxTree) -> Law:
    """A distribution of vectors whose arguments are lists, element by element."""
    found = DistributionReader().value(law)
    if len(x.parts) != found.size:
        raise FormulaError(f"{law.text} has {found.size} elements, but its value {len(x.parts)}. Match them.")
    symbols = [sp.Symbol(f"#{at}", real=True) for at in range(found.size)]
    values = {symbol.name: part for symbol, part in zip(symbols, x.parts, strict=True)}
    relations = [each.relation for each in found.conditions] + [
        sp.Gt(sd, 0, evaluate=False) for sd in found.spreads
    ]
    conditions = [
        *map(_condition, relations),
        *(row_conditions(list(map(_tree, row)))[-1] for row in found.rows),
    ]
    is_count, whole = found.kind == "count", getattr(found, "total", None)
    density = _tree(found.density(symbols, inside=True), values)
    if whole is None:
        return Law(density, [listing(part, _MINUS_OO, _OO) for part in x.parts], False, conditions)
    rests = list(accumulate(x.parts[:-1], lambda rest, part: joined(rest, "-", part), initial=_tree(whole)))
    spans = [listing(part, number(0), rest) for part, rest in zip(x.parts[:-1], rests, strict=False)][::-1]
    support = inside([listing(part, number(0), _OO) for part in x.parts], is_count=is_count)
    support.append(filled("a == b", a=total(x.parts), b=rests[0]))
    is_positive = [filled("p > 0", p=_tree(p)) for row in found.rows for p in row]
    return Law(density, spans, is_count, conditions, support, is_positive)
