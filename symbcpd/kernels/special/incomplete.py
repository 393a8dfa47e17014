"""The incomplete gamma and beta functions and the exponential integrals, in logs.

The smaller tail is a prefactor times an integral of ordinary size, and the other tail is its complement.
Quadrature takes as long for a shape of 1e12 as for one of 2, and gives the derivatives in the shapes too.
"""

import numpy as np

from symbcpd.kernels.special.runtime import Array, Arrays, elementwise, repeat
from symbcpd.kernels.special.sums import digamma_less_log, half_line, log_poisson, log_ratio


def both_tails(is_upper: Array, own: Arrays, at_end: Arrays, is_valid: Array) -> Arrays:
    """The log of the lower tail with its derivatives, and then those of the upper, from one tail's `own`.

    `at_end` says where that tail is empty, and gives the other's last derivative there.
    """
    log, *slopes = own
    rest = np.where(log < -0.7, np.log1p(-np.exp(log)), np.log(-np.expm1(log)))
    odds = np.exp(log - rest)
    other = [rest, *(np.where(odds == 0, 0.0, -odds * each) for each in slopes)]
    other[-1] = np.where(at_end[0], at_end[1], other[-1])
    pairs = [(other[at], own[at]) for at in range(len(own))]
    pairs += [pair[::-1] for pair in pairs]
    return [np.where(is_valid, np.where(is_upper, *pair), np.nan) for pair in pairs]


def density_at_zero(shape: Array, height: Array) -> Array:
    """The limit of height x^(shape - 1)."""
    return np.where(shape == 1, height, np.where(shape < 1, np.inf, 0.0))


@elementwise
def log_gamma_tails(a: Array, x: Array) -> Arrays:
    """log P(a, x) with its derivatives in a and x, and then log Q(a, x) with its own."""
    is_upper = np.where(a < 1, a * np.log(x) + 0.7, x - a) >= 0
    is_inside = (a > 0) & (x > 0) & (x < np.inf)

    def integrand(u: Array) -> Arrays:
        """In t = x (1 + u) for the upper tail, and t = x exp(-u) for the lower; and log(t / x)."""
        log = np.where(is_upper, np.log1p(u), -u)
        return np.where(is_upper, (a - 1) * log - x * u, a * log - x * np.expm1(-u)), log

    integral, mean_log = half_line(integrand, 1, 1 / (1 + abs(x - a) + np.sqrt(a)), is_inside)
    log = np.where(is_inside, log_poisson(a, x, x - a) + np.log(a * integral), -np.inf)
    in_a = np.where(is_inside, log_ratio(x, a, x - a) + mean_log - digamma_less_log(a), 0.0)
    in_x = np.where(is_inside, np.where(is_upper, -1.0, 1.0) / (x * integral), 0.0)
    own = log, in_a, np.where(x == 0, np.inf, in_x)
    return both_tails(is_upper, own, (x == 0, -density_at_zero(a, 1.0)), (a > 0) & (x >= 0))


@elementwise
def log_beta_tails(a: Array, b: Array, x: Array) -> Arrays:
    """log I_x(a, b) with its derivatives in a, b and x, and then log(1 - I_x(a, b)) with its own."""
    n = a + b
    is_upper = x * (b + 1) > (1 - x) * (a + 1)
    # The upper tail is the lower one of the mirror image: I_z(p, q), with y = 1 - z.
    mirrored: Arrays = [
        np.where(is_upper, one, other) for one, other in ((b, a), (a, b), (1 - x, x), (x, 1 - x))
    ]
    p, q, z, y = mirrored
    excess, is_inside = q * z - p * y, (p > 0) & (q > 0) & (z > 0)

    def integrand(u: Array) -> Arrays:
        """At the t whose odds are exp(-u) times those of z; and log(t / z) and log((1 - t) / y)."""
        is_near_one = z > 0.9
        log = -np.log1p(np.where(is_near_one, y, z) * np.expm1(np.where(is_near_one, u, -u)))
        left, right = np.where(is_near_one, log, log - u), np.where(is_near_one, log + u, log)
        return p * left + q * right, left, right

    integral, left, right = half_line(integrand, 2, 1 / (1 + abs(excess) + np.sqrt(n * z * y)), is_inside)
    log = log_poisson(p, n * z, excess) + log_poisson(q, n * y, -excess) - log_poisson(n, n, 0.0)
    log = np.where(is_inside, log + np.log(p * integral * (q / n)), -np.inf)
    in_p = log_ratio(n * z, p, excess) + left - (digamma_less_log(p) - (whole := digamma_less_log(n)))
    in_q = log_ratio(n * y, q, -excess) + right - (digamma_less_log(q) - whole)
    way = np.where(is_upper, -1.0, 1.0)
    slopes = np.where(is_upper, in_q, in_p), np.where(is_upper, in_p, in_q), way / (z * y * integral)
    in_a, in_b, in_x = (np.where(is_inside, each, 0.0) for each in slopes)
    own = log, in_a, in_b, np.where(z == 0, way * np.inf, in_x)
    return both_tails(is_upper, own, (z == 0, -way * density_at_zero(p, q)), (a > 0) & (b > 0) & (z >= 0))


@elementwise
def log_expint(n: Array, x: Array) -> Arrays:
    """The log of the integral of exp(-x t) / t^n over t > 1, for n >= 0."""
    is_inside = (n >= 0) & (x > 0) & (x < np.inf)
    (integral,) = half_line(lambda u: [-n * np.log1p(u) - x * u], 0, 1 / (1 + x + n), is_inside)
    at_ends = np.where(x == 0, -np.log(np.maximum(n - 1, 0.0)), np.where(x == np.inf, -np.inf, np.nan))
    return (np.where(is_inside, np.log(integral) - x, at_ends),)


@elementwise
def exponential_integral(x: Array) -> Arrays:
    """Ei(x). For x > 0 it is the power series, and past 42 the asymptotic one."""
    is_far = x > 42

    def step(k: Array, term: Array, total: Array) -> Arrays:
        term = term * np.where(is_far, (k + 1) / x, x * (k + 1) / ((k + 2) * (k + 2)))
        return term > 2e-17 * total, term, total + term

    _, total = repeat(step, [1.0, 1.0], x > 0)
    half = np.exp(np.minimum(x, 800.0) / 2)
    positive = np.where(
        is_far, half * total / np.minimum(x, 800.0) * half, np.euler_gamma + np.log(x) + x * total
    )
    return (np.where(x > 0, positive, -np.exp(log_expint(1.0, -x)[0])),)
