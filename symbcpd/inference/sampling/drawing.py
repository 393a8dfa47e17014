"""The statements that draw a node given its parents and check its constraints, and the arrays they read."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from math import prod
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symbcpd.errors import located
from symbcpd.inference.core.cases import Case, CpdCases, Entries, case_of, cases_of, holds
from symbcpd.inference.core.coefficients import Coefficient, probabilities_of
from symbcpd.inference.core.factors import Plain
from symbcpd.inference.core.runtime import Fault
from symbcpd.inference.sampling.draws import ProgramDraws
from symbcpd.kernels.ir.conditions import equal, less
from symbcpd.kernels.ir.program import Axis, Tensor, where
from symbcpd.network.accuracy import RANDOM_DIGITS, REWRITE, is_about_accuracy
from symbcpd.network.cpds import Cpd
from symbcpd.network.distributions.base import BOUND, Distribution
from symbcpd.network.distributions.gaussians import MultivariateNormal
from symbcpd.network.distributions.record import Condition
from symbcpd.network.graph import Network, Values
from symbcpd.network.variables import Variable
from symbcpd.symbolic.floats.stable_forms import stable

_LARGEST_GUIDE = 2**14
_CORRECT = "Correct the formula, with Abs or exp perhaps."


CpdArrays = tuple[Any, dict[Tensor, np.ndarray]]
"""The structure that a program is written for, or None if the CPDs are of another kind; and the numbers."""
ArrayReader = Callable[..., CpdArrays]
"""A function of a label for the tensors, the parameters' values, and some CPDs."""
_PIVOT_ROUNDING = sp.Rational(1, 10**9)

Value = tuple[sp.Expr, ...]
"""A variable's elements; a scalar has one."""


def table_of(label: str, values: Values, cpd: Cpd) -> Coefficient | None:
    """A finite node's probabilities as one coefficient; None if they depend on a continuous parent."""
    formulas = probabilities_of(cpd)
    return None if formulas is None else Coefficient(label, (*cpd.finite, cpd.variable), formulas, values)


def logs_of(label: str, values: Values, cpd: Cpd) -> CpdArrays:
    table = table_of(f"logs {label}", values, cpd)
    return (table.tensor, {table.tensor: table.logs}) if table else (None, {})


def bounds_of(label: str, values: Values, cpd: Cpd) -> CpdArrays:
    """A table's cumulative probabilities."""
    if (table := table_of(f"bounds {label}", values, cpd)) is None:
        return (None, {})
    # The last possible state's bound is exactly 1, and an impossible state's is that of the one before.
    totals = np.cumsum(table.floats, axis=-1)
    return (table.tensor, {table.tensor: totals / totals[..., -1:]})


class KnownCases(NamedTuple):
    """A CPD's forms, with what a program may assume of their coefficients."""

    cases: CpdCases
    positive: set[Tensor]
    """The coefficients whose entries are all positive."""


def coefficients_of(label: str, values: Values, cpd: Cpd) -> CpdArrays:
    cases, coefficients = cases_of(cpd, f"cases {label}", values)
    arrays = {each.tensor: each.floats for each in coefficients.values()}
    positive = {tensor for tensor, array in arrays.items() if np.all(array > 0)}
    return (KnownCases(cases, positive), arrays)


class OptimalProposal(NamedTuple):
    """A finite node's posterior given its observed children, with a row for each joint position of `given`.

    A child has one more position than states: the first, which stands for a missing value.
    """

    given: list[tuple[str, int, int]]
    """Each variable's name, lag and number of positions."""
    evidence: Tensor
    """The log-probability of the children."""
    bounds: Tensor
    """As in `bounds_of`, without the last state."""


