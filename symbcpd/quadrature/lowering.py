"""A SymPy formula converted to a `Tree`, through the definitions in the function table."""

import operator
from collections.abc import Mapping
from functools import partial, reduce
from typing import Any, NamedTuple

import sympy as sp

from symbcpd.quadrature.errors import UnboundedError
from symbcpd.quadrature.trees import (
    ONE,
    VARIABLE,
    ZERO,
    Tree,
    call,
    constant,
    exp,
    log,
    log_add_exp,
    power,
    total,
)
from symbcpd.symbolic.balls import sign
from symbcpd.symbolic.functions import ARGUMENTS, FUNCTIONS, IRREDUCIBLE, IfLess, generic_definition
from symbcpd.symbolic.numbers import substitute

_HALF = sp.S.Half
_MAX_WHOLE_POWER = 1000


def _loggamma(x: Tree) -> Tree:
    return constant(sp.loggamma(x.quadratic[0], evaluate=False)) if x.is_constant else call("loggamma", x)


_RULES: dict[str, Any] = {
    **{name: partial(call, name) for name in IRREDUCIBLE},
    "Mul": lambda *factors: reduce(operator.mul, factors),
    "exp": exp,
    "log": log,
    "Held": lambda x: x,
    "LogAddExp": log_add_exp,
    "XLogY": lambda x, y: x if x == ZERO else x * log(y),
    "LogErfc": lambda x: log(call("erfc", x)),
    "Abs": lambda x: call("branch", x, x, -x),
    "sign": lambda x: call("branch", x, ONE, -ONE),
    "Max": lambda *values: reduce(lambda a, b: call("branch", a - b, a, b), values),
    "Min": lambda *values: reduce(lambda a, b: call("branch", a - b, b, a), values),
    "loggamma": _loggamma,
    "LogGamma": _loggamma,
    "gamma": lambda x: exp(_loggamma(x)),
    "factorial": lambda n: exp(_loggamma(n + ONE)),
    "beta": lambda a, b: exp(_loggamma(a) + _loggamma(b) - _loggamma(a + b)),
    "binomial": lambda n, k: exp(_loggamma(n + ONE) - _loggamma(k + ONE) - _loggamma(n - k + ONE)),
}


def lower(
    expr: sp.Expr, x: sp.Symbol, values: Mapping[sp.Basic, sp.Basic] | None = None, *, whole: bool = False
) -> Tree:
    """`expr` as a tree in `x`, with `values` for its other symbols. `whole` says that `x` is an integer.

    >>> x = sp.Symbol("x")
    >>> lower((x - 1) ** 2 / 2, x).quadratic
    (1/2, -1, 1/2)
    """
    return _Lowering({x: VARIABLE}, values or {}, whole).tree(expr)


class _Lowering(NamedTuple):
    variables: Mapping[sp.Symbol, Tree]
    values: Mapping[sp.Basic, sp.Basic]
    whole: bool

    def tree(self, expr: sp.Expr) -> Tree:
        name = type(expr).__name__
        if expr in self.variables:
            return self.variables[expr]
        if not expr.has(*self.variables):
            return constant(substitute(expr, self.values) if self.values else expr)
        if expr.is_Add:
            return _without_cancelling(total(map(self.tree, expr.args)))
        if expr.is_Pow:
            return _power(self.tree(expr.base), self.tree(expr.exp), self.whole)
        if isinstance(expr, sp.Piecewise):
            tree = constant(sp.nan)
            for value, condition in reversed(expr.args):
                tree = self.branch(condition, self.tree(value), tree)
            return tree
        if name in _RULES:
            return _RULES[name](*map(self.tree, expr.args))
        if isinstance(expr, IfLess):
            return self.tree(expr.definition)
        if name in FUNCTIONS and (definition := generic_definition(name)) is not None:
            arguments = dict(zip(ARGUMENTS, map(self.tree, expr.args), strict=False))
            return _Lowering(arguments, {}, self.whole).tree(definition)
        raise UnboundedError(f"the integrator has no bounds for {name}. Write the formula without it.")

    def branch(self, condition: sp.Basic, then: Tree, otherwise: Tree) -> Tree:
        """The tree that is `then` where `condition` holds."""
        if condition in (sp.true, sp.false):
            return then if condition else otherwise
        if isinstance(condition, sp.And):
            return reduce(lambda inner, part: self.branch(part, inner, otherwise), condition.args, then)
        if isinstance(condition, sp.Or):
            return reduce(lambda inner, part: self.branch(part, then, inner), condition.args, otherwise)
        if isinstance(condition, sp.Not):
            return self.branch(condition.args[0], otherwise, then)
        if isinstance(condition, sp.ITE):
            test, *cases = condition.args
            return self.branch(test, *(self.branch(case, then, otherwise) for case in cases))
        test = self.tree(condition.lhs) - self.tree(condition.rhs)
        if condition.rel_op in ("==", "!="):
            equal, unequal = (then, otherwise) if condition.rel_op == "==" else (otherwise, then)
            return call("branch", test, unequal, call("branch", test, equal, unequal))
        return call("branch", test if ">" in condition.rel_op else -test, then, otherwise)


def _power(base: Tree, exponent: Tree, whole: bool) -> Tree:
    """base^exponent. A negative base is allowed where the exponent is always an integer."""
    offset = exponent.quadratic[0]
    if exponent.is_constant and offset.is_Integer and abs(offset) <= _MAX_WHOLE_POWER:
        return power(base, int(offset))
    is_whole = not exponent.terms and all(part.is_Integer for part in exponent.quadratic)
    if whole and is_whole and base.is_constant and sign(base.quadratic[0]) == -1:
        return call("cos", exponent.times(sp.pi)) * exp(exponent * log(-base))
    return exp(exponent * log(base))


def _without_cancelling(tree: Tree) -> Tree:
    """1 + erf(x) as erfc(-x), and 1 + cos(x) as a square: both keep their digits near zero."""
    if tree.degree or len(tree.terms) != 1:
        return tree
    offset, ((atom, multiple),) = tree.quadratic[0], tree.terms
    if atom.name == "erf" and offset in (multiple, -multiple):
        return call("erfc", atom.args[0].times(-multiple / offset)).times(offset)
    if atom.name in ("sin", "cos") and offset in (multiple, -multiple):
        angle = atom.args[0] - constant(sp.pi / 2 if atom.name == "sin" else 0)
        return power(call("cos" if offset == multiple else "sin", angle.times(_HALF)), 2).times(2 * offset)
    if atom.name == "erfc" and offset == -2 * multiple:
        return call("erfc", -atom.args[0]).times(-multiple)
    return tree
