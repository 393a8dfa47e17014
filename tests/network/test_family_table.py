"""Every entry of the family table, through every layer. A new entry needs only its line in `SCIPY`."""

import runpy
import sys

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import optimize, stats
from sympy import stats as sympy_stats

import symbcpd as sc
from symbcpd.network.distributions.families import FAMILIES
from symbcpd.network.reading import read_distribution
from tests.export.running import output_of, run_c
from tests.network.goodness import assert_fits


class Angle(stats.rv_continuous):
    """SciPy's distribution of an angle about 0, turned by `mu` and read in any period."""

    def __init__(self, centred, mu):
        super().__init__(a=0, b=2 * np.pi)
        self.centred, self.mu = centred, mu
        self.start = -np.pi if centred.dist.name == "vonmises" else 0

    def logpdf(self, x):
        return self.centred.logpdf((x - self.mu - self.start) % (2 * np.pi) + self.start)

    def _pdf(self, x):
        return np.exp(self.logpdf(x))

    def _cdf(self, x):
        turns, rest = np.divmod(np.append(x, 0) - self.mu - self.start, 2 * np.pi)
        totals = turns + self.centred.cdf(rest + self.start)
        return totals[:-1] - totals[-1]

    def rvs(self, count, random_state):
        return self.mu + self.centred.rvs(count, random_state=random_state)


SCIPY = {
    "Normal": (stats.norm, (1, 2)),
    "Laplace": (stats.laplace, (1, 2)),
    "Logistic": (stats.logistic, (1, 2)),
    "Cauchy": (stats.cauchy, (1, 2)),
    "StudentT": (stats.t, (4, 1, 2)),
    "Exponential": (lambda rate: stats.expon(scale=1 / rate), (2,)),
    "Gamma": (lambda shape, scale: stats.gamma(shape, scale=scale), (3, 2)),
    "Beta": (stats.beta, (2, 3)),
    "LogNormal": (lambda mu, sd: stats.lognorm(sd, scale=np.exp(mu)), (0.5, 0.75)),
    "Uniform": (lambda a, b: stats.uniform(a, b - a), (-1, 3)),
    "Weibull": (lambda scale, shape: stats.weibull_min(shape, scale=scale), (2, 1.5)),
    "Pareto": (lambda xm, alpha: stats.pareto(alpha, scale=xm), (2, 3)),
    "Poisson": (stats.poisson, (4,)),
    "Binomial": (stats.binom, (12, 0.25)),
    "Bernoulli": (stats.bernoulli, (0.25,)),
    "Geometric": (stats.geom, (0.25,)),
    "NegativeBinomial": (stats.nbinom, (2.5, 0.25)),
    "BetaBinomial": (stats.betabinom, (12, 2, 3)),
    "Hypergeometric": (stats.hypergeom, (30, 12, 20)),
    "VonMises": (lambda mu, k: Angle(stats.vonmises(k), mu), (1, 2)),
    "WrappedCauchy": (lambda mu, rho: Angle(stats.wrapcauchy(rho), mu), (1, 0.5)),
    "Gumbel": (stats.gumbel_r, (1, 2)),
    "InverseGamma": (lambda shape, scale: stats.invgamma(shape, scale=scale), (5, 2)),
    "InverseGaussian": (lambda mean, shape: stats.invgauss(mean / shape, scale=shape), (2, 3)),
    "ChiSquared": (stats.chi2, (3,)),
    "HalfNormal": (lambda sd: stats.halfnorm(scale=sd), (2,)),
    "SkewNormal": (lambda loc, scale, shape: stats.skewnorm(shape, loc, scale), (1, 2, 3)),
}
"""SciPy's distribution as a function of the family's arguments, and some arguments."""
EXTREME = [
    ("Bernoulli", (0.999,)),
    ("Geometric", (1e-12,)),
    ("Geometric", (0.999,)),
    ("NegativeBinomial", (0.01, 1e-6)),
    ("NegativeBinomial", (1e9, 0.5)),
    ("BetaBinomial", (40, 0.01, 0.02)),
    ("BetaBinomial", (1000, 1e7, 3e7)),
    ("Hypergeometric", (10**6, 990_000, 500)),
    ("VonMises", (-20, 1e-9)),
    ("VonMises", (0, 1e10)),
    ("WrappedCauchy", (7, 0.9999)),
    ("Gumbel", (-1e9, 1e-3)),
    ("InverseGamma", (0.05, 1e-20)),
    ("InverseGaussian", (1, 1e-8)),
    ("InverseGaussian", (1e-20, 1e-14)),
    ("ChiSquared", (0.1,)),
    ("ChiSquared", (1e12,)),
    ("SkewNormal", (0, 1, -1e4)),
]


class Example:
    """A node of one family. Each argument is a parameter, but for whole numbers such as Binomial's n."""

    def __init__(self, name, arguments=None):
        self.family = FAMILIES[name]
        self.build, self.arguments = SCIPY[name][0], arguments or SCIPY[name][1]
        whole = {each.relation.lhs for each in self.family.constraints if each.relation.rel_op == "=="}
        self.free = [at for at, symbol in enumerate(self.family.parameters) if symbol not in whole]
        self.values = np.array(self.arguments, float)[self.free]
        self.names = [f"v{at}" for at in self.free]
        self.data = self.scipy(self.values).rvs(200, random_state=1).astype(float)

    def filled(self, values):
        given = dict(zip(self.free, values, strict=True))
        return [given.get(at, argument) for at, argument in enumerate(self.arguments)]

    def text(self, values):
        named = (
            f"{name}={value}" for name, value in zip(self.family.parameters, self.filled(values), strict=True)
        )
        return f"{self.family.name}({', '.join(named)})"

    def model(self, values):
        parameters = dict(zip(self.names, values, strict=True))
        return sc.Model.from_dict({"parameters": parameters, "nodes": {"Y": {"cpd": self.text(self.names)}}})

    def scipy(self, values):
        return self.build(*self.filled(values))

    def log_density(self, values, x):
        peer = self.scipy(values)
        return peer.logpmf(x) if self.family.kind == "count" else peer.logpdf(x)

    def loglik(self, values):
        return self.log_density(values, self.data).sum()


