"""Arguments that cancel keep their digits in every place where a formula becomes floats."""

import math
import runpy

import mpmath as mp
import numpy as np
import pytest
import sympy as sp

import symbcpd as sc
from tests.export.running import c_list, model, run_c

INPUT = {"input": True}
TINY = [1e-18, 1e-15, 1e-9, 0.01, 2.0]
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def many_digits():
    with mp.workdps(120):
        yield


def close(found, right):
    np.testing.assert_allclose(np.asarray(found, float), np.asarray(right, float), rtol=1e-11)


@pytest.mark.parametrize(
    ("rate", "right"),
    [
        ("log(1 + a*X)", lambda x, a: mp.log(1 + a * x)),
        ("1 - exp(-a*X)", lambda x, a: 1 - mp.exp(-a * x)),
        ("sqrt(a^2 + X) - a", lambda x, a: mp.sqrt(a**2 + x) - a),
        pytest.param("(1 + a*X)^3 - 1", lambda x, a: (1 + a * x) ** 3 - 1, marks=slow),
        pytest.param("1 - (1 + X)^(-a)", lambda x, a: 1 - (1 + x) ** -a, marks=slow),
        pytest.param("1 - cos(a*X)", lambda x, a: 1 - mp.cos(a * x), marks=slow),
        pytest.param("exp(a*X) - 1 - a*X", lambda x, a: mp.exp(a * x) - 1 - a * x, marks=slow),
        pytest.param("erf(a + X) - erf(a)", lambda x, a: mp.erf(a + x) - mp.erf(a), marks=slow),
    ],
)
def test_a_rate_in_the_likelihood_its_gradient_and_the_sampler(rate, right):
    network = model({"a": 1.5}, X=INPUT, Y={"parents": ["X"], "cpd": f"Exponential({rate})"})
    data = {"X": TINY, "Y": [1.0] * len(TINY)}

    def loglik(a):
        return mp.fsum(mp.log(right(mp.mpf(x), a)) - right(mp.mpf(x), a) for x in TINY)

    for backend in ("native", "numpy"):
        close(network.loglik(data, backend=backend), loglik(mp.mpf(1.5)))
        close(network.gradient(data, backend=backend)["a"], mp.diff(loglik, 1.5))
    unit = model(X=INPUT, Y={"parents": ["X"], "cpd": "Exponential(X)"})
    rates = [float(right(mp.mpf(x), mp.mpf(1.5))) for x in TINY]
    draws = [
        each.sample(len(x), inputs={"X": x}, seed=0)["Y"] for each, x in ((network, TINY), (unit, rates))
    ]
    close(*draws)


def test_the_rows_of_a_noisy_or():
    network = model(
        {"p": 1e-15}, N=INPUT, Z={"states": 2, "parents": ["N"], "cpd": ["(1 - p)^N", "1 - (1 - p)^N"]}
    )
    miss = [(1 - mp.mpf("1e-15")) ** n for n in (3, 4e15)]
    close(network.loglik({"N": [3, 4e15], "Z": [1, 0]}), mp.log(1 - miss[0]) + mp.log(miss[1]))


@pytest.mark.parametrize(
    ("chance", "right"),
    [
        ("1 - p", lambda p: p),
        ("exp(-p*X)", lambda p: 1 - mp.exp(-2 * p)),
        pytest.param("(1 - p)^X", lambda p: 1 - (1 - p) ** 2, marks=slow),
        pytest.param("1/(1 + p*X)", lambda p: 1 - 1 / (1 + 2 * p), marks=slow),
        pytest.param("1 - 1e-18", lambda p: p, marks=slow),
    ],
)
def test_a_binomial_failure_when_success_is_nearly_sure(chance, right):
    network = model({"p": 1e-18}, X=INPUT, Y={"parents": ["X"], "cpd": f"Binomial(1, {chance})"})
    close(network.loglik({"X": [2.0], "Y": [0]}, backend="numpy"), mp.log(right(mp.mpf("1e-18"))))


