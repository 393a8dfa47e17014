"""Arrays in formulas, the step number and static nodes, against sums and densities written out by hand."""

import numpy as np
import pytest
from scipy import integrate, stats

import symbcpd as sc

A = np.array([[1.0, 2, 3], [4, 5, 6], [7, 8, 10]])
FAST = {"backend": "numpy"}


def model(nodes, **parameters):
    return sc.Model.from_dict({"parameters": parameters, "nodes": nodes})


@pytest.mark.parametrize(
    "formula",
    ["sum(A[1:, 0])", "A[1:][0][2]", "sum(A.T[0, :-1])", "sum(A[:2, 1:3] @ eye(2))", "sum(A[-1:] * A[:1])"],
)
def test_arrays_in_formulas_mean_what_they_do_in_numpy(formula):
    found = model({"Y": {"cpd": f"Normal({formula}, 0)"}}, A=A).sample(1, **FAST)["Y"]
    assert found == eval(formula, {"A": A, "sum": np.sum, "eye": np.eye})


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("sum(A[2:2])", "slice is empty"),
        ("sum(A[:4])", "past the array's 3"),
        ("sum(A[:0.5])", "not an integer"),
        ("sum(eye(0))", "size in eye"),
        ("sum(eye(100000))", "past the limit"),
        ("sum(1)", "single number"),
        ("A[0, 0, 1:]", "takes no index"),
    ],
)
def test_bad_arrays_are_refused(formula, message):
    with pytest.raises(sc.Error, match=message):
        model({"Y": {"cpd": f"Normal({formula}, 1)"}}, A=A)


def test_the_step_number_counts_from_0_in_each_sequence_and_runs_on():
    trend = model({"Y": {"cpd": "Normal(b*t, 1)"}}, b=2)
    y, steps = np.array([0.5, 2, 4.5, 1, 3]), np.array([0, 1, 2, 0, 1])
    assert trend.dynamic and trend.nodes == ("Y",) and trend["Y"].parents == ()
    assert trend.loglik({"Y": y}, [3, 2], **FAST) == pytest.approx(stats.norm.logpdf(y - 2 * steps).sum())
    assert trend.predict({"Y": y}, [3, 2], steps=2, **FAST)["Y"].mean.tolist() == [6, 8, 4, 6]
    assert trend.fit({"Y": y}, [3, 2], **FAST).values["b"] == pytest.approx(y @ steps / (steps @ steps))
    assert trend.with_parameters(b=1e6).sample(2, sequences=2, **FAST)["Y"] == pytest.approx(
        [0, 1e6] * 2, abs=9
    )
    first = stats.norm.logpdf(y - 2 * steps)[:3].sum()
    stream = trend.compile(**FAST).stream()
    stream.update({"Y": 0.5}), stream.update({"Y": 2.0}), stream.extend({"Y": [4.5]})
    assert stream.loglik == pytest.approx(first)
    assert trend.unroll(3).loglik({f"Y[{at}]": [y[at]] for at in range(3)}, **FAST) == pytest.approx(first)
    for _ in range(3):  # A column of that name is a clock, also on the fast path of later calls.
        assert trend.loglik({"Y": y[:3], "t": np.arange(7.0, 10)}) == pytest.approx(first)


def test_a_parameter_or_a_node_named_t_keeps_its_meaning():
    fixed = model({"Y": {"cpd": "Normal(t, 1)"}}, t=2)
    given = model({"t": {"input": True}, "Y": {"parents": ["t"], "cpd": "Normal(t, 1)"}})
    assert not fixed.dynamic and not given.dynamic
    assert fixed.loglik({"Y": [2]}, **FAST) == given.loglik({"Y": [5], "t": [5]}, **FAST)
    with pytest.raises(sc.Error, match="not among the parents"):
        model({"t": {"input": True}, "Y": {"cpd": "Normal(t, 1)"}})


