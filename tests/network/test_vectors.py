"""The Dirichlet, multinomial and multivariate t families through every layer, against SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sympy import stats as sympy_stats

from symbcpd.network.reading import read_distribution
from symbcpd.proof.networks import prove_node
from tests.export.running import model
from tests.network.goodness import assert_fits

SHAPE = np.array([[2, 0.5, 0], [0.5, 1, 0.2], [0, 0.2, 3]])
CASES = {
    "Dirichlet(a)": ({"a": [2, 0.5, 6]}, lambda y, a: stats.dirichlet(a).logpdf(y.T), stats.beta(2.5, 6)),
    "Multinomial(12, p)": (
        {"p": [0.2, 0.5, 0.3]},
        lambda y, p: (
            stats.multinomial(12, [0.2, 0.5, 0.3]).logpmf(y) + y @ np.log(p / np.array([0.2, 0.5, 0.3]))
        ),
        stats.binom(12, 0.7),
    ),
    "MultivariateT(m, S, nu)": (
        {"m": [1, 2, 3], "S": SHAPE, "nu": 4},
        lambda y, m, S, nu: stats.multivariate_t(m, (S + S.T) / 2, nu).logpdf(y),
        stats.t(4, 3, 2),
    ),
}
"""The parameters, the log-density, and the distribution of the sum of the first two elements."""
every_family = pytest.mark.parametrize("cpd", CASES)


def alone(cpd):
    return model(CASES[cpd][0], Y={"cpd": cpd})


@every_family
def test_likelihood_gradient_and_fit(cpd):
    values, log_density, _ = CASES[cpd]
    values, data = (
        {name: np.array(each, float) for name, each in values.items()},
        alone(cpd).sample(2000, seed=1),
    )
    loglik = lambda **changed: log_density(np.asarray(data["Y"]), **values | changed).sum()  # noqa: E731
    assert alone(cpd).loglik(data) == pytest.approx(loglik(), rel=1e-12)
    fit = alone(cpd).with_parameters(**dict.fromkeys(values)).fit(data, seed=0, restarts=0)
    for name, slopes in alone(cpd).gradient(data).items():
        step = 1e-6 * np.cos(np.indices(np.shape(slopes)).sum(axis=0))
        change = loglik(**{name: values[name] + step}) - loglik(**{name: values[name] - step})
        assert np.sum(slopes * step) == pytest.approx(change / 2, rel=1e-4)
        assert (np.abs(fit.model.parameters[name] - values[name]) < 4 * fit.stderr[name]).all()


@every_family
def test_sampling(cpd):
    assert_fits(alone(cpd), CASES[cpd][2].cdf, lambda drawn: drawn[:, 0] + drawn[:, 1])


@pytest.mark.slow
def test_a_multivariate_t_shares_one_scale_among_its_elements():
    def radius(drawn):
        return ((drawn - [1, 2, 3]) @ np.linalg.inv(SHAPE) * (drawn - [1, 2, 3])).sum(axis=1) / 3

    assert_fits(alone("MultivariateT(m, S, nu)"), stats.f(3, 4).cdf, radius)


@pytest.mark.parametrize(
    ("cpd", "value", "expected"),
    [
        ("Dirichlet(a)", [np.nan, 0.1, np.nan], stats.beta(0.5, 8).logpdf(0.1)),
        ("Dirichlet(a)", [0.2, np.nan, 0.7], stats.dirichlet([2, 0.5, 6]).logpdf([0.2, 0.1, 0.7])),
        ("Dirichlet(a)", [0.2, 0.2, 0.7], -np.inf),
        ("Multinomial(12, p)", [np.nan, 3, np.nan], stats.binom(12, 0.5).logpmf(3)),
        ("Multinomial(12, p)", [7, np.nan, 7], -np.inf),
        ("Multinomial(12, p)", [1, 2, 3], -np.inf),
        (
            "MultivariateT(m, S, nu)",
            [np.nan, 0, 9],
            stats.multivariate_t([2, 3], SHAPE[1:, 1:], 4).logpdf([0, 9]),
        ),
    ],
)
def test_missing_elements_are_integrated_out(cpd, value, expected):
    data = {"Y": np.array([value, [np.nan] * 3])}
    assert alone(cpd).loglik(data, backend="numpy") == pytest.approx(expected, rel=1e-12)


@every_family
def test_the_mass_is_proved(cpd):
    network = alone(cpd).network
    findings = prove_node(network, network.nodes["Y"]).findings
    assert {each.verdict for each in findings} == {"proved"}
    assert any("mass 1" in each.subject and each.proof for each in findings)


@pytest.mark.parametrize(
    ("variable", "text"),
    [
        (sympy_stats.MultivariateBeta("Y", [2, 3]), "Dirichlet([2, 3])"),
        (sympy_stats.Multinomial("Y", 3, [0.25, 0.75]), "Multinomial(3, [0.25, 0.75])"),
        (
            sympy_stats.MultivariateT("Y", [0, 1], [[2, 1], [1, 2]], 5),
            "MultivariateT([0, 1], [[2, 1], [1, 2]], 5)",
        ),
    ],
)
def test_variables_of_sympy_stats(variable, text):
    assert read_distribution(variable) == read_distribution(text)
    assert model(Y={"cpd": variable}).network.nodes["Y"].size == 2


@pytest.mark.slow
def test_a_hidden_dirichlet_has_its_conjugate_posterior():
    counts = {"parents": ["P"], "size": 3, "cpd": "Multinomial(100, P)"}
    following = {"parents": ["P"], "states": 3, "cpd": "Categorical(P)"}
    found = model(P={"cpd": "Dirichlet([1, 2, 3])"}, Y=counts, C=following).query(
        ["P", "C"], {"Y": [50, 30, 20]}
    )
    assert_allclose(
        [found["P"].mean, found["C"].probabilities], [np.array([51, 32, 23]) / 106] * 2, rtol=1e-9
    )
    assert found.loglik == pytest.approx(stats.dirichlet_multinomial([1, 2, 3], 100).logpmf([50, 30, 20]))


@pytest.mark.slow
def test_a_report_finds_the_largest_error_of_a_vector():
    own = model(
        {"a": [[1, 2], [5, 4]]},
        S={"states": 2, "cpd": [0.5, 0.5]},
        Y={"parents": ["S"], "cpd": "Dirichlet(a[S])"},
    )
    assert f"{np.exp(-72) * stats.beta(5, 4).pdf(4 / 7):.2e}" in str(own.report())  # one bump's leak
