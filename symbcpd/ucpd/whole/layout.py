"""The unified network as the layout of a model file."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from decimal import Decimal
from fractions import Fraction
from functools import cache, cmp_to_key
from typing import Any

import numpy as np
import sympy as sp
from flint import arb

from symbcpd.errors import LimitError, ModelError, located
from symbcpd.network.cpds import Cpd, Formulas
from symbcpd.network.distributions.base import Distribution
from symbcpd.network.graph import Network, Node, Values, place_of
from symbcpd.network.layout import Layout, plain
from symbcpd.network.stationary import stationary_parameters
from symbcpd.network.tabulate import table_of
from symbcpd.network.variables import Exact
from symbcpd.quadrature.formulas import bits_for
from symbcpd.symbolic.balls import precision, sign
from symbcpd.symbolic.numbers import symbolic
from symbcpd.symbolic.writing import write
from symbcpd.ucpd.construction import Ucpd
from symbcpd.ucpd.leak.bounds import leaking_axes, rows_of
from symbcpd.ucpd.leak.grid import StateGrid, grid_of
from symbcpd.ucpd.leak.tables import table_leak, varying
from symbcpd.ucpd.whole.network import Unified, refuse_static

MAX_TERMS = 2**16  # in the formulas of one CPD: each entry or row has a term for every bump
_MOST_EXACT_ENTRIES = 16  # of a table of numbers; with formulas for 100, a model takes seconds to load
ROUNDED_DIGITS, ROUNDED_PLACES = 50, 1000

Leaks = list[tuple[sp.Expr, Any]]
"""What each bump brings to a state: its weight, and a probability or a row."""


def unified_layout(unified: Unified, layout: Layout) -> Layout:
    """`layout`, with the normalised UCPD in place of each CPD.

    Where a table is rounded or a stationary start is written out, the parameters become their values, since
    those could not change alone.
    """
    network = unified.network
    for node in network.nodes.values():
        refuse_static(node)
    ucpds = {name: dict(_ucpds(unified, node)) for name, node in network.nodes.items()}
    every = [(key, ucpd) for by_key in ucpds.values() for key, ucpd in by_key.items()]
    has_written_start = any(key == "initial" and u.node.initial == "stationary" for key, u in every)
    is_frozen = any(_is_rounded(ucpd) and ucpd.cpd.names for _, ucpd in every)
    is_frozen |= has_written_start and bool(stationary_parameters(network))
    source = network if is_frozen else Network({})
    nodes = {}
    for name, given in layout["nodes"].items():
        nodes[name] = given | _declared(network.nodes[name])
        for key, ucpd in ucpds[name].items():
            if ucpd.axes or is_frozen:
                with located(place_of(name, key)):
                    nodes[name][key] = unified_cpd(ucpd, source)
    parameters = {name: {"positive": True} for name in _width_symbols(unified)}
    for name, given in layout.get("parameters", {}).items():
        if network.parameters[name].symbol not in source.values.arrays:
            parameters[name] = given
    kept = {key: layout[key] for key in ("format", "title", "description") if key in layout}
    return kept | ({"parameters": parameters} if parameters else {}) | {"nodes": nodes}


def _ucpds(unified: Unified, node: Node) -> Iterator[tuple[str, Ucpd]]:
    """The node's UCPDs by their keys. A finite node's stationary start is a CPD like any other."""
    yield from (
        (key, unified.of(cpd) if key != "cpd" else unified.nodes[node.name]) for key, cpd in node.cpds()
    )
    if node.initial == "stationary" and node.states:
        start: Any = unified.at(node.name, 0)
        unlagged = [parent.label for parent in node.parents if not parent.lag]
        if node.reach > 1 or [parent.label for parent in start.cpd.parents] != unlagged:
            raise ModelError(
                f"node {node.name!r}: its stationary start depends on other values than `initial` can, so "
                "its UCPD cannot be written. Unify `model.unroll(T)`, or give `initial` as a CPD."
            )
        yield "initial", start


def _declared(node: Node) -> dict[str, Any]:
    return {"states": plain(node.states)} if node.states else {}


def _width_symbols(unified: Unified) -> list[str]:
    widths = (width for ucpd in unified.nodes.values() for width in ucpd.widths)
    names = {symbol.name for width in widths for symbol in width.atoms(sp.Symbol)}
    return sorted(names - set(unified.network.parameters))


def unified_cpd(ucpd: Ucpd, source: Network) -> Any:
    """The normalised UCPD at the states, as a file writes it, with the values of `source`'s parameters."""
    if _is_rounded(ucpd):
        return _listed([list(map(plain, row)) for row in _rounded_rows(ucpd)])
    if ucpd.node.states:
        if not ucpd.cpd.names and not leaking_axes(ucpd):
            return written_cpd(ucpd.cpd, source)
        found = table_leaks(ucpd, source.values)
        return _listed(
            [
                [quotient(p + leak, 1 + mass) for p, leak in zip(own, leaks, strict=True)]
                for own, leaks, mass in found
            ]
        )
    rows = []
    for own, leaks in row_leaks(ucpd, source):
        total = 1 + sp.Add(*(weight for weight, _ in leaks))
        rows.append(mixture([(sp.S.One, own), *leaks], total))
    return _listed(rows)


def written_cpd(cpd: Cpd, network: Network) -> Any:
    """A CPD as a file writes it, with the parameters' values."""
    if cpd.variable.states:
        table = table_of(cpd, network.values)
        return _listed([list(map(plain, row)) for row in table.reshape(-1, table.shape[-1])])
    assert isinstance(cpd, Formulas)
    return _listed([str(row) for row in rows_of(cpd, network).flat])


def _listed(rows: list[Any]) -> Any:
    return rows if len(rows) > 1 else rows[0]


