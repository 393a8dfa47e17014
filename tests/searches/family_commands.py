"""Each family through the command line, against SciPy: prove, loglik, query, sample, fit and export.

Run: python -m tests.searches.family_commands [NAME ...].
"""

import io
import json
import runpy
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, stats

from symbcpd.cli.main import main
from symbcpd.network.distributions.families import FAMILIES
from tests.network.test_family_table import SCIPY

_ROWS = 400


class Case(NamedTuple):
    cpd: str  # in the parameters a0, a1, ...
    scipy: Any  # from their values
    values: tuple
    fixed: int = 0  # how many leading ones no fit moves


class Cut:
    """One of SciPy's distributions, given that it lies between lo and hi."""

    def __init__(self, whole, lo, hi):
        self.whole, self.lo, self.hi = whole, lo, hi
        self.mass = whole.cdf(hi) - whole.cdf(lo - hasattr(whole, "pmf"))

    def logpdf(self, x):
        return log_density(self.whole, x) - np.log(self.mass)

    def rvs(self, count, random_state):
        drawn = self.whole.rvs(100 * count, random_state=random_state)
        return drawn[(drawn >= self.lo) & (drawn <= self.hi)][:count]


def _family(name):
    arguments = ", ".join(f"{each}=a{at}" for at, each in enumerate(FAMILIES[name].parameters))
    fixed = {"Binomial": 1, "BetaBinomial": 1, "Hypergeometric": 3, "Uniform": 2, "Pareto": 1}.get(name, 0)
    return Case(f"{name}({arguments})", *SCIPY[name], fixed)


def _truncated(name, lo, hi):
    whole = _family(name)
    return whole._replace(
        cpd=f"Truncated({whole.cpd}, {lo}, {hi})", scipy=lambda *each: Cut(whole.scipy(*each), lo, hi)
    )


_ENDS = {"Normal": (-1, 5), "StudentT": (-6, 9), "Gamma": (2, 14), "Beta": (0.1, 0.8), "Poisson": (1, 7)}
_ENDS |= {
    "Binomial": (2, 9),
    "NegativeBinomial": (1, 20),
    "SkewNormal": (0.5, 6),
    "InverseGaussian": (0.5, 6),
}
_ENDS |= {"BetaBinomial": (1, 10), "Hypergeometric": (7, 10), "VonMises": (0.5, 3)}
CASES = {
    **{name: _family(name) for name in SCIPY},
    **{f"Truncated {name}": _truncated(name, *ends) for name, ends in _ENDS.items()},
    "Dirichlet": Case("Dirichlet([a0, a1, a2])", lambda *a: stats.dirichlet(a), (2, 3, 0.8)),
    "Multinomial": Case(
        "Multinomial(9, [a0, a1, 1 - a0 - a1])",
        lambda p, q: stats.multinomial(9, [p, q, 1 - p - q]),
        (0.25, 0.5),
    ),
    "MultivariateT": Case(
        "MultivariateT([a0, 0], [[a1, 1/2], [1/2, 1]], a2)",
        lambda m, v, nu: stats.multivariate_t([m, 0], [[v, 0.5], [0.5, 1]], nu),
        (1, 2, 5),
    ),
    "Mass Zipf": Case("Mass(k^(-a0)/zeta(a0), k, 1, oo)", stats.zipf, (2.5,)),
    "Mass Yule-Simon": Case("Mass(a0*beta(k, a0 + 1), k, 1, oo)", stats.yulesimon, (2.5,)),
    "Mass logarithmic": Case("Mass(-a0^k/(k*log(1 - a0)), k, 1, oo)", stats.logser, (0.75,)),
    "Mass Poisson": Case("Mass(a0^k*exp(-a0)/factorial(k), k)", stats.poisson, (4,)),
    "Normalised gamma": Case("Normalised(x^(a0 - 1)*exp(-x/a1), x, 0, oo)", *SCIPY["Gamma"]),
    "Normalised quartic": Case("Normalised(exp(-a0*x^4), x)", lambda a: stats.gennorm(4, 0, a**-0.25), (2,)),
}


