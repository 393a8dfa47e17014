"""KL between Gaussian mixtures in many dimensions, against plain Monte Carlo in NumPy.

Ours is the public call on text, with its parsing and its proved bounds. The peer is timed on a million draws,
and charged for as many as bring two of its standard errors down to our `error`, which is over 4.5 of ours.
"""

import numpy as np
from timing import timed

import symbcpd as sc

DRAWS, BLOCK = 1_000_000, 10_000


def mixture(rng, size, count, spread, shape):
    """Means of sd `spread`, and covariances that are Wishart by the share `shape` and else the identity."""
    weights, roots = rng.integers(2, 9, count), rng.normal(size=(count, size, size))
    covariances = shape * roots @ roots.mT / size + (1 - shape) * np.eye(size)
    return weights / weights.sum(), (spread * rng.normal(size=(count, size))).round(4), covariances.round(4)


def nudged(rng, own, by):
    weights, means, covariances = own
    maps = np.eye(means.shape[1]) + by * rng.normal(size=covariances.shape) / means.shape[1] ** 0.5
    moved = maps @ covariances @ maps.mT
    return weights, (means + by * rng.normal(size=means.shape)).round(9), ((moved + moved.mT) / 2).round(9)


def pairs():
    rng = np.random.default_rng(0)
    for name, size, count, spread, shape in (
        ("apart", 10, 3, 1, 0.5),
        ("apart", 10, 8, 1, 0.5),
        ("overlapping", 10, 4, 0.3, 0.2),
        ("overlapping", 3, 4, 0.3, 0.2),
        ("overlapping", 50, 3, 0.2, 0.3),
    ):
        yield name, mixture(rng, size, count, spread, shape), mixture(rng, size, count, spread, shape)
    for size, by in ((10, 0.1), (10, 1e-4), (3, 0.01)):
        own = mixture(rng, size, 3, 1, 0.5)
        yield f"{by:g} apart", own, nudged(rng, own, by)


def text(weights, means, covariances):
    parts = (
        f"MultivariateNormal({m.tolist()}, {c.tolist()})" for m, c in zip(means, covariances, strict=True)
    )
    return f"Mixture({weights.tolist()}, [{', '.join(parts)}])"


def log_density(weights, means, covariances):
    roots = np.linalg.cholesky(covariances)
    inverses, heights = (
        np.linalg.inv(roots),
        np.log(weights) - np.log(np.diagonal(roots, 0, 1, 2)).sum(axis=1),
    )

    def at(x):
        y = (x - means[:, None]) @ inverses.mT
        logs = heights[:, None] - np.einsum("kni,kni->kn", y, y) / 2
        top = logs.max(axis=0)
        return top + np.log(np.exp(logs - top).sum(axis=0))

    return at


def monte_carlo(p, q):
    """The mean of log(p/q) over draws from p, and the sd of one draw."""
    rng, (weights, means, covariances) = np.random.default_rng(1), p
    log_p, log_q, roots, values = log_density(*p), log_density(*q), np.linalg.cholesky(covariances), []
    for _ in range(DRAWS // BLOCK):
        drawn = zip(rng.multinomial(BLOCK, weights), means, roots, strict=True)
        x = np.concatenate([mean + rng.standard_normal((n, len(mean))) @ root.T for n, mean, root in drawn])
        values.append(log_p(x) - log_q(x))
    return np.mean(values), np.std(values)


if __name__ == "__main__":
    print("| pair | dimensions | parts | KL | error | first call, s | again, s | Monte Carlo, s | ratio |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|--:|")
    for name, p, q in pairs():
        given = text(*p), text(*q)
        first = timed(lambda given=given: sc.kl(*given), 1)[1]
        found, again = timed(lambda given=given: sc.kl(*given), 2)
        (mean, sd), seconds = timed(lambda p=p, q=q: monte_carlo(p, q), 2)
        if abs(mean - float(found)) > 5 * sd / DRAWS**0.5 + float(found.error) or found.digits < 3:
            raise SystemExit(f"{name}: {found} against {mean}")
        peer = seconds * (2 * sd / float(found.error)) ** 2 / DRAWS
        figures = f"{found.text} | {float(found.error):.1e} | {first:.2f} | {again:.2f}"
        figures += f" | {peer:,.1f} | {peer / again:,.0f}×"
        print(f"| {name} | {p[1].shape[1]} | {len(p[0])} | {figures} |", flush=True)
