"""The factors of one step's joint density: tables to look up and densities to evaluate, with derivatives.

A density may have point masses, as a Normal with an sd of 0 does. Its rank is the number that the data hits,
and a higher rank outweighs any density. Methods that take `ranked` compute the rank only if it is true.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Any

import sympy as sp

from symbcpd.caching import cached_property
from symbcpd.errors import LimitError
from symbcpd.inference.core.cases import Case, holds, select
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.conditions import less
from symbcpd.kernels.ir.derivatives import Differentiator
from symbcpd.kernels.ir.program import Axis, Entry, Tensor, length, where
from symbcpd.kernels.ir.tensors import Missing, Scope, Where, tensors_of
from symbcpd.network.accuracy import RERUN_DIGITS, is_about_accuracy, is_accurate
from symbcpd.network.distributions.base import BOUND, Distribution, Let, inline
from symbcpd.network.distributions.gaussians import MultivariateNormal
from symbcpd.network.linear_gaussian import is_gaussian
from symbcpd.network.rounding import UNRELIABLE_PIVOT, Excess, size_of_sum
from symbcpd.symbolic.floats.operations import Held
from symbcpd.symbolic.floats.stable_forms import stable
from symbcpd.symbolic.functions import IfLess
from symbcpd.symbolic.numbers import substitute
from symbcpd.symbolic.totals import Total
from symbcpd.symbolic.values import symbols_of

_MOST_CANCELLED = 2**28  # the largest that a mean's terms may be, in sds


def logs_of(table: Tensor) -> Tensor:
    return Tensor(f"log {table.name}", table.shape)


@dataclass(frozen=True)
class Lookup:
    """A factor that needs no arithmetic: a table's entry, a constant, or 1 where the data allows a state.

    `node` is the node whose CPD it is, if it is one. `support` marks the nonzero entries of a sparse table. A
    `padding` factor is the uniform distribution of a lagged variable that does not exist yet.
    """

    scope: Scope
    probability: sp.Expr
    node: str | None = None
    support: Entry | None = None
    padding: bool = False

    @property
    def tensors(self) -> set[Tensor]:
        return tensors_of(self.probability)

    @property
    def log(self) -> sp.Expr:
        probability = self.probability
        if isinstance(probability, Entry):
            table = probability.tensor
            return sp.log(probability) if table.rows else logs_of(table)[probability.index]
        return sp.log(probability) if probability.is_number else where(probability.args[0], 0, -sp.oo)


class Tabulated(Distribution):
    """A density that the data supplies already evaluated: `args` is (log-density, rank)."""

    @property
    def spreads(self) -> tuple[sp.Expr, ...]:
        return (where(sp.Eq(self.args[1], 0, evaluate=False), 1, 0),)

    def density(self, x: Any, *, inside: bool = False) -> sp.Expr:
        return sp.exp(self.log_density(x))

    def log_density(self, x: Any, let: Any = None, present: Any = None) -> sp.Expr:
        return where(sp.Eq(self.args[1], 0, evaluate=False), self.args[0], sp.nan)

    def ranked(self, x: Any, let: Any = None, present: Any = None) -> tuple[sp.Expr, sp.Expr]:
        return self.args[1], self.args[0]


class Supplied(Tabulated):
    """The caller's own log-likelihood, which has no point masses: `args` is it, and a rank of 0."""

    @property
    def spreads(self) -> tuple[sp.Expr, ...]:
        return ()

    def log_density(self, x: Any, let: Any = None, present: Any = None) -> sp.Expr:
        return self.args[0]


