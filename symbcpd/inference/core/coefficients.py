"""Splitting a CPD into forms, which are compiled, and coefficients, which are the program's arguments.

Normal(a + 1, 2) has the form Normal(c0, c1) and the coefficients a + 1 and 2. New values of the parameters
then need no new program, and each coefficient is computed exactly and rounded once.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cache
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symbcpd.caching import cached_property
from symbcpd.errors import ModelError
from symbcpd.kernels.ir.program import Tensor
from symbcpd.network.cpds import Cpd, Formulas, TableCpd
from symbcpd.network.distributions.base import BOUND, Distribution
from symbcpd.network.graph import Values
from symbcpd.network.tabulate import tabulate, tabulate_all, to_floats
from symbcpd.network.variables import Variable, counting, lowered
from symbcpd.symbolic.balls import to_float
from symbcpd.symbolic.floats.cancellation import cancels, without_cancellation
from symbcpd.symbolic.floats.operations import IfSmall, Ratio
from symbcpd.symbolic.floats.stable_forms import is_steep
from symbcpd.symbolic.numbers import build, substitute, symbolic
from symbcpd.symbolic.totals import Total
from symbcpd.symbolic.values import object_array

# A formula over more rows than this is not tabulated exactly: the kernel computes it from its parts.
_MOST_EXACT = 256
MANY = 16
"""From this number on, a vector's elements, a mixture's components or a sum's terms are taken as an array."""
_GAMMAS = (sp.gamma, sp.loggamma, sp.beta, sp.binomial, sp.factorial)  # their ratios cancel


@dataclass(frozen=True, eq=False)
class Coefficient:
    """An array with one axis for each of `finite`, whose entries depend on parameters alone.

    Along an axis on which `formulas` has length 1, its one formula serves every state, and may use that
    variable's symbols. With `padded`, the last axis has a further entry, 1, which a missing value indexes.
    """

    name: str
    finite: tuple[Variable, ...]
    formulas: np.ndarray
    values: Values
    padded: bool = False

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(variable.coordinates) for variable in self.finite)

    @cached_property
    def tensor(self) -> Tensor:
        return Tensor(self.name, (*self.shape[:-1], self.shape[-1] + 1) if self.padded else self.shape)

    def symbolic_entries(self) -> Iterator[tuple[tuple[slice, ...], sp.Expr]]:
        """Each entry of `formulas` that is not a plain number, with the slices of the array that it fills."""
        if self.formulas.dtype != object:
            return
        sizes = self.formulas.shape
        spans = ([slice(None)] if size == 1 else [slice(i, i + 1) for i in range(size)] for size in sizes)
        for part, formula in zip(product(*spans), self.formulas.flat, strict=True):
            if isinstance(formula, sp.Basic):
                yield part, formula

    @cached_property
    def exact(self) -> np.ndarray:
        """The array at the parameters' values: fractions, or formulas where those are not enough."""
        array = self.formulas
        if any(self.symbolic_entries()):
            listed = [axis for axis, size in enumerate(array.shape) if size > 1]
            shared = [variable for axis, variable in enumerate(self.finite) if axis not in listed]
            table = tabulate_all(array.flat, shared, self.values)
            table = table.reshape(table.shape[:-1] + tuple(array.shape[axis] for axis in listed))
            array = np.moveaxis(table, range(len(shared), table.ndim), listed)
        array = np.broadcast_to(array, self.shape).copy()
        if self.padded:
            return np.concatenate([array, np.full((*self.shape[:-1], 1), Fraction(1), array.dtype)], axis=-1)
        return array

    @cached_property
    def floats(self) -> np.ndarray:
        """`exact`, rounded. It raises if a parameter has no value."""
        array = to_floats(self.exact)
        for entry in self.exact[np.isnan(array)]:
            if names := sorted(map(str, symbolic(entry).free_symbols)):
                raise ModelError(
                    f"parameter {names[0]!r} has no value. Give it one with `with_parameters`, "
                    "or pass exact=True for a formula."
                )
        return array

    @cached_property
    def nonzero(self) -> np.ndarray:
        return np.asarray(self.exact != 0, dtype=bool)

    @cached_property
    def logs(self) -> np.ndarray:
        """The log of each entry, also of those too small for a float."""
        with np.errstate(divide="ignore"):
            logs = np.log(self.floats)
        for index in map(tuple, np.argwhere(self.nonzero & (self.floats < np.finfo(float).tiny))):
            logs[index] = to_float(sp.log(symbolic(self.exact[index]), evaluate=False))
        return logs


