"""Leibniz's rule: what the ends and the jumps that move with a parameter add to an integral's derivative."""

from collections.abc import Iterator, Mapping
from itertools import product

import sympy as sp
from sympy.core.relational import Relational

from symbcpd.errors import LimitError
from symbcpd.symbolic.floats.operations import IfNegative
from symbcpd.symbolic.numbers import substitute

_ROUNDING, _TINY = sp.Rational(1, 2**44), sp.Rational(1, 2**1000)
_ONE = sp.S.One


def boundary_terms(
    formula: sp.Expr, x: sp.Symbol, lo: sp.Expr, hi: sp.Expr, parameter: sp.Symbol
) -> Iterator[tuple[sp.Expr, sp.Basic]]:
    """Each term, a height times a speed, with the condition under which it counts.

    >>> x, a = sp.symbols("x a", real=True)
    >>> [term for term, _ in boundary_terms(sp.Piecewise((x, x < a), (1, True)), x, -sp.oo, sp.oo, a)]
    [a - 1]
    """
    if any(each.has(x) and each.has(parameter) for each in formula.atoms(sp.floor, sp.ceiling)):
        raise _unknown_places()
    comparisons = [each for each in sp.ordered(formula.atoms(Relational)) if each.has(x)]
    formula = substitute(
        formula, {each: sp.S(each.rel_op == "!=") for each in comparisons if _is_equation(each)}
    )
    below: dict[sp.Expr, dict[sp.Basic, bool]] = {}  # for each margin, what holds where it is negative
    for each in (each for each in comparisons if not _is_equation(each)):
        is_flipped = (margin := each.lts - each.gts) not in below and -margin in below
        below.setdefault(-margin if is_flipped else margin, {})[each] = not is_flipped

    def limit(place: sp.Expr, negatives: Mapping[sp.Expr, sp.Basic]) -> sp.Expr:
        """The formula at a place, on the branch where these conditions say which margins are negative."""
        truths = {
            each: negatives[margin] if holds else sp.Not(negatives[margin])
            for margin, own in below.items()
            for each, holds in own.items()
        }
        return substitute(formula, {**truths, x: place})

    for end, inward in ((lo, 1), (hi, -1)):
        if end.has(parameter):
            inner = {margin: _is_negative(margin, x, end, inward) for margin in below}
            height, speed = limit(end, inner), end.diff(parameter)
            if height.has(sp.nan, sp.zoo) or end.has(sp.Max, sp.Min):  # It may have only a limit there.
                height = limit(end + inward * _TINY, inner)
            yield -inward * speed * height, sp.Ne(speed, 0)
    for at, margin in enumerate(below):
        for smooth, place, exists in _zeros(margin, x) if margin.has(parameter) else ():
            # Margins that are 0 together change sign one after another, so that the jump counts once.
            others = {each: _is_negative(each, x, place, 1 if i < at else -1) for i, each in enumerate(below)}
            height = limit(place, others | {margin: sp.false}) - limit(place, others | {margin: sp.true})
            speed = substitute(smooth.diff(parameter) / sp.Abs(smooth.diff(x)), {x: place})
            ends = ((lo - x, -1), (x - hi, 1))
            inside = (
                _is_negative(each, x, place, side)
                for each, side in ends
                if not each.has(sp.oo, -sp.oo) or each.has(parameter)
            )
            yield height * speed, sp.And(exists, *inside)


def hidden_jumps(formula: sp.Expr, x: sp.Symbol, parameter: sp.Symbol) -> list[sp.Expr]:
    """The parts at whose zeros the formula may jump with no comparison, as atan(1/u) and |u|/u do."""
    roots = (each for each in formula.atoms(sp.Pow) if not each.exp.is_Integer and each.base.is_nonnegative)
    may_bound = formula.has(sp.Abs) or any(each.base.has(x) for each in roots)
    powers = (formula if may_bound else sp.Tuple(*formula.atoms(sp.Function))).atoms(sp.Pow)
    bases = {each.base for each in powers if each.exp.is_negative}
    bases |= {each.args[0] for each in formula.atoms(sp.atan2)}
    return [
        each for each in sp.ordered(bases) if each.has(x) and each.has(parameter) and not each.is_positive
    ]


def _is_equation(comparison: Relational) -> bool:
    return comparison.rel_op in ("==", "!=")


def _is_negative(margin: sp.Expr, x: sp.Symbol, place: sp.Expr, side: int) -> sp.Basic:
    """Whether it is so just right (1) or left (-1) of a place. If it is 0 to rounding, its slope decides."""
    terms = [substitute(each, {x: place}) for each in sp.Add.make_args(margin)]
    rounding = _ROUNDING * sp.Add(*map(sp.Abs, terms)) + _TINY
    direction = side * IfNegative(substitute(margin.diff(x), {x: place}), -_ONE)
    return substitute(x < 0, {x: sp.Add(*terms) + direction * rounding})


def _zeros(margin: sp.Expr, x: sp.Symbol) -> Iterator[tuple[sp.Expr, sp.Expr, sp.Basic]]:
    """Each place at which it may change sign, its formula around there, and the condition that it does."""
    kinks = [each for each in sp.ordered(margin.atoms(sp.Abs)) if each.has(x)]
    for signs in product((1, -1), repeat=len(kinks)):
        sides = {kink: sign * kink.args[0] for kink, sign in zip(kinks, signs, strict=True)}
        if (polynomial := (smooth := margin.xreplace(sides)).as_poly(x)) is None or polynomial.degree() > 2:
            raise _unknown_places()
        c, b, a = (polynomial.nth(power) for power in range(3))
        discriminant = sp.expand(b**2 - 4 * a * c)
        # In this form the roots neither cancel nor are lost where a is 0.
        q = -(b + IfNegative(b, -1) * sp.sqrt(sp.Abs(discriminant))) / 2
        for place in [q / a, c / q] if a != 0 and q != 0 else [-c / b] * (b != 0):
            positives = [discriminant, *(substitute(each, {x: place}) for each in sides.values())]
            yield smooth, place, sp.And(*(substitute(x > 0, {x: each}) for each in positives))


def _unknown_places() -> LimitError:
    return LimitError(
        "a normalising constant has no derivative here, as its formula jumps at places that move with a "
        "parameter and are not known. Write each such comparison with the value alone on one side."
    )
