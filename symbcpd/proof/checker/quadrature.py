"""Enclosures of integrals and sums without parameters: Arb's quadrature, and `tails` for what lies beyond."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from flint import acb, arb, ctx, fmpq

from symbcpd.proof.checker.arithmetic import tidy
from symbcpd.proof.checker.balls import applied, enclose
from symbcpd.proof.checker.derivatives import derivative
from symbcpd.proof.checker.functions import entry
from symbcpd.proof.checker.tails import Tail
from symbcpd.proof.checker.terms import INFINITIES, MINUS_OO, OO, Term, Unproved, as_term, replaced, symbol
from symbcpd.symbolic.precision import precision

MAX_TERMS = 200_000
_CALLS_PER_BIT = 250
_FARTHEST = 12_000  # the last place, in the logarithm of the variable, at which a tail may start
_COUNTS = (32, 128, 512, 2048, 8192)
_MAX_CORRECTIONS = 5
_T = symbol("`t")


def enclosure(ranged: Term, tolerance: arb, bits: int) -> arb:
    """A ball around the integral or sum of an evaluated body over a rising range, which is thus finite.

    It aims at this radius, with `bits` of working precision, and may be wider.
    """
    body, x, lo, hi = ranged.args
    with precision(bits):
        found = (_integral if ranged.head == "Integral" else _sum)(body, x, lo, hi, tolerance)
    if not found.is_finite():
        raise Unproved("quadrature gives no enclosure")
    return found


def _compiled(body: Term, x: Term) -> Callable[..., Any]:
    """The body on a real ball, where it is known to be defined; or on a box, where it must be analytic."""
    places, constants, program = {x: 0}, list[Any]([None]), list[tuple[int, Term, list[int]]]()

    def place(term: Term) -> int:
        if term not in places:
            inputs = [place(part) for part in term.args] if term.symbols else []
            places[term] = len(constants)
            constants.append(None if term.symbols else enclose(term, {}))
            program.extend([(places[term], term, inputs)] if term.symbols else [])
        return places[term]

    result = place(body)

    def function(z: Any, analytic: bool = False) -> Any:
        values = [z if analytic else z.real, *constants[1:]]
        for at, term, inputs in program:
            args = [values[source] for source in inputs]
            values[at] = value = (_on_box if analytic else _on_interval)(term, args)
            if not value.is_finite():
                return arb.nan()
        return values[result]

    return function


def _on_interval(term: Term, args: list[arb]) -> arb:
    if term.head == "Pow" and not args[1].is_integer() and args[0].contains(0) and args[1] > 0:
        return arb(0, (args[0].abs_upper() ** args[1]).upper())
    return applied(term, args)


def _on_box(term: Term, args: list[Any]) -> Any:
    if term.head == "Pow":
        if term.args[1].is_whole:
            return args[0] ** int(term.args[1].number)
        return acb(args[0]) ** args[1] if args[0].real > 0 else arb.nan()
    if function := entry(term.head, term.args):
        is_plain = not any(part.symbols for part in term.args[:-1])
        if not (is_plain and function.analytic and function.analytic(*args)):
            return arb.nan()
        args = list(map(acb, args))
    return applied(term, args)


def _between(body: Term, x: Term, lo: arb, hi: arb, tolerance: arb) -> arb:
    limits: dict[str, Any] = {"eval_limit": _CALLS_PER_BIT * ctx.prec, "depth_limit": 4 * ctx.prec}
    function, limits = _compiled(body, x), limits | {"abs_tol": tolerance / 256, "use_heap": True}
    try:
        return acb.integral(lambda z, analytic: acb(function(z, analytic)), lo, hi, **limits).real
    except SystemError as error:  # how python-flint passes on an interruption
        cause: BaseException = error
        while isinstance(cause, SystemError) and cause.__cause__:
            cause = cause.__cause__
        raise cause from None


def _integral(body: Term, x: Term, lo: Term, hi: Term, tolerance: arb) -> arb:
    """Toward an end at which the body is not analytic, x is an exponential function of t."""
    finite = [end for end in (lo, hi) if end not in INFINITIES] or [as_term(0)]
    reach = (hi - lo) / 4 if len(finite) == 2 else as_term(1)
    total, inner, function = arb(0), [], _compiled(body, x)
    for end, side in ((lo, 1), (hi, -1)):
        if end in INFINITIES:
            far = 2 + _whole_above(enclose(finite[0], {}))
            start, place = -side * far, -side * far * Term("exp", _T)
        elif function(
            enclose(end, {}) + acb(arb(0, 1), arb(0, 1)) * enclose(reach, {}) / 1024, True
        ).is_finite():
            inner.append(enclose(end, {}))
            continue
        else:
            start, place = end + side * reach, end + side * reach * Term("exp", -_T)
        inner.append(enclose(start, {}))
        total += _to_infinity(
            tidy(-side * replaced(body, {x: place}) * derivative(place, _T)), tolerance, end
        )
    return total + _between(body, x, inner[0], inner[1], tolerance)


def _whole_above(value: arb) -> Term:
    if (whole := value.abs_upper().ceil().unique_fmpz()) is None:
        raise Unproved("quadrature gives no enclosure: an end of the range is too large")
    return as_term(whole)


def _to_infinity(body: Term, tolerance: arb, end: Term) -> arb:
    """The integral from t = 0. Near a finite end, x holds t in its last digits, which takes more bits."""
    start, best = 3.0, None
    while start < _FARTHEST and not (best and best[1] < tolerance / 4):
        with suppress(Unproved):
            if (bound := Tail(_T, arb(start)).integral(body).upper()).is_finite():
                best = start, bound
        start = math.ceil(start * 1.25) if best else 2 * start
    if best is None:
        raise Unproved(f"quadrature gives no enclosure: it finds no bound near {end}")
    with precision(ctx.prec + (0 if end in INFINITIES else min(3 * int(best[0]), 4000))):
        return _between(body, _T, arb(0), arb(best[0]), tolerance) + arb(0, best[1])


def _sum(body: Term, k: Term, lo: Term, hi: Term, tolerance: arb) -> arb:
    if lo == MINUS_OO:
        first, rest = (as_term(1), _sum(body, k, as_term(0), hi, tolerance)) if hi == OO else (-hi, arb(0))
        return rest + _sum(replaced(body, {k: -k}), k, first, OO, tolerance)
    if not lo.is_whole or not (hi == OO or (hi.is_whole and hi.number - lo.number < MAX_TERMS)):
        raise Unproved(f"quadrature gives no enclosure: it sums at most {MAX_TERMS:,} terms")
    last, tail = (int(hi.number), arb(0)) if hi != OO else _series_tail(body, k, int(lo.number), tolerance)
    function = _compiled(body, k)
    return sum((function(arb(n)) for n in range(int(lo.number), last + 1)), tail)


def _beyond(body: Term, k: Term, last: int, *, whole: bool) -> arb:
    """A bound on the sum of the sizes of the terms after `last`, and unless `whole` on their integral."""
    try:
        place = Term("exp", _T)
        return (
            Tail(_T, arb(last).log(), whole=whole).integral(tidy(replaced(body, {k: place}) * place)).upper()
        )
    except Unproved:
        return arb.nan()


def _series_tail(body: Term, k: Term, first: int, tolerance: arb) -> tuple[int, arb]:
    """A last index, and a ball around the rest: by its size, or by the Euler-Maclaurin formula."""
    lasts = [max(first, 0) + count for count in _COUNTS]
    for last in lasts:
        if (bound := _beyond(body, k, last, whole=True)) < tolerance:
            return last, arb(0, bound)
    found, slope = arb(0, bound), body
    if not bound.is_finite() or first < -MAX_TERMS:
        raise Unproved("quadrature gives no enclosure: it finds no bound on the tail of the sum")
    with suppress(Unproved):
        point = {k: arb(last := lasts[-2])}
        found += sum(map(_compiled(body, k), map(arb, range(last + 1, lasts[-1] + 1))))
        total = -enclose(body, point) / 2
        for order in range(2, 2 * _MAX_CORRECTIONS + 1, 2):
            slope = tidy(derivative(slope, k))
            total -= fmpq.bernoulli(order) / math.factorial(order) * enclose(slope, point)
            slope = tidy(derivative(slope, k))
            error = 4 * _beyond(slope, k, last, whole=False) / (2 * arb.pi()) ** order
            if not error > tolerance:
                break
        if error < bound:
            found = total + arb(0, error.upper()) + _integral(body, k, as_term(last), OO, tolerance)
    return last, found
