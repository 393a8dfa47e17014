"""A class's formulas, and their derivatives in the parameters, for all of its members at once."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.errors import FormulaError
from symbcpd.inference.core.missing import is_missing
from symbcpd.kernels.callables import vectorise
from symbcpd.kernels.ir.derivatives import derivative
from symbcpd.network.distributions.base import BOUND, Distribution, select
from symbcpd.network.graph import Network, Node
from symbcpd.network.plates.structure import Population
from symbcpd.network.variables import Variable

MAX_CASES = 4096
Arrays = dict[str, np.ndarray]
"""By name, each parameter's value or derivative. One that is in a plate has an entry for each member."""


class NeedsGrounding(Exception):
    """Arrays cannot give the answer; the message says why."""


@dataclass(frozen=True, eq=False)
class Setting:
    """A network of classes, with its members. `columns` has the observed nodes and their aggregates."""

    network: Network
    population: Population
    columns: Mapping[str, np.ndarray]

    def home(self, name: str) -> str:
        return self.population.plates.home[name]

    def size(self, name: str) -> int:
        return self.population.size(self.home(name))

    def linked(self, plate: str, name: str) -> np.ndarray:
        """For each member of `plate`, which member of the class `name` is its own."""
        return self.population.of(plate, self.home(name))

    def is_complete(self, name: str) -> bool:
        return name in self.columns and not is_missing(self.columns[name]).any()

    def data(self, plate: str, members: np.ndarray, variables: Sequence[Variable]) -> dict[Any, np.ndarray]:
        """The observed values of the variables' symbols, for these members."""
        found: dict[Any, np.ndarray] = {}
        for each in variables:
            column = self.columns[each.name][self.linked(plate, each.name)[members]]
            if each.states:
                found |= {each.position: column, each.symbol: np.array(each.coordinates, float)[column]}
            else:
                found |= zip(each.symbols, column.reshape(len(members), each.size or 1).T, strict=True)
        return found

    def cases(
        self, node: Node, members: np.ndarray, hidden: Sequence[str]
    ) -> Iterator[tuple[dict[str, int], Distribution, np.ndarray]]:
        """Each joint state of a node and its finite parents, its distribution, and the members it may fit."""
        cpd: Any = node.cpd
        finite, plate = [*cpd.finite, *[node] * bool(node.states)], self.home(node.name)
        shape: list[int] = [len(each.coordinates) for each in finite]
        if math.prod(shape) > MAX_CASES:
            raise NeedsGrounding(f"the table of {node.name!r} has over {MAX_CASES:,} entries")
        seen = [each.name for each in finite if each.name not in hidden]
        columns = {name: self.columns[name][self.linked(plate, name)[members]] for name in seen}
        for positions in np.ndindex(*shape):
            states = {each.name: at for each, at in zip(finite, positions, strict=True)}
            fits = np.ones(len(members), bool)
            for name, column in columns.items():
                fits &= column == states[name]
            if fits.any():
                yield states, cpd.row(positions[: len(cpd.finite)]), members[fits]


def validity(distribution: Distribution) -> sp.Expr:
    """1 where the arguments are allowed and there is no point mass, and else 0."""
    needs = [each.relation for each in distribution.conditions]
    needs += [sp.Gt(spread, 0) for spread in distribution.spreads]
    needs += [sp.Abs(sp.Add(*row) - 1) < sp.Rational(1, 10**9) for row in distribution.rows]
    return select(sp.And(*(each.func(*each.args) for each in needs)), 1, 0)


@lru_cache(maxsize=1024)
def _compiled(
    exprs: tuple[sp.Expr, ...], symbols: tuple[sp.Symbol, ...], by: int | None
) -> Callable[..., Any]:
    try:
        wanted = exprs if by is None else [derivative(each, symbols[by]) for each in exprs]
        if all(each.is_Integer for each in wanted):  # as most derivatives of a linear model are
            constant = np.array(wanted, float)
            return lambda *_: constant
        return vectorise(symbols, wanted)
    except (FormulaError, NotImplementedError) as error:
        raise NeedsGrounding(f"a formula cannot run on arrays ({error})") from None


class MemberFormulas:
    """Formulas for some `members` of a plate. They read parameters, `data`, and perhaps one `variable`."""

    def __init__(
        self,
        setting: Setting,
        plate: str,
        members: np.ndarray,
        exprs: Sequence[sp.Expr],
        data: Mapping[Any, np.ndarray],
    ) -> None:
        elements = sp.Tuple(*exprs).atoms(sp.Indexed)
        others = sp.Tuple(*exprs).xreplace(dict.fromkeys(elements, BOUND)).free_symbols - {BOUND}
        leaves = sorted(elements | others, key=str)
        self._symbols = tuple(sp.Symbol(f"x{at}") for at in range(len(leaves)))
        self._exprs = tuple(each.xreplace(dict(zip(leaves, self._symbols, strict=True))) for each in exprs)
        self._data = {at: data[leaf][:, None] for at, leaf in enumerate(leaves) if leaf in data}
        self._parameters: dict[int, tuple[str, Any]] = {}
        for at, leaf in enumerate(leaves):
            name = leaf.base.name if leaf.is_Indexed else leaf.name
            if name in setting.population.plates.own_values:
                self._parameters[at] = name, setting.linked(plate, name)[members][:, None]
            elif name in setting.network.parameters:
                self._parameters[at] = name, tuple(map(int, leaf.indices)) if leaf.is_Indexed else ()
        self.members = members

    def _arguments(self, values: Arrays, variable: Any) -> list[Any]:
        given = self._data | {at: values[name][index] for at, (name, index) in self._parameters.items()}
        return [given.get(at, variable) for at in range(len(self._symbols))]

    def __call__(self, values: Arrays, variable: Any = None) -> np.ndarray:
        """Of shape (members or 1, the variable's points or 1, formulas)."""
        found = _compiled(self._exprs, self._symbols, None)(*self._arguments(values, variable))
        return found if found.ndim == 3 else found[None, None]

    def add_gradient(self, values: Arrays, variable: Any, weights: np.ndarray, gradient: Arrays) -> None:
        """Add the derivatives of the first formulas, each with its weights of shape (members, points)."""
        arguments, exprs = self._arguments(values, variable), self._exprs[: weights.shape[-1]]
        for at, (name, index) in self._parameters.items():
            if name in gradient:
                slopes = _compiled(exprs, self._symbols, at)(*arguments)
                terms = weights * slopes
                if np.isnan(terms.sum()):  # What cannot happen adds nothing, even if its slope is infinite.
                    terms[weights == 0] = 0
                if isinstance(index, tuple):
                    gradient[name][index] += terms.sum()
                else:
                    gradient[name] += np.bincount(index[:, 0], terms.sum(axis=(1, 2)), len(gradient[name]))


def aggregated(setting: Setting, name: str) -> np.ndarray:
    """An aggregate's value for each member, from nodes that are all observed."""
    function, plate, _, formula, parents = setting.population.plates.aggregates[name]
    owners, size = setting.population.below(name), setting.size(name)
    read = [setting.network.nodes[each] for each in parents if formula != 1]
    members = np.arange(len(owners))
    terms = MemberFormulas(setting, plate, members, [formula], setting.data(plate, members, read))({})
    terms = np.broadcast_to(terms[:, 0, 0], len(owners))
    if function in ("max", "min"):
        found = np.full(size, -np.inf if function == "max" else np.inf)
        (np.maximum if function == "max" else np.minimum).at(found, owners, terms)
        return found
    return np.bincount(owners, terms, size) / (
        np.bincount(owners, minlength=size) if function == "mean" else 1
    )
