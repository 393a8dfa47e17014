"""A closed form, written as shortly as a few rewritings allow."""

from collections.abc import Iterator

import sympy as sp

from symbcpd.proof.checker.facts import Facts
from symbcpd.proof.checker.forms import Form, expression
from symbcpd.proof.checker.meaning import attempt
from symbcpd.proof.checker.terms import shown
from symbcpd.proof.search.univariate import function_factors


def tidy(value: sp.Expr, facts: Facts) -> sp.Expr:
    """The shortest rewriting of `value` that the checker finds equal to it."""
    form = facts.form(value)
    for candidate in sorted(dict.fromkeys(_rewritings(value, form, facts)), key=_size):
        if (checked := attempt(candidate, facts)) is not None and facts.form(checked) == form:
            return shown(candidate)
    return shown(value)


def _size(expr: sp.Expr) -> int:
    """Powers with symbols in the exponent count extra: the duplication formula for gamma brings them in."""
    bare = shown(expr)
    return sp.count_ops(bare) + 2 * sum(not power.exp.is_Rational for power in bare.atoms(sp.Pow))


def _rewritings(value: sp.Expr, form: Form, facts: Facts) -> Iterator[sp.Expr]:
    families: dict[Form, list[Form]] = {}
    for term in facts.terms(form):
        families.setdefault(Form(1, function_factors(term), term.powers), []).append(term)
    yield expression(form)
    yield sp.Add(*(expression(facts.add(*terms)) for terms in families.values()))
    yield sp.Add(*map(expression, facts.terms(form)))
    yield value
    for joined in (sp.powsimp(part, force=True) for part in (value, expression(form))):
        yield joined
        yield joined.replace(lambda part: part.is_Pow and part.base.is_Mul, _with_base_expanded)


def _with_base_expanded(power: sp.Expr) -> sp.Expr:
    return sp.expand_mul(power.base) ** power.exp
