"""Filters with narrow, heavy-tailed and several-peaked likelihoods, against dense fixed grids.

Run `python -m tests.searches.filters COUNT [FIRST_SEED [PARTICLES]]`; without PARTICLES it tests the default
method. A filter's miss is the largest, in stated errors, of its log-likelihood and of its mean in every step.
The reference's own error is allowed for.
"""

import sys
import time
import warnings
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

import symbcpd as sc

REFERENCE_ERROR = 1e-7


class Sensor(NamedTuple):
    text: str
    density: Any
    draw: Any


class Case(NamedTuple):
    kind: str
    nodes: dict
    data: dict
    loglik: float
    means: dict


def rounded(rng, lo, hi):
    return float(f"{np.exp(rng.uniform(np.log(lo), np.log(hi))):.2g}")


def sensor_of(rng, x, narrowest):
    """`x` is the text of what it reads."""
    s, normal = rounded(rng, narrowest, 0.6), stats.norm.pdf
    nu, p, far = int(rng.choice([1, 2, 4, 8])), float(rng.choice([0.001, 0.01, 0.1])), rounded(rng, 1, 4)
    return [
        Sensor(
            f"StudentT({nu}, {x}, {s})",
            lambda y, x: stats.t.pdf(y, nu, x, s),
            lambda x: x + s * rng.standard_t(nu),
        ),
        Sensor(
            f"Mixture([1 - {p}, {p}], [Normal({x}, {s}), Normal(0, 10)])",
            lambda y, x: (1 - p) * normal(y, x, s) + p * normal(y, 0, 10),
            lambda x: rng.normal(0, 10) if rng.random() < p else rng.normal(x, s),
        ),
        Sensor(
            f"Mixture([0.7, 0.3], [Normal({x}, {s}), StudentT(3, {x} + {far}, {s})])",
            lambda y, x: 0.7 * normal(y, x, s) + 0.3 * stats.t.pdf(y, 3, x + far, s),
            lambda x: rng.normal(x, s) if rng.random() < 0.7 else x + far + s * rng.standard_t(3),
        ),
        Sensor(
            f"StudentT(4, ({x})^2/10, {s})",
            lambda y, x: stats.t.pdf(y, 4, x**2 / 10, s),
            lambda x: x**2 / 10 + s * rng.standard_t(4),
        ),
        Sensor(
            f"Normal(sin({x}), {s})", lambda y, x: normal(y, np.sin(x), s), lambda x: rng.normal(np.sin(x), s)
        ),
    ][rng.integers(5)]


def chain(name, a, sd, more=""):
    parents = [f"{name}[t-1]", *filter(None, [more])]
    mean = f"{a}*{name}[t-1]" + (f" + 0.3*{more}" if more else "")
    return {"parents": parents, "initial": "Normal(0, 1)", "cpd": f"Normal({mean}, {sd})"}


def path_of(rng, steps, a, sd, largest_shift):
    """Half of the paths jump once, by far more than the model expects."""
    path, shift_at = [rng.normal()], rng.integers(1, steps) if rng.random() < 0.5 else 0
    for at in range(1, steps):
        path.append(a * path[-1] + sd * rng.normal() + (at == shift_at) * rng.uniform(-1, 1) * largest_shift)
    return np.array(path)


def readings(rng, sensor, path):
    return np.array([np.nan if rng.random() < 0.08 else sensor.draw(x) for x in path])


def forward(start, move, likelihoods, values):
    """The log-likelihood, and the filtered means of each of `values`."""
    belief, loglik, means = start, 0.0, []
    for at, likelihood in enumerate(likelihoods):
        belief = (move(belief) if at else belief) * likelihood
        loglik, belief = loglik + np.log(belief.sum()), belief / belief.sum()
        means.append([(belief * each).sum() for each in values])
    return loglik, np.transpose(means)


def likelihoods_of(sensor, ys, x):
    return (1.0 if np.isnan(y) else sensor.density(y, x) for y in ys)


