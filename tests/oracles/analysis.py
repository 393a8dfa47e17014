"""Claims with limits, derivatives and special functions, in mpmath by Python's own parser.

Where two ways of computing an integral, a sum or a limit disagree, it raises `Unsure`.
"""

import ast
import operator
import re
from itertools import pairwise

import mpmath

mp = mpmath.mp.clone()
mp.dps = 20
TOLERANCE = 1e-7


class Undefined(Exception):
    pass


class Unsure(Exception):
    pass


def _power(base, exponent):
    if (base == 0 and exponent < 0) or (base < 0 and exponent != mp.floor(exponent)):
        raise Undefined
    return base**exponent


def _listed(parameters):
    return parameters if isinstance(parameters, list) else [parameters]


def _harmonic(n, s=1):
    if n == mp.floor(n) and 0 <= n < 1000:
        return mp.fsum(mp.mpf(k) ** -s for k in range(1, int(n) + 1))
    return mp.harmonic(n) if s == 1 else mp.zeta(s) - mp.zeta(s, n + 1)


def _nearly_real(z):
    return mp.re(z) if abs(mp.im(z)) <= 1e-15 * abs(z) else z


OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Pow: _power}
OPERATORS |= {ast.Div: lambda top, bottom: top * _power(bottom, -1)}
FUNCTIONS = {
    "Abs": abs,
    "Max": max,
    "Min": min,
    "Phi": mp.ncdf,
    "Ei": mp.ei,
    "loggamma": lambda x: mp.log(mp.gamma(x)),  # real wherever gamma is positive
    "besseli": lambda v, z: mp.besseli(abs(v) if mp.isint(v) else v, z),  # mpmath gives up on a whole v << 0
    "ceiling": mp.ceil,
    "erfcx": lambda x: mp.exp(x * x) * mp.erfc(x),
    "trigamma": lambda x: mp.psi(1, x),
    "polygamma": lambda m, x: mp.psi(int(m), x),
    "harmonic": _harmonic,
    "lowergamma": lambda a, x: mp.gammainc(a, 0, x),
    "uppergamma": lambda a, x: mp.gammainc(a, x),
    "lowerbeta": lambda a, b, x: mp.betainc(a, b, 0, x),
    "polylog": lambda s, z: _nearly_real(mp.polylog(s, z)),
    "hyper": lambda upper, lower, z: mp.hyper(_listed(upper), _listed(lower), z, maxterms=20_000),
    "integer": lambda x: x == mp.floor(x),
}


def close(a, b, tolerance=TOLERANCE):
    return a == b or abs(a - b) <= tolerance * max(abs(a), abs(b), 1e-3) < mp.inf


def value(text, point):
    """The value of a formula, or the truth of a condition, at a point."""
    text = re.sub(r"\bTrue\b", "(0 == 0)", text.strip().replace("^", "**").replace("~", " not "))
    names = {"pi": +mp.pi, "oo": mp.inf, "EulerGamma": +mp.euler} | point
    return _value(ast.parse(text.strip(), mode="eval").body, names)


def _value(node, names):
    match node:
        case ast.Constant(constant):
            return constant if isinstance(constant, str | bool) else mp.mpf(str(constant))
        case ast.Name(name):
            return +mp.pi if name == "pi" else names[name]
        case ast.UnaryOp(operation, operand):
            return not _value(operand, names) if isinstance(operation, ast.Not) else -_value(operand, names)
        case ast.BinOp(left, operation, right):
            return OPERATORS[type(operation)](_value(left, names), _value(right, names))
        case ast.List(items) | ast.Tuple(items):
            return [_value(item, names) for item in items]
        case ast.BoolOp(operation, parts):
            return (all if isinstance(operation, ast.And) else any)([_value(part, names) for part in parts])
        case ast.Compare(left, marks, rest):
            sides = pairwise(_value(side, names) for side in (left, *rest))
            return all(_compared(type(mark), *pair) for mark, pair in zip(marks, sides, strict=True))
        case ast.Call(ast.Name(name), arguments):
            return _call(name, arguments, names)
    raise NotImplementedError(ast.dump(node))


def _compared(mark, a, b):
    side = 0 if close(a, b) else mp.sign(a - b)
    allowed = {ast.Eq: [0], ast.NotEq: [-1, 1], ast.Lt: [-1], ast.LtE: [-1, 0], ast.Gt: [1], ast.GtE: [0, 1]}
    return side in allowed[mark]


