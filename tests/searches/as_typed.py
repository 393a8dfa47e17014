"""Rewritten formulas against the same ones as typed: no rewrite may cost digits, in any regime.

The reference is mpmath, with Wilkinson's bound on the error of plain floats, which also covers the rounding
of the inputs. Run: python -m tests.searches.as_typed COUNT [FIRST_SEED [WAY ...]]
"""

import random
import sys
from functools import cache

import mpmath as mp
import numpy as np
import sympy as sp

import symbcpd as sc
from symbcpd.kernels.callables import vectorise
from tests.export.running import model

VARIABLES = sp.symbols("x y z", real=True)
# U, V and W stand for arguments, and K for a constant.
TERMS = """
exp(-U); exp(U); exp(-U^2/2); U*exp(-V); U^K; (1 + U)^K; (1 + U)^(-K); U^V; (1 + U)^V; (1 - U)^V; erf(U)
erfc(U); (1 + erf(U))/2; tanh(U); log(U); log(1 + U); log(1 + exp(U)); U*log(V); 1/(1 + exp(-U))
exp(U)/(exp(U) + exp(V)); exp(-(U - V)^2/(2*W^2))/W; exp(-(U/V)^K); K*(U/V)^W*exp(-(U/V)^(W + 1))/V
(U - V)^2; (U - K)^3; U^2; U*V; U; 1/U; U/(U + V); 1/(1 + U); (U - V)/(U + V); U/(1 + U^2); 1/(U - V)
sqrt(U); sqrt(U^2 + V^2); sqrt(1 + U); sin(U); cos(U); sin(U)^2; sin(U)/U; atan(U); cosh(U); sinh(U)
log(cosh(U)); U*coth(U); (1 - exp(-U))^K; exp(-exp(-U)); exp(-U)*cos(V); loggamma(U); K^U
(exp(U) - 1)/U; U^K/(V^K + U^K); log(U/V); (U - V)*(U - W); exp(-U)*(1 + U); log(1 - exp(-U))
"""
TERMS = TERMS.strip().replace("\n", "; ").split("; ")
ARGUMENTS = ["x"] * 5 + ["y"] * 3 + ["z", "z", "2*x", "x*y", "x/y", "x - y", "x + y", "x - 1", "x + 1", "-x"]
ARGUMENTS += ["x^2", "y^2 + 1", "x + 1/1000"]  # of a known sign, or a constant apart
WEIGHTS = ["1, -1"] * 6 + ["1, 1", "1, 1, -2", "3/10, 7/10, -1", "1, -1, 1", "z, 1 - z", "z, -z", "1, -y"]
WEIGHTS += ["1, -1, -1, 1", "1/2, 1/2", "2, -1", "1", "-1", "1, -1, 2, -1, -1"]
OUTER = ["F"] * 8 + ["log(F)", "log(F)", "1 - (F)", "(F)/x", "(F)^2", "sqrt(F)", "exp(F)", "1/(F)", "(F)^y"]


def formula(rng):
    """A sum of terms, or a derivative of one. Terms of one kind cancel, as a sum does with its limit."""
    kinds, constant = rng.sample(TERMS, rng.choice([1, 1, 2, 3])), rng.choice(["2", "3", "1/2", "3/2", "7"])
    arguments, terms = rng.sample(ARGUMENTS, rng.choice([2, 4, 8])), []
    for weight in rng.choice(WEIGHTS).split(", "):
        term = rng.choice(kinds).replace("K", f"({constant})")
        for letter in "UVW":
            term = term.replace(letter, f"({rng.choice(arguments)})")
        terms.append(f"({weight})*({term})")
    total = parsed(" + ".join(terms))
    if rng.random() < 0.6:
        limit = total.xreplace(dict.fromkeys(rng.choice([VARIABLES, VARIABLES[:1]]), sp.S.Zero))
        total -= limit if limit.is_polynomial() and limit.is_finite else 1
    expr = parsed(rng.choice(OUTER).replace("F", str(total)))
    return expr.diff(rng.choice(VARIABLES[:2])) if rng.random() < 0.3 else expr


def parsed(text):
    return sp.sympify(text, {each.name: each for each in VARIABLES})


def point(rng):
    """Tiny, ordinary, far out or huge; nearly equal or not; with either sign."""

    def number():
        powers = rng.choice([(-14, -4), (-4, -1), (-1, 0.5), (-1, 0.5), (0.5, 1.6), (1.6, 2.8), (3, 10)])
        value = 10 ** rng.uniform(*powers if rng.random() < 0.93 else (-120, 120))
        value = value if rng.random() < 0.93 else rng.choice([0.0, 1.0, 2.0])
        return (1 + rng.choice([1, -1]) * value if value < 0.1 and rng.random() < 0.2 else value) * sign()

    def sign():
        return -1 if rng.random() < 0.15 else 1

    first, spread = number(), rng.choice([None, None, 1, 1, 1e-3, 1e-8, 1e-20])
    return [first * (1 + spread * rng.uniform(-0.6, 1)) if spread else number() for _ in VARIABLES]


SLOPES = {
    "exp": mp.exp,
    "log": lambda u: 1 / u,
    "erf": lambda u: mp.exp(-(u**2)),
    "erfc": lambda u: mp.exp(-(u**2)),
    "sin": mp.cos,
    "cos": mp.sin,
    "atan": lambda u: 1 / (1 + u**2),
    "sinh": mp.cosh,
    "cosh": mp.sinh,
    "tanh": lambda u: mp.cosh(u) ** -2,
    "coth": lambda u: mp.sinh(u) ** -2,
    "loggamma": mp.digamma,
}