def guide_of(label: str, values: Values, cpd: Cpd, *children: Cpd) -> CpdArrays:
    """The `OptimalProposal` of a finite node, if it and its children have tables with a small product."""
    node, seen = cpd.variable, {child.variable.label for child in children}
    tables = list(filter(None, (table_of("", values, each) for each in (cpd, *children))))
    others = {each.label: each for table in tables for each in table.finite if each.label != node.label}
    shape = [len(each.coordinates) + (name in seen) for name, each in others.items()]
    shape.append(len(node.coordinates))
    if len(tables) <= len(children) or shape[-1] == 1 or prod(shape) > _LARGEST_GUIDE:
        return (None, {})
    places, logs = dict(zip([*others, node.label], np.indices(shape), strict=True)), np.zeros(shape)
    for table in tables:
        index = tuple(places[each.label] - (each.label in seen) for each in table.finite)
        logs += np.where(index[-1] < 0, 0, table.logs[index])
    running = np.logaddexp.accumulate(logs.reshape(-1, shape[-1]), axis=1)
    evidence = running[:, -1]
    bounds = np.exp(running[:, :-1] - np.where(evidence > -np.inf, evidence, 0)[:, None])
    guide = OptimalProposal(
        [(each.name, each.lag, count) for each, count in zip(others.values(), shape, strict=False)],
        Tensor(f"evidence on {label}", evidence.shape),
        Tensor(f"guide {label}", bounds.shape),
    )
    return (guide, {guide.evidence: evidence, guide.bounds: bounds})


def fault_of(cpd: Cpd, message: str, finer_grid_may_cure: bool = False) -> Fault:
    return Fault(f"node {cpd.variable.name!r}: {message}", finer_grid_may_cure)


def elements_of(column: Tensor, row: sp.Expr) -> Value:
    return tuple(column[(row, *index)] for index in np.ndindex(column.shape))


