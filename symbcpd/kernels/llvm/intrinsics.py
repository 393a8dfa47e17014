"""Inline expansions: operations that processors lack, in terms of those they have.

These use a few more than the loop form: xor, shl and shr (logical); rem, the remainder with the
dividend's sign; truncate, for a real that fits; and bits and from_bits, which reinterpret.

exp, expm1, log and log1p are here since the C library takes one number at a time (4.2x for 16 Gaussian
states). The logs are within 2 units in the last place. exp(x) is within 4 + |x|, where rounding x itself
already costs up to |x|. The polynomials are near-minimax fits.
"""

import math
import struct
from collections.abc import Callable, Sequence

from symbcpd.kernels.loops.form import Builder, Number, Operand

# The high part of log 2 ends in zeros, so that its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
# exp(r) for |r| <= log(2) / 2
_EXP = (
    *(1.0, 1.0000000000000056, 0.4999999999999798, 0.16666666666564545),
    *(0.04166666666820436, 0.008333333382975, 0.0013888888528801456, 0.00019841173045597238),
    *(2.4801900436396688e-05, 2.763920473385284e-06, 2.7491964657031836e-07),
)
# tanh(r / 2) = r O(r^2) / E(r^2) for the same r. The leading coefficient of O is 1.
_ODD = (15132.619619703724, 420.30042413298963)
_EVEN = (30265.23923940745, 3362.7041182164658, 30.01501619592676)
# (2 atanh(s) / s - 2) / s^2, in powers of s^2, for |s| <= 3 - sqrt(8)
_LOG = (
    *(0.666666666666667, 0.39999999999899444, 0.2857142862600327, 0.22222211130259878),
    *(0.18182889455674947, 0.15331710618210773, 0.14616585424888623),
)


def _bits(x: float) -> int:
    return struct.unpack("q", struct.pack("d", x))[0]


def _polynomial(build: Builder, x: Operand, coefficients: Sequence[float]) -> Operand:
    """By second-order Horner's rule: the even and the odd powers apart, which halves the latency."""
    square = build.apply("mul", x, x)
    halves = []
    for *lower, highest in (coefficients[1::2], coefficients[::2]):
        total: Operand | float = highest
        for coefficient in reversed(lower):
            total = build.apply("fma", total, square, coefficient)
        halves.append(total)
    return build.apply("fma", x, *halves)


def _power_and_rest(build: Builder, x: Operand, less: int) -> tuple[Operand, Operand]:
    """Range reduction: 2^(n - less) and a small r, where x = n log(2) + r. A subnormal power is 0."""
    do = build.apply
    # Adding this rounds to a whole number, and leaves the power's exponent bits at the low end.
    shifter = 1.5 * 2.0**52 + 1023 - less
    x = do("max", (less - 1023) * math.log(2), x)
    shifted = do("fma", x, 1 / math.log(2), shifter)
    rest = do("fma", do("sub", shifted, shifter), -math.log(2), x)
    return do("from_bits", do("shl", do("bits", shifted), 52)), rest


def _exp(build: Builder, x: Operand) -> Operand:
    """Results below 2^-1021 may be 0: many processors stall on subnormals."""
    # Half the power, since 2^1024 is not a float.
    half, rest = _power_and_rest(build, build.apply("min", 710.0, x), less=1)
    return build.apply("mul", _polynomial(build, rest, [2 * coefficient for coefficient in _EXP]), half)


def _expm1(build: Builder, x: Operand) -> Operand:
    """Taylor's series near 0, where the subtraction would cancel."""
    do = build.apply
    near = do("mul", x, _polynomial(build, x, [1 / math.factorial(n) for n in range(1, 15)]))
    return do("where", do("lt", do("mul", x, x), 0.25), near, do("sub", _exp(build, x), 1.0))


def _exp_nonpositive(build: Builder, x: Operand) -> Operand:
    power, rest = _power_and_rest(build, x, less=0)
    return build.apply("mul", _polynomial(build, rest, _EXP), power)


def _exp_by_division(build: Builder, x: Operand) -> Operand:
    """exp(x) for x <= 0, by a rational approximation. It needs fewer multiplications than the polynomial."""
    do = build.apply
    power, r = _power_and_rest(build, x, less=0)
    z = do("mul", r, r)
    odd = do("fma", do("add", z, _ODD[1]), z, _ODD[0])
    even = do("fma", do("fma", z, _EVEN[2], _EVEN[1]), z, _EVEN[0])
    return do("mul", do("div", do("fma", r, odd, even), do("fma", do("neg", r), odd, even)), power)


