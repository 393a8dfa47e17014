"""Hybrid queries with narrow, heavy-tailed and several-peaked likelihoods, under default settings.

Run: python -m tests.searches.hybrid COUNT [FIRST_SEED]. Every network reduces by hand to independent problems
in one number. Those are summed with SciPy's densities, on panels that shrink toward each known break point.
"""

import math
import sys
import time
from collections import Counter
from typing import NamedTuple

import numpy as np
from scipy import special, stats

import symbcpd as sc

_NODES, _WEIGHTS = special.roots_legendre(20)
_STEPS = 2.0 ** np.arange(-44, 40, 0.5)


class Part(NamedTuple):
    """A CPD as text in `{x}`, its log-density as a function of x, and where that has peaks or kinks."""

    cpd: str
    log: object
    breaks: list
    seen: float = 0.0


def rounded(value):
    return float(f"{value:.4g}")


def log_uniform(rng, lo, hi):
    return rounded(math.exp(rng.uniform(math.log(lo), math.log(hi))))


def shifted_prior(rng):
    """Its text has `{x}` where a shift goes."""
    at, s = rounded(rng.normal()), log_uniform(rng, 0.3, 3)
    cpd, law = [
        (f"Normal({{x}} + {at}, {s})", stats.norm(at, s)),
        (f"Laplace({{x}} + {at}, {s})", stats.laplace(at, s)),
        (f"Logistic({{x}} + {at}, {s})", stats.logistic(at, s)),
        (f"StudentT(6, {{x}} + {at}, {s})", stats.t(6, at, s)),
        (f"Uniform({{x}} + {at} - {s}, {{x}} + {at} + {s})", stats.uniform(at - s, 2 * s)),
    ][rng.integers(5)]
    return Part(cpd, law.logpdf, [at, at - s, at + s]), law


def any_prior(rng):
    a, s = log_uniform(rng, 0.3, 30), log_uniform(rng, 0.1, 3)
    options = [
        (f"Gamma({a}, {s})", stats.gamma(a, scale=s)),
        (f"LogNormal(0, {min(s, 0.8)})", stats.lognorm(min(s, 0.8))),
        (f"Beta({a}, {1 + s})", stats.beta(a, 1 + s)),
    ]
    if (which := rng.integers(7)) >= len(options):
        return shifted_prior(rng)
    cpd, law = options[which]
    return Part(cpd, law.logpdf, [0, 1, law.median()]), law


def sensor(rng, law, narrowest=1e-6):
    """A reading of a value that is typical of `law`, or far in its tail."""
    tail = 10 ** -rng.uniform(3, 12) if rng.random() < 0.3 else rng.uniform(0.02, 0.98)
    x, s = float(law.isf(tail)), log_uniform(rng, narrowest, 1)
    link, function, roots = [
        ("({x})", lambda x: x, lambda y: [y]),
        ("({x})^2", np.square, lambda y: [abs(y) ** 0.5, -(abs(y) ** 0.5), 0]),
        ("({x})^3", lambda x: x**3, lambda y: [np.cbrt(y)]),
        ("Abs({x})", np.abs, lambda y: [y, -y, 0]),
    ][rng.integers(4)]
    y, rare = float(function(x) + s * rng.uniform(-0.9, 0.9)), 10.0 ** -rng.integers(1, 8)
    cpd, log = [
        (f"Normal({link}, {s})", lambda m: stats.norm.logpdf(y, m, s)),
        (f"Laplace({link}, {s})", lambda m: -np.abs(y - m) / s - math.log(2 * s)),
        (f"Cauchy({link}, {s})", lambda m: stats.cauchy.logpdf(y, m, s)),
        (f"StudentT(3, {link}, {s})", lambda m: stats.t.logpdf(y, 3, m, s)),
        (f"Uniform({link} - {s}, {link} + {s})", lambda m: stats.uniform.logpdf(y - m, -s, 2 * s)),
        (
            f"Mixture([1 - {rare}, {rare}], [Normal({link}, {s}), Normal(0, 100)])",
            lambda m: np.logaddexp(
                math.log1p(-rare) + stats.norm.logpdf(y, m, s), math.log(rare) + stats.norm.logpdf(y, 0, 100)
            ),
        ),
        (
            f"Mixture([0.5, 0.5], [Logistic({link}, {s}), Cauchy({link} + 1, 3)])",
            lambda m: (
                np.logaddexp(stats.logistic.logpdf(y, m, s), stats.cauchy.logpdf(y, m + 1, 3)) - math.log(2)
            ),
        ),
    ][rng.integers(7)]
    return Part(cpd, lambda x: log(function(x)), [x for at in (y, y - s, y + s, y - 1) for x in roots(at)], y)


