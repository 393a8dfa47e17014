"""Search for wrong normalising constants: `python -m tests.searches.totals [points] [seed]`.

Each formula is a wide background plus `w` times a peak of mass 1, whose place `m` and width `s` span many
orders of magnitude. So the total is 1 + w, and its log has the derivatives 0 in m and s, and 1/(1 + w) in w.
A result may be NaN, but never wrong.
"""

import sys

import numpy as np
import sympy as sp

from symbcpd.kernels.callables import vectorise
from symbcpd.symbolic.totals import log_total

x, m, s, w = sp.symbols("x m s w", real=True)
LINE, HALF_LINE, COUNTS = (-sp.oo, False), (sp.S.Zero, False), (sp.S.Zero, True)
BACKGROUNDS = {
    LINE: ["exp(-x**4)/(2*gamma(5/4))", "1/(pi*(1 + x**2))"],
    HALF_LINE: ["exp(-x)/sqrt(pi*x)", "(1 + x)**(-3/2)/2"],
    COUNTS: ["exp(-3)*3**x/factorial(x)", "1/((x + 1)*(x + 2))"],
}
PEAKS = {
    "exp(-(x - m)**2/s**2)/(s*sqrt(pi))": LINE,
    "exp(-x**2/s**2 + 2*m*x/s**2 - m**2/s**2)/(s*sqrt(pi))": LINE,
    "3*x**2*exp(-x**6/s**2 + 2*m*x**3/s**2 - m**2/s**2)/(s*sqrt(pi))": LINE,
    "cosh(x)*exp(-(sinh(x) - m)**2/s**2)/(s*sqrt(pi))": LINE,
    "s/(pi*(s**2 + (x - m)**2))": LINE,
    "exp(-Abs(x - m)/s)/(2*s)": LINE,
    "exp((x - m)/s - exp((x - m)/s))/s": LINE,
    "1/(2*s*cosh((x - m)/s)**2)": LINE,
    "exp(-(x - m)**2/s**2)*erfc(-5*(x - m)/s)/(s*sqrt(pi))": LINE,
    "Max(0, s - Abs(x - m))/s**2": LINE,
    "Piecewise((3*(s**2 - (x - m)**2)/(4*s**3), Abs(x - m) < s), (0, True))": LINE,
    "exp(-(log(x) - log(m))**2*m**2/s**2)*m/(x*s*sqrt(pi))": HALF_LINE,
    "(x/s)**(m/s)*exp(-x/s)/(s*gamma(m/s + 1))": HALF_LINE,
    "(1 + m/s)*(x/m)**(m/s)*exp(-(x/m)**(1 + m/s))/m": HALF_LINE,
    "m**x*exp(-m)/factorial(x)": COUNTS,
    "gamma(x + s)/(gamma(s)*factorial(x))*(m/(m + s))**x*(s/(m + s))**s": COUNTS,
}


def outcomes(peak, background, points, seed):
    """The inputs at which a result is wrong, and the share of the totals and of their derivatives found."""
    lo, is_sum = PEAKS[peak]
    formula = sp.sympify(f"{background} + w*({peak})", {"x": x, "m": m, "s": s, "w": w})
    total = log_total(formula, x, lo, sp.oo, is_sum)
    rng = np.random.default_rng(seed)
    place = 10 ** np.where(rng.random(points) < 0.8, rng.uniform(-3, 8, points), rng.uniform(8, 100, points))
    width, weight = (
        place * 10 ** rng.uniform(-rng.choice([3, 6, 20], points), 0),
        10 ** rng.uniform(-6, 2, points),
    )
    found = vectorise([m, s, w], [total, total.diff(w), total.diff(m)])(place, width, weight)
    spread = width if formula.has(s) else np.sqrt(place)
    errors = [found[:, 0] - np.log1p(weight), found[:, 1] * (1 + weight) - 1, found[:, 2] * spread]
    is_wrong = (np.abs(errors) > 1e-7).any(axis=0)
    is_ordinary = (place < 1e4) & (width > 1e-3 * place)
    wrong = np.column_stack([place, width, weight, *errors])[is_wrong]
    return wrong, np.isfinite(found).mean(axis=0), np.isfinite(found[is_ordinary]).mean(axis=0)


if __name__ == "__main__":
    points, seed = (int(each) for each in (*sys.argv[1:], *("200", "0")[len(sys.argv) - 1 :]))
    for peak, support in PEAKS.items():
        for background in BACKGROUNDS[support]:
            wrong, found, ordinary = outcomes(peak, background, points, seed)
            print(len(wrong), "wrong; found", found.round(2), "ordinary", ordinary.round(2), background, peak)
            print(*wrong[:2], sep="\n", end="\n" * bool(len(wrong)), flush=True)
