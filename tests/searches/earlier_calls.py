"""Data with ties, given to a new kernel until its backend has changed. No answer may change with it.

Run `python -m tests.searches.earlier_calls COUNT [FIRST_SEED]`.
"""

import sys
from collections import Counter
from itertools import product

import numpy as np
from scipy import stats

import symbcpd as sc
from symbcpd.inference.core import runtime

_REPEATS = 5
# The backends round their logs differently.
_FAMILIES = {"StudentT(3, S, {})": stats.t(3), "Logistic(S, {})": stats.logistic()}


def _sensor(rng):
    """A node, values that suit states 0 and 1 equally, and their log-densities by value and state."""
    family, scale = rng.choice([*_FAMILIES]), rng.choice([0.3, 0.7, 0.9])
    percents = rng.integers(1, 100, rng.integers(1, 4))
    values = np.r_[percents, 50, 100 - percents[::-1]] / 100
    logs = _FAMILIES[family].logpdf((values[:, None] - [0, 1]) / scale)
    return {"parents": ["S"], "cpd": family.format(scale)}, values, logs


def chain(rng):
    """Its questions, and the log weight of each answer that the first could have."""
    sensor, values, logs = _sensor(rng)
    moves = np.array([[0.9, 0.1], [0.1, 0.9]])
    state = {"states": 2, "parents": ["S[t-1]"], "initial": [0.5, 0.5], "cpd": moves}
    kernel, data = sc.Model.from_dict({"nodes": {"S": state, "Y": sensor}}).compile(["Y"]), {"Y": values}
    weights = {
        path: logs[range(len(path)), path].sum() + np.log(moves[path[:-1], path[1:]]).sum()
        for path in product(range(2), repeat=len(values))
    }
    return [lambda: kernel.viterbi(data)["S"], lambda: kernel.sample_paths(data, 3, seed=1)["S"]], weights


def network(rng):
    """As `chain`, for an explanation."""
    sensor, values, logs = _sensor(rng)
    evidence = {f"Y{at}": value for at, value in enumerate(values)}
    nodes = {"S": {"states": 2, "cpd": [0.5, 0.5]}} | dict.fromkeys(evidence, sensor)
    kernel = sc.Model.from_dict({"nodes": nodes}).compile()
    return [lambda: [kernel.explain(evidence)["S"]]], {(state,): logs[:, state].sum() for state in range(2)}


def outcome(seed):
    runtime.compiled.cache_clear()
    questions, weights = (chain, network)[seed % 2](np.random.default_rng(seed))
    answers = [np.array([ask() for _ in range(_REPEATS)], int) for ask in questions]
    if any((each != each[0]).any() for each in answers):
        return "changed"
    return "right" if weights[tuple(answers[0][0])] > max(weights.values()) - 1e-12 else "not the best"


def search(count, first=0):
    """The tally, and the seeds that went wrong."""
    outcomes = {seed: outcome(seed) for seed in range(first, first + count)}
    return Counter(outcomes.values()), [seed for seed, each in outcomes.items() if each != "right"]


if __name__ == "__main__":
    print(*search(*map(int, sys.argv[1:])))
