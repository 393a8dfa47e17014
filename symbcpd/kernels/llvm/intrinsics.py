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

from symbcpd.kernels.loops.form import Number, Operand

Emit = Callable[..., Operand]
"""A `Builder.apply`, which each expansion takes before its operands."""

# The high part of log 2 ends in zeros, so that its product with an exponent is exact.
LN2_HIGH, LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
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


def polynomial(do: Emit, x: Operand, coefficients: Sequence[float]) -> Operand:
    """By second-order Horner's rule: the even and the odd powers apart, which halves the latency."""
    square = do("mul", x, x)
    halves = []
    for *lower, highest in (coefficients[1::2], coefficients[::2]):
        total: Operand | float = highest
        for coefficient in reversed(lower):
            total = do("fma", total, square, coefficient)
        halves.append(total)
    return do("fma", x, *halves)


def _power_and_rest(do: Emit, x: Operand, less: int) -> tuple[Operand, Operand]:
    """Range reduction: 2^(n - less) and a small r, where x = n log(2) + r. A subnormal power is 0."""
    # Adding this rounds to a whole number, and leaves the power's exponent bits at the low end.
    shifter = 1.5 * 2.0**52 + 1023 - less
    x = do("max", (less - 1023) * math.log(2), x)
    shifted = do("fma", x, 1 / math.log(2), shifter)
    rest = do("fma", do("sub", shifted, shifter), -math.log(2), x)
    return do("from_bits", do("shl", do("bits", shifted), 52)), rest


def _exp(do: Emit, x: Operand) -> Operand:
    """Results below 2^-1021 may be 0: many processors stall on subnormals."""
    # Half the power, since 2^1024 is not a float.
    half, rest = _power_and_rest(do, do("min", 710.0, x), less=1)
    return do("mul", polynomial(do, rest, [2 * coefficient for coefficient in _EXP]), half)


def _expm1(do: Emit, x: Operand) -> Operand:
    """Taylor's series near 0, where the subtraction would cancel."""
    near = do("mul", x, polynomial(do, x, [1 / math.factorial(n) for n in range(1, 15)]))
    return do("where", do("lt", do("mul", x, x), 0.25), near, do("sub", _exp(do, x), 1.0))


def _exp_nonpositive(do: Emit, x: Operand) -> Operand:
    power, rest = _power_and_rest(do, x, less=0)
    return do("mul", polynomial(do, rest, _EXP), power)


def _exp_by_division(do: Emit, x: Operand) -> Operand:
    """exp(x) for x <= 0, by a rational approximation. It needs fewer multiplications than the polynomial."""
    power, r = _power_and_rest(do, x, less=0)
    z = do("mul", r, r)
    odd = do("fma", do("add", z, _ODD[1]), z, _ODD[0])
    even = do("fma", do("fma", z, _EVEN[2], _EVEN[1]), z, _EVEN[0])
    return do("mul", do("div", do("fma", r, odd, even), do("fma", do("neg", r), odd, even)), power)


def exponent_and_fraction(do: Emit, x: Operand, excess: Operand | float = 0.0) -> tuple[Operand, Operand]:
    """n and f, where a normal x = 2^(n + excess) (1 + f), and 1 + f is between sqrt(1/2) and sqrt(2)."""
    lowest = _bits(math.sqrt(0.5))
    bits = do("add", do("bits", x), _bits(1.0) - lowest)
    exponent = do("from_bits", do("or", do("shr", bits, 52), _bits(2.0**52)))
    n = do("sub", exponent, do("add", excess, 2.0**52 + 1023))
    return n, do("sub", do("from_bits", do("add", do("and", bits, 2**52 - 1), lowest)), 1.0)


def log_of_parts(do: Emit, n: Operand, f: Operand) -> Operand:
    """n log(2) + log(1 + f)."""
    s = do("div", f, do("add", f, 2.0))
    z = do("mul", s, s)
    correction = do("fma", z, polynomial(do, z, _LOG), do("neg", f))
    return do("fma", n, LN2_HIGH, do("fma", s, correction, do("fma", n, LN2_LOW, f)))


