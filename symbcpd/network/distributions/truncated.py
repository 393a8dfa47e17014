"""A scalar distribution, given that its value lies in an interval.

A family that states its `tails` gets a derived entry in the table, with the ends as further parameters. Any
other distribution is cut to the interval and `normalised`.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import sympy as sp
from sympy.codegen.cfunctions import expm1

from symbcpd.errors import FormulaError
from symbcpd.network.distributions import record
from symbcpd.network.distributions.base import BOUND, Density, Distribution, FamilyMember, select
from symbcpd.network.distributions.families import FAMILIES
from symbcpd.network.distributions.families.in_floats import Grouped, Part
from symbcpd.network.distributions.families.table import SIDES, real
from symbcpd.network.distributions.filling import in_floats
from symbcpd.network.distributions.normalised import normalised
from symbcpd.network.distributions.record import Condition, Draws, Family, Support, X
from symbcpd.symbolic.floats.operations import Magnitude, either
from symbcpd.symbolic.functions import IfLess
from symbcpd.symbolic.numbers import build, substitute

_LO, _HI = real("lo hi")
_ATTEMPTS = 32  # at drawing from the whole family, before the slower way that any interval allows
_NARROW = sp.Rational(1, 16)  # of a tail's probability, and of the change in the log-density


class TruncatedMember(FamilyMember):
    """`args` is the whole family's arguments, and then each end that cuts it."""

    @property
    def whole(self) -> FamilyMember:
        name = self.family.partition(" ")[2]
        return FamilyMember(name, self.args[: len(FAMILIES[name].parameters)])

    @property
    def ends(self) -> tuple[sp.Expr, sp.Expr]:
        given = dict(zip(self.entry.parameters, self.args, strict=True))
        return given.get(_LO, -sp.oo), given.get(_HI, sp.oo)

    def _admits(self, x: sp.Expr) -> sp.Basic:
        """An end may be that of the whole support, which the whole family may leave out."""
        whole = self.whole
        return sp.And(self.support.holds(x), whole.support.holds(x) if whole.support.open else True)

    def density(self, x: sp.Expr, *, inside: bool = False) -> sp.Expr:
        whole = self.whole.entry
        if not (whole.kind == "count" or whole.support.open):
            return super().density(x, inside=inside)
        cuts = SIDES[self.family.partition(" ")[0]]
        formula = self.filled(whole.density / _mass(whole, *cuts, guarded=True), x)
        return formula if inside else select(self._admits(x), formula, 0)

    def _written(self, arguments: list[str]) -> str:
        given = dict(zip(self.entry.parameters, arguments, strict=True))
        whole = self.whole._written(arguments[: len(self.whole.args)])
        return f"Truncated({whole}, {given.get(_LO, '-oo')}, {given.get(_HI, 'oo')})"


def truncated(whole: Distribution, lo: sp.Expr, hi: sp.Expr) -> Distribution:
    """`whole`, given that its value lies between `lo` and `hi`, which it may equal."""
    if whole.size or whole.kind == "finite":
        fix = "Truncate each element as a node" if whole.size else "Give the other states probability 0"
        raise FormulaError(f"Truncated takes a density or a count, which {whole!s:.60} is not. {fix}.")
    if isinstance(whole, TruncatedMember):
        return truncated(whole.whole, build(sp.Max, lo, whole.ends[0]), build(sp.Min, hi, whole.ends[1]))
    if whole.kind == "count":
        lo, hi = (build(f, end) if end.is_number else end for f, end in ((sp.ceiling, lo), (sp.floor, hi)))
    least, most = whole.support[:2]
    if whole.entry and whole.entry.periodic and not (lo.is_infinite or hi.is_infinite):
        arc = Condition(
            sp.Le(hi - lo, most - least, evaluate=False), "a truncated angle's hi - lo", "at most 2 pi"
        )
        return normalised(_cut(whole, lo, hi), (*whole.conditions, arc), search=False)
    lo, hi = build(sp.Max, lo, least), build(sp.Min, hi, most)
    if (lo, hi) == (least, most):
        return whole
    if build(sp.Gt if whole.kind == "count" else sp.Ge, lo, hi) is sp.true:
        raise FormulaError(f"{whole!s:.60} has no mass between Truncated's ends. Move them, or swap them.")
    if not (whole.entry and whole.entry.tails):
        found = normalised(_cut(whole, lo, hi), whole.conditions, search=isinstance(whole, Density))
        return replace(found, positive=whole.support.open or getattr(whole, "positive", False))
    cuts = (lo != least, hi != most)
    side = next(word for word, own in SIDES.items() if own == cuts)
    ends = (end for end, is_cut in zip((lo, hi), cuts, strict=True) if is_cut)
    return TruncatedMember(f"{side} {whole.family}", (*whole.args, *ends))


