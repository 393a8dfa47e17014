"""Prints symbcpd/kernels/llvm/polynomials.py. Each polynomial interpolates at Chebyshev's nodes."""

from textwrap import wrap

import mpmath

mp = mpmath.MPContext()
mp.dps = 60
root = mp.sqrt


def scaled_erfc(w):
    x = 4 * (1 + w) / (1 - w)
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x) - 1


QUARTER, EIGHTH = (mp.pi / 4) ** 2 * 1.001, (root(2) - 1) ** 2 * 1.001
# name: (what it is, the function, the interval, the number of coefficients)
FITS = {
    "EXP": (
        "(exp(r) - 1 - r) / r^2, for |r| <= log(2) / 2",
        lambda r: (mp.expm1(r) - r) / r**2,
        (-0.3466, 0.34661),
        10,
    ),
    "ATANH": (
        "2 (atanh(s) - s) / s^3 in powers of s^2, for |s| <= 3 - sqrt(8)",
        lambda z: 2 * (mp.atanh(root(z)) - root(z)) / z**1.5,
        (0, 0.02944),
        8,
    ),
    "SIN": (
        "(sin(r) - r) / r^3 in powers of r^2, for |r| <= pi / 4",
        lambda z: (mp.sin(root(z)) - root(z)) / z**1.5,
        (0, QUARTER),
        6,
    ),
    "COS": (
        "(cos(r) - 1 + r^2 / 2) / r^4, likewise",
        lambda z: (mp.cos(root(z)) - 1 + z / 2) / z**2,
        (0, QUARTER),
        6,
    ),
    "ATAN": (
        "(atan(t) - t) / t^3 in powers of t^2, for |t| <= sqrt(2) - 1",
        lambda z: (mp.atan(root(z)) - root(z)) / z**1.5,
        (0, EIGHTH),
        11,
    ),
    "ERF": (
        "erf(x) / x - 1 in powers of x^2, for |x| <= 1",
        lambda z: mp.erf(root(z)) / root(z) - 1,
        (0, 1),
        12,
    ),
    "ERFC": (
        "(1 + 2x) erfcx(x) - 1 in powers of (x - 4) / (x + 4), for 0 <= x <= 28",
        scaled_erfc,
        (-1, 0.75),
        23,
    ),
    "LOG_GAMMA": (
        "loggamma(2 + f) / f, for |f| <= 1/2",
        lambda f: mp.loggamma(2 + f) / f,
        (-0.5, 0.50001),
        19,
    ),
}

if __name__ == "__main__":
    print('"""Coefficients, lowest first, as tests/kernels/llvm/fit_polynomials.py prints them."""')
    print("\n# fmt: off")
    for name, (meaning, function, interval, count) in FITS.items():
        text = ", ".join(repr(float(each)) for each in mp.chebyfit(function, interval, count)[::-1])
        print(
            f"# {meaning}", f"{name} = (", *(f"    {line}" for line in wrap(text + ",", 104)), ")", sep="\n"
        )