@dataclass(frozen=True)
class DensityTerm:
    """A node's density at `value`, which is a tuple for a vector. `which` selects among several `cases`.

    Where `absent` holds, as for a missing value, the term is the constant `blank` whatever its parents are.
    """

    node: str
    value: Any
    cases: tuple[Case, ...]
    which: Entry | None
    absent: sp.Basic = sp.false
    blank: sp.Expr = sp.S.One

    @property
    def elements(self) -> tuple[sp.Expr, ...]:
        return self.value if isinstance(self.value, tuple) else (self.value,)

    @cached_property
    def symbols(self) -> frozenset[sp.Symbol]:
        parts = [*self.elements, *(part for case in self.cases for part in case.distribution.expressions())]
        return frozenset(symbols_of([*parts, self.which or sp.S.Zero]))

    def over_cases(self, formula: Callable[[Case], sp.Expr], instead: Any) -> sp.Expr:
        """`formula` in whichever case applies; or `instead`, where the term is absent."""
        return where(self.absent, instead, select(self.which, list(map(formula, self.cases))))

    def _checked(self, formulas: dict[Case, sp.Expr], instead: Any, let: Let) -> sp.Expr:
        def checked(case: Case) -> sp.Expr:
            formula = formulas[case]
            for condition in case.conditions:
                formula = where(holds(condition, let), formula, sp.nan)
            return formula

        return self.over_cases(checked, instead)

    def log_density(self, let: Let, ranked: bool) -> tuple[sp.Expr, sp.Expr]:
        """(log-density, rank); the first is NaN where the data breaks a constraint."""
        partial = self.absent is not sp.false and isinstance(self.value, tuple)
        present = tuple(sp.Eq(Missing(element), 0) for element in self.elements) if partial else None
        ranks, logs = {}, {}
        for case in self.cases:
            plain = Plain(case.distribution, self.elements, let)
            distribution = _without_choices(plain.distribution, plain.let, stable)
            value = plain.hide(self.value)
            if ranked:
                found = distribution.ranked(value, plain.let, plain.hide(present))
                ranks[case], logs[case] = map(plain.show, found)
            else:
                logs[case] = plain.show(distribution.log_density(value, plain.let, plain.hide(present)))
        rank = self.over_cases(ranks.__getitem__, 0) if ranked else sp.S.Zero
        return self._checked(logs, sp.log(self.blank), let), rank

    def failures(self, let: Let) -> sp.Expr:
        """NaN where the data breaks a constraint, or doubles lose an argument's digits; else 0."""
        found = self._checked(dict.fromkeys(self.cases, sp.S.Zero), 0, let)
        return where(sp.Eq(let(self.lost_digits(let)), 0), found, sp.nan)

    def guard(self, let: Let) -> sp.Expr:
        """NaN where doubles lose an argument's digits or a Gaussian's noise; else 0."""
        found = self.noise_guard(let)
        if self.may_cancel:
            return where(sp.Eq(let(self.lost_digits(let)), 0, evaluate=False), found, sp.nan)
        return found

    def noise_guard(self, let: Let, steps: Any = length, must_be_regular: bool = False) -> sp.Expr:
        """NaN where doubles lose a Gaussian's noise, in a result that sums so many `steps`; else 0.

        The noise is lost if its mean is a sum over data far larger than its sd, or if its covariance is
        nearly singular. That is tested if it is computed from data, or `must_be_regular`.
        """

        def guard_of(case: Case) -> sp.Expr:
            found = sp.S.Zero
            for value, mean, variance in _summed_means(case.distribution, self.elements):
                is_lost = loses_noise(value, mean, size_of_sum(mean), variance, let, steps)
                found = let(where(is_lost, sp.nan, found))
            is_tested = must_be_regular or _has_varying_covariance(case.distribution)
            if is_tested and isinstance(gaussian := case.distribution, MultivariateNormal):
                named = gaussian.map(lambda each: let(stable(each)))
                for at, pivot in list(enumerate(named.decomposed(let)[1]))[1:]:
                    is_lost = less(0, Excess(UNRELIABLE_PIVOT * named.variance[at][at] - pivot))
                    found = let(where(is_lost, sp.nan, found))
            return found

        return self.over_cases(guard_of, 0) if must_be_regular or self.may_lose_noise else sp.S.Zero

    def lost_digits(self, let: Let) -> sp.Expr:
        """1 where some argument has fewer than `RERUN_DIGITS` in floats, and else 0."""

        def lost_in(case: Case) -> sp.Expr:
            checked = (each.relation.lhs for each in case.conditions if is_about_accuracy(each))
            return where(sp.And(*(is_accurate(let(each), RERUN_DIGITS) for each in checked)), 0, 1)

        return self.over_cases(lost_in, 0)

    @cached_property
    def may_cancel(self) -> bool:
        """Whether some argument holds a cancellation that no rewriting has removed."""
        return any(is_about_accuracy(each) for case in self.cases for each in case.conditions)

    @property
    def is_guarded(self) -> bool:
        return self.may_cancel or self.may_lose_noise

    @cached_property
    def may_lose_noise(self) -> bool:
        distributions = [case.distribution for case in self.cases]
        summed = any(_summed_means(each, self.elements) for each in distributions)
        return summed or any(map(_has_varying_covariance, distributions))

    @property
    def has_totals(self) -> bool:
        return any(each.has(Total) for case in self.cases for each in case.distribution.expressions())

    def density(self, let: Let, ranked: bool) -> tuple[sp.Expr, sp.Expr]:
        """(density, rank), for exact numbers."""
        if self.has_totals:
            cause = f"node {self.node!r} is normalised by a constant that has no closed form in its parents"
            raise LimitError(f"{cause}. Leave out exact=True.")
        if isinstance(self.value, tuple) or (ranked and self.atomic):
            log_density, rank = self.log_density(let, ranked)
            return sp.exp(Held(log_density)), rank
        plain = {case: _without_choices(case.distribution, let, inline) for case in self.cases}
        densities = {case: each.density(self.value) for case, each in plain.items()}
        return self._checked(densities, self.blank, let), sp.S.Zero

    @property
    def atomic(self) -> bool:
        """Whether it has a point mass for some values of the parameters or the data."""
        return any(case.distribution.spreads or case.distribution.covariances for case in self.cases)


