"""A seeded search for a widest bump that some narrower one, or some value of a parent, contradicts.

Run: python -m tests.searches.ucpd COUNT [FIRST_SEED]. The reference sums every bump in NumPy.
"""

import sys
from collections import Counter

import numpy as np
from scipy.special import rel_entr, softmax

import symbcpd as sc


def largest(table, parent_states, own_states, width):
    """Over rows, and any axes before them. `own_states` is None for a count, which gets no bumps."""

    def bumps(states):
        return np.exp(-(np.subtract.outer(states, states) ** 2) / (2 * width**2))

    ucpd = bumps(parent_states) @ table
    ucpd = ucpd if own_states is None else ucpd @ bumps(own_states)
    return rel_entr(table, ucpd / ucpd.sum(-1, keepdims=True)).sum(-1).max()


def outcome(seed):
    rng = np.random.default_rng(seed)
    parent, own = (np.sort(rng.choice(9, rng.integers(2, 5), replace=False)) for _ in range(2))
    weights = rng.integers(0, 5, (len(parent), len(own)))
    nodes = {"X": {"states": parent.tolist(), "cpd": [f"1/{len(parent)}"] * len(parent)}}
    if seed % 3 == 0:
        weights[:, 0] += 1
        table, rows = (
            weights / weights.sum(1, keepdims=True),
            [[f"{w}/{r.sum()}" for w in r] for r in weights],
        )
        nodes["Y"] = {"states": own.tolist(), "parents": ["X"], "cpd": rows}
    elif seed % 3 == 1:
        table = softmax(np.linspace(-30, 30, 61)[:, None, None] * weights, axis=-1)
        rows = [f"Softmax([{', '.join(f'{w}*Z' for w in row)}])" for row in weights]
        nodes |= {
            "Z": {"cpd": "Normal(0, 1)"},
            "Y": {"states": own.tolist(), "parents": ["X", "Z"], "cpd": rows},
        }
    else:
        table, own = np.stack([1 - weights[:, 0] / 4, weights[:, 0] / 4], axis=1), None
        nodes["Y"] = {"parents": ["X"], "cpd": [f"Binomial(1, {w}/4)" for w in weights[:, 0]]}
    widths = np.geomspace(0.1, 100, 400)
    values = np.array([largest(table, parent, own, width) for width in widths])
    limit = float(f"{max(values.max(), 1e-3) * rng.choice([1e-6, 0.01, 0.5, 0.995, 1.1]):.6g}")
    try:
        found = sc.unify(sc.Model.from_dict({"nodes": nodes}), "Y").widest(limit)
    except sc.Error:
        return "refused"
    if max([*values[widths <= float(found)], largest(table, parent, own, float(found))]) > limit + 1e-14:
        return "WRONG"
    is_called_tight = getattr(found, "guarantee", "") == "enclosed"
    wider = (largest(table, parent, own, float(found) * step) for step in (1.0001, 1.001))
    return "WRONG" if is_called_tight and max(wider) < limit - 1e-14 else "right"


def search(count, first=0):
    outcomes = {seed: outcome(seed) for seed in range(first, first + count)}
    return Counter(f"WRONG at {seed}" if found == "WRONG" else found for seed, found in outcomes.items())


if __name__ == "__main__":
    print(dict(search(*map(int, sys.argv[1:]))))
