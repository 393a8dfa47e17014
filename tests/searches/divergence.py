"""A seeded search for wrong divergences: densities with holes, and closed forms at their edges.

Run: python -m tests.searches.divergence COUNT [FIRST_SEED]. The references use mpmath and fractions alone.
"""

import random
import re
import sys
from collections import Counter, defaultdict
from fractions import Fraction
from itertools import pairwise, product
from typing import NamedTuple

import mpmath
import sympy as sp

import symbcpd as sc

mp = mpmath.mp.clone()
mp.dps = 20
HALF, INF = Fraction(1, 2), mp.inf


def real(value):
    return mp.mpf(value.numerator) / value.denominator


class Measure(NamedTuple):
    """Point masses, and a density that is smooth between `cuts`."""

    atoms: dict
    density: object = lambda x: 0
    cuts: tuple = ()


def reference(p, q=None):
    """KL(p || q); or without q, the entropy of p."""
    total = mp.zero
    for place, mass in p.atoms.items():
        other = 1 if q is None else q.atoms.get(place, 0)
        if mass and not other:
            return INF
        total += mass and mass * mp.log(mass / other)
    against = (lambda x: 1) if q is None else q.density
    for lo, hi in pairwise([-INF, *sorted({0, *p.cuts, *(q.cuts if q else ())}), INF]):
        inner = hi - 1 if lo == -INF else lo + 1 if hi == INF else lo + (hi - lo) * mp.mpf("0.41")
        if p.density(inner) and not against(inner):
            return INF
        if p.density(inner):
            total += mp.quad(
                lambda x: (y := p.density(x)) * against(x) and y * mp.log(y / against(x)), [lo, hi]
            )
    return -total if q is None else total


def family(name, *args):
    a, b = (*map(real, args), None)[:2]
    if name == "Normal":
        return Measure({}, lambda x: mp.npdf(x, a, b), (a,)) if b else Measure({a: mp.one})
    if name == "Laplace":
        return Measure({}, lambda x: mp.exp(-abs(x - a) / b) / (2 * b), (a,))
    if name == "Uniform":
        return Measure({}, lambda x: (a < x < b) / (b - a), (a, b))
    if name == "Exponential":
        return Measure({}, lambda x: a * mp.exp(-a * x) if x > 0 else 0)
    if name == "Poisson":
        return Measure({k: a**k * mp.exp(-a) / mp.factorial(k) for k in range(60)})
    if name == "Binomial":
        return Measure({k: mp.binomial(a, k) * b**k * (1 - b) ** (a - k) for k in range(int(a) + 1)})
    return Measure({0: a * b, 1: a * (1 - b), 2: 1 - a})


PLACES, SIZES, CHANCES = (-2, -1, 0, 1), (HALF, 1, 2), (0, HALF, Fraction(1, 3), 1)
CONTINUOUS = {
    "Normal": (PLACES, (0, 0, 1, 2)),
    "Laplace": (PLACES, SIZES),
    "Uniform": ((-3, -2, -1, 0), (1, 2, 3)),
    "Exponential": (SIZES,),
}
COUNTS = {"Poisson": ((0, 1, 2),), "Binomial": ((0, 1, 2, 3), CHANCES), "Categorical": (CHANCES, CHANCES)}


def spelled(rng, value, values):
    """The value; or, as often, a new symbol that is to take it."""
    if rng.random() < 0.5:
        return f"({value})"
    values[name := f"v{len(values)}"] = value
    return name


def named(rng, table, values):
    name = rng.choice(list(table))
    args = [Fraction(rng.choice(choices)) for choices in table[name]]
    texts = [spelled(rng, each, values) for each in args]
    form = "[{0}*{1}, {0}*(1 - {1}), 1 - {0}]" if name == "Categorical" else ", ".join(["{}"] * len(args))
    return f"{name}({form.format(*texts)})", family(name, *args)


