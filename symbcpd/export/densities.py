"""One node's CPD or UCPD as a library, whose functions give its value in each row."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.errors import ModelError, located
from symbcpd.export.coefficients import derive_coefficients
from symbcpd.export.examples import draw_data, evaluate, with_trial_values
from symbcpd.export.library import Column, Example, ExportLibrary, Output, Routine, as_column
from symbcpd.export.noise import NoiseGuards
from symbcpd.inference.core.coefficients import Coefficient
from symbcpd.inference.core.factors import Lookup
from symbcpd.inference.core.problem import Situation, axis_of, column_of
from symbcpd.inference.discrete.plan.planner import build_problem
from symbcpd.inference.discrete.recursions.log_semirings import Logarithmic
from symbcpd.inference.discrete.recursions.passes import program_of
from symbcpd.inference.discrete.recursions.semirings import SemiringElement
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.program import Entry, Scan, Tensor, t, where
from symbcpd.network.cpds import Cpd, TableCpd
from symbcpd.network.graph import Network, Node
from symbcpd.network.variables import Parameter, Variable, lowered
from symbcpd.symbolic.floats.operations import Held
from symbcpd.ucpd.construction import Ucpd

_EXAMPLE_ROWS = 4
_LONGEST_FORMULA = 64  # terms; a longer one would bury the code under it
_VALUE = Tensor("value", rows=True)


def cpd_library(network: Network, name: str) -> ExportLibrary:
    """The functions `density` and `log_density` of a node given its parents."""
    node = network.node(name)
    if node.written is None:
        raise ModelError(f"node {name!r} is an input, so it has no CPD to export. Choose another.")
    density = _Density(_alone(network, node.written, summed=False), node)
    return density.library(
        f"The CPD of {name}", _formula(node.written, "P", node.written), density.log_factor()
    )


def ucpd_library(ucpd: Ucpd) -> ExportLibrary:
    """The same for a UCPD: the log-sum-exp, over the finite states, of the CPD times its Gaussian bumps."""
    written = _with_scales(_alone(ucpd.network, ucpd.cpd, summed=True), [ucpd.height, *ucpd.widths])
    density = _Density(written, ucpd.node, bumped=[axis.label for axis in ucpd.axes])
    block, coefficients, data = density.block, density.coefficients, density.data
    log_term = density.log_factor()
    for axis, width in zip(ucpd.axes, ucpd.widths, strict=True):
        name, variable = axis.label, density.network.nodes[axis.label]
        values = Tensor(column_of(variable).name, rows=True)
        density.columns[name] = Column(name, values, "continuous")
        distance = block.name(values[t] - density.coefficient(f"centre {name}", variable.symbol, variable))
        log_term -= block.name(distance / density.coefficient(f"width {name}", width)) ** 2 / 2
        # The self-test looks at the bumps' flanks as well as their centres.
        offsets = coefficients[f"width {name}"].floats * np.arange(_EXAMPLE_ROWS) / 2
        data[name] = coefficients[f"centre {name}"].floats[data[name]] + offsets
    log_term = block.name(log_term)
    is_infinite = sp.Eq(block.let("top", (), log_term, "max"), sp.oo, evaluate=False)
    total = where(is_infinite, sp.oo, Logarithmic().total(block, (), SemiringElement(log_term)).value)
    total += sp.log(density.coefficient("height", ucpd.height))
    return density.library(f"The UCPD of {ucpd.node.name}", _formula(ucpd.cpd, "U", ucpd), total)


def _with_scales(network: Network, scales: Sequence[sp.Expr]) -> Network:
    """The network with a parameter for each new symbol in a UCPD's height and widths."""
    known = {each.symbol.label if each.shape else each.symbol for each in network.parameters.values()}
    symbols = {each for each in sp.Tuple(*scales).free_symbols if each.is_Symbol and not each.is_Indexed}
    parameters = dict(network.parameters)
    for symbol in sorted(symbols - known, key=str):
        facts = (fact for fact in ("positive", "real") if symbol == sp.Symbol(symbol.name, **{fact: True}))
        parameters[symbol.name] = Parameter(symbol.name, facts=tuple(facts))
    return replace(network, parameters=parameters)