def integral(*parts, of=lambda x: x):
    """The log of the integral of the parts' product, and the mean of a function under it."""
    breaks = np.unique([at for part in parts for at in part.breaks])
    for _ in range(2):  # sensors that disagree have a peak between their own, which the first pass locates
        edges = np.unique(
            [*breaks, *np.add.outer(breaks, [*_STEPS, *-_STEPS]).ravel(), *2.0 ** np.arange(-300, -44)]
        )
        half = np.diff(edges)[:, None] / 2
        x, weights = (edges[:-1, None] + half * (1 + _NODES)).ravel(), (half * _WEIGHTS).ravel()
        with np.errstate(all="ignore"):
            logs = np.log(weights) + sum(part.log(x) for part in parts)
        breaks = np.append(breaks, summed(x, logs)[1])
    with np.errstate(all="ignore"):
        return summed(x, logs, of)


def summed(x, logs, of=lambda x: x):
    x, logs = x[np.isfinite(logs)], logs[np.isfinite(logs)]
    return (special.logsumexp(logs), special.softmax(logs) @ of(x)) if len(x) else (-math.inf, 0.0)


def node(cpd, *parents, x=None):
    return {"cpd": cpd.format(x=x or (parents[0] if parents else "0")), "parents": list(parents)}


# Each kind gives the nodes, the evidence, its log-likelihood, and means or first probabilities.


def one(rng):
    prior, law = any_prior(rng)
    readings = {f"Y{at}": sensor(rng, law, 1e-2 if at else 1e-6) for at in range(1 + (rng.random() < 0.3))}
    loglik, mean = integral(prior, *readings.values())
    nodes = {"X": node(prior.cpd)} | {name: node(each.cpd, "X") for name, each in readings.items()}
    return nodes, {name: each.seen for name, each in readings.items()}, loglik, {"X": mean}


def singular_end(rng):
    a, b, k = log_uniform(rng, 1e-3, 2), log_uniform(rng, 1e-2, 1e3), int(rng.choice([0, 0, 1, 40, 10**5]))
    if rng.random() < 0.5:
        nodes = {"X": node(f"Gamma({a}, {b})"), "Y": node("Poisson(X)", "X")}
        return nodes, {"Y": k}, stats.nbinom.logpmf(k, a, 1 / (1 + b)), {"X": (a + k) * b / (1 + b)}
    n = k + int(rng.choice([0, 7]))
    nodes = {"X": node(f"Beta({a}, {b})"), "Y": node(f"Binomial({n}, X)", "X")}
    return nodes, {"Y": k}, stats.betabinom.logpmf(k, n, a, b), {"X": (a + k) / (a + b + n)}


def finite_parent(rng):
    (first, _), (second, law), rare = any_prior(rng), any_prior(rng), 10.0 ** -rng.integers(1, 8)
    reading = sensor(rng, law)
    logs, means = np.transpose([integral(first, reading), integral(second, reading)])
    weights = special.softmax(logs := logs + np.log([1 - rare, rare]))
    nodes = {
        "S": {"states": 2, "cpd": [f"1 - {rare}", rare]},
        "X": {"parents": ["S"], "cpd": [first.cpd.format(x="0"), second.cpd.format(x="0")]},
        "Y": node(reading.cpd, "X"),
    }
    return nodes, {"Y": reading.seen}, special.logsumexp(logs), {"X": weights @ means, "S": weights[0]}


def gaussians_between(rng):
    (prior, law), s, t = any_prior(rng), log_uniform(rng, 1e-5, 1), log_uniform(rng, 1e-5, 1)
    y = float(law.isf(10 ** -rng.uniform(0.1, 6))) ** 2

    def variance(x):
        return s**2 * (1 + x**2)

    def middle(x):
        return x**2 + (y - x**2) * variance(x) / (variance(x) + t**2)

    reading = Part("", lambda x: stats.norm.logpdf(y, x**2, np.sqrt(variance(x) + t**2)), [y**0.5, -(y**0.5)])
    nodes = {
        "X": node(prior.cpd),
        "G": node(f"Normal(X^2, {s}*sqrt(1 + X^2))", "X"),
        "Y": node(f"Normal(G, {t})", "G"),
    }
    loglik, mean = integral(prior, reading)
    return nodes, {"Y": y}, loglik, {"X": mean, "G": integral(prior, reading, of=middle)[1]}


