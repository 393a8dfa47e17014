"""A seeded search for a wrong posterior error, divergence or bound of a unified network.

Run: python -m tests.searches.unified COUNT [FIRST_SEED]. The reference unrolls each network by itself, and
lists its joint states in mpmath; where a Gaussian is hidden, also the rows from which it leaks.
"""

import random
import sys
from collections import Counter
from fractions import Fraction
from itertools import product

import symbcpd as sc
from tests.oracles import unified as oracle
from tests.oracles.unified import mp, number

# For a whole number a from 1 to 3: a row, its density, and some values.
LEAVES = [
    ("Normal({a}, 0.01*{a}^4)", lambda a, y: mp.npdf(y, a, number(0.01) * a**4), [1, 2.5, -4]),
    ("Uniform(0, {a}/8)", lambda a, y: (y <= a / 8) * 8 / a, [0.1, 0.2, 0.3]),
    ("Gamma({a}, 0.1)", lambda a, y: (10 * y) ** a / y * mp.exp(-10 * y) / mp.gamma(a), [0.01, 0.2, 9]),
    ("Laplace({a}, 20)", lambda a, y: mp.exp(-abs(y - a) / 20) / 40, [1, 2, 50]),
    ("Poisson({a}^3)", lambda a, y: mp.exp(-(a**3)) * a ** (3 * y) / mp.factorial(y), [0, 8, 60]),
    ("Binomial({a}, 0.5)", lambda a, y: mp.binomial(a, y) / 2**a, [0, 1, 3]),
]


class Case:
    """Finite nodes and evidence: as a layout, and for the reference by the names of the unrolled network."""

    def __init__(self, seed, most_steps):
        self.draw = draw = random.Random(seed)
        self.steps = draw.choice([None, 2, most_steps])
        self.times, self.has_zeros = range(self.steps or 1), draw.random() < 0.5
        self.layout, self.nodes, self.inputs = {}, {}, {}
        if draw.random() < 0.3:
            self.layout["U"] = {"states": [0, 1], "input": True}
            for step in self.times:
                self.add_given("U", step)
        for name in "AB" if self.steps else "ABC":
            self.add_finite(name)
        widths = {name: draw.choice([0.12, 0.25, 0.4, 1.5]) for name in self.layout}
        self.width = widths if draw.random() < 0.4 else widths["A"]
        is_one = self.width is not widths
        self.widths = self.width if is_one else {name: widths[name[0]] for name in self.nodes}
        seen = (name for name in self.nodes if name[0] != "A" and draw.random() < 0.4)
        self.evidence = {name: draw.choice(self.nodes[name][0]) for name in seen} | self.inputs
        self.target = self.at("A", self.times[-1] if draw.random() < 0.5 else 0)

    def at(self, name, step):
        return f"{name}[{step}]" if self.steps else name

    def add_given(self, name, step):
        states = self.layout[name]["states"]
        self.nodes[self.at(name, step)] = states, [], None
        self.inputs[self.at(name, step)] = self.draw.choice(states)

    def add_finite(self, name):
        draw = self.draw
        states = draw.sample([0, 1, 2, 2.5, -1], 2 if self.steps else draw.choice([2, 3]))
        now = [(parent, 0) for parent in self.layout if draw.random() < 0.6]
        reach = draw.choice([1, 1, 2, 1 if name == "A" else 0]) if self.steps else 0
        parents = [(name, reach)] * bool(reach) + now
        labels = [f"{parent}[t-{lag}]" if lag else parent for parent, lag in parents]
        self.layout[name] = node = {"states": states, "parents": labels}

        def row():
            weights = [draw.choice([1 - self.has_zeros, 1, 3, 1000]) for _ in states]
            weights[0] += not any(weights)
            return [Fraction(weight, sum(weights)) for weight in weights]

        def table(key, parents, steps):
            rows = {at: row() for at in product(*(self.layout[parent]["states"] for parent, _ in parents))}
            node[key] = list(rows.values()) if parents else rows[()]
            numbers = {at: [mp.mpf(p.numerator) / p.denominator for p in row] for at, row in rows.items()}
            for step in steps:
                names = [self.at(parent, step - lag) for parent, lag in parents]
                self.nodes[self.at(name, step)] = states, names, lambda *at: numbers[at]

        start = draw.choice(["initial", "prior" if reach == 1 else "initial", "given"]) if reach else None
        if start == "given" and name != "A":
            node["initial"] = "given"
            for step in self.times[:reach]:
                self.add_given(name, step)
        elif start == "prior":
            table("prior", [], [-1])
        elif start:
            table("initial", now, self.times[:reach])
        table("cpd", parents, self.times[reach * (start != "prior") :])

    def unify(self):
        return sc.unify(sc.Model.from_dict({"nodes": self.layout}), width=self.width)

    def rows_by(self, parent, *choices):
        """For each state of a finite node, one of each of the choices."""
        return {state: tuple(map(self.draw.choice, choices)) for state in self.layout[parent]["states"]}


