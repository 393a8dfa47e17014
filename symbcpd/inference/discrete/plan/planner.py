"""The planner: from a network and the form of the data, each step's factors and their elimination order.

The forward message is over the interface: the latest values of each summed node, as many as its longest lag.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from math import prod
from typing import Any

import sympy as sp

from symbcpd.caching import cached_property
from symbcpd.errors import LimitError, ModelError, located
from symbcpd.inference.core.cases import Case, CpdCases, case_of, cases_of
from symbcpd.inference.core.coefficients import Coefficient, probabilities_of
from symbcpd.inference.core.factors import Densities, DensityTerm, Factor, Lookup, Supplied, Tabulated
from symbcpd.inference.core.missing import ParentRead
from symbcpd.inference.core.problem import (
    NoExactRecursion,
    Planned,
    Situation,
    axis_of,
    column_of,
    integral_of,
    scope_of,
    stationary_label,
    weights_of,
)
from symbcpd.inference.discrete.plan.elimination_order import MAX_TABLE, eliminate, entries, too_large
from symbcpd.inference.discrete.plan.steps import Plan, StepPlan
from symbcpd.kernels.ir.conditions import equal
from symbcpd.kernels.ir.program import Axis, Entry, constant, missing, t, where
from symbcpd.kernels.ir.tensors import Scope
from symbcpd.network.ancestry import closure
from symbcpd.network.cpds import MAX_ENTRIES, Cpd
from symbcpd.network.graph import Network
from symbcpd.network.likelihoods import SUPPLIED, weighed_by
from symbcpd.network.stationary import cpd_at
from symbcpd.network.variables import Variable
from symbcpd.symbolic.reader import lagged_name

_MAX_CARRIED = 60  # NumPy's arrays have at most 64 axes
_MAX_DERIVED_START = 4
_SPARSE = 0.5  # skip a table's zeros from this share on: 3.7x faster for a banded HMM of 64 states


@dataclass(frozen=True, eq=False)
class Problem(Planned[Plan]):
    columns: dict[str, str]
    """The node behind each of the plan's columns, by the name of its tensor."""

    def _has_zero(self, expr: sp.Expr) -> bool:
        known = self.coefficients.get(expr.tensor.name) if isinstance(expr, Entry) else None
        return known is not None and not known.nonzero.all()

    @cached_property
    def has_zero_transition(self) -> bool:
        """Whether a table that links one step to the next has a zero."""
        tables = (each for each in self.plan.steady.factors if isinstance(each, Lookup))
        lagged = set(self.plan.incoming)
        return any(lagged & set(table.scope) and self._has_zero(table.probability) for table in tables)

    @cached_property
    def has_point_mass(self) -> bool:
        """Whether a coefficient that is a spread is 0. Other point masses show only with the data."""
        cases = (case for step in self.plan.steps for term in step.terms for case in term.cases)
        return any(self._has_zero(spread) for case in cases for spread in case.distribution.spreads)


def build_problem(network: Network, situation: Situation) -> Problem:
    """Plan the sums. Barren nodes, with no observed or wanted descendant, sum to 1 and are left out."""
    with located(network.source):
        return _RecursionPlanner(network, situation).problem()