def test_the_noise_of_a_kalman_filter_over_a_short_interval():
    network = model(
        {"a": 0.5},
        D=INPUT,
        X={"parents": ["D"], "cpd": "Normal(0, sqrt(1 - exp(-2*a*D)))"},
        Y={"parents": ["X", "D"], "cpd": "Normal(X*((1 + D)^2 - 1)/D, 1e-9)"},
    )
    variance = (2 + mp.mpf(1e-17)) ** 2 * (1 - mp.exp(-mp.mpf(1e-17))) + mp.mpf("1e-18")
    close(network.loglik({"D": [1e-17], "Y": [0.0]}), -mp.log(2 * mp.pi * variance) / 2)


def test_an_exact_answer_stays_rational():
    network = model(
        D=INPUT, X={"cpd": "Normal(1, 1)"}, Y={"parents": ["X", "D"], "cpd": "Normal(X + (1 + D)^3 - 1, 1)"}
    )
    found = network.loglik({"D": [0.01], "Y": [1.030301]}, exact=True)
    assert sp.simplify(found + sp.log(4 * sp.pi) / 2) == 0


def test_an_absolute_value_of_what_cancels():
    network = model(X=INPUT, Y={"parents": ["X"], "cpd": "Exponential(log(1 + Abs(1 - cosh(X) - X^6)))"})
    close(network.loglik({"X": [1e-10], "Y": [1.0]}, backend="numpy"), mp.log(mp.mpf("5e-21")))


def test_a_rate_too_small_for_a_float_keeps_its_log():
    for rate in ("1 - exp(-exp(X))", "log(1 + exp(X))"):
        network = model(X=INPUT, Y={"parents": ["X"], "cpd": f"Poisson({rate})"})
        close(network.loglik({"X": [-1000.0], "Y": [1]}, backend="numpy"), -1000)
    close(model(Y={"cpd": "Exponential(1e-340)"}).loglik({"Y": [1.0]}, backend="numpy"), -340 * mp.log(10))


@slow
def test_exported_densities(tmp_path):
    network = model(
        X=INPUT, Y={"parents": ["X"], "cpd": "Poisson((1 - exp(-X))*log(1 + X)/(sqrt(1 + X) - 1))"}
    )
    rates = [(1 - mp.exp(-x)) * mp.log(1 + x) / (mp.sqrt(1 + x) - 1) for x in map(mp.mpf, TINY)]
    right = [mp.log(rate) - rate for rate in rates]
    (path,) = network["Y"].export("numpy", tmp_path)
    close(runpy.run_path(str(path))["log_density"]({"X": TINY, "Y": 1.0}), right)
    network["Y"].export("c", tmp_path, name="y")
    main = f"""y_model m; double x[] = {{{c_list(TINY)}}}, y[] = {{1, 1, 1, 1, 1}}, out[5], work[99];
        y_prepare(&m, &y_defaults); y_log_density(&m, 5, y, x, out, work);
        for (int i = 0; i < 5; i++) show(out[i]);"""
    close(run_c(tmp_path, "y", main), right)


def test_a_lambdified_ucpd():
    network = model(X=INPUT, Y={"parents": ["X"], "cpd": "Exponential(1 - exp(-X))"})
    assert math.isclose(sc.unify(network, "Y").lambdify()(X=1e-18, Y=1.0), 1e-18, rel_tol=1e-11)


