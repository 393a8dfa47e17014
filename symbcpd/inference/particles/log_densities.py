"""Writes statements for the log-density of a node at a value, and the checks that locate a fault in it."""

from typing import NamedTuple

import sympy as sp

from symbcpd.errors import located
from symbcpd.inference.core.cases import Case
from symbcpd.inference.core.factors import DensityTerm
from symbcpd.inference.core.runtime import Fault
from symbcpd.inference.sampling.drawing import Drawing, KnownCases, Value, fault_of, logs_of
from symbcpd.inference.sampling.draws import ProgramDraws
from symbcpd.kernels.ir.program import Tensor, missing, where
from symbcpd.kernels.ir.tensors import entries
from symbcpd.network.cpds import Cpd
from symbcpd.network.distributions.base import Distribution
from symbcpd.network.graph import Network


class RankedLogDensity(NamedTuple):
    """A log-density, and its rank: the number of its dimensions that are point masses."""

    log_weight: sp.Expr
    rank: sp.Expr = sp.S.Zero


class Check(NamedTuple):
    """`broken` is 1 where the fault occurs. Unless it `is_silent`, the fault also makes the weight NaN."""

    fault: Fault
    broken: sp.Expr
    is_silent: bool


class WeightWriter(Drawing):
    """Writes draws and log-densities for one particle, and collects the `checks` on them."""

    def __init__(self, network: Network, draws: ProgramDraws) -> None:
        super().__init__(network, draws, {})
        self.checks: list[Check] = []

    def demand(self, relation: sp.Basic, applies: sp.Basic, fault: Fault) -> None:
        self.checks.append(Check(fault, where(applies, where(relation, 0, 1), 0), True))

    def weigh(self, cpd: Cpd, label: str, value: Value, is_incomplete: bool = False) -> RankedLogDensity:
        """The CPD's log-density at `value`. If it `is_incomplete`, missing elements are integrated out."""
        absent = sp.And(*map(missing, value)) if is_incomplete else sp.false
        with located(f"node {cpd.variable.name!r}"):
            if (logs := self.read(logs_of, label, cpd)) is not None:
                return RankedLogDensity(where(absent, 0, logs[(*self.positions(cpd.finite), *value)]))
            chosen = None
            for distribution, applies in self.cases(cpd, label, ~absent, value[0]):
                at = value if cpd.variable.size else value[0]
                term = DensityTerm(cpd.variable.name, at, (Case(distribution, ()),), None, absent)
                found = term.log_density(self.block.name, self.may_be_atom(distribution))
                options = zip(found, chosen or found, strict=True)
                chosen = RankedLogDensity(
                    *(new if new == old else where(applies, new, old) for new, old in options)
                )
        log_weight, rank = map(self.block.name, chosen or ())
        self.watch(cpd, log_weight)
        return RankedLogDensity(log_weight, rank)

    def watch(self, cpd: Cpd, log_weight: sp.Expr) -> None:
        """Add a check that this log-density is neither infinite nor NaN."""
        message = "its density is infinite or not a number at these values. Correct the formula or the data."
        broken = where(sp.Lt(log_weight, sp.oo, evaluate=False), 0, 1)
        self.checks.append(Check(fault_of(cpd, message), broken, False))

    def may_be_atom(self, distribution: Distribution) -> bool:
        """False only if the formulas and the numbers prove that no spread of the distribution can be 0."""

        positive = set().union(
            *(each.positive for each in self.readings.values() if isinstance(each, KnownCases))
        )

        def sign(tensor: Tensor) -> dict[str, bool]:
            return {"positive" if tensor in positive else "real": True}

        def is_positive(spread: sp.Expr) -> bool:
            signs = {entry: sp.Dummy(**sign(entry.tensor)) for entry in entries(spread)}
            return not spread.has(sp.Piecewise) and bool(spread.xreplace(signs).is_positive)

        return bool(distribution.covariances) or not all(map(is_positive, distribution.spreads))
