"""Bounds on the leak that hold in every row, at all values of the continuous parents."""

from collections.abc import Callable
from decimal import MAX_EMAX, MIN_EMIN, ROUND_CEILING, Context
from functools import lru_cache
from typing import Any

import mpmath
import numpy as np
import sympy as sp
from flint import arb

from symbcpd.divergence.result import bound_text, decimal_text
from symbcpd.divergence.shares import require_numbers
from symbcpd.network.cpds import Cpd
from symbcpd.network.graph import Network
from symbcpd.network.tabulate import table_of
from symbcpd.symbolic.balls import precision, sharp
from symbcpd.symbolic.numbers import substitute
from symbcpd.ucpd.construction import Ucpd
from symbcpd.ucpd.leak.grid import StateAxis, grid_of
from symbcpd.ucpd.leak.tables import table_leak, varying

BITS = 192
_SHOWN = Context(3, ROUND_CEILING, MIN_EMIN, MAX_EMAX)


def upper_text(value: Any) -> str:
    """An upper bound, rounded up to three digits. What it owes to rounding, past 40 digits, is dropped.

    >>> upper_text(mpmath.mpf(2) / 3), upper_text(mpmath.mpf(0.25)), upper_text(mpmath.exp(-1e6))
    ('0.667', '0.25', '3.3e-434295')
    """
    if value == 0 or mpmath.isinf(value) or abs(mpmath.log10(value)) > MAX_EMAX / 2:
        return bound_text(value, _SHOWN.prec, up=True)
    rounded = _SHOWN.create_decimal(decimal_text(value, 40)).normalize(_SHOWN)
    return f"{rounded:f}" if 1e-4 <= value < 1e4 else f"{rounded:e}"


def rows_of(cpd: Cpd, network: Network | None = None) -> np.ndarray:
    """The distribution in each row, with an axis for each finite parent, and with `network`'s values."""
    rows = np.empty(cpd.shape, dtype=object)
    for positions in cpd.positions():
        rows[positions] = cpd.row(positions).substitute(network.values if network else {})
    return rows


@lru_cache(maxsize=1024)
def leaking_axes(ucpd: Ucpd) -> tuple[int, ...]:
    """The axes whose bumps change the normalised UCPD: none, if that is the CPD at every width.

    Along a parent that changes no row, the bumps multiply each row by a constant, which cancels.
    """
    cpd, network, count = ucpd.cpd, ucpd.network, len(ucpd.cpd.finite)
    if not ucpd.node.states:
        return tuple(varying(rows_of(cpd, network), range(count))) if count else ()
    if all(map(table_leak(ucpd, ()).is_zero, cpd.positions())):
        return ()
    return (*varying(table_of(cpd, network.values), range(count)), count)


def first_width(ucpd: Ucpd) -> sp.Expr:
    """The width of the first axis, as a number."""
    width = substitute(ucpd.widths[0], ucpd.network.values)
    require_numbers(width.free_symbols)
    return width


def log_mass_bound(ucpd: Ucpd) -> Callable[[sp.Expr], arb]:
    """log(1 + leak) on the `leaking_axes`, as an increasing function of the first width.

    The normalised UCPD is the row plus what leaks in, over their total mass, which is at most 1 + leak. So
    this bounds KL too, and KL comes near it wherever the rows lie far apart.
    """
    axes = [grid_of(ucpd).axes[at] for at in leaking_axes(ucpd)]
    return lambda width: log_mass(axes, width)


def log_mass(axes: list[StateAxis], width: sp.Expr) -> arb:
    """The log of the largest total weight that the bumps on these axes have at one state."""
    total = arb(0)
    with precision(BITS):
        rate = arb(0) if width is sp.oo else sharp(1 / (2 * width**2))
        for axis in axes:
            leaked = axis.leak_along(np.full(len(axis.order), arb(1), dtype=object), rate, arb(1))
            total += max(map(arb.upper, leaked)).log1p()
    return total


@lru_cache(maxsize=1024)
def own_log_mass(ucpd: Ucpd) -> arb:
    """An upper bound on log(1 + leak), on the `leaking_axes` at the UCPD's own widths."""
    with precision(BITS):
        return log_mass_bound(ucpd)(first_width(ucpd)).upper() if leaking_axes(ucpd) else arb(0)
