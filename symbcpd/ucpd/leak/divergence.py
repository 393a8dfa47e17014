"""KL(CPD ‖ UCPD) at a value for each parent, with the UCPD normalised over the node."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import sympy as sp
from flint import arb

from symbcpd.divergence.result import Divergence, PrecisionRequest, exactly, refine
from symbcpd.divergence.shares import needs_numbers
from symbcpd.divergence.signs import is_zero, recording
from symbcpd.network.cpds import Positions
from symbcpd.network.probes import Point
from symbcpd.symbolic.balls import precision, sharp, to_mpf
from symbcpd.ucpd.construction import Ucpd
from symbcpd.ucpd.leak.bounds import own_log_mass
from symbcpd.ucpd.leak.rows import RowLeak, row_leak
from symbcpd.ucpd.leak.tables import TableLeak, table_leak

_MATCHING_DIGITS = 10
_FIRST_ORDER_WEIGHT = 1e-6  # with a heavier neighbour than this, the second-order term is not negligible
_PROPORTIONAL = "every other bump adds to this row in proportion to it"


def divergence(ucpd: Ucpd, given: Mapping[Any, Any] | None = None, **options: Any) -> Divergence:
    """The divergence at `given`, with the options of `kl`. A factor common to all bumps cancels.

    >>> from symbcpd import load, unify
    >>> found = unify(load("paper-1"), "X", width="0.001").kl(digits=10)
    >>> found.text, found.leading
    ('4.500468071e-1737179', 8*exp(-4000000)/21)
    """
    return divergence_at(ucpd, *ucpd.locate(given), PrecisionRequest.of(**options))


def divergence_at(ucpd: Ucpd, row: Positions, point: Point, request: PrecisionRequest) -> Divergence:
    """As `divergence`, for the finite parents' positions and a substitution for the others."""
    if ucpd.node.states:
        return _of_table(table_leak(ucpd, tuple(point.items())), row, request)
    leak = row_leak(ucpd, tuple(point.items()))
    own = leak.row(row)
    if (nearest := leak.nearest_others(row)) is None:
        reason = _PROPORTIONAL if ucpd.axes else "it has no bumps, so the UCPD is the CPD"
        return exactly(sp.S.Zero, request, reason)
    if symbols := leak.grid.rate.free_symbols.union(*(part.free_symbols for part in (own, *nearest[1]))):
        with recording() as nonzero:
            formula = next(iter(leak.leading(row)), None) if _is_narrow(leak, nearest[0]) else None
            # Where the term is 0, as between two rows that happen to be equal, a farther bump leads.
            if formula is None or is_zero(formula):
                raise needs_numbers(symbols)
        found = Divergence(None, 0, "first order", "estimated", first_order=partial(sp.S, formula))
        return replace(found, conditions=tuple(sp.Ne(each, 0, evaluate=False) for each in nonzero))
    found = leak.divergence(row, request)
    if not found.digits:
        return _within_the_leak(found, ucpd)
    if not _is_narrow(leak, nearest[0]):
        return found
    return replace(found, first_order=partial(_matching, partial(leak.leading, row), found))


def _within_the_leak(found: Divergence, ucpd: Ucpd) -> Divergence:
    """A result without digits, with the limit log(1 + leak), which holds for any rows."""
    most = to_mpf(own_log_mass(ucpd))
    lower, upper = (0 * most, most) if found.lower is None else (found.lower, min(found.upper, most))
    return replace(found, value=None, guarantee="bounded", lower=lower, upper=upper)


def _of_table(leak: TableLeak, row: Positions, request: PrecisionRequest) -> Divergence:
    if leak.is_zero(row):
        return exactly(sp.S.Zero, request, _PROPORTIONAL)
    if leak.symbols:
        if (formula := leak.closed(row).expr) is None:
            raise needs_numbers(leak.symbols)
        leading = partial(leak.leading_by_cases, row, request.deadline.seconds)
        is_narrow = _is_narrow(leak, leak.shells(row, 0)[1])
        return replace(exactly(formula, request), first_order=leading if is_narrow else None)
    found = refine(partial(leak.attempt, row, request), request)
    matching = partial(_matching, lambda: [leak.leading(row)], found)
    return replace(found, closed=partial(leak.closed, row), first_order=matching)


def _is_narrow(leak: RowLeak | TableLeak, distance: Any) -> bool:
    """Whether a first-order term may hold; a symbolic width is taken to be small."""
    with precision(64):
        return bool(leak.grid.rate.free_symbols) or sharp(leak.grid.weight(distance)) < _FIRST_ORDER_WEIGHT


def _matching(candidates: Callable[[], Iterable[sp.Expr | None]], found: Divergence) -> sp.Expr | None:
    """The first of the candidate first-order terms that agrees with the value to ten digits."""
    if found.value is None or found.value == 0:
        return None
    tolerance = 10.0 ** -min(_MATCHING_DIGITS, found.digits)
    for formula in candidates():
        with precision(128):
            if formula is not None and abs(sharp(formula) / arb(found.value) - 1) < tolerance:
                return formula
    return None
