"""The divergence as a function of the bumps' width: a sweep, and the widest width that meets a limit."""

import math
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from decimal import ROUND_FLOOR, Context
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import mpmath
import sympy as sp
from flint import arb

from symbcpd.divergence.result import Closed, Divergence, Guarantee, PrecisionRequest
from symbcpd.divergence.shares import needs_numbers
from symbcpd.errors import Error, located
from symbcpd.network.cpds import Positions
from symbcpd.network.probes import spelled, typical_points
from symbcpd.symbolic.balls import evaluate, sign
from symbcpd.symbolic.numbers import exact, symbolic
from symbcpd.symbolic.reader import FormulaReader
from symbcpd.ucpd.construction import Ucpd, smallest_gap, unify
from symbcpd.ucpd.leak.bounds import is_same_everywhere
from symbcpd.ucpd.leak.divergence import divergence_at
from symbcpd.ucpd.leak.limits import RowLimit, divergence_bound

Place = tuple[Positions, Mapping[sp.Basic, sp.Basic]]
_WIDTH_DIGITS = 5
_COMPARED_DIGITS = 10
_GROWTH, _NEAR = Fraction(5, 4), Fraction(1001, 1000)
_WIDEST = 100  # times the span of the states: past this the bumps are all but flat
_MAX_RANGES = 200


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
    return [
        (row, at) for at in typical_points(ucpd.network, ucpd.cpd.numeric) for row in ucpd.cpd.positions()
    ]


def sweep(
    ucpd: Ucpd,
    widths: Iterable[Any],
    given: Mapping[Any, Any] | None = None,
    executor: Executor | None = None,
    **options: Any,
) -> list[Divergence]:
    """For each width, the largest divergence over `places`. The options are those of `leak.divergence`.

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
    return list((executor.map if executor else map)(work, [_with_width(ucpd, width) for width in widths]))


def _with_width(ucpd: Ucpd, width: Any) -> Ucpd:
    return unify(ucpd.network, ucpd.node.name, width)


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
    >>> float(widest(unify(load("paper-1").network, "X"), 1e-12).width)
    0.3873
    """
    with located("max_kl"):
        written = FormulaReader(closed=True).read(max_kl) if isinstance(max_kl, str) else symbolic(max_kl)
        is_number = isinstance(written, sp.Expr) and written.is_number
        if not (is_number and sign(written) == 1 and written.is_finite):
            raise Error(f"it is {written!s:.40}. Give a positive number.")
    limit, where = evaluate(written, 20), places(ucpd, given)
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
    widest_tried, uniform = _WIDEST * max(axis[-1] - axis[0] for axis in axes), _with_width(ucpd, safe)
    if given is None and ucpd.cpd.numeric:
        if not is_same_everywhere(ucpd):
            bound = divergence_bound(uniform)
            if bound(sp.oo) < arb(limit):
                return Widest(sp.oo, over, "enclosed")
            width = _last_within(lambda each: not bound(symbolic(each)) < arb(limit), safe, widest_tried)
            return Widest(symbolic(min(width, widest_tried)), over, "bounded")
        where = [place for place in where if place[1] == where[0][1]]

    def exceeds(width: Fraction) -> bool:
        trial = _with_width(ucpd, width)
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


def _last_within(exceeds: Callable[[Fraction], bool], low: Fraction, widest_tried: Any) -> Any:
    """The last width that does not exceed, searching up from `low`; inf if none does."""
    while not exceeds(high := _rounded(low * _GROWTH)):
        low = high
        if low > widest_tried:
            return math.inf
    while low < (middle := _rounded((low + high) / 2)):
        low, high = (low, middle) if exceeds(middle) else (middle, high)
    return low


def _proved_up_to(row: RowLimit, end: Any, safe: Fraction, widest_tried: Any) -> Any:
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
    """Down, to `_WIDTH_DIGITS` significant digits."""
    return Fraction(Context(_WIDTH_DIGITS, ROUND_FLOOR).divide(width.numerator, width.denominator))
