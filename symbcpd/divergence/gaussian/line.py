"""The integral of p log(p/q) between Gaussian mixtures on the line, on panels that are planned in floats.

The error bounds are those of the proved quadrature of `divergence.scalar`, in closed form since every
log-density is a quadratic. It is 8 to 15 times as fast, but is no proof: a second rule must confirm it. Where
the scales are alike, the plan is one trapezoid rule.
"""

import math
from collections.abc import Iterable, Sequence
from functools import cache, reduce
from itertools import accumulate, repeat
from operator import add, mul, sub, truediv
from typing import Any, NamedTuple

import numpy as np
from flint import arb, arb_poly, ctx

from symbcpd.divergence.result import PrecisionRequest, TrialValue
from symbcpd.quadrature.arithmetics import mpmath_context
from symbcpd.quadrature.rules import QuadratureRule, legendre, max_degree, round_bits, round_degree, trapezoid
from symbcpd.symbolic.balls import precision, to_mpf

# Bernstein ellipses: the sum of the semi-axes of each, and the semi-axes themselves.
_RHOS = np.array([1.3, 1.45, 1.65, 1.9, 2.25, 2.7, 3.4, 4.5, 6.5, 11, 25])[:, None]
_ALONG, _ACROSS = (_RHOS + 1 / _RHOS) / 2, (_RHOS - 1 / _RHOS) / 2
_HEIGHTS = np.geomspace(3 / 4, 8, 22)[:, None]  # of strips, relative to the least that the node budget allows
_FIRST_PANELS = 4
_NARROW = 1 / 12  # of the whole range
_MAX_ROUNDS, _MAX_PANELS = 60, 5000
_float_rule = cache(np.polynomial.legendre.leggauss)
_MAX_SDS_APART = 1e9  # past this, floats cannot place a panel on a narrow term
_MAX_SCALE = 1e30
_CHECK_DEGREES = (40, 240)  # the first is too low for a few panels


class GaussianTerms(NamedTuple):
    """The terms exp(log_height - curvature (x - mean)^2); the first `in_p` are p's and the rest are q's."""

    log_heights: np.ndarray
    means: np.ndarray
    curvatures: np.ndarray
    in_p: int

    @property
    def sides(self) -> tuple[slice, slice]:
        return slice(self.in_p), slice(self.in_p, None)


class LinePanels(NamedTuple):
    lows: np.ndarray
    highs: np.ndarray
    degrees: np.ndarray
    nats: np.ndarray  # log(the integrand's size / the tolerance)
    live: np.ndarray  # which terms matter on each panel
    leads: np.ndarray  # the largest term of q on each panel

    def where(self, chosen: np.ndarray) -> "LinePanels":
        return LinePanels(*(column[chosen] for column in self))


def plan(mixtures: GaussianTerms, nats: float) -> tuple[LinePanels, bool] | None:
    """Panels whose errors are each under exp(-nats), by bisection; None if too many are needed.

    The flag says whether they tile one trapezoid rule. Otherwise each has a Legendre rule.
    """
    radii, means = _radii(mixtures, nats), mixtures.means[: mixtures.in_p]
    low, high = (means - radii).min(), (means + radii).max()
    # Where it applies, the trapezoid rule is up to 1.7 times as fast as Legendre's.
    if (panels := _trapezoid(mixtures, low, high, nats)) is not None:
        return panels, True
    cuts = _first_cuts(mixtures, low, high, radii, nats)
    lows, highs, kept = cuts[:-1], cuts[1:], []
    for _ in range(_MAX_ROUNDS):
        survey = _PanelTerms(mixtures, lows, highs, nats)
        panels = survey.panels(survey.degrees())
        matters = panels.nats > 0
        fits = panels.degrees <= np.minimum(0.8 * panels.nats + 12, max_degree(nats / math.log(2)))
        kept.append(panels.where(matters & fits))
        lows, highs = lows[matters & ~fits], highs[matters & ~fits]
        if not len(lows):
            return LinePanels(*map(np.concatenate, zip(*kept, strict=True))), False
        if len(lows) > _MAX_PANELS:
            break
        middles = (lows + highs) / 2
        lows, highs = np.concatenate([lows, middles]), np.concatenate([middles, highs])
    return None


