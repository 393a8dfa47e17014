"""`Truncated`, `Mass` and `Normalised` through every layer, against SciPy."""

import runpy
from dataclasses import dataclass
from unittest import mock

import mpmath as mp
import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

import symbcpd as sc
from symbcpd.network.distributions.families import FAMILIES
from symbcpd.proof.networks import family_findings, prove_node
from tests.export.running import model, run_c
from tests.network.goodness import assert_fits

slow = pytest.mark.slow


@dataclass
class Peer:
    """The distribution between `lo` and `hi` whose log-density is `logs` plus a constant."""

    logs: object
    lo: float
    hi: float
    is_count: bool = False

    def mass(self, hi):
        if self.is_count:
            return np.exp(self.logs(np.arange(self.lo, hi + 1))).sum()
        return integrate.quad(lambda x: np.exp(self.logs(x)), self.lo, hi, epsabs=0, epsrel=1e-13, limit=200)[
            0
        ]

    def cdf(self, points):
        return np.array(list(map(self.mass, points))) / self.mass(self.hi)

    def loglik(self, values):
        return (self.logs(values) - np.log(self.mass(self.hi))).sum()


CASES = {
    "Truncated(Normal(a, b), -1, 2)": ((0.5, 1.5), lambda a, b: Peer(stats.norm(a, b).logpdf, -1, 2)),
    "Truncated(Poisson(a), 1, oo)": ((0.3,), lambda a: Peer(stats.poisson(a).logpmf, 1, 99, True)),
    "Mass(a*(1 - a)^k, k, 0, oo)": ((0.2,), lambda a: Peer(stats.geom(a, loc=-1).logpmf, 0, 999, True)),
    "Normalised(exp(a*x^2 + b*x - x^4), x)": (
        (2.5, 0.3),
        lambda a, b: Peer(lambda x: a * x**2 + b * x - x**4, -5, 5),
    ),
    "Normalised(x^(a - 1)*exp(-b*x), x, 0, oo)": (
        (2.5, 2),
        lambda a, b: Peer(stats.gamma(a, 0, 1 / b).logpdf, 0, 40),
    ),
    "Normalised(Mass(a^k/factorial(k)^b, k, 0, oo))": (
        (4, 0.7),
        lambda a, b: Peer(lambda k: k * np.log(a) - b * special.gammaln(k + 1), 0, 200, True),
    ),
    "Mass(tanh(a/2)*exp(-a*Abs(k)), k, -oo, oo)": (
        (0.3,),
        lambda a: Peer(stats.dlaplace(a).logpmf, -200, 200, True),
    ),
    "Truncated(Gamma(a, b), 2, oo)": ((3, 2), lambda a, b: Peer(stats.gamma(a, 0, b).logpdf, 2, 150)),
    "Truncated(NegativeBinomial(a, b), 2, 30)": (
        (2, 0.3),
        lambda a, b: Peer(stats.nbinom(a, b).logpmf, 2, 30, True),
    ),
    "Truncated(VonMises(a, b), -1, 2)": ((0.5, 2), lambda a, b: Peer(stats.vonmises(b, a).logpdf, -1, 2)),
}
every_case = pytest.mark.parametrize(
    "cpd", [pytest.param(x, marks=[slow] * (at not in (1, 2))) for at, x in enumerate(CASES)]
)


def alone(cpd):
    return model(dict(zip("ab", CASES[cpd][0], strict=False)), Y={"cpd": cpd})


@pytest.mark.slow
@every_case
def test_sampling_likelihood_gradient_and_fit(cpd):
    (values, peer), own = CASES[cpd], alone(cpd)
    assert_fits(own, peer(*values).cdf)
    y = np.asarray(own.sample(1000, seed=1)["Y"])
    steps = 1e-5 * np.eye(len(values))
    slopes = [(peer(*values + h).loglik(y) - peer(*values - h).loglik(y)) / 2e-5 for h in steps]
    assert own.loglik({"Y": y}) == pytest.approx(peer(*values).loglik(y), rel=1e-11)
    assert_allclose(list(own.gradient({"Y": y}).values()), slopes, rtol=1e-5, atol=1e-4)
    fit = own.fit({"Y": y}, restarts=0)
    assert fit.loglik == pytest.approx(peer(*fit.model.parameters.values()).loglik(y), rel=1e-10)
    assert all(abs(fit.model.parameters[x] - own.parameters[x]) < 4 * fit.stderr[x] for x in own.parameters)


