"""Running error analysis (Wilkinson), for the cancellation that no rewrite rule removes.

A formula f, computed in floats, has an error of about 2^-53 size(f), where size(f) follows from the chain
rule: the size of a sum is the sum of its terms' sizes, and g(u) has the size |g(u)| + |g'(u)| size(u).
That error is harmless if it is small beside |f|, or beside sum |x df/dx| over the data x, since rounding the
data moves f as much. `Amplification` is the size over the larger of those two.

Most formulas are stable by their form, as a + b x and exp(x)/(1 + exp(x)) are, and cost nothing at run time.
"""

from collections.abc import Iterator, Sequence
from functools import cache

import sympy as sp

from symbcpd.symbolic.floats.cancellation import without_cancellation
from symbcpd.symbolic.floats.identities import WELL_CONDITIONED
from symbcpd.symbolic.floats.operations import Final, IfSmall, Magnitude, Ratio, either
from symbcpd.symbolic.floats.series import Polynomial
from symbcpd.symbolic.floats.stable_forms import within_range
from symbcpd.symbolic.totals import Total

Data = frozenset[sp.Symbol]

_ZERO, _ONE = sp.S.Zero, sp.S.One
_EXACT_OR_BENIGN = (IfSmall, sp.Piecewise, sp.Min, sp.Max, Ratio, Polynomial)
_STEPS = (sp.sign, sp.floor, sp.ceiling)
_EXPANDING = (sp.lowergamma, sp.uppergamma)  # SymPy would write these as long sums that cancel
_ROUNDOFF = sp.Rational(1, 2**53)
_SECANT_STEP = sp.Rational(1, 2**26)
_LEAST_FLOAT = sp.Rational(1, 2**1074)


class Amplification(Final):
    """How many units in the last place a result may be off; 0 in exact arithmetic.

    The arguments are the formula's size, its magnitude, its sensitivity to the data, and sum |x| over the
    data. Where the formula and all its data are 0, the 0 counts as exact.
    """

    definition = _ZERO

    @property
    def _scale(self) -> sp.Expr:
        _, magnitude, sensitivity, _ = self.args
        known = IfSmall(0, magnitude, magnitude, 0)  # A NaN, from inf - inf, counts as 0.
        return IfSmall(known, sensitivity, IfSmall(sensitivity, sp.oo, sensitivity, known), known)

    @property
    def in_floats(self) -> sp.Expr:
        size, magnitude, _, inputs = self.args
        ratio = Ratio(size, self._scale)
        return IfSmall(magnitude + inputs, _LEAST_FLOAT, 0, IfSmall(0, ratio, ratio, 0))

    @property
    def in_high_precision(self) -> sp.Expr:
        """Infinite if adding 2^-53 of the scale leaves the size unchanged, in whatever precision; else 0."""
        size = self.args[0]
        more = sp.Add(Ratio(size, 1), _ROUNDOFF * (self._scale + _LEAST_FLOAT), evaluate=False)
        return IfSmall(size, more, 0, IfSmall(size, sp.oo, sp.oo, 0))


def amplifications(formula: sp.Expr, data: Data, unit: sp.Expr = _ZERO) -> list[Amplification]:
    """One for each part of `formula` that may still lose digits once it is rewritten.

    An error that is small beside `unit` is harmless too: for a mean, that is the standard deviation.

    >>> x, a = sp.symbols("x a", real=True)
    >>> stable = [1 + a * x, 1 - sp.exp(-x), sp.exp(a * x) / (1 + sp.exp(a * x))]
    >>> [len(amplifications(each, frozenset([x]))) for each in (*stable, sp.asinh(x) - sp.log(2 * x))]
    [0, 0, 0, 1]
    """
    if formula.free_symbols.isdisjoint(data) and formula.has(sp.Function):
        data = frozenset(formula.free_symbols)  # It has too many rows to be tabulated exactly.
    if formula.free_symbols.isdisjoint(data) or _is_multilinear(formula, data):
        return []
    analysis, found = _Analysis(data), []
    for part, floor in _independent_parts(without_cancellation(formula), unit):
        if not analysis.is_stable(part):
            inputs = list(sp.ordered(part.free_symbols & data))
            sensitivity = sp.Add(*(Magnitude(x * analysis.derivative(part, x)) for x in inputs))
            magnitude = Magnitude(analysis.value(part)) + Magnitude(within_range(floor))
            total = sp.Add(*map(Magnitude, inputs))
            found.append(Amplification(analysis.size(part), magnitude, sensitivity, total))
    deciding = (each for each in _deciding_parts(formula) if not each.free_symbols.isdisjoint(data))
    return found + [each for part in deciding for each in amplifications(part, data)]


