"""Which bumps reach a state, and with what weight.

The bump at the states s has, at the states z, exp(-rate * distance) of its own height, where distance is the
sum of (z - s)^2 over the axes in units of the first width. The bumps at one distance form a shell.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
import sympy as sp
from flint import arb, ctx

from symbcpd.divergence.shares import require_numbers
from symbcpd.network.cpds import Positions
from symbcpd.network.variables import Exact, lowered
from symbcpd.symbolic.balls import precision, sharp, to_rational
from symbcpd.symbolic.numbers import build, substitute, symbolic
from symbcpd.symbolic.values import object_array
from symbcpd.ucpd.construction import Ucpd


def sort_key(distance: Any) -> Any:
    """A distance as a number that Python can order: SymPy would order irrational ones in floats."""
    if not isinstance(distance, sp.Basic):
        return distance
    return math.inf if distance is sp.oo else _midpoint(distance)


@lru_cache(maxsize=4096)
def _midpoint(distance: sp.Expr) -> Exact:
    with precision(256):
        return lowered(distance if distance.is_Rational else to_rational(sharp(distance)))


class StateAxis:
    """One finite variable's states. `stretch` is the square of the first width over its own."""

    def __init__(self, coordinates: Sequence[Exact], stretch: Exact) -> None:
        self.order = sorted(range(len(coordinates)), key=coordinates.__getitem__)
        self._ranks = {position: rank for rank, position in enumerate(self.order)}
        # A table's sweep is 1.7 times as fast with the cache.
        self.distance = cache(lambda a, b: (coordinates[a] - coordinates[b]) ** 2 * stretch)

    def least_distance(self) -> Exact | None:
        return min((self.distance(a, b) for a, b in pairwise(self.order)), key=sort_key, default=None)

    def outward(self, position: int) -> Iterator[Iterator[int]]:
        """The other states on each side, the nearest first."""
        rank = self._ranks[position]
        for ranks in (range(rank - 1, -1, -1), range(rank + 1, len(self.order))):
            yield map(self.order.__getitem__, ranks)

    def leak_along(self, values: np.ndarray, rate: arb, most: arb | None) -> np.ndarray:
        """For each state, the sum of the other states' `values` (on the last axis) times their weights.

        No value exceeds `most`, which bounds the far states that are left out. Without it, none is.
        """
        values, count = values[..., self.order], len(self.order)
        leaked, negligible = np.full(values.shape, arb(0), dtype=object), None
        weight = cache(lambda distance: (-rate * sharp(symbolic(distance))).exp())
        for shift in range(1, count):
            pairs = zip(self.order, self.order[shift:], strict=False)
            weights = object_array([weight(self.distance(a, b)) for a, b in pairs])
            heaviest = max(map(arb.upper, weights))
            if negligible is None:
                negligible = heaviest**2 * arb(2) ** -ctx.prec
            elif most is not None and heaviest < negligible:
                leaked += arb(0, count * heaviest * most)
                break
            leaked[..., :-shift] += values[..., shift:] * weights
            leaked[..., shift:] += values[..., :-shift] * weights
        return leaked[..., np.argsort(self.order)]


class StateGrid:
    """All combinations of the finite variables' states. `rate` is 1 / (2 width^2), of the first width."""

    def __init__(self, axes: Sequence[StateAxis], rate: sp.Expr) -> None:
        self.axes, self.rate = axes, rate
        self.count = math.prod(len(axis.order) for axis in axes)
        # The relative height of a bump at a distance from its centre.
        self.weight = cache(lambda distance: build(sp.exp, -rate * symbolic(distance)))

    def beyond(self, distance: Exact | None) -> arb:
        """A bound on the total weight of the bumps at that distance or more; 0 for None."""
        return arb(0) if distance is None else (self.count * sharp(self.weight(distance))).upper()

    def distance_for(self, weight: arb) -> Exact:
        """A distance beyond which all bumps together have about that weight."""
        return lowered(to_rational(((self.count / weight).log() / sharp(self.rate)).upper()))

    def leak_into(
        self, values: np.ndarray, most: arb | None, along: Sequence[int] | None = None
    ) -> np.ndarray:
        """What all other bumps add at each state. `values` are balls up to `most`, on the first axes.

        With `along`, only the bumps that lie along those axes count.
        """
        leak, rate = np.full(values.shape, arb(0), dtype=object), sharp(self.rate)
        for at in range(values.ndim) if along is None else along:
            axis = self.axes[at]
            leak = leak + np.moveaxis(axis.leak_along(np.moveaxis(values + leak, at, -1), rate, most), -1, at)
            most = None if most is None else most * len(axis.order)
        return leak

    def near(self, centre: Positions, limit: Any) -> tuple[list[tuple[Positions, Exact]], Exact | None]:
        """The bumps within `limit` of `centre`, that one first, and the distance of the next."""
        found: list[tuple[Positions, Any]] = [(centre, 0)]
        beyond, limit = [], sort_key(limit)
        for at, axis in enumerate(self.axes):
            for positions, so_far in list(found):
                for side in axis.outward(centre[at]):
                    for other in side:
                        distance = axis.distance(centre[at], other) + so_far
                        if sort_key(distance) > limit:
                            beyond.append(distance)
                            break
                        found.append(((*positions[:at], other, *positions[at + 1 :]), distance))
        return found, min(beyond, key=sort_key, default=None)


@lru_cache(maxsize=32)
def grid_of(ucpd: Ucpd) -> StateGrid:
    widths = [substitute(width, ucpd.network.values) for width in ucpd.widths]
    stretches = [(widths[0] / width) ** 2 for width in widths]
    require_numbers(set().union(*(stretch.free_symbols for stretch in stretches)))
    pairs = zip(ucpd.axes, stretches, strict=True)
    axes = [StateAxis(list(map(lowered, axis.coordinates)), lowered(stretch)) for axis, stretch in pairs]
    return StateGrid(axes, 1 / (2 * widths[0] ** 2) if widths else sp.S.One)
