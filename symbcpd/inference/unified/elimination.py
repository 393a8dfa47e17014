"""Variable elimination in ball arithmetic, for a network and its excess together."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache, reduce
from itertools import pairwise
from typing import Any

import numpy as np
from flint import arb

from symbcpd.divergence.shares import require_numbers
from symbcpd.errors import LimitError
from symbcpd.inference.discrete.plan.elimination_order import eliminate
from symbcpd.inference.unified.densities import density_at
from symbcpd.kernels.ir.program import Axis
from symbcpd.kernels.ir.tensors import Scope
from symbcpd.network.ancestry import closure
from symbcpd.quadrature.errors import Deadline
from symbcpd.ucpd.construction import Ucpd
from symbcpd.ucpd.leak.bounds import leaking_axes, own_log_mass
from symbcpd.ucpd.leak.grid import grid_of
from symbcpd.ucpd.leak.rows import row_leak
from symbcpd.ucpd.leak.tables import Point, table_leak
from symbcpd.ucpd.whole.network import Families, Family

MAX_PRODUCTS = 3_000_000
_MOST_STATES_SUMMED = 64  # on a longer axis, far bumps are bounded

Findings = Mapping[str, Any]
"""By node: a state's position, an exact number, or a tuple of them."""
Table = tuple[Scope, np.ndarray]
"""Balls with a first axis for the model's values and, if it is longer than 1, for their excess."""


class NotFinite(Exception):
    """Elimination does not apply: a hidden node is not finite, a value has no density, or it is too large."""


def above(families: Families, names: Iterable[str]) -> list[Family]:
    """These nodes and their ancestors, each after its parents."""
    found = closure(names, lambda name: families[name].parents)
    return [family for name, family in families.items() if name in found]


def hidden_in(family: Family, findings: Findings) -> list[str]:
    return [name for name in (*family.parents, family.name) if name not in findings]


def is_hard(family: Family, findings: Findings) -> bool:
    """Whether it is neither finite nor wholly observed."""
    found = findings.get(family.name)
    return not family.node.states and (found is None or (type(found) is tuple and None in found))


class Elimination:
    """The sums over the hidden nodes among `families`, which hold their own ancestors, onto each target."""

    def __init__(
        self, families: Sequence[Family], findings: Findings, targets: Sequence[Sequence[str]]
    ) -> None:
        if any(is_hard(family, findings) for family in families):
            raise NotFinite
        self._findings, self._families = findings, [family for family in families if family.ucpd]
        hidden = (family for family in families if family.name not in findings)
        self._axes = {f.name: Axis(f"x{at}", len(f.node.coordinates)) for at, f in enumerate(hidden)}
        self._scopes = [tuple(self._axes[name] for name in hidden_in(f, findings)) for f in self._families]
        self._targets = [tuple(self._axes[name] for name in target) for target in targets]
        self._order = {axis: at for at, axis in enumerate(self._axes.values())}
        try:
            self._tree = eliminate([*self._scopes, *self._targets], (), tuple(self._order))
        except LimitError:
            raise NotFinite from None
        if self._tree.cost > MAX_PRODUCTS:
            raise NotFinite

    def joints(self, deadline: Deadline, leaking: set[str] | None = None) -> list[np.ndarray]:
        """p(target, evidence) for each target, as the arrays of a `Table`.

        With `leaking`, each has the excess that those nodes' UCPDs make.
        """
        tree, balls = self._tree, cache(_balls)
        up: list[Table] = []
        for family, scope in zip(self._families, self._scopes, strict=True):
            deadline.check()
            finite, others = family.parents_by_kind()
            has_states, leaks = bool(family.node.states), family.name in (leaking or ())
            value = None if has_states else self._findings[family.name]
            table = balls(family.ucpd, self._point(family, others), value, leaks)
            names = [*finite, family.name] if has_states else finite
            index = (self._findings.get(name, slice(None)) for name in names)
            up.append((scope, table[(slice(1 if leaking is None else 2), *index)]))
        one = np.array([arb(1), arb(0)][: 1 if leaking is None else 2], dtype=object)
        up += [((), one)] * len(self._targets)  # they only make each target's nodes meet
        for step in tree.contractions:
            deadline.check()
            up.append(self._summed([up[slot] for slot in step.inputs], step.scope))
        down: dict[int, Table] = {tree.root: ((), one)}
        found = []
        for leaf, scope in enumerate(self._targets, len(self._scopes)):
            path = tree.path(leaf, down)
            for child, parent in reversed(list(pairwise(path))):
                deadline.check()
                siblings = [up[each] for each in tree.contraction(parent).inputs if each != child]
                down[child] = self._summed([down[parent], *siblings], tree.scope(child))
            found.append(self._summed([down[leaf]], scope)[1])
        return found

    def _point(self, family: Family, parents: list[str]) -> Point:
        assert family.ucpd
        pairs = zip(family.ucpd.cpd.numeric, (self._findings[name] for name in parents), strict=True)
        return point_of(pairs)

    def _summed(self, tables: list[Table], keep: Scope) -> Table:
        """The product of `tables`, summed onto `keep`. An axis that none has gets the length 1."""
        rest = sorted(
            {axis for scope, _ in tables for axis in scope} - set(keep), key=self._order.__getitem__
        )
        whole = (*keep, *rest)

        def aligned(scope: Scope, array: np.ndarray) -> np.ndarray:
            moved = array.transpose(0, *(1 + scope.index(axis) for axis in whole if axis in scope))
            return moved[(slice(None), *(slice(None) if axis in scope else None for axis in whole))]

        product = reduce(_times, (aligned(*table) for table in tables))
        return keep, product.sum(axis=tuple(range(1 + len(keep), product.ndim)))


def point_of(values: Iterable[tuple[Any, Any]]) -> Point:
    """(variable, value) pairs as a substitution."""
    listed = ((v.symbols, value if v.size else (value,)) for v, value in values)
    return tuple(pair for symbols, elements in listed for pair in zip(symbols, elements, strict=True))


def _times(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """(p + e)(p' + e') as p p' and its excess. No term is negative, so nothing cancels."""
    if len(a) == 1:
        return a * b
    return np.concatenate([a[:1] * b[:1], a[:1] * b[1:] + a[1:] * (b[:1] + b[1:])])


def _balls(ucpd: Ucpd, point: Point, value: Any, leaks: bool) -> np.ndarray:
    """A CPD's table, or each row's density at `value`; and its excess, which is 0 unless it `leaks`."""
    if ucpd.node.states:
        leak = table_leak(ucpd, point)
        require_numbers(leak.symbols if leaks else leak.symbols - leak.grid.rate.free_symbols)
        own = leak.table()
    else:
        own = np.empty(ucpd.cpd.shape, dtype=object)
        for row in ucpd.cpd.positions():
            own[row] = density_at(row_leak(ucpd, point).row(row), value)
        if not all(density.is_finite() for density in own.flat):
            raise NotFinite
    if not (leaks and (along := leaking_axes(ucpd))):
        return np.stack([own, np.full(own.shape, arb(0), dtype=object)])
    grid, bound = grid_of(ucpd), 2 * own_log_mass(ucpd).expm1().upper()
    is_long = max(own.shape) > _MOST_STATES_SUMMED
    leaked = grid.leak_into(own, max(map(arb.upper, own.flat)) if is_long else None, along)
    if ucpd.node.states:
        mass = leaked.sum(axis=-1, keepdims=True)
    else:
        mass = grid.leak_into(np.full(own.shape, arb(1), dtype=object), arb(1), along)
    return np.stack([own, ((1 + bound) * leaked + (bound - mass) * own) / (1 + mass)])