def with_holes(rng):
    """Boxes, ramps and triangles side by side, touching or apart, in a range that is declared too wide."""
    cuts = sorted(rng.sample(range(-3, 4), rng.randint(2, 4)))
    spans = [span for span in pairwise(cuts) if rng.random() < 0.7] or [tuple(cuts[:2])]
    texts, shapes = [], []
    for a, b in spans:
        middle, half, inside = Fraction(a + b, 2), Fraction(b - a, 2), f"(x > {a}) & (x < {b})"
        m, h = real(middle), real(half)
        text, shape = rng.choice(
            [
                (f"Piecewise((1/{b - a}, {inside}), (0, True))", lambda u: HALF),
                (f"Piecewise((0, Abs(x - {middle}) >= {half}), (1/{b - a}, True))", lambda u: HALF),
                (f"Piecewise((2*(x - {a})/{(b - a) ** 2}, {inside}), (0, True))", lambda u: (u + 1) / 2),
                (f"Max(0, {half} - Abs(x - {middle}))/({half})^2", lambda u: 1 - abs(u)),
                (f"3*Max(0, (x - {a})*({b} - x))/(4*({half})^3)", lambda u: 3 * (1 - u * u) / 4),
                (f"Piecewise((1/{b - a}, (exp(x) > exp({a})) & (x < {b})), (0, True))", lambda u: HALF),
            ]
        )
        texts.append(text)
        shapes.append((m, h, shape))

    def density(x):
        return sum(shape((x - m) / h) * mp.one / h for m, h, shape in shapes if abs(x - m) < h) / len(spans)

    ends = rng.choice(["-oo, oo", "-3, 3", "-5, oo"])
    kinks = tuple(m + side * h for m, h, _ in shapes for side in (-1, 0, 1))
    return f"Density(({' + '.join(texts)})/{len(spans)}, x, {ends})", Measure({}, density, kinks)


def holes(rng, values):
    sides = [with_holes(rng), with_holes(rng) if rng.random() < 0.4 else named(rng, CONTINUOUS, values)]
    (p, own), (q, other) = sides if rng.random() < 0.75 else sides[::-1]
    if rng.random() < 0.15:
        return lambda: sc.entropy(p, 12), -INF if own.atoms else reference(own), (p,)
    digits = rng.choice([12, 12, 201])
    return lambda: sc.kl(p, q, digits), reference(own, other), (p, q, digits)


def families(rng, values):
    table = rng.choice([CONTINUOUS, COUNTS])
    (p, own), (q, other) = (named(rng, table, values) for _ in range(2))
    if rng.random() < 0.15:
        return lambda: sc.entropy(p, 12), -INF if own.atoms and table is CONTINUOUS else reference(own), (p,)
    return lambda: sc.kl(p, q, 12), reference(own, other), (p, q)


def gaussian_kl(p, q):
    """In the plane. Each is a mean and a covariance [[a, b], [b, c]], which may be singular."""
    (mean, (a, b, c)), (other, (d, e, f)) = p, q
    x, y = (u - v for u, v in zip(mean, other, strict=True))
    rank = 2 if a * c > b * b else int(a + c > 0)
    if rank != (2 if d * f > e * e else int(d + f > 0)):
        return INF
    if rank == 0:
        return INF if x or y else mp.zero
    if rank == 2:
        second = (f * (a + x * x) - 2 * e * (b + x * y) + d * (c + y * y)) / (d * f - e * e)
        return (real(second) - 2 + mp.log(real((d * f - e * e) / (a * c - b * b)))) / 2
    if f * (a + x * x) - 2 * e * (b + x * y) + d * (c + y * y):
        return INF
    return (real((a + c + x * x + y * y) / (d + f)) - 1 + mp.log(real((d + f) / (a + c)))) / 2


