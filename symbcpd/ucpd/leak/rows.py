"""The leak into a continuous or count node: at a row, the UCPD is a mixture of all the rows."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, lru_cache
from itertools import combinations_with_replacement
from typing import Any

import sympy as sp
from flint import arb

from symbcpd.divergence.angles import in_one_period
from symbcpd.divergence.closed import integral_of
from symbcpd.divergence.gaussian.algebra import Normal, with_full_rank
from symbcpd.divergence.gaussian.moments import mean_product
from symbcpd.divergence.kl import between
from symbcpd.divergence.result import Closed, Divergence, PrecisionRequest, ends
from symbcpd.divergence.shapes import point_masses
from symbcpd.divergence.shares import ComponentWeights, Shares, Weighted, components, needs_numbers
from symbcpd.divergence.signs import known_order
from symbcpd.network.cpds import Positions
from symbcpd.network.distributions.base import Distribution
from symbcpd.network.distributions.mixtures import Mixture
from symbcpd.network.linear_gaussian import is_gaussian
from symbcpd.network.variables import Exact
from symbcpd.quadrature.formulas import bits_for
from symbcpd.symbolic.balls import precision, sharp
from symbcpd.ucpd.construction import Ucpd
from symbcpd.ucpd.leak.grid import grid_of, sort_key
from symbcpd.ucpd.leak.tables import Point, first_order

_FEW_ROWS = 4
_ONE = sp.S.One


class RowLeak:
    """The rows of a continuous or count node, at one value of each continuous parent."""

    def __init__(self, ucpd: Ucpd, point: Point) -> None:
        self.grid = grid_of(ucpd)
        self.row = cache(lambda positions: ucpd.row(positions, dict(point)))

    def weighted(self, centre: Positions, limit: Any) -> tuple[Weighted, Exact | None]:
        """The rows within `limit` with their weights, and the distance of the nearest that is left out."""
        bumps, left = self.grid.near(centre, sp.oo if self.grid.count <= _FEW_ROWS else limit)
        return [(self.grid.weight(distance), self.row(positions)) for positions, distance in bumps], left

    def nearest_others(self, centre: Positions) -> tuple[Exact, list[Distribution]] | None:
        """The nearest rows that differ from this one, and their distance."""
        limit: Any = 0
        while True:
            bumps, left = self.grid.near(centre, limit)
            others = [(distance, self.row(at)) for at, distance in bumps if self.row(at) != self.row(centre)]
            if others:
                least = min((distance for distance, _ in others), key=sort_key)
                return least, [row for distance, row in others if distance == least]
            if left is None:
                return None
            limit = max(left, 2 * limit, key=sort_key)

    def divergence(self, centre: Positions, request: PrecisionRequest) -> Divergence:
        """KL from one row to the UCPD there. Far rows of total weight d, left out, add at most d."""
        nearest = self.nearest_others(centre)
        with precision(64):
            share = arb(2) ** -(bits_for(request.digits) + 16)
            guess = sharp(self.grid.weight(2 * nearest[0])) if nearest else None
            limit = sp.oo if guess is None else self.grid.distance_for(guess * share * 2**-10)
        while True:
            rows, left = self.weighted(centre, limit)
            found = between(self.row(centre), rows, request)
            if left is None:
                return found
            if found.value is None and found.upper is None:
                raise needs_numbers(found.expr.free_symbols)  # type: ignore[union-attr]
            with precision(bits_for(request.digits) + 64):
                missing = self.grid.beyond(left)
                size = arb(found.upper if found.value is None else found.value)
                if missing < size * share:
                    return _widened(found, missing)
                wanted = self.grid.distance_for(size * share / 2) if size > 0 else 2 * limit
                limit = max(left, wanted, key=sort_key)

    def leading(self, centre: Positions) -> Iterator[sp.Expr | None]:
        """Candidates for the first-order term, the cheapest to derive first."""
        if (nearest := self.nearest_others(centre)) is None:
            return
        distance, others = nearest
        own, weight = self.row(centre), self.grid.weight(distance)
        parts = [pair for row in others for pair in components(_ONE, row)]
        moved = in_one_period([own, *(part for _, part in parts)])
        own, parts = moved.get(own, own), [(share, moved.get(part, part)) for share, part in parts]
        involved = [own, *(part for _, part in parts)]
        if all(point_masses(part) is not None for part in involved):
            yield self._of_point_masses(own, distance, parts)
        elif all(map(is_gaussian, involved)):
            if with_full_rank(Shares((part, ComponentWeights()) for part in involved)) is not None:
                yield _second_order(own, parts, weight)
        elif own.size is None and not isinstance(own, Mixture):
            if (outside := _outside(own, parts)) == 0:
                yield _second_order(own, parts, weight)
            else:
                yield None if outside is None else weight * outside
        if not self.grid.rate.free_symbols:  # rows so far apart that all their mass is new
            yield len(others) * weight

    def _of_point_masses(self, own: Distribution, distance: Exact, parts: Weighted) -> sp.Expr | None:
        leaked: dict[sp.Expr, Any] = defaultdict(int)
        for share, part in parts:
            for place, mass in (point_masses(part) or {}).items():
                leaked[place] += share * mass
        masses = point_masses(own) or {}
        places = list({**masses, **leaked})
        p = [masses.get(place, 0) for place in places]
        return first_order(p, {distance: [leaked[place] for place in places]}, self.grid)


row_leak = lru_cache(maxsize=32)(RowLeak)


def _widened(found: Divergence, missing: arb) -> Divergence:
    """The result with its bounds widened by `missing`, the weight of the rows that were left out."""
    guarantee = "enclosed" if found.guarantee == "exact" else found.guarantee
    found = replace(found, closed=Closed, guarantee=guarantee)
    if found.lower is None:
        return found
    lower, upper = ends(arb(found.lower).union(arb(found.upper)) + arb(0, missing), found.digits)
    return replace(found, lower=max(lower, 0 * lower), upper=upper)


def _outside(own: Distribution, parts: Weighted) -> sp.Expr | None:
    """The weight that the others put outside this row's range; None if that is not known."""
    step, total = int(own.kind != "continuous"), sp.S.Zero
    for weight, part in parts:
        for side in ((-sp.oo, own.support.lo - step), (own.support.hi + step, sp.oo)):
            if (mass := _over_common_range([(part, 1)], [part.support[:2], side])) is None:
                return None
            total += weight * mass
    return total


