"""A CPD as expressions over tensors: the one way in which every engine's programs read it.

`coefficients.forms_of` groups the rows of a CPD by form. Here each form's slots become entries of tensors,
indexed by the states of the finite parents, and its other parents become whatever holds their values.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import sympy as sp

from symbcpd.inference.core.coefficients import MANY, Coefficient, forms_of
from symbcpd.kernels.ir.conditions import equal
from symbcpd.kernels.ir.program import Entry, Tensor, constant, where
from symbcpd.network.accuracy import LEAST_DIGITS, accuracy_conditions
from symbcpd.network.cpds import Cpd
from symbcpd.network.distributions.base import Distribution, Let
from symbcpd.network.distributions.record import Condition
from symbcpd.network.graph import Values
from symbcpd.network.variables import Variable
from symbcpd.symbolic.floats.stable_forms import stable
from symbcpd.symbolic.numbers import is_polynomial, relabelled, substitute

_ROW_SUM_ROUNDING = sp.Rational(1, 10**9)
_MAX_PROVED_OPERATIONS = 200

Position = Callable[[Variable], Any]
"""Gives the expression that holds the position of a finite parent's state."""
Entries = dict[sp.Basic, sp.Basic]


class CpdCases(NamedTuple):
    """The forms of a CPD's rows. It holds no numbers, so it is equal for other values of the parameters."""

    forms: list[tuple[Distribution, dict[sp.Symbol, tuple[Tensor, tuple[int, ...], tuple[int, ...]]]]]
    """Each with the tensor that fills each slot, the finite parents that index it, and any further index."""
    which: Tensor  # the position of each row's form

    def filled(self, cpd: Cpd, position: Position, data: Entries) -> Iterator[tuple[Distribution, Entries]]:
        """Each form, with what to substitute for its slots, and from `data` for its other parents."""
        positions = cache(lambda parents: [position(cpd.finite[at]) for at in parents])
        for form, slots in self.forms:
            entries = dict(data)
            for slot, (tensor, parents, place) in slots.items():
                entries[slot] = Entry(tensor, *positions(parents), *map(sp.Integer, place))
            yield form, entries

    def selector(self, cpd: Cpd, position: Position) -> Entry | None:
        """The position of the form that applies; None if there is only one."""
        return self.which[tuple(map(position, cpd.finite))] if len(self.forms) > 1 else None


def cases_of(cpd: Cpd, label: str, values: Values) -> tuple[CpdCases, dict[str, Coefficient]]:
    """The CPD's forms, and by name the coefficients behind their tensors. The names begin with `label`."""
    forms, which = forms_of(cpd, label, values, pack=True)
    shapes, coefficients = [], dict[str, Coefficient]()
    for form in forms:
        own = dict.fromkeys(form.coefficients.values())
        parents = {each: tuple(cpd.finite.index(x) for x in each.finite if x in cpd.finite) for each in own}
        slots = {at: (each.tensor, parents[each], form.places[at]) for at, each in form.coefficients.items()}
        coefficients |= {each.name: each for each in own}
        shapes.append((form.distribution, slots))
    return CpdCases(shapes, constant(f"form {label}", which)), coefficients


def select(selector: Entry | None, options: Sequence[sp.Expr]) -> sp.Expr:
    """`options[selector]`, as an expression."""
    *others, chosen = options
    for at, other in reversed(list(enumerate(others))):
        chosen = where(equal(selector, at), other, chosen)
    return chosen


@dataclass(frozen=True)
class Case:
    """One form of a CPD's rows, over tensors, with the constraints that its parents' values could break."""

    distribution: Distribution
    conditions: tuple[Condition, ...]


def case_of(
    form: Distribution, entries: Entries, data: Entries, value: Any = None, digits: int = LEAST_DIGITS
) -> Case:
    """A form as `CpdCases.filled` gives it, with the entries put in."""
    conditions = []
    for relation, *words in data_conditions(form, set(data), value, digits):
        sides = (substitute(side, entries) for side in relation.args)
        conditions.append(Condition(relation.func(*sides, evaluate=False), *words))

    def filled(formula: sp.Expr) -> sp.Expr:
        if formula.is_Add and len(formula.args) >= MANY and is_polynomial(formula):
            return relabelled(formula, entries)
        return entries[formula] if formula in entries else substitute(formula, entries)

    return Case(form.map(filled), tuple(conditions))


def holds(condition: Condition, let: Let) -> sp.Basic:
    """The condition's relation, with each side named by `let`: SymPy would expand a Piecewise inside it."""
    return condition.relation.func(*map(let, condition.relation.args), evaluate=False)


def data_conditions(
    distribution: Distribution, data: set[sp.Symbol], value: Any = None, digits: int | None = LEAST_DIGITS
) -> list[Condition]:
    """The constraints on `distribution` that depend on the symbols in `data`, unless they always hold.

    Unless `digits` is None, the first are the `accuracy_conditions`; `value` is the node's own.
    """
    real = {symbol: sp.Dummy(real=True) for symbol in data}
    found = accuracy_conditions(distribution, data, value, digits) if digits else []
    for relation, subject, demand in dict.fromkeys(distribution.conditions):
        sides = [side.xreplace(real) for side in relation.args]
        if relation.free_symbols & data and relation.func(*sides) is not sp.true:
            rewritten = relation.func(*map(stable, relation.args), evaluate=False)
            found.append(Condition(rewritten, subject, demand))
    for row in distribution.rows:
        miss = sp.Add(*row) - 1
        if miss.free_symbols & data and not _is_plainly_zero(miss):
            size = sp.Abs(sp.Add(*map(stable, row)) - 1, evaluate=False)
            found.append(Condition(sp.Le(size, _ROW_SUM_ROUNDING, evaluate=False), "the row's sum", "1"))
    return found


def _is_plainly_zero(expr: sp.Expr) -> bool:
    if sp.count_ops(expr) > _MAX_PROVED_OPERATIONS:
        return False
    return bool(sp.expand_mul(expr.as_numer_denom()[0], deep=False) == 0)