def _radii(mixtures: GaussianTerms, nats: float) -> np.ndarray:
    """How far from its mean each term of p matters, allowing for the size of log(p/q) there."""
    heights, curvatures = mixtures.log_heights[: mixtures.in_p], mixtures.curvatures[: mixtures.in_p]
    farthest = 2 * abs(mixtures.means).max() + 2 * math.sqrt(nats / curvatures.min())
    largest_log = 4 + abs(mixtures.log_heights).max() + mixtures.curvatures.max() * farthest**2
    room = math.log(len(heights) * largest_log)
    return np.sqrt(np.maximum(nats + room + heights - np.log(curvatures) / 2, 1) / curvatures)


def _trapezoid(mixtures: GaussianTerms, low: float, high: float, nats: float) -> LinePanels | None:
    """The panels of one trapezoid rule; None if it would need more nodes than Legendre's rules.

    Its error is the integrand's size at a distance y from the real line, times exp(-2πy/step). That distance
    may vary along x.
    """
    # Legendre's rules take about a third as many nodes as this, and each costs three times as much.
    # At many digits, finding their nodes costs more still.
    budget = 3 * nats * (1 + len(mixtures.means)) + nats**2 / 50
    if (high - low) * math.sqrt(nats * mixtures.curvatures.max()) / math.pi > budget:
        return None
    boxes = math.ceil(0.8 * nats) + 8
    cuts = low + (high - low) / boxes * np.arange(boxes + 1)
    heights = _HEIGHTS * (high - low) / budget * nats / (2 * math.pi)
    step = _PanelTerms(mixtures, cuts[:-1], cuts[1:], nats + math.log(boxes)).step(heights)
    if not step * budget > high - low:
        return None
    fraction, exponent = math.frexp(min(step, (high - low) / 32))
    count = 32 if high - low < 400 * step else 64 if high - low < 1500 * step else 128
    # The width has few bits, so that its multiples are exact.
    width = math.ldexp(math.floor(fraction * 128), exponent - 7) * count
    start = round(low / width * 256 - 1) * width / 256
    cuts = start + width * np.arange(math.ceil((high - start) / width) + 1)
    panels = _PanelTerms(mixtures, cuts[:-1], cuts[1:], nats).panels(np.full(len(cuts) - 1, count))
    return panels.where(panels.nats > 0)


def _first_cuts(terms: GaussianTerms, low: float, high: float, radii: np.ndarray, nats: float) -> np.ndarray:
    """A few equal panels, and cuts around each feature so narrow that bisection would be slow to find it."""
    cuts = [low + (high - low) * at / _FIRST_PANELS for at in range(_FIRST_PANELS + 1)]
    zones = list(zip(terms.means.tolist(), radii.tolist(), strict=False))
    narrow = _NARROW * (high - low)
    if 2 * terms.curvatures.max() * (high - low) * narrow > nats:
        zones += _crossovers(terms, nats)  # up to twice as fast as finding them by bisection
    for centre, radius in zones:
        if 0 < radius < narrow and low < centre < high:
            cuts += cuts_across(centre, radius, radius / 2)
    return np.array(sorted(set(cuts)))


def cuts_across(centre: float, radius: float, spacing: float) -> list[float]:
    """Even cuts that cover a zone. They are multiples of a power of two, so that near zones share them."""
    step = 2.0 ** math.ceil(math.log2(spacing))
    first, last = math.floor((centre - radius) / step), math.ceil((centre + radius) / step)
    return [step * at for at in range(first, last + 1)]


