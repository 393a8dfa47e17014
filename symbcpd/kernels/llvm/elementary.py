"""The common functions of C's library as vector code, for processors with a fused multiply-add.

They are right at every argument, to the units in the last place that docs/lambdify.md lists. Where some lane
has a rare argument, such as a sine's past 2^30, the C library computes that lane.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from symbcpd.kernels.llvm import polynomials
from symbcpd.kernels.llvm.intrinsics import LN2_HIGH, LN2_LOW, exponent_and_fraction, log_of_parts, polynomial
from symbcpd.kernels.loops.tracing import Register, Traced

_ROUNDER = 1.5 * 2.0**52  # adding it rounds to a whole number, which the last bits then hold
_HALF_PI = (1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33)  # a sum of three floats
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156, -3617 / 122400)

where: Any = np.where
least: Any = np.minimum
greatest: Any = np.maximum


def _fma(a: Any, b: Any, c: Any) -> Traced:
    return next(each for each in (a, b, c) if isinstance(each, Traced)).apply("fma", a, b, c)


def _series(x: Traced, coefficients: Sequence[float]) -> Traced:
    return x.beside(polynomial(x.build.apply, x.value, coefficients))


def _with_sign(value: Traced, of: Traced) -> Traced:
    return value.apply("copysign", value, of)


def _unless_rare(is_rare: Traced, value: Traced, function: str, *arguments: Traced) -> Traced:
    """`value`, but the C library's `function` in the rare lanes; or for a log, its general expansion."""
    op = function if function.startswith("log") else f"C {function}"
    result = Register(value, function, value)
    with value.build.branch(is_rare.anywhere(), rare=True):
        result.set(where(is_rare, value.apply(op, *arguments), value))
    return result.get()


# Exponentials and powers


def _reduced(x: Traced, low: Traced | None = None) -> tuple[Traced, Traced]:
    """n and r, where x + low = n log(2) + r."""
    n = _fma(x, 1 / math.log(2), _ROUNDER) - _ROUNDER
    r = _fma(n, -LN2_HIGH, x)
    return n, _fma(n, -LN2_LOW, r) if low is None else r + _fma(n, -LN2_LOW, low)


def _exp(x: Traced, low: Traced | None = None) -> Traced:
    n, r = _reduced(greatest(-800.0, least(800.0, x)), low)
    return x.apply("scale", _fma(r * r, _series(r, polynomials.EXP), r) + 1, n)


def _expm1(x: Traced) -> Traced:
    """2^n (expm1(r) + 1 - 2^-n)."""
    n, r = _reduced(greatest(-40.0, least(800.0, x)))
    rest = 1 - x.apply("from_bits", x.apply("bits", (_ROUNDER + 1023) - least(60.0, n)) << 52)
    return x.apply("scale", _fma(r * r, _series(r, polynomials.EXP), r) + rest, n)


def _is_unusual(x: Traced) -> Traced:
    """Whether it is anything but a positive, normal, finite number."""
    return ~((x >= 2.0**-1022) & (x < np.inf))


def _log(x: Traced) -> Traced:
    do = x.build.apply
    value = x.beside(log_of_parts(do, *exponent_and_fraction(do, x.value)))
    return _unless_rare(_is_unusual(x), value, "log", x)


def _log1p(x: Traced) -> Traced:
    """The log of 1 + x, with what that sum rounded away put back into its fraction."""
    do, rounded = x.build.apply, x + 1
    n, f = map(x.beside, exponent_and_fraction(do, rounded.value))
    f = f + x.apply("scale", x - (rounded - 1), -n)
    return _unless_rare(_is_unusual(rounded), x.beside(log_of_parts(do, n.value, f.value)), "log1p", x)


def _long_log(x: Traced) -> tuple[Traced, Traced]:
    """log(x) as a sum of two floats, to about 60 bits."""
    n, f = map(x.beside, exponent_and_fraction(x.build.apply, x.value))
    d = f + 2
    inverse = 1 / d
    s = f * inverse
    s_low = _fma(-s, f - (d - 2), _fma(-s, d, f)) * inverse
    z = s * s
    tail = _fma(s * z, _series(z, polynomials.ATANH), _fma(n, LN2_LOW, 2 * _fma(s_low, z, s_low)))
    head = _fma(n, LN2_HIGH, 2 * s)
    tail = tail + (2 * s - _fma(n, -LN2_HIGH, head))
    high = head + tail
    return high, tail - (high - head)


def _times_log(y: Traced, x: Traced) -> tuple[Traced, Traced]:
    high, low = _long_log(x)
    product = y * high
    return product, _fma(y, low, _fma(y, high, -product))


def _pow(x: Traced, y: Traced) -> Traced:
    high, low = _times_log(y, abs(x))
    sign = where(np.floor(y) == y, where(np.floor(y * 0.5) == y * 0.5, 1.0, -1.0), np.nan)
    value = _exp(high, low) * where(x < 0, sign, 1.0)
    return _unless_rare(_is_unusual(abs(x)) | ~(abs(high) < 1e9), value, "pow", x, y)


def _sinh(x: Traced) -> Traced:
    e = _expm1(abs(x))
    return _unless_rare(abs(x) > 709, _with_sign(0.5 * (e + e / (e + 1)), x), "sinh", x)


def _cosh(x: Traced) -> Traced:
    e = _exp(abs(x))
    return _unless_rare(abs(x) > 709, _fma(0.5, e, 0.5 / e), "cosh", x)


def _tanh(x: Traced) -> Traced:
    e = _expm1(least(40.0, 2 * abs(x)))
    return _with_sign(e / (e + 2), x)


def _asinh(x: Traced) -> Traced:
    value = np.log1p(abs(x) + x * x / (1 + np.sqrt(_fma(x, x, 1.0))))
    return _unless_rare(abs(x) > 1e150, _with_sign(value, x), "asinh", x)