def with_leaves(case):
    """Adds a node that is not finite, and is seen in some steps. Gives the target's joint, by the width."""
    text, density, values = case.draw.choice(LEAVES)
    rows = case.rows_by(parent := case.draw.choice("AB"), [1, 2, 3])
    case.layout["Y"] = {"parents": [parent], "cpd": [text.format(a=a) for (a,) in rows.values()]}
    nodes = dict(case.nodes)
    for step in (step for step in case.times if case.draw.random() < 0.7):
        case.evidence[name := case.at("Y", step)] = case.draw.choice(values)
        nodes[name] = None, [case.at(parent, step)], lambda s: lambda y: density(mp.mpf(*rows[s]), number(y))
    return lambda width: oracle.joint(nodes, case.evidence, width)


def with_hidden_gaussian(case):
    """As `with_leaves`, for a hidden X with the parent A, and a Y with the parents X and B."""
    moves = case.rows_by("A", [0.5, 1, -1] if case.steps else [0], [0, 1, 4], [0.5, 2])
    sensors = case.rows_by("B", [1, 2], [0, 3], [0.05, 1])
    case.layout["X"] = {"parents": ["A"], "cpd": [f"Normal({b}, {sd})" for _, b, sd in moves.values()]}
    if case.steps:
        rows = [f"Normal({a}*X[t-1] + {b}, {sd})" for a, b, sd in moves.values()]
        case.layout["X"] = {"parents": ["A", "X[t-1]"], "prior": "Normal(0, 1)", "cpd": rows}
    rows = [f"Normal({a}*X + {b}, {sd})" for a, b, sd in sensors.values()]
    case.layout["Y"] = {"parents": ["B", "X"], "cpd": rows}
    finite, seen = dict(case.evidence), [case.draw.choice([0.5, 3, -2]) for _ in case.times]
    case.evidence |= {case.at("Y", step): y for step, y in enumerate(seen)}

    def sources(name, rows, values, width):
        sd = width and number(width[name] if isinstance(width, dict) else width)
        weights = {s: mp.npdf(number(s), number(values[name]), sd) if sd else s == values[name] for s in rows}
        return [(w / mp.fsum(weights.values()), [*map(number, rows[s])]) for s, w in weights.items() if w]

    def likelihood(values, width, step=0, mean=0, variance=1):
        """Kalman's filter, along each choice of rows."""
        if step == len(seen):
            return 1
        total = 0
        for (u, (a, b, q)), (v, (c, d, r)) in product(
            sources(case.at("A", step), moves, values, width),
            sources(case.at("B", step), sensors, values, width),
        ):
            m, p = a * mean + b, a * a * variance + q * q
            miss, s = seen[step] - c * m - d, c * c * p + r * r
            later = likelihood(values, width, step + 1, m + p * c * miss / s, p * r * r / s)
            total += u * v * mp.npdf(miss, 0, mp.sqrt(s)) * later
        return total

    return lambda width: ((v, p * likelihood(v, width)) for v, p in oracle.joint(case.nodes, finite, width))


def agrees(found, right):
    if not found.digits:
        return right <= (found.upper if found.value is None else found.value) + mp.mpf(10) ** -140
    return abs(mp.mpf(found.value) - right) <= right * mp.mpf(10) ** (1 - found.digits) + mp.mpf(10) ** -140


def faults(seed):
    case = Case(seed, 2 if seed % 3 == 2 else 3)
    if seed % 3 == 0:
        found = case.unify().kl(steps=case.steps, inputs=case.inputs)
        if not agrees(found, oracle.divergence(case.nodes, case.widths, case.inputs)):
            yield "kl"
    joint = (with_hidden_gaussian if seed % 3 == 2 else with_leaves)(case)
    u, own, other = case.unify(), list(joint(None)), list(joint(case.widths))
    if not (mass := mp.fsum(p for _, p in own)):
        return
    whole = mp.fsum(q for _, q in other)
    pairs = [(v[case.target], p / mass, q / whole) for (v, p), (_, q) in zip(own, other, strict=True)]
    changes = [mp.fsum(q - p for at, p, q in pairs if at == state) for state in case.layout["A"]["states"]]
    if not agrees(u.posterior_error(case.target, case.evidence), mp.fsum(map(abs, changes)) / 2):
        yield "posterior_error"
    least, noise = mp.nstr(mass * (1 - 1e-9), 15), 1e-140
    for observed in [None, sorted({name[0] for name in case.evidence})] * (mass > 1e-300):
        bound = u.posterior_bound(least, observed=observed, steps=case.steps)
        if mp.fsum(abs(q - p) for _, p, q in pairs) / 2 > bound.value + noise:
            yield "bound"
        _, p, q = max(pairs, key=lambda pair: pair[1])
        bound = u.posterior_bound(mp.nstr(mass * p * (1 - 1e-9), 15), observed=observed, steps=case.steps)
        if abs(q / p - 1) > bound.relative + noise:
            yield "relative bound"
    unified = u.model.unroll(case.steps) if case.steps else u.model
    if abs(unified.query(case.target, case.evidence).loglik - mp.log(whole)) > 1e-9 * (
        1 - min(mp.log(whole), 0)
    ):
        yield "model"


def outcome(seed):
    try:
        return "".join(f"WRONG {fault} at {seed}; " for fault in faults(seed)) or "right"
    except sc.Error as error:
        return f"refused at {seed}: {error}"


def search(count, first=0):
    return Counter(map(outcome, range(first, first + count)))


if __name__ == "__main__":
    print(dict(search(*map(int, sys.argv[1:]))))
