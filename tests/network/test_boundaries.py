"""Formulas and likelihoods where an end cuts nothing off, at a support's end, and at very large counts."""

import math
import runpy

import numpy as np
import pytest
from scipy import stats

import symbcpd as sc
from symbcpd.kernels.special import incomplete
from tests.oracles.families import LOG_DENSITY, mp


def node(cpd, **parameters):
    return sc.Model.from_dict({"parameters": parameters, "nodes": {"Y": {"cpd": cpd}}})


def at(formula, **values):
    return formula.subs({each: values[each.name] for each in formula.free_symbols})


@pytest.mark.parametrize(
    "cpd, end, value, expected",
    [
        ("Truncated(Poisson(2), a, oo)", 0, 1, stats.poisson(2).pmf(1)),
        ("Truncated(Binomial(50, 1/2), a, oo)", 0, 20, stats.binom(50, 0.5).pmf(20)),
        ("Truncated(Binomial(50, 1/2), 0, a)", 50, 20, stats.binom(50, 0.5).pmf(20)),
        ("Truncated(NegativeBinomial(3, 1/2), a, oo)", 0, 0, 1 / 8),
        ("Truncated(LogNormal(0, 1), a, 1)", 0, 1, 2 * stats.norm.pdf(0)),
        ("Truncated(LogNormal(0, 1), a, 1)", 0, 0, 0),
        ("Truncated(InverseGamma(2, 1), a, 1)", 0, 1, 1 / 2),
        ("Truncated(InverseGamma(2, 1), a, 1)", 0, 0, 0),
    ],
)
def test_an_end_may_cut_nothing_off(cpd, end, value, expected):
    model, data = node(cpd, a=end), {"Y": [value]}
    assert float(at(model["Y"].cpd, a=end, Y=value)) == pytest.approx(expected, rel=1e-12)
    assert math.exp(model.loglik(data)) == pytest.approx(expected, rel=1e-12)
    assert math.exp(model.loglik(data, exact=True)) == pytest.approx(expected, rel=1e-12)


def test_zero_is_impossible_where_the_constant_is_an_integral():
    model = node("Truncated(InverseGaussian(1, 1), 0, 1)")
    assert at(model["Y"].cpd, Y=0) == 0
    assert model.loglik({"Y": [0.0]}) == -math.inf


@pytest.mark.slow
def test_a_constant_log_gamma_has_digits_in_high_precision(tmp_path):
    (path,) = node("Density((1 + x^2)^(-a)/beta(a - 1/2, 1/2), x)", a=1)["Y"].export("numpy", tmp_path)
    assert runpy.run_path(str(path))["density"]({"Y": 1.0}) == pytest.approx(stats.cauchy.pdf(1), rel=1e-12)


@pytest.mark.parametrize(
    "cpd, family, value, arguments",
    [
        ("Mass(a^k*exp(-a)/factorial(k), k)", "Poisson", 10**14 + 10**7, {"a": 10**14}),
        (
            "Density(x^(a - 1)*(1 - x)^(b - 1)/beta(a, b), x, 0, 1)",
            "Beta",
            0.25,
            {"a": 250_000, "b": 750_000},
        ),
        (
            "Mass(binomial(n, k)*beta(k + a, n - k + a)/beta(a, a), k, 0, n)",  # which is computed again
            "BetaBinomial",
            0,
            {"n": 10**12, "a": 1},
        ),
    ],
)
@pytest.mark.slow
def test_a_typed_formula_keeps_its_digits_at_large_counts(cpd, family, value, arguments):
    numbers = [value, *arguments.values(), *[1] * (family == "BetaBinomial")]
    with mp.workdps(60):
        expected = float(LOG_DENSITY[family](*map(mp.mpf, numbers)))
    assert node(cpd, **arguments).loglik({"Y": [value]}) == pytest.approx(expected, rel=1e-12)


def test_numpy_computes_the_tails_of_many_rows_at_once(monkeypatch):
    calls, integral = [], incomplete.half_line
    monkeypatch.setattr(incomplete, "half_line", lambda *each: calls.append(1) or integral(*each))
    nodes = {"X": {"input": True}, "Y": {"parents": ["X"], "cpd": "Truncated(Gamma(2, X), 1, oo)"}}
    x, y = np.linspace(1, 2, 50), np.linspace(1, 9, 50)
    found = sc.Model.from_dict({"nodes": nodes}).compile(backend="numpy").loglik({"X": x, "Y": y})
    whole = stats.gamma(2, scale=x)
    assert found == pytest.approx((whole.logpdf(y) - whole.logsf(1)).sum(), rel=1e-12)
    assert 0 < len(calls) < 5


@pytest.mark.slow
def test_a_fit_that_leaves_a_formulas_range_says_so():
    with pytest.raises(sc.ModelError, match=r"the fit reached values.*negative"):
        node("Density((1 + a*x)/2, x, -1, 1)", a=0.2).fit({"Y": [0.5, 0.7, 0.9, -0.1, 0.8]}, restarts=0)


def test_a_parent_may_make_a_point_mass():
    nodes = {"X": {"states": [0, 1], "cpd": [0.5, 0.5]}, "Y": {"parents": ["X"], "cpd": "Normal(0, X)"}}
    cpd = sc.Model.from_dict({"nodes": nodes})["Y"].cpd
    assert at(cpd, X=0, Y=1) == 0
    assert float(at(cpd, X=1, Y=1)) == pytest.approx(stats.norm.pdf(1))


@pytest.mark.slow
def test_an_export_has_a_value_where_gamma_is_about_to_overflow(tmp_path):
    cpd = "Density(x^(a - 1)*(1 - x)^(b - 1)*gamma(a + b)/(gamma(a)*gamma(b)), x, 0, 1)"
    (path,) = node(cpd, a=100, b=71.5)["Y"].export("numpy", tmp_path)
    found = runpy.run_path(str(path))["log_density"]({"Y": 0.5})
    assert found == pytest.approx(stats.beta(100, 71.5).logpdf(0.5), rel=1e-11)


def test_a_binomial_coefficient_keeps_its_digits_next_to_n():
    assert sc.lambdify(["n", "k"], "binomial(n, k)")(1e11, 1e11 - 1) == pytest.approx(1e11, rel=1e-12)


@pytest.mark.slow
def test_a_truncated_angle_may_be_very_concentrated():
    nodes = {"K": {"input": True}, "Y": {"parents": ["K"], "cpd": "Truncated(VonMises(1, K), 1, 2)"}}
    found = sc.Model.from_dict({"nodes": nodes}).loglik({"K": [1e14], "Y": [1 + 2**-23]})
    assert found == pytest.approx(stats.halfnorm(scale=1e-7).logpdf(2**-23), rel=1e-8)