def one_number(rng, x="X", y="Y"):
    a, sd, steps = float(rng.choice([1, 1, 0.95, 0.7])), rounded(rng, 0.15, 0.6), int(rng.integers(8, 30))
    sensor, node = sensor_of(rng, x, 0.04), chain(x, a, sd)
    ys = readings(rng, sensor, path_of(rng, steps, a, sd, 8))
    g, h = np.linspace(-24, 24, 4001, retstep=True)
    z = (g - a * g[:, None]) / sd
    z *= z
    step = np.exp(-z / 2) * (h / sd / np.sqrt(2 * np.pi))
    if rng.random() < 0.25:
        node["cpd"] = f"Mixture([0.98, 0.02], [{node['cpd']}, Normal(0, 3)])"
        step = 0.98 * step + 0.02 * h * stats.norm.pdf(g, 0, 3)
    loglik, (means,) = forward(stats.norm.pdf(g) * h, lambda p: p @ step, likelihoods_of(sensor, ys, g), [g])
    return Case("one number", {x: node, y: {"parents": [x], "cpd": sensor.text}}, {y: ys}, loglik, {x: means})


def needle(rng):
    """A peak far narrower than any one grid could hold gets a dense grid of its own in each step."""
    s, sd, p = rounded(rng, 1e-7, 1e-2), rounded(rng, 0.15, 0.6), float(rng.choice([0.01, 0.3]))
    path = path_of(rng, int(rng.integers(6, 16)), 1, sd, 5)
    ys = np.where(rng.random(len(path)) < p, rng.normal(0, 10, len(path)), rng.normal(path, s))
    (wide, h), (z, dz) = np.linspace(-30, 30, 801, retstep=True), np.linspace(-9, 9, 37, retstep=True)
    loglik, means, before, belief = 0.0, [], None, None
    for y in ys:
        g = np.append(wide, y + s * z)
        weights = np.append(
            np.full(len(wide), p * h * stats.norm.pdf(y, 0, 10)), (1 - p) * dz * stats.norm.pdf(z)
        )
        belief = weights * (
            stats.norm.pdf(g) if before is None else belief @ stats.norm.pdf(g, before[:, None], sd)
        )
        loglik, belief, before = loglik + np.log(belief.sum()), belief / belief.sum(), g
        means.append(belief @ g)
    sensor = {"parents": ["X"], "cpd": f"Mixture([1 - {p}, {p}], [Normal(X, {s}), Normal(0, 10)])"}
    return Case("a needle", {"X": chain("X", 1, sd), "Y": sensor}, {"Y": ys}, loglik, {"X": np.array(means)})


def two_numbers(rng):
    """X follows Z's earlier value, or moves alone; or Z is a random intercept."""
    shape = rng.choice(["two coupled", "two chains", "an intercept and a chain"])
    steps, (sd, other) = int(rng.integers(5, 10)), (rounded(rng, 0.35, 0.6) for _ in "xz")
    first, second = sensor_of(rng, "X + Z", 0.3), sensor_of(rng, "Z", 0.25)
    b, other = (1, 0) if shape == "an intercept and a chain" else (0.9, other)
    zs, xs = path_of(rng, steps, b, other, 3), path_of(rng, steps, 0.7, sd, 3)
    ys, ws = readings(rng, first, xs + zs), readings(rng, second, zs)
    g, h = np.linspace(-12, 12, 401, retstep=True)
    z_step = stats.norm.pdf(g, b * g[:, None], other) * h if other else np.eye(len(g))
    x_step = stats.norm.pdf(g, 0.7 * g[:, None], sd) * h
    if shape == "two coupled":
        # 0.7 x + 0.3 z falls on a grid ten times as fine, whose mass the transition then spreads.
        fine, places = np.linspace(-12, 12, 4001), 7 * np.arange(401)[:, None] + 3 * np.arange(401)
        x_step = stats.norm.pdf(g, fine[:, None], sd) * h

    def move(belief):
        if shape == "two coupled":
            belief, before = np.zeros((len(fine), len(g))), belief
            belief[places, np.arange(len(g))] = before
        return x_step.T @ belief @ z_step

    pairs = zip(likelihoods_of(first, ys, g[:, None] + g), likelihoods_of(second, ws, g), strict=True)
    start = np.outer(stats.norm.pdf(g), stats.norm.pdf(g)) * h * h
    loglik, means = forward(start, move, (y * w for y, w in pairs), [g[:, None], g])
    nodes = {
        "Z": chain("Z", b, other),
        "X": chain("X", 0.7, sd, "Z[t-1]" * (shape == "two coupled")),
        "Y": {"parents": ["X", "Z"], "cpd": first.text},
        "W": {"parents": ["Z"], "cpd": second.text},
    }
    return Case(str(shape), nodes, {"Y": ys, "W": ws}, loglik, dict(zip("XZ", means, strict=True)))


