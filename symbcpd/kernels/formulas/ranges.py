"""Formulas computed as typed wherever their parts stay in the range of floats.

`within_range` works in logs, which never overflows, but takes longer and costs digits at ordinary arguments.
So each product, power and logarithm that it would change gets a test instead: are its steep parts moderate?
"""

from collections.abc import Callable, Sequence
from functools import cache

import sympy as sp

from symbcpd.kernels.ir.primitives import Apply, fold
from symbcpd.kernels.ir.tensors import Where
from symbcpd.symbolic.floats.cancellation import by_parts
from symbcpd.symbolic.floats.identities import AS_GAMMAS
from symbcpd.symbolic.floats.operations import Final, Held, IfSmall, LogAddExp, LogErfc, pivoted
from symbcpd.symbolic.floats.stable_forms import is_steep, within_range

_DECADES = {"float64": 280, "float32": 32}  # of the 308 and the 38 that they have
_HARMLESS = sp.Float(2.0**20)  # beside factors no larger, one that underflows takes the product with it


class RangeTests:
    """Rewrites formulas. If `careful`, each test chooses between the two forms; else they go into `tests`.

    `real` reduces a formula to a plain one.
    """

    def __init__(self, real: Callable[[sp.Basic], sp.Basic], careful: bool, dtype: str) -> None:
        self._real, self._is_careful, self._decades = real, careful, _DECADES[dtype]
        self.tests: dict[sp.Basic, None] = {}
        self.rewrite = cache(self._rewrite)

    def _rewrite(self, expr: sp.Basic) -> sp.Basic:
        if not expr.args or isinstance(expr, Final) or not is_steep(expr) or expr.is_number:
            return expr
        if isinstance(expr, IfSmall) and isinstance(far := self.rewrite(expr.args[3]), LogErfc):
            return far  # which is right near 0 by itself
        if isinstance(expr, sp.log):
            if not any(map(_is_mixture, sp.Mul.make_args(expr.args[0]))):
                return _in_logs(expr)  # which is the shorter formula too
            return self._tested(expr, by_parts(expr, self.rewrite), self._moderate(expr.args, 1))
        if expr.is_Pow and not expr.exp.is_Integer and is_steep(expr.base):
            return self._tested(expr, by_parts(expr, self.rewrite), self._moderate([expr.base], 1))
        if isinstance(expr, sp.binomial | sp.beta):
            gammas = [(sp.gamma(x, evaluate=False), power) for x, power in AS_GAMMAS[type(expr)](*expr.args)]
            typed = sp.Mul(*(self.rewrite(gamma) ** power for gamma, power in gammas))
            return self._tested(expr, typed, self._moderate([gamma for gamma, _ in gammas], len(gammas)))
        steep = [each for each in expr.args if is_steep(each)] if expr.is_Mul else []
        if len(steep) < 2:
            return by_parts(expr, self.rewrite)
        if all(isinstance(each, sp.exp) for each in steep):
            exponent = sp.Add(*(self.rewrite(each.exp) for each in steep))
            return sp.Mul(*(each for each in expr.args if each not in steep), sp.exp(Held(exponent)))
        small = Apply("lt", fold("add", list(map(self._size, steep))), _HARMLESS)
        test = Apply("or", small, self._moderate(steep, 2 * len(steep)))  # a derivative squares a divisor
        return self._tested(expr, by_parts(expr, self.rewrite), test)

    def _size(self, part: sp.Basic) -> sp.Basic:
        value = self._real(self.rewrite(part))
        return value if isinstance(part, sp.exp) else Apply("abs", value)

    def _moderate(self, parts: Sequence[sp.Basic], count: int) -> sp.Basic:
        """Whether a product of `count` numbers the size of these parts is surely in range."""
        low, high = (sp.Float(10.0 ** (way * self._decades / count)) for way in (-1, 1))
        sizes = list(map(self._size, parts))
        return Apply("and", Apply("lt", low, fold("min", sizes)), Apply("lt", fold("add", sizes), high))

    def _tested(self, expr: sp.Basic, typed: sp.Basic, test: sp.Basic) -> sp.Basic:
        if self._is_careful:
            return Where(test, typed, _in_logs(expr))
        self.tests[test] = None
        return typed


def _in_logs(expr: sp.Basic) -> sp.Basic:
    found = within_range(expr)
    return (
        found.replace(lambda part: part.is_Add and pivoted(part) is not None, pivoted)
        if found.has(LogAddExp)
        else found
    )


def _is_mixture(factor: sp.Expr) -> bool:
    """Whether it is a power of a steep sum, other than that of two bare exponentials."""
    terms = sp.Add.make_args(factor.base if factor.is_Pow else factor)
    are_bare = all(term.is_number or isinstance(term.as_coeff_Mul()[1], sp.exp) for term in terms)
    return len(terms) > 1 and is_steep(factor) and (len(terms) > 2 or not are_bare)
