"""Gaussian models at hostile values, against dense conditioning in rationals.

Redundant readings are taken in the manual's order: by step, then as the nodes are declared, then by element.

Run: python -m tests.searches.gaussian COUNT [FIRST_SEED]. A hundred seeds in a row share one structure.
"""

import math
import sys
from collections import Counter
from fractions import Fraction
from functools import lru_cache

import numpy as np
from gmpy2 import log, mpq, sqrt

import symbcpd as sc

VALUES_A_STRUCTURE = 100
WITHIN = 1e-7
rational = np.frompyfunc(lambda value: mpq(Fraction(str(value))), 1, 1)
fraction = np.frompyfunc(lambda value: Fraction(int(value.numerator), int(value.denominator)), 1, 1)


class Dense:
    """x = offsets + slopes @ x + root @ standard normals, where parents come first."""

    def __init__(self, offsets, slopes, root):
        self.mean, root, self.loglik = offsets.copy(), root.copy(), 0.0
        for child, parent in zip(*np.nonzero(slopes), strict=True):
            self.mean[child] += slopes[child, parent] * self.mean[parent]
            root[child] += slopes[child, parent] * root[parent]
        self.cov = root @ root.T

    def observe(self, at, value):
        variance, miss = self.cov[at, at], value - self.mean[at]
        self.loglik -= float(math.log(2 * math.pi) + log(variance) + miss**2 / variance) / 2
        linked = np.flatnonzero(self.cov[at])
        shared = self.cov[at, linked]
        self.mean[linked] += shared * (miss / variance)
        self.cov[np.ix_(linked, linked)] -= np.outer(shared / variance, shared)

    def moments(self, places):
        return [[float(self.mean[at]) for at in places], [float(sqrt(self.cov[at, at])) for at in places]]


