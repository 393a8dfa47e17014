"""A formula, and that formula times each of some weights, in a kernel: at points, and bounded over panels."""

import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symbcpd.errors import LimitError
from symbcpd.kernels.enclosures import rules
from symbcpd.kernels.enclosures.formulas import EnclosureEvaluator
from symbcpd.kernels.enclosures.rules import Enclosure
from symbcpd.kernels.enclosures.tracing import Traced, written
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.conditions import largest, less
from symbcpd.kernels.ir.primitives import Reducer, convert
from symbcpd.kernels.ir.tensors import Axis, Scope, where
from symbcpd.kernels.totals.dominant_terms import LOG_SIZE, SIGN, DominantTerms
from symbcpd.kernels.totals.fejer import ERROR, ROUGH_ERROR
from symbcpd.kernels.totals.terms import Term, terms_of
from symbcpd.network.accuracy import size_of_terms
from symbcpd.symbolic.floats.operations import Magnitude, Ratio
from symbcpd.symbolic.floats.stable_forms import stable
from symbcpd.symbolic.numbers import substitute
from symbcpd.symbolic.totals import VARIABLE, Integrand, Total

_OFFSET = sp.Dummy("offset", real=True)
_HUGE, _OCTAVE = sp.Float(2.0**1000), Axis("`octave`", 64)  # of log |x|
_ROUNDING = 2.0**-49  # of a log, which its exponential magnifies


class Bounds(NamedTuple):
    """The logs of bounds on a function's size over a panel, and on the error of Fejér's rule for its mean."""

    size: Any
    """NaN where it is defined nowhere."""
    error: Any


class Value(NamedTuple):
    """A term at a point. Its relative error is about 2^-53 times `rounding`."""

    sign: sp.Expr
    log: sp.Expr
    rounding: sp.Expr


