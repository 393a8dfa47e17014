"""What every engine plans from: which nodes are observed and wanted, and the tensors that hold the data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from symbcpd.errors import ModelError, located
from symbcpd.inference.core.coefficients import Coefficient
from symbcpd.inference.core.factors import (
    logs_of,
)
from symbcpd.inference.core.missing import ParentRead
from symbcpd.kernels.ir.program import Axis, Tensor
from symbcpd.kernels.ir.tensors import Scope
from symbcpd.network.graph import Network
from symbcpd.network.variables import Variable

AnyPlan = TypeVar("AnyPlan")
Joint = tuple[tuple[str, int], ...]
"""Finite variables, each a node's name and a lag."""


class NoExactRecursion(ModelError):
    """The question needs an integral over a continuous node."""


class Situation(NamedTuple):
    """All that a plan depends on besides the network."""

    observed: tuple[str, ...]
    incomplete: frozenset[str] = frozenset()
    wanted: tuple[Joint, ...] = ()
    """The variables whose joint posteriors will be asked for."""
    exact: bool = False
    derived: bool = False
    """Keep the parameters in a continuous node's stationary start, so that it can be differentiated."""
    soft: tuple[str, ...] = ()
    """The finite nodes whose states the data weighs, in a `weights_of` column each."""
    integrals: tuple[tuple[str, ...], ...] = ()
    """Finite nodes whose joint states the data weighs, each group in its `integral_of` columns."""


@dataclass(frozen=True, eq=False)
class Planned(Generic[AnyPlan]):
    """A plan, with the numbers that its programs take."""

    network: Network
    situation: Situation
    plan: AnyPlan
    coefficients: dict[str, Coefficient]
    """By the name of their tensors."""
    readings: tuple[ParentRead, ...]
    """Where a gap in the data would leave an integral that the plan cannot do."""

    def values(self, tensors: Sequence[Tensor]) -> dict[str, np.ndarray]:
        logs = {logs_of(each.tensor).name: each for each in self.coefficients.values()}

        def value(name: str) -> np.ndarray:
            if name in logs:
                return logs[name].logs
            return self.coefficients[name].exact if self.situation.exact else self.coefficients[name].floats

        with located(self.network.source):
            return {tensor.name: value(tensor.name) for tensor in tensors}


def axis_of(variable: Variable) -> Axis:
    return Axis(variable.label, len(variable.coordinates))


def scope_of(network: Network, joint: Joint) -> Scope:
    return tuple(axis_of(network.nodes[name].lagged(lag)) for name, lag in joint)


def stationary_label(name: str, row: int) -> str:
    """The name of the coefficient that holds a finite node's stationary CPD in a row."""
    return f"stationary {row} {name}"


def column_of(variable: Variable) -> Tensor:
    shape = () if variable.size is None else (variable.size,)
    return Tensor(f"data {variable.name}", shape, integer=bool(variable.states), rows=True)


def weights_of(variable: Variable) -> Tensor:
    """Soft evidence: a likelihood for each state, of at most 1."""
    return Tensor(f"weights `{variable.name}`", (len(variable.coordinates),), rows=True)


def integral_of(at: int, joint: Sequence[Variable]) -> tuple[Tensor, Tensor]:
    """The log of what integrating out some continuous nodes leaves in each joint state, and its rank."""
    shape = [len(variable.coordinates) for variable in joint]
    return Tensor(f"integral `{at}`", shape, rows=True), Tensor(f"rank `{at}`", shape, rows=True)