def _log(build: Builder, x: Operand) -> Operand:
    """n log(2) + log(1 + f) with 1 + f between sqrt(1/2) and sqrt(2)."""
    do = build.apply
    subnormal = do("lt", x, 2.0**-1022)
    normal = do("mul", x, do("where", subnormal, 2.0**54, 1.0))
    lowest = _bits(math.sqrt(0.5))
    bits = do("add", do("bits", normal), _bits(1.0) - lowest)
    exponent = do("from_bits", do("or", do("shr", bits, 52), _bits(2.0**52)))
    n = do("sub", exponent, do("where", subnormal, 2.0**52 + 1023 + 54, 2.0**52 + 1023))
    f = do("sub", do("from_bits", do("add", do("and", bits, 2**52 - 1), lowest)), 1.0)
    s = do("div", f, do("add", f, 2.0))
    z = do("mul", s, s)
    correction = do("fma", z, _polynomial(build, z, _LOG), do("neg", f))
    small = do("fma", s, correction, do("fma", n, _LN2_LOW, f))
    result = do("where", do("lt", x, math.inf), do("fma", n, _LN2_HIGH, small), x)
    return do("where", do("le", x, 0.0), do("where", do("eq", x, 0.0), -math.inf, math.nan), result)


def _log1p(build: Builder, x: Operand) -> Operand:
    """log(1 + x), plus the first-order effect of what that sum rounded away."""
    do = build.apply
    rounded = do("add", x, 1.0)
    lost = do("div", do("sub", x, do("sub", rounded, 1.0)), rounded)
    return do("add", _log(build, rounded), do("where", do("isnan", lost), 0.0, lost))


def _minimum(build: Builder, a: Operand, b: Operand) -> Operand:
    """One instruction on x86. A NaN in `b` is kept."""
    return build.apply("where", build.apply("lt", a, b), a, b)


def _maximum(build: Builder, a: Operand, b: Operand) -> Operand:
    return build.apply("where", build.apply("lt", b, a), a, b)


def _modulo(build: Builder, n: Operand, m: Operand) -> Operand:
    rest = build.apply("rem", n, m)
    return build.apply("where", build.apply("lt", rest, 0), build.apply("add", rest, m), rest)


def _integer(build: Builder, x: Operand) -> Operand:
    fits = build.apply("lt", build.apply("abs", x), 2.0**63)
    return build.apply("where", fits, build.apply("truncate", x), -1)


def _hash(build: Builder, state: Operand, counter: Operand) -> Operand:
    """One round of SplitMix64."""
    do = build.apply
    z = do("add", state, do("mul", do("add", counter, 1), 0x9E3779B97F4A7C15))
    z = do("mul", do("xor", z, do("shr", z, 30)), 0xBF58476D1CE4E5B9)
    z = do("mul", do("xor", z, do("shr", z, 27)), 0x94D049BB133111EB)
    return do("xor", z, do("shr", z, 31))


def _unit(build: Builder, state: Operand) -> Operand:
    """(k + 1/2) / 2^52 for the hash's top 52 bits k. They become the mantissa of 1.0; the rest is exact."""
    do = build.apply
    return do("sub", do("from_bits", do("or", do("shr", state, 12), _bits(1.0))), 1 - 2.0**-53)


Expansions = dict[str, Callable[..., Operand]]

NEEDED: Expansions = {
    "min": _minimum,
    "max": _maximum,
    "mod": _modulo,
    "integer": _integer,
    "hash": _hash,
    "unit": _unit,
    "isnan": lambda build, x: build.apply("ne", x, x),
    "not": lambda build, truth: build.apply("xor", truth, Number("truth", True)),
    "neg": lambda build, x: build.apply("sub", -0.0 if x.kind == "real" else 0, x),
    "abs": lambda build, n: build.apply("max", n, build.apply("neg", n)),
}


def faster(divides_quickly: bool) -> Expansions:
    """The expansions that are quicker than a call of the C library."""
    bounded = _exp_by_division if divides_quickly else _exp_nonpositive
    return {"exp": _exp, "expm1": _expm1, "exp_nonpositive": bounded, "log": _log, "log1p": _log1p}