def probabilities_of(cpd: Cpd) -> np.ndarray | None:
    """A finite node's `row_formulas`, if they depend on no continuous parent; else None."""
    if isinstance(cpd, Formulas) and any(each.family != "Categorical" for each in cpd.distributions):
        return None
    formulas, symbols = row_formulas(cpd), _data_symbols(cpd)
    expressions = (each for each in formulas.flat if isinstance(each, sp.Basic))
    return None if symbols and any(each.free_symbols & symbols for each in expressions) else formulas


def row_formulas(cpd: Any) -> np.ndarray:
    """A finite node's probabilities, as the `formulas` of a coefficient over its parents and itself."""
    if isinstance(cpd, TableCpd):
        return cpd.entries
    entries = [lowered(entry) for row in cpd.distributions for entry in row.probabilities]
    return object_array(entries).reshape(*(cpd.shape if cpd.shared is None else (1,) * len(cpd.shape)), -1)


def _data_symbols(cpd: Cpd) -> set[sp.Symbol]:
    return {symbol for parent in cpd.numeric for symbol in parent.symbols}


class CpdForm(NamedTuple):
    """A distribution in which a symbol, a slot, stands for each coefficient.

    A slot that has `places` stands for only that index on the last axes of its coefficient.
    """

    distribution: Distribution
    coefficients: dict[sp.Symbol, Coefficient]
    places: dict[sp.Symbol, tuple[int, ...]]


def forms_of(cpd: Cpd, name: str, values: Values, pack: bool = False) -> tuple[list[CpdForm], np.ndarray]:
    """The distinct forms among a CPD's rows, and for each row the position of its form.

    Rows such as Normal(0, 1) and Normal(3, 2) have one form, so a vector of states evaluates them together.
    With `pack`, the slots of a long argument, such as a covariance, share a coefficient.
    """
    shared = cpd.shared if isinstance(cpd, Formulas) else None
    rows = [shared] if shared is not None else [cpd.row(positions) for positions in cpd.positions()]
    shape = () if shared is not None else cpd.shape
    varying = _data_symbols(cpd) | {BOUND}
    groups: dict[Distribution, dict[int, _Splitter]] = {}
    which = np.empty(len(rows), np.int64)
    for at, row in enumerate(rows):
        complemented = row.entry is not None and row.entry.takes_complement
        splitter = _Splitter(varying, cpd.finite if shared is not None else (), values, complemented)
        groups.setdefault(form := splitter.form(row), {})[at] = splitter
        which[at] = list(groups).index(form)

    @cache
    def parents_among(parts: tuple[sp.Basic, ...]) -> tuple[Variable, ...]:
        return tuple(parent for parent in cpd.finite if sp.Tuple(*parts).has(parent.symbol, parent.position))

    def parents_of(formula: sp.Expr) -> tuple[Variable, ...]:
        if shared is None or not cpd.finite:
            return cpd.finite
        return parents_among(tuple([x for x in formula.args if not x.is_Integer]) or (formula,))

    forms = []
    for group, (form, members) in enumerate(groups.items()):
        # A row of another form is never used, but must hold something harmless.
        first, found = next(iter(members.values())), CpdForm(form, {}, {})
        table = np.stack([object_array(members.get(at, first).formulas) for at in range(len(rows))])
        alike: dict[Any, list[int]] = {}
        for slot, (role, formula) in enumerate(zip(first.roles, first.formulas, strict=True)):
            alike.setdefault((role, parents_of(formula)), []).append(slot)
        packs = {tuple(slots): finite for (_, finite), slots in alike.items() if pack and len(slots) >= MANY}
        singles = {(at,): key[1] for key, slots in alike.items() if tuple(slots) not in packs for at in slots}
        for slots, finite in sorted((packs | singles).items()):
            axes = _packed_shape(len(slots), form.size or 1)
            array = np.frompyfunc(lowered, 1, 1)(table[:, slots]).reshape(
                (shape or (1,) * len(finite)) + axes
            )
            coefficient = Coefficient(f"{name} {group}.{slots[0]}", (*finite, *counting(axes)), array, values)
            found.coefficients.update(dict.fromkeys(map(_slot, slots), coefficient))
            found.places.update(zip(map(_slot, slots), product(*map(range, axes)), strict=True))
        forms.append(found)
    return forms, which.reshape(shape)


