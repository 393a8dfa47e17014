"""Claims built on nearly cancelling constants, against mpmath at 1,200 digits, or 6,000 if in doubt.

Run: python -m tests.searches.proofs COUNT [FIRST_SEED]

A formula is a tuple (operation, *parts), or a Fraction, or "x". It is given to the prover as text or as an
unevaluated SymPy object, and to mpmath as it is.
"""

import operator
import random
import sys
import time
from collections import Counter
from fractions import Fraction
from functools import lru_cache

import mpmath
import sympy as sp
from sympy.functions.elementary.piecewise import ExprCondPair

import symbcpd as sc

mp = mpmath.mp.clone()
mp.dps = 1200
X = sp.Symbol("x")
ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
ORDERS |= {"==": operator.eq, "!=": operator.ne}
SMOOTH = ("exp", "log", "sqrt", "sin", "cos", "tan", "atan", "asin", "acos", "sinh", "cosh", "tanh", "asinh")
SMOOTH += ("atanh", "erf", "erfc", "gamma")
ZERO, ONE, TWO = map(Fraction, range(3))
TRIED = tuple(map(Fraction, ("-3", "-1/7", "0", "1/1000", "1", "5/2")))


class Undefined(Exception):
    pass


def minus(a, b):
    """a - b, or 0 if they agree in nine tenths of the working digits."""
    return 0 * a if abs(a - b) <= mp.ldexp(max(1, abs(a)), -mp.prec * 9 // 10) else a - b


def snapped(a):
    return mp.nint(a) if minus(a, mp.nint(a)) == 0 else a


OPERATIONS = {
    "+": lambda a, b: minus(a, -b),
    "-": minus,
    "*": operator.mul,
    "/": operator.truediv,
    "^": operator.pow,
    "Abs": abs,
    "Max": max,
    "Min": min,
    "floor": lambda a: mp.floor(snapped(a)),
    "ceiling": lambda a: mp.ceil(snapped(a)),
    "pi": lambda: +mp.pi,
}


@lru_cache(maxsize=4096)
def value(formula, x=None):
    if formula == "x":
        return x
    if isinstance(formula, Fraction):
        return mp.mpf(formula.numerator) / formula.denominator
    name, *parts = formula
    if name == "if":
        return value(parts[1] if is_true(parts[0], x) else parts[2], x)
    args = [value(part, x if has_x(part) else None) for part in parts]
    try:
        found = (OPERATIONS.get(name) or getattr(mp, name))(*args)
    except (ZeroDivisionError, ValueError):
        raise Undefined from None
    if not isinstance(found, mp.mpf) or not mp.isfinite(found):
        raise Undefined
    return snapped(found)


def has_x(formula):
    return formula == "x" or (isinstance(formula, tuple) and any(map(has_x, formula[1:])))


def is_true(claim, x):
    mark, left, right = claim
    return ORDERS[mark](minus(value(left, x), value(right, x)), 0)


def holds(claim, x=None):
    try:
        return is_true(claim, x)
    except Undefined:
        return False


def text(formula):
    if not isinstance(formula, tuple):
        return f"({formula})"
    name, *parts = formula[0], *map(text, formula[1:])
    if name == "if":
        return "Piecewise(({1}, {0}), ({2}, True))".format(*parts)
    if name.isalpha():
        return f"{name}({', '.join(parts)})" if parts else name
    return f"({parts[0]} {name} {parts[1]})"


def sympy(formula):
    if not isinstance(formula, tuple):
        return X if formula == "x" else sp.Rational(formula)
    name, *parts = formula[0], *map(sympy, formula[1:])
    if name == "if":
        pairs = ((parts[1], parts[0]), (parts[2], sp.true))
        return sp.Basic.__new__(sp.Piecewise, *(sp.Basic.__new__(ExprCondPair, *pair) for pair in pairs))
    if name in ORDERS:
        return sp.Rel(*parts, name, evaluate=False)
    if name in "-/":
        parts[1] = (
            sp.Mul(-1, parts[1], evaluate=False) if name == "-" else sp.Pow(parts[1], -1, evaluate=False)
        )
    function = {"+": sp.Add, "-": sp.Add, "*": sp.Mul, "/": sp.Mul, "^": sp.Pow}.get(name) or getattr(
        sp, name
    )
    return function(*parts, evaluate=False) if parts else function


def nearly_zero(rng):
    """A constant that cancels to between 3 and 130 digits, or to exactly 0."""
    depth = rng.choice([rng.randint(3, 15), rng.randint(5, 40), rng.randint(40, 130)])
    r, s = (Fraction(rng.randint(1, 12), rng.choice([13, 16, 20])) for _ in range(2))
    base = rng.choice([10, 10, 2])
    e = Fraction(rng.choice([1, 1, 3, -1]), base ** (depth if base == 2 else max(3, depth // 3)))
    kind = rng.random()
    if kind < 0.35:  # a value less its own decimal
        call = rng.choice([(rng.choice(SMOOTH), r), ("*", ("pi",), r), ("^", r + 1, s)])
        call = rng.choice([call, call, ("+", call, (rng.choice(SMOOTH), s))])
        near = Fraction(int(mp.nint(value(call) * 10**depth)), 10**depth)
        return rng.choice([("-", call, near), ("-", near, call), ("log", ("/", call, near or ONE))])
    if kind < 0.75:  # a function less the start of its series
        call, first, second = rng.choice(
            [
                (("log", 1 + e), e, -e * e / 2),
                (("exp", e), 1 + e, e * e / 2),
                (("sqrt", 1 + e), 1 + e / 2, -e * e / 8),
                (("cos", e), ONE, -e * e / 2),
                (("cosh", e), ONE, e * e / 2),
                (("acos", 1 - e * e / 2), abs(e), abs(e) ** 3 / 24),
                (("log", ("exp", e)), e, e * e),
                (("log", ("cos", e)), -e * e / 2, -(e**4) / 12),
                (("sin", ("+", ("pi",), e)), -e, e**3 / 6),
                *(((name, e), e, e**3 / 3) for name in ("sin", "tan", "atan", "tanh", "sinh", "asinh")),
            ]
        )
        return ("-", call, rng.choice([first, first / 2, first * 2, first + second, first + second / 2]))
    if kind < 0.87:  # a function near its limit
        one = rng.choice(
            [
                ("erf", Fraction(rng.randint(3, 17))),
                ("tanh", Fraction(depth)),
                ("+", ONE, ("exp", Fraction(-2 * depth))),
                ("/", ("atan", Fraction(10**depth)), ("/", ("pi",), TWO)),
            ]
        )
        return rng.choice([("log", one), ("-", ONE, one), ("-", one, ONE)])
    zero = rng.choice(
        [
            ("-", ("log", r * s), ("+", ("log", r), ("log", s))),
            ("-", ("^", ("+", ONE, ("sqrt", r)), TWO), ("+", 1 + r, ("*", TWO, ("sqrt", r)))),
            ("-", ("+", ("^", ("sin", r), TWO), ("^", ("cos", r), TWO)), ONE),
            ("-", ("+", ("atan", r), ("atan", 1 / r)), ("/", ("pi",), TWO)),
            ("-", ("+", ("erf", r), ("erfc", r)), ONE),
            ("-", ("gamma", r + 1), ("*", r, ("gamma", r))),
            ("-", ("exp", ("log", 1 + e)), 1 + e),
        ]
    )
    return rng.choice([zero, zero, ("+", zero, e**3)])


def wrapped(rng, c):
    """Something whose value, or whether it has one, turns on the sign of `c`."""
    name = rng.choice(["Abs", "sign", "floor", "ceiling", "sqrt", "log", "atan", "erf", "tanh"])
    other = rng.choice([ZERO, ZERO, nearly_zero(rng)])
    return rng.choice(
        [
            (name, c),
            (name, c),
            ("Abs", c),
            ("sqrt", ("^", c, TWO)),
            ("sqrt", ("*", c, c)),
            ("^", ("^", c, TWO), Fraction(3, 2)),
            ("^", c, rng.choice([Fraction(3), Fraction(1, 3), -ONE])),
            ("log", ("+", ONE, c)),
            ("-", ("exp", c), ONE),
            ("/", ("Abs", c), c),
            ("*", c, other or -ONE),
            ("-", c, other),
            (rng.choice(["Max", "Min"]), c, other),
            (rng.choice(["Max", "Min"]), c, other, nearly_zero(rng)),
            ("if", (rng.choice(list(ORDERS)), c, other), ONE, -ONE),
        ]
    )


def claim_of(seed):
    """(claim, assumption or None, whether it is given as text)"""
    rng = random.Random(seed)
    c = nearly_zero(rng)
    if rng.random() < 0.2:
        c = rng.choice([("*", "x", c), ("*", "x", c), ("+", ("^", "x", TWO), c), ("*", ("exp", "x"), c)])
    left = wrapped(rng, c)
    if rng.random() < 0.2 and not has_x(c):
        left = wrapped(rng, left)
    claim = (rng.choice(list(ORDERS)), left, rng.choice([ZERO, ZERO, ZERO, c, ("*", -ONE, c)]))
    assumption = rng.choice([None, (">", "x", ZERO), ("<", "x", ZERO)]) if has_x(c) else None
    return claim, assumption, rng.random() < 0.7


def number(expr):
    """A counterexample's value, in mpmath."""
    if expr.is_Rational:
        return mp.mpf(expr.p) / expr.q
    if hasattr(expr, "definition"):
        return number(expr.definition)
    name, args = type(expr).__name__, list(map(number, expr.args))
    special = {"Add": lambda *a: mp.fsum(a), "Mul": lambda *a: mp.fprod(a), "Pow": operator.pow}
    special |= {"Pi": lambda: +mp.pi, "Exp1": lambda: +mp.e}
    return (special.get(name) or OPERATIONS.get(name) or getattr(mp, name))(*args)


def outcome(seed):
    """The verdict, or "wrong", "refused" or "disagreement"."""
    claim, assumption, is_text = claim_of(seed)
    try:
        given = text(claim) if is_text else sympy(claim)
    except ValueError:  # SymPy itself will not hold a Max of what it cannot compare
        given = text(claim)
    try:
        proof = sc.prove(given, [text(assumption)] if assumption else [], seconds=20)
    except sc.Error as error:
        return "disagreement" if "fault in symbcpd" in str(error) else "refused"
    if is_right(proof, claim, assumption):
        return proof.verdict
    value.cache_clear()
    with mp.workdps(6000):  # at fewer digits the reference may have mistaken a tie, or missed one
        found = is_right(proof, claim, assumption)
    value.cache_clear()
    return proof.verdict if found else "wrong"


def is_right(proof, claim, assumption):
    if proof.verdict == "proved":
        places = [value(x) for x in TRIED] if has_x(claim) else [None]
        return all(holds(claim, x) for x in places if not assumption or holds(assumption, x))
    if proof.verdict == "refuted":
        x = number(proof.counterexample["x"]) if proof.counterexample else None
        return not holds(claim, x) and (not assumption or holds(assumption, x))
    return True


def search(count, first=0):
    tally = Counter()
    for seed in range(first, first + count):
        tally[found := outcome(seed)] += 1
        if found in ("wrong", "disagreement", "refused"):
            print(seed, found, text(claim_of(seed)[0]), flush=True)
    return tally


if __name__ == "__main__":
    print(dict(search(*map(int, sys.argv[1:]))), f"{time.process_time():.0f} s of CPU")