def log_density(scipy, x):
    if type(scipy).__name__.startswith("dirichlet"):
        return scipy.logpdf(x.T)
    return scipy.logpmf(x) if hasattr(scipy, "pmf") else scipy.logpdf(x)


def run(*words):
    with redirect_stdout(io.StringIO()) as output:
        status = main([*map(str, words), "--json"])
    assert status == 0, (words, status)
    return json.loads(output.getvalue() or "{}")


def faults(name):
    """Each command whose result differs from SciPy's, with both."""
    case = CASES[name]
    scipy = case.scipy(*case.values)
    x = scipy.rvs(_ROWS, random_state=np.random.default_rng(0))
    logs, parameters = log_density(scipy, x), "".join(f"a{at} = {v}\n" for at, v in enumerate(case.values))
    with tempfile.TemporaryDirectory() as folder:
        model, mixed, data = (Path(folder) / each for each in ("m.toml", "mixed.toml", "data.csv"))
        model.write_text(f'[parameters]\n{parameters}[nodes.Y]\ncpd = "{case.cpd}"\n')
        header = "Y" if x.ndim == 1 else ",".join(f"Y[{at}]" for at in range(x.shape[1]))
        np.savetxt(data, x, "%.17g", ",", header=header, comments="")
        run("prove", model)
        found = {"loglik": (run("loglik", model, data)["loglik"], logs.sum())}

        # Each class reads its own value of the last parameter.
        *others, last = case.values
        moved = last - 1 if name.endswith("Hypergeometric") else last * 1.0625
        rows = [case.cpd, case.cpd.replace(f"a{len(others)}", f"({moved})")]
        nodes = (
            f'[nodes.C]\nstates = 2\ncpd = [0.5, 0.5]\n[nodes.Y]\nparents = ["C"]\ncpd = {json.dumps(rows)}\n'
        )
        mixed.write_text(f"[parameters]\n{parameters}{nodes}")
        odds = np.exp(log_density(case.scipy(*others, moved), x)[0] - logs[0])
        posterior = run("query", mixed, "C", "--given", f"Y={x[0].tolist()}")["C"]["probabilities"]
        found["query"] = posterior[0], 1 / (1 + odds)

        (path,) = run("export", model, "--cpd", "Y", "--to", "numpy", "-o", folder)["files"]
        found["export"] = runpy.run_path(path)["log_density"]({"Y": x}), logs
        yield from ((key, *pair) for key, pair in found.items() if not np.allclose(*pair, rtol=1e-9, atol=0))

        drawn = np.reshape(run("sample", model, 5000, "--seed", 0)["Y"], (5000, -1))[:, 0]
        theirs = scipy.rvs(5000, random_state=np.random.default_rng(1)).reshape(5000, -1)[:, 0]
        theirs = theirs % (2 * np.pi) if name in ("VonMises", "WrappedCauchy") else theirs
        if (test := stats.ks_2samp(drawn, theirs)).pvalue < 1e-4:
            yield "sample", test.statistic, 0

        if case.fixed < len(case.values):
            fixed = ["--fixed", *(f"a{at}" for at in range(case.fixed))] * bool(case.fixed)
            ours, best = run("fit", model, data, *fixed)["loglik"], _maximum(case, x)
            if not -1e-5 < ours - best < 1e-3:
                yield "fit", ours, best


def _maximum(case, x):
    def loss(free):
        with np.errstate(all="ignore"):
            return np.nan_to_num(
                -log_density(case.scipy(*case.values[: case.fixed], *free), x).sum(), nan=1e99
            )

    options = {"xatol": 1e-7, "fatol": 1e-8}
    return -optimize.minimize(loss, case.values[case.fixed :], method="Nelder-Mead", options=options).fun


if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        print(f"{name}: {list(faults(name)) or 'right'}", flush=True)
