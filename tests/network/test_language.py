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


def node(cpd, **more):
    return sc.Model.from_dict({"nodes": {"X": {"cpd": cpd, **more}}})


@pytest.mark.parametrize(
    ("named", "plain"),
    [
        ("Normal(sd=2, mean=1)", "Normal(1, 2)"),
        ("StudentT(3, scale=2)", "StudentT(3, 0, 2)"),
        ("Gumbel(scale=2, loc=1)", "Gumbel(loc=1, scale=2)"),
        ("Multinomial(p=[0.5, 0.5], n=3)", "Multinomial(3, [0.5, 0.5])"),
        (
            "Mixture(components=[Poisson(1), Poisson(2)], weights=[0.5, 0.5])",
            "Mixture([0.5, 0.5], [Poisson(1), Poisson(2)])",
        ),
        ("Truncated(hi=3, P=Poisson(rate=2))", "Truncated(Poisson(2), 0, 3)"),
        ("Mass(2^-j, lo=1, k=j)", "Mass(2^-k, k, 1, oo)"),
        ("Categorical(p=[0.5, 0.5])", "Categorical([0.5, 0.5])"),
    ],
)
def test_any_argument_may_be_named(named, plain):
    found = read_distribution(named)
    assert found == read_distribution(plain) == read_distribution(str(found))
    assert node(named)["X"].kind == found.kind


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Gumbel(0, 1)", r"disagree.*Write Gumbel\(loc=…, scale=…\)"),
        ("Gamma(scale=2)", "not given shape"),
        ("Gamma(2, rate=3)", r"no argument 'rate'.*Gamma\(shape, scale\)"),
        ("Geometrik(0.5)", "Did you mean 'Geometric'"),
        ("negative_binomial(2, 0.5)", "Did you mean 'NegativeBinomial'"),
        ("Gaussian(0, 1)", "Did you mean 'Normal'"),
        ("TruncatedNormal(0, 1)", "Did you mean 'Truncated'"),
        ("Zipf(2)", r"Mass\(formula"),
        ("Density(0.3*0.7^k, k, 0, oo)", "write Mass"),
        ("exp(-3)*3^X/factorial(X)", "write Mass"),
        ("Density(2*exp(-x), x, 0, oo)", "Write Normalised(?!.*Mass)"),
        ("Mass(0.3*0.7^k, k, 1, oo)", "sums to 0.7"),
        ("Mass(k - 1/2, k, 0, 2)", "negative at k = 0"),
        ("Mass(1/3, k, 0.5, 3)", "whole number"),
        ("Hypergeometric(5, 6, 2)", "at most N"),
        ("Geometric(0)", "p is 0"),
        ("Truncated(Gamma(2, 1), -5, -1)", "no mass"),
        ("Truncated(Poisson(0), 1, 3)", "rate is 0"),
        ("Truncated(Dirichlet([1, 1]), 0, 1)", "a density or a count"),
        ("Truncated(VonMises(0, 1), -4, 4)", "at most 2 pi"),
        ("Normalised(1/(1 + Abs(x)), x)", "infinite mass"),
        ("Normalised(sin(x), x, 0, 4)", "negative at"),
        ("Dirichlet([1, 0])", "a is 0"),
        ("Multinomial(3, [0.5, 0.6])", "sum to 1.1"),
        ("MultivariateT([0, 0], [[1, 1], [1, 1]], 3)", "not positive definite"),
    ],
)
def test_a_mistaken_distribution_is_told_what_to_write(text, message):
    with pytest.raises(sc.Error, match=message):
        node(text)


@pytest.mark.parametrize("states", [2, [0, 1], [1, 0]], ids=str)
def test_a_bernoulli_may_serve_a_finite_node(states):
    assert node("Bernoulli(0.25)", states=states).loglik({"X": [1]}) == pytest.approx(float(sp.log(0.25)))