def _crossovers(mixtures: GaussianTerms, nats: float) -> list[tuple[float, float]]:
    """(place, radius) of each zone in which one term of a mixture takes over from another."""
    zones: list[tuple[float, float]] = []
    for side in mixtures.sides:
        heights, means, curvatures = (column[side] for column in mixtures[:3])
        if len(means) == 1:
            continue
        first, second = np.nonzero(np.arange(len(means))[:, None] != np.arange(len(means)))
        # With u = x - means[first], the first term's log less the second's is a u^2 + b u + c.
        apart = means[second] - means[first]
        a, b = curvatures[second] - curvatures[first], -2 * curvatures[second] * apart
        c = heights[first] - heights[second] + curvatures[second] * apart**2
        slopes = np.sqrt(b * b - 4 * a * c)
        # The root at which the first falls behind.
        offsets = np.where(b > 0, -(b + slopes) / (2 * a), 2 * c / (slopes - b))
        places = means[first] + offsets
        top = (heights - curvatures * (places[:, None] - means) ** 2).max(axis=1)
        leading = heights[first] - curvatures[first] * offsets**2 > top - 1 - 1e-9 * abs(top)
        leading &= (slopes > 0) & np.isfinite(places)
        zones += zip(places[leading].tolist(), ((nats + 8) / slopes[leading]).tolist(), strict=True)
    return zones


