"""Finite networks that differ in too many nodes to list their joint states.

p^s q^(1 - s) is a product of small tables, so variable elimination gives its sum M(s), in ball arithmetic.
The total variation, which is #P-hard, is estimated from samples.
"""

from collections.abc import Callable, Sequence
from functools import cache, reduce
from typing import Any

import numpy as np
import sympy as sp
from flint import acb, arb, ctx

from symbcpd.caching import cached_property
from symbcpd.divergence.chernoff import ChernoffPair, Continuation
from symbcpd.divergence.integrands.base import Term
from symbcpd.divergence.integrands.difference import Excess
from symbcpd.divergence.integrands.powers import Overlap
from symbcpd.divergence.result import Closed, PrecisionRequest, TrialValue
from symbcpd.divergence.shares import ComponentWeights, Infinite
from symbcpd.errors import LimitError
from symbcpd.inference.compare.network_kl import family_of, network_kl
from symbcpd.inference.discrete.plan.elimination_order import eliminate
from symbcpd.kernels.ir.program import Axis
from symbcpd.network.ancestry import closure
from symbcpd.network.graph import Network
from symbcpd.symbolic.balls import MAX_BITS, precision, sharp
from symbcpd.symbolic.numbers import symbolic

_MAX_PRODUCTS = 5_000_000


class FiniteNetworks(ChernoffPair):
    def __init__(self, p: Network, q: Network, names: Sequence[str], request: PrecisionRequest) -> None:
        """`names` hold the families that differ. Nodes that are no ancestors of those sum to 1."""
        super().__init__(ComponentWeights(sp.S.One, sp.S.One), request)
        kept = closure(names, lambda name: (each.name for net in (p, q) for each in net.nodes[name].parents))
        self.p, self.q, self.order = p, q, [name for name in p.order if name in kept]
        self.families = [[family_of(net, p, name) for name in self.order] for net in (p, q)]
        self.axes = {name: Axis(name, len(p.nodes[name].coordinates)) for name in self.order}

    def symbols(self) -> set[sp.Basic]:
        entries = (entry for side in self.families for family in side for entry in family.table.flat)
        return {symbol for entry in entries for symbol in getattr(entry, "free_symbols", ())}

    @cached_property
    def _kl(self) -> Any:
        return network_kl(self.p, self.q, self.request._replace(digits=3)).value

    def check_finite(self, term: Term) -> None:
        if term.without_q is sp.oo and self._kl == np.inf:
            raise Infinite("p has mass where q has none")

    def counts(self, term: Term) -> bool:
        if not term.is_gap:
            return bool(self._eliminated(lambda entry, _: int(entry != 0), np.maximum))
        if isinstance(term, Overlap) and term.order == 0:
            return network_kl(self.q, self.p, self.request._replace(digits=3)).value == np.inf
        return self._kl != 0

    def is_exact(self, term: Term) -> bool:
        return False

    def formula(self, term: Term) -> Closed:
        return Closed()

    def total(self, term: Term, bits: int, known: arb) -> TrialValue:
        if isinstance(term, Excess):
            return self._sampled if term.is_gap else self._sampled.negated().plus(arb(1))
        if not super().is_exact(term):
            return super().total(term, bits, known)
        assert isinstance(term, Overlap)
        for extra in (0, *(2**k for k in range(8, MAX_BITS.bit_length()))):  # a gap cancels
            with precision(ctx.prec + extra):
                ball = self._coefficient(*term.exponents)
                ball = (1 - ball) / term.exponents[1] if term.is_gap else ball
            if ball.rel_accuracy_bits() >= bits:
                break
        return TrialValue(ball, "variable elimination")

    def _coefficient(self, of_p: Any, of_q: Any) -> Any:
        logs = self._logs(ctx.prec)
        return self._eliminated(
            lambda entry, side: 0 if entry == 0 else (logs(entry) * (of_p, of_q)[side]).exp(), np.add
        )

    @cached_property
    def _logs(self) -> Callable[[int], Callable[[Any], arb]]:
        return cache(lambda bits: cache(lambda entry: sharp(symbolic(entry)).log()))

    def continuation(self) -> Continuation:
        return Continuation(lambda s, shift: self._coefficient(s, 1 - s) * acb(shift).exp(), is_costly=True)

    def largest_ratio(self, bits: int) -> TrialValue:
        logs = self._logs(ctx.prec)

        def factor(entry: Any, side: int) -> Any:
            return arb(0) if entry == 0 else (logs(entry) * (1, -1)[side]).exp()

        return TrialValue(
            self._eliminated(factor, np.frompyfunc(arb.max, 2, 1)).log(), "variable elimination"
        )

    @cached_property
    def _tree(self) -> Any:
        leaves = [
            tuple(map(self.axes.__getitem__, family.names)) for side in self.families for family in side
        ]
        tree = eliminate(leaves, (), tuple(self.axes.values()))
        if tree.cost > _MAX_PRODUCTS:
            raise LimitError(
                f"this takes {tree.cost:,} products, past the limit of {_MAX_PRODUCTS:,} for a divergence. "
                "Use `kl`, or compare smaller networks."
            )
        return tree

    def _eliminated(self, factor: Callable[[Any, int], Any], plus: np.ufunc) -> Any:
        """The product of `factor(entry, 0 for p or 1 for q)` over the tables, added up over all states."""
        tree, entrywise = self._tree, np.frompyfunc(cache(factor), 2, 1)
        slots = [entrywise(family.table, side) for side in (0, 1) for family in self.families[side]]
        for step in tree.contractions:
            self.request.deadline.check()
            tables = (_along(slots[slot], tree.scope(slot), step.joint) for slot in step.inputs)
            joint = np.asarray(reduce(np.multiply, tables), dtype=object)
            slots.append(
                joint if step.summed is None else np.asarray(plus.reduce(joint, axis=0), dtype=object)
            )
        return slots[-1].item()

    @cached_property
    def _sampled(self) -> TrialValue:
        """The mean of max(1 - q/p, 0) under p, which stays accurate in proportion as q nears p."""
        from symbcpd.divergence.sobol import sampled_mean

        logs = np.vectorize(
            lambda entry: -np.inf if entry == 0 else float(sharp(symbolic(entry)).log()), otypes=[float]
        )
        tables = [[(family.names, logs(family.table)) for family in side] for side in self.families]

        def values(uniforms: np.ndarray) -> np.ndarray:
            states: dict[str, np.ndarray] = {}
            for name, (names, table), uniform in zip(self.order, tables[0], uniforms.T, strict=True):
                below = np.exp(np.moveaxis(table, names.index(name), -1)).cumsum(axis=-1)[..., :-1]
                rows = below[tuple(states[each] for each in names if each != name)]
                states[name] = (uniform[:, None] >= rows).sum(axis=1)
            log_p, log_q = (
                sum(table[tuple(map(states.get, names))] for names, table in side) for side in tables
            )
            return -np.expm1(np.minimum(log_q - log_p, 0))

        ball = sampled_mean(values, len(self.order), len(self.order), self.request.deadline)
        limit = "the networks differ in too many nodes to list their states, so it is sampled"
        return TrialValue(ball, "quasi-Monte Carlo", proved=False, limit=limit)


def _along(table: np.ndarray, scope: Sequence[Axis], joint: Sequence[Axis]) -> np.ndarray:
    """A table with its axes in the order of `joint`, and of length 1 along the others."""
    ordered = table.transpose([scope.index(axis) for axis in joint if axis in scope])
    return ordered.reshape([axis.size if axis in scope else 1 for axis in joint])