def vectors(rng, values):
    texts, sides = [], []
    for _ in range(2):
        mean = [Fraction(rng.choice([0, 0, 1])) for _ in range(2)]
        matrices = [(1, 0, 1), (2, 1, 1), (1, 1, 1), (2, 2, 2), (1, 0, 0), (2, 0, 0), (0, 0, 1), (0, 0, 0)]
        entries = list(map(Fraction, rng.choice(matrices)))
        m, n, a, b, c = (spelled(rng, each, values) for each in (*mean, *entries))
        texts.append(f"MultivariateNormal([{m}, {n}], [[{a}, {b}], [{b}, {c}]])")
        sides.append((mean, entries))
    return lambda: sc.kl(*texts, 12), gaussian_kl(*sides), texts


def model_of(nodes):
    names = set(re.findall(r"v\d+", str(nodes)))
    return sc.Model.from_dict({"nodes": nodes, "parameters": {name: {} for name in names}})


def finite_networks(rng, values):
    models, joints = [], []
    for first, second in (rng.choice(["AB", "BA"]) for _ in range(2)):
        root, *rows = chances = [Fraction(rng.choice(CHANCES)) for _ in range(3)]
        top, *lines = ([f"1 - {text}", text] for text in (spelled(rng, each, values) for each in chances))
        models.append(
            {first: {"states": 2, "cpd": top}, second: {"states": 2, "parents": [first], "cpd": lines}}
        )
        masses = {
            frozenset([(first, i), (second, j)]): real((1 - root, root)[i] * (1 - rows[i], rows[i])[j])
            for i, j in product(range(2), repeat=2)
        }
        joints.append(Measure(masses))
    return lambda: sc.kl(*map(model_of, models), 12), reference(*joints), models


def gaussian_networks(rng, values):
    models, sides = [], []
    for _ in range(2):
        m, s, k, n, t = numbers = [
            Fraction(rng.choice(each)) for each in ([0, 0, 1], [0, 1, 2], [0, 1], [0, 0, 1], [0, 1])
        ]
        a, b = "Normal({}, {});Normal({}*A + {}, {})".format(
            *(spelled(rng, v, values) for v in numbers)
        ).split(";")
        models.append({"A": {"cpd": a}, "B": {"parents": ["A"], "cpd": b}})
        sides.append(([m, k * m + n], [s * s, k * s * s, k * k * s * s + t * t]))
    return lambda: sc.kl(*map(model_of, models), 12), gaussian_kl(*sides), models


KINDS = (holes, families, vectors, finite_networks, gaussian_networks)


def outcome(seed):
    """ "right", "refused" or "no formula" (the Piecewise has no branch there); or what is wrong."""
    rng, values = random.Random(seed), {}
    call, truth, shown = KINDS[seed % len(KINDS)](rng, values)
    try:
        found = call()
    except sc.Error:
        return "refused"
    answers = [] if found.value is None else [found.value]
    if found.expr is not None:
        there = found.expr.subs({symbol: sp.S(values[symbol.name]) for symbol in found.expr.free_symbols})
        if there is sp.nan:
            return "no formula"
        if not there.is_extended_real:
            return f"WRONG: {shown} at {values} gives {there}, not {truth}"
        answers.append(mp.mpf(str(there.evalf(20)).replace("oo", "inf")))
    if answers and all(
        each == truth or abs(each - truth) < 1e-10 * (1 + abs(each)) < INF for each in answers
    ):
        return "right"
    return f"WRONG: {shown} at {values} gives {answers}, not {truth}"


def search(count, first=0):
    tally = defaultdict(Counter)
    for seed in range(first, first + count):
        found = outcome(seed)
        tally[KINDS[seed % len(KINDS)].__name__][found.partition(":")[0]] += 1
        if found.startswith("WRONG"):
            print(seed, found, flush=True)
    return tally


if __name__ == "__main__":
    for kind, outcomes in search(*map(int, sys.argv[1:])).items():
        print(kind, dict(outcomes))
