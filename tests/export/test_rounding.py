"""Exported code gives the right number or NaN, where rounding hides the noise of a Gaussian."""

import runpy
from fractions import Fraction
from itertools import pairwise, product
from math import log, pi

import numpy as np
import pytest

import symbcpd as sc
from tests.export.running import c_list, model, run_c, run_python

STEPS = 3


def loglik_of_differences(values, variances):
    """Of a Gaussian vector whose covariance is a matrix of fractions, by elimination."""
    rows = [[*row, Fraction(str(value))] for row, value in zip(variances, values, strict=True)]
    total = 0.0
    for k, row in enumerate(rows):
        total -= (log(2 * pi * row[k]) + row[-1] ** 2 / row[k]) / 2
        for later in rows[k + 1 :]:
            later[:] = [a - later[k] / row[k] * b for a, b in zip(later, row, strict=True)]
    return total


@pytest.mark.slow
@pytest.mark.parametrize("where", ["noise", "start"])
def test_a_variance_that_rounding_hides_never_gives_a_wrong_likelihood(where, tmp_path):
    """X[0] - X[1] is a random walk, or a constant, of variance 2 (1 - r). A sensor of sd s reads it."""
    correlated = "MultivariateNormal({}, [[1, r], [r, 1]])".format
    x = {"size": 2, "parents": ["X[t-1]"], "initial": correlated("[0, 0]"), "cpd": correlated("X[t-1]")}
    if where == "start":
        x = {"size": 2, "parents": ["X[t-1]"], "prior": correlated("[0, 0]"), "cpd": "Normal(X[t-1], 0)"}
    network = model({"r": 0.5, "s": 1}, X=x, Y={"parents": ["X"], "cpd": "Normal(X[0] - X[1], s)"})
    (path,) = network.compile(["Y"]).export("numpy", tmp_path)
    module = runpy.run_path(str(path))
    for r in (0.5, 1, 0.999999999999999, 0.9999999999999):
        for s in (1, 0.1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-9):
            data, walk, noise = [s, -2 * s, s / 2], 2 * (1 - Fraction(str(r))), Fraction(str(s)) ** 2
            variances = [
                [walk * (1 + min(i, j) * (where == "noise")) + noise * (i == j) for j in range(STEPS)]
                for i in range(STEPS)
            ]
            right = loglik_of_differences(data, variances)
            arguments = {"Y": data}, {"r": r, "s": s}
            found = [
                module["loglik"](*arguments),
                *(module[each](*arguments)[0] for each in ("filter", "smooth")),
            ]
            must_answer = r in (0.5, 1) and s >= 0.1
            for each in found:
                assert each == pytest.approx(right, rel=1e-8) or (np.isnan(each) and not must_answer), (r, s)


@pytest.mark.slow
@pytest.mark.parametrize("where", ["noise", "start"])
def test_nor_a_wrong_covariance(where, tmp_path):
    """X[0] and X[1] have correlation r. Given X[0] plus noise of sd s, Var X[1] = 1 - r^2 / (1 + s^2)."""
    correlated = "MultivariateNormal([0, 0], [[1, r], [r, 1]])"
    x = {"size": 2, "cpd": correlated}
    if where == "start":
        x = {"size": 2, "parents": ["X[t-1]"], "prior": correlated, "cpd": "Normal(X[t-1], 0)"}
    network = model({"r": 0.5, "s": 1}, X=x, Y={"parents": ["X"], "cpd": "Normal(X[0], s)"})
    (path,) = network.compile(["Y"]).export("numpy", tmp_path)
    module = runpy.run_path(str(path))
    for r, s, function in product((1, 0.999999999999999), 10.0 ** -np.arange(9), ("filter", "smooth")):
        right = float(1 - Fraction(str(r)) ** 2 / (1 + Fraction(str(s)) ** 2))
        found = module[function]({"Y": [0.3]}, {"r": r, "s": s})[1]["X.cov"][0, 1, 1]
        assert found == pytest.approx(right, rel=1e-8, abs=0) or (np.isnan(found) and s < 0.1), (r, s)


