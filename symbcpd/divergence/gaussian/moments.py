"""The divergence from one Gaussian p to a mixture that is mostly p, in any number of dimensions.

With q proportional to p (1 + Y), where Y is the sum of the leaks y_j = e_j g_j / p, it is
E φ(Y) - φ(E Y), for φ(y) = y - log(1 + y). Every moment of the leaks has a closed form.
"""

import math
from collections.abc import Mapping
from itertools import accumulate, combinations, product
from typing import Any

import sympy as sp
from flint import acb, arb, ctx

from symbcpd.divergence.gaussian.algebra import Normal, QuadraticForm, log_overlap
from symbcpd.divergence.integrands.log_ratios import GENERALISED_KL
from symbcpd.divergence.shares import Shares
from symbcpd.divergence.signs import held_log, known_sign
from symbcpd.quadrature.arithmetics import BALLS
from symbcpd.quadrature.errors import Deadline
from symbcpd.quadrature.rules import round_bits
from symbcpd.symbolic.balls import precision, sharp

_MAX_TERMS, _MAX_ORDER = 1000, 40
_MAX_WORK = 4_000_000  # nodes of the contour, times the cost of each
_FRACTIONS = (1, 0.5, 0.25)
_LEAST_FLOAT = -1e300


class Contamination:
    """KL(p ‖ q), where q is the Gaussian p with other Gaussians leaking in. At the working precision."""

    def __init__(self, shares: Shares[Normal]) -> None:
        self.shares = shares
        (own,) = (normal for normal, share in shares.items() if share.p != 0)
        others = [normal for normal in shares if normal != own]
        self.own = QuadraticForm.in_balls(own, own.mean)
        self.forms = [QuadraticForm.in_balls(normal, own.mean) for normal in others]
        self.sizes = [sharp(shares[normal].q) / sharp(shares[own].q) for normal in others]
        mean = sum(self.sizes, arb(0))
        self._of_mean = GENERALISED_KL.function(BALLS)(arb(1), 1 + mean, mean, mean.log1p)  # φ(E Y)
        self._known_norms: dict[float, list[arb]] = {}

    @staticmethod
    def applies_to(shares: Shares[Any]) -> bool:
        """Whether p is one part, and q is that and others, and neither has mass elsewhere."""
        in_p = [share for share in shares.values() if share.p != 0]
        if len(in_p) != 1 or len(shares) == 1:
            return False
        (own,) = in_p
        return own.p == 1 and own.q != 0 and sp.Add(*(share.q for share in shares.values())) == own.total

    def log_moment(self, powers: Mapping[int, Any]) -> Any:
        """log E of the product of y_j^powers[j]; not finite if it may diverge."""
        factors = [(1 - sum(powers.values()), self.own)] + [(n, self.forms[j]) for j, n in powers.items()]
        log_sizes = sum(power * self.sizes[j].log() for j, power in powers.items())
        return log_overlap(factors, lambda pivot: pivot.log()) + log_sizes

    def by_series(self, bits: int) -> arb:
        """From φ's Taylor series, whose remainder after Y^m is under Y^s / m for any s from m to m + 1."""
        total, best = -self._of_mean, arb(0, arb.pos_inf())
        variances = (norm * norm - size * size for norm, size in zip(self._norms(2), self.sizes, strict=True))
        tolerance = max(map(arb.abs_lower, variances)) * arb(2) ** -(bits + 12)
        for order in range(2, _MAX_ORDER):
            # Minkowski's inequality bounds each power of the sum.
            bounds = (sum(self._norms(order + part)) ** arb(order + part) / order for part in _FRACTIONS)
            remainder = next((bound for bound in bounds if bound.is_finite()), None)
            if remainder is None or not remainder < best.rad():
                break
            total += (-1) ** order * self._power_of_sum(order, tolerance) / order
            best = min(best, total + arb(0, remainder), key=arb.rad)
            if best.rel_accuracy_bits() >= bits or remainder < tolerance:
                break
        return best

    def _norms(self, power: float) -> list[arb]:
        """The L^power norm (E y^power)^(1/power) of each leak."""
        if power not in self._known_norms:
            logs = (self.log_moment({j: arb(power)}) for j in range(len(self.sizes)))
            self._known_norms[power] = [(log / power).exp() for log in logs]
        return self._known_norms[power]

    def _power_of_sum(self, order: int, tolerance: arb) -> arb:
        """E Y^order, multiplied out. Hölder's inequality bounds the many terms that are too small to find."""
        norms = self._norms(order)
        ranked = sorted(range(len(norms)), key=lambda j: norms[j].mid())
        sums = [arb(0), *accumulate(norms[j] for j in ranked)]
        total, found = arb(0), 0
        # An entry stands for ways * (the product of its powers) * (the sum of the `count` least)^left.
        waiting: list[tuple[dict[int, int], int, arb, int, int]] = [({}, 1, arb(1), len(ranked), order)]
        while waiting:
            powers, ways, size, count, left = waiting.pop()
            most = ways * size * sums[count] ** left
            if most < tolerance or found > _MAX_TERMS or (left and not count):
                total += most.union(arb(0))
            elif not left:
                total, found = total + ways * self.log_moment(powers).exp(), found + 1
            else:
                j = ranked[count - 1]
                for k in range(left + 1):
                    taken, more = powers | {j: k} if k else powers, ways * math.comb(left, k)
                    waiting.append((taken, more, size * norms[j] ** k, count - 1, left - k))
        return total

    def by_contours(self, bits: int, deadline: Deadline) -> arb:
        """As the sum of each E φ(y_j), by a contour integral, and a bound on what pairs add.

        Two leaks together add between 0 and E y_j^a y_k^b, for any a and b from 0 to 1 with a + b >= 1.
        """
        span = range(len(self.sizes))
        lines = [_MellinContour(self, j) for j in span]
        pairs = [(arb(a), arb(b)) for a, b in product((0, 0.25, 0.5, 0.75, 1), repeat=2) if a + b >= 1]
        together = arb(0)
        for j, k in combinations(span, 2):
            deadline.check()
            moments = (self.log_moment({j: a, k: b}) for a, b in pairs)
            together += min(moment.upper() for moment in moments if moment.is_finite()).exp()
        floor = max(line.least for line in lines) - bits * math.log(2)
        floor = max(floor, float(together.log()) - 8) if len(span) > 1 else floor
        alone = sum((line.integral(floor, deadline) for line in lines), arb(0))
        return alone - self._of_mean + together.union(arb(0))


