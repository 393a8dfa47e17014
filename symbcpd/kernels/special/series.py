"""The zeta function and its relatives, and hypergeometric series."""

import numpy as np

from symbcpd.kernels.special.bessel import sin_pi
from symbcpd.kernels.special.runtime import Array, Arrays, elementwise, repeat, special
from symbcpd.kernels.special.sums import (
    bernoulli_weights,
    digamma_less_log,
    euler_maclaurin,
    half_line,
    log_poisson,
    unless_cancelled,
)


@elementwise
def hurwitz_zeta(s: Array, a: Array) -> Arrays:
    """zeta(s, a). Riemann's function, at a = 1, is reflected where s is negative."""
    is_reflected = (a == 1) & (s < -0.1)
    t = np.where(is_reflected, 1 - s, s)
    head, far, size = euler_maclaurin(t, a)
    value = head + np.power(far, 1 - t) / (t - 1)
    factor = sin_pi(s / 2) / np.pi * np.exp(special.gammaln(t) + s * np.log(2 * np.pi))
    return (np.where(is_reflected, factor * value, np.where(s < 0, unless_cancelled(value, size), value)),)


@elementwise
def hurwitz_zeta_slope(s: Array, a: Array) -> Arrays:
    """The derivative of zeta(s, a) in s, for a > 0: that of each term of `hurwitz_zeta`."""
    is_reflected = (a == 1) & (s < -0.1)
    t, far = np.where(is_reflected, 1 - s, s), a + 10
    (head,) = repeat(
        lambda k, total: (0 * a + k < 9, total - np.log(a + k) * np.power(a + k, -t)), [0.0], a > 0
    )
    log_far, power = np.log(far), np.power(far, -t)
    term, change, tail = power * t / far, power / far, -log_far * power / 2
    for n, weight in enumerate(bernoulli_weights()):
        tail = tail + weight * (change - log_far * term)
        one, other = (t + (2 * n + 1)) / far, (t + (2 * n + 2)) / far
        term, change = term * one * other, change * one * other + term * (one + other) / far
    slope = head + tail - np.power(far, 1 - t) / (t - 1) * (log_far + 1 / (t - 1))
    sine, growth = sin_pi(s / 2) / np.pi, np.log(2 * np.pi / t) - digamma_less_log(t)
    reflected = (sin_pi(s / 2 + 0.5) / 2 + sine * growth) * hurwitz_zeta(t, a)[0] - sine * slope
    reflected = reflected * np.exp(special.gammaln(t) + s * np.log(2 * np.pi))
    direct = np.where(s < 0, unless_cancelled(slope, abs(head) + abs(change)), slope)
    return (np.where(a > 0, np.where(is_reflected, reflected, direct), np.nan),)


@elementwise
def harmonic_number(n: Array, s: Array) -> Arrays:
    """The sum of k^-s for k from 1 to n, as zeta(s) - zeta(s, n + 1) with their poles taken together."""
    first, start, size = euler_maclaurin(s, 1.0)
    last, end, _ = euler_maclaurin(s, n + 1)
    span = np.log(end / start)
    integral = np.where(s == 1, span, np.power(start, 1 - s) * np.expm1((1 - s) * span) / (1 - s))
    value = first - last + integral
    return (np.where((s < 0) & (n != 0), unless_cancelled(value, size), value),)


@elementwise
def polylogarithm(s: Array, x: Array) -> Arrays:
    """Li(s, x) for x <= 1: its series, or the integral of t^s w / (1 - w)^2 / s! for w = x exp(-t)."""
    is_integral = (s >= -0.5) & (x < 1) & (x > -np.inf)
    order, level = np.minimum(s, 70.0), np.log(np.maximum(-x, 1.0))

    def integrand(t: Array) -> Arrays:
        gap = np.where(x > 0, 1 - x - x * np.expm1(-t), 1 - x * np.exp(-t))
        return [log_poisson(order, t, t - order) - 2 * np.log(gap) + level]

    scale = np.minimum(1 - x, 1.0)
    is_plain = (s < -0.5) | ((s > 70) & (abs(x) < 1e4))
    spacing = 1 / (8 + order / 4 + 2.5 * level)
    (integral,) = half_line(integrand, 0, scale, is_integral & (s <= 70), spacing)

    def step(k: Array, total: Array, size: Array) -> Arrays:
        term = np.power(x, k + 1) * np.power(k + 1, -s)
        return abs(term) > 1e-17 * np.maximum(1 - x, 1e-5) * size, total + term, size + abs(term)

    series = unless_cancelled(*repeat(step, [0.0, 0.0], is_plain & ((abs(x) < 1) | (s > 70))))
    value = np.where(is_integral & (s <= 70), np.maximum(x, -1.0) * integral, np.nan)
    value = np.where(is_plain & ((abs(x) < 1) | (s > 70)) & (x < 1), series, value)
    return (np.where(x == 1, np.where(s > 1, hurwitz_zeta(s, 1.0)[0], np.inf), value),)


@elementwise
def hypergeometric(log_factor: Array, x: Array, *parameters: Array) -> Arrays:
    """exp(log_factor) times the series. Its parameters come in pairs (above, below); oo is an absent one."""
    last_turn, growth, converges = 0 * x, 0 * x - 1, x == 0
    for at, each in enumerate(parameters):
        last_turn = np.maximum(last_turn, -each)
        growth = growth + np.where(each == np.inf, 0.0, -1.0 if at % 2 else 1.0)
        converges = converges if at % 2 else converges | ((each <= 0) & (each == np.floor(each)))
    converges = converges | (abs(x) < np.where(growth < 0, np.inf, np.where(growth == 0, 1.0, 0.0)))

    def step(k: Array, term: Array, total: Array, size: Array, shifts: Array) -> Arrays:
        ratio = x / (k + 1)
        for at, each in enumerate(parameters):
            factor = np.where(each == np.inf, 1.0, each + k)
            ratio = np.where(ratio == 0, 0.0, ratio / factor if at % 2 else ratio * factor)
        term = term * ratio
        total, size = total + term, size + abs(term)
        is_large = size > 2.0**500
        shrink = np.where(is_large, 2.0**-500, 1.0)
        is_going = (abs(term) > 1e-17 * (1 - abs(ratio)) * size) | (k < last_turn)
        is_going = is_going & (term != 0) & (size < np.inf)
        return is_going, term * shrink, total * shrink, size * shrink, shifts + np.where(is_large, 1.0, 0.0)

    _, total, size, shifts = repeat(step, [1.0, 1.0, 1.0, 0.0], converges)
    half = np.where(converges, np.exp((log_factor + shifts * (500 * np.log(2.0))) / 2), np.nan)
    return (
        np.where(total == 0, np.where(size < 100, 0.0, np.nan), unless_cancelled(total, size)) * half * half,
    )