class Values:
    """A `tame` set has numbers near 1; the others have sds from 1e-12 to 1e30 and slopes down to 1e-12."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng([1, seed])
        self.tame, self.silence = rng.random() < 0.25, rng.choice([0, 0.3, 0.8])
        self.is_impossible = False

    def numbers(self, *shape):
        rng = self.rng
        plain = rng.choice([0, 0, 1, 1, -1, 0.5, 2], shape) if rng.random() < 0.5 else rng.normal(size=shape)
        return rational(plain.round(1 if self.tame else rng.choice([1, 3])))

    def powers(self, shape, share, low, high):
        chosen = self.rng.integers(low, high + 1, shape) * (self.rng.random(shape) < share) * (not self.tame)
        return np.frompyfunc(lambda power: mpq(10) ** int(power), 1, 1)(chosen)

    def slopes(self, rows, columns):
        slopes = self.numbers(rows, columns) * self.powers((rows, columns), 0.15, -12, 3)
        if rows > 1 and self.rng.random() < 0.3:  # A redundant sensor, or nearly one.
            nudge = (
                self.numbers(columns)
                * self.powers((), 1, -15, -3)
                * (not self.tame and self.rng.random() < 0.5)
            )
            slopes[-1] = slopes[0] * int(self.rng.choice([1, 2])) + nudge
        return slopes

    def sds(self, size, start=False):
        sds = (
            self.powers(size, 0.7, -3, 30) if start else self.powers(size, 0.4, -12, self.rng.choice([2, 30]))
        )
        return sds * (self.rng.random(size) >= self.silence * (0.2 if start else 1)).astype(int).astype(
            object
        )

    def root(self, size, is_full, start=False):
        sds = self.sds(size, start)
        return self.numbers(size, size) * sds if is_full else np.diag(sds) + mpq(0)

    def offsets(self, size):
        return self.numbers(size) * self.powers(size, 0.05, 0, 20)

    def reading(self, joint, at, gaps):
        """A value for one element, on which `joint` is then conditioned; or NaN."""
        rng, mean, variance = self.rng, joint.mean[at], joint.cov[at, at]
        if gaps and rng.random() < 0.2:
            return math.nan
        if variance == 0:
            if self.tame and abs(mean) > 1e-3 and rng.random() < 0.05:
                self.is_impossible = True
                return float(mean) * 1.001
            # Rounded data is still possible, but moves a hostile model's means by many sds.
            return float(mean) if self.tame or rational(float(mean)) == mean else math.nan
        sd = float(sqrt(variance))
        value = float(mean) + rng.normal() * (sd if rng.random() < 0.3 else min(sd, 1))
        value = float(f"{value:.3g}") if self.tame or abs(mean) < 100 * sd else value
        joint.observe(at, rational(value))
        return value


@lru_cache(maxsize=2)
def structure(number):
    """Its model, without values; what draws a case; and the backend."""
    rng = np.random.default_rng([0, number])
    return (*(static if number % 3 == 2 else dynamic)(rng), "native" if number % 10 in (4, 8) else "numpy")


def dynamic(rng):
    n, m = rng.integers(1, 4, 2).tolist()
    is_full, gaps = rng.random(3) < 0.5, rng.random() < 0.7

    def normal(mean, spread, full):
        return f"{'MultivariateNormal' if full else 'Normal'}({mean}, {spread})"

    start, step, look = map(normal, ("a", "F @ X[t-1]", "H @ X + c"), "PQR", is_full)
    nodes = {
        "X": {"size": n, "parents": ["X[t-1]"], "initial": start, "cpd": step},
        "Y": {"size": m, "parents": ["X"], "cpd": look},
    }

    def case(values):
        rows, width = int(values.rng.integers(2, 5)), n + m
        move = values.slopes(n, n) if values.rng.random() < 0.7 else rational(np.eye(n))
        given = {"a": values.offsets(n), "c": values.offsets(m), "F": move, "H": values.slopes(m, n)}
        roots = list(map(values.root, (n, n, m), is_full, (True, False, False)))
        for name, root, full in zip("PQR", roots, is_full, strict=True):
            given[name] = root @ root.T if full else root.diagonal()
        offsets, slopes, root = (np.full((rows * width,) * rank, mpq(0)) for rank in (1, 2, 2))
        hidden = [np.arange(n) + row * width for row in range(rows)]
        seen = [np.arange(n, width) + row * width for row in range(rows)]
        offsets[hidden[0]] = given["a"]
        for row, (x, y) in enumerate(zip(hidden, seen, strict=True)):
            offsets[y], slopes[np.ix_(y, x)], root[np.ix_(y, y)] = given["c"], given["H"], roots[2]
            root[np.ix_(x, x)] = roots[row > 0]
            if row:
                slopes[np.ix_(x, hidden[row - 1])] = move
        joint, data, filtered = Dense(offsets, slopes, root), [], []
        for x, y in zip(hidden, seen, strict=True):
            data.append([values.reading(joint, at, gaps) for at in y])
            filtered.append(joint.moments(x))
        expected = {"filter": filtered, "smooth": list(map(joint.moments, hidden))}

        def ask(model, backend):
            table, kernel = {"Y": np.array(data)}, model.compile(backend=backend)
            if values.is_impossible or values.rng.random() < 0.2:  # The other calls give it too.
                yield "loglik", float(kernel.loglik(table)), joint.loglik
            for task, moments in expected.items():
                found = getattr(kernel, task)(table, nodes="X")
                yield "loglik", float(found.loglik), joint.loglik
                yield task, np.stack([found["X"].mean, found["X"].sd], axis=1), np.array(moments)

        return given, ask

    return nodes, case


def static(rng):
    size = int(rng.integers(3, 7))
    links, names = np.tril(rng.random((size, size)) < 0.65, -1), [f"N{at}" for at in range(size)]
    seen = sorted({size - 1, *np.flatnonzero(rng.random(size) < 0.5).tolist()} - {0})
    hidden, nodes = [at for at in range(size) if at not in seen], {}
    for at, name in enumerate(names):
        parents = np.flatnonzero(links[at])
        mean = " + ".join([f"c[{at}]", *(f"B[{at}, {parent}]*N{parent}" for parent in parents)])
        nodes[name] = {"parents": [names[each] for each in parents], "cpd": f"Normal({mean}, s[{at}])"}

    def case(values):
        sds = np.where(links.any(axis=1), values.sds(size), values.sds(size, start=True))
        given = {"c": values.offsets(size), "B": np.where(links, values.slopes(size, size), mpq(0)), "s": sds}
        joint = Dense(given["c"], given["B"], np.diag(sds) + mpq(0))
        data = {names[at]: np.array([values.reading(joint, at, False)]) for at in seen}

        def ask(model, backend):
            yield "loglik", float(model.loglik(data, backend=backend)), joint.loglik
            evidence = {name: value[0] for name, value in data.items() if not np.isnan(value[0])}
            found = model.query([names[at] for at in hidden], evidence, backend=backend)
            moments = [[float(getattr(found[names[at]], part)) for at in hidden] for part in ("mean", "sd")]
            yield "query", np.array([moments]), np.array([joint.moments(hidden)])

        return given, ask

    return nodes, case


def is_right(found, expected, lacks_noise):
    """To 7 digits: an sd, so 0 exactly; a mean, of itself or its sd, or without noise of its series."""
    if np.ndim(found) == 0:
        return found == expected or abs(found - expected) <= WITHIN * max(1, abs(expected))
    (mean, sd), (right_mean, right_sd) = found.swapaxes(0, 1), expected.swapaxes(0, 1)
    scale = right_sd + np.abs(right_mean)
    if lacks_noise:
        scale = scale + np.abs(right_mean).max(axis=0) + 1e-5 * (right_sd == 0)
    return (np.abs(sd - right_sd) <= WITHIN * right_sd).all() and (
        np.abs(mean - right_mean) <= WITHIN * scale
    ).all()


_models = {}


def verdict(seed):
    number, values = seed // VALUES_A_STRUCTURE, Values(seed)
    nodes, case, backend = structure(number)
    given, ask = case(values)
    given = {name: fraction(each).tolist() for name, each in given.items()}
    if number not in _models:
        _models.clear()
        _models[number] = sc.Model.from_dict({"nodes": nodes, "parameters": given})
    answers = ask(_models[number].with_parameters(given), backend)
    if values.is_impossible:
        return "impossible" if next(answers)[1] == -math.inf else "wrong: possible"
    try:
        for task, found, expected in answers:
            if not is_right(
                found, expected, values.tame or np.any(np.ndim(expected) and expected[:, 1] == 0)
            ):
                return f"wrong: {task}"
    except sc.Error as error:
        return f"refused: {str(error)[:60]}"
    return "right"


def search(seeds, report=lambda seed, outcome, tally: None):
    tally = Counter()
    for seed in seeds:
        tally[outcome := verdict(seed)] += 1
        report(seed, outcome, tally)
    return tally


def _show(seed, outcome, tally):
    if outcome not in ("right", "impossible") or tally.total() % 250 == 0:
        print(seed, outcome, tally.total(), flush=True)


if __name__ == "__main__":
    first = int(sys.argv[2]) if len(sys.argv) > 2 else 0
    print(dict(search(range(first, first + int(sys.argv[1])), _show)))