class Drawing(ABC):
    """Writes one step's draws, and collects in `parameters` the arrays that they read.

    A subclass says where parents' values are, and what to do about a fault.
    """

    def __init__(self, network: Network, draws: ProgramDraws, parameters: dict[Tensor, np.ndarray]) -> None:
        self.network, self.draws, self.block, self.parameters = network, draws, draws.block, parameters
        self.readings: dict[tuple[Any, ...], Any] = {}
        """The structure that was found by each call of `read`."""

    def read(self, reader: ArrayReader, label: str, *cpds: Cpd) -> Any:
        """The structure that `reader` finds in these CPDs. Its arrays join `parameters`."""
        if (key := (reader, label, *cpds)) not in self.readings:
            self.readings[key], arrays = reader(label, self.network.values, *cpds)
            self.parameters |= arrays
        return self.readings[key]

    @abstractmethod
    def value(self, variable: Variable) -> Value:
        """A parent's value; for a finite one, its position."""

    @abstractmethod
    def demand(self, relation: sp.Basic, applies: sp.Basic, fault: Fault) -> None:
        """Record `fault` if `relation` fails where `applies` holds."""

    def positions(self, finite: tuple[Variable, ...]) -> tuple[sp.Expr, ...]:
        return tuple(map(self._position, finite))

    def _position(self, parent: Variable) -> sp.Expr:
        return self.value(parent)[0]

    def draw(self, cpd: Cpd, label: str, needed: sp.Basic = sp.true) -> Value:
        """A value drawn from the CPD. Its constraints are checked only where `needed` holds."""
        for parent in cpd.parents:
            self.value(parent)
        with located(f"node {cpd.variable.name!r}"):
            if (bounds := self.read(bounds_of, label, cpd)) is not None:
                states = Axis("state", max(bounds.shape[-1] - 1, 1))
                return (self.passed(bounds[(*self.positions(cpd.finite), states)]),)
            value = self._from_formulas(cpd, label, needed)
        if not cpd.variable.states:
            return value
        return (self.block.set(self.block.new("state", (), integer=True), value[0]),)

    def passed(self, bound: sp.Expr) -> sp.Expr:
        """A draw by inverse transform: how many cumulative probabilities `bound` a uniform exceeds."""
        is_past = where(less(bound, self.draws.uniform()), 1, 0)
        return self.block.set(self.block.new("passed", (), integer=True), is_past, "sum")

    def cases(
        self, cpd: Cpd, label: str, needed: sp.Basic = sp.true, value: sp.Expr | None = None
    ) -> Iterator[tuple[Distribution, sp.Basic]]:
        """Each form of the CPD's rows at the parents' values, with the condition under which it applies."""
        cases: CpdCases = self.read(coefficients_of, label, cpd).cases
        data: Entries = {}
        for parent in cpd.numeric:
            data |= zip(parent.symbols, self.value(parent), strict=True)
        for at, (form, entries) in enumerate(cases.filled(cpd, self._position, data)):
            selector = cases.selector(cpd, self._position)
            case = case_of(form, entries, data, value, RANDOM_DIGITS)
            applies = sp.true if selector is None else equal(selector, at)
            for condition in (*self.to_check(case), *self._semidefinite(form, entries, data)):
                fix = REWRITE if is_about_accuracy(condition) else _CORRECT
                fault = fault_of(cpd, f"{condition.message}, and at its parents' values it is not. {fix}")
                self.demand(holds(condition, self.draws.let), applies & needed, fault)
            yield case.distribution, applies

    def to_check(self, case: Case) -> Iterable[Condition]:
        return case.conditions

    def _from_formulas(self, cpd: Cpd, label: str, needed: sp.Basic) -> Value:
        chosen: Value = ()
        for distribution, applies in self.cases(cpd, label, needed):
            value = self._sample(distribution, applies & needed, cpd)
            options = zip(value, chosen or value, strict=True)
            chosen = tuple(self.draws.let(where(applies, new, old)) for new, old in options)
        for element in chosen:
            self.demand_finite(element, needed, cpd)
        return chosen

    def demand_finite(self, element: sp.Expr, needed: sp.Basic, cpd: Cpd) -> None:
        message = "its value is not a finite number. Look for a formula that is undefined or diverges."
        is_finite = less(sp.Abs(element, evaluate=False), sp.oo)
        self.demand(is_finite, needed, fault_of(cpd, message))

    def _semidefinite(
        self, distribution: Distribution, entries: Entries, data: Entries
    ) -> Iterator[Condition]:
        """The constraints on covariances that depend on parents, and so were not checked at loading."""
        for covariance in distribution.matrices:
            centred = MultivariateNormal("MultivariateNormal", ((sp.S.Zero,) * len(covariance), covariance))
            if centred.free_symbols & data.keys():
                centred = centred.substitute(entries)
                for at, pivot in enumerate(centred.decomposed(self.draws.let)[1]):
                    margin = _PIVOT_ROUNDING * centred.variance[at][at]
                    if covariance in distribution.covariances:
                        is_valid = sp.Ge(pivot, -margin, evaluate=False)
                        yield Condition(is_valid, "its covariance", "positive semidefinite")
                    else:
                        yield Condition(
                            sp.Gt(pivot, margin, evaluate=False), "its shape", "positive definite"
                        )

    def _sample(self, distribution: Distribution, applies: sp.Basic, cpd: Cpd) -> Value:
        plain = Plain(distribution, (), self.draws.let)

        def named(part: sp.Expr) -> sp.Expr:
            """An argument, rewritten stably while its entries are still plain symbols."""
            return plain.show(part) if part.has(BOUND) else self.draws.let(plain.show(stable(part)))

        value = plain.distribution.map(named).sample(self.draws)
        while self.draws.masses:
            error = sp.Abs(self.draws.masses.pop() - 1, evaluate=False)
            fails = "Mass does not sum" if distribution.kind == "count" else "Density does not integrate"
            message = (
                f"its {fails} to 1 here, or has a peak too narrow to find. "
                "Correct its coefficient, or write the peak's place as in (x - 500)."
            )
            is_whole = sp.Le(error, self.draws.grid.tolerance, evaluate=False)
            self.demand(is_whole, applies, fault_of(cpd, message, True))
        return value if isinstance(value, tuple) else (value,)