class Integrands:
    """The formula of `total`, and its product with each of `weights`. What is fixed is written to `block`.

    A point is an anchor plus an offset. The anchor is 0, or one of the `singular_ends`, near which the
    offset keeps digits that the point has lost.
    """

    def __init__(self, block: Block, total: Total, weights: Sequence[sp.Expr]) -> None:
        self._block, self._total, integrand = block, total, total.integrand
        self._fixed: dict[sp.Expr, sp.Expr] = {}
        vanishing = {end: _vanishing(integrand, weights, end) for end in (integrand.lo, integrand.hi)}
        self.singular_ends = [end for end, bases in vanishing.items() if bases]
        names = {base: sp.Dummy("base", real=True) for bases in vanishing.values() for base in bases}
        self._bases = {
            name: [stable(base), *(stable(_about(base, end)) for end in self.singular_ends)]
            for base, name in names.items()
        }
        """For each base that vanishes at an end, its formula from each anchor."""
        self._terms = terms_of(integrand.formula, weights, names)

    def fixed(self, formula: sp.Expr) -> sp.Expr:
        """The value of a formula that is the same at all points."""
        if formula not in self._fixed:
            self._fixed[formula] = self._block.name(self._total.filled(formula))
        return self._fixed[formula]

    def at(self, block: Block, anchor: sp.Expr, offset: sp.Expr) -> list[list[Value]]:
        """Each term of the formula and of each product."""
        reduced = _AtPoint(self, {VARIABLE: block.name(anchor + offset), _OFFSET: offset})

        def value(form: sp.Expr) -> sp.Expr:
            return block.name(convert(reduced(form), "real"))

        for name, forms in self._bases.items():
            found, *others = map(value, forms)
            for end, other in zip(self.singular_ends, others, strict=True):
                found = where(sp.Eq(anchor, self.fixed(stable(end)), evaluate=False), other, found)
            reduced.point[name] = block.name(found)

        def in_logs(term: Term) -> Value:
            sign, log, rounding = sp.S.One, value(term.log_scale), size_of_terms(term.log_scale)
            for base, power in term.powers:
                rounding += abs(power) * Ratio(size_of_terms(base), Magnitude(base)) if base.is_Add else 0
            for base, power in ((value(base), power) for base, power in term.powers):
                log += power * sp.log(
                    sp.Abs(base, evaluate=False) if power.is_Integer else base, evaluate=False
                )
                sign *= where(sp.Lt(base, 0, evaluate=False), -1, 1) if power.is_odd else 1
            return Value(sign, block.name(log), value(rounding))

        return [list(map(in_logs, own)) for own in self._terms]

    def bounds(self, block: Block, anchor: sp.Expr, start: sp.Expr, stop: sp.Expr) -> list[Bounds]:
        """Those of the formula and of each product, between two offsets."""
        offset = Enclosure.between(Traced(start), Traced(stop))
        x = offset + Traced(anchor) if self.singular_ends else offset
        try:
            with np.errstate(all="ignore"):
                near, far = self._near(x, offset, Traced(anchor)), self._far(x)
                found = [
                    _of_sum([_of_term(*near(each), far(each.formula)) for each in own]) for own in self._terms
                ]
        except LimitError as error:
            cause = f"a normalising constant has no closed form, and cannot be computed, as {error}"
            raise LimitError(f"{cause} Write the formula in other functions.") from None
        named = [block.name(each) for each in written(block, [each for own in found for each in own])]
        return list(map(Bounds, named[::2], named[1::2]))

    def _near(self, x: Enclosure, offset: Enclosure, anchor: Traced) -> Callable[[Term], tuple[Any, Any]]:
        """A function that bounds the log of a term's size on the panel, and on the disc around it."""
        values = {VARIABLE: x, _OFFSET: offset}
        for name, forms in self._bases.items():
            values[name], *others = map(_Evaluator(self, values), forms)
            for end, other in zip(self.singular_ends, others, strict=True):
                values[name] = rules.chosen(anchor == Traced(self.fixed(stable(end))), other, values[name])
        enclose = _Evaluator(self, values)

        def bounds(term: Term) -> tuple[Any, Any]:
            log, on_disc, is_zero = enclose(term.log_scale), 0.0, np.False_
            polynomials = []
            for base, power in term.powers:
                own = enclose(base)
                if power.is_Integer and power > 0:  # which is analytic where it is 0, as its log is not
                    polynomials.append(int(power) * np.log(np.maximum(-own.lo, own.hi)))
                    on_disc = on_disc + int(power) * np.log(abs(own.mid) + own.radius)
                    is_zero = is_zero | (polynomials[-1] == -np.inf)
                else:
                    log += rules.log(rules.absolute(own) if power.is_Integer else own) * float(power)
            on_panel = np.where(is_zero, -np.inf, np.fmin(sum(polynomials, log.hi), np.inf))
            return np.where(np.isnan(log.hi), np.nan, on_panel), on_disc + log.mid + log.radius

        return bounds

    def _far(self, x: Enclosure) -> Callable[[sp.Expr], Any]:
        """A function that gives a further bound on the panel, or NaN where it has none."""
        if not any(end.has(sp.oo, -sp.oo) for end in self._total.integrand[1:3]):
            return lambda _: np.nan
        size = rules.absolute(x)
        ends = np.log(size.lo) * (1 - _ROUNDING), np.log(size.hi) * (1 + _ROUNDING)
        return lambda term: np.where(
            size.lo >= 2, self._by_dominant_terms(term, np.sign(x.mid), *ends)[1], np.nan
        )

    def _by_dominant_terms(
        self, term: sp.Expr, sign: Any, lo: Any, hi: Any, sharp: bool = False
    ) -> list[Any]:
        """The range of log |term| where log |x| is from `lo` to `hi`, or NaN. `sharp` costs more."""
        terms = DominantTerms(VARIABLE)
        log = terms.log_size(term)
        values = {x: Enclosure.between(0.0, 1.0, at) for at, x in enumerate(terms.remainders.values(), 1)}
        # The terms of Stirling's formula cancel only in a Taylor model.
        values[LOG_SIZE] = (Enclosure.between if sharp or values else rules.within)(lo, hi)
        enclose = _Evaluator(self, {SIGN: Enclosure.of(sign), **values})
        applies = reduce(operator.and_, (enclose(each).lo > 0 for each in terms.positives), np.True_)
        return [np.where(applies, end, np.nan) for end in (enclose(log).lo, enclose(log).hi)]

    def beyond_floats(self, block: Block, scope: Scope) -> sp.Expr:
        """The log of the mass that may lie where |x| is too large or too small for a float, if that is known.

        It is oo where the formula is seen to outgrow any float.
        """
        _, lo, hi, is_sum, _ = self._total.integrand
        terms = [each.formula for each in self._terms[0]]
        tails = [
            (less(_HUGE, sign * self.fixed(stable(end))), sign, each * VARIABLE)
            for end, sign in ((lo, -1), (hi, 1))
            for each in terms
            if end.has(sp.oo, -sp.oo)
        ]
        if lo == 0 and not is_sum:  # Without a log, what lies nearer to 0 continues what floats can see.
            inverted = (
                substitute(each * VARIABLE, {VARIABLE: 1 / VARIABLE}) for each in terms if each.has(sp.log)
            )
            tails += [(sp.true, 1, each) for each in inverted]
        start, found = Traced(block.name(sp.log(_HUGE) * 2**_OCTAVE)), [-sp.oo]
        for is_reached, sign, term in tails:
            with np.errstate(all="ignore"), suppress(LimitError):
                least, most = self._by_dominant_terms(term, sign, start, 2 * start, sharp=True)
                known = np.where(most < np.inf, most, np.where(least == np.inf, np.inf, -np.inf))
                bound = block.let("beyond", scope, written(block, [known + np.log(start)])[0], "max")
                found.append(where(is_reached, bound, -sp.oo))
        return block.name(largest(*found))


