"""A CPD as functions on tables: the log-density of each scalar element, and where its peaks lie."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import lru_cache, partial, reduce
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symbcpd.caching import cached_property
from symbcpd.errors import LimitError
from symbcpd.inference.core.accurate_formulas import AccurateFormulas
from symbcpd.inference.core.cases import data_conditions
from symbcpd.inference.core.coefficients import forms_of
from symbcpd.inference.core.peaks import peaks_of
from symbcpd.inference.grid.narrow_features import centres_of, formulas_of, hidden_features, risky_parts
from symbcpd.inference.grid.tables import GridAxis, GridTable, NoGrid, applied, axes_of
from symbcpd.inference.sampling.drawing import table_of
from symbcpd.kernels.callables import vectorise
from symbcpd.kernels.enclosures.formulas import check_functions
from symbcpd.network.cpds import Cpd
from symbcpd.network.distributions.base import Distribution
from symbcpd.network.distributions.gaussians import GaussianVector
from symbcpd.network.distributions.mixtures import components_of
from symbcpd.network.graph import Values

Element = tuple[str, int]
"""A node's name, and a position in it; 0 for a scalar."""
Read = Callable[[Element, int], GridTable]
"""An element's values so many steps back; a finite node's are positions."""
ValueOf = Callable[[sp.Symbol], GridTable]


class Peak(NamedTuple):
    """One component of a distribution. Its `weight` is 0 where it does not apply."""

    weight: GridTable
    location: GridTable
    scale: GridTable


class ConditionalMoments(NamedTuple):
    """An element's mean and variance given its parents. If nothing reads it, it needs no axis."""

    mean: GridTable
    variance: GridTable


class _TableFunction:
    def __init__(self, formula: sp.Expr) -> None:
        self.formula, self.symbols = formula, sorted(formula.free_symbols, key=sp.default_sort_key)
        self._function = vectorise(self.symbols, formula)

    def __call__(self, value_of: ValueOf) -> GridTable:
        return applied(self._function, *map(value_of, self.symbols))


class _Moment:
    """A `_TableFunction` whose values are results, and so must not cancel."""

    def __init__(self, formula: sp.Expr, data: Collection[sp.Symbol]) -> None:
        self._symbols = sorted(formula.free_symbols, key=sp.default_sort_key)
        self._function = AccurateFormulas(self._symbols, [formula], data)

    def __call__(self, value_of: Callable[..., GridTable]) -> GridTable:
        tables = (value_of(each, exact=self._function.may_cancel) for each in self._symbols)
        return applied(lambda *arrays: self._function(*arrays)[..., 0], *tables)


def _width(logs: _TableFunction, own: sp.Symbol, centre: _TableFunction, value_of: ValueOf) -> GridTable:
    """A guess at a peak's width: the sd of a Gaussian that is as high as the Density is at `centre`."""
    top = logs(lambda each: centre(value_of) if each == own else value_of(each))
    return applied(lambda height: 0.4 * np.exp(-height), top)


class _SlottedDistribution:
    """A scalar distribution with symbols ("slots") for its numbers, compiled once for all their values."""

    def __init__(self, distribution: Distribution, own: sp.Symbol, parents: frozenset[sp.Symbol]) -> None:
        self.distribution, self.own, self._parents = distribution, own, parents
        self.symbols, self.formulas = distribution.free_symbols, tuple(formulas_of(distribution, own))

    @cached_property
    def log_density(self) -> _TableFunction:
        return _TableFunction(self.distribution.log_density(self.own))

    @cached_property
    def check(self) -> _TableFunction:
        relations = [each.relation for each in data_conditions(self.distribution, {*self._parents}, self.own)]
        relations += [sp.Ne(spread, 0) for spread in self.distribution.spreads]
        return _TableFunction(sp.Piecewise((0, sp.And(*relations)), (sp.nan, True)))

    @cached_property
    def peaks(self) -> list[tuple[Any, ...]]:
        whole, own = self.distribution, self.own
        return [tuple(map(_TableFunction, (share, *at, *sd))) for share, at, sd in peaks_of(whole)] + [
            (_TableFunction(share), at, partial(_width, _TableFunction(part.log_density(own)), own, at))
            for share, part in components_of(whole)
            if part.family in ("Density", "Mass")
            for at in map(_TableFunction, centres_of(part, own))
        ]

    @cached_property
    def moments(self) -> list[tuple[Any, ...]]:
        moments = [(share, part.mean, part.variance) for share, part in components_of(self.distribution)]
        if any(mean is None for _, mean, _ in moments):
            raise NoGrid("the moments of a Density are wanted")
        return [tuple(_Moment(formula, self._parents) for formula in each) for each in moments]


@lru_cache(maxsize=512)
def _forms(
    whole: Distribution, own: tuple[sp.Symbol, ...], parents: frozenset[sp.Symbol]
) -> list[_SlottedDistribution]:
    """The distribution of each element of `whole`, given the elements before it."""
    if whole.size is not None and not isinstance(whole, GaussianVector):
        raise NoGrid("a node is a vector that is not Gaussian")
    parts = whole.factors(own) if isinstance(whole, GaussianVector) else [whole]
    return [_SlottedDistribution(part, symbol, parents) for part, symbol in zip(parts, own, strict=False)]


