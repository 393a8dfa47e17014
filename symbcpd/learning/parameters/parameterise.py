"""A network rewritten so that everything that is fitted, or that the M-step counts, is a parameter.

A table of numbers becomes an array parameter. A density is multiplied by a "counter", which is a parameter
fixed at 1 for each row of the CPD. The derivative of the log-likelihood in a counter is the expected number
of values that come from its row, so the gradient kernel doubles as the E-step.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from math import prod
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.caching import cached_property
from symbcpd.errors import ModelError
from symbcpd.inference.core.parameter_map import ParameterVector, placeholder
from symbcpd.network.cpds import Cpd, Formulas, Positions, TableCpd
from symbcpd.network.distributions.base import Categorical, Distribution, FamilyMember
from symbcpd.network.distributions.gaussians import DiagonalNormal
from symbcpd.network.distributions.mixtures import Mixture
from symbcpd.network.graph import Network, Node
from symbcpd.network.likelihoods import weighed_by
from symbcpd.network.variables import Parameter, Variable
from symbcpd.symbolic.numbers import substitute
from symbcpd.symbolic.reader import suggestion

MAX_COUNTED_ROWS = 4096


@dataclass(frozen=True, eq=False)
class LikelihoodTerm:
    """A distribution of a CPD, or a component of a mixture there, as a term of the log-likelihood.

    It serves one `row` of the CPD, or all rows if that is None. `key` is "cpd", "initial" or "prior".
    """

    node: Node
    key: str
    cpd: Cpd
    row: Positions | None
    distribution: Distribution
    counter: sp.Expr | None = None
    """The parameter whose gradient is the expected number of this term's values, if it has one."""
    is_component: bool = False

    @property
    def finite(self) -> tuple[Variable, ...]:
        """The parents over whose states its formulas vary."""
        return self.cpd.finite if self.row is None else ()

    @property
    def factors(self) -> list[FamilyMember]:
        """Its distribution as independent scalar distributions; none if it does not factor so."""
        if isinstance(self.distribution, DiagonalNormal):
            return self.distribution.factors()
        return [self.distribution] if isinstance(self.distribution, FamilyMember) else []

    @property
    def jumps(self) -> list[sp.Basic]:
        """The comparisons and step functions in its formulas, whose jumps no gradient shows."""
        kinds = sp.Rel, sp.floor, sp.ceiling, sp.sign
        return [part for formula in self.compounds for part in formula.atoms(*kinds)]

    @property
    def formulas(self) -> list[sp.Expr]:
        """Its formulas, without those of a mixture's components, which are separate terms."""
        whole = self.distribution
        return list(whole.weights if isinstance(whole, Mixture) else whole.expressions())

    @cached_property
    def compounds(self) -> list[sp.Expr]:
        """Those of its `formulas` that are more than a number, a name or an element."""
        return [each for each in self.formulas if not (each.is_Atom or each.is_Indexed)]

    def reads_data(self, *formulas: sp.Expr) -> bool:
        """Whether any of these formulas depends on a numeric parent."""
        data = self._data
        return bool(data) and any(not each.is_Indexed and each.free_symbols & data for each in formulas)

    @cached_property
    def _data(self) -> frozenset[sp.Symbol]:
        return frozenset(symbol for parent in self.cpd.numeric for symbol in parent.symbols)

    def place(self, index: Positions) -> str:
        """The node and the row, as a message names them."""
        row = self.cpd.place(index if self.row is None else self.row)
        key = "" if self.key == "cpd" else self.key
        return ", ".join(filter(None, [f"node {self.node.name!r}", key, row]))


