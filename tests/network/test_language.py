import warnings

import pytest
import sympy as sp
from sympy import stats

import symbcpd as sc
from symbcpd.network.reading import read_distribution


@pytest.mark.parametrize(
    ("name", "args", "cause"),
    [
        ("NormalGamma", (0, 1, 2, 3), "nor a density on an interval"),
        ("NegativeMultinomial", (3, [0.25, 0.5]), "nor a density on an interval"),
    ],
)
def test_a_law_that_the_language_lacks_is_refused(name, args, cause):
    with pytest.raises(sc.ModelError, match=cause):
        sc.Model.from_dict({"nodes": {"X": {"cpd": getattr(stats, name)("X", *args)}}})


def test_supports_that_sympy_declares_wrongly():
    assert read_distribution(stats.Kumaraswamy("X", 2, 3)).support[:2] == (0, 1)
    assert read_distribution(stats.Davis("X", 2, 3, 4)).support[:2] == (4, sp.oo)


def test_a_family_may_bound_an_argument_strictly_from_above():
    with pytest.raises(sc.ModelError, match="1 - rho is 0"):
        read_distribution("WrappedCauchy(0, 1)")


def with_mean(symbol, value):
    return sc.Model.from_dict(
        {"parameters": {"m": value}, "nodes": {"X": {"cpd": stats.Normal("X", symbol, 1)}}}
    )


@pytest.mark.parametrize(
    ("fact", "breaking"), [("negative", 0), ("nonpositive", 1), ("nonzero", 0), ("rational", "pi")]
)
def test_a_parameter_keeps_its_symbols_assumption(fact, breaking):
    symbol = sp.Symbol("m", **{fact: True})
    model = sc.Model.from_dict(with_mean(symbol, -1).to_dict())
    assert symbol in model["X"].cpd.free_symbols
    with pytest.raises(sc.ModelError, match=f"declared {fact}"):
        model.with_parameters(m=breaking)


def test_a_fit_keeps_to_a_nonpositive_parameter():
    with warnings.catch_warnings(action="ignore"):
        fit = with_mean(sp.Symbol("m", nonpositive=True), -1).fit({"X": [1.0, 2.0, 3.0]})
    assert -1e-3 < fit.model.parameters["m"] <= 0


@pytest.mark.parametrize("facts", [{"even": True}, {"integer": False}, {"imaginary": True}])
def test_an_assumption_that_a_model_cannot_keep_is_refused(facts):
    with pytest.raises(sc.ModelError, match="cannot keep"):
        with_mean(sp.Symbol("m", **facts), {})


def test_contradictory_declarations_are_refused():
    with pytest.raises(sc.ModelError, match="no number is positive and negative"):
        with_mean(sp.Symbol("m"), {"positive": True, "negative": True})
