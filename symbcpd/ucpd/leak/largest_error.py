"""The largest |UCPD - CPD| at the states. Unlike the divergence, it shows a wrong coefficient."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import mpmath
import numpy as np
import sympy as sp
from flint import arb

from symbcpd.divergence import result
from symbcpd.divergence.gaussian.algebra import as_scalars, with_full_rank
from symbcpd.divergence.gaussian.modes import largest_mode
from symbcpd.divergence.result import Attempt, Guarantee, PrecisionRequest, TrialValue, ends, refine
from symbcpd.divergence.shapes import split
from symbcpd.divergence.shares import Infinite, Shares, Weighted, components, require_numbers, shares_of
from symbcpd.errors import LimitError, ModelError
from symbcpd.network.cpds import Positions
from symbcpd.network.distributions.base import Distribution, FamilyMember, Vector
from symbcpd.network.distributions.gaussians import GaussianVector
from symbcpd.network.linear_gaussian import is_gaussian
from symbcpd.network.probes import probes, support_of, typical_points
from symbcpd.network.tabulate import table_of
from symbcpd.quadrature import trees
from symbcpd.quadrature.errors import UnboundedError
from symbcpd.quadrature.formulas import bits_for, largest, searched
from symbcpd.quadrature.panels import Segment
from symbcpd.quadrature.trees import Tree, lower
from symbcpd.symbolic.balls import MAX_BITS, precision, sharp
from symbcpd.symbolic.constants import vanishes
from symbcpd.symbolic.numbers import substitute, symbolic
from symbcpd.symbolic.writing import write
from symbcpd.ucpd.construction import Ucpd
from symbcpd.ucpd.leak.grid import grid_of
from symbcpd.ucpd.leak.rows import row_leak
from symbcpd.ucpd.leak.tables import Point, table_leak

_MAX_SEARCHED_ENTRIES = 32
_STEPS_A_BIT = 12
_ZERO, _ONE = sp.S.Zero, sp.S.One


class LargestError(mpmath.mpf):
    """An mpmath number. `over` says which values of the continuous parents it covers.

    `guarantee` is "exact" (0 or inf), "enclosed" (its digits are proved), "bounded" (the error is proved to
    be at most this, and reaches `lower`), or "estimated" (from a scan for peaks, or from a few values).
    """

    over: str
    guarantee: Guarantee
    lower: Any

    @classmethod
    def of(cls, value: Any, over: str, guarantee: Guarantee, lower: Any = None) -> "LargestError":
        number = object.__new__(cls)
        number._mpf_, number.over, number.guarantee, number.lower = value._mpf_, over, guarantee, lower
        return number

    def text(self, digits: int) -> str:
        if self.guarantee == "bounded":
            return result.bound_text(self, digits, up=True)
        return result.decimal_text(self, digits)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.of, (mpmath.mp.make_mpf(self._mpf_), self.over, self.guarantee, self.lower)


def largest_error(ucpd: Ucpd, given: Mapping[Any, Any] | None = None, *, digits: int = 30) -> LargestError:
    """The maximum over all states, and over the values of a node that is not finite. It may be inf.

    `given` fixes the continuous parents. Without it the result covers all their values, unless a row's
    density has no known bound; then it is the largest over a few, which `.over` lists.
    """
    request, parents = PrecisionRequest.of(digits), ucpd.cpd.numeric
    height = substitute(ucpd.height, ucpd.network.values)
    everywhere = f"all values of {', '.join(parent.label for parent in parents)}" if parents else ""
    if grid_of(ucpd).count == 1 and vanishes(height - 1):
        return LargestError.of(mpmath.mpf(0), everywhere, "exact")
    require_numbers(height.free_symbols | grid_of(ucpd).rate.free_symbols)
    if given is not None or not parents:
        return _at_points(ucpd, [tuple(ucpd.point(given).items())], height, request)
    if (attempt := _over_a_parent(ucpd, height)) is not None:
        with suppress(UnboundedError, Infinite):
            return LargestError.of(refine(attempt, request).value, everywhere, "enclosed")
    points = _stated_points(ucpd)
    is_same = is_same_everywhere(ucpd)
    seen = _at_points(ucpd, points[:1] if is_same else points, height, request)
    if is_same or mpmath.isinf(seen):
        return LargestError.of(seen, everywhere, seen.guarantee)
    with precision(bits_for(digits) + 64):
        if (peaks := peaks_of(ucpd, bits_for(digits))) is None:
            return LargestError.of(seen, seen.over, "estimated")
        most = _error_bound(ucpd, height, peaks)
        if abs(arb(seen) / most - 1) < arb(10) ** -(digits + 1):
            return LargestError.of(seen, everywhere, "enclosed")
    return LargestError.of(ends(most, digits)[1], everywhere, "bounded", lower=seen)


def _at_points(ucpd: Ucpd, points: list[Point], height: sp.Expr, request: PrecisionRequest) -> LargestError:
    over = "; ".join(", ".join(f"{name} = {write(value)}" for name, value in point) for point in points)
    try:
        found = refine(partial(_of_tables if ucpd.node.states else _of_rows, ucpd, points, height), request)
    except Infinite:
        return LargestError.of(mpmath.inf, over, "exact")
    return LargestError.of(found.value, over, found.guarantee)


def peaks_of(ucpd: Ucpd, bits: int) -> np.ndarray | None:
    """For each row, an upper bound on its mass or density; None if one has no known bound."""
    peaks = np.full(ucpd.cpd.shape, arb(1), dtype=object)
    if ucpd.node.kind != "continuous":
        return peaks
    peak_of = cache(lambda part: _largest_of([shares_of([], [(_ONE, part)])], bits).ball)
    for positions in ucpd.cpd.positions():
        if (parts := _peak_parts(ucpd, positions)) is None:
            return None
        try:
            peaks[positions] = sum(sharp(weight) * peak_of(part) for weight, part in parts)
        except (Infinite, UnboundedError):
            return None
    return peaks


def _stated_points(ucpd: Ucpd) -> list[Point]:
    points = typical_points(ucpd.network, ucpd.cpd.numeric)
    for point in probes(ucpd.network, ucpd.cpd.numeric) if ucpd.node.states else ():
        with suppress(ModelError):  # the formulas are no probabilities so far from where the parents lie
            table_leak(ucpd, tuple(point.items()))
            points.append(point)
    return [tuple(point.items()) for point in points]


def _of_tables(ucpd: Ucpd, points: list[Point], height: sp.Expr, bits: int) -> TrialValue:
    """The largest error of a finite node, at these values of its continuous parents."""
    most, scale, excess = arb(0), sharp(height), sharp(height - 1, MAX_BITS)
    for point in points:
        leak = table_leak(ucpd, point)
        require_numbers(leak.symbols)
        table, leaked = leak.balls()
        for error in (table * excess + leaked * scale).flat:
            most = most.max(abs(error))
    return TrialValue(most, "")


def _over_a_parent(ucpd: Ucpd, height: sp.Expr) -> Attempt | None:
    """An attempt at the supremum, for a small table with one continuous scalar parent."""
    (parent, *others), grid = ucpd.cpd.numeric, grid_of(ucpd)
    is_scalar = not others and not parent.size and parent.kind == "continuous"
    if not (ucpd.node.states and is_scalar and grid.count <= _MAX_SEARCHED_ENTRIES):
        return None
    entries = {at: symbolic(entry) for at, entry in np.ndenumerate(table_of(ucpd.cpd, ucpd.network.values))}
    if any(entry.free_symbols - {parent.symbol} for entry in entries.values()):
        return None

    def attempt(bits: int) -> TrialValue:
        formulas = {at: lower(entry, parent.symbol) for at, entry in entries.items()}

        def error_at(centre: Positions) -> Tree:
            bumps, _ = grid.near(centre, sp.oo)
            ucpd_there = trees.total(formulas[at].times(height * grid.weight(apart)) for at, apart in bumps)
            return ucpd_there - formulas[centre]

        span = support_of(ucpd.network, parent.name)
        segments = [segment for error in set(map(error_at, formulas)) for segment in searched(error, *span)]
        return TrialValue(_finite(largest(segments, bits, _STEPS_A_BIT * bits, arb(0))), "")

    return attempt


def _of_rows(ucpd: Ucpd, points: list[Point], height: sp.Expr, bits: int) -> TrialValue:
    """The largest error of a continuous or count node, at these values of its continuous parents."""
    grid, differences, missing = grid_of(ucpd), [], arb(0)
    for point in points:
        leak, left_out = row_leak(ucpd, point), arb(0)
        for centre in ucpd.cpd.positions():
            nearest = grid.near(centre, 0)[1] or 0
            limit = grid.distance_for(sharp(grid.weight(nearest)) * arb(2) ** (-bits - 32))
            rows, left = leak.weighted(centre, limit)
            scaled = [(height * weight, row) for weight, row in rows]
            differences.append(shares_of([(_ONE, leak.row(centre))], scaled))
            left_out = left_out.max(grid.beyond(left))
        if left_out > 0:
            rows_alone = [shares_of([], [(height, leak.row(centre))]) for centre in ucpd.cpd.positions()]
            missing = missing.max(left_out * _largest_of(rows_alone, 4).ball)
    found = _largest_of(differences, bits)
    return found._replace(ball=found.ball + arb(0, missing))


def _largest_of(differences: list[Shares[Distribution]], bits: int) -> TrialValue:
    """The supremum of |q - p| over several pairs of mixtures."""
    known, segments, normals = arb(0), list[Segment](), []
    for pair in {frozenset(as_scalars(shares).items()) for shares in differences}:
        shares = Shares((part, share) for part, share in pair if not share.is_same)
        require_numbers(shares.symbols())
        if shares and all(map(is_gaussian, shares)):
            if (group := with_full_rank(shares)) is None:
                raise Infinite
            normals.append({normal: share.balls()[2] for normal, share in group.items()})
        elif any(part.size for part in shares):
            raise LimitError("of vectors, only Gaussian vectors have a known largest error. Use `kl`.")
        elif shares:
            places, intervals = split(shares)
            is_count = next(iter(shares)).kind != "continuous"
            if places and not is_count:
                raise Infinite
            for _, _, surplus in places.balls():
                known = known.max(abs(surplus))
            for low, high, parts in intervals:
                tree = trees.total(trees.exp(log).times(share.surplus) for log, share in parts.items())
                segments += searched(tree, low, high, whole=is_count)
    known = known.max(largest_mode(normals, bits))
    steps = _STEPS_A_BIT * (bits + 64) * (1 + len(segments))
    is_proved = all(len(terms) == 1 for terms in normals)  # the peaks of a sum of Gaussians come from a scan
    return TrialValue(_finite(largest(segments, bits, steps, known)), "", is_proved)


def _finite(ball: arb) -> arb:
    if ball == arb.pos_inf():
        raise Infinite
    return ball


def is_same_everywhere(ucpd: Ucpd) -> bool:
    """Whether the continuous parents at most shift all rows together, which changes no error."""
    shifts = set()
    for positions in ucpd.cpd.positions():
        for weight, location, part in _centred_parts(ucpd, positions):
            if weight.free_symbols or part.free_symbols:
                return False
            moving = (sp.expand_mul(x).as_independent(*x.free_symbols, as_Add=True)[1] for x in location)
            shifts.add(tuple(moving))
    return len(shifts) == 1


def _peak_parts(ucpd: Ucpd, positions: Positions) -> Weighted | None:
    """Weighted densities whose maxima sum to at least the row's; None if a parent changes a shape."""
    parts = list(_centred_parts(ucpd, positions))
    if any(part.free_symbols for _, _, part in parts):
        return None
    return [(_ONE if weight.free_symbols else weight, part) for weight, _, part in parts]


def _error_bound(ucpd: Ucpd, height: sp.Expr, peaks: np.ndarray) -> arb:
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
