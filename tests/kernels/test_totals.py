"""Normalising constants in floats, against closed forms, mpmath and plain sums."""

import runpy

import mpmath as mp
import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import special, stats

import symbcpd as sc
from symbcpd.kernels.callables import vectorise
from symbcpd.symbolic.totals import log_total
from tests.export.running import model, run_c
from tests.searches.families import RUNNERS, Trial, is_available

slow = pytest.mark.slow
x, a, b = sp.symbols("x a b", real=True)
oo = sp.oo
HIDDEN = "exp(-x^4) + exp(-x^6 + 2*U*x^3 - U^2), x"


def under_input(formula):
    return model(U={"input": True}, Y={"parents": ["U"], "cpd": f"Normalised({formula})"})


def hidden_total(u):
    peak = mp.quad(lambda t: mp.exp(-(t**2)) / (3 * mp.cbrt(t + u) ** 2), [-9, 0, 9])
    return float(2 * mp.gamma(1.25) + peak)


def test_a_wide_peak_does_not_hide_a_narrow_one():
    found = under_input(HIDDEN).loglik({"U": [1000], "Y": [0]})
    assert found == pytest.approx(-np.log(hidden_total(1000)), abs=1e-11)


@slow
@pytest.mark.parametrize(
    ("formula", "lo", "hi", "is_sum", "values", "total"),
    [
        ("x**(a - 1)*exp(-b*x)", 0, oo, False, (0.1, 3), lambda a, b: mp.gamma(a) / b**a),
        ("(b**2 - x**2)**a", -b, b, False, (0.25, 3), lambda a, b: b ** (2 * a + 1) * mp.beta(0.5, a + 1)),
        ("(x - 1)**a*(2 - x)**b", 1, 2, False, (-0.75, -0.5), lambda a, b: mp.beta(a + 1, b + 1)),
        ("(1 + b*x**2)**-a", -oo, oo, False, (0.6, 2), lambda a, b: mp.beta(0.5, a - 0.5) / mp.sqrt(b)),
        ("exp(-Abs(x - b)**a)", -oo, oo, False, (1.5, 7), lambda a, b: 2 * mp.gamma(1 + 1 / a)),
        ("exp(a*x)/(1 + exp(x))**b", -oo, oo, False, (1, 1.1), lambda a, b: mp.beta(a, b - a)),
        (
            "exp(b*x - a*sqrt(1 + x**2))", -oo, oo, False, (2, 1.99),
            lambda a, b: 2 * a * mp.besselk(1, mp.sqrt(a**2 - b**2)) / mp.sqrt(a**2 - b**2),
        ),
        (  # a kink and a peak that the formula lacks, and its derivatives have
            "exp(a*Abs(x - 1) - x**4) + b*exp(-10**4*(x - 30)**2)", -oo, oo, False, (0, 0),
            lambda a, b: mp.quad(lambda x: mp.exp(a * abs(x - 1) - x**4), [-5, 1, 5]) + b * mp.pi**0.5 / 100,
        ),
        (  # jumps that move
            "Piecewise((exp(a*x), x < b), (exp(-x), True))", -oo, oo, False, (2, 0.3),
            lambda a, b: mp.exp(a * b) / a + mp.exp(-b),
        ),
        (
            "Piecewise((2, Abs(x - a) < b), (1, True))*exp(-x)", 0, oo, False, (1, 1.5),
            lambda a, b: 2 - mp.exp(-a - b),
        ),
        ("b + sign(x**2 - a)", 0, 3, False, (2, 4), lambda a, b: 3 * b + 3 - 2 * mp.sqrt(a)),
        (
            "2 + sign(a*x**2 + x - b)", 0, 3, False, (0, 1),
            lambda a, b: 9 - 4 * b / (1 + mp.sqrt(1 + 4 * a * b)),
        ),
        ("(x + b)**-a", 0, oo, True, (1.5, 2), mp.zeta),
        ("gamma(x + a)/factorial(x)*b**x", 0, oo, True, (2.5, 0.999), lambda a, b: mp.gamma(a) / (1 - b)**a),
        ("binomial(2*x, x)*(a*b)**x", 0, oo, True, (0.12, 2), lambda a, b: 1 / mp.sqrt(1 - 4 * a * b)),
        ("binomial(50, x)*beta(x + a, 50 - x + b)", 0, 50, True, (0.5, 2), mp.beta),
        ("2**-x + exp(-(x - a)**2/b)", 0, oo, True, (2e5, 1e4), lambda a, b: 2 + mp.sqrt(mp.pi * b)),
        ("b*exp(-a*Abs(x))", -oo, oo, True, (0.01, 1), lambda a, b: b * mp.coth(a / 2)),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)  # fmt: skip
def test_a_total_and_its_derivatives(formula, lo, hi, is_sum, values, total):
    log = log_total(sp.sympify(formula, {"x": x, "a": a, "b": b}), x, sp.S(lo), sp.S(hi), is_sum)
    with mp.workdps(20):
        orders = ((0, 0), (1, 0), (0, 1))
        right = [
            float(mp.diff(lambda a, b: mp.log(total(a, b)), list(map(mp.mpf, values)), n)) for n in orders
        ]
    assert_allclose(
        vectorise([a, b], [log, log.diff(a), log.diff(b)])(*values), right, rtol=1e-10, atol=1e-10
    )


@slow
@pytest.mark.parametrize(
    ("formula", "u"),
    [
        (HIDDEN, 1e12),  # rounding is all that floats see of the peak
        ("exp(-x^4 - x) + 10^30*exp(-10^60*(x - U)^2), x", 1.3),
        ("exp(U*x^6/10^9 - x^4), x", 1),  # it diverges, far out
        ("Mass(1/(1 + k + U*log(1 + k)), k)", 1),
        ("Mass(2^(-k^1.1) + exp(-(k - U)^2), k)", 2e16),
        ("Mass(0.5^k/factorial(k)^U, k)", -1e-4),  # it diverges past the largest float
        ("exp(-x^4 - x) + exp(-(log(x) - U)^4)/x, x, 0, oo", 800),
        ("exp(-x^4 - x) + exp(-(log(x) - U)^4)/x, x, 0, oo", -720),
        ("Mass(exp(U*k - k^2), k)", 2e7),  # its log has too few digits left
        ("exp(sin(x)), x, 1 - U, 1 + U", 1e-10),
        ("exp(-x^4 - x)/(x - U)^2, x", 30.1),
        ("exp(-x^4 - x)/Abs(x - U), x", 7.3),
        ("(U - x^2)*exp(-x^4 - x), x", 1),
    ],
)
def test_a_constant_that_floats_cannot_give_is_an_error(formula, u):
    with pytest.raises(sc.ModelError, match="normalising constant"):
        under_input(formula).loglik({"U": [u], "Y": [1]})


@slow
def test_what_cannot_be_computed_is_refused(tmp_path):
    with pytest.raises(sc.LimitError, match="needs doubles"):
        under_input(HIDDEN)["Y"].export("c", tmp_path, dtype="float32")
    with pytest.raises(sc.LimitError, match="no bound on besselj"):
        under_input("besselj(0, U*x)^2*exp(-x^4), x").loglik({"U": [1], "Y": [0]})
    with pytest.raises(sc.LimitError, match="jumps at places"):
        log_total(sp.Piecewise((1, sp.sin(x) < a), (2, True)), x, sp.S(0), sp.S(9), False).diff(a)


@slow
@pytest.mark.parametrize(
    "formula",
    [
        "Piecewise((3, x <= a), (1, True)), x, a, oo",
        "Piecewise((0, x <= a), (1, x < a + 1), (2, True)), x, a, a + 1",
        "Piecewise((3, x/a < 1), (1, True))*Piecewise((1, x < a), (5, True)), x",
        "Max(0, 1 - (x - a)^2), x",
    ],
)
def test_the_gradient_at_jumps_that_meet(formula):
    network, step = model({"a": 0.3}, Y={"cpd": f"Normalised(exp(x - x^4)*{formula})"}), 1e-5
    up, down = (network.with_parameters(a=0.3 + each).loglik({"Y": [1]}) for each in (step, -step))
    assert network.gradient({"Y": [1]})["a"] == pytest.approx((up - down) / (2 * step), rel=1e-7)


@slow
def test_a_jump_without_a_comparison_gives_no_wrong_gradient():
    network = model({"a": 0.3}, Y={"cpd": "Normalised(exp(x - x^4)*(2 + Abs(x - a)/(x - a)), x)"})
    with pytest.raises(sc.ModelError, match="no derivative"):
        network.gradient({"Y": [1]})


@pytest.mark.parametrize(
    "cpd",
    [
        "Density(sqrt(b/pi)*exp(a*x - b*x^2)*exp(-a^2/(4*b)), x)",
        pytest.param("Normalised(exp(a*x - b*x^2), x)", marks=slow),
        pytest.param("Normalised(Mass(exp(a*k - b*k^2), k))", marks=slow),
    ],
)
def test_a_constant_that_cancels_the_rest_of_the_log_density(cpd):
    found = model({"a": 6e6, "b": 0.3}, Y={"cpd": cpd}).loglik({"Y": [1e7]})
    assert found == pytest.approx(np.log(0.3 / np.pi) / 2, abs=1e-12)


@slow
def test_a_truncated_beta_binomial_near_its_binomial_limit():
    network = model(
        U={"input": True}, Y={"parents": ["U"], "cpd": "Truncated(BetaBinomial(10, U, 3*U), 1, 5)"}
    )
    masses = stats.binom(10, 0.25).pmf(range(1, 6))
    assert network.loglik({"U": [1e12], "Y": [3]}) == pytest.approx(
        np.log(masses[2] / masses.sum()), abs=1e-10
    )


@slow
def test_a_coefficient_that_cancels_keeps_its_digits():
    found = under_input("exp(x*(asinh(U) - log(2*U))*U^2 - x^4), x").loglik({"U": [1e7], "Y": [0]})
    assert found == pytest.approx(
        -float(mp.log(mp.quad(lambda x: mp.exp(x / 4 - x**4), [-5, 0, 5]))), abs=1e-12
    )


@slow
def test_a_constant_for_each_hidden_state_and_row():
    cpd = "Normalised(Mass((U*r[Z])^k/factorial(k)^c, k))"
    nodes = {"U": {"input": True}, "Z": {"states": 2, "cpd": [0.3, 0.7]}}
    network = model({"r": [2, 30], "c": 1.5}, **nodes, Y={"parents": ["U", "Z"], "cpd": cpd})
    u, y, k = np.array([0.5, 1, 40]), np.array([1, 9, 20]), np.arange(500)

    def loglik(c):
        logs = k * np.log(np.outer(u, [2, 30]))[..., None] - c * special.gammaln(k + 1)
        return np.log(special.softmax(logs, -1)[range(3), :, y] @ [0.3, 0.7]).sum()

    for backend in ("native", "numpy"):
        assert network.loglik({"U": u, "Y": y}, backend=backend) == pytest.approx(loglik(1.5), rel=1e-11)
    slope = (loglik(1.5 + 1e-6) - loglik(1.5 - 1e-6)) / 2e-6
    assert network.gradient({"U": u, "Y": y})["c"] == pytest.approx(slope, rel=1e-6)


@slow
@pytest.mark.parametrize("rate", ["r[Z]", "r[0]*(1 + Z)"])
def test_an_exported_gradient_counts_a_constant_that_only_parameters_decide(rate, tmp_path):
    cpd = f"Normalised(Mass(({rate})^k/factorial(k)^c, k))"
    nodes = {"Z": {"states": 2, "cpd": [0.3, 0.7]}, "Y": {"parents": ["Z"], "cpd": cpd}}
    kernel = model({"r": [2, 4], "c": 1.5}, **nodes).compile(["Y"])
    y, k = np.array([1, 5, 0]), np.arange(200)

    def loglik(c):
        logs = k * np.log([[2], [4]]) - c * special.gammaln(k + 1)
        return np.log([0.3, 0.7] @ special.softmax(logs, 1)[:, y]).sum()

    found = runpy.run_path(str(kernel.export("numpy", tmp_path)[0]))["gradient"]({"Y": y})[1]
    assert found["c"] == pytest.approx((loglik(1.5 + 1e-6) - loglik(1.5 - 1e-6)) / 2e-6, rel=1e-6)
    assert_allclose(found["r"], kernel.gradient({"Y": y})["r"], rtol=1e-10)
    kernel.export("c", tmp_path, name="m", functions=["gradient"])
    run_c(tmp_path, "m")


class HiddenPeak(Trial):
    """The hidden peak at two places, for each backend and export to compute."""

    def __init__(self):
        self.free, self.values = range(1), np.zeros(2)
        self.data = {"Y": self.values, "U": np.array([30.0, 1000.0])}

    def model(self, is_scaled=False):
        cpd = f"Normalised({HIDDEN.replace('U', '(s0*U)')})"
        return model({"s0": 1}, U={"input": True}, Y={"parents": ["U"], "cpd": cpd})


@slow
@pytest.mark.parametrize("runner", RUNNERS)
def test_each_backend_and_export_finds_the_narrow_peak(runner):
    if not is_available(runner):
        pytest.skip(f"{runner} cannot run here")
    trial, places = HiddenPeak(), (30, 1000)
    slopes = [(np.log(hidden_total(u * 0.9999) / hidden_total(u * 1.0001))) / 2e-4 for u in places]
    if "jax" in runner:
        pytest.importorskip("jax").config.update("jax_enable_x64", True)
    assert_allclose(trial.log_densities(runner), [-np.log(hidden_total(u)) for u in places], atol=1e-11)
    assert_allclose(trial.gradients(runner)[:, 0], slopes, rtol=1e-4)
