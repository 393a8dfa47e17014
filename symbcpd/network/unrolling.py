"""A dynamic network as a static one, with a node for each variable at each step."""

from collections.abc import Mapping
from fractions import Fraction
from numbers import Integral
from typing import Any

import sympy as sp

from symbcpd.errors import LimitError, ModelError
from symbcpd.network.cpds import MAX_ENTRIES, Cpd, Formulas, TableCpd
from symbcpd.network.graph import STEP, Network, Values
from symbcpd.network.layout import Layout, plain
from symbcpd.network.stationary import cpd_at, stationary_parameters
from symbcpd.network.variables import Variable
from symbcpd.symbolic.numbers import substitute
from symbcpd.symbolic.values import is_label

MAX_NODES = 40_000


def unrolled(network: Network, layout: Layout, rows: Any) -> Layout:
    """The layout of a static model that holds the first `rows` steps of the one that `layout` describes."""
    if isinstance(rows, bool) or not isinstance(rows, Integral) or int(rows) < 1:
        raise ModelError(f"the number of rows is {rows!r:.40}. Give a whole number, 1 or more.")
    entries = sum(node.cpd.entries.size for node in network.nodes.values() if isinstance(node.cpd, TableCpd))
    if int(rows) * len(network.nodes) > MAX_NODES or int(rows) * entries > MAX_ENTRIES:
        raise LimitError(
            f"that makes more than {MAX_NODES:,} nodes or {MAX_ENTRIES:,} probabilities, which is the limit. "
            "Unroll fewer rows, or use `filter` and `smooth`."
        )
    # A stationary start holds these parameters' values, so they must not change anywhere else either.
    held = (network.parameters[name] for name in stationary_parameters(network))
    frozen = {parameter.name: parameter for parameter in held if parameter.value is not None}
    values, nodes = Values(frozen), {}
    for step in range(-1, int(rows)):
        for name, node in network.declared.items():
            if step == 0 if node.static else step >= 0 or node.prior is not None:
                cpd = node.prior if step < 0 else cpd_at(network, name, step, jointly=True)
                size = {"size": node.size} if node.size else {}
                declared = {"states": plain(node.states)} if node.states else size
                nodes[_name(network, node, step)] = declared | _definition(network, cpd, step, values)
    parameters = {name: given for name, given in layout.get("parameters", {}).items() if name not in frozen}
    if clash := parameters.keys() & nodes.keys():
        raise ModelError(f"the parameter {min(clash)!r} has the name of an unrolled node. Rename it.")
    kept = {key: layout[key] for key in ("title", "description") if key in layout}
    return kept | ({"parameters": parameters} if parameters else {}) | {"nodes": nodes}


def _name(network: Network, variable: Variable, step: int) -> str:
    if network.nodes[variable.name].static:
        return variable.name
    return f"{variable.name}[{step - variable.lag}]"


def _definition(network: Network, cpd: Cpd | None, step: int, values: Values) -> dict[str, Any]:
    if cpd is None:
        return {"input": True}
    renames: dict[sp.Basic, sp.Basic] = {sp.Symbol(STEP): sp.Integer(step)} if network.counts_steps else {}
    names = {each: _name(network, each, step) for each in cpd.parents if each.name in network.declared}
    if len({*names.values()}) < len(names):
        raise ModelError(f"node {cpd.variable.name!r} reads a static node at two lags. Keep one.")
    for parent, name in names.items():
        moved = Variable(name, parent.kind, parent.states, parent.size)
        renames |= zip(parent.symbols, moved.symbols, strict=True)
        renames |= {parent.position: moved.symbol} if parent.states else {}

    def rewritten(expr: sp.Expr) -> sp.Expr:
        return substitute(substitute(expr, values), renames)

    entries: list[Any]
    if isinstance(cpd, TableCpd):
        flat = cpd.entries.reshape(-1, cpd.entries.shape[-1])
        entries = [[plain(p if type(p) is Fraction else rewritten(p)) for p in each] for each in flat]
    elif isinstance(cpd, Formulas) and cpd.shared is not None and _can_stay_whole(cpd, values.arrays):
        entries = [str(cpd.shared.map(rewritten))]
    else:
        entries = [str(cpd.row(positions).map(rewritten)) for positions in cpd.positions()]
    parents = {"parents": [*names.values()]} if names else {}
    return parents | {"cpd": entries if len(entries) > 1 else entries[0]}


def _can_stay_whole(cpd: Formulas, frozen: Mapping[sp.Basic, Any]) -> bool:
    """Whether a formula shared by all rows can be written as text, or must be written row by row.

    It can if it uses labelled parents only as indices, and only into arrays that remain parameters.
    """
    labelled = {parent.position for parent in cpd.finite if any(map(is_label, parent.states or ()))}
    for formula in cpd.formulas():
        indexed = formula.atoms(sp.Indexed)
        if any(each.base in frozen for each in indexed):
            return False
        if formula.xreplace({each: sp.Dummy() for each in indexed}).free_symbols & labelled:
            return False
    return True