def _alone(network: Network, cpd: Cpd, summed: bool) -> Network:
    """The CPD's node, with each parent as a root named by its label: an input, unless it is to be summed."""
    roots = tuple(Variable(each.label, each.kind, each.states, each.size) for each in cpd.parents)
    nodes = {}
    for root in roots:
        count = len(root.states or ())
        uniform = TableCpd(root, (), np.full(count, Fraction(1, count))) if summed and count else None
        nodes[root.name] = Node(root.name, root.kind, root.states, root.size, cpd=uniform)
    own, cpd = cpd.variable, replace(cpd, parents=roots)
    nodes[own.name] = Node(own.name, own.kind, own.states, own.size, parents=roots, cpd=cpd)
    return replace(network, nodes=nodes)


def _formula(cpd: Cpd, letter: str, source: Any) -> str:
    """The equation for the opening comment."""
    given = f" | {', '.join(each.label for each in cpd.parents)}" if cpd.parents else ""
    left = f"{letter}({cpd.variable.label}{given})"
    if np.prod(cpd.shape, dtype=float) * len(cpd.variable.states or [0]) <= _LONGEST_FORMULA:
        return f"{left} = {source.expr}"
    bumps = ", each entry times a Gaussian bump at its states, summed" if source is not cpd else ""
    return f"{left} = the model's table{bumps}"


class _Density:
    """The density of `node` under construction. The `bumped` variables are summed over, and not observed."""

    def __init__(self, written: Network, node: Node, bumped: Sequence[str] = ()) -> None:
        self._written, self._name, self.block = written, node.name, Block()
        self.network = network = with_trial_values(written)
        observed = tuple(name for name in network.nodes if name not in bumped)
        self._problem = build_problem(network, Situation(observed, wanted=tuple(((x, 0),) for x in bumped)))
        self.coefficients = dict(self._problem.coefficients)
        self.columns = {each.label: as_column(network.nodes[each.label]) for each in (node, *node.parents)}
        self.data = draw_data(network, self.columns.values(), _EXAMPLE_ROWS)

    def coefficient(self, name: str, formula: sp.Expr, *finite: Variable) -> Entry:
        """The entry of a new coefficient, which is `formula` in each state of the `finite` variables."""
        formulas = np.full((1,) * len(finite), lowered(formula), object)
        self.coefficients[name] = Coefficient(name, finite, formulas, self.network.values)
        return self.coefficients[name].tensor[tuple(map(axis_of, finite))]

    def log_factor(self) -> sp.Expr:
        """The log of the node's own CPD; a point mass is infinite at its point."""
        named, noise = self.block.name, NoiseGuards(self._problem, steps=1)
        self.coefficients |= noise.coefficients
        for factor in self._problem.plan.steady.factors:
            if not isinstance(factor, Lookup):
                log, rank = map(named, factor.log_density(named, ranked=True))
                is_atom = sp.Gt(rank, 0, evaluate=rank.is_number) & sp.Gt(log, -sp.oo, evaluate=log.is_number)
                guards = (noise.guard(term, named) for term in factor.terms)
                return named(sp.Add(where(is_atom, sp.oo, log), *guards))
            if factor.node == self._name:
                return factor.log
        raise LookupError(self._name)

    def library(self, title: str, formula: str, log_density: sp.Expr) -> ExportLibrary:
        columns, routines, outputs = list(self.columns.values()), [], {}
        for name, summary, value in (
            ("log_density", "The log of the density or probability, in each row.", log_density),
            ("density", "The density or probability, in each row.", sp.exp(Held(log_density))),
        ):
            last = self.block.sibling()
            last.set(_VALUE[t], value)
            body = [Scan([*self.block.statements, *last.statements])]
            program = program_of(f"{name} rows", body, [each.tensor for each in columns], [_VALUE])
            routines.append(Routine(name, summary, [program], [Output("value", _VALUE, "the result")]))
            with located(self._written.source):
                outputs[name] = evaluate(program, self.coefficients, columns, self.data)
        programs, known = [each.attempts[0] for each in routines], self.coefficients
        return ExportLibrary(
            title=title,
            formulas=[formula],
            routines=routines,
            coefficients=derive_coefficients(self._problem.network, self._written, known, programs)[0],
            columns=columns,
            example=Example(self.data, {}, outputs),
            pointwise=True,
        )
