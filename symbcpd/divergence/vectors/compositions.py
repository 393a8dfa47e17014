"""Pairs of Dirichlet or multinomial distributions. As exponential families, they have a closed M(s)."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations, pairwise

import sympy as sp
from flint import acb, arb

from symbcpd.divergence import tables
from symbcpd.divergence.chernoff import ChernoffPair, Continuation
from symbcpd.divergence.comparisons import Masses
from symbcpd.divergence.integrands.base import Term
from symbcpd.divergence.integrands.powers import Overlap
from symbcpd.divergence.result import PrecisionRequest
from symbcpd.divergence.shares import ComponentWeights, Shares
from symbcpd.divergence.signs import all_positive, held_log, is_zero, known_sign
from symbcpd.network.distributions.base import Distribution
from symbcpd.quadrature.errors import Undefined
from symbcpd.symbolic.balls import sharp
from symbcpd.symbolic.numbers import build

MAX_OUTCOMES = 50_000


def log_beta(a: Sequence[sp.Expr]) -> sp.Expr:
    """The log of the Dirichlet's normalising constant."""
    terms = [sp.loggamma(each, evaluate=each in (1, 2)) for each in (*a, sp.Add(*a))]
    return sp.Add(*terms[:-1]) - terms[-1]


def mean_log(a: Sequence[sp.Expr], powers: Sequence[sp.Expr]) -> sp.Expr:
    """The mean of the log of the product of x[i]^powers[i] under Dirichlet(a)."""
    pairs = (*zip(a, powers, strict=True), (sp.Add(*a), -sp.Add(*powers)))
    return sp.Add(*(power * sp.polygamma(0, each, evaluate=False) for each, power in pairs))


class _Compositions(ChernoffPair):
    def __init__(
        self, p: Distribution, q: Distribution, weights: ComponentWeights, request: PrecisionRequest
    ):
        super().__init__(weights, request)
        self.p, self.q, self.own, self.other = p, q, p.args[-1], q.args[-1]
        self.pairs = list(zip(self.own, self.other, strict=True))

    def symbols(self) -> set[sp.Basic]:
        return self.p.free_symbols | self.q.free_symbols | super().symbols()


class DirichletPair(_Compositions):
    def kl(self) -> sp.Expr:
        return log_beta(self.other) - log_beta(self.own) + mean_log(self.own, [a - b for a, b in self.pairs])

    def log_coefficient(self, order: sp.Expr) -> sp.Expr:
        blend = [order * a + (1 - order) * b for a, b in self.pairs]
        converges = all_positive(blend) if known_sign(order - 1) == 1 else sp.true
        if converges is sp.false:
            return sp.oo
        value = log_beta(blend) - order * log_beta(self.own) - (1 - order) * log_beta(self.other)
        return value if converges is sp.true else sp.Piecewise((value, converges), (sp.oo, True))

    def largest_ratio(self, bits: int) -> sp.Expr:
        powers = [a - b for a, b in self.pairs if not is_zero(a - b)]
        if (is_bounded := all_positive(powers)) is sp.false:
            return sp.oo
        peak = sp.Add(*(each * held_log(each / sp.Add(*powers)) for each in powers))
        value = peak + log_beta(self.other) - log_beta(self.own) + held_log(self.of_p / self.of_q)
        return sp.Piecewise((value, is_bounded), (sp.oo, True))

    def continuation(self) -> Continuation:
        pairs = [*self.pairs, (sp.Add(*self.own), sp.Add(*self.other))]
        lines = [
            (sharp(b), sharp(a - b), 1 if at < len(self.pairs) else -1) for at, (a, b) in enumerate(pairs)
        ]
        # s multiplies their difference, so that a wide box of s stays narrow where q is near p.
        other, gap = sharp(log_beta(self.other)), sharp(log_beta(self.other) - log_beta(self.own))

        def at(s: acb, shift: acb) -> acb:
            for start, slope, side in lines:
                z = start + slope * s
                shift += side * z.lgamma() if z.real > 0 or not z.imag.contains(0) else arb.nan()
            return (shift + s * gap - other).exp()

        stirling = (side * slope * abs(slope).log() for _, slope, side in lines if not slope.contains(0))
        return Continuation(at, sum(stirling, gap), lambda s: _stirling_bound(lines, s) - other)


