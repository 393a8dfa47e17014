"""Every scalar family and every divergence from their definitions, in plain mpmath."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import mpmath

mp = mpmath.mp.clone()
mp.dps = 40
exp, log, lgamma, pi, inf = mp.exp, mp.log, mp.loggamma, mp.pi, mp.inf
_FARTHEST = 2**15  # in the log of the distance to an end: what has not fallen off by then diverges


class Law(NamedTuple):
    log_density: Callable  # of x; for Beta, of x and 1 - x
    lo: object
    hi: object
    cuts: list  # its peak or kink, and the edges of its bulk; empty for a count


def _exp(x):
    """The exponential, kept from arguments on which mpmath would run out of memory."""
    return exp(min(x, 1e30)) if x > -1e30 else mp.zero


def _standard(centre, scale, constant, shape, lo=-inf):
    constant -= log(scale)
    cuts = [centre + k * scale for k in (-4, 0, 4)]
    return Law(lambda x, _: constant + shape((x - centre) / scale), lo, inf, cuts)


def _positive(scale, constant, shape):
    return _standard(0, scale, constant, shape, 0)._replace(cuts=[scale, 4 * scale])


def _log_beta(a, b):
    return lgamma(a) + lgamma(b) - lgamma(a + b)


def _log_choose(n, k):
    return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)


def _log_phi(z):
    return log(mp.ncdf(z)) if z > -1e20 else -z * z / 2


def _beta(a, b):
    constant = -_log_beta(a, b)
    return Law(lambda x, rest: constant + (a - 1) * log(x) + (b - 1) * log(rest), 0, 1, [a / (a + b)])


def _angle(mu, constant, shape):
    return Law(lambda x, _: constant + shape(mp.cos(x - mu)), 0, 2 * pi, [mu % (2 * pi)])


def _count(lo, hi, log_mass):
    return Law(lambda k, _: log_mass(k), lo, hi, [])


_ROOT = log(2 * pi) / 2
LAWS = {
    "Normal": lambda m, s: _standard(m, s, -_ROOT, lambda z: -z * z / 2),
    "Laplace": lambda m, b: _standard(m, b, -log(2), lambda z: -abs(z)),
    "Logistic": lambda m, s: _standard(m, s, 0, lambda z: -abs(z) - 2 * log(1 + _exp(-abs(z)))),
    "Cauchy": lambda m, g: _standard(m, g, -log(pi), lambda z: -log(1 + z * z)),
    "StudentT": lambda nu, m, s: _standard(
        m, s, -_log_beta(nu / 2, 0.5) - log(nu) / 2, lambda z: -(nu + 1) / 2 * log(1 + z * z / nu)
    ),
    "Gumbel": lambda m, s: _standard(m, s, 0, lambda z: -z - _exp(-z)),
    "SkewNormal": lambda m, s, a: _standard(m, s, log(2) - _ROOT, lambda z: _log_phi(a * z) - z * z / 2),
    "Exponential": lambda rate: _positive(1 / rate, 0, lambda z: -z),
    "Gamma": lambda k, s: _positive(s, -lgamma(k), lambda z: (k - 1) * log(z) - z),
    "ChiSquared": lambda k: LAWS["Gamma"](k / 2, mp.mpf(2)),
    "InverseGamma": lambda k, s: _positive(s, -lgamma(k), lambda z: -(k + 1) * log(z) - 1 / z),
    "InverseGaussian": lambda m, k: _positive(
        m, log(k / m) / 2 - _ROOT, lambda z: -1.5 * log(z) - k / m * (z - 1) ** 2 / (2 * z)
    ),
    "LogNormal": lambda m, s: _positive(
        exp(m), -_ROOT - log(s), lambda z: -(t := log(z)) - t * t / (2 * s * s)
    ),
    "Weibull": lambda s, k: _positive(s, log(k), lambda z: (k - 1) * (t := log(z)) - _exp(k * t)),
    "HalfNormal": lambda s: _positive(s, log(2) - _ROOT, lambda z: -z * z / 2),
    "Pareto": lambda m, a: _positive(m, log(a), lambda z: -(a + 1) * log(z))._replace(lo=m),
    "Beta": _beta,
    "Uniform": lambda a, b: Law(lambda x, _: -log(b - a), a, b, [(a + b) / 2]),
    "VonMises": lambda m, k: _angle(m, -log(2 * pi * mp.besseli(0, k)), lambda c: k * c),
    "WrappedCauchy": lambda m, r: _angle(
        m, log((1 - r * r) / (2 * pi)), lambda c: -log(1 + r * r - 2 * r * c)
    ),
    "Poisson": lambda r: _count(0, inf, lambda k: k * log(r) - r - lgamma(k + 1)),
    "Geometric": lambda p: _count(1, inf, lambda k: log(p) + (k - 1) * log(1 - p)),
    "NegativeBinomial": lambda r, p: _count(
        0, inf, lambda k: _log_choose(k + r - 1, k) + r * log(p) + k * log(1 - p)
    ),
    "Bernoulli": lambda p: LAWS["Binomial"](1, p),
    "Binomial": lambda n, p: _count(0, n, lambda k: _log_choose(n, k) + k * log(p) + (n - k) * log(1 - p)),
    "BetaBinomial": lambda n, a, b: _count(
        0, n, lambda k: _log_choose(n, k) + _log_beta(k + a, n - k + b) - _log_beta(a, b)
    ),
    "Hypergeometric": lambda total, m, n: _count(
        max(0, m + n - total),
        min(m, n),
        lambda k: _log_choose(m, k) + _log_choose(total - m, n - k) - _log_choose(total, n),
    ),
}


def law(family, *args):
    return LAWS[family](*(mp.mpf(str(each)) for each in args))


def mixture(*parts):
    """Of (weight, law) pairs."""
    weights, laws = [mp.mpf(str(weight)) for weight, _ in parts], [each for _, each in parts]

    def log_density(x, rest):
        logs = [
            log(w) + each.log_density(x, rest)
            for w, each in zip(weights, laws, strict=True)
            if each.lo <= x <= each.hi
        ]
        return max(logs) + log(mp.fsum(_exp(each - max(logs)) for each in logs)) if logs else -inf

    cuts = [cut for each in laws if each.cuts for cut in (*each.cuts, each.lo, each.hi) if mp.isfinite(cut)]
    return Law(log_density, min(each.lo for each in laws), max(each.hi for each in laws), cuts)


def _shannon(a, b):
    middle = max(a, b) + log((1 + _exp(-abs(a - b))) / 2)
    return sum(_exp(each) * (each - middle) for each in (a, b) if each > -inf) / 2


def _times_p(a, factor):
    return mp.zero if a == -inf else inf if factor == inf else _exp(a) * factor


def definition(name, order=None):
    """A term in log p and log q, and the divergence as a function of its integral."""
    if name == "renyi":
        order = mp.mpf(str(order))

        def power(a, b):
            if a == -inf or b == -inf:
                return inf if a > b and order > 1 else mp.zero
            return _exp(order * a + (1 - order) * b)

        return power, lambda total: log(total) / (order - 1)
    return {
        "kl": (lambda a, b: _times_p(a, a - b), mp.mpf),
        "cross_entropy": (lambda a, b: _times_p(a, -b), mp.mpf),
        "hellinger": (lambda a, b: _exp((a + b) / 2), lambda total: mp.sqrt(1 - total)),
        "jensen_shannon": (lambda a, b: _shannon(a, b) if max(a, b) > -inf else 0, mp.mpf),
        "total_variation": (lambda a, b: abs(_exp(a) - _exp(b)) / 2, mp.mpf),
    }[name]


def divergence(name, p, q, order=None):
    """To about five digits fewer than `mp.dps`, less what cancels."""
    term, finish = definition(name, order)
    return finish(_integral(term, p, q, name == "total_variation") if p.cuts else _sum(term, p, q))


def _sum(term, p, q):
    total, last_end = mp.zero, max(end for end in (p.hi, q.hi, 20) if end < inf) + 1
    for k in range(10**6):
        logs = [each.log_density(k, None) if each.lo <= k <= each.hi else -inf for each in (p, q)]
        total += (last := term(*logs))
        if total == inf or (k > 200 and last > 1e300):
            return inf
        if k > last_end and max(logs) < -20 and abs(last) <= abs(total) * mp.eps * 1e3:
            far = [each.log_density(10**9, None) if each.hi == inf else -inf for each in (p, q)]
            return total if abs(term(*far)) < 1 else inf  # it may rise again
    raise ArithmeticError("the sum has not settled")


def _integral(term, p, q, at_crossings):
    lo, hi = min(p.lo, q.lo), max(p.hi, q.hi)
    ends = {p.lo, p.hi, q.lo, q.hi}
    cuts, total = sorted(ends | {cut for cut in (*p.cuts, *q.cuts) if lo < cut < hi}), mp.zero
    for a, b in pairwise(cuts):
        sides = [each.log_density if each.lo <= a and b <= each.hi else lambda *_: -inf for each in (p, q)]
        # Toward an infinite end, or one where a density may be singular, the variable is a log.
        if mp.isinf(a) or mp.isinf(b):
            origin, side = (b, -1) if mp.isinf(a) else (a, 1)
            charts = [lambda t, o=origin, s=side: (o + s * ((u := exp(t)) - 1), None, u)]
        elif a == 0 == lo or b == 1 == hi:
            half = (b - a) / 2 if a == 0 and b == 1 == hi else b - a
            charts = [lambda t, h=half: ((u := h * exp(-t)), 1 - u, u)] * (a == 0)
            charts += [lambda t, h=half: (1 - (u := h * exp(-t)), u, u)] * (b == 1 == hi)
        else:
            total += _piece(term, sides, lambda x: (x, 1 - x, 1), a, b, at_crossings)
            continue
        for chart in charts:
            horizon = 2
            while not (size := abs(_value(term, sides, chart, mp.mpf(horizon)))) < mp.eps * 1e3:
                if (horizon := horizon * 2) > _FARTHEST or log(size) > 1e9:
                    return inf
            if not abs(_value(term, sides, chart, mp.mpf(60))) < 1e15:  # it may rise again
                return inf
            total += _piece(term, sides, chart, 0, horizon, at_crossings)
    return total


def _value(term, sides, chart, t):
    x, rest, jacobian = chart(t)
    return term(sides[0](x, rest), sides[1](x, rest)) * jacobian


def _piece(term, sides, chart, a, b, at_crossings):
    def gap(t):
        x, rest, _ = chart(t)
        return sides[0](x, rest) - sides[1](x, rest)

    cuts = [a, b]
    if at_crossings and mp.isfinite(gap(mp.mpf(a + b) / 2)):
        grid = [(t, gap(t)) for t in (a + (b - a) * (mp.mpf(k) / 48) ** 2 for k in range(49))]
        brackets = ((s, t) for (s, u), (t, v) in pairwise(grid) if u * v < 0)
        cuts[1:1] = (mp.findroot(gap, each, solver="anderson", verify=False) for each in brackets)
    return mp.fsum(_adaptive(lambda t: _value(term, sides, chart, t), *span) for span in pairwise(cuts))


def _adaptive(f, a, b, depth=0):
    value, error = mp.quad(f, [a, b], error=True, maxdegree=6)
    if mp.isinf(value) or error <= mp.eps * 1e4 * max(1, abs(value)) or depth > 12:
        return value
    return _adaptive(f, a, mp.mpf(a + b) / 2, depth + 1) + _adaptive(f, mp.mpf(a + b) / 2, b, depth + 1)
