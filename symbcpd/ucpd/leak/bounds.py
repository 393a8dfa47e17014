"""Bounds on |UCPD - CPD| that hold for all values of the continuous parents at once."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import sympy as sp
from flint import arb

from symbcpd.divergence.shares import Weighted, components
from symbcpd.network.cpds import Positions
from symbcpd.network.distributions.base import Distribution, FamilyMember, Vector
from symbcpd.network.distributions.gaussians import GaussianVector
from symbcpd.symbolic.balls import MAX_BITS, sharp
from symbcpd.ucpd.construction import Ucpd
from symbcpd.ucpd.leak.grid import grid_of
from symbcpd.ucpd.leak.rows import row_leak

_ZERO, _ONE = sp.S.Zero, sp.S.One


def is_same_everywhere(ucpd: Ucpd) -> bool:
    """Whether the continuous parents at most shift all rows together, which changes no error."""
    shifts = set()
    for positions in ucpd.cpd.positions():
        for weight, location, part in _centred_parts(ucpd, positions):
            if weight.free_symbols or part.free_symbols:
                return False
            shifts.add(
                tuple(sp.expand_mul(x).as_independent(*x.free_symbols, as_Add=True)[1] for x in location)
            )
    return len(shifts) == 1


def peak_parts(ucpd: Ucpd, positions: Positions) -> Weighted | None:
    """Weighted densities whose maxima sum to at least the row's; None if a parent changes a shape."""
    parts = list(_centred_parts(ucpd, positions))
    if any(part.free_symbols for _, _, part in parts):
        return None
    return [(_ONE if weight.free_symbols else weight, part) for weight, _, part in parts]


def error_bound(ucpd: Ucpd, height: sp.Expr, peaks: np.ndarray) -> arb:
    """A ball whose upper end bounds the error, given a bound on each row's mass or density.

    With bumps of that height, the error at a row is (height - 1) times its own value, plus height times the
    leak from the others. A finite row sums to 1, so it leaks no more than its heaviest bump's weight.
    """
    grid, scale, excess = grid_of(ucpd), sharp(height), sharp(height - 1, MAX_BITS)
    own = excess.max(arb(0))
    if ucpd.node.states and (nearest := grid.axes[-1].least_distance()) is not None:
        own = own.max(scale * sharp(grid.weight(nearest)))
    leaked = np.ravel(grid.leak_into(peaks, most=max(map(arb.upper, peaks.flat))))
    most = arb(0)
    for peak, leak in zip(peaks.flat, leaked, strict=True):
        most = most.max(-excess * peak).max(own * peak + scale * leak)
    return most


def _centred_parts(ucpd: Ucpd, positions: Positions) -> Iterator[tuple[sp.Expr, Vector, Distribution]]:
    """Each part of a row: its weight, its location, and the part moved from there to 0."""
    for weight, part in components(_ONE, row_leak(ucpd, ()).row(positions)):
        if isinstance(part, GaussianVector):
            yield weight, part.mean, replace(part, args=((_ZERO,) * part.size, part.args[1]))
        elif isinstance(part, FamilyMember) and (at := part.entry.location) is not None:
            yield weight, (part.args[at],), replace(part, args=(*part.args[:at], _ZERO, *part.args[at + 1 :]))
        else:
            yield weight, (_ZERO,), part