def _of_term(on_panel: Any, on_disc: Any, far: Any) -> Bounds:
    size = np.fmin(on_panel, far)
    by_disc = np.where(on_disc > -np.inf, on_disc + np.log(ERROR), np.inf)  # -oo may come of an overflow
    return Bounds(size, np.minimum(size + np.log(ROUGH_ERROR), by_disc))


def _of_sum(terms: Sequence[Bounds]) -> Bounds:
    return Bounds(*(reduce(np.maximum, each) + np.log(len(terms)) for each in zip(*terms, strict=True)))


class _Evaluator(EnclosureEvaluator):
    def __init__(self, integrands: Integrands, values: Mapping[Any, Enclosure]) -> None:
        super().__init__(values)
        self._integrands, self._moving = integrands, set(values)

    def _enclosed(self, formula: Any) -> Enclosure:
        if formula.free_symbols & self._moving:
            return super()._enclosed(formula)
        return Enclosure.of(Traced(self._integrands.fixed(formula)))


class _AtPoint(Reducer):
    """Makes formulas plain at a `point`. SymPy would take long to rebuild them with its values."""

    def __init__(self, integrands: Integrands, point: dict[sp.Basic, sp.Basic]) -> None:
        super().__init__(frozenset())
        self._integrands, self.point = integrands, point

    def _reduce(self, expr: sp.Basic) -> sp.Basic:
        if expr in self.point:
            return self.point[expr]
        if isinstance(expr, sp.Expr) and expr.free_symbols and expr.free_symbols.isdisjoint(self.point):
            return Reducer(frozenset())(self._integrands.fixed(expr))
        return super()._reduce(expr)


def _about(base: sp.Expr, end: sp.Expr) -> sp.Expr:
    found = substitute(base, {VARIABLE: end + _OFFSET})
    return sp.expand(found) if found.is_polynomial(_OFFSET) else found


def _vanishing(integrand: Integrand, weights: Sequence[sp.Expr], end: sp.Expr) -> list[sp.Expr]:
    """The bases of roots, poles and logs that are 0 at an end other than 0, near which floats are sparse."""
    if integrand.is_sum or end == 0 or end.is_infinite:
        return []
    parts = sp.Tuple(integrand.formula, *weights).atoms(sp.Pow, sp.log)
    bases = {each.args[0] for each in parts if not (each.is_Pow and each.exp.is_Integer and each.exp > 0)}
    return [each for each in sp.ordered(bases) if substitute(each, {VARIABLE: end}) == 0]
