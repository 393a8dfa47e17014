"""Bessel functions of any real order. Where x is large beside the order, all take Hankel's expansion."""

import numpy as np

from symbcpd.kernels.special.runtime import Array, Arrays, elementwise, repeat, special
from symbcpd.kernels.special.sums import log_poisson


def hankel(order: Array, x: Array, unit: Arrays) -> Arrays:
    """Hankel's series in unit / x, for a complex unit.

    Gives where it applies; the real and imaginary sums of its terms t_k past the first; and that of k t_k.
    """

    def step(k: Array, re: Array, im: Array, real: Array, imaginary: Array, moment: Array) -> Arrays:
        ratio = (order - k - 0.5) * (order + k + 0.5) / (2 * (k + 1)) / x
        re, im = ratio * (unit[0] * re - unit[1] * im), ratio * (unit[0] * im + unit[1] * re)
        return abs(re) + abs(im) > 1e-18, re, im, real + re, imaginary + im, moment + (k + 1) * re

    is_far = x > 22 + order * order / 2
    return is_far, *repeat(step, [1.0, 0.0, 0.0, 0.0, 0.0], is_far)[2:]


def sin_pi(x: Array) -> Array:
    """sin(pi x), which is exactly 0 at whole numbers."""
    whole = np.floor(x + 0.5)
    return np.sin(np.pi * (x - whole)) * (1 - 2 * (whole - 2 * np.floor(whole / 2)))


@elementwise
def log_bessel_k(order: Array, x: Array) -> Arrays:
    """log K(order, x) + x. The integral of exp(order t - x cosh(t)) / 2, by trapezoids from its peak."""
    order = abs(order)
    is_far, rest, _, _ = hankel(order, x, (1.0, 0.0))
    larger = np.maximum(order, x)
    radius = larger * np.sqrt((order / larger) * (order / larger) + (x / larger) * (x / larger))
    rising, spacing = radius + order, 1 / np.sqrt(25 + 2.5 * radius)

    def step(k: Array, total: Array) -> Arrays:
        d = (k + 1) * spacing
        up, down = np.expm1(d) - d, np.expm1(-d) + d
        # x^2 exp(d) is taken in halves, so that it stays in range.
        half = x * np.exp(d / 2)
        falling = np.where(d < 40, x * (x / rising) * up, half * (half / rising))
        term = np.exp(-(rising * up + x * (x / rising) * down) / 2) + np.exp(-(rising * down + falling) / 2)
        return term > 1e-18 * total, total + term

    (total,) = repeat(step, [1.0], ~is_far & (x > 0))
    peak = np.where(order < x, np.arcsinh(order / x), np.log(rising) - np.log(x))
    near = np.log(total * spacing / 2) + order * (peak - order / (radius + x))
    return (np.where(is_far, np.log1p(rest) - np.log(x / (np.pi / 2)) / 2, np.where(x == 0, np.inf, near)),)


@elementwise
def log_bessel_i(order: Array, x: Array) -> Arrays:
    """log |I(order, x)| - x, its derivative in x, and the sign of I.

    Each term of the power series, times exp(-x), is a product of two Poisson probabilities. They are summed
    outward from the largest. A negative order is reflected through K.
    """
    nu, size = abs(order), abs(x)
    is_far, rest, _, moment = hankel(nu, size, (-1.0, 0.0))
    mean = size / 2
    top = np.floor(size * mean / (np.sqrt(nu * nu + size * size) + nu + 1e-30))

    def step(k: Array, up: Array, down: Array, total: Array, offset: Array) -> Arrays:
        up = up * (mean / (top + k + 1)) * (mean / (top + k + 1 + nu))
        down = np.where(k < top, down * ((top - k) / mean) * ((top - k + nu) / mean), 0.0)
        return up + down > 1e-18 * total, up, down, total + (up + down), offset + (k + 1) * (up - down)

    _, _, total, offset = repeat(step, [1.0, 1.0, 0.0, 0.0], ~is_far & (size > 0))
    near = log_poisson(top, mean, mean - top) + log_poisson(top + nu, mean, mean - top - nu) + np.log1p(total)
    log = np.where(is_far, np.log1p(rest) - (np.log(size) + np.log(2 * np.pi)) / 2, near)
    drift = 2 * top + nu + 2 * offset / (1 + total)
    slope = np.where(is_far, -(0.5 + moment / (1 + rest)) / size, np.where(drift == 0, 0.0, drift / size) - 1)

    weight = np.where(order < 0, 2 / np.pi * sin_pi(nu), 0.0)
    at = np.where(weight == 0, np.inf, size)  # at which the sums for K end at once
    log_k = log_bessel_k(nu, at)[0]
    slope_k = -np.exp(log_bessel_k(nu - 1, at)[0] - log_k) - nu / size - 1
    log_k = np.where(weight == 0, -np.inf, log_k - 2 * size)
    own, other = np.exp(np.minimum(log - log_k, 0.0)), weight * np.exp(np.minimum(log_k - log, 0.0))
    both = np.where(weight == 0, 1.0, own + other)
    log = np.where(weight == 0, log, np.maximum(log, log_k) + np.log(abs(both)))
    slope = np.where(weight == 0, slope, (own * slope + other * slope_k) / both)

    parity = np.where(x < 0, np.where(nu == np.floor(nu), sin_pi(nu + 0.5), np.nan), 1.0)
    log, slope = np.where(x < 0, log + 2 * size, log), np.where(x < 0, -2 - slope, slope)
    return log, slope, np.where(both < 0, -parity, parity)


@elementwise
def bessel_j(order: Array, x: Array) -> Arrays:
    """J(order, x), by Miller's backward recurrence for its ratios, normalised by Neumann's series."""
    is_whole, size = order == np.floor(order), abs(x)
    nu = np.where(is_whole, abs(order), order)
    is_far, p, q, _ = hankel(nu, size, (0.0, 1.0))
    cos, sin = sin_pi(nu / 2 + 0.75), sin_pi(nu / 2 + 0.25)
    far = np.cos(size) * ((1 + p) * cos + q * sin) + np.sin(size) * ((1 + p) * sin - q * cos)
    far = np.where(size == np.inf, 0.0, far * np.sqrt(2 / np.pi / size))

    n = np.floor(nu)
    fraction = nu - n
    start = np.ceil(np.maximum(size, n) + 13 * np.power(size, 1 / 3) + 10)

    def step(k: Array, ratio: Array, series: Array, product: Array) -> Arrays:
        at = start - k
        half = at / 2
        below = 2 * (fraction + at) - size * ratio
        ratio = size / np.where(below == 0, 1e-17, below)
        # By Horner's rule, the sum over m >= 1 of (fraction + 2m) gamma(fraction + m) / m! J(fraction + 2m).
        even = fraction + at + series * (fraction + half) / (half + 1)
        series = np.where(at > 0, ratio * np.where(half == np.floor(half), even, series), series)
        factor = np.where(at > 0, np.where(at <= n, ratio, 1.0), 1 / ratio)
        return at - 1 > np.minimum(n, 0.0), ratio, series, product * factor

    _, series, product = repeat(step, [0.0, 0.0, 1.0], ~is_far & (start < 1e5))
    near = np.power(size / 2, fraction) * np.exp(-special.gammaln(fraction + 1)) * (product / (1 + series))
    value = np.where(is_far, far, np.where(start < 1e5, near, np.nan))
    parity = np.where(is_whole, sin_pi(nu + 0.5), np.nan)
    return (value * np.where(x < 0, parity, 1.0) * np.where(is_whole & (order < 0), parity, 1.0),)
