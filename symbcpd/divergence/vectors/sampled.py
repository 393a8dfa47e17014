"""Mixtures of any vector families, compared to a few digits by randomised quasi-Monte Carlo."""

from collections.abc import Callable
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np
import sympy as sp
from flint import arb
from scipy import special, stats

from symbcpd.divergence.comparisons import Comparison
from symbcpd.divergence.gaussian.comparisons import in_floats
from symbcpd.divergence.integrands.base import Term
from symbcpd.divergence.integrands.powers import Overlap
from symbcpd.divergence.result import PrecisionRequest, TrialValue
from symbcpd.divergence.shares import Infinite, Shares
from symbcpd.divergence.signs import known_order
from symbcpd.divergence.sobol import sampled_mean
from symbcpd.divergence.vectors.student import shape_of
from symbcpd.errors import LimitError
from symbcpd.network.distributions.base import Distribution
from symbcpd.symbolic.balls import to_float

_ROUNDING = 1e-15  # of a sum of a few doubles, relative to its terms
_MOST_SUBSETS = 100_000


class _InFloats(NamedTuple):
    """A part as two functions on arrays with a row for each point. A point of the simplex is its logs."""

    draw: Callable[[np.ndarray], np.ndarray]  # from uniforms, with one more column than it has elements
    log_density: Callable[[np.ndarray], np.ndarray]
    cancelling: float
    """The size of the terms that cancel in a log-density. Their rounding does not average out."""


def _floats(values: sp.MatrixBase | tuple[sp.Expr, ...]) -> np.ndarray:
    return np.array([to_float(each) for each in values])


def _log_gammas(shapes: np.ndarray | float, uniforms: np.ndarray) -> np.ndarray:
    """The logs of gamma variates, also where those would underflow."""
    values = special.gammaincinv(shapes, uniforms)
    return np.where(
        values > 1e-100, np.log(values), (np.log(uniforms) + special.gammaln(shapes + 1)) / shapes
    )


def _dirichlet(part: Distribution) -> _InFloats:
    a = _floats(part.args[0])
    log_beta = special.gammaln(a).sum() - special.gammaln(a.sum())
    return _InFloats(
        lambda u: special.log_softmax(_log_gammas(a, u[:, 1:]), axis=1),
        lambda logs: logs @ (a - 1) - log_beta,
        abs(special.gammaln([*a, a.sum()])).sum(),
    )


def _multinomial(part: Distribution) -> _InFloats:
    count, row = float(part.args[0]), _floats(part.args[1])

    def draw(u: np.ndarray) -> np.ndarray:
        counts, left = np.zeros((len(u), len(row))), np.full(len(u), count)
        for at in np.flatnonzero(row):
            counts[:, at] = np.where(left > 0, stats.binom.ppf(u[:, at], left, row[at] / row[at:].sum()), 0)
            left -= counts[:, at]
        return counts

    def log_density(counts: np.ndarray) -> np.ndarray:  # less what all parts share
        return special.xlogy(counts, row).sum(axis=1)

    return _InFloats(draw, log_density, count * (1 + special.entr(row).sum()))


def _elliptical(part: Distribution) -> _InFloats:
    normal, degrees = shape_of(part)
    size, nu, mean = normal.size, float(degrees), _floats(normal.mean)
    root = np.linalg.cholesky(_floats(normal.covariance).reshape(size, size))
    height = -np.log(np.diag(root)).sum()

    def draw(u: np.ndarray) -> np.ndarray:
        scale = 1 if nu == np.inf else np.exp((np.log(nu / 2) - _log_gammas(nu / 2, u[:, :1])) / 2)
        return mean + scale * special.ndtri(u[:, 1:]) @ root.T

    def log_density(x: np.ndarray) -> np.ndarray:
        square = np.square(np.linalg.solve(root, (x - mean).T)).sum(axis=0)
        if nu == np.inf:
            return height - square / 2
        gammas = special.gammaln(size / 2) - special.betaln(nu / 2, size / 2) - size / 2 * np.log(nu / 2)
        return height + gammas - (nu + size) / 2 * np.log1p(square / nu)

    shifts = abs(np.linalg.inv(root))  # in sds, for a change of 1 in each element
    skew = np.linalg.cond(root / np.linalg.norm(root, axis=1, keepdims=True))
    return _InFloats(draw, log_density, (shifts @ abs(mean)).sum() + size * skew**2 + abs(height))


