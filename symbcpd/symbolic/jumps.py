"""The jumps of a formula that move with a parameter, and what each adds to the derivative of its integral."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import sympy as sp
from sympy.core.relational import Relational

from symbcpd.errors import LimitError
from symbcpd.symbolic.floats.operations import IfNegative
from symbcpd.symbolic.numbers import substitute


class Jump(NamedTuple):
    place: sp.Expr
    exists: sp.Basic
    rate: sp.Expr
    """Its height times its speed."""


def moving_jumps(formula: sp.Expr, x: sp.Symbol, parameter: sp.Symbol) -> Iterator[Jump]:
    """Those at which a comparison of `x` with the parameter changes.

    >>> x, a = sp.symbols("x a", real=True)
    >>> list(moving_jumps(sp.Piecewise((x, x < a), (1, True)), x, a))
    [Jump(place=a, exists=True, rate=a - 1)]
    """
    if any(each.has(x) and each.has(parameter) for each in formula.atoms(sp.floor, sp.ceiling)):
        raise _unknown_places()
    holds_below: dict[sp.Expr, dict[sp.Basic, bool]] = {}
    for each in sp.ordered(formula.atoms(Relational)):
        if each.has(x) and each.has(parameter) and each.rel_op not in ("==", "!="):
            margin = each.lts - each.gts
            is_flipped = -margin in holds_below
            holds_below.setdefault(-margin if is_flipped else margin, {})[each] = not is_flipped
    for margin, truths in holds_below.items():
        below, above = (
            substitute(formula, {each: sp.S(holds == side) for each, holds in truths.items()})
            for side in (True, False)
        )
        for smooth, place, exists in _zeros(margin, x):
            rate = (above - below) * smooth.diff(parameter) / sp.Abs(smooth.diff(x))
            yield Jump(place, exists, substitute(rate, {x: place}))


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
