"""Where to cut the circle, when an angle meets a density on the line."""

from collections.abc import Collection
from dataclasses import replace

import sympy as sp

from symbcpd.divergence.signs import is_zero
from symbcpd.errors import ModelError
from symbcpd.network.distributions.base import Distribution
from symbcpd.quadrature.charts import compare, in_order

_PERIOD = 2 * sp.pi
_ROUNDING = 1e-14  # of a period whose ends are doubles


def in_one_period(parts: Collection[Distribution]) -> dict[Distribution, Distribution]:
    """What to put for each of these components so that all angles lie in one period, which suits the others.

    >>> from symbcpd.network.reading import read_distribution
    >>> angle, line = map(read_distribution, ["VonMises(1, 2)", "Normal(0, 1)"])
    >>> in_one_period([angle, line])[angle].support[:2]
    (1 - pi, 1 + pi)
    """
    if not (angles := [part for part in parts if part.entry is not None and part.entry.periodic]):
        return {}
    others = [part for part in parts if part not in angles and not any(map(is_zero, part.spreads))]
    moved = {part: whole for part in others if (whole := _whole_circle(part)) is not None}
    ends = [end for part in others for end in moved.get(part, part).support[:2]]
    if not ends or (start := _start(ends, {angle.args[0] for angle in angles})) == 0:
        return moved
    for angle in angles:
        plain = angle.as_formula()
        moved[angle] = replace(plain, args=(*plain.args[:2], start, start + _PERIOD))
    return moved


def _whole_circle(part: Distribution) -> Distribution | None:
    """Uniform(-pi, pi) in floats misses a sliver of the circle, which would make a divergence infinite."""
    if part.family != "Uniform" or not all(end.is_Rational for end in part.args):
        return None
    low, high = part.args
    if abs(float(high - low) - float(_PERIOD)) > _ROUNDING:
        return None
    if abs(float(low + high)) < _ROUNDING:
        low = -sp.pi
    return replace(part, args=(low, low + _PERIOD))


def _start(ends: list[sp.Expr], centres: set[sp.Expr]) -> sp.Expr:
    """Of a period that holds these ends; or else of the one between them that is nearest to centred."""
    if -sp.oo in ends and sp.oo in ends and len(centres) == 1:
        return next(iter(centres)) - sp.pi
    if not any(end.free_symbols for end in ends):
        low, *_, high = in_order(ends)
        if compare(sp.S.Zero, low) <= 0 <= compare(_PERIOD, high):
            return sp.S.Zero
        if compare(high - low, _PERIOD) <= 0:
            return low
        if len(centres) == 1 and not (start := next(iter(centres)) - sp.pi).free_symbols:
            return low if compare(start, low) < 0 else in_order([start, high - _PERIOD])[0]
    raise ModelError(
        "an angle meets a density that may not fit in one period, so the result depends on where the circle "
        "is cut. Say where, as in Truncated(VonMises(0, 2), -pi, pi)."
    )