def _is_covered(p: Distribution, q: list[Distribution]) -> bool:
    """Whether some part of q gives each outcome of the multinomial p."""
    own, *others = ({at for at, each in enumerate(part.args[1]) if each != 0} for part in (p, *q))
    if any(own <= other for other in others):
        return True
    drawn = combinations(own, min(int(p.args[0]), len(own)))
    if not own <= set().union(*others) or not all(
        any(other.issuperset(each) for other in others) for each in islice(drawn, _MOST_SUBSETS)
    ):
        return False
    if next(drawn, None):
        raise LimitError("it cannot be told whether q gives each of p's outcomes. Use `hellinger`.")
    return True


class SampledVectors(Comparison):
    """Parts that have densities on one space: the whole of it, the simplex, or the counts with one sum."""

    def __init__(self, shares: Shares[Distribution], request: PrecisionRequest) -> None:
        self.shares, self.request = shares, request

    def symbols(self) -> set[sp.Basic]:
        return self.shares.symbols()

    def counts(self, term: Term) -> bool:
        return term.counts(self.shares.values())

    def check_finite(self, term: Term) -> None:
        if term.without_q is not sp.oo:
            return
        p, q = self.shares.sides()
        is_above_one = isinstance(term, Overlap) and term.is_above_one
        if p[0].kind == "count":
            if not all(_is_covered(part, q) for part in p):
                raise Infinite("p has mass on an outcome where q has none")
        elif not p[0].on_simplex and all(shape_of(part)[1] is sp.oo for part in q):
            for nu in (shape_of(part)[1] for part in p):
                if nu is not sp.oo and (is_above_one or known_order(nu, sp.S(2)) in (-1, 0)):
                    raise Infinite("q falls so fast that the integral diverges")
                is_above_one |= known_order(nu, sp.S(4)) in (-1, 0)  # log q has no variance
        if is_above_one:
            raise LimitError(
                "these vectors can be compared only by sampling, which cannot tell this measure's error. "
                "Use a bounded one, such as `hellinger`."
            )

    def total(self, term: Term, bits: int, known: arb) -> TrialValue:
        makers = {"Dirichlet": _dirichlet, "Multinomial": _multinomial}
        parts = [makers.get(part.family, _elliptical)(part) for part in self.shares]
        size, is_kl = next(iter(self.shares)).size or 1, term.without_q is sp.oo
        logs_of = [[-np.inf if w == 0 else float(w.log()) for w in row[:2]] for row in self.shares.balls()]
        log_p, log_q = np.array(logs_of).T[:, :, None]
        weights = np.exp(log_p if is_kl else np.logaddexp(log_p, log_q))[:, 0]

        def term_at(own: _InFloats, uniforms: np.ndarray) -> np.ndarray:
            x = own.draw(uniforms)
            logs = np.array([part.log_density(x) for part in parts])
            ratio = np.logaddexp.reduce(logs + log_p) - np.logaddexp.reduce(logs + log_q)
            return ratio if is_kl else in_floats(term, -np.logaddexp(0, -ratio), -np.logaddexp(0, ratio))

        def values(uniforms: np.ndarray) -> np.ndarray:
            pairs = zip(parts, weights, strict=True)
            return np.sum([weight * term_at(own, uniforms) for own, weight in pairs if weight], axis=0)

        with np.errstate(all="ignore"):
            ball = sampled_mean(values, size + 1, 16 * size * len(parts), self.request.deadline)
        ball += arb(0, _ROUNDING * sum(part.cancelling for part in parts))
        ball += self.shares.surplus() if is_kl and term.is_gap else 0
        limit = f"for these vectors in {size} dimensions no rule here gives more digits"
        return TrialValue(ball, "quasi-Monte Carlo", proved=False, limit=limit)
