"""The entries of the Bessel functions, the hypergeometric series and the polylogarithm."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import zip_longest
from math import comb
from typing import Any

import sympy as sp
from flint import arb
from sympy.codegen.cfunctions import log1p

from symbcpd.symbolic.floats.special import LogBesselI, LogBesselK, Routine, SignOfBesselI
from symbcpd.symbolic.functions.entry import FunctionEntry, IfLess

_MOST_EULERIAN = 16


def _bessel(function: sp.FunctionClass, ball: Callable[[arb, arb], arb], **facts: Any) -> FunctionEntry:
    # SymPy takes the sign out of -x as a complex power, unless the order is whole.
    return FunctionEntry(
        function,
        lambda order, x: ball(x, order),
        arity=2,
        evaluates=lambda order, x: bool(order.is_Integer or not x.could_extract_minus_sign()),
        **facts,
    )


def _hyper_ball(above: Sequence[arb], below: Sequence[arb], x: arb) -> arb:
    """Arb gives a value to some series that diverge everywhere."""
    if len(above) > len(below) + 1 and not any(a <= 0 and a.is_integer() for a in above):
        return arb(1) if x.is_zero() else arb.nan()
    return x.hypgeom(list(above), list(below))


def _hyper_in_floats(above: Sequence[sp.Expr], below: Sequence[sp.Expr], x: sp.Expr) -> sp.Expr:
    """The series. For x < 0, where its terms alternate, the common ones are transformed first."""

    def series(log_factor: sp.Expr, at: sp.Expr, *tops: sp.Expr) -> sp.Expr:
        pairs = zip_longest(tops, below, fillvalue=sp.oo)
        return Routine("hypergeometric[0]", log_factor, at, *(each for pair in pairs for each in pair))

    negative, zero = partial(IfLess, x, 0), sp.S.Zero
    match (*above,), (*below,):
        case (), ():
            return sp.exp(x)
        case (a,), ():
            return (1 - x) ** -a
        case (), (b,):
            is_far, size = partial(IfLess, x, -2 * abs(b)), negative(-x, 0)
            scale = sp.gamma(b) * size ** ((1 - b) / 2)
            return is_far(
                scale * Routine("bessel_j[0]", b - 1, 2 * sp.sqrt(size)), series(zero, is_far(0, x))
            )
        case (a,), (b,):  # Kummer's transformation
            return series(negative(x, 0), negative(-x, x), negative(b - a, a))
        case (a, b), (c,):  # Pfaff's
            return series(negative(-a * log1p(-x), 0), negative(x / (x - 1), x), a, negative(c - b, b))
    return series(zero, x, *above)


def _polylog_in_floats(order: sp.Expr, x: sp.Expr) -> sp.Expr:
    if order == 1:
        return -log1p(-x, evaluate=False)
    if order.is_Integer and -_MOST_EULERIAN <= order <= 0:  # an Eulerian polynomial over a power
        n = -int(order)
        counts = [
            sum((-1) ** i * comb(n + 1, i) * (k + 1 - i) ** n for i in range(k + 1)) for k in range(n or 1)
        ]
        return x * sp.Add(*(count * x**k for k, count in enumerate(counts))) / (1 - x) ** (n + 1)
    return Routine("polylogarithm[0]", order, x)


ENTRIES = (
    _bessel(
        sp.besseli,
        arb.bessel_i,
        is_steep=True,
        split=lambda order, x: (SignOfBesselI(order, x), x + LogBesselI(order, x)),
    ),
    _bessel(
        sp.besselk, arb.bessel_k, is_steep=True, split=lambda order, x: (sp.S.One, LogBesselK(order, x) - x)
    ),
    _bessel(sp.besselj, arb.bessel_j, in_floats=partial(Routine, "bessel_j[0]")),
    FunctionEntry(sp.hyper, _hyper_ball, arity=3, lists=2, in_floats=_hyper_in_floats),
    FunctionEntry(
        sp.polylog,
        lambda order, x: x.polylog(order),
        arity=2,
        evaluates=lambda order, x: x is sp.S.Zero or (x is sp.S.One and (order - 1).is_positive is True),
        in_floats=_polylog_in_floats,
    ),
)
