"""Writes statements for the log-density of a node at a value, and the checks that locate a fault in it."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import sympy as sp

from symbcpd.errors import located
from symbcpd.inference.core.cases import Case
from symbcpd.inference.core.factors import DensityTerm
from symbcpd.inference.core.runtime import Fault
from symbcpd.inference.particles.joint import JointGaussian, RankedLogDensity
from symbcpd.inference.sampling.drawing import Drawing, KnownCases, Value, fault_of, logs_of
from symbcpd.inference.sampling.draws import ProgramDraws
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.conditions import less
from symbcpd.kernels.ir.program import Axis, Entry, missing, where
from symbcpd.kernels.ir.tensors import entries
from symbcpd.network.cpds import Cpd
from symbcpd.network.distributions.base import Distribution
from symbcpd.network.distributions.record import Condition
from symbcpd.network.graph import Network, Node
from symbcpd.network.linear_gaussian import Terms, linear
from symbcpd.symbolic.floats.stable_forms import stable
from symbcpd.symbolic.numbers import substitute

_LOST = (
    "its variance cancels to less than floats can hold, beside those of its hidden parents. "
    "Narrow the widest priors, or widen the narrowest noise."
)


def product_of(weights: Sequence[RankedLogDensity]) -> RankedLogDensity:
    return RankedLogDensity(*(sp.Add(*parts) for parts in zip((0, 0), *weights, strict=True)))


class Check(NamedTuple):
    """`broken` is 1 where the fault occurs. Unless it `is_silent`, the fault also makes the weight NaN."""

    fault: Fault
    broken: sp.Expr
    is_silent: bool


class WeightWriter(Drawing):
    """Writes draws and log-densities for one particle, and collects the `checks` on them."""

    joint: JointGaussian

    def __init__(self, network: Network, draws: ProgramDraws) -> None:
        super().__init__(network, draws, {})
        self.checks: list[Check] = []

    def demand(self, relation: sp.Basic, applies: sp.Basic, fault: Fault) -> None:
        self.checks.append(Check(fault, where(applies, where(relation, 0, 1), 0), True))

    def to_check(self, case: Case) -> Iterator[Condition]:
        """A bound on rounding may read elements that are still Gaussian, and is taken at their means."""
        places = self.joint.places if hasattr(self, "joint") else {}
        means = {symbol: self.joint.mean[at] for symbol, at in places.items()}
        return (each._replace(relation=substitute(each.relation, means)) for each in case.conditions)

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
                chosen = [new if new == old else where(applies, new, old) for new, old in options]
        log_weight, rank = map(self.block.name, chosen or ())
        self.watch(cpd, log_weight)
        return RankedLogDensity(log_weight, rank)

    def join(
        self, node: Node, cpd: Cpd | None, label: str, data: Value | None, is_incomplete: bool, needed: Any
    ) -> list[RankedLogDensity]:
        """Add the node to the `joint` Gaussian, and give the log-density of each element in `data`.

        Where the node is not `needed`, invalid parameters are no fault.
        """
        span = range(node.size or 1)
        means: list[Terms] = [{None: data[at]} if data and cpd is None else {} for at in span]
        covariance = [[sp.S.Zero for _ in span] for _ in span]
        may_be_atom = False
        for distribution, applies in self.cases(cpd, label, needed) if cpd else ():
            form: Any = linear(distribution, set(self.joint.places))
            may_be_atom |= self.may_be_atom(distribution)
            for i in span:
                for key in form.means[i] | means[i]:
                    means[i][key] = _chosen(applies & needed, form.means[i].get(key, 0), means[i].get(key, 0))
                for j in span:
                    covariance[i][j] = _chosen(applies & needed, form.covariance[i][j], covariance[i][j])
        self.joint.add(node.symbols, means, tuple(tuple(map(self.block.name, row)) for row in covariance))
        if cpd is None:
            return []
        for symbol in node.symbols:
            start = self.block.let("start", (), self.joint.mean[self.joint.places[symbol]])
            self.demand_finite(start, sp.true, cpd)
        weights = []
        for symbol, seen in zip(node.symbols, data or (), strict=False):
            weight, variance = self.joint.observe(symbol, seen, ~missing(seen) if is_incomplete else sp.true)
            self.checks.append(Check(fault_of(cpd, _LOST), where(missing(variance), 1, 0), False))
            weights.append(weight if may_be_atom else RankedLogDensity(weight.log_weight))
            self.watch(cpd, weight.log_weight)
        return weights

    def watch(self, cpd: Cpd, log_weight: sp.Expr) -> None:
        """Add a check that this log-density is neither infinite nor NaN."""
        message = "its density is infinite or not a number at these values. Correct the formula or the data."
        self.checks.append(Check(fault_of(cpd, message), where(less(log_weight, sp.oo), 0, 1), False))

    def may_be_atom(self, distribution: Distribution) -> bool:
        """False only if the formulas and the numbers prove that no spread of the distribution can be 0."""
        known = (each for each in self.readings.values() if isinstance(each, KnownCases))
        positive = {tensor: True for each in known for tensor in each.positive}

        def is_positive(spread: sp.Expr) -> bool:
            signs = {at: sp.Dummy(real=True, positive=positive.get(at.tensor)) for at in entries(spread)}
            return not spread.has(sp.Piecewise) and bool(spread.xreplace(signs).is_positive)

        return bool(distribution.covariances) or not all(map(is_positive, distribution.spreads))


def _chosen(applies: sp.Basic, new: Any, old: Any) -> sp.Expr:
    """`new` where it `applies`, else `old`. Two zeros give a plain 0, so that nothing is computed with it."""
    return sp.S.Zero if new == old == 0 else where(applies, stable(sp.S(new)), old)


def highest_rank(block: Block, log_weight: Any, rank: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """The log weights, with -oo for all but those of the highest possible rank; and that rank."""
    if rank.is_number:
        return log_weight, rank
    top = block.let("top rank", (), where(less(-sp.oo, log_weight), rank, 0), "max")
    return block.let("log weight", span_of(log_weight), if_highest(log_weight, rank, top)), top


def if_highest(log_weight: sp.Expr, rank: sp.Expr, highest: sp.Expr) -> sp.Expr:
    """The log weight, or -oo if its rank is below the `highest`. NaN stays."""
    return where(less(rank, highest) & less(log_weight, sp.oo), -sp.oo, log_weight)


def exponentials(block: Block, log_weight: sp.Expr, kept: tuple[Axis, ...]) -> tuple[sp.Expr, sp.Expr]:
    """(exp(log_weight - shift), shift), where the shift is the maximum along the axes not `kept`."""
    shift = shift_for(block, block.let("top", kept, log_weight, "max"))
    return block.let("weights", span_of(log_weight), sp.exp(log_weight - shift)), shift


def shift_for(block: Block, top: Entry) -> Entry:
    """The shift that keeps weights in range: `top`, their largest log, or 0 if that is -oo."""
    return block.let("shift", span_of(top), where(less(-sp.oo, top), top, 0))


def span_of(entry: Entry) -> tuple[Axis, ...]:
    """The axes in an entry's index, in order."""
    return tuple(each for each in entry.index if isinstance(each, Axis))
