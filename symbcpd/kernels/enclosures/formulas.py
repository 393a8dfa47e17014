"""SymPy formulas evaluated on `Enclosure`s, by the rules here or else from the function table."""

import operator
from collections.abc import Callable, Mapping, Set
from functools import lru_cache, partial, reduce
from typing import Any

import numpy as np
import scipy
import sympy as sp
from sympy.logic.boolalg import Boolean

from symbcpd.errors import LimitError
from symbcpd.kernels.callables import vectorise
from symbcpd.kernels.enclosures import rules
from symbcpd.kernels.enclosures.rules import ONE, Enclosure, Truth, less, power, where
from symbcpd.kernels.enclosures.tracing import Traced, traced_formula
from symbcpd.symbolic.balls import to_float
from symbcpd.symbolic.floats.operations import pivoted
from symbcpd.symbolic.functions import ARGUMENTS, FunctionEntry, IfLess, entry_of, generic_definition
from symbcpd.symbolic.totals import Total, argument

_RULES: dict[str, Callable[..., Enclosure]] = {
    **{name: getattr(rules, name) for name in ("exp", "expm1", "log", "log1p", "loggamma", "erf", "erfc")},
    **{name: getattr(rules, name) for name in ("sin", "sinh", "cosh", "tanh", "atan", "atan2", "asinh")},
    "Add": lambda *terms: reduce(operator.add, terms),
    "Mul": lambda *factors: reduce(operator.mul, factors),
    "Max": lambda *options: reduce(rules.maximum, options),
    "Min": lambda *options: -reduce(rules.maximum, map(operator.neg, options)),
    "Abs": rules.absolute,
    "sign": partial(rules.stepped, np.sign),
    "Heaviside": lambda x, _: (rules.stepped(np.sign, x) + 1) * 0.5,
    "floor": partial(rules.stepped, np.floor),
    "ceiling": partial(rules.stepped, np.ceil),
    "cos": lambda x: rules.sin(x + np.pi / 2),
    "acosh": lambda x: rules.asinh(power(x - 1, 0.5) * power(x + 1, 0.5)),
    "gamma": lambda x: rules.chosen(x.lo >= 0, rules.exp(rules.loggamma(x)), rules.within(-np.inf, np.inf)),
    "polygamma": lambda order, x: _polygamma(order, x),
    "LogAddExp": rules.logaddexp,
    "LogErfc": rules.log_erfc,
    "XLogY": lambda x, y: x * rules.log(y),
    "Saddle": rules.poisson_log_probability,
    "IfSmall": lambda size, limit, near, far: rules.chosen(
        less(rules.absolute(size), rules.absolute(limit)).surely, near, far
    ),
    "IfNegative": lambda x, value: where(less(x, rules.ZERO), value, ONE),
    "Expm1": rules.expm1,
    "Times": operator.mul,
    "Ratio": operator.truediv,
    "Log1pSquare": lambda a, b: rules.log1p(power(a / b, 2)),
}
_RULES["IfCancelling"] = _RULES["IfSmall"]
_RELATIONS: dict[str, Callable[[Enclosure, Enclosure], Truth]] = {
    "<": less,
    ">": lambda a, b: less(b, a),
    "<=": lambda a, b: ~less(b, a),
    ">=": lambda a, b: ~less(a, b),
    "==": lambda a, b: ~(less(a, b) | less(b, a)),
    "!=": lambda a, b: less(a, b) | less(b, a),
}
_vectorised = lru_cache(maxsize=256)(vectorise)


