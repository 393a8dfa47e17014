"""Constants on which floating point goes wrong, against mpmath at 1,500 digits."""

import pickle

import mpmath
import pytest
import sympy as sp

import symbcpd as sc
from symbcpd.symbolic.numbers import substitute
from symbcpd.symbolic.reader import parse
from symbcpd.symbolic.writing import write

mp = mpmath.mp.clone()
mp.dps = 1500
TINY = mp.log(mp.erf(40))


def model(**nodes):
    return sc.Model.from_dict({"nodes": nodes})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Abs(log(erf(40)))", -TINY),
        ("Abs(log(erf(4)))", -mp.log(mp.erf(4))),
        ("sqrt(log(erf(40))^2)", -TINY),
        ("1/log(erf(40))", 1 / TINY),
        ("log(1 - erf(40))", mp.log(mp.erfc(40))),
        ("(1 - tanh(900))^(1/3)", mp.cbrt(1 - mp.tanh(900))),
        ("acos(erf(40))", mp.acos(mp.erf(40))),
        ("sign(log(tanh(900)))", -1),
        ("Max(log(erf(40)), 0)", 0),
        ("Piecewise((1, log(erf(40)) < 0), (2, True))", 1),
        ("floor(erf(40))", 0),
        ("ceiling(1 + exp(-800))", 2),
        ("floor(log(8, 2))", 3),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_constant_has_its_true_sign_and_digits(text, expected):
    found = parse(text)
    assert abs(mp.mpf(str(sp.N(found, 25))) - expected) <= abs(expected) / 10**22
    assert parse(write(found)) == found == pickle.loads(pickle.dumps(found))


def test_it_prints_as_itself():
    square = parse("x*log(erf(40))^2")
    assert str(square) == "x*log(erf(40))**2" and square.doit() == sp.Symbol("x") * sp.log(sp.erf(40)) ** 2
    grouped = "{" + sp.latex(sp.log(sp.erf(40))) + "}"  # so that a power applies to all of it
    assert sp.latex(parse("log(erf(40))")) == grouped
    assert sp.latex(square) == f"x {grouped}^{{2}}"


def test_a_floor_that_is_out_of_reach_is_refused():
    with pytest.raises(sc.LimitError, match="too near a whole number"):
        parse("floor(erf(1000))")


@pytest.mark.parametrize("u", [40, 400, 800])
def test_the_float_of_an_exact_result(u):
    row = ["1/(1 + exp(-U))", "1 - 1/(1 + exp(-U))"]
    network = model(U={"input": True}, Y={"states": 2, "parents": ["U"], "cpd": row})
    chances = [1 / (1 + mp.exp(-u)), 1 / (1 + mp.exp(u))]
    for state, chance in enumerate(chances):
        found = network.loglik({"U": [u], "Y": [state]}, exact=True)
        assert float(found) == pytest.approx(float(mp.log(chance)), rel=1e-14, abs=0)
    found = network.query("Y", {"U": u}, exact=True)["Y"].probabilities.astype(float)
    assert found == pytest.approx(list(map(float, chances)), rel=1e-14, abs=0)


@pytest.mark.parametrize(
    "cpd", ["Normal(0, {})", "Exponential({})", "Uniform(0, {})", "Binomial(2, 1 - {})", "Poisson(2*{})"]
)
def test_a_constraint_sees_a_tiny_sign(cpd):
    assert model(Y={"cpd": cpd.format("-log(erf(40))")}).nodes == ("Y",)
    with pytest.raises(sc.ModelError, match="Make it"):
        model(Y={"cpd": cpd.format("log(erf(40))")})


def test_a_probability_just_below_zero_is_refused():
    with pytest.raises(sc.ModelError, match="0 or more"):
        model(Y={"states": 2, "cpd": ["erf(40) - 1", "2 - erf(40)"]})


def test_a_divergence_sees_a_tiny_order():
    # The mean is 1e10*log(1 + 1e-10) = 0.99999999995, and the KL is half its square.
    assert sc.kl("Normal(1e10*Max(log(1 + 1e-10), 5e-11, 0), 1)", "Normal(0, 1)", digits=6).text == "0.500000"


def test_a_value_that_is_put_in_is_guarded_too():
    a, x, n = sp.Symbol("a"), sp.Symbol("x"), sp.Symbol("n", integer=True)
    tiny = sp.Rational(1, 2**70)
    assert substitute(parse("Max(x + log(1 + a), x + a/2)"), {a: tiny}) == x + parse("log(1 + 2^-70)")
    assert substitute(parse("sign(log(1 + a) - a/2)"), {a: tiny}) == 1
    assert substitute(parse("floor(x + erf(a))"), {x: n, a: sp.Integer(40)}) == n


def test_a_constant_without_a_value_in_balls_is_refused():
    with pytest.raises(sc.LimitError, match="too near zero"):
        model(Y={"cpd": "Normal(sign(sin(1)^2 + cos(1)^2 - 1), 1)"})


def test_a_piecewise_may_compare_two_fractions():
    assert parse("Piecewise((1, -1 >= 0), (2, True))") == 2
