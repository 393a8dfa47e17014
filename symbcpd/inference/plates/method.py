"""Splitting the classes into parts that share no hidden node, and choosing a method for each."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from symbcpd.inference.core.missing import is_missing
from symbcpd.inference.plates.effects import RandomEffects
from symbcpd.inference.plates.formulas import Arrays, NeedsGrounding, Setting, aggregated
from symbcpd.inference.plates.gaussian import GaussianPlates
from symbcpd.inference.plates.nested import NestedPlates
from symbcpd.network.graph import Network
from symbcpd.network.linear_gaussian import is_linear_gaussian
from symbcpd.network.plates.reading import order_of
from symbcpd.network.plates.structure import Population


class PlateAnswer(NamedTuple):
    loglik: float
    error: float
    nodes: dict[str, Any]  # probabilities or a `MeanCov`, with members on the first axis


class PlateMethod:
    """The likelihood, its gradient, and the posteriors of the classes in `targets`."""

    def __init__(self, network: Network, population: Population, targets: Sequence[str] = ()) -> None:
        columns, nodes = dict(population.columns), network.nodes
        setting, self.used = Setting(network, population, columns), set[str]()
        """The parameters and nodes that the answer depends on."""
        needed, read = {*columns, *targets}, set[str]()
        for name in reversed(order_of(network)):
            if name in needed:
                read |= (parents := {each.name for each in nodes[name].parents})
                needed |= parents
        for name in needed & population.plates.aggregates.keys():
            aggregate = population.plates.aggregates[name]
            if aggregate.formula != 1 and not all(map(setting.is_complete, aggregate.parents)):
                raise NeedsGrounding(f"{name} reads nodes that are not observed")
            columns[name] = aggregated(setting, name)
        hidden = {name for name in read.union(targets) if not setting.is_complete(name)}
        groups: list[tuple[set[str], dict[str, np.ndarray]]] = []
        for name in (name for name in nodes if name in needed and nodes[name].cpd):
            self.used |= nodes[name].cpd.names  # type: ignore[union-attr]
            scope = hidden.intersection([name, *(each.name for each in nodes[name].parents)])
            members = {name: np.arange(setting.size(name)) if name in hidden else _seen(name, columns[name])}
            for group in [group for group in groups if group[0] & scope]:
                groups = [each for each in groups if each is not group]
                scope, members = scope | group[0], group[1] | members
            groups.append((scope, members))
        self._parts = [
            (
                _method(setting, members, [name for name in nodes if name in scope], hidden - read),
                scope.intersection(targets),
            )
            for scope, members in groups
        ]
        names = [part.name for (part, _), (scope, _) in zip(self._parts, groups, strict=True) if scope]
        self.name = " and ".join(dict.fromkeys(names)) or "elimination"
        self.is_exact = RandomEffects.name not in names
        self.has_classes = NestedPlates.name in names
        """Whether a finite node is hidden, which gives the likelihood many maxima."""
        self.gaussian = {
            name for part, asked in self._parts if isinstance(part, GaussianPlates) for name in asked
        }

    def __call__(self, values: Arrays, gradient: Arrays | None = None) -> PlateAnswer:
        """The derivatives in the parameters that `gradient` has are added to it."""
        with np.errstate(all="ignore"):
            found = [part(values, sorted(targets), gradient) for part, targets in self._parts]
        nodes = {name: each for *_, posteriors in found for name, each in posteriors.items()}
        return PlateAnswer(float(sum(each[0] for each in found)), sum(each[1] for each in found), nodes)


def _seen(name: str, column: np.ndarray) -> np.ndarray:
    """The members that are observed. Where nothing reads the others, they integrate to 1."""
    lacking = is_missing(column).reshape(len(column), -1)
    if (lacking.any(axis=1) != lacking.all(axis=1)).any():
        raise NeedsGrounding(f"a value of {name!r} lacks some of its elements")
    return np.flatnonzero(~lacking[:, 0])


def _method(setting: Setting, members: dict[str, np.ndarray], hidden: list[str], unread: set[str]) -> Any:
    """`unread` has the hidden classes that are only asked about, and are no parents."""
    nodes: Any = setting.network.nodes
    if all(nodes[name].states for name in hidden):
        return NestedPlates(setting, members, hidden)
    if all(is_linear_gaussian(nodes[name].cpd, {*hidden}) for name in members):
        return GaussianPlates(setting, members, hidden)
    leaves = [name for name in hidden if name in unread and not nodes[name].size] if len(hidden) > 1 else []
    effects = [name for name in hidden if name not in leaves]
    if len(effects) == 1 and nodes[effects[0]].kind == "continuous" and not nodes[effects[0]].size:
        members = {name: some for name, some in members.items() if name not in leaves}
        members |= {name: _seen(name, setting.columns[name]) for name in leaves if name in setting.columns}
        return RandomEffects(setting, members, effects, leaves)
    raise NeedsGrounding(
        f"the hidden {', '.join(map(repr, hidden))} are not all finite, or all linear-Gaussian, or one "
        "continuous node"
    )
