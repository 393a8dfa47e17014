"""Users' formulas as NumPy functions that compute again, in ball arithmetic, wherever floats cancel."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.kernels.backends.interpreter import to_exact
from symbcpd.kernels.callables import vectorise
from symbcpd.network.accuracy import MOST_RERUNS, RERUN_DIGITS, is_accurate, too_many_reruns
from symbcpd.network.tabulate import to_floats
from symbcpd.symbolic.balls import enclose, precision, to_float
from symbcpd.symbolic.floats.error_bounds import amplifications
from symbcpd.symbolic.numbers import substitute

_BITS = (256, 2304)  # the last lets terms at the top of the range of floats cancel down to its bottom


class AccurateFormulas:
    """As `vectorise` of several formulas, with each right to about `RERUN_DIGITS` digits.

    Rounding an argument in `data`, by default any, is no fault. For the others, pass exact numbers if it
    `may_cancel`. The `derived` formulas follow the others, and are computed again where any of those is.

    >>> x = sp.Symbol("x", real=True)
    >>> AccurateFormulas([x], [sp.cosh(x) - sp.sinh(x)])(30)
    array([9.35762297e-14])
    """

    def __init__(
        self,
        arguments: Sequence[sp.Expr],
        formulas: Sequence[sp.Expr],
        data: Collection[sp.Expr] | None = None,
        derived: Sequence[sp.Expr] = (),
    ) -> None:
        self._arguments, self._formulas = arguments, [*formulas, *derived]
        symbols = {each: sp.Dummy(real=True) for each in arguments}
        rounded = frozenset(symbols[each] for each in arguments if data is None or each in data)
        found = (amplifications(formula.xreplace(symbols), rounded) for formula in dict.fromkeys(formulas))
        checks = [is_accurate(each, RERUN_DIGITS) for own in found for each in own]
        self.may_cancel = bool(checks)
        self._in_floats = vectorise(arguments, self._formulas)
        if checks:
            self._lost = vectorise([*symbols.values()], sp.Piecewise((0, sp.And(*checks)), (1, True)))

    def __call__(self, *values: Any) -> np.ndarray:
        if not self.may_cancel:
            return self._in_floats(*values)
        arrays = list(map(np.asarray, values))
        floats = np.broadcast_arrays(*(to_floats(each) if each.dtype == object else each for each in arrays))
        results = self._in_floats(*floats)
        is_lost = (self._lost(*floats) > 0) & np.isfinite(floats).all(axis=0)
        if is_lost.any():
            points = list(
                zip(*(each[is_lost].tolist() for each in np.broadcast_arrays(*arrays)), strict=True)
            )
            if len(distinct := set(points)) > MOST_RERUNS:
                raise too_many_reruns(len(distinct))
            known = {point: self._precisely(point) for point in distinct}
            results[is_lost] = [known[point] for point in points]
        return results

    def _precisely(self, values: tuple[Any, ...]) -> list[float]:
        point = dict(zip(self._arguments, to_exact(values), strict=True))
        return [_rounded(formula, point) for formula in self._formulas]


def _rounded(formula: sp.Expr, point: dict[Any, Any]) -> float:
    for bits in _BITS:
        with precision(bits):
            ball = enclose(formula, {symbol: enclose(value) for symbol, value in point.items()})
        if ball.is_finite() and (ball.rel_accuracy_bits() >= 53 or float(ball.abs_upper()) == 0):
            return float(ball)
    # Slower, but it can choose a branch on its border, and take the root of an exact 0.
    return to_float(substitute(formula, point))