def _cut(whole: Distribution, lo: sp.Expr, hi: sp.Expr) -> Density:
    plain = whole.as_formula()
    formula = plain.args[0]
    if isinstance(whole, FamilyMember) and whole.entry.periodic:
        formula = whole.filled(whole.entry.density.replace(sp.exp, _in_half_angles), BOUND)
    return replace(plain, args=(formula, BOUND, lo, hi))


def _in_half_angles(exponent: sp.Expr) -> sp.Expr:
    """exp(k cos(u)) as exp(k) exp(-2 k sin(u/2)^2), whose second factor keeps its digits at a large k."""
    terms = sp.expand_mul(exponent.replace(sp.cos, lambda u: 1 - 2 * sp.sin(u / 2) ** 2))
    return sp.Mul(*map(sp.exp, sp.Add.make_args(terms)))


def _at(formula: sp.Expr, x: sp.Expr) -> sp.Expr:
    return substitute(formula, {X: x})


def truncated_family(name: str, whole: Family, has_lo: bool, has_hi: bool) -> Family:
    """The entry for `whole`, cut at a parameter `lo` if it `has_lo`, and at `hi` if it `has_hi`."""
    is_count, (least, most, is_open) = whole.kind == "count", whole.support
    support = Support(_LO if has_lo else least, _HI if has_hi else most, is_open and not has_lo)
    ends = (_LO,) * has_lo + (_HI,) * has_hi
    width = support.hi - support.lo
    constraints = [*_strict_conditions(whole), *map(record.whole, ends if is_count else ())]
    margins = [_LO - least] * (has_lo and least != -sp.oo) + [most - _HI] * (has_hi and most != sp.oo)
    constraints += [record.at_least_zero(each, str(each)) for each in margins]
    if not width.has(sp.oo, -sp.oo):
        constraints.append((record.at_least_zero if is_count else record.positive)(width, str(width)))

    log_mass = cache(lambda: _log_mass(whole, has_lo, has_hi))

    def sample(draws: Draws, _: object, *arguments: sp.Expr) -> sp.Expr:
        member = TruncatedMember(name, arguments)
        lo, hi = map(draws.let, member.support[:2])

        def attempt() -> tuple[sp.Expr, sp.Basic]:
            value = draws.let(member.whole.sample(draws))
            return value, sp.Ge(value, lo, evaluate=False) & sp.Le(value, hi, evaluate=False)

        def otherwise() -> sp.Expr:
            named = dict(zip(member.entry.parameters, arguments, strict=True))
            logs = member.whole.log_density(BOUND) - draws.let(in_floats(log_mass(), named, X, draws.let))
            return draws.from_logs(logs, BOUND, lo, hi, is_count, [draws.let(member.filled(place))])

        return draws.until(attempt, _ATTEMPTS, otherwise)

    place, spread = whole.peak or (whole.mean, sp.sqrt(whole.variance))
    return replace(
        whole,
        name=name,
        parameters=(*whole.parameters, *ends),
        formula=lambda: whole.density / _mass(whole, has_lo, has_hi),
        support=support,
        sample=sample,
        moments=None,
        needs_names=False,
        constraints=tuple(constraints),
        defaults=(),
        point_at_zero=None,
        stable_form=lambda: whole.log_density - log_mass(),
        tails=None,
        information=None,
        peak=(sp.Min(sp.Max(place, support.lo), support.hi), sp.Min(spread, width + int(is_count))),
    )