@pytest.mark.slow
def test_a_latent_class_is_summed_out_once_in_a_sequence():
    nodes = {
        "Town": {"states": 2, "static": True, "input": True},
        "Kind": {"states": 2, "static": True, "parents": ["Town"], "cpd": [[0.3, 0.7], [0.6, 0.4]]},
        "Y": {"states": 2, "parents": ["Kind"], "cpd": [[0.9, 0.1], [0.2, 0.8]]},
    }
    classes, data = model(nodes), {"Y": [0, 0, 1, 1, 1], "Town": [0, 0, 0, 1, 1]}
    joint = np.array([[0.3 * 0.9 * 0.9 * 0.1, 0.7 * 0.2 * 0.2 * 0.8], [0.6 * 0.01, 0.4 * 0.64]])
    found = classes.smooth(data, [3, 2], **FAST)
    assert found.loglik == pytest.approx(np.log(joint.sum(axis=1)).sum())
    assert np.allclose(found["Kind"].probabilities, (joint / joint.sum(axis=1)[:, None]).repeat([3, 2], 0))
    assert classes["Kind"].parents == ("Town",)
    assert classes.unroll(2).nodes == ("Town", "Kind", "Y[0]", "Y[1]")
    with pytest.raises(sc.Error, match=r"row 3.*'Town' is static"):
        classes.loglik(data, [2, 3])
    drawn = classes.sample(6, sequences=400, seed=1, inputs={"Town": np.arange(400).repeat(6) % 2}, **FAST)
    assert not np.ptp(drawn.pop("Kind").reshape(-1, 6), axis=1).any()
    fit = classes.fit(drawn, fixed="Y", restarts=0, **FAST)
    assert list(fit.values) == ["Kind.cpd"] and fit.dimension == 2
    assert np.allclose(fit.values["Kind.cpd"], nodes["Kind"]["cpd"], atol=0.1)
    assert fit.model.loglik(drawn, **FAST) == pytest.approx(fit.loglik)


def test_a_gaussian_random_effect_gives_equal_correlations():
    nodes = {
        "M": {"static": True, "cpd": "Normal(1, 2)"},
        "U": {"static": True, "size": 2, "parents": ["M"], "cpd": "Normal([M, 0], 1)"},
        "Y": {"parents": ["U"], "cpd": "Normal(U[0] + U[1]*t, 0.5)"},
    }
    y, steps = [0.3, 1.9, 2.2, 4.0], np.arange(4)
    expected = stats.multivariate_normal.logpdf(y, np.ones(4), 5 + np.outer(steps, steps) + np.eye(4) / 4)
    assert model(nodes).loglik({"Y": y}, **FAST) == pytest.approx(expected, abs=1e-10)


def test_a_static_value_may_stand_in_any_row_of_its_sequence():
    rate = model({"U": {"static": True, "cpd": "Gamma(3, 1)"}, "Y": {"parents": ["U"], "cpd": "Poisson(U)"}})
    expected = stats.gamma(3).logpdf(2) + stats.poisson(2).logpmf([1, 3]).sum()
    assert rate.loglik({"U": [None, 2], "Y": [1, 3]}, **FAST) == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("effect", "rate", "density", "mean"),
    [("Normal(0, 1)", "exp(U)", stats.norm.pdf, np.exp), ("Gamma(3, 1)", "U", stats.gamma(3).pdf, abs)],
)
def test_a_random_effect_on_counts_agrees_with_quadrature(effect, rate, density, mean):
    counts = model({"U": {"static": True, "cpd": effect}, "Y": {"parents": ["U"], "cpd": f"Poisson({rate})"}})
    y = [2, 4, 1, 3]
    total = integrate.quad(lambda u: density(u) * stats.poisson.pmf(y, mean(u)).prod(), -9, 20, points=[0, 2])
    found = counts.loglik({"Y": y}, seed=0)
    assert found.guarantee == "estimated" and abs(found - np.log(total[0])) < 1e-6 + 4 * found.stderr


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ({"parents": ["X"], "cpd": "Normal(X, 1)"}, "belongs to a step"),
        ({"cpd": "Normal(t, 1)"}, "cannot use the step number"),
        ({"cpd": "Poisson(1)"}, "finite or continuous"),
        ({"cpd": "Normal(0, 1)", "initial": "Normal(0, 1)"}, "Remove `initial`"),
    ],
)
def test_what_cannot_be_static_is_refused(node, message):
    with pytest.raises(sc.Error, match=message):
        model({"X": {"cpd": "Normal(0, 1)"}, "U": node | {"static": True}})
