"""Two members of families of counts that share few values: one finite sum, with no algebra on their numbers.

Each family's mass is a hypergeometric term, so one value gives the next by a few products. The values that
only one of the two takes are summed as one, so no tail needs a bound.
"""

from functools import cache
from typing import NamedTuple, Self

import sympy as sp
from flint import arb, ctx

from symbcpd.divergence import tables
from symbcpd.divergence.comparisons import Comparison
from symbcpd.divergence.integrands.base import Term
from symbcpd.divergence.result import PrecisionRequest, TrialValue
from symbcpd.divergence.scalar import uncovered
from symbcpd.divergence.shapes import argument_balls, can_be_listed, is_spread, log_formula
from symbcpd.divergence.shares import WeightBalls
from symbcpd.network.distributions.base import Distribution
from symbcpd.network.distributions.record import Family, X
from symbcpd.quadrature.formulas import bits_for
from symbcpd.quadrature.trees import lower
from symbcpd.symbolic.balls import enclose, per_precision, precision

_MOST_SHARED = 400
_SPARE_BITS = (0, 1024)  # the second is for arguments such as 1e30 or 1 - 1e-200
_APART = 2.0**-20  # a total variation at which no measure loses more than some 40 bits


class _Recurrence(NamedTuple):
    """mass(k + 1)/mass(k) is exp(`slope`) times the product of (shift + side k)^power over `factors`."""

    slope: sp.Expr
    factors: list[tuple[sp.Expr, int, int]]


@cache
def _recurrence(family: Family) -> _Recurrence | None:
    tree, factors = lower(log_formula(family)[1], X), []
    for atom, power in tree.terms:
        shift, side, _ = (line := atom.args[0]).quadratic
        if atom.name != "loggamma" or line.terms or line.degree != 1 or not {side, power} <= {1, -1}:
            return None
        factors.append((shift, 1, int(power)) if side == 1 else (shift - 1, -1, -int(power)))
    return None if tree.degree == 2 else _Recurrence(tree.quadratic[1], factors)


def _masses(count: Distribution, recurrence: _Recurrence, values: range) -> list[arb]:
    family, known = count.entry, argument_balls(count)
    assert family is not None
    steps = [enclose(recurrence.slope, known).exp()] * (len(values) - 1)
    for formula, side, power in recurrence.factors:
        shift = enclose(formula, known)
        pairs = zip(steps, range(side * values[0], side * values[-1], side), strict=True)
        steps = [step * (shift + k) if power == 1 else step / (shift + k) for step, k in pairs]
    masses = [enclose(family.density, known | {X: arb(values[0])})]
    for step in steps:
        masses.append(masses[-1] * step)
    return masses


class CountPair(Comparison):
    """Such a pair. Each is given by its member, its recurrence, and its first and last values."""

    def __init__(
        self,
        counts: list[tuple[Distribution, _Recurrence]],
        ends: list[tuple[sp.Expr, sp.Expr]],
        shared: range,
        request: PrecisionRequest,
        spare: int,
    ) -> None:
        self.members, self.ends, self.shared, self.request = counts, ends, shared, request
        self.spare = spare
        self.has_others = [own != (shared[0], shared[-1]) for own in ends]

    @classmethod
    def of(cls, p: Distribution, q: Distribution, request: PrecisionRequest) -> Self | None:
        """None unless they are such a pair, and so far apart that rounding cannot hide their difference."""
        counts = []
        for each in (p, q):
            if each.kind != "count" or each.entry is None or not is_spread(each):
                return None
            if (recurrence := _recurrence(each.entry)) is None:
                return None
            counts.append((each, recurrence))
        ends = [each.support[:2] for each in (p, q)]
        lows, highs = ([int(end) for end in side if end.is_Integer] for side in zip(*ends, strict=True))
        if len(lows) < 2 or not highs or not 0 <= min(highs) - max(lows) < _MOST_SHARED:
            return None
        bits = bits_for(request.digits)
        for spare in _SPARE_BITS:
            pair = cls(counts, ends, range(max(lows), min(highs) + 1), request, spare)
            with precision(bits + 32):  # as in `refine`, which so finds the entries ready
                entries = pair.entries()
                distance = sum((abs(difference) for _, _, difference in entries), arb(0))
            # The last masses hold the errors of all before them.
            if all(mass.rel_accuracy_bits() > bits for mass in entries[len(pair.shared) - 1][:2]):
                return pair if distance > 2 * _APART else None
        return None

    @per_precision
    def entries(self) -> list[WeightBalls]:
        with precision(ctx.prec + self.spare):
            p, q = (_masses(*each, self.shared) for each in self.members)
        rest_of_p, rest_of_q, nothing = 1 - sum(p, arb(0)), 1 - sum(q, arb(0)), arb(0)
        others = [(rest_of_p, nothing, -rest_of_p), (nothing, rest_of_q, rest_of_q)]
        found = [(a, b, b - a) for a, b in zip(p, q, strict=True)]
        return found + [entry for entry, is_there in zip(others, self.has_others, strict=True) if is_there]

    def is_exact(self, term: Term) -> bool:
        return all(
            can_be_listed(count, *ends) for (count, _), ends in zip(self.members, self.ends, strict=True)
        )

    def counts(self, term: Term) -> bool:
        return True

    def check_finite(self, term: Term) -> None:
        if term.without_q is sp.oo and self.has_others[0]:
            (low, high), first, stop = self.ends[0], sp.S(self.shared.start), sp.S(self.shared.stop)
            raise uncovered(low, first, True) if low < first else uncovered(stop, high + 1, True)

    def total(self, term: Term, bits: int, known: arb) -> TrialValue:
        return tables.summed(self.entries(), term, in_mpmath=self.request.in_mpmath)