def three_numbers(rng):
    """Independent chains, so that the reference factorises."""
    seeds = rng.integers(2**32, size=3)
    parts = [one_number(np.random.default_rng(seed), f"X{at}", f"Y{at}") for at, seed in enumerate(seeds)]
    steps = max(len(ys) for part in parts for ys in part.data.values())
    data = {
        y: np.pad(ys, (0, steps - len(ys)), constant_values=np.nan)
        for part in parts
        for y, ys in part.data.items()
    }
    nodes = {name: node for part in parts for name, node in part.nodes.items()}
    means = {name: mean for part in parts for name, mean in part.means.items()}
    return Case("three numbers", nodes, data, sum(part.loglik for part in parts), means)


def case_of(seed):
    makers = [one_number] * 11 + [needle] * 3 + [two_numbers] * 4 + [three_numbers] * 2
    return makers[seed * 7 % len(makers)](np.random.default_rng(seed))


def misses_of(case, **options):
    """The method, and each estimate's error over the stated one: NaN where that is unknown."""
    with warnings.catch_warnings(action="ignore", category=sc.CollapseWarning):
        found = sc.Model.from_dict({"nodes": case.nodes}).filter(case.data, **options)
    errors, stated = [float(found.loglik) - case.loglik], [found.loglik.stderr]
    for name, means in case.means.items():
        errors += [*(found[name].mean[: len(means)] - means)]
        stated += [*found[name].stderr[: len(means)]]
    misses = np.abs(errors) / (np.array(stated) + REFERENCE_ERROR)
    return found.method, np.where(np.isfinite(stated), misses, np.nan)


def search(seeds, report=lambda *_: None, particles=None):
    tally = Counter()
    for seed in seeds:
        case, start = case_of(seed), time.process_time()
        method, misses = misses_of(case, seed=seed, particles=particles)
        worst = np.nan_to_num(misses).max()
        report(
            seed,
            case.kind,
            method,
            f"{worst:.2f}",
            np.isnan(misses).sum(),
            f"{time.process_time() - start:.1f} s",
        )
        tally.update({"filters": 1, f"by {method}": 1, "estimates": len(misses)})
        tally["filters beyond 4"] += int(worst > 4)
        tally["filters beyond 10"] += int(worst > 10)
        tally["logliks beyond 4"] += int(misses[0] > 4)
        tally["unknown errors of logliks"] += int(np.isnan(misses[0]))
        tally["estimates beyond 4"] += int((misses > 4).sum())
        tally[f"filters with an unknown error, by {method}"] += int(np.isnan(misses).any())
        tally["unknown errors"] += int(np.isnan(misses).sum())
    return tally


if __name__ == "__main__":
    count, first = int(sys.argv[1]), int((sys.argv[2:] or [0])[0])
    particles = int(sys.argv[3]) if sys.argv[3:] else None
    print(dict(search(range(first, first + count), lambda *words: print(*words, flush=True), particles)))
