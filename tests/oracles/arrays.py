"""Claims about arrays evaluated as Python, on NumPy arrays, with mpmath's functions, inverses and nodes."""

import ast
import functools
import itertools

import mpmath
import numpy as np
from mpmath.calculus.quadrature import GaussLegendre

_NODES = [(float(x + 1) / 2, float(w) / 2) for x, w in GaussLegendre(mpmath.mp).calc_nodes(4, 53)]
_HALF_LINE = [(2 * t / (1 - t), 2 * w / (1 - t) ** 2) for t, w in _NODES]
_LINE = [(side * x, w) for x, w in _HALF_LINE for side in (1, -1)]
_SMOOTHED = [(t**3 * (10 - 15 * t + 6 * t**2), w * 30 * (t * (1 - t)) ** 2) for t, w in _NODES]


class _Lazy(ast.NodeTransformer):
    """Makes the body of each integral, sum and product a function, and a comparison its two sides."""

    def visit_Call(self, node):
        self.generic_visit(node)
        if node.func.id not in ("Integral", "Sum", "Product", "Derivative"):
            return node
        body, *spans = node.args
        for span in spans:
            variable, *ends = span.elts if isinstance(span, ast.Tuple) else (span, span)
            arguments = ast.arguments([], [ast.arg(variable.id)], None, [], [], None, [])
            body = ast.Call(node.func, [ast.Lambda(arguments, body), *ends], [])
        return body

    def visit_List(self, node):
        rows = [row.elts if isinstance(row, ast.List) else None for row in node.elts]
        parts = [ast.Tuple(list(map(self.visit, row)), ast.Load()) for row in rows if row]
        name = "block" if parts else "joined"
        return ast.Call(ast.Name(name, ast.Load()), parts or list(map(self.visit, node.elts)), [])


def _by_mpmath(function):
    @functools.lru_cache(maxsize=256)
    def cached(rows):
        found = function(mpmath.matrix(rows))
        return np.array(found.tolist(), float) if isinstance(found, mpmath.matrix) else float(found)

    return lambda matrix: cached(tuple(map(tuple, np.atleast_2d(matrix).tolist())))


def _simplex(size):
    for nodes in itertools.product(_SMOOTHED, repeat=size - 1):
        x, weight = [], 1.0
        for t, w in nodes:
            weight *= w * (1 - sum(x))
            x.append(t * (1 - sum(x)))
        yield np.array([*x, max(1 - sum(x), 1e-300)]), weight


def _reals(size):
    for nodes in itertools.product(_LINE, repeat=size):
        yield np.array([x for x, _ in nodes]), np.prod([w for _, w in nodes])


def _derivative(function, at):
    at = np.asarray(at, float)
    steps = (1e-6 * unit.reshape(at.shape) for unit in np.eye(at.size))
    slopes = np.array([(function(at + step) - function(at - step)) / 2e-6 for step in steps])
    return np.moveaxis(slopes, 0, -1).reshape(slopes.shape[1:] + at.shape)


def _each(function):
    return np.vectorize(functools.cache(lambda x: float(function(x))), otypes=[float])


_NAMES = {
    "Integral": lambda f, nodes: sum(w * np.nan_to_num(f(x), posinf=0, neginf=0) for x, w in nodes),
    "Sum": lambda f, lo, hi: sum(map(f, range(lo, hi + 1))),
    "Product": lambda f, lo, hi: np.prod([f(i) for i in range(lo, hi + 1)]),
    "Derivative": _derivative,
    "Reals": _reals,
    "Simplex": _simplex,
    "inv": _by_mpmath(mpmath.inverse),
    "det": _by_mpmath(mpmath.det),
    "gamma": _each(mpmath.gamma),
    "digamma": _each(mpmath.digamma),
    "trigamma": _each(functools.partial(mpmath.psi, 1)),
    "block": lambda *rows: np.block(list(map(list, rows))),
    "joined": lambda *parts: np.hstack(parts),
    "Abs": np.abs,
} | {
    name: getattr(np, name)
    for name in ("trace", "eye", "outer", "diag", "ones", "cos", "exp", "log", "sqrt", "pi")
}


def sides(claim, point):
    """The two sides of a comparison at a point of integers, floats and arrays; NaN where undefined."""
    comparison = _Lazy().visit(ast.parse(claim.replace("^", "**"), mode="eval")).body
    both = ast.Expression(ast.Tuple([comparison.left, *comparison.comparators], ast.Load()))
    try:
        with np.errstate(all="ignore"):
            return eval(compile(ast.fix_missing_locations(both), "claim", "eval"), _NAMES | point)
    except (ZeroDivisionError, ValueError, TypeError):  # mpmath's inverse of a singular matrix; a pole
        return np.nan, np.nan


def holds(claim, point):
    """Whether an equation, or an inequality with >=, holds to the accuracy of the quadrature."""
    left, right = sides(claim, point)
    slack = (2e-3 if "Integral" in claim else 1e-6) * (np.max(np.abs(left)) + np.max(np.abs(right))) + 1e-7
    return bool(np.all(left - right >= -slack if ">=" in claim else np.abs(left - right) <= slack))