def count(rng):
    rate = log_uniform(rng, 0.1, 1e4)
    law, k = stats.poisson(rate), np.arange(40_000.0)
    reading = sensor(rng, law, 1e-2)
    loglik, mean = summed(k, law.logpmf(k) + reading.log(k))
    nodes = {"K": node(f"Poisson({rate})"), "Y": node(reading.cpd, "K")}
    return nodes, {"Y": reading.seen}, loglik, {"K": mean}


def count_and_rate(rng):
    a, s = log_uniform(rng, 0.05, 10), log_uniform(rng, 0.3, 30)
    law, k = stats.nbinom(a, 1 / (1 + s)), np.arange(40_000.0)
    reading = sensor(rng, law, 1e-2)
    loglik, mean = summed(k, law.logpmf(k) + reading.log(k))
    nodes = {"X": node(f"Gamma({a}, {s})"), "K": node("Poisson(X)", "X"), "Y": node(reading.cpd, "K")}
    return nodes, {"Y": reading.seen}, loglik, {"K": mean, "X": (a + mean) * s / (1 + s)}


def chain(rng, length, narrowest):
    """Each node is a multiple of the last plus noise, and each reading is of one such noise."""
    nodes, evidence, loglik, means, mean = {}, {}, 0.0, {}, 0.0
    for at in range(length):
        (prior, law), factor = (shifted_prior if at else any_prior)(rng), rng.choice([0, 0.5, -1]) * (at > 0)
        reading = sensor(rng, law, narrowest if at < 3 else 0.3)
        parents, shift = ([f"X{at - 1}"], f"({factor})*X{at - 1}") if factor else ([], "0")
        nodes[f"X{at}"] = node(prior.cpd, *parents, x=shift)
        nodes[f"Y{at}"] = node(reading.cpd, f"X{at}", *parents, x=f"X{at} - {shift}")
        own, noise = integral(prior, reading)
        evidence[f"Y{at}"], loglik, mean = reading.seen, loglik + own, noise + factor * mean
        means[f"X{at}"] = mean
    return nodes, evidence, loglik, means


def gamma_sum(rng, length, narrowest):
    """A reading of the sum of some Gamma variables, which is Gamma."""
    shapes = {f"X{at}": log_uniform(rng, 0.5, 5) for at in range(length)}
    law = stats.gamma(whole := sum(shapes.values()))
    reading = sensor(rng, law, narrowest)
    loglik, mean = integral(Part("", law.logpdf, [0, whole]), reading)
    nodes = {name: node(f"Gamma({shape}, 1)") for name, shape in shapes.items()}
    nodes["Y"] = node(reading.cpd, *shapes, x=" + ".join(shapes))
    return nodes, {"Y": reading.seen}, loglik, {"X0": mean * shapes["X0"] / whole}


def two(rng):
    return (chain if rng.random() < 0.75 else gamma_sum)(rng, 2, 1e-4)


def many(rng):
    return (chain if rng.random() < 0.75 else gamma_sum)(rng, int(rng.choice([3, 3, 4, 6])), 1e-3)


KINDS = (one, singular_end, finite_parent, gaussians_between, count, count_and_rate, two, many, one, many)


def trial(seed):
    """The kind, and the largest miss in stated errors; or "unknown", "refused" or "impossible"."""
    kind = KINDS[seed % len(KINDS)]
    nodes, evidence, loglik, means = kind(np.random.default_rng(seed))
    try:
        found = sc.Model.from_dict({"nodes": nodes}).query(list(means), evidence, seed=seed)
    except sc.Error:
        return kind.__name__, "refused" if loglik > -math.inf else "impossible"
    results = [(float(found.loglik), getattr(found, "stderr", 0), loglik)]
    for name, mean in means.items():
        own = found[name]
        value = own.probabilities[0] if "states" in nodes[name] else own.mean
        results.append((value, np.ravel(getattr(own, "stderr", None) if found.facts else 0)[0], mean))
    # The references have about nine digits.
    misses = [
        abs(x - right) / (error + 1e-9 * (1 + abs(right))) for x, error, right in results if error != math.inf
    ]
    worst = max(np.nan_to_num(misses, nan=math.inf), default=0)
    return kind.__name__, worst if len(misses) == len(results) or worst > 4 else "unknown"


def verdict(outcome):
    if isinstance(outcome, str):
        return outcome
    return "within 4" if outcome <= 4 else "within 10" if outcome <= 10 else "wrong"


def search(seeds, report=lambda *_: None):
    tally = Counter()
    for seed in seeds:
        start = time.process_time()
        kind, outcome = trial(seed)
        tally[verdict(outcome)] += 1
        report(seed, kind, verdict(outcome), outcome, f"{time.process_time() - start:.1f} s")
    return tally


if __name__ == "__main__":
    total, first = int(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 0
    print(dict(search(range(first, first + total), print)))