def _strict_conditions(whole: Family) -> Iterator[Condition]:
    """At a probability of 0 or 1, or a rate of 0, a count has a single value, which the ends may cut off."""
    wholes = {each.relation.lhs for each in whole.constraints if each.relation.rel_op == "=="}
    for each in whole.parameters:
        if each.is_nonnegative and not each.is_positive and each not in wholes:
            yield record.positive(each, each.name)
    for each in whole.constraints:
        yield record.under_one(each.relation.lhs) if each.relation.rhs == 1 else each


@cache
def _mass(whole: Family, has_lo: bool, has_hi: bool, guarded: bool = False) -> sp.Expr:
    """The probability of the interval. If `guarded`, also where an end cuts nothing off.

    There the tail of a count or of an open support has a pole in its formula, such as gamma(0) or log(0).
    """
    (least, most, _), before = whole.support, _LO - int(whole.kind == "count")
    below, above = (each.probability for each in whole.both_tails)

    def tail(formula: sp.Expr, x: sp.Expr, left: sp.Expr, right: sp.Expr, beyond: int) -> sp.Expr:
        if not guarded or left.is_infinite or right.is_infinite:
            return _at(formula, x)
        return either(_at(formula, x), sp.Lt(left, right, evaluate=False), sp.Integer(beyond))

    if not has_hi:
        return tail(above, before, least, _LO, 1)
    return tail(below, _HI, _HI, most, 1) - (tail(below, before, least, _LO, 0) if has_lo else 0)


def _log_mass(whole: Family, has_lo: bool, has_hi: bool) -> sp.Expr:
    """The log-probability of the interval, from whichever tail is the smaller there."""
    (least, most, _), is_count = whole.support, whole.kind == "count"
    logs = [each.log for each in whole.both_tails]

    def tails(x: sp.Expr, left: sp.Expr, right: sp.Expr, beyond: tuple[sp.Expr, sp.Expr]) -> list[sp.Expr]:
        """The logs at `x`, which lies inside the support if left < right."""
        found = [Part(_at(each, x)) for each in logs]
        if left.is_infinite or right.is_infinite:
            return found
        return [Part(IfLess(left, right, *pair)) for pair in zip(found, beyond, strict=True)]

    below_lo, above_lo = tails(_LO - int(is_count), least, _LO, (-sp.oo, sp.S.Zero))
    below_hi, above_hi = tails(_HI, _HI, most, (sp.S.Zero, -sp.oo))
    if not (has_lo and has_hi):
        return above_lo if has_lo else below_hi
    outer, inner = (
        Part(IfLess(below_hi, above_lo, *pair)) for pair in ((below_hi, above_lo), (below_lo, above_hi))
    )
    share = Part(-expm1(inner - outer))
    by_tails = Part(outer + sp.log(share))
    return by_tails if is_count else Part(IfLess(share, _NARROW, _if_smooth(whole, by_tails), by_tails))


def _if_smooth(whole: Family, otherwise: sp.Expr) -> sp.Expr:
    """The log-probability by Gauss's three-point rule, where the density is nearly flat on the interval.

    There the tails cancel, and the rule is right to 12 digits.
    """
    centre, half = (_LO + _HI) / 2, Grouped(_HI - _LO) / 2
    nodes = (Grouped(centre + side * half * sp.sqrt(sp.Rational(3, 5))) for side in (-1, 0, 1))
    left, middle, right = (Part(_at(whole.log_density, each)) for each in nodes)
    rises = [Part(each - middle) for each in (left, right)]
    found = Part(middle + sp.log(half) + sp.log((8 + 5 * sp.exp(rises[0]) + 5 * sp.exp(rises[1])) / 9))
    for kink in whole.kinks:
        found = IfLess(sp.sign(_at(kink, _LO)) * sp.sign(_at(kink, _HI)), 0, otherwise, found)
    variation = 500 * Magnitude(rises[0] + rises[1]) + Magnitude(rises[0] - rises[1])
    return IfLess(variation, _NARROW, found, otherwise)
