"""What every engine plans from: which nodes are observed and wanted, and the tensors that hold the data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from symbcpd.errors import ModelError, located
from symbcpd.inference.core.coefficients import Coefficient
from symbcpd.inference.core.factors import logs_of
from symbcpd.inference.core.missing import ParentRead
from symbcpd.kernels.ir.program import Axis, Tensor
from symbcpd.kernels.ir.tensors import Scope
from symbcpd.network.graph import Network
from symbcpd.network.variables import Variable

AnyPlan = TypeVar("AnyPlan")
Joint = tuple[tuple[str, int], ...]
"""Variables whose joint distribution is wanted, each as a node's name and a lag."""


class NoExactRecursion(ModelError):
    """The question needs an integral over a continuous node."""


class Situation(NamedTuple):
    """All that a plan depends on besides the network's structure: the form of the data, and what is asked."""

    observed: tuple[str, ...]
    incomplete: frozenset[str] = frozenset()
    """The observed nodes that have missing values."""
    wanted: tuple[Joint, ...] = ()
    """The variables whose joint posteriors will be asked for."""
    exact: bool = False
    derived: bool = False
    """Keep the parameters in a continuous node's stationary start, so that it can be differentiated."""
    soft: tuple[str, ...] = ()
    """The finite nodes that have soft evidence, each in its `weights_of` column."""
    integrals: tuple[tuple[str, ...], ...] = ()
    """Groups of finite nodes with a likelihood for each joint state, in their `integral_of` columns."""


@dataclass(frozen=True, eq=False)
class Planned(Generic[AnyPlan]):
    """A plan, with the coefficients that its programs take as parameters."""

    network: Network
    situation: Situation
    plan: AnyPlan
    coefficients: dict[str, Coefficient]  # by the name of their tensors
    readings: tuple[ParentRead, ...]
    """The values that must not be missing, since the plan cannot integrate over them."""

    def scope(self, joint: Joint) -> Scope:
        return scope_of(self.network, joint)

    def values(self, tensors: Sequence[Tensor]) -> dict[str, np.ndarray]:
        """The array for each of a program's parameters: a coefficient, or its logs."""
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
    """The name of the coefficient that holds a finite node's stationary CPD in one of the first steps."""
    return f"stationary {row} {name}"


def column_of(variable: Variable) -> Tensor:
    """The input that holds a node's data. A finite node's holds the positions of its states."""
    shape = () if variable.size is None else (variable.size,)
    return Tensor(f"data {variable.name}", shape, integer=bool(variable.states), rows=True)


def weights_of(variable: Variable) -> Tensor:
    """The input for soft evidence: a likelihood for each state, scaled to at most 1."""
    return Tensor(f"weights `{variable.name}`", (len(variable.coordinates),), rows=True)


def integral_of(at: int, joint: Sequence[Variable]) -> tuple[Tensor, Tensor]:
    """Inputs for each joint state: the log-likelihood with continuous nodes integrated out, and its rank.

    The rank is the number of point masses that the data hits.
    """
    shape = [len(variable.coordinates) for variable in joint]
    return Tensor(f"integral `{at}`", shape, rows=True), Tensor(f"rank `{at}`", shape, rows=True)