SDS = [10.0**-power for power in range(0, 17, 2)]
SHOCKS = [Fraction(1), Fraction(-2), Fraction(1, 2)]


def autoregression(hidden=False):
    y = {"parents": ["Y[t-1]"], "initial": "given", "cpd": "Normal(c + a*Y[t-1], s)"}
    if not hidden:
        return model({"a": 0.7, "c": 0.1, "s": 1}, Y=y)
    # With b = 0, the likelihood is that without S.
    y |= {"parents": ["S", "Y[t-1]"], "cpd": "Normal(c + a*Y[t-1] + b*S, s)"}
    return model({"a": 0.7, "b": 0, "c": 0.1, "s": 1}, S={"states": [-1, 1], "cpd": [0.5, 0.5]}, Y=y)


def series(s):
    values = [Fraction(9, 10)]
    for shock in SHOCKS:
        values.append(Fraction(1, 10) + Fraction(7, 10) * values[-1] + shock * Fraction(str(s)))
    return list(map(float, values))


def log_densities(s):
    """Of each step of the series after the first, from residuals in rationals."""
    values, sd = [Fraction(str(each)) for each in series(s)], Fraction(str(s))
    residuals = (now - Fraction(1, 10) - Fraction(7, 10) * before for before, now in pairwise(values))
    return [-log(2 * pi * s**2) / 2 - float((each / sd) ** 2) / 2 for each in residuals]


def assert_right_or_nan(found, s, right):
    assert found == pytest.approx(right, rel=1e-8) or (np.isnan(found) and s < 1e-7), s


@pytest.mark.slow
@pytest.mark.parametrize("target", ["numpy", "jax"])
def test_a_mean_that_dwarfs_its_sd_never_gives_a_wrong_number(target, tmp_path):
    autoregression().compile(["Y"]).export(target, tmp_path, name="ar")
    autoregression()["Y"].export(target, tmp_path, name="cpd")
    script = f"""result = [
        [ar_{target}.loglik({{"Y": y}}, {{"s": s}}),
         cpd_{target}.log_density({{"Y": y[1:], "Y[t-1]": y[:-1]}}, {{"s": s}})]
        for s, y in {[(s, series(s)) for s in SDS]}
    ]"""
    for s, (total, steps) in zip(
        SDS, run_python(tmp_path, [f"ar_{target}", f"cpd_{target}"], script), strict=True
    ):
        for found, right in zip([total, *steps], [sum(log_densities(s)), *log_densities(s)], strict=True):
            assert_right_or_nan(found, s, right)


@pytest.mark.slow
def test_nor_does_it_in_any_function_of_c(tmp_path):
    autoregression(hidden=True).compile(["Y"]).export("c", tmp_path, name="ar")
    main = "".join(
        f"""{{
        ar_parameters parameters = ar_defaults;
        ar_model model;
        ar_state state = {{0}};
        double y[] = {{{c_list(series(s))}}}, posteriors[8], work[AR_SMOOTH_WORK(4) + 999], last = 0;
        int64_t path[4];
        parameters.s = {s};
        ar_prepare(&model, &parameters);
        show(ar_loglik(&model, 4, y, work));
        show(ar_filter(&model, 4, y, posteriors, work));
        show(ar_smooth(&model, 4, y, posteriors, work));
        show(ar_viterbi(&model, 4, y, path, work) + 4 * log(2));
        for (int t = 0; t < 4 && isfinite(last); t++) last = ar_step(&model, &state, y[t], posteriors, work);
        show(last);
        }}"""
        for s in SDS
    )
    for s, row in zip(SDS, np.reshape(run_c(tmp_path, "ar", main), (-1, 5)), strict=True):
        for found in row:
            assert_right_or_nan(found, s, sum(log_densities(s)))


