"""The divergence as a function of the bumps' width: a sweep, and the widest width that meets a limit.

It need not rise with the width, since far bumps may cancel near ones. But it is quasi-convex in the bumps'
weights, and between two widths those lie in a simplex: its vertices give the nearest k shells the weights of
the wider bump, and the others those of the narrower. So the largest value at a vertex bounds the range.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from decimal import ROUND_FLOOR, Context
from fractions import Fraction
from functools import cache, partial
from typing import Any, NamedTuple

import mpmath
import numpy as np
import sympy as sp
from flint import arb

from symbcpd.divergence.kl import between
from symbcpd.divergence.result import Closed, Divergence, Guarantee, PrecisionRequest
from symbcpd.divergence.shares import needs_numbers
from symbcpd.errors import Error, located
from symbcpd.network.cpds import Positions
from symbcpd.network.probes import Point, spelled, typical_points
from symbcpd.network.variables import Exact
from symbcpd.symbolic.balls import evaluate, precision, sharp, sign
from symbcpd.symbolic.numbers import build, exact, symbolic
from symbcpd.symbolic.reader import FormulaReader
from symbcpd.ucpd.construction import Ucpd, smallest_gap
from symbcpd.ucpd.leak.bounds import log_mass_bound
from symbcpd.ucpd.leak.divergence import divergence_at
from symbcpd.ucpd.leak.grid import sort_key
from symbcpd.ucpd.leak.largest_error import is_same_everywhere
from symbcpd.ucpd.leak.rows import RowLeak, row_leak
from symbcpd.ucpd.leak.tables import TableLeak, summed, surpluses, table_leak

Place = tuple[Positions, Point]
_WIDTH_DIGITS = 5
_COMPARED_DIGITS = 10
_GROWTH, _NEAR = Fraction(5, 4), Fraction(1001, 1000)
_WIDEST = 100  # times the span of the states: past this the bumps are all but flat
_MAX_RANGES = 200
Weight = Callable[[Exact], sp.Expr]
_DIGITS, _BITS = 10, 192
_NEGLIGIBLE = 2.0**-30


class Widest(NamedTuple):
    """At every width up to `width` the divergence is within the limit, for the parent values in `over`.

    `guarantee` is "enclosed" (proved, and a little wider fails), "bounded" (proved, but wider may do), or
    "estimated" (it rests on divergences that are).
    """

    width: sp.Expr
    over: str
    guarantee: Guarantee


def places(ucpd: Ucpd, given: Mapping[Any, Any] | None) -> list[Place]:
    """The (row, parent values) that `given` names; or every row, at typical values of continuous parents."""
    if given is not None:
        return [ucpd.locate(given)]
    points = typical_points(ucpd.network, ucpd.cpd.numeric)
    return [(row, point) for point in points for row in ucpd.cpd.positions()]


def sweep(
    ucpd: Ucpd,
    widths: Iterable[Any],
    given: Mapping[Any, Any] | None = None,
    executor: Executor | None = None,
    **options: Any,
) -> list[Divergence]:
    """For each width, the largest divergence over `places`. The options are those of `symbcpd.kl`.

    Ball arithmetic holds a lock, so it takes an executor of processes to gain time.
    """
    PrecisionRequest.of(**options)
    if isinstance(widths, str | Mapping) or not isinstance(widths, Iterable):
        raise Error(f"`widths` is {widths!r:.40}. Give a list of widths.")
    if executor is not None and not hasattr(executor, "map"):
        raise Error(f"`executor` is {executor!r:.40}. Give a concurrent.futures.Executor.")
    where = places(ucpd, given)
    tried = dict.fromkeys(spelled(point).removeprefix("at ") for _, point in where)
    work = partial(_largest, where, options, "; ".join(tried) if given is None else "")
    return list((executor.map if executor else map)(work, map(ucpd.with_width, widths)))


def _largest(where: list[Place], options: Mapping[str, Any], over: str, ucpd: Ucpd) -> Divergence:
    found = [divergence_at(ucpd, *place, PrecisionRequest.of(**options)) for place in where]
    return replace(max(found, key=_upper_value), closed=Closed, over=over)


def _upper_value(found: Divergence) -> Any:
    """Its value, or its upper bound if it has fewer digits than were asked for."""
    if found.value is None and found.upper is None:
        formula: sp.Expr = found.leading if found.expr is None else found.expr
        raise needs_numbers(formula.free_symbols)
    return found.upper if found.reason and found.upper is not None else found.value


def widest(ucpd: Ucpd, max_kl: Any, given: Mapping[Any, Any] | None = None) -> Widest:
    """The width, rounded down to five digits, up to which the divergence is at most `max_kl`.

    That holds at `given`; or without it, in every row and for all values of the continuous parents.

    >>> from symbcpd.api.model import load
    >>> from symbcpd.ucpd.construction import unify
    >>> float(widest(unify(load("paper-1").network, "X"), 1e-12).width)
    0.3873
    """
    limit, where = read_number("max_kl", max_kl), places(ucpd, given)
    if given is None:
        labels = ", ".join(parent.label for parent in ucpd.cpd.parents)
        over = f"all values of {labels}" if labels else ""
    else:
        over = ", ".join(f"{name} = {value}" for name, value in given.items())
    if not (axes := [sorted(axis.coordinates) for axis in ucpd.axes if len(axis.coordinates) > 1]):
        return Widest(sp.oo, over, "enclosed")
    # KL <= log(1 + leak), and the leak is under (number of bumps) * exp(-gap^2 / (2 width^2)).
    nats = max(1, mpmath.log(math.prod(map(len, axes)) / limit))
    safe = _rounded(exact(smallest_gap(ucpd.axes)) / exact(float(mpmath.sqrt(2 * nats)) * 1.001))
    widest_tried, uniform = _WIDEST * max(axis[-1] - axis[0] for axis in axes), ucpd.with_width(safe)
    if given is None and ucpd.cpd.numeric:
        if not is_same_everywhere(ucpd):
            bound = log_mass_bound(uniform)
            found = widest_within(lambda each: bound(each) < arb(limit), safe, widest_tried)
            return Widest(found, over, "enclosed" if found is sp.oo else "bounded")
        where = [place for place in where if place[1] == where[0][1]]

    def exceeds(width: Fraction) -> bool:
        trial = ucpd.with_width(width)
        for at, place in enumerate(where):
            if _upper_value(divergence_at(trial, *place, PrecisionRequest.of(_COMPARED_DIGITS))) > limit:
                where.insert(0, where.pop(at))  # it is the likeliest to exceed the limit next time too
                return True
        return False

    seen = width = _last_within(exceeds, safe, widest_tried)
    rows = [RowLimit(uniform, *place, arb(limit)) for place in where]
    for row in rows:
        width = _proved_up_to(row, width, safe, widest_tried)
    is_tight = width == seen or (width < widest_tried and exceeds(_rounded(width * _NEAR)))
    guarantee: Guarantee = "enclosed" if is_tight else "bounded"
    return Widest(_as_width(width), over, guarantee if all(row.is_proved for row in rows) else "estimated")


def read_number(name: str, given: Any, *, may_be_zero: bool = False) -> Any:
    """A user's positive limit, which may be a formula, as an mpmath number."""
    with located(name):
        written = FormulaReader(closed=True).read(given) if isinstance(given, str) else symbolic(given)
        if may_be_zero and written == 0:
            return mpmath.mpf(0)
        is_number = isinstance(written, sp.Expr) and written.is_number
        if not (is_number and sign(written) == 1 and written.is_finite):
            raise Error(f"it is {written!s:.40}. Give a positive number.")
    return evaluate(written, 20)