def _stirling_bound(lines: list[tuple[arb, arb, int]], s: acb) -> arb:
    """Bounds the real part of the sum of side (log Γ(b + d s) - d s log |d|), from s on along a steep ray.

    With w = d s and |w| >= 2b, log Γ(b + w) is (w + b - 1/2) log w - w + log(2π)/2, to within
    (3b² + b + 4)/|w|: Stirling's remainder is at most sec²(θ/2)/(12|z|) at the angle θ, here under 155°.
    The slopes cancel, so what is left is a power of |s|, and a fall with Im s from the negative slopes.
    """
    total, power, fall = arb(0), arb(0), arb(0)
    for b, slope, side in lines:
        if slope.is_zero():
            total += side * b.lgamma()
            continue
        if not (s.imag > 4 and (size := abs(slope * s)) > 2 * b):
            raise Undefined
        total += side * ((b - 0.5) * size.log() + (2 * arb.pi()).log() / 2) + (3 * b * b + b + 4) / size
        power += side * (b - 0.5)
        fall -= arb.pi() * side * slope.min(arb(0))
    if not (power < 0 or 1.2 * power < fall * abs(s)):  # else it may yet rise
        raise Undefined
    return total - fall * s.imag


class MultinomialPair(_Compositions):
    """Two with the same number of trials, each of which is a draw from a row of probabilities."""

    def counts(self, term: Term) -> bool:
        if not term.is_gap:
            return any(a != 0 and b != 0 for a, b in self.pairs)
        return super().counts(term) or any(a == 0 and b != 0 for a, b in self.pairs)

    @property
    def _trial(self) -> list[ComponentWeights]:
        return [ComponentWeights(a, b) for a, b in self.pairs]

    def kl(self) -> sp.Expr:
        return self.p.args[0] * tables.closed_form(self._trial)

    def log_coefficient(self, order: sp.Expr) -> sp.Expr:
        total = tables.closed_form(self._trial, Overlap(order))
        return total if total is sp.oo else self.p.args[0] * held_log(total)

    def largest_ratio(self, bits: int) -> sp.Expr:
        trial = Masses(Shares(enumerate(self._trial)), self.request)
        return self.p.args[0] * trial.largest_ratio(bits) + held_log(self.of_p / self.of_q)

    def continuation(self) -> Continuation:
        logs, count = (
            [(sharp(a).log(), sharp(b).log()) for a, b in self.pairs if a * b != 0],
            int(self.p.args[0]),
        )

        def at(s: acb, shift: acb) -> acb:
            total = sum(((b + s * (a - b)).exp() for a, b in logs), acb(0))
            if total.rad() * count < abs(total):
                return (count * (total / total.mid()).log() + count * total.mid().log() + shift).exp()
            return acb(arb(0, 1), arb(0, 1)) * total.abs_upper() ** count * shift.exp()

        return Continuation(at)


def are_few(shares: Shares[Distribution]) -> bool:
    """Whether the `outcomes` of these multinomials can be listed."""
    count, row = next(iter(shares)).args
    return count.is_Integer and math.comb(count + len(row) - 1, count) * len(shares) <= MAX_OUTCOMES


def outcomes(shares: Shares[Distribution]) -> Shares[tuple[int, ...]] | None:
    """Mixtures of multinomials with one number of trials, as a list of masses; None if it is too long."""
    if not are_few(shares):
        return None
    count, row = next(iter(shares)).args
    powers = {
        part: [[build(sp.Pow, each, sp.S(k)) for k in range(count + 1)] for each in part.args[1]]
        for part in shares
    }

    def masses() -> Iterator[tuple[tuple[int, ...], ComponentWeights]]:
        for bars in combinations(range(count + len(row) - 1), len(row) - 1):
            value = tuple(b - a - 1 for a, b in pairwise((-1, *bars, int(count) + len(row) - 1)))
            ways = math.factorial(count) // math.prod(map(math.factorial, value))
            for part, share in shares.items():
                if (
                    mass := math.prod(
                        (each[k] for each, k in zip(powers[part], value, strict=True)), start=ways
                    )
                ) != 0:
                    yield value, share.times(mass)

    return Shares(masses())
