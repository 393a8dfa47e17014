"""The table of divergences. Each is a function of the integral, or the sum, of one term in p and q."""

from functools import lru_cache
from typing import NamedTuple

import sympy as sp
from sympy.codegen.cfunctions import log1p

from symbcpd.divergence.integrands.base import Term
from symbcpd.divergence.integrands.difference import Excess, Minimum
from symbcpd.divergence.integrands.log_ratios import GENERALISED_KL, LOG_RATIO, CrossEntropy
from symbcpd.divergence.integrands.powers import SHANNON_OVERLAP, Overlap, PowerGap, ShannonGap
from symbcpd.symbolic.numbers import substitute

TOTAL = sp.Dummy("total", positive=True)
_ZERO, _HALF, _ONE = sp.S.Zero, sp.S.Half, sp.S.One


class Form(NamedTuple):
    """One way to compute a divergence: `value`, as a formula in the `TOTAL` of a term."""

    term: Term
    value: sp.Expr = TOTAL

    def at(self, total: sp.Expr) -> sp.Expr:
        """The divergence, given the total as a formula, which may have cases."""
        if isinstance(total, sp.Piecewise):
            return sp.Piecewise(*((self.at(value), condition) for value, condition in total.args))
        if total is sp.oo or self.value == TOTAL:
            return total
        logs = {sp.log(TOTAL): total.args[0]} if isinstance(total, sp.exp) else {}
        if total == 0 and self.value.has(sp.log(TOTAL)):
            return sp.oo
        return substitute(
            self.value, logs | {TOTAL: sp.exp(*total.args) if logs and total.free_symbols else total}
        )


class Measure(NamedTuple):
    name: str
    careful: Form
    """The form that keeps its digits however near q is to p."""
    quick: Form | None = None
    """The form that is tried first. It cancels where its total is near `at_equal`."""
    at_equal: sp.Expr = _ZERO
    most: sp.Expr = sp.oo
    """Its value where p and q have no mass in common."""
    is_logarithmic: bool = True
    """Whether it is in nats, and so can be given in bits."""
    order: sp.Expr | None = None
    """Where it is a function of the integral of p^order q^(1 - order)."""

    @property
    def written(self) -> Form:
        """The form that makes the shorter formula."""
        return self.careful if self.order is None or self.quick is None else self.quick


KL = Measure("kl", Form(GENERALISED_KL), Form(LOG_RATIO))
CROSS_ENTROPY = Measure("cross_entropy", Form(CrossEntropy()))
TOTAL_VARIATION = Measure(
    "total_variation", Form(Excess()), Form(Minimum(), 1 - TOTAL), _ONE, most=_ONE, is_logarithmic=False
)
BHATTACHARYYA = Overlap(_HALF)
HELLINGER = Measure(
    "hellinger",
    Form(PowerGap(_HALF), sp.sqrt(TOTAL / 2)),
    Form(BHATTACHARYYA, sp.sqrt(1 - TOTAL)),
    at_equal=_ONE,
    most=_ONE,
    is_logarithmic=False,
    order=_HALF,
)
JENSEN_SHANNON = Measure(
    "jensen_shannon", Form(ShannonGap()), Form(SHANNON_OVERLAP, sp.log(2) - TOTAL), sp.log(2), sp.log(2)
)
MEASURES = {each.name: each for each in (KL, JENSEN_SHANNON, HELLINGER, TOTAL_VARIATION, CROSS_ENTROPY)}
"""Those that take no order, by the names of their public functions."""


@lru_cache(maxsize=64)
def renyi(order: sp.Expr) -> Measure:
    """Rényi's divergence of an order from 0 to infinity. At infinity it is the `largest_ratio`."""
    if order == 1:
        return KL
    if order is sp.oo:
        return Measure("renyi", KL.careful, order=order)
    careful = Form(PowerGap(order), log1p((order - 1) * TOTAL, evaluate=False) / (order - 1))
    return Measure("renyi", careful, Form(Overlap(order), sp.log(TOTAL) / (order - 1)), _ONE, order=order)