@pytest.fixture(params=FAMILIES)
def example(request):
    return Example(request.param)


@pytest.mark.slow
def test_the_table_builds_only_the_entries_that_a_model_names():
    script = """import symbcpd as sc, sys
from symbcpd.network.distributions.families import FAMILIES
sc.Model.from_dict({"nodes": {"Y": {"cpd": "Normal(0, 1)"}}}).loglik({"Y": [1.0]})
print(*FAMILIES._built, *(name for name in sys.modules if name.endswith(("truncated", "normalised"))))"""
    assert output_of([sys.executable, "-c", script], None).split() == ["Normal"]


def test_moments(example):
    member, peer = read_distribution(example.text(example.values)), example.scipy(example.values)
    assert member.family == example.family.name
    if not example.family.periodic:
        assert_allclose([float(member.mean), float(member.variance)], peer.stats(), rtol=1e-12)


@pytest.mark.parametrize("backend", ["numpy", pytest.param("native", marks=pytest.mark.slow)])
def test_loglik_and_gradient(example, backend):
    model, data = example.model(example.values), {"Y": example.data}
    assert model.loglik(data, backend=backend) == pytest.approx(example.loglik(example.values), rel=1e-12)
    steps = 1e-6 * np.eye(len(example.values))
    expected = [
        (example.loglik(example.values + h) - example.loglik(example.values - h)) / 2e-6 for h in steps
    ]
    gradient = model.gradient(data, backend=backend)
    assert_allclose([gradient[name] for name in example.names], expected, rtol=1e-6, atol=1e-5)


def test_sampling(example):
    assert_fits(example.model(example.values), example.scipy(example.values).cdf)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "arguments"), EXTREME, ids=str)
def test_sampling_at_extreme_arguments(name, arguments):
    example = Example(name, arguments)
    assert_fits(example.model(example.values), example.scipy(example.values).cdf)


def test_a_fit_reaches_the_maximum_and_recovers_the_arguments(example):
    if not example.free:
        pytest.skip("all of its arguments are whole numbers, which are never fitted")
    fit = example.model([None] * len(example.values)).fit({"Y": example.data}, seed=0)
    found = np.array([float(fit.model.parameters[name]) for name in example.names])
    with np.errstate(all="ignore"):
        best = optimize.minimize(lambda values: -example.loglik(values), example.values, method="Nelder-Mead")
    assert example.loglik(found) == pytest.approx(fit.loglik, rel=1e-9)
    assert fit.loglik > -best.fun - 1e-3
    errors = np.nan_to_num([fit.stderr[name] for name in example.names], nan=0.02)  # none at a support's end
    assert (np.abs(found - example.values) < 4 * errors).all()


@pytest.mark.slow
def test_kl(example):
    p, q = example.values, example.values * 0.875
    q = q if example.scipy(q).support()[1] >= example.scipy(p).support()[1] else example.values * 1.125
    with np.errstate(all="ignore"):  # SciPy's Laplace log-density is -inf where the density underflows
        expected = example.scipy(p).expect(
            lambda x: np.nan_to_num(example.log_density(p, x) - example.log_density(q, x))
        )
    assert float(sc.kl(example.text(p), example.text(q), digits=12)) == pytest.approx(expected, rel=1e-6)


@pytest.mark.slow
def test_export_to_c(example, tmp_path):
    example.model(example.values)["Y"].export("c", tmp_path)
    main = f"""
        y_cpd_model model;
        double y = {float(example.data[0])!r}, value;
        y_cpd_prepare(&model, &y_cpd_defaults);
        y_cpd_log_density(&model, 1, &y, &value, NULL);
        show(value);
    """
    expected = example.log_density(example.values, example.data[:1])
    assert_allclose(run_c(tmp_path, "y_cpd", main), expected, rtol=1e-12)


def test_a_self_test_passes_on_draws_next_to_1(tmp_path):
    Example("Beta").model([2, 0.1])["Y"].export("numpy", tmp_path)
    exported = runpy.run_path(str(tmp_path / "y_cpd_numpy.py"))
    assert max(exported["_TEST_DATA"]["Y"]) > 1 - 1e-9
    exported["self_test"]()


def test_export_to_numpy(example, tmp_path):
    example.model(example.values)["Y"].export("numpy", tmp_path)
    found = runpy.run_path(str(tmp_path / "y_cpd_numpy.py"))["log_density"]({"Y": example.data})
    assert_allclose(found, example.log_density(example.values, example.data), rtol=1e-11)


def test_a_variable_of_sympy_stats_keeps_its_meaning(example):
    arguments = example.arguments[: len(example.arguments) - len(example.family.defaults)]
    name = {"InverseGamma": "GammaInverse", "InverseGaussian": "Wald"}.get(
        example.family.name, example.family.name
    )
    if not hasattr(sympy_stats, name):
        pytest.skip("sympy.stats lacks it")
    variable = getattr(sympy_stats, name)("Y", *map(sp.Rational, arguments))
    x = sp.Rational(example.data[0])
    found = read_distribution(variable)
    assert found.family == example.family.name
    assert float(found.density(x)) == pytest.approx(float(sympy_stats.density(variable)(x)), rel=1e-12)
