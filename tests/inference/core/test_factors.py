"""Every family, and awkward formulas among their arguments, against SciPy."""

import numpy as np
import pytest
from scipy import special, stats

from tests.inference.models import close, hmm, model

U = np.array([0.5, 1.25, 2.5, 3.0])
REALS, COUNTS = np.array([0.2, 0.7, 0.45, 0.9]), np.array([0, 2, 1, 3])

CASES = {
    "Normal(1/gamma(U + S), sqrt(U))": lambda s: stats.norm(1 / special.gamma(U + s), np.sqrt(U)),
    "Laplace(Abs(U - 2)^(1 + S), Max(U, 1))": lambda s: stats.laplace(
        abs(U - 2) ** (1 + s), np.maximum(U, 1)
    ),
    "Logistic(tanh(U), 1/binomial(U + 2, S))": lambda s: stats.logistic(
        np.tanh(U), 1 / special.binom(U + 2, s)
    ),
    "Cauchy(Piecewise((U, U > 1), (2, True))^(S + 1), 2)": lambda s: stats.cauchy(
        np.where(U > 1, U, 2) ** (s + 1), 2
    ),
    "StudentT(U, S, erfc(-U))": lambda s: stats.t(U, s, special.erfc(-U)),
    "Exponential(log(1 + exp(U - S)))": lambda s: stats.expon(scale=1 / np.log1p(np.exp(U - s))),
    "Gamma(U + S, 2^-U)": lambda s: stats.gamma(U + s, scale=2**-U),
    "Beta(U, 1/beta(U, 1 + S))": lambda s: stats.beta(U, 1 / special.beta(U, 1 + s)),
    "LogNormal(S*(U > 1), U)": lambda s: stats.lognorm(U, scale=np.exp(s * (U > 1))),
    "Uniform(-S, 1 + sin(U)^2)": lambda s: stats.uniform(-s, s + 1 + np.sin(U) ** 2),
    "Weibull(U, 1 + S)": lambda s: stats.weibull_min(1 + s, scale=U),
    "Poisson(exp(U - S))": lambda s: stats.poisson(np.exp(U - s)),
    "Binomial(3 + S, 1/(1 + exp(U)))": lambda s: stats.binom(3 + s, special.expit(-U)),
    "Density(r^a*x^(a - 1)*exp(-r*x)/gamma(a), x, 0, oo)": lambda s: stats.gamma(500, scale=0.001),
}


@pytest.mark.parametrize("formula", CASES)
def test_a_mixture_over_two_states(formula):
    counts = formula.startswith(("Poisson", "Binomial"))
    network = model(
        {"a": 500, "r": 1000},
        S={"states": 2, "cpd": [0.25, 0.75]},
        U={"input": True},
        Y={"parents": ["S", "U"], "cpd": formula},
    )
    values = COUNTS if counts else REALS
    log_densities = [
        (CASES[formula](s).logpmf if counts else CASES[formula](s).logpdf)(values) for s in (0, 1)
    ]
    expected = special.logsumexp(np.array(log_densities) + np.log([[0.25], [0.75]]), axis=0).sum()
    close(network.loglik({"U": U, "Y": values}, backend="numpy"), expected, 1e-11)


def test_a_partly_missing_vector_whose_arguments_hold_functions():
    emission = {
        "size": 2,
        "parents": ["S", "U"],
        "cpd": "MultivariateNormal([0, exp(U)], [[1, 0.5], [0.5, 2]])",
    }
    data = {"Y": [[0.3, None], [None, 1.5]], "U": [0, 1]}
    expected = stats.norm.logpdf(0.3) + stats.norm.logpdf(1.5, np.e, np.sqrt(2))
    close(hmm(emission, U={"input": True}).loglik(data), expected)


def test_a_logistic_chance_of_parameters_keeps_its_complement():
    trials = model({"b": 50}, Y={"cpd": "Binomial(10, 1/(1 + exp(-b)))"})
    close(trials.loglik({"Y": [9]}), np.log(10) - 50)
    close(trials.gradient({"Y": [9]})["b"], -1)