def _acosh(x: Traced) -> Traced:
    value = where(x < 1, np.nan, np.log1p(x - 1 + np.sqrt(_fma(x, x, -1.0))))
    return _unless_rare(x > 1e150, value, "acosh", x)


def _atanh(x: Traced) -> Traced:
    return _with_sign(0.5 * np.log1p(2 * abs(x) / (1 - abs(x))), x)


# Angles


def _trigonometric(function: str, x: Traced) -> Traced:
    """From the sine and cosine of r, where x = n pi/2 + r (Cody and Waite's reduction)."""
    shifted = _fma(x, 2 / math.pi, _ROUNDER)
    n, r = shifted - _ROUNDER, x
    for part in _HALF_PI:
        r = _fma(n, -part, r)
    z = r * r
    sine = _fma(r * z, _series(z, polynomials.SIN), r)
    cosine = _fma(z, _fma(z, _series(z, polynomials.COS), -0.5), 1.0)
    quarter = x.apply("bits", shifted)
    is_even = (quarter & 1) == 0
    if function == "tan":
        value = where(is_even, sine, -cosine) / where(is_even, cosine, sine)
    else:
        value = where(is_even, sine, cosine) if function == "sin" else where(is_even, cosine, sine)
        sign = ((quarter + 1 if function == "cos" else quarter) & 2) << 62
        value = x.apply("from_bits", x.apply("bits", value) ^ sign)
    return _unless_rare(abs(x) > 2.0**30, value, function, x)


def _atan2(y: Traced, x: Traced) -> Traced:
    """k pi/4 plus or minus the arctangent of a ratio that is at most tan(pi/8)."""
    is_steep = abs(x) < abs(y)
    small, large = where(is_steep, abs(x), abs(y)), where(is_steep, abs(y), abs(x))
    is_middle = small > large * (math.sqrt(2) - 1)
    t = where(is_middle, small - large, small) / where(is_middle, small + large, large)
    angle, k = _fma(t * (t * t), _series(t * t, polynomials.ATAN), t), where(is_middle, 1.0, 0.0)
    k = where(is_steep, 2 - k, k)
    angle, k = where(is_steep ^ (x < 0), -angle, angle), where(x < 0, 4 - k, k)
    value = _fma(k, _HALF_PI[0] / 2, _fma(k, _HALF_PI[1] / 2, angle))
    return _unless_rare((large > 1e300) | (large < 1e-300), _with_sign(value, y), "atan2", y, x)


# The error function and the gamma function


def _erfc_of_positive(x: Traced) -> Traced:
    x = least(28.0, x)
    scaled = _series(_fma(2 * x, 1 / (x + 4), -1.0), polynomials.ERFC)
    gauss = _exp(-(x * x), _fma(-x, x, x * x))
    return _fma(gauss, scaled, gauss) / _fma(2.0, x, 1.0)


def _erf(x: Traced) -> Traced:
    near = _fma(x, _series(x * x, polynomials.ERF), x)
    return where(abs(x) < 1, near, _with_sign(1 - _erfc_of_positive(abs(x)), x))


def _erfc(x: Traced) -> Traced:
    tail = _erfc_of_positive(abs(x))
    return where(x == 0, 1.0, where(x < 0, 2 - tail, tail))


def _gamma_parts(x: Traced) -> tuple[Traced, Traced, Traced]:
    """For x < 10: the log of gamma at the shift of x nearest to 2, and the product of the shifts' factors,
    which divides where x < 1.5. For x >= 10: the remainder of Stirling's series."""
    whole = np.floor(x + 0.5)
    f = x - whole
    product = where(whole == 0, _fma(x, x, x), where(whole == 1, x, 1.0))
    for k in range(1, 9):
        product = product * where(x < k + 1.5, 1.0, x - k)
    inverse = 1 / x
    return f * _series(f, polynomials.LOG_GAMMA), product, inverse * _series(inverse * inverse, _STIRLING)


def _lgamma(x: Traced) -> Traced:
    central, product, remainder = _gamma_parts(x)
    log = np.log(where(x < 10, product, x))
    far = _fma(x - 0.5, log - 1, remainder + (math.log(2 * math.pi) - 1) / 2)
    value = where(x < 10, central + where(x < 1.5, -log, log), far)
    return _unless_rare(x <= 0, value, "lgamma", x)


def _tgamma(x: Traced) -> Traced:
    central, product, remainder = _gamma_parts(x)
    high, low = _times_log(x - 0.5, x)
    exponent = high - x
    low = low + (high - exponent - x) + remainder
    value = _exp(where(x < 10, central, exponent), where(x < 10, 0.0, low))
    value = value * where(x < 10, where(x < 1.5, 1 / product, product), math.sqrt(2 * math.pi))
    # The C library's factorials are exact as far as floats hold them.
    is_rare = (x < 1e-300) | (x > 171) | ((x >= 10) & (x < 24) & (np.floor(x) == x))
    return _unless_rare(is_rare, value, "tgamma", x)


FUNCTIONS: dict[str, Callable[..., Traced]] = {
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
    "pow": _pow,
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "asinh": _asinh,
    "acosh": _acosh,
    "atanh": _atanh,
    **{name: partial(_trigonometric, name) for name in ("sin", "cos", "tan")},
    "asin": lambda x: _atan2(x, np.sqrt(_fma(-x, x, 1.0))),
    "acos": lambda x: _atan2(np.sqrt(_fma(-x, x, 1.0)), x),
    "atan": lambda x: _atan2(x, x.beside(1.0)),
    "atan2": _atan2,
    "erf": _erf,
    "erfc": _erfc,
    "lgamma": _lgamma,
    "tgamma": _tgamma,
}
