"""Formulas and their Jacobian, rewritten for floats and reduced to plain operations."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import sympy as sp

from symbcpd.caching import cached_property
from symbcpd.kernels.callables import OverScalars
from symbcpd.kernels.formulas.ranges import RangeTests
from symbcpd.kernels.ir.derivatives import Differentiator, Partials
from symbcpd.kernels.ir.primitives import Apply, convert, fold, kind_of
from symbcpd.kernels.ir.tensors import Tensor, parts_of, symbols_of
from symbcpd.symbolic.floats.cancellation import without_cancellation
from symbcpd.symbolic.numbers import is_polynomial

_ZERO = sp.Float(0)
_OF_SUMS = (sp.exp, sp.sin, sp.cos, sp.tanh, sp.sinh, sp.cosh, sp.erf, sp.erfc)
_FEW_TERMS = 4


class PlainFormulas(NamedTuple):
    """`outputs` in terms of `inputs`. They are right wherever the condition `holds` does."""

    inputs: Sequence[Tensor]
    outputs: Sequence[sp.Basic]
    holds: sp.Basic = sp.true

    def operations(self) -> list[Apply]:
        """Each distinct operation, after its operands."""
        found: dict[Apply, None] = {}
        pending = [(each, False) for each in reversed((*self.outputs, self.holds))]
        while pending:
            part, is_ready = pending.pop()
            if is_ready:
                found[part] = None
            elif isinstance(part, Apply) and part not in found:
                pending += [(part, True), *((each, False) for each in reversed(part.operands))]
        return list(found)


class Formulas:
    """Real formulas in some variables.

    Each has a quick form, as typed but for cancellation, which says where it has left the range of floats;
    and a careful form, which is the same elsewhere, and right everywhere. Few calls need the second.
    """

    def __init__(
        self,
        variables: Sequence[sp.Symbol],
        formulas: Sequence[sp.Basic],
        parts: Mapping[sp.Symbol, sp.Expr] = {},
        dtype: str = "float64",
    ) -> None:
        """If there are `parts`, the formulas are in those symbols, and only the parts are rewritten."""
        self.variables, self.formulas, self.parts, self._dtype = variables, formulas, parts, dtype
        self.inputs = [Tensor(f"x{at}") for at in range(len(variables))]
        self._reducer = _FormulaReducer(dict(zip(variables, self.inputs, strict=True)))
        self._forms: dict[tuple[bool, bool], PlainFormulas] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return Formulas, (self.variables, self.formulas, self.parts, self._dtype)

    def plain(self, careful: bool, jacobian: bool = False) -> PlainFormulas:
        """The formulas, or their Jacobian row by row."""
        if (careful, jacobian) not in self._forms:
            if careful and (quick := self.plain(False, jacobian)).holds is sp.true:
                return quick
            rewritten, holds = self._rewritten(careful, jacobian)
            if jacobian:
                partials = _PlainDifferentiator(self._reducer, frozenset(self.variables))
                outputs = [
                    row.get(each, _ZERO) for row in map(partials, rewritten) for each in self.variables
                ]
            outputs = list(map(self._reducer.real, outputs if jacobian else rewritten))
            self._forms[careful, jacobian] = PlainFormulas(self.inputs, outputs, holds)
        return self._forms[careful, jacobian]

    @cached_property
    def _without_cancellation(self) -> list[sp.Basic]:
        typed = self._reducer.with_names([*self.parts.values()] or self.formulas)
        return list(map(without_cancellation, typed))

    def _rewritten(self, careful: bool, jacobian: bool) -> tuple[list[sp.Basic], sp.Basic]:
        ranges = RangeTests(self._reducer.real, careful, self._dtype, for_derivatives=jacobian)
        found = list(map(ranges.rewrite, self._without_cancellation))
        if self.parts:
            parts = dict(zip(self.parts, found, strict=True))
            found = [each.xreplace(parts) for each in self.formulas]
        return found, fold("and", list(ranges.tests) or [sp.true])


class _FormulaReducer(OverScalars):
    def __init__(self, tensors: Mapping[sp.Basic, Tensor]) -> None:
        super().__init__(tensors)
        self.named: dict[sp.Basic, sp.Expr] = {}

    def with_names(self, formulas: Sequence[sp.Basic]) -> Sequence[sp.Basic]:
        """With a symbol for each long polynomial inside a function, which SymPy would be slow over."""
        calls = (each for each in parts_of(sp.Tuple(*formulas, sympify=False)) if isinstance(each, _OF_SUMS))
        sums = dict.fromkeys(x for each in calls if len((x := each.args[0]).args) > _FEW_TERMS and x.is_Add)
        for at, each in enumerate(filter(is_polynomial, sums)):
            if -each not in self.named.values():
                self.named[sp.Symbol(f"`sum {at}`", real=True)] = each
        names = {way * each: way * name for name, each in self.named.items() for way in (1, -1)}
        return [each.xreplace(names) for each in formulas] if names else formulas

    def _reduce(self, expr: sp.Basic) -> sp.Basic:
        return self(self.named[expr]) if expr in self.named else super()._reduce(expr)

    def real(self, expr: sp.Basic) -> sp.Basic:
        return convert(self(expr), "real")

    def _in_groups(self, parts: Sequence[sp.Expr]) -> list[list[sp.Expr]]:
        return [list(parts)]

    def _product(self, factors: Sequence[sp.Expr]) -> sp.Basic:
        """With its constants as one number."""
        numbers, others = sp.sift(factors, lambda each: bool(each.is_number), binary=True)
        if others and (len(numbers) > 1 or (numbers and numbers[0].is_Pow)):
            factors = [self.real(sp.Mul(*numbers)), *others]
        return super()._product(factors)

    def _function(self, expr: sp.Expr) -> sp.Basic:
        if not isinstance(expr, sp.Max | sp.Min):
            return super()._function(expr)
        # A NaN is kept, as NumPy keeps it. The operation itself does that for its second operand.
        best, *others = sorted(map(self.real, expr.args), key=lambda each: not each.is_Number)
        for each in others:
            extreme = Apply(type(expr).__name__.lower(), best, each)
            best = extreme if best.is_Number else Apply("where", Apply("isnan", best), best, extreme)
        return best


class _PlainDifferentiator(Differentiator):
    """Builds derivatives from plain operations, which is quick and shares every part."""

    def __init__(self, reducer: _FormulaReducer, variables: frozenset[sp.Symbol]) -> None:
        super().__init__(variables.__contains__)
        self._reducer, self._real = reducer, reducer.real

    def __call__(self, expr: sp.Basic) -> Partials:
        return super().__call__(self._reducer.named.get(expr, expr))

    def times(self, outer: sp.Expr, inner: sp.Expr) -> sp.Expr:
        a, b = self._real(outer), self._real(inner)
        if a.is_Number and b.is_Number:
            return sp.Float(float(a) * float(b))
        a, b = (b, a) if b.is_Number else (a, b)
        if a.is_Number and abs(float(a)) == 1:
            return b if float(a) == 1 else Apply("neg", b)
        return Apply("mul", a, b)

    def total(self, terms: Sequence[sp.Expr]) -> sp.Expr:
        return fold("add", terms)

    def choose(self, choice: sp.Expr, then: sp.Expr, otherwise: sp.Expr) -> sp.Expr:
        mark = Apply("neg", _ZERO)  # Between two numbers, an `IfSmall` of constants would count as its `far`.
        if (indicator := self._reducer(choice.func(*choice.args[:-2], mark, 0))) in (mark, 0, _ZERO):
            return then if indicator == mark else otherwise
        condition = indicator.operands[0]
        assert kind_of(condition) == "truth"
        return Apply("where", condition, self._real(then), self._real(otherwise))

    def unless_zero(self, test: sp.Expr, value: sp.Expr) -> sp.Expr:
        return Apply("where", Apply("eq", self._real(test), _ZERO), _ZERO, value)

    def depends(self, value: sp.Expr, variable: sp.Expr) -> bool:
        return symbols_of(self._real(variable)) <= symbols_of(value)