def _deciding_parts(formula: sp.Basic) -> Iterator[sp.Expr]:
    """The outermost values whose rounding may choose the wrong branch or step, or passes into a total."""
    if isinstance(formula, sp.Rel) and all(isinstance(side, sp.Expr) for side in formula.args):
        if not any(side.is_infinite for side in formula.args if side.is_Atom):
            yield formula.lhs - formula.rhs
    elif isinstance(formula, _STEPS):
        yield formula.args[0]
    elif isinstance(formula, Total):
        yield from formula.args
    else:
        for each in formula.args:
            yield from _deciding_parts(each)


def _is_multilinear(formula: sp.Expr, data: Data) -> bool:
    """Whether it is a polynomial of degree 1 in each datum, whose rounding then explains any cancellation."""
    if not (own := formula.free_symbols & data):
        return not formula.has(sp.Add)
    if formula.is_Mul and sum(len(each.free_symbols & data) for each in formula.args) > len(own):
        return False
    is_arithmetic = formula.is_Add or formula.is_Mul
    return formula.is_Atom or (is_arithmetic and all(_is_multilinear(each, data) for each in formula.args))


def _independent_parts(formula: sp.Expr, unit: sp.Expr) -> Iterator[tuple[sp.Expr, sp.Expr]]:
    """Pairs (part, unit) that decide the accuracy of a product, which may itself be too small for a float."""
    if unit != 0:
        yield formula, unit
    elif isinstance(formula, sp.exp):
        yield formula.exp, _ONE
    elif isinstance(formula, sp.gamma) and not formula.is_number:  # its size overflows before it does
        yield sp.loggamma(*formula.args, evaluate=False), _ONE
    elif formula.is_Mul or (formula.is_Pow and formula.exp.is_number):
        for each in formula.args:
            yield from _independent_parts(each, unit)
    else:
        yield formula, unit


def _operands(formula: sp.Expr) -> Sequence[sp.Expr]:
    """The arguments whose errors reach the result. Those that only choose a branch do not."""
    if isinstance(formula, sp.Piecewise):
        return [pair.expr for pair in formula.args]
    if isinstance(formula, IfSmall):
        return formula.args[2:]
    if isinstance(formula, sp.hyper):
        return (*formula.ap, *formula.bq, formula.argument)
    is_leaf = isinstance(formula, (*_STEPS, Total))  # A total checks its own rounding.
    return () if is_leaf or formula.is_number or formula.is_Indexed else formula.args


def _on_operands(function: sp.Expr, operands: Sequence[sp.Expr], evaluate: bool) -> sp.Expr:
    """The same operation on other `_operands`."""
    if isinstance(function, sp.hyper):
        return sp.hyper(operands[: len(function.ap)], operands[len(function.ap) : -1], operands[-1])
    return function.func(*operands, evaluate=evaluate and not isinstance(function, _EXPANDING))


def _by_branch(choice: sp.Expr, values: Sequence[sp.Expr]) -> sp.Expr:
    """The same choice among other values."""
    if isinstance(choice, IfSmall):
        return IfSmall(*map(within_range, choice.args[:2]), *values)
    result = sp.nan
    for value, pair in zip(reversed(values), reversed(choice.args), strict=True):
        result = either(value, within_range(pair.cond), result)
    return result


def _partial(function: sp.Expr, at: int, operands: Sequence[sp.Expr]) -> sp.Expr:
    """The derivative in one operand; a secant where SymPy has no formula that a kernel can compute."""
    symbols = [each if each.is_number else sp.Dummy(real=True) for each in operands]
    general, x = _on_operands(function, symbols, evaluate=True), symbols[at]
    found = general.diff(x)
    if found.has(sp.Derivative, sp.Subs, sp.polygamma, sp.meijerg):
        found = (general.xreplace({x: x * (1 + _SECANT_STEP)}) - general) / (x * _SECANT_STEP)
    with sp.evaluate(False):  # SymPy would multiply out, and take a choice apart.
        return found.xreplace(dict(zip(symbols, operands, strict=True)))