def _around(ucpd: Ucpd, rows: np.ndarray) -> Iterator[tuple[Any, Leaks]]:
    """Each of `rows`, and the others with their weights there. A parent that changes no row is left out."""
    grid, count = grid_of(ucpd), len(ucpd.cpd.finite)
    along = varying(rows, range(count))
    reduced = StateGrid([grid.axes[at] for at in along], grid.rate)
    _check_terms(grid.count * reduced.count * len(ucpd.node.coordinates or [0]))
    core = rows[(*(slice(None) if at in along else 0 for at in range(count)), ...)]
    for row in ucpd.cpd.positions():
        bumps, _ = reduced.near(tuple(row[at] for at in along), sp.oo)
        yield rows[row], [(grid.weight(distance), core[at]) for at, distance in bumps[1:]]


def row_leaks(ucpd: Ucpd, source: Network) -> Iterator[tuple[Distribution, Leaks]]:
    """For each row of a continuous or count node: its distribution, and the other rows with their weights."""
    return _around(ucpd, rows_of(ucpd.cpd, source))


def table_leaks(
    ucpd: Ucpd, values: Values, unit: sp.Expr = sp.S.One, extreme: Callable[..., Any] = min
) -> Iterator[tuple[list[sp.Expr], list[sp.Expr], sp.Expr]]:
    """For each row of a finite node: its probabilities, what leaks to each state, and the total of that.

    Leaks are in multiples of `unit`. As rows sum to 1, the total is written as its `extreme`, min or max, and
    terms of one sign. With two states it is then a constant.
    """
    grid, states = grid_of(ucpd), range(len(ucpd.node.coordinates))
    _check_terms(grid.count * len(states))
    between = [[grid.weight(grid.axes[-1].distance(a, b)) for b in states] for a in states]
    spills = [sp.Add(*line) - 1 for line in between]
    order = cmp_to_key(_compared)
    base = spills[0] if grid.rate.free_symbols else extreme(spills, key=order)
    table = np.frompyfunc(symbolic, 1, 1)(table_of(ucpd.cpd, values))
    for own, others in _around(ucpd, table):
        leaks: list[Leaks] = [
            [(between[to][at] / unit, own[at]) for at in states if at != to] for to in states
        ]
        whole: Leaks = [(weight / unit, sp.S.One) for weight, _ in others]
        for weight, row in others:
            for to in states:
                leaks[to] += [(weight * between[to][at] / unit, row[at]) for at in states]
        for weight, row in [(sp.S.One, own), *others]:
            parts = [(base, sp.S.One), *((spills[at] - base, row[at]) for at in states)]
            whole += [(sp.expand_mul(weight / unit * spill), entry) for spill, entry in parts]
        yield list(own), list(map(_collected, leaks)), _collected(whole)


def _compared(a: sp.Expr, b: sp.Expr) -> int:
    """Their difference keeps the far terms that decide, which rounding either would lose."""
    return sign(a - b) or 0


def _collected(leaks: Leaks) -> sp.Expr:
    """The sum of the products, with each formula once."""
    weights = defaultdict(list)
    for weight, entry in leaks:
        weights[sp.S.One if entry.is_Rational else entry].append(
            weight * entry if entry.is_Rational else weight
        )
    return sp.Add(*(sp.Add(*parts) * entry for entry, parts in weights.items()))


def _check_terms(count: int) -> None:
    if count > MAX_TERMS:
        raise LimitError(
            f"its UCPD at the states has {count:,} terms or more, past the limit of {MAX_TERMS:,} for "
            "formulas. Give it fewer finite parents, or unify one node and use `lambdify`."
        )


def quotient(numerator: sp.Expr, denominator: sp.Expr) -> str:
    """As text, since SymPy would spread a constant denominator over the terms."""
    return "/".join(
        write(part) if part.is_Atom or part.is_Function else f"({write(part)})"
        for part in (numerator, denominator)
    )


def mixture(parts: Leaks, total: sp.Expr) -> str:
    """The text of a mixture of these rows, whose weights sum to `total`. Equal rows are one component."""
    weights = Counter[Distribution]()
    for weight, row in parts:
        weights[row] += weight
    if len(weights) == 1:
        return str(parts[0][1])
    shares = ", ".join(quotient(weight, total) for weight in weights.values())
    return f"Mixture([{shares}], [{', '.join(map(_text, weights))}])"


_text = cache(str)


def _is_rounded(ucpd: Ucpd) -> bool:
    """Whether it is a large table of numbers, whose formulas would be too long to be of use."""
    if not ucpd.node.states or ucpd.cpd.numeric or grid_of(ucpd).count <= _MOST_EXACT_ENTRIES:
        return False
    leak = table_leak(ucpd, ())
    return not leak.symbols and all(type(entry) is Fraction for entry in leak.entries.flat)


def _rounded_rows(ucpd: Ucpd) -> Iterator[list[Exact]]:
    """Each entry is the CPD's plus its change in decimals. A row's largest entry makes its sum exactly 1."""
    leak = table_leak(ucpd, ())
    with precision(bits_for(ROUNDED_DIGITS) + 256):
        table, leaked = leak.balls()
        totals = leaked.sum(axis=-1, keepdims=True)
        changes = np.frompyfunc(_decimal, 1, 1)((leaked - table * totals) / (1 + totals))
    for row in ucpd.cpd.positions():
        entries = list(leak.entries[row] + changes[row])
        entries[entries.index(max(entries))] += 1 - sum(entries)
        yield entries


def _decimal(ball: arb) -> Fraction:
    if ball.contains(0) or abs(ball) < arb(10) ** -ROUNDED_PLACES:
        return Fraction(0)
    return Fraction(Decimal(ball.mid().str(ROUNDED_DIGITS, radius=False)))
