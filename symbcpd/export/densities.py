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
from symbcpd.inference.core.coefficients import Coefficient
from symbcpd.inference.core.factors import Lookup
from symbcpd.inference.core.problem import Situation, axis_of, column_of
from symbcpd.inference.discrete.plan.planner import Problem, build_problem
from symbcpd.inference.discrete.recursions.log_semirings import Logarithmic
from symbcpd.inference.discrete.recursions.passes import program_of
from symbcpd.inference.discrete.recursions.semirings import SemiringElement
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.program import Entry, Program, Scan, Tensor, t, where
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
    if node.cpd is None:
        raise ModelError(f"node {name!r} is an input, so it has no CPD to export. Choose another.")
    written = _alone(network, node.cpd, summed=False)
    alone = with_trial_values(written)
    problem, block = build_problem(alone, Situation(tuple(alone.nodes))), Block()
    log_density = _log_factor(problem, name, block)
    columns = [as_column(alone.nodes[each.label]) for each in (node, *node.parents)]
    data = draw_data(alone, columns, _EXAMPLE_ROWS)
    formula = _formula(node.cpd, "P", node.cpd)
    return _library(
        f"The CPD of {name}",
        formula,
        written,
        problem,
        problem.coefficients,
        columns,
        data,
        block,
        log_density,
    )


def ucpd_library(ucpd: Ucpd) -> ExportLibrary:
    """The same for a UCPD: the log-sum-exp, over the finite states, of the CPD times its Gaussian bumps."""
    node, scales = ucpd.node, [ucpd.height, *ucpd.widths]
    written = _alone(ucpd.network, ucpd.cpd, summed=True)
    known = {each.symbol.label if each.shape else each.symbol for each in written.parameters.values()}
    free = {
        each for scale in scales for each in scale.free_symbols if each.is_Symbol and not each.is_Indexed
    } - known
    facts = {
        each: tuple(fact for fact in ("positive", "real") if each == sp.Symbol(each.name, **{fact: True}))
        for each in free
    }
    extra = {each.name: Parameter(each.name, facts=facts[each]) for each in sorted(free, key=str)}
    written = replace(written, parameters={**written.parameters, **extra})
    alone = with_trial_values(written)
    bumped = [alone.nodes[axis.label] for axis in ucpd.axes]
    observed = tuple(name for name, each in alone.nodes.items() if not each.states)
    problem = build_problem(alone, Situation(observed, wanted=tuple(((each.name, 0),) for each in bumped)))
    coefficients, block = dict(problem.coefficients), Block()

    def entry(name: str, formula: sp.Expr, *finite: Variable) -> Entry:
        formulas = np.full((1,) * len(finite), lowered(formula), object)
        coefficients[name] = Coefficient(name, finite, formulas, alone.values)
        return coefficients[name].tensor[tuple(map(axis_of, finite))]

    log_density = _log_factor(problem, node.name, block)
    columns = {each.label: as_column(alone.nodes[each.label]) for each in (node, *node.parents)}
    data = draw_data(alone, columns.values(), _EXAMPLE_ROWS)
    for variable, width in zip(bumped, ucpd.widths, strict=True):
        name = variable.name
        columns[name] = Column(name, Tensor(column_of(variable).name, rows=True), "continuous")
        distance = block.name(columns[name].tensor[t] - entry(f"centre {name}", variable.symbol, variable))
        log_density -= block.name(distance / entry(f"width {name}", width)) ** 2 / 2
        # The self-test looks at the bumps' flanks as well as their centres.
        offsets = coefficients[f"width {name}"].floats * np.arange(_EXAMPLE_ROWS) / 2
        data[name] = coefficients[f"centre {name}"].floats[data[name]] + offsets
    log_density = block.name(log_density)
    top = block.let("top", (), log_density, "max")
    total = where(
        sp.Eq(top, sp.oo, evaluate=False),
        sp.oo,
        Logarithmic().total(block, (), SemiringElement(log_density)).value,
    )
    log_density = total + sp.log(entry("height", ucpd.height))
    formula = _formula(ucpd.cpd, "U", ucpd)
    return _library(
        f"The UCPD of {node.name}",
        formula,
        written,
        problem,
        coefficients,
        list(columns.values()),
        data,
        block,
        log_density,
    )


def _alone(network: Network, cpd: Cpd, summed: bool) -> Network:
    """The CPD's node, with each parent as a root named by its label: an input, unless it is to be summed."""
    roots = tuple(Variable(each.label, each.kind, each.states, each.size) for each in cpd.parents)
    nodes = {}
    for root in roots:
        count = len(root.states or ())
        uniform = TableCpd(root, (), np.full(count, Fraction(1, count))) if summed and count else None
        nodes[root.name] = Node(root.name, root.kind, root.states, root.size, cpd=uniform)
    own = cpd.variable
    nodes[own.name] = Node(
        own.name, own.kind, own.states, own.size, parents=roots, cpd=replace(cpd, parents=roots)
    )
    return replace(network, nodes=nodes)


def _log_factor(problem: Problem, name: str, block: Block) -> sp.Expr:
    """The log of the node's own factor; a point mass is infinite at its point."""
    for factor in problem.plan.steady.factors:
        if isinstance(factor, Lookup):
            if factor.node == name:
                return factor.log
        else:
            log_density, rank = map(block.name, factor.log_density(block.name, ranked=True))
            is_atom = sp.Gt(rank, 0, evaluate=rank.is_number) & sp.Gt(
                log_density, -sp.oo, evaluate=log_density.is_number
            )
            return block.name(where(is_atom, sp.oo, log_density))
    raise LookupError(name)


def _formula(cpd: Cpd, letter: str, source: Any) -> str:
    """The equation for the opening comment."""
    given = f" | {', '.join(each.label for each in cpd.parents)}" if cpd.parents else ""
    left = f"{letter}({cpd.variable.label}{given})"
    if np.prod(cpd.shape, dtype=float) * len(cpd.variable.states or [0]) <= _LONGEST_FORMULA:
        return f"{left} = {source.expr}"
    bumps = ", each entry times a Gaussian bump at its states, summed" if source is not cpd else ""
    return f"{left} = the model's table{bumps}"


def _library(
    title: str,
    formula: str,
    written: Network,
    problem: Problem,
    coefficients: dict[str, Coefficient],
    columns: Sequence[Column],
    data: dict[str, np.ndarray],
    block: Block,
    log_density: sp.Expr,
) -> ExportLibrary:
    """The library of a density whose log is `log_density`, once the statements of `block` have run."""

    def routine(name: str, summary: str, value: sp.Expr) -> Routine:
        last = block.sibling()
        last.set(_VALUE[t], value)
        body = [Scan([*block.statements, *last.statements])]
        program: Program = program_of(f"{name} rows", body, [each.tensor for each in columns], [_VALUE])
        return Routine(name, summary, [program], [Output("value", _VALUE, "the result")])

    routines = [
        routine("log_density", "The log of the density or probability, in each row.", log_density),
        routine("density", "The density or probability, in each row.", sp.exp(Held(log_density))),
    ]
    with located(written.source):
        outputs = {
            each.name: {"value": evaluate(each.attempts[0], coefficients, columns, data)[_VALUE.name]}
            for each in routines
        }
    programs = [each.attempts[0] for each in routines]
    derived = derive_coefficients(problem.network, written.parameters, coefficients, programs)
    return ExportLibrary(
        title=title,
        formulas=[formula],
        routines=routines,
        coefficients=derived,
        columns=columns,
        example=Example(data, {}, outputs),
        pointwise=True,
    )
