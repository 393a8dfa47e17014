"""Where a CPD may have a spike or a jump in a continuous parent, between the points that a rule samples."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.errors import LimitError
from symbcpd.inference.grid.mesh import Mesh
from symbcpd.inference.unified.elimination import Findings, point_of
from symbcpd.kernels.enclosures.formulas import EnclosureEvaluator
from symbcpd.kernels.enclosures.rules import Enclosure
from symbcpd.network.ancestry import closure
from symbcpd.network.distributions.base import Distribution
from symbcpd.network.graph import Network
from symbcpd.symbolic.numbers import substitute
from symbcpd.ucpd.leak.bounds import rows_of

_PIECES = 8  # of a panel: its 15 nodes see whatever is smooth on each
_MOST_BEND = 8  # a formula's remainder around a piece, in units of its linear part
_FLAT = 1e-12

PanelTest = Callable[[Mesh], np.ndarray]


def doubtful_panels(network: Network, name: str, findings: Findings, others: Iterable[str] = ()) -> PanelTest:
    """A test for the panels of the node `name` on which a child's formulas are not shown to be smooth.

    The children that count are the `findings`, the `others`, and their ancestors.
    """
    x, formulas = network.nodes[name].symbol, set[sp.Expr]()
    for child in closure([*findings, *others], lambda at: [each.name for each in network.nodes[at].parents]):
        if (cpd := network.nodes[child].cpd) and any(parent.name == name for parent in cpd.numeric):
            point = point_of((each, findings[each.name]) for each in cpd.numeric if each.name in findings)
            values = {symbol: value for symbol, value in point if value is not None}
            for argument in _arguments(tuple(rows_of(cpd, network).flat)):
                formulas.update(_parts_in(x, substitute(argument, values)))

    def test(mesh: Mesh) -> np.ndarray:
        edges = np.linspace(mesh.lo, mesh.hi, _PIECES + 1)
        enclosed = EnclosureEvaluator({x: Enclosure.between(edges[:-1], edges[1:])})
        found = np.zeros((_PIECES, len(mesh)), bool)
        for formula in () if mesh.is_count else formulas:
            with np.errstate(all="ignore"), suppress(LimitError):  # a function that has no enclosure
                f = enclosed(formula)
                is_smooth = np.isfinite(f.rest) & (f.rest <= 1 + _MOST_BEND * f.swing)
                found |= ~is_smooth & (f.hi - f.lo > _FLAT)
        return found.max(axis=0)

    return test


def _arguments(part: Any) -> Iterator[sp.Basic]:
    if isinstance(part, sp.Basic):
        yield part
    else:
        for each in part.args if isinstance(part, Distribution) else part:
            yield from _arguments(each)


def _parts_in(x: sp.Symbol, formula: sp.Basic) -> Iterator[sp.Expr]:
    """The largest parts that depend on `x` alone. A comparison stands for its indicator."""
    if formula.free_symbols == {x} and isinstance(formula, sp.Expr):
        yield formula
    elif formula.free_symbols == {x} and formula.is_Relational:
        yield sp.Piecewise((1, formula), (0, True))
    elif x in formula.free_symbols:
        for part in formula.args:
            yield from _parts_in(x, part)