def _quadratic_max(value: np.ndarray, slope: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """The largest of value + slope s + curvature s^2 for s from -1 to 1."""
    slope = abs(slope) + 1e-300
    place = slope / np.maximum(-2 * curvature, slope)
    return value + place * (slope + curvature * place)


class _PanelTerms:
    """The terms' log-densities on some panels, from which come bounds on the error of a rule.

    Each is a quadratic in s, which runs from -1 to 1 over a panel. Arrays are [coefficient, term, panel];
    bounds on regions of the complex plane are [term, region, panel].
    """

    def __init__(self, mixtures: GaussianTerms, lows: np.ndarray, highs: np.ndarray, nats: float) -> None:
        self.lows, self.highs, self.sides = lows, highs, mixtures.sides
        heights, means, curvatures = (column[:, None] for column in mixtures[:3])
        self.half = (highs - lows) / 2
        offset = (lows - means) + self.half
        value, slope = heights - curvatures * offset**2, -2 * curvatures * offset * self.half
        terms = np.array([value, slope, -curvatures * self.half**2])
        (p, q), panels = mixtures.sides, np.arange(len(lows))
        p_leads, self.leads = terms[0, p].argmax(axis=0), terms[0, q].argmax(axis=0) + mixtures.in_p
        p_lead, q_lead = terms[:, None, p_leads, panels], terms[:, None, self.leads, panels]
        self.between = abs(p_lead - q_lead)[:, 0]
        # Each term over the lead of its mixture, and then p's own terms.
        self.terms = np.concatenate([terms[:, p] - p_lead, terms[:, q] - q_lead, terms[:, p]], axis=1)
        self.count = len(means)
        tops = _quadratic_max(*self.terms)
        self.allowance = nats + np.log(2 * self.count * self.half)
        log_ratio = np.log(self.between.sum(axis=0) + 2 * tops[: self.count].max(axis=0) + 8)
        size = tops[self.count :].max(axis=0) + self.allowance
        self.nats = size + log_ratio
        effects = [tops[self.count :] + (self.allowance + log_ratio), tops[: self.count][q] + size]
        self.live = np.concatenate(effects) > 0
        self.live[p_leads, panels] = self.live[self.leads, panels] = True
        self.terms[0, ~np.concatenate([self.live, self.live[p]])] = -np.inf

    def panels(self, degrees: np.ndarray) -> LinePanels:
        return LinePanels(self.lows, self.highs, degrees, self.nats, self.live.T, self.leads)

    def degrees(self) -> np.ndarray:
        """The degree of Gauss-Legendre rule that each panel needs, from its best Bernstein ellipse."""
        value, slope, curvature = self.terms[:, :, None]
        # At along cos(a) + i across sin(a), the real part is a quadratic in cos(a).
        real = value - curvature * _ACROSS**2, slope * _ALONG, curvature * (_ALONG**2 + _ACROSS**2)
        tops = _quadratic_max(*real)
        sizes = self._sizes(tops, _ALONG, _ACROSS, _ALONG * _ACROSS)
        return ((sizes + np.log(4 * _RHOS / (_RHOS - 1))) / (2 * np.log(_RHOS))).min(axis=0)

    def step(self, heights: np.ndarray) -> float:
        """The step that the trapezoid rule needs, from the best rectangle of these heights on each panel."""
        across = heights / self.half
        tops = _quadratic_max(*self.terms)[:, None] + np.maximum(-self.terms[2, :, None], 0) * across**2
        sizes = self._sizes(tops, 1 + across, across, 2 * across) + 1
        steps = (2 * math.pi * heights / np.maximum(sizes, 1)).max(axis=0)
        return float(steps.min(where=self.nats > 0, initial=np.inf))

    def _sizes(self, tops: np.ndarray, radius: Any, across: np.ndarray, square: np.ndarray) -> np.ndarray:
        """The log of the integrand's size over the tolerance; infinite where p or q may have a zero.

        On each region |s| is at most `radius`, Im s is at most `across`, and Im s^2 is at most `square`.
        """
        ratios, (value, slope, curvature) = tops[: self.count], self.between
        log_ratio = np.log(value + radius * (slope + radius * curvature) + 2 * ratios.max(axis=0) + 16)
        sizes = tops[self.count :].max(axis=0) + self.allowance + log_ratio
        for side in self.sides:
            if len(own := ratios[side]) > 1:
                # There is no zero if the lead outweighs the rest, or if all that count lie in a half-plane.
                outweighs = np.exp(own.clip(-30, 1)).sum(axis=0) < 1.9
                counted = self.terms[1:, : self.count][:, side, None] * (own > math.log(0.05 / len(own)))
                slopes, curvatures = counted.max(axis=1) - counted.min(axis=1)
                sizes[~(outweighs | (across * slopes + square * curvatures < 3))] = np.inf
        return sizes


def in_floats(mixtures: GaussianTerms, panels: LinePanels, degree: int) -> tuple[float, float, float]:
    """The integrals of p, of p log(p/q) and of its terms' sizes: by another rule, with no term left out."""
    nodes, weights = _float_rule(degree)
    half = (panels.highs - panels.lows)[:, None] / 2
    offsets = (panels.lows[:, None] - mixtures.means[:, None, None]) + half * (1 + nodes)
    logs = mixtures.log_heights[:, None, None] - mixtures.curvatures[:, None, None] * offsets**2

    def log_sum(terms: np.ndarray) -> np.ndarray:
        top = terms.max(axis=0)
        return top + np.log(np.exp(np.maximum(terms - top, -60)).sum(axis=0))

    log_p, log_q = (log_sum(logs[side]) for side in mixtures.sides)
    masses = np.exp(log_p) * half * weights
    return masses.sum(), np.vdot(masses, log_p - log_q), np.vdot(masses, abs(log_p) + abs(log_q) + 1)


class GaussianTerm(NamedTuple):
    """One weighted component, as exp(log_height - curvature (x - mean)^2)."""

    log_height: arb
    mean: arb
    curvature: arb

    def on_panel(self, start: arb, half: arb) -> arb_poly:
        """Its log as a polynomial in s, which runs from -1 to 1 over the panel."""
        offset = start - self.mean + half
        pull = self.curvature * offset
        return arb_poly([self.log_height - pull * offset, -2 * pull * half, -self.curvature * half * half])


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
            has_all_mass = abs(mass - whole) <= slack * whole + 8 * error
            if has_all_mass and abs(ball - check) <= slack * size + 8 * error:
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
            rule = (
                trapezoid(degree) if is_trapezoid else legendre(round_degree(degree), most, request.deadline)
            )
            start = arb(low)
            half = (high - start) / 2
            logs = {at: terms[at].on_panel(start, half) for at, matters in enumerate(live) if matters}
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