class _MellinContour:
    """E φ(y) by Mellin's formula: -1/2π times the integral of π E[y^s] / (s sin πs) up a line 1 < Re s < 2.

    |E y^s| is at most E y^(Re s), whose log is convex; so the trapezoid rule has a bound in closed form.
    """

    def __init__(self, leaks: Contamination, which: int) -> None:
        self.leaks, self.which = leaks, which
        low, high = 1.0, 2.0
        for _ in range(40):  # the moments may diverge before the second
            middle = (low + high) / 2
            low, high = (middle, high) if self._log_moment(middle).is_finite() else (low, middle)
        fractions = [*(k / 16 for k in range(1, 16)), *(2.0**-k for k in (5, 7, 10, 14, 20))]
        places = sorted({1 + (low - 1) * share for part in fractions for share in (part, 1 - part)} - {1.0})
        logs = zip(places, map(self._log_moment, places), strict=True)
        self.log_moments = {place: log for place, log in logs if log.is_finite()}
        self.bound = min(log.upper() for log in (*self.log_moments.values(), self._log_moment(1.0)))
        self.least = max(float(self.bound), _LEAST_FLOAT)

    def _log_moment(self, power: float) -> arb:
        return self.leaks.log_moment({self.which: arb(power)})

    def integral(self, floor: float, deadline: Deadline) -> arb:
        """To within about exp(floor); or only as a bound, if that is below it or would take too long."""
        logs = self.log_moments.items()
        sizes = {at: float(log) - floor + 8 - math.log(-math.sin(math.pi * at)) for at, log in logs}
        strips = [(max(sizes[a], sizes[b]), a, b) for a, b in combinations(sizes, 2)] or [(math.inf, 1, 2)]
        nats, a, b = min(strips, key=lambda strip: strip[0] ** 2 / (strip[2] - strip[1]))
        work = nats**2 / (math.pi**2 * (b - a)) * len(self.leaks.own.matrix) ** 2 * max(1, nats / 200)
        if self.least < floor or not work < _MAX_WORK:
            return self.bound.exp().union(arb(0))
        with precision(round_bits(ctx.prec + nats / math.log(2))):
            leaks = Contamination(self.leaks.shares)
            line, step = (arb(a) + b) / 2, arb(math.pi * (b - a) / nats)
            count = math.ceil(nats / math.pi / float(step))
            total = arb(0)
            for k in range(count):
                deadline.check()
                s = acb(line, k * step)
                total += (leaks.log_moment({self.which: s}).exp() / (s * s.sin_pi())).real * (1 if k else 0.5)
            # The integrand is under most / cosh(πt) on the whole strip.
            most = max((self.log_moments[x].exp() / abs(arb(x).sin_pi())).upper() for x in (a, b))
            missed = most / (arb.pi() * (arb(b) - a) / step).expm1()
            beyond = 2 * most * step * (-arb.pi() * count * step).exp() / -(-arb.pi() * step).expm1()
            return -total * step + arb(0, missed + beyond)


def mean_product(own: Normal, first: Normal, second: Normal) -> sp.Expr | None:
    """The integral of first * second / own, as a formula; None unless it converges."""

    def log(pivot: sp.Expr) -> sp.Expr:  # symbols count as positive here, as an sd is
        return held_log(pivot) if known_sign(sp.posify(pivot)[0]) == 1 else sp.nan

    forms = (QuadraticForm.exact(normal, own.mean) for normal in (first, second, own))
    log_value = log_overlap(list(zip((1, 1, -1), forms, strict=True)), log)
    if log_value.has(sp.nan):
        return None
    return sp.exp(log_value if log_value.is_Rational else sp.expand(log_value))