def widest_within(holds: Callable[[sp.Expr], bool], start: Any, widest_tried: Any = math.inf) -> sp.Expr:
    """The largest width of five digits that `holds`, or oo. It must hold up to some width, and not beyond."""
    if holds(sp.oo):
        return sp.oo
    low = _rounded(exact(start))
    while not holds(symbolic(low)):
        low = _rounded(low / 2)
    width = _last_within(lambda each: not holds(symbolic(each)), low, widest_tried)
    return symbolic(min(width, widest_tried))


def _last_within(exceeds: Callable[[Fraction], bool], low: Fraction, widest_tried: Any) -> Any:
    """The last width that does not exceed, searching up from `low`; inf if none does."""
    while not exceeds(high := _rounded(low * _GROWTH)):
        low = high
        if low > widest_tried:
            return math.inf
    while low < (middle := _rounded((low + high) / 2)):
        low, high = (low, middle) if exceeds(middle) else (middle, high)
    return low


def _proved_up_to(row: "RowLimit", end: Any, safe: Fraction, widest_tried: Any) -> Any:
    """The width up to which the row is proved to stay within its limit, by bisection toward `end`."""
    low: Any = 0
    pending = [end]
    for _ in range(_MAX_RANGES):
        if row.holds(_as_width(low), _as_width(pending[-1])):
            if (low := pending.pop()) == end:
                break
            continue
        low = max(low, safe)
        middle = _rounded(2 * low if pending[-1] == math.inf else (low + pending[-1]) / 2)
        if not low < middle <= widest_tried:
            break
        pending.append(middle)
    return min(max(low, safe), end)


