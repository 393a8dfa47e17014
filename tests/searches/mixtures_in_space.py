"""Is the error of a sampled divergence honest? `python -m tests.searches.mixtures_in_space CASES [DIGITS]`

Each case is a pair of Gaussian mixtures in 3 to 20 dimensions whose divergence is a sum of integrals over one
number, taken here by SciPy. A random linear map, which changes no divergence, hides that structure.
"""

import sys
from fractions import Fraction
from itertools import pairwise, product

import numpy as np
import sympy as sp
from scipy import integrate, special

import symbcpd as sc
from symbcpd.divergence.gaussian.algebra import Normal
from symbcpd.divergence.gaussian.sampled.estimate import by_sampling
from symbcpd.divergence.result import PrecisionRequest
from symbcpd.divergence.shares import Shares, shares_of
from symbcpd.network.reading import read_distribution


def kl_integral(log_p, log_q, edges):
    """The integral of p log(p/q) - p + q, which does not cancel."""

    def term(x):
        a, b = log_p(x), log_q(x)
        r = b - a
        return (
            np.exp(a) * r * r * (1 / 2 + r / 6 + r * r / 24)
            if abs(r) < 1e-4
            else np.exp(b) - np.exp(a) * (1 + r)
        )

    return sum(
        integrate.quad(term, a, b, epsabs=1e-25, epsrel=1e-7, limit=200)[0] for a, b in pairwise(edges)
    )


def on_line(rng, count, nearness, like=None):
    """A mixture on the line, as (weights, means, variances); with `like`, a changed copy of that."""
    if like is None:
        weights = rng.integers(1, 10, count)
        return (
            weights / weights.sum(),
            rng.normal(0, rng.choice([0.5, 2]), count),
            np.exp(rng.normal(0, 0.7, count)),
        )
    weights = like[0] * np.exp(nearness * rng.normal(size=count))
    moves = nearness * rng.normal(size=(2, count))
    return weights / weights.sum(), like[1] + moves[0], like[2] * np.exp(moves[1] / 2)


def independent(rng, size, nearness):
    """Two axes hold mixtures, and the others single Gaussians."""
    p = [on_line(rng, 2 if axis < 2 else 1, nearness) for axis in range(size)]
    q = [on_line(rng, len(own[0]), nearness, own) for own in p]

    def log_density(w, m, v):
        return lambda x: np.logaddexp.reduce(np.log(w) - (x - m) ** 2 / (2 * v) - np.log(2 * np.pi * v) / 2)

    def parts(axes):
        chosen = product(*(zip(*axis, strict=True) for axis in axes))
        return [(np.prod(w), m, v) for w, m, v in (zip(*each, strict=True) for each in chosen)]

    edges = [-90, -20, -8, -4, -2, 0, 2, 4, 8, 20, 90]
    return (
        parts(p),
        parts(q),
        sum(kl_integral(log_density(*a), log_density(*b), edges) for a, b in zip(p, q, strict=True)),
    )


def concentric(rng, size, nearness):
    """Spherical parts about one centre, so that only the radius matters, and no axis more than another."""
    p = on_line(rng, 3, nearness)
    q = on_line(rng, 3, nearness, p)
    if nearness in (0.3, 1e-9):  # q is p and a rare part, which may be narrower or wider than all of p's
        rare = 10.0 ** -rng.integers(1, 8)
        q = np.append(p[0] * (1 - rare), rare), np.zeros(4), np.append(p[2], np.exp(rng.normal(0, 1.5)))

    def log_density(w, _, v):
        shape = size / 2
        return lambda t: (
            np.logaddexp.reduce(np.log(w) + shape * (t - np.log(2 * v)) - np.exp(t) / (2 * v))
            - special.gammaln(shape)
        )

    parts = ([(w, [0] * size, [v] * size) for w, _, v in zip(*each, strict=True)] for each in (p, q))
    return *parts, kl_integral(log_density(*p), log_density(*q), np.arange(-20, 12, 2))


def text(parts, mixing):
    def exact(values):
        return np.array([Fraction(str(float(value))) for value in values])

    def shown(array):
        return f"[{', '.join(map(shown, array))}]" if np.ndim(array) else str(array)

    weights = exact([weight for weight, _, _ in parts])
    normals = (
        f"MultivariateNormal({shown(mixing @ exact(m))}, {shown(mixing * exact(v) @ mixing.T)})"
        for _, m, v in parts
    )
    return f"Mixture({shown(weights / weights.sum())}, [{', '.join(normals)}])"


def case(seed, sizes=(3, 5, 10, 20)):
    """p, q and their divergence."""
    rng = np.random.default_rng(seed)
    size, nearness = rng.choice(sizes), rng.choice([1, 1, 0.3, 0.02, 1e-5, 1e-9])
    p, q, right = (concentric if seed % 3 == 2 else independent)(rng, size, nearness)
    mixing = (
        np.tril(rng.integers(-1, 2, (size, size)), -1) * (rng.random((size, size)) < 3 / size)
        + np.eye(size, dtype=int)
    ).astype(object)
    return text(p, mixing), text(q, mixing), right


def miss(seed, digits, **options):
    """How far the value is off, as a share of its stated error; and its digits."""
    p, q, right = case(seed, **options)
    found = sc.kl(p, q, digits)
    assert found.lower <= right * (1 + 1e-5) and right <= found.upper * (1 + 1e-5), seed
    return abs(float(found) - right) / float(found.error) if found.digits else 0, found.digits


def over_seeds(case_seed, seeds, digits):
    """The same shares for one 10-dimensional pair, with other scramblings."""
    p, q, right = case(case_seed, sizes=(10,))
    shares = shares_of(*([(sp.S.One, read_distribution(each))] for each in (p, q)))
    normals = Shares((Normal.of(part), share) for part, share in shares.items())
    balls = [by_sampling(normals, PrecisionRequest.of(digits), seed=seed) for seed in range(seeds)]
    return [abs(float(ball) - right) / float(ball.rad()) for ball in balls]


def summary(misses):
    held = sum(each <= 1 for each in misses)
    return f"{held} of {len(misses)} within the error, the worst at {max(misses):.2f} of it"


if __name__ == "__main__":
    count, digits = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 3
    print(
        "Scramblings:", summary([off for each in range(5) for off in over_seeds(each, count, 2)]), flush=True
    )
    found = [miss(seed, digits) for seed in range(count)]
    print("Pairs:", summary([off for off, reached in found if reached]))
    print("Short of digits:", {seed: reached for seed, (_, reached) in enumerate(found) if reached < digits})
