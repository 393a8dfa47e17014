"""Closed-form M-steps, derived symbolically from a family's log-density.

Suppose that the score of a scalar c is s(x) a(c) + k b(c), where k is free of the value x. Its posterior
expectation, summed over the data, is S a(c) + K b(c), with sufficient statistics S and K. That sum is the
gradient at the present c, which gives S. Its root in c is the update.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import sympy as sp

from symbcpd.caching import cached_property
from symbcpd.inference.core.parameter_map import placeholder
from symbcpd.kernels.callables import vectorise
from symbcpd.network.distributions.families import FAMILIES
from symbcpd.network.distributions.record import X

_GRADIENT, _WEIGHT = sp.Dummy("g", real=True), sp.Dummy("K", positive=True)
_NEW, _POWER = sp.Dummy("new", real=True), sp.Dummy("u", positive=True)
TOTAL = sp.Function("E")

Function = Callable[..., np.ndarray]


@dataclass(frozen=True)
class ClosedFormUpdate:
    """The M-step of a scalar c, where argument `at` of a family is `argument`, a formula in c."""

    family: str
    at: int
    argument: sp.Expr
    parameter: sp.Symbol
    statistic: sp.Expr
    weight: sp.Expr
    root: sp.Expr
    """The new value, in `placeholder(0)` for S and `placeholder(1)` for K."""
    step: sp.Expr
    """The same in the present value, its gradient and K, expanded so that nothing cancels in floats."""

    @cached_property
    def weight_of(self) -> Function:
        """The function from the family's arguments to k, the factor of b(c) in the score."""
        return vectorise(FAMILIES[self.family].parameters, self.weight)

    @cached_property
    def updated(self) -> Function:
        """The new value, from the present one, its gradient and K."""
        return vectorise([self.parameter, _GRADIENT, _WEIGHT], self.step)

    @cached_property
    def solved(self) -> Function:
        """The new value, from S and K."""
        return vectorise([placeholder(0), placeholder(1)], self.root)

    def root_at(self, statistic: sp.Expr, weight: sp.Expr) -> sp.Expr:
        return self.root.xreplace({placeholder(0): statistic, placeholder(1): weight})

    def shown(self, terms: Sequence[tuple[sp.Symbol, tuple[sp.Expr, ...]]]) -> sp.Expr:
        """The update as a formula, from each term's value and arguments. E is a posterior-weighted sum."""
        symbols = (X, *FAMILIES[self.family].parameters)
        names = [dict(zip(symbols, (value, *arguments), strict=True)) for value, arguments in terms]
        parts = self.statistic, self.weight
        return self.root_at(*(sp.Add(*(TOTAL(part.xreplace(each)) for each in names)) for part in parts))


def _score(family: str, at: int, argument: sp.Expr, parameter: sp.Symbol) -> sp.Expr:
    entry = FAMILIES[family]
    log_density = sp.expand_log(sp.log(entry.density), force=True)
    return log_density.xreplace({entry.parameters[at]: argument}).diff(parameter)


@lru_cache(maxsize=256)
def derive(family: str, at: int, form: sp.Expr) -> ClosedFormUpdate | None:
    """None where there is no closed form.

    >>> derive("Normal", 1, placeholder(0)).shown([(sp.Symbol("y"), sp.symbols("m s"))])
    sqrt(E((-m + y)**2))/sqrt(E(1))
    """
    if form.has(sp.Abs, sp.Max, sp.Min, sp.Piecewise, sp.sign, sp.floor, sp.ceiling):  # a kink may be best
        return None
    own = FAMILIES[family].parameters[at]
    if any(each.has(own) for each in FAMILIES[family].density.atoms(sp.gamma, sp.beta)):  # a digamma's root
        return None
    keeps_sign = not form.has(sp.exp) and bool(own.is_nonnegative)
    parameter = sp.Dummy("c", positive=True) if keeps_sign else sp.Dummy("c", real=True)
    score = _score(family, at, argument := form.xreplace({placeholder(0): parameter}), parameter)
    for summands in (sp.Add.make_args(score), sp.Add.make_args(sp.expand(score))):
        statistic, a = _split(sp.Add(*(summand for summand in summands if summand.has(X))), parameter)
        weight, b = _split(sp.Add(*(summand for summand in summands if not summand.has(X))), parameter)
        if (a * b).free_symbols != {parameter} or a.has(X) or any(part.has(sp.polygamma) for part in (a, b)):
            continue
        total = sp.Dummy(positive=True) if keeps_sign or form.has(sp.exp) else sp.Dummy(real=True)
        roots = _roots(total * a + _WEIGHT * b, parameter)
        if len(roots) == 1:
            found = sp.cancel((_GRADIENT - _WEIGHT * b) / a)
            step = sp.powsimp(roots[0], force=True).xreplace({total: found})
            step = sp.expand(step, power_base=False, log=False)
            root = roots[0].xreplace({total: placeholder(0), _WEIGHT: placeholder(1)})
            return ClosedFormUpdate(family, at, argument, parameter, statistic, weight, root, step)
    return None


def _roots(score: sp.Expr, parameter: sp.Symbol) -> list[sp.Expr]:
    """Two powers of a positive c or of exp(c), and a line, are solved directly: `solve` imports for 0.1 s."""
    if not (plain := score.subs(sp.exp(parameter), _POWER)).has(parameter):
        return [sp.log(each) for each in _roots(plain, _POWER)]
    powers = sp.collect(sp.expand_mul(score), parameter, evaluate=False)
    if len(powers) == 2 and not any(each.has(parameter) for each in powers.values()):
        (first, a), (second, b) = powers.items()
        base, exponent = (first / second).as_base_exp()
        if base == parameter and exponent.is_Integer:
            ratio = -b / a if exponent > 0 else -a / b
            if ratio.is_positive or (abs(exponent) == 1 and not parameter.is_positive):
                return [ratio ** (1 / abs(exponent))]
    if score.is_rational_function(parameter):
        line = sp.Poly(sp.numer(sp.cancel(score)), parameter)
        if line.degree() == 1 and (root := -line.nth(0) / line.nth(1)).is_positive is not False:
            return [root]
    try:
        return sp.solve(score, parameter, simplify=False)
    except NotImplementedError:
        return []


def _split(product: sp.Expr, parameter: sp.Symbol) -> tuple[sp.Expr, sp.Expr]:
    """(the factor that is free of `parameter`, the rest with any numeric coefficient)."""
    free, rest = (sp.factor(product) if product.is_Add else product).as_independent(parameter, as_Add=False)
    number, free = free.as_coeff_Mul()
    return free, number * rest


@lru_cache(maxsize=256)
def correction(first: ClosedFormUpdate, second: ClosedFormUpdate) -> Function | None:
    """How the gradient in the second scalar changes when the first is updated, as a mean is before an sd.

    The function takes the family's arguments, the first's new argument, and the two scalars. It returns (r,
    s), and the change is r * (the first's gradient) + s * (the expected count). None if it has no such form.
    """
    arguments = FAMILIES[first.family].parameters
    own, score = (_score(each.family, each.at, each.argument, each.parameter) for each in (first, second))
    change = score.xreplace({arguments[first.at]: _NEW}) - score
    at_cells = {arguments[each.at]: each.argument for each in (first, second)}
    change, own = sp.expand(change.xreplace(at_cells)), sp.expand(own.xreplace(at_cells))
    ratio = sp.factor(change.diff(X) / own.diff(X))
    rest = sp.factor(sp.expand(change - ratio * own))
    if ratio.has(X) or rest.has(X):
        return None
    return vectorise([*arguments, _NEW, first.parameter, second.parameter], [ratio, rest])