@pytest.mark.slow
def test_an_observed_covariance_is_not_taken_for_singular(tmp_path):
    x = {"size": 2, "parents": ["S"], "cpd": "MultivariateNormal([b*S, 0], [[1, r], [r, 1]])"}
    network, value = model({"b": 0, "r": 0.5}, S={"states": [-1, 1], "cpd": [0.5, 0.5]}, X=x), [0.25, 0.25]

    def exported(subject):
        return runpy.run_path(str(*subject.export("numpy", tmp_path)))

    loglik, log_density = exported(network.compile(["X"]))["loglik"], exported(network["X"])["log_density"]
    for r in (0.5, 0.9999, 0.9999999999, 0.9999999999999999):
        right = loglik_of_differences(value, [[1, Fraction(str(r))], [Fraction(str(r)), 1]])
        assert_right_or_nan(loglik({"X": [value]}, {"r": r}), 1 - r, right)
        assert_right_or_nan(log_density({"S": 0, "X": value}, {"r": r}), 1 - r, right)
    with pytest.raises(sc.LimitError, match="nearly singular"):
        exported(network.with_parameters(r=0.9999999999999999).compile(["X"]))
    singular = exported(network.with_parameters(r=1).compile(["X"]))
    assert singular["loglik"]({"X": [value]}) == pytest.approx(loglik_of_differences(value[:1], [[1]]))


def exported_likelihoods(covariance, parameters, folder):
    """The recursion's and the CPD's own, as functions of a value and of parameters."""
    x = {"size": len(covariance), "parents": ["S"]}
    x["cpd"] = f"MultivariateNormal({[0] * len(covariance)}, {covariance})".replace("'", "")
    network = model(parameters, S={"states": [0, 1], "cpd": [0.5, 0.5]}, X=x)
    loglik = runpy.run_path(str(*network.compile(["X"]).export("numpy", folder)))["loglik"]
    log_density = runpy.run_path(str(*network["X"].export("numpy", folder)))["log_density"]
    return (
        lambda value, values: loglik({"X": [value]}, values),
        lambda value, values: log_density({"S": 0, "X": value}, values),
    )


@pytest.mark.parametrize(
    ("corner", "at_export", "hidden", "plain"),
    [("1 + e", 0, 1e-20, 1), ("e", 1, 1 + 2**-52, 2), ("1 + e[S]", [0, 0], [1e-20, 1e-20], [1, 1])],
)
def test_a_covariance_that_was_singular_at_export_is_not_assumed_to_stay_so(
    corner, at_export, hidden, plain, tmp_path
):
    functions, value = exported_likelihoods([[1, 1], [1, corner]], {"e": at_export}, tmp_path), [0.25, 0.25]
    assert functions[0](value, {}) == pytest.approx(loglik_of_differences(value[:1], [[1]]))
    for function in functions:
        assert np.isnan(function(value, {"e": hidden}))
        assert function(value, {"e": plain}) == pytest.approx(loglik_of_differences(value, [[1, 1], [1, 2]]))


def test_a_covariance_that_is_singular_at_all_values_takes_new_ones(tmp_path):
    loglik, _ = exported_likelihoods([["v", "v*a"], ["v*a", "v*a^2"]], {"v": 1, "a": 1}, tmp_path)
    assert loglik([1, 0.3], {"v": 0.7, "a": 0.3}) == pytest.approx(loglik_of_differences([1], [[0.7]]))


def test_each_state_may_have_its_own_rank(tmp_path):
    loglik, _ = exported_likelihoods([["v", "S*v"], ["S*v", "v"]], {"v": 1}, tmp_path)
    right = log(0.5) + loglik_of_differences([1, 2], [[3, 0], [0, 3]])
    assert loglik([1, 2], {"v": 3}) == pytest.approx(right)


@pytest.mark.slow
def test_a_covariance_of_low_rank_may_lose_no_more_of_it(tmp_path):
    loglik, _ = exported_likelihoods([[1, 1, 1], [1, 1, 1], [1, 1, "1 + e"]], {"e": 1}, tmp_path)
    assert loglik([1, 1, 2], {"e": 2}) == pytest.approx(loglik_of_differences([1, 2], [[1, 1], [1, 3]]))
    assert np.isnan(loglik([1, 1, 1], {"e": 1e-20}))