@dataclass(frozen=True)
class Densities:
    """The product of terms over the same variables. Summing their logs first takes one `exp` for all."""

    scope: Scope
    terms: tuple[DensityTerm, ...]
    support = None

    @property
    def tensors(self) -> set[Tensor]:
        return {symbol for term in self.terms for symbol in term.symbols if isinstance(symbol, Tensor)}

    @property
    def conditional(self) -> bool:
        """Whether it is the CPD of a summed variable. That is never rescaled, lest its sums exceed 1."""
        return isinstance(self.terms[0].value, Axis)

    @property
    def reads_data(self) -> bool:
        return any(tensor.rows for tensor in self.tensors)

    def log_density(self, let: Let, ranked: bool) -> tuple[sp.Expr, sp.Expr]:
        logs, ranks = zip(*(term.log_density(let, ranked) for term in self.terms), strict=True)
        # Each term is named, lest SymPy cancel one's infinity against another's.
        return logs[0] if len(logs) == 1 else sp.Add(*map(let, logs)), sp.Add(*ranks)

    def density(self, let: Let, ranked: bool) -> tuple[sp.Expr, sp.Expr]:
        values, ranks = zip(*(term.density(let, ranked) for term in self.terms), strict=True)
        return sp.Mul(*map(let, values)), sp.Add(*ranks)

    def scores(self, block: Block, ranked: bool) -> dict[Entry, sp.Expr]:
        """The derivative of the log-density in each coefficient and fixed part, in reverse mode."""
        parts: dict[sp.Expr, sp.Expr] = {}

        def let(expr: sp.Expr) -> sp.Expr:
            if (name := block.part(expr)) is not expr:
                parts[name] = expr
            return name

        links = {entry: [partial] for entry, partial in partials(self.log_density(let, ranked)[0]).items()}
        fixed = block.fixed_parts
        for name, expr in reversed([pair for pair in parts.items() if pair[0] not in fixed]):
            outer = block.name(sp.Add(*links.pop(name, [])))
            for entry, inner in partials(expr).items() if outer != 0 else ():
                links.setdefault(entry, []).append(chained(outer, inner))
        return {entry: sp.Add(*terms) for entry, terms in links.items()}


Factor = Lookup | Densities


