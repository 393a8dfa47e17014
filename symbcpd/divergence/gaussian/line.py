"""The integral of p log(p/q) between Gaussian mixtures on the line, with error bounds found in floats.

It is 8 to 15 times as fast as the proved quadrature of `divergence.scalar`, but is no proof: a second rule in
floats must confirm it.
"""

import math
from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import accumulate, repeat
from operator import add, mul, sub, truediv
from typing import Any, NamedTuple

import numpy as np
from flint import arb, arb_poly, ctx

from symbcpd.divergence.gaussian.line_panels import GaussianTerms, LinePanels, in_floats, plan
from symbcpd.divergence.result import PrecisionRequest, TrialValue
from symbcpd.quadrature.arithmetics import mpmath_context
from symbcpd.quadrature.rules import QuadratureRule, legendre, round_bits, rung, trapezoid
from symbcpd.symbolic.balls import precision, to_mpf

_MAX_SDS_APART = 1e9  # past this, floats cannot place a panel on a narrow term
_MAX_SCALE = 1e30
_CHECK_DEGREES = (40, 240)  # the first is too low for a few panels


class GaussianTerm(NamedTuple):
    """One weighted component, as exp(log_height - curvature (x - mean)^2)."""

    log_height: arb
    mean: arb
    curvature: arb


def log_ratio_integral(
    p: Sequence[GaussianTerm], q: Sequence[GaussianTerm], nats: float, request: PrecisionRequest
) -> TrialValue | None:
    """The integral to within about exp(-nats); None where floats cannot plan it or confirm it."""
    terms = [*p, *q]
    log_heights, means, curvatures = np.array([[float(number) for number in term] for term in terms]).T
    if not (curvatures.min() > 1 / _MAX_SCALE and np.max([curvatures, abs(log_heights)]) < _MAX_SCALE):
        return None
    apart = float((abs(means) * np.sqrt(curvatures)).max())
    if not apart < _MAX_SDS_APART:
        return None
    in_arrays = GaussianTerms(log_heights, means, curvatures, len(p))
    with np.errstate(all="ignore"):
        if (planned := plan(in_arrays, nats)) is None:
            return None
        panels, is_trapezoid = planned
        error = arb(-nats).exp() * (len(panels.lows) + 2)
        ball, in_mpmath = _summed(terms, len(p), panels, is_trapezoid, request)
        slack = 1e-11 + 1e-13 * apart
        whole = float(np.exp(log_heights[: len(p)]) @ np.sqrt(math.pi / curvatures[: len(p)]))
        for degree in _CHECK_DEGREES:
            mass, check, size = in_floats(in_arrays, panels, degree)
            if (
                abs(mass - whole) <= slack * whole + 8 * error
                and abs(ball - check) <= slack * size + 8 * error
            ):
                return TrialValue(ball + arb(0, error), "quadrature", proved=False, in_mpmath=in_mpmath)
    return None


def _summed(
    terms: list[GaussianTerm], in_p: int, panels: LinePanels, is_trapezoid: bool, request: PrecisionRequest
) -> tuple[arb, Any]:
    """The sum over the panels, in Arb and on request in mpmath. Each panel has its own precision."""
    most = round_bits(max(panels.nats.max(initial=1) / math.log(2), 1))
    total, in_mpmath = arb(0), []
    with precision(most + 64):
        for low, high, degree, nats, live, lead in zip(*(column.tolist() for column in panels), strict=True):
            request.deadline.check()
            rule = trapezoid(degree) if is_trapezoid else legendre(rung(degree), most, request.deadline)
            start = arb(low)
            half = (high - start) / 2
            logs = {at: _local(terms[at], start, half) for at, matters in enumerate(live) if matters}
            base = logs.pop(lead)
            p = [log for at, log in logs.items() if at < in_p]
            q = [log - base for at, log in logs.items() if at >= in_p]
            ctx.prec = round_bits(nats / math.log(2))
            part = _in_arb(p, q, base, rule, is_trapezoid)
            if request.in_mpmath:
                in_mpmath.append(_in_mpmath(p, q, base, rule) * to_mpf(half))
            ctx.prec = most + 64
            total += half * part
    return total, mpmath_context(most).fsum(in_mpmath) if request.in_mpmath else None


def _local(term: GaussianTerm, start: arb, half: arb) -> arb_poly:
    """The term's log as a polynomial in s, which runs from -1 to 1 over the panel."""
    offset = start - term.mean + half
    pull = term.curvature * offset
    return arb_poly([term.log_height - pull * offset, -2 * pull * half, -term.curvature * half * half])


def _by_products(log: arb_poly, nodes: list[arb]) -> Iterable[arb]:
    """exp(log) at evenly spaced nodes, by two products a node: its successive ratios are geometric."""
    step = nodes[1] - nodes[0]
    first, curvature = log(nodes[0]), log[2]
    rise = step * (log[1] + curvature * (nodes[0] + nodes[1]))
    ratios = accumulate(repeat((2 * step * step * curvature).exp(), len(nodes) - 2), mul, initial=rise.exp())
    return accumulate(ratios, mul, initial=first.exp())


def _in_arb(p: list[arb_poly], q: list[arb_poly], base: arb_poly, rule: QuadratureRule, is_even: bool) -> arb:
    """One panel's rule, where p is the sum of exp(p[j]), and q is exp(base) (1 + the sum of exp(q[k]))."""

    def values(log: arb_poly) -> list[arb]:
        return log.evaluate(rule.nodes, "iter")

    def total(logs: list[arb_poly]) -> Iterable[arb]:
        terms = (_by_products(log, rule.nodes) if is_even else map(arb.exp, values(log)) for log in logs)
        return reduce(lambda a, b: map(add, a, b), terms)

    densities = list(total(p))
    ratios: Iterable[arb]
    if len(p) == 1:
        ratios = values(p[0] - base)
        ratios = map(sub, ratios, map(arb.log1p, total(q))) if q else ratios
    else:
        ratios = map(truediv, densities, map(arb(1).__add__, total(q))) if q else densities
        ratios = map(sub, map(arb.log, ratios), values(base))
    return sum(map(mul, map(mul, densities, ratios), rule.weights))


def _in_mpmath(p: list[arb_poly], q: list[arb_poly], base: arb_poly, rule: QuadratureRule) -> Any:
    """The same sum as `_in_arb`, written plainly, in mpmath's arithmetic."""
    mp = mpmath_context(ctx.prec)

    def coefficients(log: arb_poly) -> list[Any]:
        return [mp.mpf(to_mpf(log[power])) for power in (2, 1, 0)]

    p_logs, q_logs, base_log = list(map(coefficients, p)), list(map(coefficients, q)), coefficients(base)

    def integrand(s: Any) -> Any:
        density = mp.fsum(mp.exp(mp.polyval(log, s)) for log in p_logs)
        others = mp.fsum(mp.exp(mp.polyval(log, s)) for log in q_logs)
        return density * (mp.log(density) - mp.polyval(base_log, s) - mp.log1p(others))

    return mp.fdot(map(to_mpf, rule.weights), (integrand(mp.mpf(to_mpf(node))) for node in rule.nodes))