class ParameterisedNetwork:
    """The rewritten `network`, with its `terms` and the `original` that it came from.

    `fixed` names parameters, nodes, or tables such as "S.initial". `counted` nodes get counters.
    """

    def __init__(self, original: Network, fixed: Collection[str], counted: Collection[str]) -> None:
        known = [*original.parameters, *original.nodes]
        keys = ((name, x.as_written(key)) for name, x in original.nodes.items() for key, _ in x.cpds())
        known += [f"{name}.{key}" for name, key in keys if key]
        for name in fixed:
            if name not in known:
                raise ModelError(
                    f"`fixed` lists {name!r:.80}, which is no parameter, node or table."
                    f'{suggestion(str(name), known)} Name a table as in "{known[-1]}".'
                )
        self.original, self._parameters, nodes = original, dict(original.parameters), {}
        for name in self._parameters.keys() & fixed:
            self._parameters[name] = replace(self._parameters[name], fixed=True)
        self.terms: list[LikelihoodTerm] = []
        self.tables: dict[str, tuple[str, str]] = {}
        """For each parameter that stands for a table, its node and its key."""
        for name, node in original.nodes.items():
            changes: dict[str, Any] = {}
            count = (
                name in counted and not node.states and node.initial != "stationary" and not weighed_by(node)
            )
            for key, cpd in node.cpds():
                written = node.as_written(key)
                is_fixed = name in fixed or f"{name}.{written}" in fixed or written is None
                if isinstance(cpd, TableCpd) and len(cpd.formula_rows) < prod(cpd.shape) and not is_fixed:
                    cpd = self._table(name, key, cpd)
                changes[key] = self._add_terms(node, key, cpd, count and prod(cpd.shape) <= MAX_COUNTED_ROWS)
            nodes[name] = replace(node, **changes)
        self.network = replace(original, nodes=nodes, parameters=self._parameters)

    def with_values(self, values: Mapping[str, np.ndarray]) -> Network:
        """The original network, with exact `values` for some parameters of the rewritten one."""
        nodes, parameters = dict(self.original.nodes), dict(self.original.parameters)
        for name, array in values.items():
            if name in parameters:
                parameters[name] = replace(parameters[name], value=array)
            else:
                node, key = self.tables[name]
                table, entries = getattr(nodes[node], key), array.copy()
                for row in table.formula_rows:
                    entries[row] = table.entries[row]
                changes: dict[str, Any] = {key: replace(table, entries=entries)}
                nodes[node] = replace(nodes[node], **changes)
        return replace(self.original, nodes=nodes, parameters=parameters)

    def _declare(self, label: str, value: np.ndarray, fixed: bool) -> Parameter:
        # No name of a user's holds a backquote.
        name = f"`{label} {len(self._parameters)}`"
        return self._parameters.setdefault(name, Parameter(name, value.shape, value, fixed=fixed))

    def _table(self, name: str, key: str, table: TableCpd) -> Cpd:
        """The table, with its nonzero numbers replaced by the elements of a new parameter."""
        numbers = table.entries.copy()
        for row in table.formula_rows:
            numbers[row] = Fraction(0)
        parameter = self._declare("table", numbers, fixed=False)
        self.tables[parameter.name] = name, key
        if not table.formula_rows:
            above = [parent.position for parent in table.finite]
            row_of = tuple(parameter.symbol[(*above, state)] for state in range(numbers.shape[-1]))
            return Formulas(table.variable, table.parents, (Categorical("Categorical", (row_of,)),))
        entries = table.entries.copy()
        for index in np.argwhere(numbers != 0).tolist():
            entries[tuple(index)] = parameter.symbol[tuple(index)]
        return replace(table, entries=entries)

    def _add_terms(self, node: Node, key: str, cpd: Any, count: bool) -> Cpd:
        """Record the CPD's terms, and return the CPD; with `count`, each distribution gets a counter."""
        if isinstance(cpd, TableCpd):
            self.terms += [LikelihoodTerm(node, key, cpd, row, cpd.row(row)) for row in cpd.formula_rows]
            return cpd
        rows = zip([None] if cpd.shared is not None else cpd.positions(), cpd.distributions, strict=True)
        terms = (LikelihoodTerm(node, key, cpd, *each) for each in rows)
        return replace(cpd, distributions=tuple(self._with_counter(term, count) for term in terms))

    def _with_counter(self, term: LikelihoodTerm, count: bool) -> Distribution:
        distribution = term.distribution
        if isinstance(distribution, Mixture):
            self.terms.append(term)
            terms = (replace(term, distribution=each, is_component=True) for each in distribution.components)
            parts = tuple(self._with_counter(each, count) for each in terms)
            return replace(distribution, args=(distribution.weights, parts))
        if not count:
            self.terms.append(term)
            return distribution
        ones = np.full([len(parent.coordinates) for parent in term.finite], Fraction(1), object)
        symbol = self._declare("weight", ones, fixed=True).symbol
        counter = symbol[tuple(parent.position for parent in term.finite)] if term.finite else symbol
        self.terms.append(replace(term, counter=counter))
        return Mixture("Mixture", ((counter,), (distribution,)))


def form_of(expr: sp.Expr, vector: ParameterVector) -> tuple[sp.Expr, sp.Expr] | None:
    """(leaf, formula in a placeholder), if `expr` depends on one leaf and on nothing else."""
    if vector.is_leaf(expr):
        return expr, placeholder(0)
    leaves = vector.leaves(expr)
    form = substitute(expr, dict.fromkeys(leaves, placeholder(0)))
    return (leaves[0], form) if len(leaves) == 1 and form.free_symbols == {placeholder(0)} else None
