"""A `Density` or a `Mass` that finds its own constant: a proved closed form, or else a `LogTotal`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import sympy as sp

from symbcpd.errors import FormulaError
from symbcpd.network.distributions.base import BOUND, Density, Mass
from symbcpd.network.distributions.record import Condition
from symbcpd.symbolic.numbers import substitute
from symbcpd.symbolic.totals import log_total
from symbcpd.symbolic.writing import write


@dataclass(frozen=True)
class Normalised(Density):
    """Its formula holds the constant. `demands` are what that constant, or a truncated family, asks."""

    demands: tuple[Condition, ...] = ()
    positive: bool = False  # it is cut from a family whose formula has no value at 0

    def _admits(self, x: sp.Expr) -> sp.Basic:
        return sp.And(super()._admits(x), sp.Gt(x, 0) if self.positive else True)

    @property
    def conditions(self) -> tuple[Condition, ...]:
        return (*super().conditions, *self.demands)

    def map(self, function: Callable[[sp.Expr], sp.Expr]) -> Self:
        return super().map(function).map_conditions(function)

    def map_conditions(self, function: Callable[[sp.Expr], sp.Expr]) -> Self:
        return replace(self, demands=tuple(each.map(function) for each in self.demands))

    def __str__(self) -> str:
        plain = (Mass if self.kind == "count" else Density)(
            self.family, (_shape(self.args[0]), *self.args[1:])
        )
        return (
            f"Normalised({plain})" if self.kind == "count" else f"Normalised{str(plain)[len(self.family) :]}"
        )


class NormalisedMass(Normalised, Mass):
    pass


def _shape(formula: sp.Expr) -> sp.Expr:
    """Without the factors that do not depend on the value."""
    return formula.as_independent(BOUND, as_Add=False)[1]


def normalised(plain: Density, demands: Iterable[Condition] = (), *, search: bool = True) -> Normalised:
    """`plain` over its own mass. Without `search`, no closed form is looked for."""
    formula, _, lo, hi = plain.args
    if formula.has(sp.DiracDelta) or formula == 0:
        raise FormulaError(f"{plain!s:.80} has no density to normalise. Give it some spread.")
    # A family's own constant stays, since its terms may cancel those of the rest.
    is_count, shape = plain.kind == "count", _shape(formula) if search else formula
    constant, needs = (_closed_form(shape, lo, hi, is_count) if search else None) or (None, ())
    constant = sp.exp(-log_total(shape, BOUND, lo, hi, is_count)) if constant is None else constant
    kind = NormalisedMass if is_count else Normalised
    return kind(plain.family, (constant * shape, BOUND, lo, hi), (*demands, *needs))


@lru_cache(maxsize=256)
def _closed_form(
    formula: sp.Expr, lo: sp.Expr, hi: sp.Expr, is_count: bool
) -> tuple[sp.Expr, tuple[Condition, ...]] | None:
    """The constant, and the conditions without which there is none."""
    from symbcpd.proof.constants import constant_of

    whole = sp.Tuple(formula, lo, hi)
    entries = {each: sp.Dummy(**each.assumptions0) for each in whole.atoms(sp.Indexed)}
    leaves = [*entries, *sp.ordered(whole.xreplace(entries).free_symbols - {BOUND, *entries.values()})]
    plain = {leaf: sp.Symbol(f"a{at}", **leaf.assumptions0) for at, leaf in enumerate(leaves)}
    x, back = sp.Symbol("x"), {symbol: leaf for leaf, symbol in plain.items()}
    formula, lo, hi = (substitute(each, {**plain, BOUND: x}) for each in whole)
    if (found := constant_of(formula, x, lo, hi, is_count)) is None:
        return None
    if found[0].has(sp.hyper):  # in floats the integral itself keeps more digits
        return None

    def condition(relation: sp.Rel) -> Condition:
        margin = substitute(relation.gts - relation.lts, back)
        is_strict = relation.rel_op in ("<", ">")
        demand = f"{'positive' if is_strict else '0 or more'}, so that the formula can be normalised"
        return Condition((sp.Gt if is_strict else sp.Ge)(margin, 0, evaluate=False), write(margin), demand)

    return substitute(found[0], back), tuple(map(condition, found[1]))
