import mpmath
import numpy as np
import pytest
import sympy as sp
from scipy import stats
from sympy import stats as symbolic_stats

from symbcpd.errors import Error
from symbcpd.kernels.callables import vectorise
from symbcpd.network.reading import read_distribution

x, y, z = sp.symbols("x y z")
PEERS = {
    "Normal(1, 2)": stats.norm(1, 2),
    "Laplace(1, 2)": stats.laplace(1, 2),
    "Logistic(1, 0.5)": stats.logistic(1, 0.5),
    "Cauchy(1, 2)": stats.cauchy(1, 2),
    "StudentT(3)": stats.t(3),
    "StudentT(4001, 1, 2)": stats.t(4001, 1, 2),
    "Exponential(2)": stats.expon(scale=0.5),
    "Gamma(2.5, 3)": stats.gamma(2.5, scale=3),
    "Gamma(1, 3)": stats.gamma(1, scale=3),
    "Beta(1, 3.5)": stats.beta(1, 3.5),
    "Beta(2, 0.5)": stats.beta(2, 0.5),
    "LogNormal(0.5, 2)": stats.lognorm(2, scale=np.exp(0.5)),
    "Uniform(-1, 3)": stats.uniform(-1, 4),
    "Weibull(2, 1.5)": stats.weibull_min(1.5, scale=2),
    "Poisson(180)": stats.poisson(180),
    "Poisson(0)": stats.poisson(0),
    "Binomial(7, 0.3)": stats.binom(7, 0.3),
    "Binomial(7, 1)": stats.binom(7, 1),
    "Binomial(100000, 0.001)": stats.binom(10**5, 1e-3),
    "Density(exp(-x), x, 0, oo)": stats.expon(),
}


@pytest.mark.parametrize(("text", "peer"), PEERS.items(), ids=PEERS)
def test_each_family_agrees_with_scipy(text, peer):
    distribution = read_distribution(text)
    count = distribution.kind == "count"
    points = [-1, 0, 1, 7, 8, 200] if count else [-600, -1, 0, 0.25, 0.9, 3, 600]
    with np.errstate(all="ignore"):
        expected = peer.logpmf(points) if count else peer.logpdf(points)
    found = vectorise([x], distribution.log_density(x))(points)
    np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-12)
    if text != "Poisson(0)" and text != "Binomial(7, 1)":
        np.testing.assert_allclose(
            vectorise([x], distribution.density(x))(points), np.exp(expected), rtol=1e-6
        )
    if distribution.mean is not None:
        moments = [float(distribution.mean), float(distribution.variance)]
        np.testing.assert_allclose(moments, [peer.mean(), peer.var()], rtol=1e-10)


def test_a_mixture_far_from_every_component_does_not_underflow():
    mixture = read_distribution("Mixture([0.3, 0.7, 0], [Normal(0, 1), Normal(1, 0.5), Normal(90, 1)])")
    expected = mpmath.log(0.3 * mpmath.npdf(90) + 0.7 * mpmath.npdf(90, 1, 0.5))
    assert vectorise([x], mixture.log_density(x))(90) == pytest.approx(float(expected), rel=1e-14)
    assert (mixture.mean, mixture.variance) == (sp.Rational(7, 10), sp.Rational(137, 200))


@pytest.mark.parametrize("present", [(1, 1, 1), (1, 0, 1), (0, 1, 1), (0, 0, 1)])
def test_a_partly_missing_vector_has_its_marginal_density(present):
    mean, covariance = np.array([0, 1, -1]), np.array([[2, 0.5, 0.3], [0.5, 1, 0.25], [0.3, 0.25, 3]])
    vector = read_distribution(f"MultivariateNormal({mean.tolist()}, {covariance.tolist()})")
    known = np.array(present, dtype=bool)
    point = np.where(known, [0.3, -2, 4], np.nan)
    formula = vector.log_density((x, y, z), present=[sp.S(bool(flag)) for flag in known])
    expected = stats.multivariate_normal(mean[known], covariance[np.ix_(known, known)]).logpdf(point[known])
    assert vectorise([x, y, z], formula)(*point) == pytest.approx(expected, rel=1e-13)
    if known.all():
        assert vectorise([x, y, z], vector.density((x, y, z)))(*point) == pytest.approx(np.exp(expected))


def test_a_point_mass_outranks_a_density():
    mixture = read_distribution("Mixture([0.25, 0.75], [Normal(0, 0), Normal(0, 1)])")
    found = vectorise([x], mixture.ranked(x))([0, 1])
    np.testing.assert_allclose(found, [[1, np.log(0.25)], [0, np.log(0.75) + stats.norm.logpdf(1)]])


@pytest.mark.parametrize(
    ("given", "text"),
    [
        (symbolic_stats.Normal("n", 0.1, y), "Normal(0.1, y)"),
        (symbolic_stats.Weibull("w", 2, 3), "Weibull(2, 3)"),
        (symbolic_stats.Binomial("b", 5, sp.S.Half), "Binomial(5, 1/2)"),
        (symbolic_stats.Poisson("k", 2), "Poisson(2)"),
        (symbolic_stats.Rayleigh("r", 1), "Density(u*exp(-u^2/2), u, 0, oo)"),
        (
            symbolic_stats.MultivariateNormal("m", [0, 1], [[2, 1], [1, 2]]),
            "MultivariateNormal([0, 1], [[2, 1], [1, 2]])",
        ),
        (sp.exp(-abs(z)) / 2, "Density(exp(-Abs(x))/2, x, -oo, oo)"),
        (sp.exp(-sp.Symbol("t", positive=True)), "Density(exp(-x), x, 0, oo)"),
        (sp.Lambda(z, y * sp.exp(-2 * y * abs(z))), "y*exp(-2*y*Abs(x))"),
    ],
    ids=str,
)
def test_sympy_objects_are_distributions(given, text):
    assert read_distribution(given) == read_distribution(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Normal(0, -1)", "sd is -1"),
        ("Normal(0)", r"Normal\(mean, sd\)"),
        ("Normal(1/0, 1)", "finite real"),
        ("Normal(oo, 1)", "finite real"),
        ("Normal(0, sqrt(-1))", "finite real"),
        ("Gamma(0, 1)", "shape is 0"),
        ("Uniform(2, 1)", "b - a"),
        ("Binomial(2.5, 0.5)", "whole number"),
        ("Binomial(2, 1.5)", "at most 1"),
        ("Mixture([0.5, 0.6], [Normal(0, 1), Normal(1, 1)])", "sum to 1.1"),
        ("Mixture([1.5, -0.5], [Normal(0, 1), Normal(1, 1)])", "weight is -0.5"),
        ("Mixture([0.5, 0.5], [Normal(0, 1), Poisson(1)])", "different kinds"),
        ("MultivariateNormal([0, 0], [[1, 2], [2, 1]])", "semidefinite"),
        ("MultivariateNormal([0, 0], [[1, 0.5], [0, 1]])", "symmetric"),
        ("Density(1, x, 1, 0)", "hi - lo"),
        ("normal(0, 1)", "Did you mean 'Normal'"),
        ("2*Normal(0, 1)", "a distribution stands"),
        ("3", "not a distribution"),
    ],
)
def test_bad_distributions_are_refused(text, cause):
    with pytest.raises(Error, match=cause):
        read_distribution(text)