class EnclosureEvaluator:
    """Encloses formulas in the symbols of `values`, each part once. `arrays` has the indexed symbols.

    >>> x = sp.Symbol("x")
    >>> found = EnclosureEvaluator({x: Enclosure.between(-1.0, 2.0)})(x**2 + 1)
    >>> float(found.lo), float(found.hi)
    (1.0, 5.0)
    """

    def __init__(self, values: Mapping[Any, Enclosure], arrays: Mapping[Any, np.ndarray] = {}) -> None:
        self._known, self._arrays = dict(values), arrays

    def __call__(self, formula: Any) -> Enclosure:
        if formula not in self._known:
            self._known[formula] = _constant(formula) or self._enclosed(formula)
        return self._known[formula]

    def truth(self, condition: Any) -> Truth:
        """Whether a condition holds on each box."""
        if condition in (sp.true, sp.false):
            return Truth(np.bool_(bool(condition)), np.bool_(bool(condition)))
        if condition.is_Relational:
            return _RELATIONS[condition.rel_op](*map(self, condition.args))
        if isinstance(condition, sp.Not):
            return ~self.truth(condition.args[0])
        if not isinstance(condition, sp.And | sp.Or):
            return self.truth(condition.to_nnf(simplify=False))
        join = operator.and_ if isinstance(condition, sp.And) else operator.or_
        return reduce(join, map(self.truth, condition.args))

    def _enclosed(self, formula: Any) -> Enclosure:
        if formula.is_Add and (simpler := pivoted(formula)) is not None:
            return self(simpler)
        if (rule := _RULES.get(type(formula).__name__)) is not None:
            return rule(*map(self, formula.args))
        if formula.is_Pow:
            base, exponent = map(self, formula.args)
            if exponent.is_constant and not exponent.mid.ndim:
                return power(base, float(exponent.mid)) if exponent.mid else ONE
            size = rules.exp(exponent * rules.log(rules.absolute(base)))
            parity = Enclosure.of((-1.0) ** exponent.mid)
            sign = rules.chosen(exponent.lo == exponent.hi, parity, rules.within(-1.0, 1.0))
            return where(less(base, rules.ZERO), size * sign, size)
        if isinstance(formula, sp.Piecewise):
            found = Enclosure.of(np.nan)
            for value, condition in reversed(formula.args):
                if np.any((truth := self.truth(condition)).maybe):
                    found = where(truth, self(value), found)
            return found
        if isinstance(formula, sp.Indexed):
            places = tuple(self(index).mid.astype(int) for index in formula.indices)
            return Enclosure.of(self._arrays[formula.base][places])
        if hasattr(formula, "definition"):
            return self(formula.definition)
        if (entry := entry_of(formula)) and not entry.lists:
            return _from_table(entry, *map(self, formula.args))
        if isinstance(formula, Total):
            given, places = list(map(self, formula.args)), tuple(map(argument, range(len(formula.args))))
            if not all(each.is_constant for each in given):
                raise LimitError("there is no bound on a normalising constant over an interval.")
            return Enclosure.of(_evaluated(places, formula.func(*places), *(each.mid for each in given)))
        symbols = tuple(sp.ordered(formula.free_symbols))
        if not all(each in self._known and self._known[each].is_constant for each in symbols):
            raise LimitError(f"there is no bound on {type(formula).__name__} over an interval.")
        return Enclosure.of(_evaluated(symbols, formula, *(self._known[each].mid for each in symbols)))


def _evaluated(symbols: tuple[sp.Symbol, ...], formula: sp.Expr, *values: Any) -> Any:
    if any(isinstance(each, Traced) for each in values):
        return traced_formula(symbols, formula, *values)
    return _vectorised(symbols, formula)(*values)


def _polygamma(order: Enclosure, x: Enclosure) -> Enclosure:
    """Right of 0 it is monotone, and its derivatives are sums of powers of 1/(x + k)."""
    if not order.is_constant:
        raise LimitError("there is no bound on polygamma over an interval of orders.")
    symbols, n = ARGUMENTS[:2], order.mid
    function = partial(_evaluated, symbols, sp.polygamma(*symbols))
    if x.is_constant:
        return Enclosure.of(function(n, x.mid))
    nearest = np.maximum(x.mid - x.radius, 0)
    curvature = scipy.special.gamma(n + 2) * ((n + 2) / nearest + 1) / nearest ** (n + 2)
    found = rules.monotone(x, partial(function, n), function(n + 1, x.mid), curvature)
    return rules.chosen(x.lo > 0, found, rules.within(-np.inf, np.inf))


def _from_table(entry: FunctionEntry, *args: Enclosure) -> Enclosure:
    """The enclosure of a function that has no rule in `_RULES`, from the best facts in its entry."""
    symbols, x = ARGUMENTS[: len(args)], args[0]
    call = entry.sympy(*symbols)
    if all(each.is_constant for each in args):
        return Enclosure.of(_evaluated(symbols, call, *(each.mid for each in args)))
    if entry.curvature:
        function, derivative = (
            partial(_evaluated, symbols, call),
            _evaluated(symbols, call.diff(*symbols), x.mid),
        )
        return rules.monotone(x, function, derivative, entry.curvature(x.mid, x.radius))
    if (definition := generic_definition(entry.name)) is None:
        raise LimitError(f"there is no bound on {entry.name} over an interval.")
    return EnclosureEvaluator(dict(zip(symbols, args, strict=True)))(definition)


def check_functions(formula: sp.Expr, moving: Set[sp.Symbol]) -> None:
    """Raise `LimitError` if a function of the `moving` symbols cannot be enclosed."""
    for part in formula.atoms(sp.Function):
        has_rule = type(part).__name__ in _RULES or isinstance(part, sp.Piecewise | IfLess | Boolean)
        has_facts = (entry := entry_of(part)) and (entry.curvature or entry.definition)
        if part.free_symbols & moving and not (has_rule or has_facts):
            name = "a normalising constant" if isinstance(part, Total) else type(part).__name__
            raise LimitError(f'there is no bound on {name} over an interval. Use method="importance".')


@lru_cache(maxsize=4096)
def _constant(formula: sp.Expr) -> Enclosure | None:
    return Enclosure.of(to_float(formula)) if formula.is_number else None