class ElementCpd:
    """The distribution of one element, given its node's parents and the elements before it."""

    def __init__(self, cpd: Cpd, position: int, table: np.ndarray | None, forms: Any) -> None:
        self.variable, self.element, self._table = cpd.variable, (cpd.variable.name, position), table
        self._finite = [((parent.name, 0), parent.lag) for parent in cpd.finite]
        self._places = {
            symbol: ((each.name, at), each.lag)
            for each in (*cpd.numeric, cpd.variable)
            for at, symbol in enumerate(each.symbols)
        }
        parents = frozenset(symbol for each in cpd.numeric for symbol in each.symbols)
        self._forms = [
            (_forms(form.distribution, cpd.variable.symbols, parents)[position], form.coefficients)
            for form in forms[0]
        ]
        self._which = forms[1]
        used = set().union(*(form.symbols for form, _ in self._forms))
        self.reads = {*self._finite, *(place for symbol, place in self._places.items() if symbol in used)}
        """Each (element, lag) that it depends on."""
        self.families = {form.distribution.family for form, _ in self._forms}
        parts = (part for form, _ in self._forms for _, part in components_of(form.distribution))
        self.has_density = any(part.family in ("Density", "Mass") for part in parts)
        self.has_one_peak = not (self._finite or "Mixture" in self.families or self.has_density)
        self.is_deterministic = self.families == {"Normal"} and all(
            (spread := form.distribution.args[1]) == 0 or (spread in slots and not slots[spread].floats.any())
            for form, slots in self._forms
        )
        """Whether it is a function of its parents: a Normal whose sd is 0."""

    def _value(self, read: Read, slots: Any, symbol: sp.Symbol, exact: bool = False) -> GridTable:
        if symbol not in slots:
            return read(*self._places[symbol])
        positions = (read((each.name, 0), each.lag) for each in slots[symbol].finite)
        return _looked_up(slots[symbol].exact if exact else slots[symbol].floats, *positions)

    def _applies(self, read: Read, form: int) -> GridTable:
        return _looked_up(self._which == form, *(read(*each) for each in self._finite))

    def _evaluate(self, name: str, read: Read) -> GridTable:
        """Its "log_density"; or "check", which is NaN where it has no density."""
        found = [getattr(form, name)(partial(self._value, read, slots)) for form, slots in self._forms]
        for at, other in enumerate(found[1:], 1):
            found[0] = applied(np.where, self._applies(read, at), other, found[0])
        return found[0]

    def log_density(self, read: Read) -> GridTable:
        """NaN where the parents break a constraint, or make a point mass."""
        if self._table is not None:
            return _looked_up(self._table, *(read(*each) for each in (*self._finite, (self.element, 0))))
        logs, check = self._evaluate("log_density", read), self._evaluate("check", read)
        return applied(np.add, logs, check) if np.isnan(check.array).any() else logs

    def _components(self, name: str, read: Read) -> Iterator[tuple[GridTable, GridTable, GridTable]]:
        for at, (form, slots) in enumerate(self._forms):
            for functions in getattr(form, name):
                weight, centre, spread = (each(partial(self._value, read, slots)) for each in functions)
                if len(self._forms) > 1:
                    weight = applied(np.multiply, weight, self._applies(read, at))
                yield weight, centre, spread

    def peaks(self, read: Read) -> list[Peak]:
        return [Peak(*each) for each in self._components("peaks", read)]

    def features(self, read: Read, has_value: bool = True) -> Iterator[tuple[GridAxis, GridTable]]:
        """Each axis with a possible narrow feature, and there a bound on the log-density; elsewhere -inf.

        Without `has_value`, the element itself is unknown: only parts that do not read it count, and the
        bound is 0.
        """
        for form, slots in self._forms:
            symbols = form.symbols | {form.own} if has_value else form.symbols - {form.own}
            if not risky_parts(form.formulas, frozenset(symbols - {*slots})):
                continue
            values = {symbol: self._value(read, slots, symbol) for symbol in sp.ordered(symbols)}
            for axis in axes_of(values.values()):
                if axis.mesh is None or axis.mesh.is_count:
                    continue
                parts = risky_parts(form.formulas, frozenset(x for x in values if axis in values[x].axes))
                parts = tuple(each for each in parts if each.free_symbols <= symbols)
                log_density = form.log_density.formula if has_value else sp.S.Zero
                if parts and (found := hidden_features(parts, log_density, values, axis)) is not None:
                    yield axis, found

    def has_interval_rules(self, hidden: Collection[Element]) -> bool:
        """Whether interval arithmetic can bound each of the `risky_parts` in these hidden elements."""
        moving = frozenset(symbol for symbol, (element, _) in self._places.items() if element in hidden)
        try:
            for form, _ in self._forms:
                for part in risky_parts(form.formulas, moving):
                    check_functions(part, moving)
        except LimitError:
            return False
        return True

    def moments(self, read: Read) -> ConditionalMoments:
        def total(terms: Iterable[tuple[GridTable, GridTable]]) -> GridTable:
            parts = (applied(lambda share, x: np.where(share > 0, share * x, 0), *each) for each in terms)
            return reduce(partial(applied, np.add), parts)

        parts = list(self._components("moments", read))
        mean = total((share, own) for share, own, _ in parts)
        about_mean = ((share, applied(lambda m, v, c: v + (m - c) ** 2, *own, mean)) for share, *own in parts)
        return ConditionalMoments(mean, parts[0][2] if len(parts) == 1 else total(about_mean))


def _looked_up(array: np.ndarray, *positions: GridTable) -> GridTable:
    return applied(lambda *index: array[index], *positions)


def conditionals_of(cpd: Cpd, values: Values) -> list[ElementCpd]:
    if cpd.variable.states and (table := table_of("", values, cpd)):
        return [ElementCpd(cpd, 0, table.logs, ([], None))]
    forms = forms_of(cpd, "", values)
    return [ElementCpd(cpd, at, None, forms) for at in range(cpd.variable.size or 1)]