@pytest.mark.parametrize(
    ("rate", "right"),
    [
        ("log(c + X)", lambda x, c: mp.log(c + x)),
        ("c - d*exp(-X)", lambda x, c: c - mp.exp(-x)),
        pytest.param("sqrt(c + X) - d", lambda x, c: mp.sqrt(c + x) - 1, marks=slow),
        pytest.param("(c + X)^(5*d) - 1", lambda x, c: (c + x) ** 5 - 1, marks=slow),
    ],
)
def test_a_rate_that_cancels_only_at_the_parameters_values(rate, right, tmp_path):
    network = model({"c": 1, "d": 1}, X=INPUT, Y={"parents": ["X"], "cpd": f"Exponential({rate})"})
    data = {"X": TINY, "Y": [1.0] * len(TINY)}

    def loglik(c):
        return mp.fsum(mp.log(right(mp.mpf(x), c)) - right(mp.mpf(x), c) for x in TINY)

    close(network.loglik(data, backend="numpy"), loglik(1))
    close(network.gradient(data, backend="numpy")["c"], mp.diff(loglik, 1))
    exported = runpy.run_path(str(network["Y"].export("numpy", tmp_path)[0]))["log_density"]
    for c in (1, 1.0625, 1e6):
        close(exported(data, {"c": c}).sum(), loglik(c))


@pytest.mark.parametrize(
    ("rate", "right"),
    [
        ("loggamma(X + a) - loggamma(X)", lambda x, a: mp.log(mp.rf(x, a))),
        ("gamma(X + a)/gamma(X)", mp.rf),
        pytest.param("beta(X, a)", mp.beta, marks=slow),
        pytest.param("binomial(X + a, a)", lambda x, a: mp.binomial(x + a, a), marks=slow),
    ],
)
def test_a_ratio_of_gammas_far_out(rate, right):
    network = model({"a": 0.25}, X=INPUT, Y={"parents": ["X"], "cpd": f"Exponential({rate})"})
    data = {"X": [3.0, 900, 1100, 1e9, 1e18], "Y": [0.0] * 5}

    def loglik(a):
        return mp.fsum(mp.log(right(mp.mpf(x), a)) for x in data["X"])

    close(network.loglik(data), loglik(mp.mpf(0.25)))
    close(network.gradient(data)["a"], mp.diff(loglik, 0.25))


@pytest.mark.parametrize(
    ("mean", "right"),
    [
        ("(1 - exp(-a*X))/a", lambda a: (1 - mp.exp(-3 * a)) / a),
        ("(X^a - 1)/a", lambda a: (3**a - 1) / a),
        pytest.param("log(1 + a*X)/a", lambda a: mp.log(1 + 3 * a) / a, marks=slow),
    ],
)
def test_the_gradient_of_a_quotient_near_its_limit(mean, right):
    network = model({"a": 1}, X=INPUT, Y={"parents": ["X"], "cpd": f"Normal({mean}, 1)"})
    for a in (1e-17, 1e-9, 3e-4, 1e-3):
        found = network.with_parameters(a=a).gradient({"X": [3.0], "Y": [0.0]}, backend="numpy")["a"]
        close(found, mp.diff(lambda a: -(right(a) ** 2) / 2, a))


def test_a_binomial_whose_parameter_is_next_to_one():
    network = model(
        {"p": ["1 - 1e-20", 1e-20]},
        S={"states": 2, "input": True},
        Y={"parents": ["S"], "cpd": "Binomial(1, p[S])"},
    )
    close(network.loglik({"S": [0, 1], "Y": [0, 1]}, backend="numpy"), -40 * mp.log(10))


@pytest.mark.parametrize(
    ("rate", "right"),
    [
        ("a*X + exp(X)", lambda x, a: a * x + mp.exp(x)),
        ("1 + X^a/(2^a + X^a)", lambda x, a: 1 + x**a / (2**a + x**a)),
        pytest.param("a - 2 + exp(X)", lambda x, a: a - 2 + mp.exp(x), marks=slow),
        pytest.param("1 + X^a", lambda x, a: 1 + x**a, marks=slow),
    ],
)
def test_the_gradient_where_a_term_is_zero(rate, right):
    network = model({"a": 2}, X=INPUT, Y={"parents": ["X"], "cpd": f"Exponential({rate})"})

    def loglik(a):
        return mp.fsum(mp.log(right(x, a)) - right(x, a) for x in map(mp.mpf, (0, 1.5)))

    close(network.gradient({"X": [0, 1.5], "Y": [1, 1]})["a"], mp.diff(loglik, 2))