class _RecursionPlanner:
    """Finds the nodes to sum over and the message between steps, and then builds each step's factors."""

    def __init__(self, network: Network, situation: Situation) -> None:
        self.network, self.situation = network, situation
        self.observed = frozenset(situation.observed)
        self.coefficients: dict[str, Coefficient] = {}
        self.cpd_at = cache(self._cpd_at)
        self.cases = cache(self._cases)
        wanted = {name for joint in situation.wanted for name, _ in joint}
        wanted.update(situation.soft, *situation.integrals)
        evidence = (name for name in situation.observed if not network.nodes[name].input)
        relevant = closure([*evidence, *wanted], lambda name: (each.name for each in self._parents(name)))
        self.nodes = [network.nodes[name] for name in network.order if name in relevant]
        self._check_hidden()

        read = [parent for node in self.nodes for parent in self._parents(node.name)]
        read += [network.nodes[name].lagged(lag) for joint in situation.wanted for name, lag in joint]
        unsure = {variable.name for variable in read} & situation.incomplete | wanted
        summed = (node for node in self.nodes if node.name not in self.observed or node.name in unsure)
        self.depth = {node.name: 0 for node in summed if node.states}
        """For each node that is summed over, how many of its latest values the message holds."""
        for variable in read:
            if variable.name in self.depth:
                self.depth[variable.name] = max(self.depth[variable.name], variable.lag)
        self.reach = max((variable.lag for variable in read), default=0)
        if sum(self.depth.values()) > _MAX_CARRIED:
            raise too_large(prod(len(network.nodes[n].coordinates) ** d for n, d in self.depth.items()))

    def _cpd_at(self, name: str, time: int) -> Cpd | None:
        network, node = self.network, self.network.nodes[name]
        found = cpd_at(network, name, time, floats=not self.situation.exact)
        if not (self.situation.derived and node.initial == "stationary" and not node.states):
            return found
        if (node.size or 1) * node.reach > _MAX_DERIVED_START:
            raise LimitError(
                f"node {name!r}: a stationary start is differentiated for up to {_MAX_DERIVED_START} lagged "
                'values, which is the limit. Give `initial` as a CPD, or "given".'
            )
        symbols = {key: replace(parameter, value=None) for key, parameter in network.parameters.items()}
        return cpd_at(replace(network, parameters=symbols), name, time)

    def _cpd(self, name: str, time: int) -> tuple[str, Cpd | None]:
        """A name for its coefficients, and the CPD that serves a step; None where the node is "given"."""
        node = self.network.nodes[name]
        if time >= node.reach or node.initial is None:
            return f"cpd {name}", node.cpd
        if node.initial == "stationary":
            return stationary_label(name, time), self.cpd_at(name, time)
        return f"initial {name}", self.cpd_at(name, 0)

    def _parents(self, name: str) -> list[Variable]:
        """All that the node's CPDs read. A stationary start can read more than the node's parents."""
        node = self.network.nodes[name]
        starts = map(partial(self.cpd_at, name), range(node.reach if node.initial == "stationary" else 0))
        return [*node.parents, *(parent for start in starts if start for parent in start.parents)]

    def _check_hidden(self) -> None:
        for node in self.nodes:
            if node.name in self.observed:
                continue
            if node.input or node.initial == "given":
                reason = "is an input" if node.input else 'starts as "given"'
                raise ModelError(f"node {node.name!r} {reason}, so it cannot be hidden. Give it a column.")
            if not node.states:
                raise NoExactRecursion(
                    f"node {node.name!r} is hidden and not finite, and the question depends on it, "
                    "so there is no exact recursion over finite states. Give it a column of data."
                )

    def problem(self) -> Problem:
        nodes = self.network.nodes
        # The axes that vector code runs along come last.
        summed = sorted(self.depth, key=lambda name: (self.depth[name] > 0, len(nodes[name].coordinates)))

        def axes(least: int, short: int) -> Scope:
            spans = ((name, range(self.depth[name] - short, least - 1, -1)) for name in summed)
            return tuple(axis_of(nodes[name].lagged(lag)) for name, lags in spans for lag in lags)

        priors = tuple(self._before(node) for node in self.nodes if node.states and node.prior)
        self.layout, self.carried, self.incoming = (*priors, *axes(0, 0)), axes(0, 1), axes(1, 0)
        self.places = {axis: at for at, axis in enumerate(self.layout)}
        steps: dict[Any, StepPlan] = {}
        rows = []
        for time in range(self.reach + 1):
            key = (time == 0 < self.reach, *(self._cpd(node.name, time)[0] for node in self.nodes))
            if key not in steps:
                steps[key] = self._step(time)
            rows.append(steps[key])
        columns = {column_of(node): node.name for node in self.nodes if node.name in self.observed}
        columns |= {weights_of(nodes[name]): weights_of(nodes[name]).name for name in self.situation.soft}
        for at, group in enumerate(self.situation.integrals):
            columns |= {each: each.name for each in integral_of(at, [nodes[name] for name in group])}
        current = tuple(axis_of(node) for node in self.nodes if node.name in self.depth)
        *first, steady = rows
        plan = Plan(tuple(first), steady, self.layout, current, self.carried, self.incoming, tuple(columns))
        if plan.largest > MAX_TABLE:
            raise too_large(plan.largest)
        names = {tensor.name: name for tensor, name in columns.items()}
        return Problem(self.network, self.situation, plan, self.coefficients, (*self._readings(),), names)

    def _before(self, variable: Variable) -> Axis:
        """The axis for a node's value before the first step, which its `prior` describes."""
        return Axis(f"{lagged_name(variable.name, 1)} before the first step", len(variable.coordinates))

    def _step(self, time: int) -> StepPlan:
        """The factors and elimination order for the step at `time`, which counts from 0."""
        continues = time > 0 or not self.reach
        found: list[Lookup | DensityTerm] = []
        before: dict[str, Variable] = {}
        for node in self.nodes:
            label, cpd = self._cpd(node.name, time)
            if cpd is not None:
                with located(f"node {node.name!r}"):
                    found.append(self._factor(label, cpd, node, time))
                before |= {parent.name: parent for parent in cpd.parents if parent.lag > time}
            elif node.kind == "count" and node.initial == "given" and node.size is None:
                value = column_of(node)[t]
                found.append(Lookup((), where(missing(value) | sp.Ge(value, 0, evaluate=False), 1, 0)))
            if node.name in self.depth and node.name in self.observed:
                value, axis = column_of(node)[t], axis_of(node)
                found.append(Lookup((axis,), where(missing(value) | equal(value, axis), 1, 0)))
            if node.name in self.situation.soft:
                found.append(Lookup((axis_of(node),), weights_of(node)[t, axis_of(node)]))
        found += self._integrals()
        for name, variable in before.items():
            found.append(self._factor(f"prior {name}", self.network.nodes[name].prior, variable, time))
        if continues:
            joints = (scope_of(self.network, joint) for joint in self.situation.wanted if len(joint) > 1)
            # A factor of 1 makes its variables meet in one contraction.
            found += [Lookup(self._sorted(each), sp.S.One) for each in joints if {*each} - {*self.carried}]
        else:
            absent = (axis for axis in self.carried if axis in self.incoming)
            found += [Lookup((axis,), sp.Rational(1, axis.size), padding=True) for axis in absent]
        factors = self._merged(found)
        prior = frozenset(map(self._before, before.values()))
        leaves = [self.incoming if continues else (), *(factor.scope for factor in factors)]
        return StepPlan(factors, eliminate(leaves, self.carried, self.layout, prior), continues, prior)

    def _integrals(self) -> Iterator[DensityTerm]:
        for at, names in enumerate(self.situation.integrals):
            joint = [self.network.nodes[name] for name in names]
            log_likelihood, rank = (tensor[(t, *map(axis_of, joint))] for tensor in integral_of(at, joint))
            case = Case(Tabulated("integral", (log_likelihood, rank)), ())
            yield DensityTerm(", ".join(names), sp.S.Zero, (case,), None)

    def _sorted(self, axes: Any) -> Scope:
        return tuple(sorted({axis for axis in axes if isinstance(axis, Axis)}, key=self.places.__getitem__))

    def _merged(self, found: list[Lookup | DensityTerm]) -> tuple[Factor, ...]:
        """The factors, with each observed node's term joined to one whose scope contains its own."""
        terms = [(self._sorted(each.symbols), each) for each in found if isinstance(each, DensityTerm)]
        factors: list[Factor] = [each for each in found if isinstance(each, Lookup)]
        groups: dict[Scope, list[DensityTerm]] = {}
        for scope, term in sorted(terms, key=lambda pair: -entries(pair[0])):
            if isinstance(term.value, Axis):
                factors.append(Densities(scope, (term,)))
            else:
                wider = (other for other in groups if scope and set(scope) <= set(other))
                groups.setdefault(next(wider, scope), []).append(term)
        return (*factors, *(Densities(scope, tuple(members)) for scope, members in groups.items()))

    def _place(self, variable: Variable, time: int) -> Any:
        """Where a variable's value is found: on an axis, or in the data."""
        if variable.lag > time:
            if not variable.states:
                raise NoExactRecursion(
                    f"it reads {variable.name!r} before the first step, where that is hidden and not finite, "
                    'so there is no exact recursion over finite states. Give `initial` as a CPD, or "given".'
                )
            return self._before(variable)
        if variable.name in self.depth:
            return axis_of(variable)
        column, at = column_of(variable), t - variable.lag
        return column[at] if variable.size is None else tuple(column[at, i] for i in range(variable.size))

    def _register(self, coefficient: Coefficient) -> Coefficient:
        if prod(coefficient.shape) > MAX_ENTRIES:
            raise too_large(prod(coefficient.shape))
        return self.coefficients.setdefault(coefficient.name, coefficient)

    def _factor(self, label: str, cpd: Any, variable: Variable, time: int) -> Lookup | DensityTerm:
        own = self._place(variable, time)
        if weighed := weighed_by(variable):
            case = Case(
                Supplied(SUPPLIED, (column_of(variable)[t, self._place(weighed, time)], sp.S.Zero)), ()
            )
            absent = missing(own[0]) if variable.name in self.situation.incomplete else sp.false
            return DensityTerm(variable.name, sp.S.Zero, (case,), None, absent)
        if (probabilities := probabilities_of(cpd)) is None:
            return self._term(label, cpd, own, time)
        finite = (*cpd.finite, cpd.variable)
        table = Coefficient(label, finite, probabilities, self.network.values, not isinstance(own, Axis))
        entry = self._register(table).tensor[(*(self._place(parent, time) for parent in cpd.finite), own)]
        scope, support = self._sorted(entry.index), None
        if len(scope) == len(finite) > 1 and (nonzero := self.coefficients[label].nonzero).mean() <= _SPARSE:
            support = constant(f"support {label}", nonzero)[entry.index]
        return Lookup(scope, entry, variable.name, support)

    def _cases(self, label: str, cpd: Cpd) -> CpdCases:
        cases, coefficients = cases_of(cpd, label, self.network.values)
        for coefficient in coefficients.values():
            self._register(coefficient)
        return cases

    def _term(self, label: str, cpd: Cpd, own: Any, time: int) -> DensityTerm:
        forms, position = self.cases(label, cpd), partial(self._place, time=time)
        data: dict[sp.Basic, sp.Basic] = {}
        for parent in cpd.numeric:
            place = self._place(parent, time)
            data |= zip(parent.symbols, place if parent.size else [place], strict=True)
        cases = tuple(case_of(form, slots, data, own) for form, slots in forms.filled(cpd, position, data))
        name, incomplete = cpd.variable.name, self.situation.incomplete
        term = DensityTerm(name, own, cases, forms.selector(cpd, position))
        if isinstance(own, Axis):
            # A parent can be missing here only in predicted steps, where a uniform factor changes nothing.
            symbols = (each for parent in cpd.numeric if parent.name in incomplete for each in parent.symbols)
            is_absent = sp.Or(*(missing(data[each]) for each in _symbols_read(forms).intersection(symbols)))
            return replace(term, absent=is_absent, blank=sp.Rational(1, own.size))
        return replace(term, absent=sp.And(*map(missing, term.elements))) if name in incomplete else term

    def _readings(self) -> Iterator[ParentRead]:
        """The values that a CPD reads and that the plan cannot sum over if they are missing."""
        incomplete = self.situation.incomplete
        for node in self.nodes:
            if node.name in incomplete and node.states and node.initial == "given":
                yield ParentRead(node.name, None, 0, None, False, 0, node.reach)
            if not any(parent.name in incomplete and not parent.states for parent in node.parents):
                continue
            start = node.reach if node.initial is not None else 0
            edges = range(start + 1) if node.initial == "stationary" else sorted({0, start})
            for first, stop in zip(edges, [*edges[1:], None], strict=True):
                label, cpd = self._cpd(node.name, first)
                if cpd is None or probabilities_of(cpd) is not None:
                    continue
                used, optional = _symbols_read(self.cases(label, cpd)), node.name not in self.depth
                for parent in (each for each in cpd.numeric if each.name in incomplete):
                    for at in (at for at, symbol in enumerate(parent.symbols) if symbol in used):
                        element = at if parent.size else None
                        yield ParentRead(parent.name, element, parent.lag, node.name, optional, first, stop)


def _symbols_read(cases: CpdCases) -> set[sp.Basic]:
    return set().union(*(form.free_symbols for form, _ in cases.forms))