def _over_common_range(powers: list[tuple[Distribution, int]], spans: list[Any]) -> sp.Expr | None:
    """`integral_of` where two ranges meet; None if the order of their ends depends on a symbol."""
    (a, b), (c, d) = spans
    step = int(powers[0][0].kind != "continuous")
    if {known_order(a, d + step), known_order(c, b + step), known_order(c, d + step)} & {0, 1}:
        return sp.S.Zero
    starts, stops = known_order(a, c), known_order(b, d)
    if starts is None or stops is None:
        return None
    lo, hi = a if starts > 0 else c, b if stops < 0 else d
    return integral_of(powers, lo, hi) if known_order(lo, hi + step) == -1 else None


def _second_order(own: Distribution, parts: Weighted, weight: sp.Expr) -> sp.Expr | None:
    """Half the variance under `own` of `weight` times the weighted sum of part / own."""
    terms = []
    for (j, (a, first)), (k, (b, second)) in combinations_with_replacement(enumerate(parts), 2):
        if all(map(is_gaussian, [own, *(part for _, part in parts)])):
            mean = mean_product(Normal.of(own), Normal.of(first), Normal.of(second))
        else:
            spans = [first.support[:2], second.support[:2]]
            mean = _over_common_range([(first, 1), (second, 1), (own, -1)], spans)
        if mean is None:
            return None
        terms.append(a * b * (mean - 1) / (2 if j == k else 1))
    return weight**2 * sp.Add(*terms)
