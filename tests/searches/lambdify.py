"""Random formulas through `sc.lambdify`, against mpmath: values, derivatives, and numbers against arrays.

python -m tests.searches.lambdify [COUNT [SEED]]
"""

import random
import sys

import mpmath
import numpy as np
import sympy as sp

import symbcpd as sc

x, y = sp.symbols("x y")
UNARY = [sp.exp, sp.sin, sp.cos, sp.tanh, sp.atan, sp.erf, sp.erfc, sp.sinh, sp.cosh, sp.asinh, sp.Abs]
UNARY += [
    lambda u: sp.log(1 + u**2),
    lambda u: sp.sqrt(sp.Max(0, u)),
    lambda u: 1 - sp.exp(-u),
    lambda u: u**7,
]
UNARY += [lambda u: sp.gamma(1 + sp.Abs(u)), lambda u: sp.log(sp.exp(u) + 1), lambda u: u - sp.sin(u)]
BINARY = [sp.Add, sp.Mul, sp.Min, sp.atan2, lambda u, v: u - v, lambda u, v: u / v]
BINARY += [lambda u, v: sp.Abs(u) ** v, lambda u, v: sp.exp(u) / (sp.exp(u) + sp.exp(v))]
BINARY += [
    lambda u, v: sp.Piecewise((u, x < y), (v, True)),
    lambda u, v: sp.log(sp.exp(u) + x**2 * sp.exp(v)),
]


def formula(rng, depth):
    if not depth:
        return rng.choice([x, y, x, y, x * y, 2 * x, y + sp.Rational(1, 3)])
    if rng.random() < 0.45:
        return rng.choice(UNARY)(formula(rng, depth - 1))
    return rng.choice(BINARY)(formula(rng, depth - 1), formula(rng, rng.randrange(depth)))


def faults(count, seed):
    """Each result that is far less accurate than SymPy's own, and how many results were compared."""
    found, compared = [], 0
    for case in range(seed, seed + count):
        rng = random.Random(case)
        try:
            expr = formula(rng, 3)
        except (ValueError, TypeError):  # SymPy cannot order some of what it builds
            continue
        if expr.has(sp.nan, sp.zoo, sp.I, sp.arg) or expr.is_number:
            continue
        ours, exact = sc.lambdify([x, y], expr), sp.lambdify([x, y], expr, "mpmath")
        points = np.random.default_rng(case).uniform(-1.5, 1.5, (2, 6))
        values, slopes = ours(*points), ours.jacobian(*points)[:, 0]
        for point, value, slope in zip(points.T.tolist(), values, slopes, strict=True):
            if not np.array_equal(ours(*point), value, equal_nan=True):
                found.append((case, expr, point, "alone", ours(*point), value))
            right = _exact(exact, point)
            if right is not None:
                compared += 1
                if not np.allclose([value, *slope], right, rtol=1e-7, atol=1e-11 * (1 + abs(right[0]))):
                    found.append((case, expr, point, [value, *slope], right))
    return found, compared


def _exact(function, point):
    """The value and both derivatives; None where they are not ordinary real numbers."""
    with mpmath.workdps(150):
        a, b, step = *map(mpmath.mpf, point), mpmath.mpf(10) ** -40
        try:
            value = function(a, b)
            right = [
                float(value),
                *(float((function(*at) - value) / step) for at in [(a + step, b), (a, b + step)]),
            ]
        except (ArithmeticError, TypeError, ValueError):
            return None
    return right if np.all(np.abs(right) < 1e100) else None


if __name__ == "__main__":
    wrong, total = faults(*[*map(int, sys.argv[1:]), *[200, 0][len(sys.argv) - 1 :]])
    print(*wrong, f"{len(wrong)} faults in {total} points", sep="\n")
