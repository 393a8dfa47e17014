"""Whether a width is safe, and a proved bound on the error of the whole sum of bumps.

At a state the UCPD is h (p + S): its own entry p, and the sum S of every other entry times its bump's weight.
The height h is 1 with the derived factor. No entry passes M, so S is at most M times the leak, and the error
at most M (|h - 1| + h leak).
"""

from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import sympy as sp
from flint import arb

from symbcpd.divergence.result import ends
from symbcpd.divergence.shares import require_numbers
from symbcpd.network.variables import lowered
from symbcpd.symbolic.balls import MAX_BITS, precision, sharp
from symbcpd.symbolic.numbers import substitute, symbolic
from symbcpd.ucpd.construction import Ucpd, smallest_gap
from symbcpd.ucpd.leak.bounds import BITS, first_width, log_mass
from symbcpd.ucpd.leak.grid import StateAxis, grid_of
from symbcpd.ucpd.leak.largest_error import peaks_of
from symbcpd.ucpd.leak.tables import table_leak
from symbcpd.ucpd.leak.widths import widest_within

if TYPE_CHECKING:
    from symbcpd.proof import ProofRecord

DEFAULT_TOLERANCE = 1e-16  # about what rounding a CPD to doubles costs
_PEAK_BITS = 30


class Safety(NamedTuple):
    """Upper bounds as mpmath numbers. `peak` and `error` are None where no bound on a density is known."""

    leak: Any
    peak: Any
    error: Any
    is_safe: bool
    """Whether the leak is within the tolerance."""
    safe_width: sp.Expr
    """The widest bump, one for all axes, of which that is true."""


def safety(ucpd: Ucpd, tolerance: Any) -> Safety:
    """For a UCPD with bumps.

    >>> from symbcpd import load
    >>> from symbcpd.ucpd.construction import unify
    >>> found = safety(unify(load("paper-1").network, "X", 5), 1e-16)
    >>> round(float(found.error), 3), found.is_safe, float(found.safe_width)
    (0.646, False, 0.23299)
    """
    height, width = substitute(ucpd.height, ucpd.network.values), first_width(ucpd)
    require_numbers(height.free_symbols)
    with precision(BITS):
        leak, peak = log_mass(list(grid_of(ucpd).axes), width).expm1(), largest_value(ucpd)
        error = peak * (abs(sharp(height - 1, MAX_BITS)) + sharp(height) * leak)
        bounds = [ends(ball, 30)[1] if ball.is_finite() else None for ball in (leak, peak, error)]
        is_safe = bool(leak <= arb(tolerance))
    states = tuple(sorted(axis.coordinates for axis in ucpd.axes))
    return Safety(
        bounds[0], bounds[1], bounds[2], is_safe, _safe_width(states, smallest_gap(ucpd.axes), tolerance)
    )


def largest_value(ucpd: Ucpd) -> arb:
    """An upper bound on every probability or density of the CPD, which may be infinite."""
    if ucpd.node.states and not ucpd.cpd.numeric and not (leak := table_leak(ucpd, ())).symbols:
        return max(sharp(symbolic(entry)).upper() for entry in set(leak.entries.flat))
    peaks = peaks_of(ucpd, _PEAK_BITS)
    return arb.pos_inf() if peaks is None else max(map(arb.upper, peaks.flat))


@lru_cache(maxsize=256)
def _safe_width(states: tuple[tuple[sp.Rational, ...], ...], gap: sp.Expr, tolerance: Any) -> sp.Expr:
    axes = [StateAxis(list(map(lowered, each)), 1) for each in states]
    with precision(BITS):
        return widest_within(lambda width: bool(log_mass(axes, width).expm1() <= arb(tolerance)), gap / 9)


@cache
def sum_proofs(has_unit_height: bool) -> tuple["ProofRecord", "ProofRecord"]:
    """The step that takes S <= M L from some bumps to one more, of weight q; and the error that follows."""
    from symbcpd.proof import prove

    step = prove("0 <= S + q*f <= M*(L + q)", ["0 <= S <= M*L", "q >= 0", "0 <= f <= M"])
    known = ["0 <= p <= M", "0 <= S <= M*L"]
    if has_unit_height:
        return step, prove("Abs((p + S) - p) <= M*L", known)
    return step, prove("Abs(h*(p + S) - p) <= Abs(h - 1)*M + h*M*L", [*known, "h > 0"])