def _log(do: Emit, x: Operand) -> Operand:
    subnormal = do("lt", x, 2.0**-1022)
    normal = do("mul", x, do("where", subnormal, 2.0**54, 1.0))
    result = log_of_parts(do, *exponent_and_fraction(do, normal, do("where", subnormal, 54.0, 0.0)))
    result = do("where", do("lt", x, math.inf), result, x)
    return do("where", do("le", x, 0.0), do("where", do("eq", x, 0.0), -math.inf, math.nan), result)


def _log1p(do: Emit, x: Operand) -> Operand:
    """log(1 + x), plus the first-order effect of what that sum rounded away."""
    rounded = do("add", x, 1.0)
    lost = do("div", do("sub", x, do("sub", rounded, 1.0)), rounded)
    return do("add", _log(do, rounded), do("where", do("isnan", lost), 0.0, lost))


def _scale(do: Emit, x: Operand, n: Operand) -> Operand:
    """x 2^n for a whole n up to 2000 in size. The power comes in two factors, since it may be no float."""
    shifter = 1.5 * 2.0**52 + 1023
    first = do("fma", n, 0.5, shifter)
    for shifted in (first, do("add", do("sub", n, do("sub", first, shifter)), shifter)):
        x = do("mul", x, do("from_bits", do("shl", do("bits", shifted), 52)))
    return x


def _modulo(do: Emit, n: Operand, m: Operand) -> Operand:
    rest = do("rem", n, m)
    return do("where", do("lt", rest, 0), do("add", rest, m), rest)


def _integer(do: Emit, x: Operand) -> Operand:
    fits = do("lt", do("abs", x), 2.0**63)
    return do("where", fits, do("truncate", x), -1)


def _hash(do: Emit, state: Operand, counter: Operand) -> Operand:
    """One round of SplitMix64."""
    z = do("add", state, do("mul", do("add", counter, 1), 0x9E3779B97F4A7C15))
    z = do("mul", do("xor", z, do("shr", z, 30)), 0xBF58476D1CE4E5B9)
    z = do("mul", do("xor", z, do("shr", z, 27)), 0x94D049BB133111EB)
    return do("xor", z, do("shr", z, 31))


def _unit(do: Emit, state: Operand) -> Operand:
    """(k + 1/2) / 2^52 for the hash's top 52 bits k. They become the mantissa of 1.0; the rest is exact."""
    return do("sub", do("from_bits", do("or", do("shr", state, 12), _bits(1.0))), 1 - 2.0**-53)


Expansions = dict[str, Callable[..., Operand]]

NEEDED: Expansions = {
    # Each of these two is one instruction on x86. A NaN in `b` is kept.
    "min": lambda do, a, b: do("where", do("lt", a, b), a, b),
    "max": lambda do, a, b: do("where", do("lt", b, a), a, b),
    "scale": _scale,
    "mod": _modulo,
    "integer": _integer,
    "hash": _hash,
    "unit": _unit,
    "isnan": lambda do, x: do("ne", x, x),
    "not": lambda do, truth: do("xor", truth, Number("truth", True)),
    "neg": lambda do, x: do("sub", -0.0 if x.kind == "real" else 0, x),
    "abs": lambda do, n: do("max", n, do("neg", n)),
}
UNFUSED: Expansions = {"fma": lambda do, a, b, c: do("add", do("mul", a, b), c)}


def faster(divides_quickly: bool) -> Expansions:
    """The expansions that are quicker than a call of the C library."""
    bounded = _exp_by_division if divides_quickly else _exp_nonpositive
    return {"exp": _exp, "expm1": _expm1, "exp_nonpositive": bounded, "log": _log, "log1p": _log1p}
