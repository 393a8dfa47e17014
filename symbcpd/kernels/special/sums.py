"""The sums and integrals that several routines share."""

import numpy as np

from symbcpd.kernels.special.runtime import Array, Arrays, Function, repeat, special


def half_line(integrand: Function, count: Array, scale: Array, going: Array, spacing: Array = 0.1) -> Arrays:
    """The integral over u > 0 of exp(f), and the mean of each g under it, where f, *g = integrand(u).

    There are `count` of those. This is Takahasi and Mori's double exponential rule: the trapezoid rule in s,
    for u = scale exp(s - exp(-s)). The integrand must be nearly a power of u while u is well under `scale`.
    """

    def step(k: Array, total: Array, *moments: Array) -> Arrays:
        s = k * spacing - 4.4
        u = scale * np.exp(s - np.exp(-s))
        exponent, *values = integrand(u)
        term = u / scale * (1 + np.exp(-s)) * np.exp(exponent)
        added = (moments[at] + term * values[at] for at in range(count))
        return term >= 1e-18 * total, total + term, *added

    total, *moments = repeat(step, [0.0] * (1 + count), going)
    return total * spacing * scale, *(each / total for each in moments)


def log_ratio(m: Array, k: Array, excess: Array) -> Array:
    """log(m / k), where `excess` is m - k."""
    return np.where(abs(excess) < k / 2, np.log1p(excess / k), np.log(m) - np.log(k))


def log_poisson(k: Array, m: Array, excess: Array) -> Array:
    """log(m^k exp(-m) / k!) for real k > -1, where `excess` is m - k. For large k it is Loader's form."""
    v, r = excess / (m + k), 1 / (k * k)
    odd = 0.0  # (atanh(v) - v) / v
    for n in range(19, 1, -2):
        odd = (odd + 1 / n) * (v * v)
    logarithm = np.where(m / k > 1e-300, np.log(m / k), np.log(m) - np.log(k))
    deviance = np.where(abs(v) < 0.125, v * (excess - 2 * k * odd), excess - k * logarithm)
    stirling = (
        1 / 12 - r * (1 / 360 - r * (1 / 1260 - r * (1 / 1680 - r * (1 / 1188 - r * 691 / 360360))))
    ) / k
    plain = np.where(k == 0, 0.0, k * np.log(m)) - m - special.gammaln(k + 1)
    return np.where(k < 12, plain, -deviance - np.log(2 * np.pi * k) / 2 - stirling)


def bernoulli_weights() -> Arrays:
    """B(2n) / (2n)! for n = 1, 2, ..."""
    first = [1 / 12, -1 / 720, 1 / 30240, -1 / 1209600, 1 / 47900160, -691 / 1307674368000, 1 / 74724249600]
    return [*first, -3617 / 10670622842880000, 43867 / 5109094217170944000, -174611 / 802857662698291200000]


def euler_maclaurin(s: Array, a: Array) -> Arrays:
    """(head, far, size), where zeta(s, a) = head + far^(1 - s) / (s - 1), with an error near 1e-16 size."""
    terms = 10 + np.maximum(0.0, np.ceil(-a))
    (head,) = repeat(lambda k, total: (k + 1 < terms, total + np.power(a + k, -s)), [0.0], s + a > -np.inf)
    far = a + terms
    power = np.power(far, -s)
    term, tail = power * s / far, power / 2
    for n, weight in enumerate(bernoulli_weights()):
        tail = tail + weight * term
        term = term * ((s + (2 * n + 1)) / far) * ((s + (2 * n + 2)) / far)
    return head + tail, far, abs(head) + abs(term)


def digamma_less_log(a: Array) -> Array:
    """digamma(a) - log(a) for a > 0, which keeps its digits where a is large."""
    return np.where(a < 1, np.log(a + 10) - np.log(a), np.log1p(10 / a)) - euler_maclaurin(1.0, a)[0]


def unless_cancelled(value: Array, size: Array) -> Array:
    """A sum of terms of this size, or NaN if it has fewer than about 10 digits."""
    return np.where(size <= 1e6 * abs(value), value, np.nan)