@slow
@pytest.mark.parametrize("cpd", [*list(CASES)[2:6], list(CASES)[8]])
def test_exports_find_the_constant_for_other_parameters(cpd, tmp_path):
    values, y = np.array(CASES[cpd][0]) * 1.25, np.array([2.0, 3.0])
    alone(cpd)["Y"].export("numpy", tmp_path, name="y")
    exported = runpy.run_path(str(tmp_path / "y_numpy.py"))["log_density"]
    found = exported({"Y": y}, dict(zip("ab", values, strict=False)))
    assert found.sum() == pytest.approx(CASES[cpd][1](*values).loglik(y), rel=1e-11)
    alone(cpd)["Y"].export("c", tmp_path, name="y")
    run_c(tmp_path, "y")


@slow
@pytest.mark.parametrize(
    ("cpd", "cdf"),
    [
        ("Truncated(Normal(0, 1), 40, oo)", stats.truncnorm(40, np.inf).cdf),
        ("Truncated(Normal(0, 1), 1.5, 4)", stats.truncnorm(1.5, 4).cdf),  # both ways of drawing are common
        ("Truncated(Normal(5, 1), -1e-9, 1e-9)", stats.uniform(-1e-9, 2e-9).cdf),
        ("Truncated(Geometric(0.001), 100000, oo)", stats.geom(0.001, loc=99_999).cdf),
        (
            "Truncated(Poisson(1e-4), 1, oo)",
            lambda k: 1 - stats.poisson(1e-4).sf(k) / stats.poisson(1e-4).sf(0),
        ),
        ("Mass(1/(zeta(1.5)*k^1.5), k, 1, oo)", lambda k: 1 - special.zeta(1.5, k + 1) / special.zeta(1.5)),
        ("Mass(exp(-5000)*5000^k/factorial(k), k, 0, oo)", stats.poisson(5000).cdf),
        (
            "Normalised(1/(1 + x^3 + exp(-x)), x, 0, oo)",
            Peer(lambda x: -np.log(1 + x**3 + np.exp(-x)), 0, np.inf).cdf,
        ),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_sampling_in_far_tails(cpd, cdf):
    assert_fits(model(Y={"cpd": cpd}), cdf)


@pytest.mark.parametrize(
    ("formula", "u", "logs", "ends"),
    [
        ("exp(U*x^2 - x^4), x", 400, lambda x: -((x**2 - 200) ** 2), (13.5, 15)),
        ("exp(x)*(1 - x^2)^U, x, -1, 1", -0.75, None, None),
    ],
    ids=["narrow peaks", "singular ends"],
)
@pytest.mark.parametrize("backend", ["numpy", pytest.param("native", marks=slow)])
def test_a_constant_that_depends_on_a_parent(formula, u, logs, ends, backend):
    own = model(U={"input": True}, Y={"parents": ["U"], "cpd": f"Normalised({formula})"})
    if logs:
        y, expected = 14.1, Peer(logs, *ends).loglik(np.array(14.1)) - np.log(2)
    else:
        total = integrate.quad(np.exp, -1, 1, weight="alg", wvar=(u, u))[0]
        y, expected = 0.5, 0.5 + u * np.log(0.75) - np.log(total)
    assert own.loglik({"U": [u], "Y": [y]}, backend=backend) == pytest.approx(expected, abs=1e-10)


@slow
def test_a_constant_that_diverges_is_an_error():
    own = model(
        U={"input": True}, Y={"parents": ["U"], "cpd": "Normalised(1/(1 + x + x^(3 - U^2)), x, 0, oo)"}
    )
    with pytest.raises(sc.ModelError, match="row 2"):
        own.loglik({"U": [0, 2], "Y": [1, 1]})
    with pytest.raises(sc.LimitError, match="no closed form"):
        own.loglik({"U": [0], "Y": [1]}, exact=True)
    with pytest.raises(sc.ModelError, match="a is -1"):
        alone("Normalised(x^(a - 1)*exp(-b*x), x, 0, oo)").with_parameters(a=-1)


def test_a_constant_is_a_closed_form_where_one_is_proved():
    y = sp.Symbol("Y")
    assert model(Y={"cpd": "Normalised(exp(-x^4), x)"})["Y"].cpd == 2 * sp.exp(-(y**4)) / sp.gamma(
        sp.S(1) / 4
    )


@pytest.mark.slow
@every_case
def test_the_mass_is_proved(cpd):
    network = alone(cpd).network
    assert prove_node(network, network.nodes["Y"], seconds=60).verdict == "proved"


@slow
@pytest.mark.parametrize("name", [name for name, family in FAMILIES.items() if family.tails])
def test_each_familys_tails_are_proved_to_be_its_own(name):
    assert {each.verdict for each in family_findings(f"left-truncated {name}")} == {"proved"}


def test_a_fit_moves_an_end_up_to_the_data():
    own = model({"k": 3, "lo": 2}, Y={"cpd": "Truncated(Exponential(k), lo, oo)"})
    y = np.asarray(own.sample(200, seed=0)["Y"])
    found = own.with_parameters(k=None, lo=None).fit({"Y": y}, seed=0).model.parameters
    assert_allclose([found["lo"], found["k"]], [y.min(), 1 / (y.mean() - y.min())], rtol=1e-4)


@slow
def test_a_fit_moves_the_end_of_a_normalised_formula_up_to_the_data():
    y = abs(np.random.default_rng(0).normal(0.7, 0.5, 150))
    found = model({"m": 0.3, "lo": -1}, Y={"cpd": "Truncated(SkewNormal(m, 1, 2), lo, oo)"}).fit({"Y": y})
    best = optimize.minimize_scalar(
        lambda m: -(stats.skewnorm.logpdf(y, 2, m) - stats.skewnorm.logsf(y.min(), 2, m)).sum(), (-1, 0)
    )
    assert found.converged
    assert found.loglik == pytest.approx(-best.fun, abs=1e-7)


@slow
def test_the_moments_of_a_count_whose_constant_depends_on_a_state():
    cpd, k = "Normalised(Mass(r[Z]^k/factorial(k)^1.3, k))", np.arange(200)
    own = model({"r": [2, 5]}, Z={"states": 2, "cpd": [0.4, 0.6]}, Y={"parents": ["Z"], "cpd": cpd})
    masses = [0.4, 0.6] @ special.softmax(k * np.log([[2], [5]]) - 1.3 * special.gammaln(k + 1), 1)
    assert own.query("Y")["Y"].mean == pytest.approx(masses @ k, rel=1e-11)


@pytest.mark.parametrize("lo", [-4, pytest.param("-oo", marks=slow)])
def test_a_hidden_count_may_be_negative(lo):
    k = np.arange(-4 if lo == -4 else -200, 5)
    weights = 2.0**k * stats.norm.pdf(-3, k)
    own = model(K={"cpd": f"Normalised(Mass(2^k, k, {lo}, 4))"}, Y={"parents": ["K"], "cpd": "Normal(K, 1)"})
    found = own.query("K", {"Y": -3})["K"]
    assert abs(found.mean - weights @ k / weights.sum()) < 4 * found.stderr + 1e-12


def test_a_count_without_a_mean_is_not_given_one():
    found = model(Y={"cpd": "Mass(1/(zeta(2)*k^2), k, 1, oo)"}).query("Y")["Y"]
    assert found.stderr == np.inf


@pytest.mark.parametrize("method", ["quadrature", pytest.param("importance", marks=slow)])
def test_a_hidden_angle_is_integrated_over_one_period(method):
    own = model(A={"cpd": "VonMises(0.1, 2)"}, Y={"parents": ["A"], "cpd": "Normal(cos(A), 0.1)"})
    joint = Peer(
        lambda a: stats.vonmises(2, 0.1).logpdf(a) + stats.norm.logpdf(0.9, np.cos(a), 0.1), 0, 2 * np.pi
    )
    found = own.query("A", {"Y": 0.9}, method=method).loglik
    assert abs(found - np.log(joint.mass(2 * np.pi))) < 4 * found.stderr + 1e-12


@slow
def test_a_typed_beta_binomial_keeps_a_small_shape_beside_many_trials():
    n, a, b = 64337792, 5673394894.379694, 5.337550047557436
    cpd, given = "Mass(binomial(N, k)*beta(k + A, N - k + B)/beta(A, B), k, 0, N)", {"N": n, "A": a, "B": b}
    with mock.patch("symbcpd.divergence.densities.check_network"):  # it would try the inputs at -1
        own = model(**{x: {"input": True} for x in given}, Y={"parents": [*given], "cpd": cpd})
    with mp.workdps(50):
        right = float(mp.log(mp.beta(n + mp.mpf(a), b) / mp.beta(a, b)))
    assert own.loglik({"Y": [n], **{x: [value] for x, value in given.items()}}) == pytest.approx(
        right, abs=1e-10
    )