def _call(name, arguments, names):
    body, *rest = arguments

    def along(variable):
        return lambda x: _value(body, names | {variable.id: x})

    if name in ("Integral", "Sum", "Product"):
        if len(rest) > 1:
            body = ast.Call(ast.Name(name), arguments[:-1], [])
        variable, *ends = rest[-1].elts
        is_inner = "`nested" in names
        names = names | {"`nested": True}
        return _RANGED[name](along(variable), *(_value(end, names) for end in ends), is_inner)
    if name == "Derivative":
        order = rest.pop().value if isinstance(rest[-1], ast.Constant) else 1
        body = ast.Call(ast.Name(name), arguments[:-1], []) if len(rest) > 1 else body
        x = names[rest[-1].id]
        return _agreed(*(mp.diff(along(rest[-1]), x, order, direction=side) for side in (1, -1)))
    if name == "Subs":
        return along(rest[0])(_value(rest[1], names))
    if name == "Limit":
        sides = [{"+": 1, "-": -1}[mark] for mark in (rest[2].value if rest[2:] else "+")]
        return _agreed(*(_limit(along(rest[0]), _value(rest[1], names), side) for side in sides))
    if name == "Piecewise":
        taken = [pair.elts[0] for pair in arguments if _value(pair.elts[1], names)]
        if not taken:
            raise Undefined
        return _value(taken[0], names)
    try:
        found = (FUNCTIONS.get(name) or getattr(mp, name))(*(_value(part, names) for part in arguments))
    except (ValueError, ZeroDivisionError):
        raise Undefined from None
    except (mp.NoConvergence, OverflowError, MemoryError):
        raise Unsure from None
    if not isinstance(found, bool) and (mp.im(found) != 0 or not mp.isfinite(found)):
        raise Undefined
    return found if isinstance(found, bool) else mp.re(found)


def _agreed(first, *others):
    if not all(close(first, other, TOLERANCE / 10) for other in others):
        raise Unsure
    return first


def _limit(f, point, side):
    with mp.workdps(400):
        places = [mp.mpf(10) ** n for n in (40, 50)]
        near, nearer = (f(mp.sign(point) * u if mp.isinf(point) else point + side / u) for u in places)
    return mp.sign(nearer) * mp.inf if abs(nearer) > max(1e9, 2 * abs(near)) else _agreed(nearer, near)


def _integral(f, lo, hi, is_inner):
    """Twice, with different cuts, for integrands of about unit scale whose kinks are at small integers."""

    def body(x, reach):
        try:
            return f(x) if abs(x) < reach else 0
        except Undefined:
            if min(abs(x - lo), abs(x - hi)) < 1e-8 or x == mp.floor(x):  # the rounding of an end
                return 0
            raise

    def over(cuts, reach=1e9):
        inside = sorted({x for cut in cuts for x in (cut, -cut) if min(lo, hi) < x < max(lo, hi)})
        return mp.quad(
            lambda x: body(x, reach),
            [lo, *inside[:: 1 if lo < hi else -1], hi],
            maxdegree=4 if is_inner else 5,
        )

    return (
        over([0, 1])
        if is_inner
        else _agreed(over([0, 1, 2, 4, 8, 16, 40]), over([0, 0.5, 1, 3, 6, 12, 30], 1e12))
    )


def _sum(f, lo, hi, is_inner):
    if any(end != mp.floor(end) for end in (lo, hi) if mp.isfinite(end)) or hi < lo - 1:
        raise Undefined
    if lo == -mp.inf:
        return _sum(lambda k: f(-k), mp.mpf(1), mp.inf, is_inner) + _sum(f, mp.mpf(0), hi, is_inner)
    if hi - lo < 3000:
        return mp.fsum(f(lo + k) for k in range(int(hi - lo) + 1))
    terms = [f(lo + k) for k in range(200)]
    early, late = (max(map(abs, terms[start : start + 20])) for start in (80, 180))
    if late < 1e-13 * max(map(abs, terms)) or late == 0:
        return mp.fsum(terms)
    if hi != mp.inf or late >= early:
        raise Unsure
    if terms[-1] * terms[-2] < 0:
        return _agreed(*(mp.nsum(f, [lo, hi], method=method) for method in ("alternating", "shanks")))
    if late > 0.42 * early:  # no faster than about 1/k
        raise Unsure
    tails = (mp.fsum(terms[:n]) + mp.sumem(f, [lo + n, hi]) for n in (60, 100))
    return _agreed(*tails)


def _product(f, lo, hi, is_inner):
    if mp.isinf(hi):
        return f(lo) * mp.exp(_sum(lambda k: _call_log(f(k)), lo + 1, hi, is_inner))
    _sum(lambda k: 0, lo, hi, is_inner)
    return mp.fprod(f(lo + k) for k in range(int(hi - lo) + 1))


def _call_log(x):
    if x <= 0:
        raise Unsure
    return mp.log(x)


_RANGED = {"Integral": _integral, "Sum": _sum, "Product": _product}