def reference(expr, at):
    """The value and the error of plain floats; None where those fail, or the value is not real."""

    @cache
    def visit(part):
        """The value, and the error in units of the roundoff."""
        if part.is_Atom:
            value = mp.mpf(at[VARIABLES.index(part)] if part.is_Symbol else part.evalf(160))
            return value, 0 if part.is_Integer else abs(value)
        values, sizes = zip(*map(visit, part.args), strict=True)
        name = type(part).__name__
        takes_any = part.is_Add or part.is_Mul or isinstance(part, sp.log)
        if (not takes_any and abs(values[-1]) > 1e300) or ("gamma" in name and values[-1] < 0):
            raise ArithmeticError  # mpmath would take too long
        if part.is_Add:
            return mp.fsum(values), mp.fsum(sizes) + mp.fsum(values, absolute=True)
        if part.is_Mul:
            value = mp.fprod(values)
            slopes = [mp.fprod(values[:k] + values[k + 1 :]) for k in range(len(values))]
        elif part.is_Pow:
            value = values[0] ** values[1]
            slopes = [values[1] * values[0] ** (values[1] - 1), value and value * mp.log(abs(values[0]))]
        elif isinstance(part, sp.polygamma):
            value, slopes = mp.psi(*values), [0, mp.psi(values[0] + 1, values[1])]
        else:
            value, slopes = getattr(mp, name)(*values), [SLOPES[name](*values)]
        if not (isinstance(value, mp.mpf) and mp.isfinite(sum(map(abs, slopes)))):
            raise ArithmeticError
        if (
            sum(own > 2**46 * abs(each) + 1e-280 for each, own in zip(values, sizes, strict=True))
            > part.is_Mul
        ):
            raise ArithmeticError  # a bound of the first order fails here
        return value, abs(value) + mp.fdot(map(abs, slopes), sizes) + 2.0**-960

    with mp.workdps(160):
        try:
            value, size = visit(expr)
        except (ArithmeticError, TypeError, ValueError):
            return None
        return (float(value), float(size / 2**53)) if abs(value) < 1e300 else None


def slope(expr, variable):
    """The derivative by the chain rule alone. SymPy's would cancel like terms, which floats cannot."""
    if expr.is_Atom or not expr.has(variable):
        return sp.Integer(expr == variable)
    symbols = [each if each.is_Number else sp.Dummy() for each in expr.args]
    general, terms = expr.func(*symbols), []
    for symbol, part in zip(symbols, expr.args, strict=True):
        if part.has(variable):
            outer = sp.powsimp(general.diff(symbol)).xreplace(dict(zip(symbols, expr.args, strict=True)))
            terms.append(sp.Mul(outer, slope(part, variable), evaluate=False))
    return sp.Add(*terms, evaluate=False)


def by_vectorise(expr, points):
    yield expr, vectorise(VARIABLES, expr)(*np.transpose(points))


def by_lambdify(expr, points):
    function = sc.lambdify(VARIABLES, expr)
    yield expr, function(*np.transpose(points))
    for variable, found in zip(VARIABLES, function.jacobian(*np.transpose(points))[:, 0].T, strict=True):
        yield slope(expr, variable), found


def by_model(expr, points):
    """The formula as a rate, whose log is the log-likelihood of a wait of 0. Inputs have no gradient."""
    rate = {"parents": ["x"], "cpd": f"Exponential({str(expr).replace('E', 'exp(1)')})"}
    points[:] = [at for at in points if (right := reference(expr, at))[0] > 1e6 * right[1]]
    found, log = np.full((3, len(points)), np.nan), sp.log(expr, evaluate=False)
    for k, (x, y, z) in enumerate(points):
        try:
            network, data = model({"y": y, "z": z}, x={"input": True}, T=rate), {"x": [x], "T": [0.0]}
            gradient = network.gradient(data, backend="numpy")
            found[:, k] = network.loglik(data, backend="numpy"), gradient["y"], gradient["z"]
        except sc.LimitError:  # too many digits for the exact check of the parameters
            points[k] = None
    yield from zip([log, *(slope(log, each) for each in VARIABLES[1:])], found, strict=True)


WAYS = {"vectorise": by_vectorise, "lambdify": by_lambdify, "model": by_model}


def faults(expr, points, way):
    """Each result with 100 times the error of plain floats and under 12 digits; None for each other one."""
    points = [at for at in points if reference(expr, at)]
    if not points:
        return
    for which, (typed, values) in enumerate(WAYS[way](expr, points)):
        for at, value in zip(points, values, strict=True):
            if at and (found := reference(typed, at)):
                right, bound = found
                if abs(value - right) <= max(10 * bound, 1e-12 * abs(right)):
                    yield None
                    continue
                plain = sp.lambdify(VARIABLES, typed, ["scipy", {"coth": lambda u: 1 / np.tanh(u)}])
                with np.errstate(all="ignore"):
                    if not abs(value - right) <= 100 * (error := abs(plain(*np.array(at)) - right)):
                        yield (way, which, at, float(value), right) if np.isfinite(error) else None


def search(count, first=0, ways=("vectorise", "lambdify")):
    """The first fault of each formula, and how many results were compared."""
    wrong, compared = [], 0
    for seed in range(first, first + count):
        expr = formula(rng := random.Random(seed))
        if expr.is_number or expr.has(sp.nan, sp.zoo, sp.I, sp.sign, sp.Abs) or sp.count_ops(expr) > 80:
            continue
        points = [point(rng) for _ in range(40)]
        for way in ways:
            results = list(faults(expr, points, way))
            compared += len(results)
            wrong += [(seed, expr, *each) for each in results if each][:1]
    return wrong, compared


if __name__ == "__main__":
    found, total = search(*map(int, sys.argv[1:3]), *[sys.argv[3:]] if sys.argv[3:] else [])
    print(*found, f"{len(found)} faults in {total} results", sep="\n")
