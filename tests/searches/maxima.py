"""Fits from bad starts, against SciPy's densities and Nelder-Mead: a converged fit is a local maximum.

Run: python -m tests.searches.maxima COUNT [FIRST_SEED]
"""

import sys
import warnings
from collections import Counter
from functools import cache

import numpy as np
from scipy import optimize, special, stats

import symbcpd as sc


def _pair(x, a, b, s):
    return stats.Mixture([stats.Normal(mu=a, sigma=s), stats.Normal(mu=b, sigma=s)])


# The CPD, and its SciPy twin. In each, s is positive.
MODELS = {
    "Normal(b*X/(1 + exp(-a)), s)": lambda x, a, b, s: stats.norm(b * x * special.expit(a), s),
    "Normal(b*tanh(X - a), s)": lambda x, a, b, s: stats.norm(b * np.tanh(x - a), s),
    "Normal(a*b*X + a^2, s)": lambda x, a, b, s: stats.norm(a * b * x + a * a, s),
    "Normal(b*Max(0, X - a), s)": lambda x, a, b, s: stats.norm(b * np.maximum(0, x - a), s),
    "Laplace(a + b*X, s)": lambda x, a, b, s: stats.laplace(a + b * x, s),
    "Laplace(b*Abs(X - a), s)": lambda x, a, b, s: stats.laplace(b * abs(x - a), s),
    "Cauchy(a + b*X, s)": lambda x, a, b, s: stats.cauchy(a + b * x, s),
    "Logistic(b*exp(-(X - a)^2), s)": lambda x, a, b, s: stats.logistic(b * np.exp(-((x - a) ** 2)), s),
    "Uniform(a + b*X - s, a + b*X + s)": lambda x, a, b, s: stats.uniform(a + b * x - s, 2 * s),
    "Mixture([1/2, 1/2], [Normal(a, s), Normal(b, s)])": _pair,
}


@cache
def _model(cpd):
    nodes = {"X": {"input": True}, "Y": {"parents": ["X"], "cpd": cpd}}
    return sc.Model.from_dict({"parameters": {"a": 0, "b": 0, "s": 1}, "nodes": nodes})


def outcome(seed):
    rng = np.random.default_rng(seed)
    cpd, twin = list(MODELS.items())[seed % len(MODELS)]
    x = rng.uniform(0, 3, 40)
    truth = twin(x, 1, 3, 0.5)
    y = truth.sample(40, rng=rng) if twin is _pair else truth.rvs(random_state=rng)
    a, b = rng.choice([0, 0, 1, -3, 30, -100], 2)
    spread = 1000 if cpd.startswith("Uniform") else rng.choice([1e-3, 1, 1000])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fit = _model(cpd).with_parameters(a=a, b=b, s=spread).fit({"X": x, "Y": y}, restarts=0)
        if not fit.converged:
            return "not converged"
        point = np.array([fit.values[name] for name in "abs"])
        # Within a small box, lest it cross a valley to another maximum.
        box = 1e-2 * np.maximum(abs(point), [0.1, 0.1, 0])
        best = optimize.minimize(
            lambda at: np.nan_to_num(-twin(x, *at).logpdf(y).sum(), nan=1e300, posinf=1e300),
            point,
            method="Nelder-Mead",
            bounds=optimize.Bounds(point - box, point + box),
            options={"initial_simplex": point + box * rng.uniform(-0.1, 0.1, (4, 3)), "maxfev": 150},
        )
    return "maximum" if -best.fun < fit.loglik + 1e-5 else "wrong"


def search(count, first=0):
    tally = Counter()
    for seed in range(first, first + count):
        tally[found := outcome(seed)] += 1
        if found != "maximum":
            print(seed, found, list(MODELS)[seed % len(MODELS)], flush=True)
    return tally


if __name__ == "__main__":
    print(dict(search(*map(int, sys.argv[1:]))))
