"""The entries of the Bessel functions, the hypergeometric series and the polylogarithm."""

from collections.abc import Callable, Sequence

import sympy as sp
from flint import arb

from symbcpd.symbolic.functions.entry import FunctionEntry


def _bessel(function: sp.FunctionClass, ball: Callable[[arb, arb], arb]) -> FunctionEntry:
    # SymPy takes the sign out of -x as a complex power, unless the order is whole.
    return FunctionEntry(
        function,
        lambda order, x: ball(x, order),
        arity=2,
        evaluates=lambda order, x: bool(order.is_Integer or not x.could_extract_minus_sign()),
    )


def _hyper_ball(above: Sequence[arb], below: Sequence[arb], x: arb) -> arb:
    """Arb gives a value to some series that diverge everywhere."""
    if len(above) > len(below) + 1 and not any(a <= 0 and a.is_integer() for a in above):
        return arb(1) if x.is_zero() else arb.nan()
    return x.hypgeom(list(above), list(below))


ENTRIES = (
    _bessel(sp.besseli, arb.bessel_i),
    _bessel(sp.besselk, arb.bessel_k),
    _bessel(sp.besselj, arb.bessel_j),
    FunctionEntry(sp.hyper, _hyper_ball, arity=3, lists=2),
    FunctionEntry(
        sp.polylog,
        lambda order, x: x.polylog(order),
        arity=2,
        evaluates=lambda order, x: x is sp.S.Zero or (x is sp.S.One and (order - 1).is_positive is True),
    ),
)