@pytest.mark.parametrize(
    ("rate", "right"),
    [
        ("1 - (1 + erf(X))*(1 + erf(2*X))/4", lambda x: mp.erfc(x) / 2),
        ("1 - exp(-exp(-X^2) - exp(-2*X^2))", lambda x: mp.exp(-(x**2))),
    ],
)
def test_a_sum_of_tails_too_small_for_a_float_keeps_its_log(rate, right):
    network = model(X=INPUT, Y={"parents": ["X"], "cpd": f"Poisson({rate})"})
    close(network.loglik({"X": [36.0], "Y": [1]}, backend="numpy"), mp.log(right(mp.mpf(36))))


def test_an_export_keeps_its_digits_far_from_the_default_parameters(tmp_path):
    network = model({"a": 1.5}, X=INPUT, Y={"parents": ["X"], "cpd": "Exponential(1 - 1/(1 + exp(a + X)))"})
    exported = runpy.run_path(str(network["Y"].export("numpy", tmp_path)[0]))["log_density"]
    close(exported({"X": [-10.0], "Y": 0.0}, {"a": -40}), [-50])


@pytest.mark.parametrize(
    ("formula", "points"),
    [
        ("exp(-x) + exp(-y) - 2*exp(-z)", [(50, 51, 52), (1e-9, 2e-9, 5e-9)]),
        ("erfc(x) + erfc(y) - 2*erfc(z)", [(8, 9, 10), (1e-9, 2e-9, 5e-9)]),
        ("(x - y)**2 - (x - z)**2", [(1e8 + 0.3, 1e8 + 0.1, 1e8 + 0.7), (1e8 + 0.3, 0.1, 0.7)]),
        ("(x - 1)**3 - (y - 1)**3", [(1 + 1e-6, 1 + 3e-6, 0), (1e-9, 3e-9, 0)]),
    ],
)
def test_a_rule_is_not_applied_where_its_own_terms_cancel_more(formula, points):
    symbols, expr = sp.symbols("x y z"), sp.sympify(formula)
    right = [sp.lambdify(symbols, expr, "mpmath")(*map(mp.mpf, each)) for each in points]
    close(sc.lambdify(symbols, expr)(*np.transpose(points)), right)


@pytest.mark.parametrize(
    ("formula", "points"),
    [
        ("log(cosh(x)) - x", [-800, -1, 1e-9, 0.3, 20, 50]),
        pytest.param("x*coth(x) - x", [-1e-9, 1e-12, 5e-4, 0.3, 30], marks=slow),
        pytest.param("x/(1 - exp(-x))", [-1e-9, 1e-12, 5e-4, 0.3, 30], marks=slow),
    ],
)
def test_a_derivative_near_a_limit(formula, points):
    x, expr = sp.Symbol("x"), sp.sympify(formula)
    function, right = sc.lambdify([x], expr), sp.lambdify([x], [expr, expr.diff(x)], "mpmath")
    found = [function(np.array(points)), function.jacobian(np.array(points)).ravel()]
    close(np.transpose(found), [right(mp.mpf(each)) for each in points])


@slow
def test_a_rewritten_part_that_turns_out_to_be_constant():
    rate = "2*atan(a^2 + 1) - erf(X + a) - erf(a^2 + 1) - pi/2 + erf(1)"
    network = model({"a": 12.5}, X=INPUT, Y={"parents": ["X"], "cpd": f"Exponential({rate})"})
    right = 2 * mp.atan(157.25) - mp.erf(13) - mp.erf(157.25) - mp.pi / 2 + mp.erf(1)
    close(network.loglik({"X": [0.5], "Y": [0.0]}, backend="numpy"), mp.log(right))