def _as_width(width: Any) -> sp.Expr:
    return sp.oo if width == math.inf else symbolic(width)


def _rounded(width: Fraction) -> Fraction:
    return Fraction(Context(_WIDTH_DIGITS, ROUND_FLOOR).divide(width.numerator, width.denominator))


def _weight_at(width: sp.Expr) -> Weight:
    if width in (0, sp.oo):
        return lambda _: sp.Integer(width != 0)
    return cache(lambda distance: build(sp.exp, -symbolic(distance) / (2 * width**2)))


class RowLimit:
    """One row's divergence against a limit. `ucpd` has one width for all axes."""

    def __init__(self, ucpd: Ucpd, row: Positions, point: Mapping[sp.Basic, sp.Basic], limit: arb) -> None:
        self.leak = (table_leak if ucpd.node.states else row_leak)(ucpd, tuple(point.items()))
        self.row, self.limit = row, limit
        self.is_proved = True  # False once an estimate has stood in for a bound

    def holds(self, low: sp.Expr, high: sp.Expr) -> bool:
        """Whether it is shown to stay within the limit at every width from `low` to `high`."""
        narrow, wide, count = _weight_at(low), _weight_at(high), self.leak.grid.count
        with precision(_BITS):
            # Bumps of total weight d add at most d, so far ones are bounded and not summed.
            nats = (count / (self.limit * _NEGLIGIBLE)).log().max(arb(1))
            reach = 2 * high**2 * math.ceil(float(nats))
            shells: Any = defaultdict(list)
            if isinstance(self.leak, TableLeak):
                shells, left = self.leak.shells(self.row, reach)
                vertices = self._of_table(self.leak, shells, narrow, wide)
            else:
                bumps, left = self.leak.grid.near(self.row, reach)
                for positions, distance in bumps[1:]:
                    shells[distance].append(self.leak.row(positions))
                vertices = self._of_rows(self.leak, shells, narrow, wide)
            distances = sorted(shells, key=sort_key)
            far = arb(0) if left is None else count * sharp(wide(left))
            for at in range(len(distances)):
                if not (most := next(vertices) + far) < self.limit:
                    return False
                if at + 1 < len(distances) and most + count * sharp(wide(distances[at + 1])) < self.limit:
                    break
            return bool(far < self.limit)

    def _of_rows(self, leak: RowLeak, shells: Any, narrow: Weight, wide: Weight) -> Iterator[arb]:
        """The divergence at each vertex of the simplex, for a continuous or count node."""
        own, weights = leak.row(self.row), {distance: narrow(distance) for distance in shells}
        for distance in sorted(shells, key=sort_key):
            weights[distance] = wide(distance)
            parts = [(sp.S.One, own), *((weights[d], row) for d, rows in shells.items() for row in rows)]
            found = between(own, parts, PrecisionRequest.of(_DIGITS, certify=True))
            is_estimate = found.digits == _DIGITS and found.guarantee == "estimated"
            relies_on_it = is_estimate and not arb(found.upper) < self.limit
            self.is_proved &= not relies_on_it
            yield arb(found.value if relies_on_it else found.upper)

    def _of_table(self, leak: TableLeak, shells: Any, narrow: Weight, wide: Weight) -> Iterator[arb]:
        """The divergence at each vertex of the simplex, for a finite node."""

        def balls(entries: Any) -> np.ndarray:
            return np.array([sharp(symbolic(entry)) for entry in entries], dtype=object)

        @cache
        def leaked(distance: Exact) -> np.ndarray:
            return np.array([balls(shells[distance]), balls(surpluses(own, shells[distance]))])

        own = leak.entries[self.row]
        p, sums = balls(own), np.full((2, len(own)), arb(0), dtype=object)
        for distance in (each for each in shells if narrow(each) != 0):
            sums += leaked(distance) * sharp(narrow(distance))
        for distance in sorted(shells, key=sort_key):
            sums += leaked(distance) * sharp(wide(distance) - narrow(distance))
            yield summed(p, *sums).ball