class Plain:
    """A distribution with a plain symbol in place of each tensor entry, if its arguments hold any function.

    The stable forms of functions nest Piecewise expressions, which SymPy simplifies by solving for their
    symbols, and it cannot solve for an entry. `hide` puts the symbols in, and `show` puts the entries back.
    """

    def __init__(self, distribution: Distribution, elements: Iterable[sp.Expr], let: Let) -> None:
        formulas = list(distribution.expressions())
        self._let, self._needed = let, not all(map(_is_arithmetic, formulas))
        self._symbols: dict[sp.Basic, sp.Basic] = {}
        self._entries: dict[sp.Basic, sp.Basic] = {}
        for formula in (*formulas, *elements):
            self._cover(formula)
        self.distribution = distribution.substitute(self._symbols)

    def _cover(self, formula: sp.Expr) -> None:
        for entry in formula.atoms(Entry) - self._symbols.keys() if self._needed else ():
            self._symbols[entry] = symbol = sp.Dummy(extended_real=True, integer=entry.is_integer)
            self._entries[symbol] = entry

    def hide(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(self.hide, value))
        return value if value is None or not self._needed else substitute(value, self._symbols)

    def show(self, formula: sp.Expr) -> sp.Expr:
        return substitute(formula, self._entries) if self._needed else formula

    def let(self, formula: sp.Expr) -> sp.Expr:
        self._cover(name := self._let(self.show(formula)))
        return self.hide(name)


def rewritten(formula: sp.Expr, rewrite: Let = stable) -> sp.Expr:
    """A formula over entries in its form for floats, which is found for `Plain` symbols."""
    plain = Plain(Distribution("", (formula,)), (), inline)
    return plain.show(rewrite(plain.hide(formula)))


def loses_noise(
    value: sp.Expr, mean: sp.Expr, size: sp.Expr, variance: sp.Expr, let: Let, steps: Any = length
) -> sp.Basic:
    """Whether rounding swamps the noise about a mean whose terms' absolute values sum to `size`."""
    size, residual = size_of_sum(value) + size, value - let(stable(mean))
    # The steps' rounding errors add up as the square root of the length.
    excess = Excess(size**2 / _MOST_CANCELLED**2 - steps * (let(variance) + residual**2))
    return less(0, excess) & less(0, let(variance))


def _has_varying_covariance(distribution: Distribution) -> bool:
    """Whether it is a Gaussian vector whose covariance is computed from continuous data."""
    return isinstance(distribution, MultivariateNormal) and _reads_numbers(chain(*distribution.variance))


def _reads_numbers(formulas: Iterable[sp.Expr]) -> bool:
    """Whether any of them reads continuous data."""
    return any(isinstance(each, Tensor) and each.rows and not each.integer for each in symbols_of(formulas))


def _summed_means(distribution: Distribution, elements: tuple[sp.Expr, ...]) -> list[tuple[sp.Expr, ...]]:
    """The value, mean and variance of each element of a Gaussian whose mean is arithmetic on data."""
    if not is_gaussian(distribution):
        return []
    means, covariance = distribution.mean, distribution.variance
    if not distribution.size:
        means, covariance = [means], [[covariance]]
    return [
        (value, mean, covariance[at][at])
        for at, (value, mean) in enumerate(zip(elements, means, strict=True))
        if not isinstance(mean, Entry) and _reads_numbers([mean])
        if _is_arithmetic(mean) and _is_arithmetic(covariance[at][at])
    ]


def _is_arithmetic(formula: sp.Expr) -> bool:
    if isinstance(formula, Entry):
        return True
    is_function = isinstance(formula, sp.Function) or (formula.is_Pow and not formula.exp.is_Rational)
    return not is_function and all(map(_is_arithmetic, formula.args))


def _without_choices(distribution: Distribution, let: Let, rewrite: Let) -> Distribution:
    """With a name for each argument that holds a Piecewise, since the density may compare that argument."""

    def named(argument: sp.Expr) -> sp.Expr:
        has_choice = not argument.has(BOUND) and rewrite(argument).has(sp.Piecewise)
        return let(rewrite(argument)) if has_choice else argument

    return distribution if distribution.kind == "finite" else distribution.map(named)


def chained(outer: sp.Expr, inner: sp.Expr) -> sp.Expr:
    """outer * inner, but 0 where `outer` is 0 or a choice makes `inner` so: the other may then be NaN."""
    is_flat = sp.Eq(outer, 0, evaluate=outer.is_number)
    if isinstance(inner, Where | IfLess) and not outer.is_number:
        is_flat |= sp.Eq(inner, 0, evaluate=False)
    return where(is_flat, 0, outer * inner)


def partials(expr: sp.Basic) -> dict[Entry, sp.Expr]:
    """The derivative in each entry that is not data."""
    return Differentiator(lambda x: isinstance(x, Entry) and not (x.tensor.rows or x.tensor.integer))(expr)