class _Analysis:
    """The sizes and derivatives of a rewritten formula's parts, each found once."""

    def __init__(self, data: Data) -> None:
        self._data = data
        self.is_stable, self.value = cache(self._is_stable), cache(self._value)
        self.size, self.derivative = cache(self._size), cache(self._derivative)

    def _is_stable(self, formula: sp.Expr) -> bool:
        """Whether its form shows that each rounding error is harmless, or equal to one in the data."""
        if isinstance(formula, sp.exp) and _is_multilinear(formula.exp, self._data):
            return True
        operands = _operands(formula)
        if not all(map(self.is_stable, operands)):
            return False
        if formula.is_Add:
            others = [term for term in operands if not self._absorbs_errors(term, formula - term)]
            signs = {_evident_sign(term) for term in others}
            return len(others) <= 1 or signs in ({1}, {-1})
        if formula.is_Pow:
            return formula.exp.is_number or formula.base.is_Atom or self._absorbs_errors(formula.base, _ZERO)
        if not formula.is_Function or isinstance(formula, _EXACT_OR_BENIGN):
            return True
        if isinstance(formula, sp.log) and ((x := formula.args[0]).is_Atom or isinstance(x - 1, sp.exp)):
            return True  # log(1 + exp(x)) is computed as `LogAddExp`.
        return isinstance(formula, WELL_CONDITIONED) or all(
            each.is_number or self._absorbs_errors(each, _ZERO) for each in operands
        )

    def _absorbs_errors(self, term: sp.Expr, rest: sp.Expr) -> bool:
        """Whether it is proportional to a power of x, |x| or log(x), for a datum x that occurs only there."""
        bases = (each.base if each.is_Pow and each.exp.is_number else each for each in sp.Mul.make_args(term))
        inner = (base.args[0] if isinstance(base, sp.log | sp.Abs | Magnitude) else base for base in bases)
        return any(x in self._data and term.count(x) == 1 and not rest.has(x) for x in inner)

    def _value(self, formula: sp.Expr) -> sp.Expr:
        """In plain arithmetic, on stable parts that are kept within range."""
        if self.is_stable(formula):
            return within_range(formula)
        values = list(map(self.value, _operands(formula)))
        if isinstance(formula, IfSmall | sp.Piecewise):
            return _by_branch(formula, values)
        return _on_operands(formula, values, evaluate=False)

    def _size(self, formula: sp.Expr) -> sp.Expr:
        own, operands = Magnitude(self.value(formula)), _operands(formula)
        if self.is_stable(formula):
            return own
        sizes = list(map(self.size, operands))
        if isinstance(formula, IfSmall | sp.Piecewise):
            return _by_branch(formula, sizes)
        if formula.is_Add:
            return sp.Add(*sizes)
        values = list(map(self.value, operands))
        if formula.is_Mul or formula.is_Pow:  # An operand that has cancelled to 0 is not truly 0.
            for at, each in enumerate(operands[:1] if formula.is_Pow else operands):
                if not self.is_stable(each):
                    values[at] = Magnitude(values[at]) + _ROUNDOFF * sizes[at]
        moving = (at for at, each in enumerate(operands) if not each.is_number)
        return own + sp.Add(*(Magnitude(_partial(formula, at, values)) * sizes[at] for at in moving))

    def _derivative(self, formula: sp.Expr, x: sp.Symbol) -> sp.Expr:
        if formula == x or not formula.has(x):
            return sp.Integer(formula == x)
        operands = _operands(formula)
        inner = [self.derivative(each, x) for each in operands]
        if isinstance(formula, IfSmall | sp.Piecewise):
            return _by_branch(formula, inner)
        values = list(map(self.value, operands))
        return sp.Add(*(_partial(formula, at, values) * each for at, each in enumerate(inner) if each != 0))


def _evident_sign(term: sp.Expr) -> int:
    """1 if it is never negative, -1 if never positive, and else 0."""
    term = term.xreplace({each: sp.Dummy(real=True) for each in term.free_symbols if each.is_Symbol})
    return 1 if term.is_extended_nonnegative else -1 if term.is_extended_nonpositive else 0