def _packed_shape(count: int, elements: int) -> tuple[int, ...]:
    """The axes for so many slots. A matrix keeps a row for each of the vector's `elements`."""
    shape = (count,) if count % elements else (elements, count // elements)
    return tuple(size for size in shape if size > 1)


@cache
def _slot(at: int) -> sp.Symbol:
    # No name of a user's can equal a Dummy; the fixed index makes equal forms compare equal.
    return sp.Dummy(f"c{at}", dummy_index=1000 + at, real=True)


def _may_round_to_one(probability: sp.Expr) -> bool:
    """Whether 1 - p could lose its digits if p were rounded first."""
    if probability.is_number:
        return is_steep(probability) or 0 < to_float(1 - probability) < 1e-4
    return is_steep(probability) or probability.as_coeff_Add()[0] == 1 or cancels(1 - probability)


@dataclass
class _Splitter:
    """Replaces by a slot each part of a distribution's arguments that has none of the `varying` symbols."""

    varying: set[sp.Symbol]
    _finite: tuple[Variable, ...]
    _values: Values
    _complemented: bool  # the density also uses 1 - p, which rounding p could lose
    formulas: list[sp.Expr] = field(default_factory=list)
    roles: list[tuple[Any, ...]] = field(default_factory=list)  # for each formula, which argument it is in
    _slots: dict[sp.Expr, sp.Symbol] = field(default_factory=dict)

    def form(self, part: Any, role: tuple[Any, ...] = ()) -> Any:
        """A distribution, or a part of its arguments, with slots."""
        if isinstance(part, Distribution):
            args = (self.form(each, (*role, part.family, at)) for at, each in enumerate(part.args))
            return replace(part, args=tuple(args)).map_conditions(lambda side: self.form(side, role))
        if isinstance(part, tuple):
            return tuple([self.form(each, role) for each in part])
        found = self.argument(part)
        self.roles += [role] * (len(self.formulas) - len(self.roles))
        return found

    def argument(self, expr: sp.Expr) -> sp.Expr:
        """One argument of the distribution, with slots. Their formulas are appended to `formulas`."""
        if not self._complemented and expr.is_Indexed:
            return self._take(expr)
        if not self._complemented and (weighted := self._weighted_sum(expr)) is not None:
            return weighted
        if totals := [each for each in sp.ordered(expr.atoms(Total)) if self._is_fixed(each)]:
            slots = {each: self._take(each) for each in totals}  # so that each is enclosed, and only once
            expr, self.varying = expr.xreplace(slots), self.varying | {*slots.values()}
        if expr.is_number and expr != 0 and abs(to_float(expr)) < np.finfo(float).tiny:
            return expr  # As a float it would lose its log.
        nears_one = self._complemented and _may_round_to_one(expr)
        if self._is_fixed(expr) and self._is_small(expr) and not nears_one:
            if self._complemented and self._is_next_to_one(expr):
                p, rest = self._take(expr), self._take(1 - expr)
                return p / (p + rest)  # whose complement, rest / (p + rest), does not cancel
            return expr if expr.is_infinite else self._take(expr)
        expr = self._with_exact_logs(expr)
        if not (nears_one or expr.has(*_GAMMAS, BOUND)) and (near := self._about_values(expr)) is not None:
            return near
        if nears_one or cancels(expr) or expr.has(*_GAMMAS):
            return self._by_leaves(expr)
        # `stable` keeps exp and gamma in range only if it can see the numbers beside them.
        return self._visit(expr, keep_numbers=bool(expr.atoms(sp.Function)) or expr.has(BOUND))

    def _weighted_sum(self, expr: sp.Expr) -> sp.Expr | None:
        """A long sum such as a row of A @ X + b, with a slot for each weight; None for any other formula."""
        if not expr.is_Add or len(expr.args) < MANY:
            return None
        weights, rest = dict[Any, sp.Expr](), []
        for term in expr.args:
            x, weight = term.args if term.is_Mul and len(term.args) == 2 else (None, term)
            x, weight = (weight, x) if x is not None and x.is_Rational else (x, weight)
            if x in self.varying and x not in weights and (weight.is_Indexed or weight.is_Rational):
                weights[x] = weight
            else:
                rest.append(term)
        if not weights or not self._is_plain(offset := sp.Add(*rest)):
            return None
        in_order = sorted(weights, key=lambda x: (len(x.name), x.name))
        terms = [sp.Mul._from_args((x, self._take(weights[x])), is_commutative=True) for x in in_order]
        terms += sp.Add.make_args(self.argument(offset)) if rest else ()
        return sp.Add._from_args(terms, is_commutative=True)

    def _is_next_to_one(self, probability: sp.Expr) -> bool:
        rests = to_floats(np.asarray(tabulate(1 - probability, self._finite, self._values)))
        return bool(((rests > 0) & (rests < 1e-4)).any())

    def _with_exact_logs(self, expr: sp.Expr) -> sp.Expr:
        """With a slot for log(p) in log(p) and p^x, where p is next to 1: a float p would have lost it."""
        changes = {}
        for part in sp.ordered(expr.atoms(sp.log, sp.Pow)):
            base = part.args[0]
            is_root = part.is_Pow and part.exp.is_Rational
            if is_root or base.is_number or not (self._is_fixed(base) and self._is_small(base)):
                continue
            bases = np.asarray(tabulate(base, self._finite, self._values))
            distances = np.abs(to_floats(np.asarray(bases - 1)))
            if ((distances > 0) & (distances < 1e-4)).any() and (to_floats(bases) > 0).all():
                self.varying = self.varying | {slot := self._take(sp.log(base))}
                changes[part] = sp.exp(slot * part.exp) if part.is_Pow else slot
        return substitute(expr, changes) if changes else expr

    def _about_values(self, expr: sp.Expr) -> sp.Expr | None:
        """A form for a formula that cancels only at the parameters' values, as log(c + X) does at c = 1.

        Near those values it is rewritten in the offsets from them. The original stays as a second branch,
        since a fit or an export may move far away. None if there is no such cancellation.
        """
        if not expr.has(sp.Add) or expr.is_polynomial():
            return None
        leaves = expr.atoms(sp.Symbol, sp.Indexed)
        if cancels(expr):  # Offsets would hide what is seen already, as in sqrt(a^2 + X) - a.
            terms = {term for each in expr.atoms(sp.Add) for term in each.args}
            leaves = {each for each in leaves & terms if expr.count(each) == 1}
        values = {each: self._values.get(each, each) for each in sp.ordered(leaves)}
        values = {each: value for each, value in values.items() if value.is_Rational and value != 0}
        offsets = {each: sp.Dummy(real=True) for each in values}
        shifted = substitute(expr, {each: values[each] + offsets[each] for each in values})
        if not values or not cancels(shifted):
            return None
        slots = {offsets[each]: self._take(each - values[each]) for each in values}
        self.varying = self.varying | {*slots.values()}
        distance = sp.Add(*((slots[offsets[each]] / values[each]) ** 2 for each in values))
        near = without_cancellation(self._by_leaves(substitute(shifted, slots)))
        far = without_cancellation(self._by_leaves(expr))
        # The ratio keeps the sum out of logs, in which an offset of 0 would have no derivative.
        return IfSmall(distance, sp.Rational(1, 64), Ratio(near, 1), far)

    def _by_leaves(self, expr: sp.Basic) -> sp.Basic:
        """With a slot for each parameter alone, so that `stable` can still see what cancels."""
        if isinstance(expr, sp.Symbol | sp.Indexed):
            return self._take(expr) if self._is_fixed(expr) else expr
        return build(expr.func, *map(self._by_leaves, expr.args)) if expr.free_symbols else expr

    def _is_fixed(self, expr: sp.Basic) -> bool:
        return not expr.free_symbols & self.varying

    def _is_small(self, expr: sp.Basic) -> bool:
        used = (parent for parent in self._finite if expr.has(parent.symbol, parent.position))
        rows = 1 if expr.is_Atom or expr.is_Indexed else prod(len(parent.coordinates) for parent in used)
        return rows <= _MOST_EXACT

    def _is_plain(self, expr: sp.Basic) -> bool:
        """Whether `expr` is fixed, and no more than sums and products, which stay within range."""
        if expr.is_Add or expr.is_Mul:
            return all(map(self._is_plain, expr.args))
        return isinstance(expr, sp.Expr) and (expr.is_Atom or expr.is_Indexed) and self._is_fixed(expr)

    def _take(self, expr: sp.Expr) -> sp.Symbol:
        if expr not in self._slots or expr.is_number:
            self._slots[expr] = _slot(len(self.formulas))
            self.formulas.append(expr)
        return self._slots[expr]

    def _visit(self, expr: sp.Basic, keep_numbers: bool) -> sp.Basic:
        if self._is_plain(expr) and self._is_small(expr):
            return expr if keep_numbers and expr.is_number else self._take(expr)
        if expr.is_Pow and expr.exp.is_Rational:
            return self._visit(expr.base, keep_numbers) ** expr.exp
        parts = list(expr.args)
        if expr.is_Add or expr.is_Mul:
            plain = [part for part in parts if self._is_plain(part)]
            parts = [part for part in parts if part not in plain]
            parts.sort(key=lambda part: sorted(symbol.name for symbol in part.free_symbols & self.varying))
            parts += [expr.func(*plain)] if plain and self._is_small(expr.func(*plain)) else plain
        return build(expr.func, *(self._visit(part, keep_numbers) for part in parts)) if parts else expr
