"""Tensor variable elimination (Obermeyer et al., 2019) of finite classes in nested plates."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symbcpd.inference.plates.formulas import Arrays, MemberFormulas, NeedsGrounding, Setting, validity

MAX_ENTRIES = 50_000_000


class _Factor(NamedTuple):
    plate: str
    scope: tuple[str, ...]  # in the order of elimination; its array has an axis of members, and one for each


class _Step(NamedTuple):
    clique: _Factor  # whose first node is summed out
    inputs: list[int]  # factors, by their numbers


def log_densities(
    setting: Setting, name: str, members: np.ndarray, hidden: Sequence[str]
) -> list[tuple[dict[str, int], MemberFormulas]]:
    """For each joint state of a class and its finite parents: its log-density, and whether that is valid."""
    node, plate, found = setting.network.nodes[name], setting.home(name), []
    given = [each for each in (node, *node.parents) if each.name not in hidden and not each.states]
    for states, row, some in setting.cases(node, members, hidden):
        if row.size and row.family != "Normal":
            raise NeedsGrounding(f"{name!r} is a {row.family}")
        exprs = [row.log_density(sp.Integer(states[name]) if node.states else node.value), validity(row)]
        found.append((states, MemberFormulas(setting, plate, some, exprs, setting.data(plate, some, given))))
    return found


def summed(owners: np.ndarray, array: np.ndarray, count: int) -> np.ndarray:
    """The sum of the array's rows that belong to each of `count` owners."""
    columns = array.reshape(len(array), -1).T
    return np.stack([np.bincount(owners, each, count) for each in columns], 1).reshape(
        count, *array.shape[1:]
    )


def log_sum(logs: np.ndarray) -> np.ndarray:
    """Over the second axis, which is kept."""
    top = logs.max(axis=1, keepdims=True)
    top[~np.isfinite(top)] = 0
    return top + np.log(np.exp(logs - top).sum(axis=1, keepdims=True))


class NestedPlates:
    name = "elimination"

    def __init__(self, setting: Setting, members: Mapping[str, np.ndarray], hidden: Sequence[str]) -> None:
        """As `GaussianPlates`."""
        self._setting, nodes = setting, setting.network.nodes
        self._sizes = {name: len(nodes[name].states or ()) for name in hidden}
        self._cases = {name: log_densities(setting, name, some, hidden) for name, some in members.items()}
        scopes = [{name, *(each.name for each in nodes[name].parents)} & {*hidden} for name in members]
        self._order = self._ordered(scopes)
        self._factors = [
            _Factor(setting.home(name), self._sorted(scope))
            for name, scope in zip(members, scopes, strict=True)
        ]
        self._steps: list[_Step] = []
        for name in self._order:
            inputs = [at for at, each in enumerate(self._factors) if each.scope[:1] == (name,)]
            scope = self._sorted({each for at in inputs for each in self._factors[at].scope})
            self._steps.append(_Step(clique := _Factor(setting.home(name), scope), inputs))
            for at in inputs:
                self._check_nested(self._factors[at], clique)
            self._factors.append(_Factor(clique.plate, scope[1:]))
        if sum(math.prod(self._shape(each)) for each in self._factors) > MAX_ENTRIES:
            raise NeedsGrounding(f"its tables would have over {MAX_ENTRIES:,} entries")

    def _ordered(self, scopes: list[set[str]]) -> list[str]:
        """The deepest plates first, and within those the node with the smallest clique."""
        order, depth = list[str](), self._setting.population.plates.depth

        def clique(name: str) -> set[str]:
            return set().union(*(scope for scope in scopes if name in scope))

        def cost(name: str) -> tuple[int, int]:
            return -depth(self._setting.home(name)), math.prod(self._sizes[each] for each in clique(name))

        while left := [name for name in self._sizes if name not in order]:
            order.append(name := min(left, key=cost))
            scopes = [clique(name) - {name}, *(scope for scope in scopes if name not in scope)]
        return order

    def _sorted(self, scope: set[str]) -> tuple[str, ...]:
        return tuple(name for name in self._order if name in scope)

    def _check_nested(self, factor: _Factor, clique: _Factor) -> None:
        setting = self._setting
        owners = setting.population.of(factor.plate, clique.plate)
        for name in factor.scope[1:]:
            if not setting.population.plates.reaches(clique.plate, setting.home(name)) or not np.array_equal(
                setting.linked(clique.plate, name)[owners], setting.linked(factor.plate, name)
            ):
                raise NeedsGrounding(f"the hidden finite nodes {clique.scope[0]!r} and {name!r} are crossed")

    def _shape(self, factor: _Factor, axes: Sequence[str] | None = None) -> tuple[int, ...]:
        sizes = (self._sizes[name] if name in factor.scope else 1 for name in axes or factor.scope)
        return self._setting.population.size(factor.plate), *sizes

    def _logs(self, name: str, factor: _Factor, values: Arrays) -> np.ndarray:
        logs = np.zeros(self._shape(factor))
        for states, formulas in self._cases[name]:
            found = formulas(values)[:, 0]
            if not (found[:, 1].all() and (found[:, 0] < np.inf).all()):
                raise NeedsGrounding(f"an argument of {name!r} is not valid, or it has a point mass")
            place: Any = formulas.members, *(states[each] for each in factor.scope)
            logs[place] = found[:, 0]
        if name in self._sizes and (seen := self._setting.columns.get(name)) is not None:
            excluded = (seen[:, None] >= 0) & (seen[:, None] != np.arange(self._sizes[name]))
            logs = np.where(
                excluded.reshape(self._shape(factor._replace(scope=(name,)), factor.scope)), -np.inf, logs
            )
        return logs

    def __call__(
        self, values: Arrays, targets: Sequence[str], gradient: Arrays | None
    ) -> tuple[float, float, dict[str, Any]]:
        """As `GaussianPlates`."""
        factors, population, conditionals = self._factors, self._setting.population, []
        logs = [self._logs(name, factor, values) for name, factor in zip(self._cases, factors, strict=False)]
        for clique, inputs in self._steps:
            joint = np.zeros(self._shape(clique))
            for at in inputs:
                part = logs[at].reshape(self._shape(factors[at], clique.scope))
                joint += summed(population.of(factors[at].plate, clique.plate), part, len(joint))
            message = log_sum(joint)
            conditionals.append(np.where(message > -np.inf, np.exp(joint - message), 0))
            logs.append(message[:, 0])
        loglik = float(
            sum(each.sum() for each, factor in zip(logs, factors, strict=True) if not factor.scope)
        )
        if not targets and gradient is None:
            return loglik, 0.0, {}
        beliefs, marginals = [np.ones(len(each)) for each in logs], {}
        for step, (clique, inputs) in reversed(list(enumerate(self._steps))):
            joint = conditionals[step] * beliefs[len(self._cases) + step][:, None]
            marginals[clique.scope[0]] = joint.reshape(*joint.shape[:2], -1).sum(axis=2)
            for at in inputs:
                axes = tuple(k for k, name in enumerate(clique.scope, 1) if name not in factors[at].scope)
                beliefs[at] = joint.sum(axis=axes)[population.of(factors[at].plate, clique.plate)]
        for cases, factor, belief in zip(self._cases.values(), factors, beliefs, strict=False):
            for states, formulas in cases if gradient else ():
                weights = belief[formulas.members, *(states[each] for each in factor.scope)]
                formulas.add_gradient(values, None, weights[:, None, None], gradient or {})
        return loglik, 0.0, {name: marginals[name] for name in targets}
